"""The loop's end of the recorder: two pipes that never block, to a process that writes the log.

What is in a pipe outlives a killed loop. Events have a pipe of their own, so that they never queue behind steps.
"""

import contextlib
import os
import select
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec

from safestep.runtime.errors import InputError, SafetyError
from safestep.runtime.events import Charge, Event, Kind, RunInfo
from safestep.runtime.log_folder import locked
from safestep.runtime.log_format import marker, step_head
from safestep.runtime.outbox import Outbox
from safestep.runtime.supervisor import STATES, State

CLOSE_WAIT_S = 10.0
RELAUNCH_S = 1.0

# A fresh interpreter: a fork is unsafe beside threads, and multiprocessing would run the user's script again.
_LAUNCH = (
    "import sys; sys.path[:] = sys.argv[5:]; from safestep.runtime.log_writer import main; "
    "main(sys.argv[1], *map(int, sys.argv[2:5]))"
)
_STATE_NUMBERS = {state: number for number, state in enumerate(STATES)}
_encode = msgspec.json.Encoder().encode


class Recorder:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.steps = 0
        self._writer: subprocess.Popen[bytes] | None = None
        self._launched_s = -RELAUNCH_S
        self._dropped_in_backlog = self._dropped_on_disk = 0
        self._open_pipes()

    def launch(self, lock_fd: int) -> None:
        """Start the writer, which holds the folder's lock from now on."""
        ends = (self._steps.read_fd, self._messages.read_fd)
        command = [sys.executable, "-c", _LAUNCH, self.folder, os.getpid(), *ends, *map(os.path.abspath, sys.path)]
        self._writer = subprocess.Popen(
            list(map(str, command)),
            bufsize=0,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            pass_fds=(*ends, lock_fd),
            start_new_session=True,  # out of reach of a signal to the loop's process group
        )
        for end in ends:
            os.close(end)

    def wait_until_ready(self) -> None:
        if not (self._writer and self._writer.stdout and self._writer.stdout.read(1)):
            raise SafetyError("the recorder's process did not start, and nothing runs unrecorded")

    def start_run(self, info: RunInfo, message: str) -> None:
        self._run, self._digest = os.urandom(6).hex(), info.manifest.digest
        self._marker, self._pack = marker(self._run), step_head(info).pack
        self._start_ns, self.steps = time.monotonic_ns(), 0
        self.event("start", message=message, info=info)

    def event(
        self,
        kind: Kind,
        subject: str = "",
        message: str = "",
        values: dict[str, float] | None = None,
        reported: Sequence[float | None] | None = None,
        info: RunInfo | None = None,
    ) -> None:
        event = Event(
            kind=kind,
            subject=_text(subject),
            message=_text(message),
            values=values or {},
            reported=reported,
            step=self.steps,
            time=time.time(),
            elapsed_s=(time.monotonic_ns() - self._start_ns) / 1e9,
            run=self._run,
            policy=self._digest,
            info=info,
        )
        self._messages.send(_encode(event) + b"\n")

    def charge(self, charge: Charge) -> None:
        self._messages.send(_encode(charge) + b"\n")

    def step(
        self, began_ns: int, latency_us: float, state: State, costs: list[float], vectors: Sequence[memoryview]
    ) -> None:
        """`costs` holds what was reported, what was charged and the sums; `vectors` the observation and action."""
        head = self._pack(
            self._marker, self.steps, began_ns - self._start_ns, latency_us, _STATE_NUMBERS[state], *costs
        )
        self._steps.send(b"".join((head, *vectors)))
        self.steps += 1
        if self._messages.backlog:
            self._messages.catch_up()
        elif len(self._steps.backlog) == 1:
            self._messages.send(b"\n")  # the pipe has just filled: wake the writer
        elif (self._steps.dropped or self._messages.dropped) and not self._steps.backlog:
            self._report_drops()

    def is_down(self) -> bool:
        return self._writer is None or bool(self._broken_pipes(0))

    @property
    def pid(self) -> int | None:
        return self._writer.pid if self._writer else None

    def count_dropped(self) -> int:
        """Records lost so far, to a backlog that overflowed or a disk that refused them."""
        if self._writer and self._writer.stdout:
            os.set_blocking(self._writer.stdout.fileno(), False)
            if totals := (self._writer.stdout.read() or b"").split():
                self._dropped_on_disk = int(totals[-1])
        return self._dropped_on_disk + self._dropped_in_backlog + self._steps.dropped + self._messages.dropped

    def replace_pipes(self) -> None:
        """Give up on a dead writer. What is sent from now on waits for `relaunch`."""
        self.release(wait_s=0)
        self._open_pipes()

    def relaunch(self, *, at_once: bool = False) -> None:
        if at_once or time.monotonic() >= self._launched_s + RELAUNCH_S:
            self._launched_s = time.monotonic()
            with contextlib.suppress(OSError, InputError), locked(self.folder, wait_s=0) as lock_fd:
                self.launch(lock_fd)

    def close(self) -> None:
        if self._writer is None:
            self.relaunch(at_once=True)
        deadline_s = time.monotonic() + CLOSE_WAIT_S
        if self._writer:
            self._messages.flush(deadline_s)
            self._steps.flush(deadline_s)
            self._report_drops()
            self._messages.send(b"null\n")
            self._messages.flush(deadline_s)
        self.release(wait_s=max(0, deadline_s - time.monotonic()))

    def release(self, wait_s: float) -> None:
        for outbox in (self._steps, self._messages):
            os.close(outbox.write_fd)
            if self._writer is None:
                os.close(outbox.read_fd)
        if self._writer:
            with contextlib.suppress(subprocess.TimeoutExpired):  # on a stalled disk, it finishes by itself
                self._writer.wait(wait_s)
            self.count_dropped()
            if self._writer.stdout:
                self._writer.stdout.close()
        self._writer = None

    def _open_pipes(self) -> None:
        self._steps, self._messages = Outbox(), Outbox()
        errors = select.poll()
        errors.register(self._messages.write_fd, 0)
        self._broken_pipes = errors.poll

    def _report_drops(self) -> None:
        steps, events = self._steps.dropped, self._messages.dropped
        if steps or events:
            self._dropped_in_backlog += steps + events
            self._steps.dropped = self._messages.dropped = 0
            message = f"the disk could not keep up: {steps} steps and {events} events were not written"
            self.event("dropped", "backlog", message, {"steps": steps, "events": events})


def _text(given: object) -> str:
    """A stop must not fail for being given an exception as its reason, or a path that is not valid text."""
    return str(given).encode(errors="replace").decode()
