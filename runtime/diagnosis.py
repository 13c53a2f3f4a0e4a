"""Checks that this device and a port can run a policy. None of them moves the robot."""

import contextlib
import os
import platform
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from safestep.runtime.errors import InputError, SafetyError
from safestep.runtime.handshake import greet, new_hello, shake_hands
from safestep.runtime.port import Port
from safestep.runtime.protocol import Layout, policy_layout

_TIMING_S = 1.0  # the longest that one measurement takes
_IMPORT_ONNXRUNTIME = "from safestep.runtime.policy import onnxruntime; print(onnxruntime.__version__)"


class Finding(NamedTuple):
    result: Literal["ok", "note", "FAIL"]
    check: str
    detail: str


def diagnose(policy_path: Path | None, port_path: Path | None, baud: int) -> Iterator[Finding]:
    yield check_system(sys.maxsize.bit_length() + 1)
    yield (onnxruntime := check_onnxruntime())
    layout, inference_s = None, 0.0
    if policy_path and onnxruntime.result == "ok":
        from safestep.runtime.policy import Policy  # only now is it known not to crash us

        try:
            policy = Policy.load(policy_path)
        except SafetyError as error:
            yield Finding("FAIL", "golden vectors", str(error))
        else:
            manifest, layout = policy.manifest, policy_layout(policy.manifest)
            yield Finding("ok", "golden vectors", f"all {len(manifest.golden)} pass, and the digest matches")
            if manifest.verdict != "pass":
                yield Finding("note", "gate", f"{manifest.verdict}: a port takes it only with --allow-unverified")
            inference_s = _p99_s(lambda: policy.act(manifest.golden[0].observation), calls=1000)
            fix = "Export with --precision int8, train a smaller network, or lengthen the period"
            yield _fits_period("inference", inference_s, layout, fix)
    if port_path:
        if port_path.is_char_device():
            yield from check_rivals(port_path.resolve().name, port_path.stat().st_rdev)
        yield from check_port(port_path, baud, layout, inference_s)


def check_system(bits: int) -> Finding:
    if bits < 64:
        return Finding("FAIL", "system", f"{bits}-bit Python, for which there is no onnxruntime. Install a 64-bit OS")
    return Finding("ok", "system", f"{bits}-bit Python {platform.python_version()} on {platform.machine()}")


def check_onnxruntime() -> Finding:
    """In a process of its own, because a build that does not suit the CPU dies as it is imported."""
    done = subprocess.run([sys.executable, "-c", _IMPORT_ONNXRUNTIME], capture_output=True, text=True)
    if done.returncode == 0:
        return Finding("ok", "onnxruntime", done.stdout.strip())
    cause = signal.strsignal(-done.returncode) if done.returncode < 0 else done.stderr.strip().rpartition("\n")[2]
    fix = 'Run `pip install --upgrade "onnxruntime!=1.21.0"`; a JetPack 6 GPU build needs `pip install "numpy<2"`'
    return Finding("FAIL", "onnxruntime", f"it does not import ({cause}). {fix}")


def check_rivals(tty: str, device: int, root: Path = Path("/")) -> Iterator[Finding]:
    """Other programs that write to serial ports unasked."""
    commands = [_text(path).split("\0") for path in root.glob("proc/[0-9]*/cmdline")]
    has_login = any(command[0].endswith("getty") and {tty, f"/dev/{tty}"} & set(command) for command in commands)
    if has_login or tty in _text(root / "proc/consoles").split():
        fix = (
            "On a Raspberry Pi, turn the serial login shell off in `sudo raspi-config`; "
            "on a Jetson, run `sudo systemctl disable --now nvgetty`. Then reboot"
        )
        yield Finding("FAIL", "console", f"a console runs on {tty}. {fix}")
    udev_data = _text(root / f"run/udev/data/c{os.major(device)}:{os.minor(device)}")
    probed = tty.startswith(("ttyACM", "ttyUSB")) and "ID_MM_DEVICE_IGNORE=1" not in udev_data
    if probed and any(command[0].endswith("ModemManager") for command in commands):
        fix = "Install deploy/99-safestep.rules, or run `sudo systemctl disable --now ModemManager`"
        yield Finding("FAIL", "ModemManager", f"it probes {tty} each time the board appears. {fix}")


def check_port(path: Path, baud: int, layout: Layout | None, inference_s: float) -> Iterator[Finding]:
    if path.name.startswith(("ttyACM", "ttyUSB")):
        yield Finding("note", "port name", "it can change on re-plugging: use /dev/serial/by-id/... or the udev rule")
    check = "port"
    try:
        with contextlib.closing(Port(path, baud)) as port:
            yield Finding("ok", check, f"{path} opens" + (", in low-latency mode" if port.low_latency else ""))
            check = "handshake"
            robot = layout or greet(port, new_hello(None)).layout
            identity = shake_hands(port, new_hello(layout), robot)
            yield Finding("ok", check, f"layout {robot.digest:08x}, every {robot.period_s * 1e3:g} ms")
            check = "round trip"
            echo_s = _p99_s(lambda: greet(port, new_hello(layout)), calls=200)
    except (InputError, OSError) as error:
        yield Finding("FAIL", check, str(error))
        return
    # A hello is short, so the time of full-size frames is added to it.
    total_s = echo_s + inference_s + (robot.line_time_s(identity.baud) if identity.baud else 0)
    if identity.lockstep:
        yield Finding("ok", check, f"p99 {total_s * 1e3:.3g} ms; this robot waits for each action")
    else:
        fix = "Raise the baud rate, call safestep_poll more often, or set an FTDI adapter's latency_timer to 1"
        yield _fits_period(check, total_s, robot, fix)


def _fits_period(check: str, duration_s: float, layout: Layout, fix: str) -> Finding:
    detail = f"p99 {duration_s * 1e3:.3g} ms of a {layout.period_s * 1e3:g} ms period"
    return Finding("ok", check, detail) if duration_s < layout.period_s else Finding("FAIL", check, f"{detail}. {fix}")


def _p99_s(call: Callable[[], object], calls: int) -> float:
    durations_s: list[float] = []
    deadline_s = time.monotonic() + _TIMING_S
    while len(durations_s) < calls and (start_s := time.monotonic()) < deadline_s:
        call()
        durations_s.append(time.monotonic() - start_s)
    return sorted(durations_s)[int(0.99 * (len(durations_s) - 1))]


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:  # processes come and go, and not every system has udev
        return ""
