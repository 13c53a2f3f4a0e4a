"""The host's end of the serial link."""

import select
import time
from collections import Counter, deque
from pathlib import Path

import numpy as np

from safestep.runtime.cost_counters import CostReader
from safestep.runtime.errors import InputError
from safestep.runtime.framing import Deframer, frame
from safestep.runtime.handshake import (
    HELLO_INTERVAL_S,
    PATIENCE_S,
    check_identity,
    check_layout,
    new_hello,
    shake_hands,
)
from safestep.runtime.manifest import Manifest
from safestep.runtime.port import DEFAULT_BAUD, TTY_BUFFER_BYTES, Port, add_port_arguments
from safestep.runtime.protocol import (
    ACTION,
    ARM,
    MAX_GREETING_BYTES,
    STOP,
    Command,
    Identity,
    Observation,
    State,
    policy_layout,
)
from safestep.runtime.robot import Connected, Fault, Notice, Reading, Robot

__all__ = ["SerialRobot", "add_port_arguments"]

_SILENT_PERIODS, _MIN_SILENCE_S = 5, 0.25  # only the log waits for this: the robot's watchdog does not
_LOCKSTEP_SILENCE_S = 5.0  # a simulator can take seconds to start an episode
_ARMING_PERIODS = 3  # after which a robot that has not armed never will: motion must not start late
_NOTICE_INTERVAL_S = 10.0

_STOP_FRAME = frame(bytes([STOP]))
_OWN_STOPS: dict[int, Fault] = {
    State.WATCHDOG: Fault("watchdog", "the robot's watchdog put it in its safe state: fresh actions did not reach it"),
    State.EMERGENCY_STOP: Fault("emergency_stop", "the robot's emergency stop was pressed"),
    State.BAD_ACTION: Fault("bad_action", "the robot refused an action that was not finite"),
}
_OTHER_STOP = Fault("disarmed", "the robot was told to stop by something else on the line")


class SerialRobot(Robot):
    """Opens the port and shakes hands, or raises InputError. It reconnects by itself, but never re-arms."""

    _costs: CostReader  # from the first observation of each boot
    _silence_s: float  # from each identity

    def __init__(self, path: str | Path, manifest: Manifest, baud: int = DEFAULT_BAUD) -> None:
        self._path, self._baud, self._layout = path, baud, policy_layout(manifest)
        self._deframer = Deframer(max(self._layout.observation_bytes, MAX_GREETING_BYTES))
        self._pending: deque[Reading | Connected | Fault | Notice] = deque()
        self._counts: Counter[str] = Counter()
        self._hello = new_hello(self._layout)
        self._identity: Identity | None = None  # None until the current hello has been answered
        self._latest: Observation | None = None
        self._armed_at: Observation | None = None
        self._connected = self._answered = self._rebooted = self._woken = False
        self._refusal = ""
        self._received_s = self._due_s = self._notice_due_s = 0.0
        self._noticed_damage = 0
        self._port: Port | None = None
        self._connect()

    def wait(self, timeout_s: float, wake_fd: int | None = None) -> Reading | Connected | Fault | Notice | None:
        deadline_s = time.monotonic() + timeout_s
        while not self._pending:
            port = self._port
            watched = ([port.fd] if port else []) + ([] if wake_fd is None else [wake_fd])
            readable = select.select(watched, (), (), max(0.0, min(deadline_s, self._due_s) - time.monotonic()))[0]
            # A waiting stop request goes before the next action, but a flood of requests must not starve the robot.
            self._woken = wake_fd in readable and not self._woken
            if self._woken:
                return None
            now_s = time.monotonic()
            if port and port.fd in readable:
                self._receive(port, now_s)
            if now_s >= self._due_s:
                self._retry(now_s)
            if not self._pending and (now_s >= deadline_s or wake_fd in readable):
                return None
        return self._pending.popleft()

    def arm(self) -> None:
        self._armed_at = self._latest if self._connected else None

    def act(self, action: np.ndarray) -> None:
        if self._armed_at and (latest := self._latest):
            # The count of stops is the one seen at arming, so no action of ours can undo a stop.
            kind = ACTION if latest.state == State.ARMED else ARM
            self._answered = True
            self._send(frame(Command(kind, latest.boot, self._armed_at.stops, latest.sequence, action).encode()))

    def make_safe(self) -> None:
        if self._armed_at:
            self._armed_at, self._answered = None, False
            self._send(_STOP_FRAME)

    def adopt(self, manifest: Manifest) -> None:
        check_layout(self._layout, policy_layout(manifest))

    def counters(self) -> dict[str, int]:
        counts = {"damaged_frames": self._deframer.damaged}
        counts |= {name: self._counts[name] for name in ("missed_observations", "stale_frames", "reconnections")}
        if latest := self._latest:
            counts |= {"robot_damaged_frames": latest.damaged_frames, "robot_rejected_actions": latest.rejected_actions}
        return counts

    def close(self) -> None:
        self.make_safe()
        if self._port:
            self._port.drain()
            self._close_port()

    def _connect(self) -> None:
        deadline_s = time.monotonic() + PATIENCE_S
        while not Path(self._path).exists() and time.monotonic() < deadline_s:
            time.sleep(0.02)  # udev, or a plant started at the same moment, may yet create it
        self._port = Port(self._path, self._baud)
        try:
            identity = shake_hands(self._port, self._hello, self._layout)
        except (InputError, OSError) as error:
            self._close_port()
            raise InputError(f"{self._path}: {error}") from None
        self._accept(identity, time.monotonic())

    def _receive(self, port: Port, now_s: float) -> None:
        try:
            received = port.read()
        except BlockingIOError:
            return
        except OSError as error:
            self._unplugged(error)
            return
        newest, messages = None, self._deframer.feed(received)
        for message in messages:
            if observation := Observation.decode(message, self._layout):
                if self._is_new(observation, newest or self._latest):
                    newest = observation
                elif self._connected and self._identity and not self._identity.lockstep:
                    self._counts["stale_frames"] += 1
            elif identity := Identity.decode(message):
                if newest:
                    self._deliver(newest, now_s)  # if the board has rebooted, this is the last word on its cost
                    newest = None
                self._identified(identity, now_s)
        if len(received) >= TTY_BUFFER_BYTES and len(messages) > 1 and not self._armed_at:
            # A buffer that overflowed ends in an old observation, which must not arm the robot. The next has its cost.
            self._deframer.restart()
            self._due_s = now_s + self._silence_s if self._identity else self._due_s
        elif newest:
            self._deliver(newest, now_s)
        if now_s >= self._notice_due_s:
            self._notice_damage(now_s)

    def _is_new(self, observation: Observation, previous: Observation | None) -> bool:
        if not self._identity or observation.boot != self._identity.boot:
            return False
        if not previous:
            return True
        if observation.sequence == previous.sequence and self._identity.lockstep:
            # While it stands still, a lockstep robot repeats itself. Repeats that crossed our answer are no steps.
            return not self._answered or observation.stops != previous.stops
        return 0 < (observation.sequence - previous.sequence) % 2**32 < 2**31

    def _deliver(self, observation: Observation, now_s: float) -> None:
        if not (identity := self._identity):
            return
        if self._latest:
            periods = (observation.sequence - self._latest.sequence) % 2**32 or 1
        else:
            periods = max(1, int((now_s - self._received_s) / self._layout.period_s)) if self._rebooted else 1
        first_contact = not (self._latest or self._rebooted)
        if not self._connected:
            self._announce(identity, observation, first_contact)
        elif periods > 1 and self._armed_at:
            self._counts["missed_observations"] += periods - 1
        self._latest, self._answered = observation, False
        self._received_s, self._due_s = now_s, now_s + self._silence_s
        held = "the robot's emergency stop is pressed" if observation.emergency_stop_held else None
        self._check_state(observation)
        if not first_contact:  # the daemon sets itself up after that one, so it would be stale by its turn
            self._pending.append(Reading(observation.values, *self._costs.read(observation), periods, now_s, held))

    def _announce(self, identity: Identity, observation: Observation, first_contact: bool) -> None:
        measures = tuple(bool(identity.measured_costs >> index & 1) for index in range(self._layout.constraints))
        if not self._latest:
            self._costs = CostReader(measures, observation if first_contact else None)
        spent = self._costs.episode_cost(observation) if first_contact and identity.marks_episodes else None
        self._counts["reconnections"] += not first_contact
        self._connected, self._rebooted = True, False
        message = f"{self._path}, boot {identity.boot:08x}"
        self._pending.append(Connected(measures, identity.marks_episodes, identity.lockstep, spent, message))

    def _check_state(self, observation: Observation) -> None:
        if not (armed_at := self._armed_at):
            if observation.state == State.ARMED:
                self._send(_STOP_FRAME)  # the last one may have been lost
        elif observation.stops != armed_at.stops:
            self._fail(_OWN_STOPS.get(observation.state, _OTHER_STOP))
        elif observation.state != State.ARMED and (observation.sequence - armed_at.sequence) % 2**32 >= _ARMING_PERIODS:
            self._fail(Fault("not_arming", "the robot did not arm: our answers do not reach it within a period"))

    def _identified(self, identity: Identity, now_s: float) -> None:
        # An identity that answers no hello betrays a reboot even if the board repeats its nonce.
        if self._latest and (identity.boot != self._latest.boot or identity.session == 0):
            self._latest, self._rebooted = None, True
            self._disconnect(Fault("rebooted", "the robot's board rebooted"))
        if self._identity or identity.session != self._hello.session:
            return
        try:
            check_identity(identity, self._layout)
        except InputError as error:
            if str(error) != self._refusal:
                self._refusal = str(error)
                self._fail(Fault("mismatch", self._refusal))
        else:
            self._accept(identity, now_s)

    def _accept(self, identity: Identity, now_s: float) -> None:
        floor_s = _LOCKSTEP_SILENCE_S if identity.lockstep else _MIN_SILENCE_S
        self._silence_s = max(_SILENT_PERIODS * self._layout.period_s, floor_s)
        self._identity, self._refusal, self._due_s = identity, "", now_s + self._silence_s

    def _retry(self, now_s: float) -> None:
        """Nothing has come in time: give up on the session, reopen the port or greet again."""
        if self._identity:
            self._disconnect(Fault("silent", f"no observation from the robot for {self._silence_s:g} s"))
        self._due_s = now_s + HELLO_INTERVAL_S
        try:
            self._port = self._port or Port(self._path, self._baud)
        except InputError:
            return
        self._send(frame(self._hello.encode()))

    def _notice_damage(self, now_s: float) -> None:
        if self._connected and self._deframer.damaged > self._noticed_damage:
            self._pending.append(Notice("line_noise", f"damaged frames on the line: {self._deframer.damaged} so far"))
            self._noticed_damage, self._notice_due_s = self._deframer.damaged, now_s + _NOTICE_INTERVAL_S

    def _send(self, data: bytes) -> None:
        try:
            if self._port and not self._port.write(data) and self._armed_at:
                self._fail(Fault("not_reading", "the robot has stopped reading the line"))
        except OSError as error:
            self._unplugged(error)

    def _unplugged(self, error: OSError) -> None:
        self._close_port()
        self._disconnect(Fault("unplugged", f"lost {self._path}: {error.strerror}"))

    def _disconnect(self, fault: Fault) -> None:
        self._identity, self._connected, self._due_s = None, False, 0.0
        self._hello = new_hello(self._layout)
        self._fail(fault)

    def _fail(self, fault: Fault) -> None:
        self._pending.append(fault)
        self.make_safe()

    def _close_port(self) -> None:
        if port := self._port:
            self._port = None
            port.close()
