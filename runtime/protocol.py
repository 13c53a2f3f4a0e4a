"""The messages between host and robot. docs/protocol.md is the reference; firmware/src/safestep.c is the other end."""

import enum
import math
import struct
from collections.abc import Sequence
from typing import NamedTuple
from zlib import crc32

import numpy as np

from safestep.runtime.errors import InputError
from safestep.runtime.framing import OVERHEAD_BYTES
from safestep.runtime.manifest import Channel, Manifest

VERSION = 1

# The first byte of each message. The host sends the first four.
HELLO, ARM, ACTION, STOP, IDENTITY, OBSERVATION = b"HRASIO"

WATCHDOG_PERIODS = 2.5  # survives one lost action, and leaves half a period to notice within three
COST_UNIT = 2.0**-32
MAX_STEP_COST = 2.0**24
MAX_CHANNELS = 4096
MAX_CONSTRAINTS = 32
MAX_PERIOD_S = 60
MAX_GREETING_BYTES = 64  # of a hello or an identity, in any version

_HELLO = struct.Struct("<BBIII")
_IDENTITY = struct.Struct("<BBIIIIHHBII??")
_COMMAND = struct.Struct("<BIHI")
_STATUS = struct.Struct("<BIHIB?HHH")
_COUNTER = struct.Struct("<QQH")

_BITS_PER_BYTE = 10  # with start and stop bits
_LINE_SHARE = 0.75  # of a period; the rest is for escapes and inference


class State(enum.IntEnum):
    """The robot is armed, or else why it last went into its safe state."""

    DISARMED = 0
    ARMED = 1
    WATCHDOG = 2
    EMERGENCY_STOP = 3
    BAD_ACTION = 4


class Layout(NamedTuple):
    """What host and robot must agree on."""

    digest: int
    period_us: int
    observations: int
    actions: int
    constraints: int

    @property
    def period_s(self) -> float:
        return self.period_us / 1e6

    @property
    def observation_bytes(self) -> int:
        return _STATUS.size + _COUNTER.size * self.constraints + 4 * self.observations

    @property
    def command_bytes(self) -> int:
        return _COMMAND.size + 4 * self.actions

    def line_time_s(self, baud: int) -> float:
        """How long one observation and its answer spend on a UART."""
        return (self.observation_bytes + self.command_bytes + 2 * OVERHEAD_BYTES) * _BITS_PER_BYTE / baud

    @property
    def min_baud(self) -> int:
        return math.ceil(self.line_time_s(1) / (self.period_s * _LINE_SHARE))


def layout_of(
    observations: Sequence[Channel],
    actions: Sequence[Channel],
    discrete: bool,
    cost_names: Sequence[str],
    period_s: float,
) -> Layout:
    """Training ranges and cost limits stay out of it, so that a retrained policy fits the same firmware."""
    if max(len(observations), len(actions)) > MAX_CHANNELS or not 1 <= len(cost_names) <= MAX_CONSTRAINTS:
        raise InputError(f"the link carries up to {MAX_CHANNELS} channels each way, and 1 to {MAX_CONSTRAINTS} costs")
    if not 1e-6 <= period_s <= MAX_PERIOD_S:
        raise InputError(f"the link needs a control period from 1 µs to {MAX_PERIOD_S} s, not {period_s:g} s")
    words = [word for channel in (*observations, *actions) for word in (channel.name, channel.unit)]
    text = "".join(f"{word}\0" for word in (*words, *cost_names)).encode()
    sizes = len(observations), len(actions), len(cost_names)
    bounds = np.array([(action.low, action.high) for action in actions], "<f4").tobytes()
    return Layout(crc32(struct.pack("<HHB?", *sizes, discrete) + bounds + text), round(period_s * 1e6), *sizes)


def policy_layout(manifest: Manifest) -> Layout:
    cost_names = [constraint.name for constraint in manifest.constraints]
    return layout_of(manifest.observations, manifest.actions, manifest.discrete, cost_names, manifest.control_period_s)


class Hello(NamedTuple):
    session: int  # random, and never 0
    digest: int
    period_us: int
    version: int = VERSION

    def encode(self) -> bytes:
        return _HELLO.pack(HELLO, self.version, self.session, self.digest, self.period_us)

    @classmethod
    def decode(cls, message: bytes) -> "Hello | None":
        if message[0] != HELLO or len(message) < _HELLO.size:
            return None
        _, version, session, digest, period_us = _HELLO.unpack_from(message)
        return cls(session, digest, period_us, version)


class Identity(NamedTuple):
    session: int  # of the hello that it answers; 0 until there has been one
    boot: int
    layout: Layout
    measured_costs: int  # a bit for each constraint
    baud: int  # 0: no UART on the way
    marks_episodes: bool
    lockstep: bool
    version: int = VERSION

    def encode(self) -> bytes:
        return _IDENTITY.pack(IDENTITY, self.version, self.session, self.boot, *self.layout, *self[3:7])

    @classmethod
    def decode(cls, message: bytes) -> "Identity | None":
        if message[0] != IDENTITY or len(message) < _IDENTITY.size:
            return None
        _, version, session, boot, *layout, measured, baud, marks, lockstep = _IDENTITY.unpack_from(message)
        return cls(session, boot, Layout(*layout), measured, baud, marks, lockstep, version)


class Command(NamedTuple):
    """An action, with the three numbers of the observation that it answers."""

    kind: int  # ARM or ACTION
    boot: int
    stops: int
    sequence: int
    action: np.ndarray

    def encode(self) -> bytes:
        return _COMMAND.pack(*self[:4]) + np.asarray(self.action, "<f4").tobytes()

    @classmethod
    def decode(cls, message: bytes, layout: Layout) -> "Command | None":
        if message[0] not in (ARM, ACTION) or len(message) != layout.command_bytes:
            return None
        return cls._make((*_COMMAND.unpack_from(message), np.frombuffer(message, "<f4", offset=_COMMAND.size)))


class Observation(NamedTuple):
    """All its counts start from 0 at boot, and wrap around."""

    boot: int
    stops: int
    sequence: int
    state: int
    emergency_stop_held: bool
    episodes: int
    rejected_actions: int
    damaged_frames: int
    # For each constraint: the total in COST_UNIT, that total at the last episode's end, and how many were invalid.
    costs: Sequence[tuple[int, int, int]]
    values: np.ndarray

    def encode(self) -> bytes:
        counters = b"".join([_COUNTER.pack(*counter) for counter in self.costs])
        return _STATUS.pack(OBSERVATION, *self[:8]) + counters + np.asarray(self.values, "<f4").tobytes()

    @classmethod
    def decode(cls, message: bytes, layout: Layout) -> "Observation | None":
        if message[0] != OBSERVATION or len(message) != layout.observation_bytes:
            return None
        values_at = len(message) - 4 * layout.observations
        costs = list(_COUNTER.iter_unpack(message[_STATUS.size : values_at]))
        return cls._make((*_STATUS.unpack_from(message)[1:], costs, np.frombuffer(message, "<f4", -1, values_at)))
