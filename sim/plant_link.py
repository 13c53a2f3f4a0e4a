"""The robot's end of the protocol, as the firmware has it, and with lockstep besides. It does no I/O of its own."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from safestep.runtime.cost_counters import add_costs
from safestep.runtime.framing import Deframer, frame
from safestep.runtime.handshake import nonce
from safestep.runtime.protocol import (
    ARM,
    MAX_GREETING_BYTES,
    STOP,
    WATCHDOG_PERIODS,
    Command,
    Hello,
    Identity,
    Observation,
    State,
    layout_of,
)
from safestep.sim.interface import EnvInfo

LOCKSTEP_WATCHDOG_S = 2.0  # nothing moves while a lockstep plant waits, so this only tells it that the host is gone


class PlantLink:
    def __init__(
        self,
        info: EnvInfo,
        write: Callable[[bytes], object],
        on_state: Callable[[State], object],
        *,
        lockstep: bool,
        baud: int = 0,
    ) -> None:
        self.layout = layout_of(info.observations, info.actions, info.discrete, info.cost_names, info.control_period_s)
        self.state = State.DISARMED
        self.action = np.zeros(len(info.actions), np.float32)  # holds while armed, until the next one comes
        self.awaiting_action = False
        self.watchdog_due_s = math.inf
        self._write, self._on_state, self._discrete = write, on_state, info.discrete
        self._identity = Identity(0, nonce(), self.layout, 2**self.layout.constraints - 1, baud, True, lockstep)
        self._low, self._high = np.array([(action.low, action.high) for action in info.actions], np.float32).T
        self._deframer = Deframer(max(self.layout.command_bytes, MAX_GREETING_BYTES))
        self._costs = [(0, 0, 0)] * self.layout.constraints
        self._sequence = self._stops = self._episodes = self._rejected = 0
        self._host_fits = False
        self._fresh_until_s = math.inf

    def count_period(self, costs: Sequence[float], episode_ended: bool) -> None:
        self._costs = add_costs(self._costs, costs, episode_ended)
        self._episodes = (self._episodes + episode_ended) % 2**16
        self._sequence = (self._sequence + 1) % 2**32

    def publish(self, values: np.ndarray, now_s: float) -> None:
        self.awaiting_action = self._host_fits
        if not self._identity.lockstep:
            self._fresh_until_s = now_s + self.layout.period_s
        elif self.state == State.ARMED:
            self.watchdog_due_s = min(self.watchdog_due_s, now_s + LOCKSTEP_WATCHDOG_S)
        status = self._identity.boot, self._stops, self._sequence, self.state, False, self._episodes
        observation = Observation(*status, self._rejected % 2**16, self._deframer.damaged % 2**16, self._costs, values)
        self._write(frame(observation.encode() if self._host_fits else self._identity.encode()))

    def poll(self, received: bytes, now_s: float) -> None:
        if now_s >= self.watchdog_due_s:
            self._stop(State.WATCHDOG)
        for message in self._deframer.feed(received):
            if command := Command.decode(message, self.layout):
                self._on_command(command, now_s)
            elif hello := Hello.decode(message):
                self._on_hello(hello)
            elif message[0] == STOP and self.state == State.ARMED:
                self._stop(State.DISARMED)

    def _on_hello(self, hello: Hello) -> None:
        self._host_fits = hello == Hello(hello.session, self.layout.digest, self.layout.period_us)
        if hello.session != self._identity.session or not self._host_fits:
            if self.state == State.ARMED:
                self._stop(State.DISARMED)
            self.awaiting_action = False
        self._identity = self._identity._replace(session=hello.session)
        self._write(frame(self._identity.encode()))

    def _on_command(self, command: Command, now_s: float) -> None:
        names_newest = command[1:4] == (self._identity.boot, self._stops, self._sequence)
        fresh = self.awaiting_action and names_newest and now_s <= self._fresh_until_s
        if not fresh or (self.state != State.ARMED and command.kind != ARM):
            self._rejected += 1
        elif not np.isfinite(command.action).all():
            self._stop(State.BAD_ACTION)
        else:
            action = np.minimum(np.maximum(command.action, self._low), self._high)
            self.action = np.floor(action + 0.5) if self._discrete else action
            self.awaiting_action = False
            lockstep = self._identity.lockstep
            self.watchdog_due_s = math.inf if lockstep else now_s + WATCHDOG_PERIODS * self.layout.period_s
            if self.state != State.ARMED:
                self.state = State.ARMED
                self._on_state(self.state)

    def _stop(self, reason: State) -> None:
        self.state, self._stops, self.watchdog_due_s = reason, (self._stops + 1) % 2**16, math.inf
        self._on_state(reason)
