"""A bad line. One damaged frame changes nothing; a line that stays bad ends in the safe state."""

import random

import pytest

from hil_tests.daemon import wait_for
from safestep.runtime.framing import frame
from safestep.runtime.protocol import Observation, State

NOISE = b"ets Jul 29 2019 rst:0x1 (POWERON_RESET)\r\nAT+GCAP\r~\x00\x78\xf0~" + random.Random(0).randbytes(200)


def flipped(messages):
    intact = frame(messages[-1])
    return intact[:1] + bytes([intact[1] ^ 0x08]) + intact[2:]


def partial(messages):
    return frame(messages[-1])[:9]


def garbage(messages):
    return NOISE + frame(messages[-1])


def duplicated(messages):
    return frame(messages[-1]) * 2


def dropped(messages):
    return b""


def delayed(messages):
    return b"".join(map(frame, messages[-2:-1]))


def overtaken(messages):
    return b"".join(map(frame, messages[::-1])) if len(messages) == 2 else b""


def backlog(messages):
    return b"".join(map(frame, messages)) if len(messages) == 2 else b""


@pytest.mark.parametrize(
    ("fault", "frames", "robot_counter", "host_counter"),
    [
        pytest.param(flipped, 1, "damaged_frames", "damaged_frames", id="flipped"),
        pytest.param(partial, 1, "damaged_frames", "damaged_frames", id="partial"),
        pytest.param(garbage, 2, "damaged_frames", "damaged_frames", id="garbage"),
        pytest.param(duplicated, 2, "rejected_actions", "stale_frames", id="duplicated"),
        pytest.param(overtaken, 2, "rejected_actions", "stale_frames", id="overtaken"),
    ],
)
def test_a_passing_fault_is_counted_and_survived(armed, fault, frames, robot_counter, host_counter):
    robot_count, host_count = getattr(armed.robot, robot_counter), armed.daemon.counter(host_counter)
    armed.survive(armed.wire.commands, fault, frames)
    assert getattr(armed.robot, robot_counter) != robot_count
    armed.survive(armed.wire.observations, fault, frames)
    armed.daemon.close()
    assert armed.daemon.logged("notice", "counters")["values"][host_counter] > host_count
    assert armed.daemon.events("notice", "line_noise") or host_counter != "damaged_frames"


def test_a_dropped_frame_loses_no_cost(armed):
    if not armed.wire.identity.measured_costs:
        pytest.skip("the robot measures no cost")

    def dropped_with_cost(messages):
        armed.wire.extra_cost = 1
        return b""

    armed.survive(armed.wire.observations, dropped_with_cost)
    assert armed.daemon.counter("missed_observations") >= 1
    assert armed.daemon.logged("cost")


def test_only_the_newest_of_a_backlog_is_answered(armed):
    armed.survive(armed.wire.observations, backlog, times=2)
    held = [Observation.decode(message, armed.wire.layout).sequence for message in armed.wire.observations.struck]
    answered = [command.sequence for command in armed.wire.answers]
    assert [sequence in answered for sequence in held] == [False, True]
    assert armed.daemon.counter("missed_deadlines") >= 1


@pytest.mark.parametrize("fault", [flipped, dropped, delayed])
def test_lasting_faults_in_actions(armed, fault):
    armed.wire.commands.inject(fault)
    wait_for(lambda: armed.wire.commands.struck, "the fault")
    latest = armed.robot.sequence  # the last fresh action came before this observation
    armed.expect_safe(State.WATCHDOG, armed.wire.commands.first_struck_s)
    assert next(sent for sent in armed.wire.sent[::-1] if sent.state == State.ARMED).sequence < latest + 3
    armed.wire.commands.heal()
    armed.expect_latched("watchdog")


def test_lasting_garbage_for_observations(armed):
    armed.wire.observations.inject(lambda messages: NOISE)
    wait_for(lambda: armed.wire.observations.struck, "the fault")
    armed.expect_safe(State.WATCHDOG, armed.wire.observations.first_struck_s)
    armed.daemon.logged("fault", "silent")
    armed.wire.observations.heal()
    armed.expect_latched("silent")
