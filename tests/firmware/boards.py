"""The robot's end of the link, in C and in Python, behind one interface and on a clock that the test turns."""

import shutil
import subprocess
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from safestep.cli.firmware import write_library
from safestep.runtime.framing import Deframer, frame
from safestep.runtime.manifest import Channel, Constraint, Manifest
from safestep.runtime.protocol import ARM, Command, Hello, Identity, Observation, State, policy_layout
from safestep.sim.interface import EnvInfo
from safestep.sim.plant_link import PlantLink

BOOT = 0x7E7D0001  # bytes that need escaping
PERIOD_US = 2_000_000  # long, so that a host on a real clock never finds this board silent
STRICT_C = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-Werror"]
SANITIZERS = ["-g", "-O1", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]


def manifest_of(**changes):
    fields = {
        "env_id": "Bench-v0",
        "control_period_s": PERIOD_US / 1e6,
        "observations": (Channel("x", "m", -1, 1), Channel("y", "m", -1, 1), Channel("speed", "m/s", 0, 2)),
        "actions": (Channel("left", "Nm", -1, 1), Channel("right", "Nm", -0.5, 2)),
        "constraints": tuple(
            Constraint(name=name, limit=5, stop_limit=9, horizon_steps=99) for name in ("hit", "heat")
        ),
    }
    return Manifest(**fields | changes, precision="fp32", provenance={}, golden=(), golden_tolerance=0)


MANIFEST = manifest_of()


def require(*tools):
    if missing := [tool for tool in tools if not shutil.which(tool)]:
        pytest.skip(f"needs {', '.join(missing)}")


def compile_firmware(manifest, folder, sources, compiler="gcc", flags=SANITIZERS):
    """Build `sources` with the library as `safestep firmware` writes it, and return the program."""
    require(compiler)
    write_library(manifest, folder)
    library = sorted((folder / "src").glob("*.c"))
    command = [compiler, *STRICT_C, *flags, "-I", folder / "src", *library, *sources, "-o", folder / "board"]
    subprocess.run(command, check=True)
    return folder / "board"


def build_harness(manifest, folder, flags=SANITIZERS):
    return compile_firmware(manifest, folder, [Path(__file__).with_name("harness.c")], flags=flags)


class Board:
    """Set the attributes, call `poll` or `tick`, and look at what the board did."""

    def __init__(self, manifest):
        self.layout = policy_layout(manifest)
        self.values, self.cost = [0.5] * self.layout.observations, [0.0] * self.layout.constraints
        self.episode_ends = self.armed = False
        self.actions, self.safe_calls = [], 0
        self.identity = self.observation = None
        self._deframer = Deframer(1 << 16)

    def poll(self, received=b"", elapsed_us=0):
        """Returns the bytes that the board sent."""
        sent = self._poll(received, elapsed_us)
        for message in self._deframer.feed(sent):
            self.identity = Identity.decode(message) or self.identity
            self.observation = Observation.decode(message, self.layout) or self.observation
        return sent

    def tick(self):
        self.poll(elapsed_us=self.layout.period_us)
        return self.observation

    def greet(self, session=1):
        self.poll(frame(Hello(session, self.layout.digest, self.layout.period_us).encode()))
        return self.tick()

    def command(self, action=(0.25, 0.5), kind=ARM, **changes):
        """The frame that answers the latest observation."""
        return frame(Command(kind, *self.observation[:3], action)._replace(**changes).encode())


class CBoard(Board):
    def __init__(self, program, manifest=MANIFEST, boot=BOOT, clock_us=0, measured=3, marks_episodes=True, baud=0):
        super().__init__(manifest)
        self.emergency_stop, self.room = False, 1 << 30
        arguments = map(str, [program, boot, clock_us, measured, int(marks_episodes), baud])
        self._process = subprocess.Popen(list(arguments), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self._read_events()
        assert self.safe_calls == 1, "it must start safe"
        self.safe_calls = 0

    def close(self):
        self._process.communicate()
        assert self._process.returncode == 0

    def _poll(self, received, elapsed_us):
        sensed = np.array([*self.values, *self.cost], "<f4").tobytes().hex() if self.values else "-"
        scene = elapsed_us, int(self.emergency_stop), self.room, int(self.episode_ends), sensed, received.hex() or "-"
        print(*scene, file=self._process.stdin, flush=True)
        return self._read_events()

    def _read_events(self):
        sent = b""
        for line in self._process.stdout:
            event, _, data = line.strip().partition(" ")
            if event == ".":
                self.armed = data == "armed"
                return sent
            if event == "sent":
                sent += bytes.fromhex(data)
            elif event == "act":
                self.actions.append(np.frombuffer(bytes.fromhex(data), "<f4").tolist())
            else:
                self.safe_calls += 1
        raise AssertionError("the firmware crashed")


class PythonBoard(Board):
    def __init__(self, manifest=MANIFEST, lockstep=False):
        super().__init__(manifest)
        shared = ("env_id", "observations", "actions", "discrete", "control_period_s")
        names = tuple(constraint.name for constraint in manifest.constraints)
        fields = {name: getattr(manifest, name) for name in shared}
        info = EnvInfo(**fields, cost_names=names, sim="custom", simulator="none", horizon_steps=99)
        self._sent, self._now_us, self._tick_us = [], 0, 0
        with mock.patch("safestep.sim.plant_link.nonce", return_value=BOOT):
            self.link = PlantLink(info, self._sent.append, self._on_state, lockstep=lockstep)

    def close(self):
        pass

    def _on_state(self, state):
        self.armed = state == State.ARMED
        self.safe_calls += not self.armed

    def _poll(self, received, elapsed_us):
        self._now_us += elapsed_us
        self._sent.clear()
        held = self.link.action
        self.link.poll(received, self._now_us / 1e6)
        if self.link.action is not held:
            self.actions.append(self.link.action.tolist())
        if self._now_us - self._tick_us >= self.layout.period_us:
            self._tick_us = self._now_us - self._now_us % self.layout.period_us
            self.link.count_period(np.float32(self.cost).tolist(), self.episode_ends)
            self.link.publish(np.float32(self.values), self._now_us / 1e6)
        return b"".join(self._sent)
