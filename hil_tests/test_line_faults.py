"""A bad line. One damaged frame changes nothing; a line that stays bad ends in the safe state."""

import random

import pytest

from hil_tests.daemon import wait_for
from safestep.runtime.framing import frame
from safestep.runtime.protocol import State

NOISE = b"ets Jul 29 2019 rst:0x1 (POWERON_RESET)\r\nAT+GCAP\r~\x00\x78\xf0~" + random.Random(0).randbytes(200)


def flipped(message):
    intact = frame(message)
    return intact[:1] + bytes([intact[1] ^ 0x08]) + intact[2:]


def delayed():
    """Each frame arrives when the next one should."""
    held = [b""]

    def swap(message):
        held.append(frame(message))
        return held.pop(0)

    return swap


def overtaken():
    """The first frame arrives behind the second."""
    held = []

    def swap(message):
        held.insert(0, frame(message))
        return b"".join(held) if len(held) == 2 else b""

    return swap


def strike(bench, direction, fault, times=1):
    direction.inject(fault, times)
    wait_for(lambda: len(direction.struck_s) == times, "the fault")
    bench.expect_running()


def counted(bench, robot_counter, host_counter):
    return getattr(bench.robot, robot_counter), bench.daemon.counter(host_counter)


@pytest.mark.parametrize(
    ("fault", "frames", "robot_counter", "host_counter"),
    [
        pytest.param(lambda: flipped, 1, "damaged_frames", "damaged_frames", id="flipped bit"),
        pytest.param(lambda: lambda message: frame(message)[:9], 1, "damaged_frames", "damaged_frames", id="partial"),
        pytest.param(
            lambda: lambda message: NOISE + frame(message), 3, "damaged_frames", "damaged_frames", id="garbage"
        ),
        pytest.param(
            lambda: lambda message: frame(message) * 2, 3, "rejected_actions", "stale_frames", id="duplicated"
        ),
        pytest.param(overtaken, 2, "rejected_actions", "stale_frames", id="delayed"),
    ],
)
def test_a_passing_fault_is_counted_and_survived(armed, fault, frames, robot_counter, host_counter):
    before = counted(armed, robot_counter, host_counter)
    strike(armed, armed.wire.commands, fault(), frames)
    strike(armed, armed.wire.observations, fault(), frames)
    after = counted(armed, robot_counter, host_counter)
    assert after[0] != before[0] and after[1] > before[1]
    armed.daemon.close()
    assert armed.daemon.logged("notice", "counters")["values"][host_counter] >= after[1]
    assert armed.daemon.events("notice", "line_noise") or host_counter != "damaged_frames"


def test_a_dropped_frame_loses_no_cost(armed):
    def drop_one_with_cost(message):
        armed.wire.extra_cost = 1
        return b""

    strike(armed, armed.wire.observations, drop_one_with_cost)
    assert armed.daemon.counter("missed_observations") >= 1
    assert armed.daemon.logged("cost")


def test_only_the_newest_of_a_backlog_is_answered(armed):
    held = {}

    def hold(message):
        held[armed.robot.sequence] = frame(message)
        return b"".join(held.values()) if len(held) == 2 else b""

    strike(armed, armed.wire.observations, hold, times=2)
    answered = [command.sequence for command in armed.wire.answers]
    assert [sequence in answered for sequence in held] == [False, True]
    assert armed.daemon.counter("missed_deadlines") >= 1


@pytest.mark.parametrize(
    "fault",
    [
        pytest.param(lambda: flipped, id="flipped bits"),
        pytest.param(lambda: lambda message: b"", id="dropped"),
        pytest.param(delayed, id="delayed"),
    ],
)
def test_lasting_faults_in_actions(armed, fault):
    armed.wire.commands.inject(fault())
    wait_for(lambda: armed.wire.commands.struck_s, "the fault")
    latest = armed.robot.sequence  # the last fresh action came before this observation
    armed.expect_safe(State.WATCHDOG, lambda: armed.wire.commands.struck_s[0])
    assert next(sent for sent in armed.wire.sent[::-1] if sent.state == State.ARMED).sequence < latest + 3
    armed.wire.commands.inject(frame)
    armed.expect_latched("watchdog")


def test_lasting_garbage_for_observations(armed):
    armed.wire.observations.inject(lambda message: NOISE)
    armed.expect_safe(State.WATCHDOG, lambda: armed.wire.observations.struck_s[0])
    armed.daemon.logged("fault", "silent")
    armed.wire.observations.inject(frame)
    armed.expect_latched("silent")
