"""How the daemon's loop talks to a robot, be it across a serial line or in a simulator of its own."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from safestep.runtime.manifest import Manifest

# One value per constraint, in the manifest's order. None: the robot does not measure it. NaN: it measured nonsense.
Costs = Sequence[float | None]


class Reading(NamedTuple):
    """The newest observation, with all the cost since the reading before it."""

    observation: np.ndarray  # float32 (n,); valid until the next `wait`
    cost: Costs  # of the episode under way
    closing_cost: Costs | None  # not None: an episode ended since the last reading, and this belongs to it
    periods: int  # control periods since the last reading; above 1, observations were lost or skipped
    received_s: float  # time.monotonic()
    fault: str | None = None  # why the robot cannot be armed just now, such as a pressed emergency stop


class Connected(NamedTuple):
    """The robot is there and fits the policy. Comes before the first reading, and after each reconnection."""

    measures: tuple[bool, ...]  # for each constraint, whether the robot reports its cost
    marks_episodes: bool  # if not, budgets apply to a sliding window
    lockstep: bool  # the robot waits for each action, so none can be late
    episode_cost: Costs | None = None  # on first contact: what the episode under way has cost already
    message: str = ""


class Fault(NamedTuple):
    """The robot is out of reach or has stopped by itself. It stays disarmed until the next `arm`."""

    name: str  # unplugged, silent, rebooted, not_reading, mismatch, watchdog or emergency_stop
    message: str


class Notice(NamedTuple):
    """Worth a line in the log, but no reason to stop."""

    name: str
    message: str


class Robot(ABC):
    """No method blocks, except `wait`, and none raises once the robot is open: trouble comes out of `wait`."""

    @abstractmethod
    def wait(self, timeout_s: float, wake_fd: int | None = None) -> Reading | Connected | Fault | Notice | None:
        """The next thing that happens; None after `timeout_s`, or as soon as `wake_fd` is readable."""

    @abstractmethod
    def arm(self) -> None:
        """Let actions through, from the answer to the latest reading on. Call it once for each deliberate arming."""

    @abstractmethod
    def act(self, action: np.ndarray) -> None:
        """Answer the latest reading with float32 (m,). Does nothing unless armed."""

    @abstractmethod
    def make_safe(self) -> None:
        """Put the robot in its safe state and disarm. Cheap when it is there already."""

    def adopt(self, manifest: Manifest) -> None:  # noqa: B027 - a robot need not care
        """Raise InputError unless a policy with this manifest could take over from the present one."""

    def counters(self) -> dict[str, int]:
        """Totals for the log and for `ctl status`."""
        return {}

    def close(self) -> None:
        self.make_safe()
