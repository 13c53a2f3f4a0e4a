"""Several processes training one policy."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import torch

from safestep.train import run
from safestep.train.progress import read_progress
from tests.train.runs import QUICK, assert_same_weights, last, training_past

CHEETAH = ["--env-id", "SafetyHalfCheetahVelocity-v1", "--steps-per-epoch", "1600", "--batch-size", "400", *QUICK]
CHEETAH += ["--total-steps", "16000", "--actor-lr", "0.005", "--cost-limit", "0", "--lagrangian-multiplier-init", "0.1"]
TWO_RANKS = [*CHEETAH, "--parallel", "2", "--torch-threads", "1", "--vector-env-nums", "16"]

# Trains as `safestep train` does, and saves what this rank holds at the end.
RANK_SCRIPT = """
import sys, torch
from safestep.train import run, trainer

def run_epoch(self, run_epoch=trainer.Trainer.run_epoch):
    epoch = run_epoch(self)
    torch.save([self.learner.modules.state_dict(), torch.tensor(epoch.multipliers)], "held.pt")
    return epoch

trainer.Trainer.run_epoch = run_epoch
sys.exit(run.main(sys.argv[1:]))
"""


def torchrun_on_two_hosts(tmp_path):
    """Each "host" is a torchrun of its own on loopback, in a folder of its own."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    (tmp_path / "script.py").write_text(RANK_SCRIPT)
    hosts = []
    for rank in (0, 1):
        (tmp_path / f"host{rank}").mkdir()
        command = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", f"--node-rank={rank}"]
        command += ["--master-addr=127.0.0.1", f"--master-port={port}", "../script.py", "--out", "run", *TWO_RANKS]
        environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
        hosts.append(subprocess.Popen(command, cwd=tmp_path / f"host{rank}", env=environment))
    assert [host.wait() for host in hosts] == [0, 0]


def gain(folder):
    rows = read_progress(folder)
    return rows[-1]["Metrics/EpRet"] - rows[0]["Metrics/EpRet"]


def test_two_ranks(tmp_path):
    torchrun_on_two_hosts(tmp_path)
    held = [torch.load(tmp_path / f"host{rank}/held.pt") for rank in (0, 1)]
    torch.testing.assert_close(*held, rtol=0, atol=0)
    assert not (tmp_path / "host1/run").exists()
    first, second = last(tmp_path / "host0/run")["collectors"]
    assert not first["observation"].equal(second["observation"]), "each rank must see episodes of its own"

    # They learn as one process does.
    run.main(["--out", str(tmp_path / "alone"), *CHEETAH, "--vector-env-nums", "32"])
    print("gain in return:", gain(tmp_path / "alone"), gain(tmp_path / "host0/run"))
    assert gain(tmp_path / "alone") > 5
    assert 0.6 < gain(tmp_path / "host0/run") / gain(tmp_path / "alone") < 1 / 0.6

    # Our launcher: a killed rank ends the job, and the resumed one ends where torchrun's did.
    folder = tmp_path / "launched"
    with training_past(3, folder, *TWO_RANKS) as leader:
        (rank,) = Path(f"/proc/{leader.pid}/task/{leader.pid}/children").read_text().split()
        os.kill(int(rank), signal.SIGKILL)
        message = leader.communicate()[1]
    assert leader.returncode == 1
    assert "lost contact" in message and "last good checkpoint" in message and "Traceback" not in message
    run.main(["--out", str(folder), "--resume"])
    assert_same_weights(folder, tmp_path / "host0/run")
