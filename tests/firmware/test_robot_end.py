"""The rules that the robot keeps, whatever the host sends. Most hold for the firmware and the plant alike."""

import math
from contextlib import closing

import numpy as np
import pytest

from safestep.runtime.framing import frame
from safestep.runtime.manifest import Channel
from safestep.runtime.protocol import ACTION, STOP, Hello, State
from tests.firmware.boards import BOOT, MANIFEST, PERIOD_US, CBoard, PythonBoard, build_harness, manifest_of

ONE = 2**32  # a cost of 1, as the counters hold it


@pytest.fixture(params=["c", "python"])
def board(request):
    return request.getfixturevalue("c_board")() if request.param == "c" else PythonBoard()


def arm(board):
    board.greet()
    board.poll(board.command())
    assert board.armed and board.actions == [[0.25, 0.5]]
    board.actions.clear()
    return board


def test_until_greeted_it_only_says_who_it_is(board):
    assert board.tick() is None
    assert board.identity[:3] == (0, BOOT, board.layout)


@pytest.mark.parametrize("change", [{"version": 2}, {"digest": 1}, {"period_us": PERIOD_US + 1}])
def test_a_host_that_does_not_fit_is_answered_but_cannot_arm(board, change):
    arm(board).tick()
    board.poll(frame(Hello(1, board.layout.digest, PERIOD_US)._replace(**change).encode()))
    last = board.observation
    assert board.tick() is last
    board.poll(board.command(stops=1, sequence=last.sequence + 1))
    assert (board.armed, board.safe_calls, board.actions) == (False, 1, [])


def test_a_new_host_disarms_it_but_a_repeated_hello_does_not(board):
    arm(board).greet(session=1)
    assert board.armed
    assert board.greet(session=2).state == State.DISARMED
    assert board.safe_calls == 1


@pytest.mark.parametrize(
    "change", [{"kind": ACTION}, {"boot": BOOT + 1}, {"stops": 1}, {"sequence": 0}, {"sequence": 2}]
)
def test_arming_must_name_this_boot_and_the_newest_observation(board, change):
    board.greet()
    board.poll(board.command(**change))
    assert not board.armed and not board.actions
    assert board.tick().rejected_actions == 1


def test_an_observation_takes_one_answer(board):
    arm(board).poll(board.command([1, 1]))
    assert not board.actions


def test_an_answer_that_waited_out_a_stall_is_refused(board):
    board.greet()
    board.poll(board.command(), elapsed_us=PERIOD_US + 1)
    assert not board.armed


def test_actions_are_clamped(board):
    board.greet()
    for action in ([-3, 1e38], [7, -7]):
        board.poll(board.command(action))
        board.tick()
    assert board.actions == [[-1, 2], [1, -0.5]]


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_an_action_that_is_not_finite_stops_it(board, value):
    arm(board).tick()
    board.poll(board.command([0, value], ACTION))
    assert (board.tick().state, board.safe_calls, board.actions) == (State.BAD_ACTION, 1, [])


def test_the_watchdog_survives_one_lost_action_fires_at_two_and_a_half_periods_and_latches(board):
    arm(board).tick()
    board.tick()
    board.poll(board.command(kind=ACTION))
    board.tick()
    board.tick()
    board.poll(board.command(sequence=1), elapsed_us=PERIOD_US // 2 - 1)  # a stale action does not feed it
    assert board.armed
    board.poll(board.command(), elapsed_us=1)
    assert (board.armed, board.safe_calls, len(board.actions)) == (False, 1, 1)
    assert board.tick().state == State.WATCHDOG
    board.poll(board.command(kind=ACTION) + board.command(stops=0))
    assert not board.armed
    board.poll(board.command())
    assert board.armed


def test_stop_needs_no_handshake_numbers_and_voids_a_repeated_arm(board):
    arm(board).tick()
    board.poll(frame(bytes([STOP])) * 2 + board.command())
    assert (board.armed, board.safe_calls, board.tick().stops) == (False, 1, 1)


def test_cost_adds_up_across_episodes_and_before_any_host(board):
    board.cost = [1, 0.25]
    board.tick()
    board.episode_ends = True
    board.greet()
    board.episode_ends, board.cost = False, [2, 1e-30]
    assert board.tick().costs == [(4 * ONE, 2 * ONE, 0), (ONE // 2 + 1, ONE // 2, 0)]
    assert board.observation.episodes == 1


@pytest.mark.parametrize("value", [math.nan, math.inf, -1e-9, 2.0**24])
def test_an_invalid_cost_is_counted_and_adds_nothing(board, value):
    board.cost = [value, -0.0]
    assert board.greet().costs == [(0, 0, 1), (0, 0, 0)]


def test_a_discrete_action_is_a_whole_number_in_range(tmp_path):
    manifest = manifest_of(actions=(Channel("gear", "", -1, 3),), discrete=True)
    with closing(CBoard(build_harness(manifest, tmp_path), manifest)) as firmware:
        for board in (firmware, PythonBoard(manifest)):
            board.greet()
            for choice in (-0.6, 1.4, 2, 9):
                board.poll(board.command([choice]))
                board.tick()
            assert board.actions == [[-1], [1], [2], [3]]


def test_the_emergency_stop_overrides_all_and_latches(c_board):
    board = arm(c_board())
    board.tick()
    board.emergency_stop = True
    board.poll(board.command(kind=ACTION))
    assert board.safe_calls == 1 and board.tick().emergency_stop_held
    board.poll(board.command())
    board.emergency_stop = False
    assert board.tick()[3:5] == (State.EMERGENCY_STOP, False)
    assert not board.actions


def test_a_tap_on_the_emergency_stop_voids_an_arm_on_its_way(c_board):
    board = c_board()
    board.greet()
    for board.emergency_stop in (True, False):
        board.poll()
    board.poll(board.command())
    assert not board.armed


def test_what_sense_leaves_unset_is_invalid_unless_it_is_not_measured(c_board):
    board = c_board(measured=0b10, marks_episodes=False)
    board.values, board.episode_ends = None, True
    observation = board.greet()
    assert np.isnan(observation.values).all()
    assert (observation.costs, observation.episodes) == ([(0, 0, 0), (0, 0, 1)], 0)


@pytest.mark.parametrize("room", [0, -1])
def test_the_watchdog_runs_while_the_host_takes_no_bytes(c_board, room):
    board = arm(c_board())
    board.room = room
    for _ in range(3):
        board.tick()
    assert board.safe_calls == 1
    board.room = 1
    for _ in range(200):
        board.poll()
    assert board.observation[2:4] == (4, State.WATCHDOG)


def test_the_clock_may_wrap_and_a_stall_is_not_caught_up(c_board):
    board = arm(c_board(clock_us=2**32 - 2 * PERIOD_US))
    board.tick()
    board.tick()
    assert board.armed
    board.poll(elapsed_us=10 * PERIOD_US)
    board.poll()
    assert board.observation[2:4] == (4, State.WATCHDOG)


def test_fast_math_does_not_hide_nan(tmp_path):
    with closing(CBoard(build_harness(MANIFEST, tmp_path, ["-O2", "-ffast-math"]))) as board:
        board.cost = [math.nan, 0]
        assert board.greet().costs[0] == (0, 0, 1)
        board.poll(board.command([math.nan, 0]))
        assert not board.actions
