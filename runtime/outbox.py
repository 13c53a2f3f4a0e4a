"""Sends bytes to another process without ever waiting for it."""

import contextlib
import fcntl
import os
import select
import time
from collections import deque

PIPE_BYTES = 1 << 20  # the most that Linux gives without privileges
MAX_BACKLOG_BYTES = 32 << 20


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
        """Wait for the backlog to go, and count what is left of it at the deadline as dropped."""
        room = select.poll()
        room.register(self.write_fd, select.POLLOUT)
        while self.backlog and room.poll(max(0, deadline_s - time.monotonic()) * 1000):
            self.catch_up()
        self.dropped += len(self.backlog)

    def _write(self, message: bytes) -> bytes:
        """Return what the pipe had no room for."""
        try:
            return message[os.write(self.write_fd, message) :]
        except BlockingIOError:
            return message
        except BrokenPipeError:  # the next step finds the recorder dead
            return b""
