"""The loop's end of the recorder: two pipes that never block, to a process that writes the log.

What is in a pipe outlives a killed loop. Events have a pipe of their own, so that they never queue behind steps.
"""

import contextlib
import fcntl
import os
import select
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from safestep.runtime.errors import InputError, SafetyError
from safestep.runtime.events import Charge, Event, Kind, RunInfo
from safestep.runtime.log_format import marker, step_head
from safestep.runtime.supervisor import STATES, State

PIPE_BYTES = 1 << 20  # the most that Linux gives without privileges
MAX_BACKLOG_BYTES = 32 << 20
LOCK_WAIT_S = 3.0  # the recorder of a run that has just ended may still be writing
CLOSE_WAIT_S = 10.0
RELAUNCH_S = 1.0

# A fresh interpreter: a fork is unsafe beside threads, and multiprocessing would run the user's script again.
_LAUNCH = (
    "import sys; sys.path[:] = sys.argv[5:]; from safestep.runtime.log_writer import main; "
    "main(sys.argv[1], *map(int, sys.argv[2:5]))"
)
_STATE_NUMBERS = {state: number for number, state in enumerate(STATES)}
_encode = msgspec.json.Encoder().encode


class Outbox:
    """A pipe, and a bounded backlog for when it is full."""

    def __init__(self) -> None:
        self.read_fd, self.write_fd = os.pipe()
        os.set_blocking(self.read_fd, False)
        os.set_blocking(self.write_fd, False)
        with contextlib.suppress(AttributeError, OSError):  # a smaller pipe only leans more on the backlog
            fcntl.fcntl(self.write_fd, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        self.backlog: deque[bytes] = deque()
        self._backlog_bytes = 0
        self.dropped = 0

    def send(self, message: bytes) -> None:
        if self.backlog:
            self.catch_up()
        if not self.backlog and not (message := self._write(message)):
            return
        if self._backlog_bytes > MAX_BACKLOG_BYTES:
            self.dropped += 1
        else:
            self.backlog.append(message)
            self._backlog_bytes += len(message)

    def catch_up(self) -> None:
        for _ in range(min(4, len(self.backlog))):  # a few at a time, so that no one step pays for them all
            rest = self._write(self.backlog[0])
            self._backlog_bytes -= len(self.backlog.popleft()) - len(rest)
            if rest:
                return self.backlog.appendleft(rest)
        return None

    def flush(self, deadline_s: float) -> None:
        room = select.poll()
        room.register(self.write_fd, select.POLLOUT)
        while self.backlog and room.poll(max(0, deadline_s - time.monotonic()) * 1000):
            self.catch_up()

    def _write(self, message: bytes) -> bytes:
        """Return what the pipe had no room for."""
        try:
            return message[os.write(self.write_fd, message) :]
        except BlockingIOError:
            return message
        except BrokenPipeError:  # the next step finds the recorder dead
            return b""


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
            subject=subject,
            message=message and message.encode(errors="replace").decode(),  # a path may not be valid text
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


@contextlib.contextmanager
def locked(folder: Path, wait_s: float = LOCK_WAIT_S) -> Iterator[int]:
    """Hold the log folder, for one loop at a time. A process that inherits the descriptor keeps holding it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise InputError(f"cannot use {folder} as the log folder: {error.strerror}") from None
    try:
        if not os.access(folder, os.W_OK | os.X_OK):
            raise InputError(f"cannot use {folder} as the log folder: it is not writable")
        deadline_s = time.monotonic() + wait_s
        while not _try_lock(descriptor):
            if time.monotonic() >= deadline_s:
                raise InputError(f"another run is logging to {folder}; stop it, or give this one a folder of its own")
            time.sleep(0.02)
        yield descriptor
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
