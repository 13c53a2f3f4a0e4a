"""Forms a run's team on torch.distributed: under torchrun, or by starting the other ranks on this host."""

import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch.distributed as dist

from safestep.runtime.command import execute
from safestep.runtime.errors import InputError, SafestepError
from safestep.train.session import follow
from safestep.train.team import RankLost, Team


def torchrun_rank() -> int | None:
    return int(os.environ["RANK"]) if dist.is_torchelastic_launched() else None


def form_team(size: int) -> AbstractContextManager[Team]:
    """Under torchrun, its processes are the team, and a `size` of 1 leaves their number to it."""
    if torchrun_rank() is None:
        return nullcontext(Team()) if size == 1 else _launch(size)
    team = Team(*(int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")))
    if size not in (1, team.size):
        raise InputError(f"parallel is {size}, but torchrun started {team.size} processes")
    return _joined(team)


@contextmanager
def _joined(team: Team, **rendezvous: Any) -> Iterator[Team]:
    dist.init_process_group("gloo", rank=team.rank, world_size=team.size, **rendezvous)
    try:
        yield team
    finally:
        dist.destroy_process_group()


def _joined_locally(rank: int, size: int, folder: str) -> AbstractContextManager[Team]:
    # Ranks meet through a file and talk over loopback, so no port is open to the network.
    os.environ.setdefault("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
    return _joined(Team(rank, size, rank, size), init_method=f"file://{folder}/store")


@contextmanager
def _launch(size: int) -> Iterator[Team]:
    """This process leads. Starting the others as modules spares the caller's script a main guard."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
        ranks = {}
        for rank in range(1, size):
            reader, writer = os.pipe()
            command = [sys.executable, "-m", __name__, str(rank), str(size), folder, str(writer)]
            process = stack.enter_context(subprocess.Popen(command, env=environment, pass_fds=[writer]))
            stack.callback(process.terminate)
            os.close(writer)
            ranks[rank] = process, stack.enter_context(open(reader, "rb"))
        for rank, (_, ready) in ranks.items():
            if not ready.read(1):  # the rendezvous itself would wait half an hour for it
                raise SafestepError(f"rank {rank} ended before training began")
        with _joined_locally(0, size, folder) as team:
            yield team


def _follow_locally(arguments: list[str]) -> int:
    rank, size, folder, ready = arguments
    os.write(int(ready), b"1")
    try:
        with _joined_locally(int(rank), int(size), folder) as team:
            follow(team)
    except RankLost:
        return 1  # the leader says so, once
    return 0


if __name__ == "__main__":
    sys.exit(execute(_follow_locally, sys.argv[1:]))
