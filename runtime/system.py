"""What the daemon asks of Linux and tells systemd."""

import contextlib
import ctypes
import os
import resource
import socket
import time

from safestep.runtime.config import Realtime

_MCL_CURRENT_FUTURE_ONFAULT = 1 | 2 | 4  # on fault: only pages in use, not every library that onnxruntime maps


def enter_realtime(wanted: Realtime) -> dict[str, bool]:
    """Ask for each wanted setting on behalf of the calling thread, and return which took effect."""
    requests = {}
    if wanted.priority:
        policy = os.SCHED_FIFO | os.SCHED_RESET_ON_FORK  # a restarted recorder must not inherit it
        requests["priority"] = lambda: os.sched_setscheduler(0, policy, os.sched_param(wanted.priority))
    if (cpu := wanted.cpu) is not None:
        requests["cpu"] = lambda: os.sched_setaffinity(0, {cpu})
    if wanted.lock_memory:
        requests["lock_memory"] = _lock_memory
    granted = dict.fromkeys(requests, False)
    for name, request in requests.items():
        with contextlib.suppress(OSError):
            request()
            granted[name] = True
    return granted


def _lock_memory() -> None:
    # Under a limit, locking might succeed now and make an allocation fail later.
    if os.geteuid() != 0 and resource.getrlimit(resource.RLIMIT_MEMLOCK)[0] != resource.RLIM_INFINITY:
        raise PermissionError
    if ctypes.CDLL(None).mlockall(_MCL_CURRENT_FUTURE_ONFAULT) != 0:
        raise PermissionError


class ServiceManager:
    """Readiness and watchdog messages, by the protocol of sd_notify(3). Does nothing outside systemd."""

    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._interval_s = int(os.environ.get("WATCHDOG_USEC", 0)) / 4e6
        self._next_s = 0.0

    def notify(self, message: str) -> None:
        if self._address:
            with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.sendto(message.encode(), socket.MSG_DONTWAIT, self._address)

    def keep_alive(self) -> None:
        if self._interval_s and (now := time.monotonic()) >= self._next_s:
            self._next_s = now + self._interval_s
            self.notify("WATCHDOG=1")
