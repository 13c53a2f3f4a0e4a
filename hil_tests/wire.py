"""The cable between daemon and robot. It sees every message, and a test can make it misbehave."""

import select
import time
from threading import Lock, Thread

from safestep.runtime.framing import Deframer, frame
from safestep.runtime.protocol import ACTION, ARM, OBSERVATION, Command, Identity, Observation
from safestep.sim.plant import Pty


class Direction:
    """One way along the wire."""

    def __init__(self, kinds):
        self.deframer, self._kinds = Deframer(1 << 15), kinds
        self.heal()

    def inject(self, fault, times=float("inf")):
        """`fault` is given the messages that it has struck so far, and returns what arrives in place of the last."""
        self.struck = []
        self._plan = fault, times, self.struck

    def heal(self):
        self.inject(None, times=0)

    def carry(self, message):
        fault, times, struck = self._plan
        if message[0] not in self._kinds or len(struck) >= times:
            return frame(message)
        if not struck:
            self.first_struck_s = time.monotonic()
        struck.append(message)
        return fault(struck)


class Wire:
    def __init__(self, line, layout, path, may_move):
        self.path, self.layout, self._line, self.may_move = path, layout, line, may_move
        self.commands, self.observations = Direction((ARM, ACTION)), Direction((OBSERVATION,))
        self.sent, self.answers, self.identity = [], [], None  # as their senders sent them
        self.extra_cost = 0  # added to each of the robot's totals
        self.reads_host = True
        self._pty, self._lock, self._open = Pty(path), Lock(), True
        self._thread = Thread(target=self._run, daemon=True)
        self._thread.start()

    def unplug(self):
        with self._lock:
            self._pty.close()
            self._pty = None

    def plug_in(self):
        self._pty = Pty(self.path)

    def close(self):
        self._open = False
        self._thread.join()
        if self._pty:
            self.unplug()

    def _run(self):
        while self._open:
            with self._lock:
                host = self._pty if self.reads_host else None
                readable = select.select([end.fd for end in (self._line, host) if end], [], [], 0.02)[0]
                if host and host.fd in readable:
                    self._line.write(b"".join(map(self._from_host, self.commands.deframer.feed(host.read()))))
                if self._line.fd in readable:
                    carried = b"".join(map(self._from_robot, self.observations.deframer.feed(self._line.read())))
                    if self._pty:
                        self._pty.write(carried)
            time.sleep(0)  # lets `unplug` have the lock

    def _from_host(self, message):
        if command := Command.decode(message, self.layout):
            self.answers.append(command)
            if not self.may_move:
                return b""
        return self.commands.carry(message)

    def _from_robot(self, message):
        self.identity = Identity.decode(message) or self.identity
        if observation := Observation.decode(message, self.layout):
            self.sent.append(observation)
            costs = [((total + (self.extra_cost << 32)) % 2**64, *rest) for total, *rest in observation.costs]
            message = observation._replace(costs=costs).encode()
        return self.observations.carry(message)
