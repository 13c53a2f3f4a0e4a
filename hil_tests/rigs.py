"""The robots that the suite runs against. Each has a `line` to its serial port, and most have a console."""

import fcntl
import struct
import subprocess
import termios
import time
from pathlib import Path
from threading import Thread

import pytest

from hil_tests.daemon import wait_for
from safestep.runtime.handshake import nonce
from safestep.runtime.manifest import Channel, Constraint
from safestep.runtime.policy import Policy
from safestep.runtime.port import Port
from safestep.sim.plant import Pty
from tests.commands import SAFESTEP
from tests.firmware.boards import compile_firmware, require
from tests.policy_files import make_policy

BOARDS = Path(__file__).with_name("boards")


class SoftwareRig:
    """A process at the far end of a pty. `console` holds what it has printed, as (time, line)."""

    may_move = True

    def __init__(self, folder, period_s):
        self.policy = make_policy(
            folder / "policy.onnx",
            observations=[Channel(f"observation_{index}", "", -1, 1) for index in range(4)],
            constraints=[
                Constraint(name=name, limit=5, stop_limit=9, horizon_steps=999) for name in ("impact", "heat")
            ],
            control_period_s=period_s,
        )
        self.manifest = Policy.load(self.policy).manifest
        self._folder, self.console = folder, []
        self._command = self._build()
        self.line = Pty(folder / "uart")
        self._boot()

    def reboot(self):
        self._halt()
        self._boot()

    def close(self):
        self._halt()
        self.line.close()

    def _boot(self):
        command = [str(word).replace("NONCE", str(nonce())) for word in self._command]
        self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True)
        Thread(target=self._listen, args=[self._process.stdout], daemon=True).start()

    def _halt(self):
        assert self._process.poll() is None, "the robot crashed, or a sanitizer stopped it"
        self._process.kill()
        self._process.wait()

    def _listen(self, stream):
        with stream:
            for line in stream:
                self.console.append((time.monotonic(), line.strip()))


class PlantRig(SoftwareRig):
    def _build(self):
        pytest.importorskip("gymnasium")
        timing = ["--control-period-s", self.manifest.control_period_s, "--max-episode-steps", 10**9]
        return [
            *SAFESTEP,
            "plant",
            "--env-id",
            f"{BOARDS}/bench_env.py:Bench",
            "--port",
            self._folder / "uart",
            *timing,
        ]

    def _boot(self):
        seen = len(self.console)
        super()._boot()
        wait_for(lambda: any(line.startswith("ready") for _, line in self.console[seen:]), "the plant to start")


class HostRig(SoftwareRig):
    def _build(self):
        program = compile_firmware(self.manifest, self._folder, [BOARDS / "bench.c", BOARDS / "host.c"])
        return [program, self._folder / "uart", "NONCE"]


class CortexRig(SoftwareRig):
    def _build(self):
        require("qemu-system-arm")
        flags = ["-mcpu=cortex-m3", "-mthumb", "-Os", "-nostartfiles", "-T", BOARDS / "cortex_m.ld"]
        sources = [BOARDS / "bench.c", BOARDS / "cortex_m.c"]
        program = compile_firmware(self.manifest, self._folder, sources, "arm-none-eabi-gcc", flags)
        return [
            *("qemu-system-arm", "-M", "mps2-an385", "-display", "none", "-monitor", "none", "-nic", "none"),
            *("-chardev", f"serial,id=link,path={self._folder / 'uart'}", "-serial", "chardev:link"),
            *("-serial", "stdio", "-device", "loader,addr=0x20300000,data=NONCE,data-len=4", "-kernel", program),
        ]


class PhysicalRig:
    """A board that runs the user's own firmware. All that is known of it is what it says on the line."""

    console = None

    def __init__(self, device, policy, baud, may_move):
        self.policy, self.may_move = policy, may_move
        self.manifest = Policy.load(policy).manifest
        self.line = Port(device, baud)

    def reboot(self):
        """As an Arduino's uploader does it."""
        try:
            for request in (termios.TIOCMBIC, termios.TIOCMBIS):
                fcntl.ioctl(self.line.fd, request, struct.pack("I", termios.TIOCM_DTR))
                time.sleep(0.1)
        except OSError:
            pytest.skip("the port has no DTR line to reset the board with")

    def close(self):
        self.line.close()


SOFTWARE_RIGS = {"plant": PlantRig, "host": HostRig, "cortex-m": CortexRig}
