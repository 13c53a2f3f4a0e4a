"""C and Python read and write the same bytes."""

import re
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from safestep.runtime.framing import Deframer, frame
from safestep.runtime.protocol import ACTION, ARM, HELLO, STOP, Command, Hello, Identity, Observation
from tests.firmware.boards import BOOT, PERIOD_US, CBoard, PythonBoard
from tests.firmware.fuzz import fuzz_commands, fuzz_observations

VECTORS = [
    bytes.fromhex(match)
    for match in re.findall(
        r"^(?:host|robot) +([0-9a-f ]+)$", Path(__file__).with_name("vectors.txt").read_text(), re.M
    )
]


@pytest.mark.parametrize("language", ["c", "python"])
def test_the_robot_holds_the_conversation_in_the_vectors(language, request):
    board = request.getfixturevalue("c_board")() if language == "c" else PythonBoard()
    announcement, hello, identity, first, arm, second, action, stop, third = VECTORS
    board.values, board.cost = [1.0, -2.0, 0.25], [1.0, 0.5]
    assert board.poll(elapsed_us=PERIOD_US) == announcement
    assert board.poll(hello) == identity
    assert board.poll(elapsed_us=PERIOD_US) == first
    board.poll(arm)
    board.episode_ends = True
    assert board.poll(elapsed_us=PERIOD_US) == second
    board.poll(action)
    board.poll(stop)
    board.episode_ends = False
    assert board.poll(elapsed_us=PERIOD_US) == third
    assert board.actions == [[0.25, 0.5], [-1.0, 2.0]]


def test_the_host_reads_and_writes_the_vectors():
    layout = PythonBoard().layout
    _, hello, identity, _, arm, second, action, stop, _ = Deframer(100).feed(b"".join(VECTORS))
    assert hello == Hello(0x11223344, layout.digest, PERIOD_US).encode()
    assert Identity.decode(identity) == Identity(0x11223344, BOOT, layout, 0b11, 0, True, False)
    assert arm == Command(ARM, BOOT, 0, 2, [0.25, 0.5]).encode()
    *status, values = Observation.decode(second, layout)
    assert status == [BOOT, 0, 3, 1, False, 1, 0, 0, [(3 << 32, 3 << 32, 0), (3 << 31, 3 << 31, 0)]]
    assert values.tolist() == [1.0, -2.0, 0.25]
    assert (action, stop) == (Command(ACTION, BOOT, 0, 3, [-8, 8]).encode(), bytes([STOP]))


def test_no_damaged_command_is_accepted(harness):
    fuzz_commands(harness, frames=20_000, seed=1)


def test_no_damaged_observation_is_accepted():
    fuzz_observations(frames=20_000, seed=1)


any_message = st.builds(
    lambda kind, body: frame(bytes([kind]) + body),
    st.sampled_from([HELLO, ARM, ACTION, STOP, 0]),
    st.binary(max_size=80) | st.binary(min_size=13, max_size=18),
)
any_answer = st.tuples(st.lists(st.floats(width=32), min_size=2, max_size=2), st.sampled_from([ARM, ACTION]))
any_cost = st.lists(st.floats(width=32), min_size=2, max_size=2)


@settings(max_examples=60)
@given(st.lists(st.tuples(any_answer | any_message | st.binary(), any_cost, st.booleans()), min_size=5, max_size=30))
def test_both_robots_behave_alike_on_any_input(harness, periods):
    plant = PythonBoard()
    with closing(CBoard(harness)) as firmware:
        firmware.greet()
        plant.greet()
        for sent, cost, episode_ends in periods:
            outcomes = []
            for board in (firmware, plant):
                board.cost, board.episode_ends = cost, episode_ends
                reply = board.poll(sent if isinstance(sent, bytes) else board.command(*sent))
                outcomes.append((reply, board.poll(elapsed_us=PERIOD_US), board.actions, board.safe_calls))
            assert outcomes[0] == outcomes[1]
