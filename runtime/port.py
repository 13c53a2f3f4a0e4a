"""A serial port that is ours alone and never blocks, with errors that name their fix."""

import argparse
import contextlib
import errno
import fcntl
import os
import termios
import time
from pathlib import Path

import serial

from safestep.runtime.command import count
from safestep.runtime.errors import InputError
from safestep.runtime.protocol import Layout

DEFAULT_BAUD = 1_000_000  # exact on a Raspberry Pi and on a 16 MHz AVR, which 921,600 is not
TTY_BUFFER_BYTES = 4095  # Linux holds at least this much unread input

_COMMON_BAUDS = (9600, 19200, 38400, 57600, 115200, 230400, 460800, 1_000_000, 2_000_000, 3_000_000)
_PTY_MAJORS, _USB_CDC_MAJOR = range(136, 144), 166  # Linux's Documentation/admin-guide/devices.txt
_MAX_READS = 32  # more than the kernel holds, and an end to a flood
_DRAIN_S = 0.1


def add_port_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--baud", type=count, default=DEFAULT_BAUD, help="of the serial port (default: %(default)s)")


def check_baud(layout: Layout, baud: int) -> None:
    """A rate of 0 stands for a line with no UART."""
    if 0 < baud < layout.min_baud:
        common = next((rate for rate in _COMMON_BAUDS if rate >= layout.min_baud), None)
        raise InputError(
            f"{baud} baud is too slow: an observation and its action take {layout.line_time_s(baud) * 1e3:.1f} ms on "
            f"the line, and the control period is {layout.period_s * 1e3:g} ms. It needs {layout.min_baud} baud: "
            + (f"set --baud {common}, and the same in the firmware" if common else "use a board with native USB")
        )


class Line:
    """A descriptor that does not block. Its methods raise OSError once the other end is gone."""

    uart_baud = 0  # where it is known to limit the speed

    def __init__(self, fd: int) -> None:
        self.fd = fd

    def read(self) -> bytes:
        """All that has arrived. Call it once the descriptor is readable: then no bytes mean a hang-up."""
        pieces = [os.read(self.fd, TTY_BUFFER_BYTES)]
        if not pieces[0]:
            raise OSError(errno.EIO, "the device hung up")
        try:
            while len(pieces[-1]) > TTY_BUFFER_BYTES // 2 and len(pieces) < _MAX_READS:
                pieces.append(os.read(self.fd, TTY_BUFFER_BYTES))
        except BlockingIOError:
            pass
        return b"".join(pieces)

    def write(self, data: bytes) -> bool:
        """Whether there was room for all of it."""
        try:
            return os.write(self.fd, data) == len(data)
        except BlockingIOError:
            return False

    def close(self) -> None:
        os.close(self.fd)


class Port(Line):
    """pyserial opens and sets up the port. Its own reads and writes can block or spin, so they go unused."""

    def __init__(self, path: str | Path, baud: int) -> None:
        try:
            self._serial = serial.Serial(os.fspath(path), baud, timeout=0, exclusive=True)
        except (OSError, ValueError, OverflowError, termios.error) as error:
            raise InputError(f"cannot open {path}: {_explain(error, Path(path), baud)}") from None
        super().__init__(self._serial.fileno())
        major = os.major(os.fstat(self.fd).st_rdev)
        self.low_latency = False
        if major in _PTY_MAJORS:
            return  # a pty would stay barred after a crash, for as long as its other end lives
        self.uart_baud = 0 if major == _USB_CDC_MAJOR else baud
        with contextlib.suppress(OSError, ValueError):  # not every driver has these
            fcntl.ioctl(self.fd, termios.TIOCEXCL)  # pyserial's lock only binds programs that ask for it
            self._serial.set_low_latency_mode(True)
            self.low_latency = True

    def drain(self) -> None:
        """Give what has been written a moment to leave."""
        deadline_s = time.monotonic() + _DRAIN_S
        with contextlib.suppress(OSError):
            while self._serial.out_waiting and time.monotonic() < deadline_s:
                time.sleep(0.001)

    def close(self) -> None:
        with contextlib.suppress(OSError, termios.error):
            if self._serial.out_waiting:
                self._serial.reset_output_buffer()  # or the kernel holds up the close for 30 s
        self._serial.close()


def _explain(error: Exception, path: Path, baud: int) -> str:
    code = getattr(error, "errno", None)
    if code == errno.ENOENT:
        present = ", ".join(map(str, sorted(Path("/dev/serial/by-id").glob("*"))))
        return "there is no such port. " + (f"Plugged in now: {present}" if present else "Is the board plugged in?")
    if code == errno.EACCES:
        return "permission denied. Run `sudo usermod -aG dialout $USER`, then log in again"
    if code in (errno.EAGAIN, errno.EBUSY):
        return f"it is in use by another daemon, a serial monitor or ModemManager (`sudo fuser -v {path}` names it)"
    if not path.is_char_device():
        return "it is not a serial port"
    return f"it is not a serial port, or cannot run at {baud} baud ({error})"
