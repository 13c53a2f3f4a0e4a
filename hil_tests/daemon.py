"""`safestep run` as a process of its own, seen through its control socket and its log."""

import contextlib
import json
import subprocess
import time

from safestep.runtime.control_socket import Request, ask, find_daemons
from safestep.runtime.errors import InputError
from safestep.runtime.log_format import EVENTS
from tests.commands import SAFESTEP

PATIENCE_S = 60


def wait_for(condition, what):
    """The first true value of `condition()`."""
    deadline_s = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline_s, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


class Daemon:
    def __init__(self, policy, port, log_dir, *flags):
        self.log_dir = log_dir
        options = ["--port", port, "--log-dir", log_dir, *flags]
        self.process = subprocess.Popen([*SAFESTEP, "run", policy, *options])
        try:
            self._socket = wait_for(self._find_socket, "the daemon to start")
            wait_for(lambda: self.ctl("status")["steps"], "the daemon's first step")
        except BaseException:
            self.close()
            raise

    def ctl(self, command):
        return ask(self._socket, Request(command), PATIENCE_S)

    @property
    def state(self):
        return self.ctl("status")["state"]

    def counter(self, name):
        return self.ctl("status")["counters"][name]

    def events(self, kind, subject=None):
        events = map(json.loads, (self.log_dir / EVENTS).read_text().split("\n")[:-1])
        return [event for event in events if event["kind"] == kind and subject in (None, event.get("subject"))]

    def logged(self, kind, subject=None, times=1):
        """Wait for an event to reach the log, and return it."""
        return wait_for(lambda: self.events(kind, subject)[times - 1 :], f"{kind} {subject or ''} in the log")[0]

    def close(self):
        self.process.terminate()
        try:
            self.process.wait(PATIENCE_S)
        finally:
            self.process.kill()

    def _find_socket(self):
        assert self.process.poll() is None, "the daemon ended"
        with contextlib.suppress(InputError):
            return find_daemons(self.log_dir)[0]
