"""Decides whether the robot may move. A pure state machine: a signal in, a status out, no I/O and no clock."""

from typing import Literal, NamedTuple

State = Literal["disarmed", "running", "fallback", "stopped"]
STATES: tuple[State, ...] = ("disarmed", "running", "fallback", "stopped")  # a log stores the position
MOVING = ("running", "fallback")

# The operator gives arm and stop. Each step gives one of the others: a soft fault allows the fallback action, and
# bad input is a soft fault that a request to arm may outlast.
Signal = Literal["arm", "stop", "healthy", "bad_input", "soft_fault", "hard_fault"]


class Status(NamedTuple):
    state: State = "disarmed"
    reason: str | None = "not armed yet"  # None while running
    arm_steps_left: int = 0  # above 0, a request to arm is waiting for a valid step
    fallback_steps_left: int = 0


class Supervisor(NamedTuple):
    fallback_steps: int  # 0: a fault stops the robot at once
    arm_steps: int  # a request lapses after this many invalid steps, so that a mended sensor starts nothing

    def advance(self, status: Status, signal: Signal, reason: str | None = None) -> Status:
        if signal == "arm":
            return status if status.state in MOVING else status._replace(arm_steps_left=self.arm_steps)
        if signal == "stop":
            return Status("stopped", status.reason if status.state in ("fallback", "stopped") else reason)
        if status.state not in MOVING:
            return _advance_at_rest(status, signal, reason)
        if signal == "hard_fault":
            return Status("stopped", reason)
        if status.state == "fallback":
            return _fall_back(status.reason, status.fallback_steps_left)
        return status if signal == "healthy" else _fall_back(reason, self.fallback_steps)


def _fall_back(reason: str | None, steps_left: int) -> Status:
    return Status("fallback", reason, fallback_steps_left=steps_left - 1) if steps_left else Status("stopped", reason)


def _advance_at_rest(status: Status, signal: Signal, reason: str | None) -> Status:
    if signal == "healthy":
        return Status("running", None) if status.arm_steps_left else status
    if status.arm_steps_left:
        return Status(status.state, reason, status.arm_steps_left - 1 if signal == "bad_input" else 0)
    return status if status.state == "stopped" else Status("disarmed", reason)
