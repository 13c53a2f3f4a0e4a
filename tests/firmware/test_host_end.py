"""The host's end of the link, over a real pty, against the real firmware."""

import math
import os
import select
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import msgspec
import numpy as np
import pytest

from safestep.runtime.errors import InputError
from safestep.runtime.framing import frame
from safestep.runtime.link import SerialRobot
from safestep.runtime.protocol import STOP, State
from safestep.runtime.robot import Connected, Fault, Notice, Reading
from safestep.sim.plant import Pty
from tests.firmware.boards import MANIFEST, PERIOD_US, PythonBoard, manifest_of

ACTION = np.float32([0.25, 0.5])


class Bench:
    """Carries bytes between a board and a SerialRobot when the test says so."""

    def __init__(self, path):
        self.path, self.pty, self.robot = path, Pty(path), None

    def connect(self, board, manifest=MANIFEST):
        self.board = board
        with ThreadPoolExecutor() as pool:
            opening = pool.submit(SerialRobot, self.path, manifest)
            while not opening.done():
                self.to_board(timeout_s=0.01)
        self.robot = opening.result()
        self.pty.write(self.lose_period())
        return self.robot.wait(10), *self.period()

    def arm(self):
        self.robot.arm()
        self.robot.act(ACTION)
        self.to_board()
        assert self.board.armed

    def to_board(self, timeout_s=10):
        if select.select([self.pty.fd], [], [], timeout_s)[0]:
            self.pty.write(self.board.poll(self.pty.read()))

    def lose_period(self):
        return self.board.poll(elapsed_us=PERIOD_US)

    def period(self, before=b""):
        """All that the host makes of the next period, up to its reading."""
        self.pty.write(before + self.lose_period())
        items = [self.robot.wait(10)]
        while not isinstance(items[-1], Reading | None):
            items.append(self.robot.wait(10))
        return items

    def regreet(self):
        """Let the host's next hello through, and return the faults on the way."""
        items = [self.robot.wait(0.02)]
        while not select.select([self.pty.fd], [], [], 0)[0]:
            items.append(self.robot.wait(0.02))
        self.to_board()
        return faults(items)

    def close(self):
        if self.robot:
            self.robot.close()
        self.pty.close()


@pytest.fixture
def bench(tmp_path):
    with closing(Bench(tmp_path / "port")) as bench:
        yield bench


def faults(items):
    return [item.name for item in items if isinstance(item, Fault)]


def test_first_contact_tells_what_the_episode_has_cost_and_charges_only_what_follows(bench, c_board):
    board = c_board(measured=0b01)
    for board.cost, board.episode_ends in (([5, 0], True), ([2, 0], False)):
        board.tick()
    connected, reading = bench.connect(board)
    assert connected[:4] == ((True, False), True, False, [4.0, None])
    assert (reading.observation.tolist(), *reading[1:4]) == ([0.5] * 3, [2.0, None], None, 1)


def test_nothing_is_sent_until_armed(bench, c_board):
    bench.connect(c_board())
    bench.to_board(timeout_s=0)
    bench.robot.act(ACTION)
    assert not select.select([bench.pty.fd], [], [], 0.05)[0]


def test_lost_frames_lose_no_cost_even_across_an_episodes_end(bench, c_board):
    bench.connect(board := c_board())
    for board.cost, board.episode_ends in (([1, 0.5], False), ([2, 0], True), ([4, 0], False)):
        bench.lose_period()
    assert bench.period()[-1][1:4] == ([8, 0], [3, 0.5], 4)


def test_the_end_of_a_backlog_that_overflowed_is_too_old_to_arm_on(bench, c_board):
    bench.connect(board := c_board())
    board.cost, periods = [1, 0], 1
    while bench.pty.write(bench.lose_period()):
        periods += 1
    assert bench.robot.wait(0.1) is None
    assert bench.period()[-1][1:4] == ([periods + 1, 0], None, periods + 1)
    assert bench.robot.counters()["damaged_frames"] == 0


def test_an_invalid_cost_in_a_lost_frame_still_arrives_and_hides_no_other(bench, c_board):
    bench.connect(board := c_board())
    board.cost = [-1, 1]
    bench.lose_period()
    board.cost = [1, 1]
    hit, heat = bench.period()[-1].cost
    assert math.isnan(hit) and heat == 2
    assert bench.period()[-1].cost == [2, 1]


def test_the_newest_of_a_backlog_is_answered_and_older_frames_are_ignored(bench, c_board):
    bench.connect(board := c_board())
    backlog = [bench.lose_period() for _ in range(40)]
    assert bench.period(before=b"".join(backlog))[-1].periods == 41
    bench.arm()
    board.values = [9, 9, 9]
    assert bench.period(before=backlog[-1] + backlog[0])[-1].observation[0] == 9
    assert bench.robot.counters()["stale_frames"] == 2


def test_noise_is_noticed_but_not_in_a_flood(bench, c_board):
    bench.connect(c_board())
    bench.period(before=b"AT+GCAP\r")
    assert bench.robot.wait(0) == Notice("line_noise", "damaged frames on the line: 1 so far")
    bench.period(before=b"AT\r")
    assert bench.robot.wait(0) is None


def test_a_lost_stop_is_sent_again(bench, c_board):
    bench.connect(board := c_board())
    bench.arm()
    bench.robot.make_safe()
    assert select.select([bench.pty.fd], [], [], 10)[0] and bench.pty.read() == frame(bytes([STOP]))
    assert not faults(bench.period())
    bench.to_board()
    assert (board.armed, board.tick().state) == (False, State.DISARMED)


def test_a_stop_that_the_host_never_saw_begin_is_not_undone_by_its_retry(bench, c_board):
    bench.connect(board := c_board())
    bench.arm()
    for _ in range(3):
        bench.lose_period()
    assert faults(bench.period()) == ["watchdog"]
    bench.robot.act(ACTION)
    bench.to_board()
    assert not board.armed
    bench.arm()


def test_arming_that_does_not_get_through_is_given_up(bench, c_board):
    bench.connect(c_board())
    bench.robot.arm()
    assert [faults(bench.period()) for _ in range(3)] == [[], [], ["not_arming"]]


def test_the_emergency_stop_is_a_fault_and_bars_arming_while_held(bench, c_board):
    bench.connect(board := c_board())
    bench.arm()
    board.emergency_stop = True
    fault, reading = bench.period()
    assert fault.name == "emergency_stop" and "emergency stop" in reading.fault
    board.emergency_stop = False
    assert bench.period()[-1].fault is None


@pytest.mark.parametrize("options", [{"boot": 7}, {}], ids=["new nonce", "same nonce"])
def test_a_reboot_is_a_fault_ends_no_episode_and_loses_no_cost(bench, c_board, options):
    board = c_board()
    board.cost, board.episode_ends = [1, 0], True
    bench.connect(board)
    board.episode_ends = False
    last_words = bench.lose_period()
    bench.board = c_board(**options)
    bench.board.cost = [2, 0]
    assert bench.period(before=last_words)[-1].cost == [1, 0]
    assert bench.regreet() == ["rebooted"]
    connected, reading = bench.period()
    assert isinstance(connected, Connected) and connected.episode_cost is None
    assert reading[1:3] == ([4, 0], None)


def test_cost_from_while_it_was_unplugged_arrives_after_replugging(bench, c_board):
    bench.connect(board := c_board())
    bench.pty.close()
    assert bench.robot.wait(10).name == "unplugged"
    board.cost = [1, 0]
    bench.lose_period()
    bench.pty = Pty(bench.path)
    bench.regreet()
    assert bench.period()[-1][1:4] == ([2, 0], None, 2)
    assert bench.robot.counters()["reconnections"] == 1


def test_a_board_flashed_with_another_layout_is_refused_on_its_return(bench, c_board):
    bench.connect(c_board())
    bench.board = PythonBoard(manifest_of(observations=MANIFEST.observations[::-1]))
    bench.pty.write(bench.lose_period())
    assert bench.regreet() == ["rebooted"]
    assert bench.regreet() == ["mismatch"]
    assert bench.regreet() == []


def test_a_full_buffer_is_a_fault_and_blocks_nothing(bench, c_board):
    bench.connect(c_board())
    bench.arm()
    for _ in range(20_000):
        bench.robot.act(ACTION)
    assert bench.robot.wait(0).name == "not_reading"


def test_a_waiting_request_goes_first_but_cannot_starve_the_robot(bench, c_board):
    bench.connect(c_board())
    wake_fd = os.eventfd(1)
    bench.pty.write(bench.lose_period())
    assert bench.robot.wait(10, wake_fd) is None
    assert any(bench.robot.wait(10, wake_fd) for _ in range(1000))
    os.close(wake_fd)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observations": MANIFEST.observations[::-1]}, "differ in order"),
        ({"constraints": MANIFEST.constraints[::-1]}, "differ in order"),
        ({"actions": (MANIFEST.actions[0], msgspec.structs.replace(MANIFEST.actions[1], high=3))}, "action bounds"),
        ({"observations": MANIFEST.observations[:2]}, "has 3 observations, 2 actions and 2 costs, and the policy 2, 2"),
        ({"control_period_s": 0.01}, "period is 2 s, and the policy's 0.01 s"),
    ],
)
def test_a_policy_that_does_not_fit_is_refused_at_the_start_and_on_load(bench, c_board, changes, message):
    with pytest.raises(InputError, match=message):
        bench.connect(c_board(), manifest_of(**changes))
    bench.connect(c_board())
    with pytest.raises(InputError, match=message):
        bench.robot.adopt(manifest_of(**changes))


def test_a_retrained_policy_fits(bench, c_board):
    bench.connect(c_board())
    wider = tuple(msgspec.structs.replace(channel, high=50) for channel in MANIFEST.observations)
    assert bench.robot.adopt(manifest_of(observations=wider)) is None


def test_a_board_behind_a_slow_uart_is_refused(bench, c_board):
    with pytest.raises(InputError, match=r"300 baud is too slow.*needs 654 baud: set --baud 9600"):
        bench.connect(c_board(baud=300))
