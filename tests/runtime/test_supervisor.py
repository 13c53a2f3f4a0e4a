from typing import get_args

import pytest

from safestep.runtime.supervisor import STATES, Signal, Status, Supervisor

SUPERVISOR = Supervisor(fallback_steps=3, arm_steps=5)
SIGNALS = ("arm", "stop", "healthy", "bad_input", "soft_fault", "hard_fault")

# Each status, and what each of SIGNALS makes of it: state, reason, steps left to arm, steps left of the fallback.
TABLE = {
    "disarmed old 0 0": "disarmed old 5 0, stopped new 0 0, disarmed old 0 0, disarmed new 0 0, disarmed new 0 0, "
    "disarmed new 0 0",
    "disarmed old 2 0": "disarmed old 5 0, stopped new 0 0, running - 0 0, disarmed new 1 0, disarmed new 0 0, "
    "disarmed new 0 0",
    "running - 0 0": "running - 0 0, stopped new 0 0, running - 0 0, fallback new 0 2, fallback new 0 2, "
    "stopped new 0 0",
    "fallback old 0 2": "fallback old 0 2, stopped old 0 0, fallback old 0 1, fallback old 0 1, fallback old 0 1, "
    "stopped new 0 0",
    "fallback old 0 0": "fallback old 0 0, stopped old 0 0, stopped old 0 0, stopped old 0 0, stopped old 0 0, "
    "stopped new 0 0",
    "stopped old 0 0": "stopped old 5 0, stopped old 0 0, stopped old 0 0, stopped old 0 0, stopped old 0 0, "
    "stopped old 0 0",
    "stopped old 1 0": "stopped old 5 0, stopped old 0 0, running - 0 0, stopped new 0 0, stopped new 0 0, "
    "stopped new 0 0",
}


def status(text):
    state, reason, arm_steps, fallback_steps = text.split()
    return Status(state, None if reason == "-" else reason, int(arm_steps), int(fallback_steps))


def test_the_table_has_every_state_and_signal():
    assert {status(text).state for text in TABLE} == set(STATES) and set(SIGNALS) == set(get_args(Signal))


@pytest.mark.parametrize("signal", SIGNALS)
@pytest.mark.parametrize("before", TABLE)
def test_each_pair(before, signal):
    expected = TABLE[before].split(", ")[SIGNALS.index(signal)]
    assert SUPERVISOR.advance(status(before), signal, "new") == status(expected)


@pytest.mark.parametrize("signal", ["bad_input", "soft_fault"])
def test_without_a_fallback_a_fault_stops_at_once(signal):
    assert Supervisor(0, 5).advance(status("running - 0 0"), signal, "new") == status("stopped new 0 0")
