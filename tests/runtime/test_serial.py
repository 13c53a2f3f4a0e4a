"""Framing, ports and the handshake. tests/firmware has the link as a whole."""

import fcntl
import math
import os
from contextlib import closing
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from safestep.runtime.cost_counters import CostReader, add_costs
from safestep.runtime.errors import InputError
from safestep.runtime.framing import Deframer, frame
from safestep.runtime.handshake import check_identity, greet, new_hello, shake_hands
from safestep.runtime.manifest import Channel
from safestep.runtime.port import Port, check_baud
from safestep.runtime.protocol import Identity, Layout, Observation, layout_of
from safestep.sim.plant import Pty

TIOCGEXCL = 0x80045440  # from Linux's asm-generic/ioctls.h; termios lacks it
POINT_GOAL = Layout(digest=1, period_us=20_000, observations=60, actions=2, constraints=1)

awkward_bytes = st.lists(st.sampled_from(b"\x7e\x7d\x5e\x5d\x00"), min_size=1, max_size=40).map(bytes)
messages = st.binary(min_size=1, max_size=40) | awkward_bytes


@pytest.fixture
def pty(tmp_path):
    with closing(Pty(tmp_path / "port")) as pty:
        yield pty


@given(st.lists(st.tuples(st.just(b"") | messages, messages)), st.lists(st.integers(0, 400)))
def test_every_message_arrives_whatever_the_noise_between_and_however_it_is_cut(pairs, cuts):
    stream, deframer = b"".join(noise + frame(message) for noise, message in pairs), Deframer(40)
    pieces = [stream[start:end] for start, end in pairwise([0, *sorted(cuts), None])]
    assert [found for piece in pieces for found in deframer.feed(piece)] == [message for _, message in pairs]


def test_a_frame_that_is_too_long_is_dropped_and_never_held_whole():
    deframer = Deframer(40)
    assert deframer.feed(frame(bytes(41))) == []
    for _ in range(1000):
        deframer.feed(bytes(1000))
    assert len(deframer._unfinished) < 100
    assert (deframer.feed(frame(b"next")), deframer.damaged) == ([b"next"], 2)


@given(
    st.integers(0, 2**64 - 1) | st.just(2**64 - 1),
    st.lists(st.tuples(st.integers(0, 4000).map(lambda quarters: quarters / 4), st.booleans(), st.booleans())),
)
def test_cost_is_handed_out_once_whichever_frames_are_lost(start, periods):
    observation = Observation(0, 0, 0, 0, False, 0, 0, 0, [(start, start, 0)], [])
    reader = CostReader([True], observation)
    charged = in_episode = true_total = true_in_episode = 0
    for cost, ends, arrives in periods:
        counters = add_costs(observation.costs, [cost], ends)
        observation = observation._replace(costs=counters, episodes=observation.episodes + ends)
        true_total, true_in_episode = true_total + cost, 0 if ends else true_in_episode + cost
        if arrives:
            (new,), closing = reader.read(observation)
            charged += new + sum(closing or [])
            in_episode = new if closing else in_episode + new
            assert (charged, in_episode) == (true_total, true_in_episode)


def test_a_total_that_falls_is_an_invalid_cost():
    observation = Observation(0, 0, 0, 0, False, 0, 0, 0, [(9, 0, 0)], [])
    assert math.isnan(CostReader([True], observation).read(observation._replace(costs=[(8, 0, 0)]))[0][0])


def test_a_slow_baud_rate_is_refused_with_the_one_that_is_needed():
    with pytest.raises(InputError, match=r"take 26\.7 ms.*needs 205334 baud: set --baud 230400"):
        check_baud(POINT_GOAL, 115_200)
    check_baud(POINT_GOAL, 230_400)
    with pytest.raises(InputError, match="native USB"):
        check_baud(POINT_GOAL._replace(period_us=1000), 3_000_000)


def test_another_version_is_refused():
    newer = Identity(1, 1, POINT_GOAL, 1, 0, True, False, version=2).encode() + b"more fields"
    with pytest.raises(InputError, match="version 2"):
        check_identity(Identity.decode(newer), POINT_GOAL)


@pytest.mark.parametrize(("channels", "costs", "period_s"), [(4097, 1, 1), (1, 33, 1), (1, 1, 61), (1, 1, 1e-9)])
def test_sizes_past_the_limits_are_refused(channels, costs, period_s):
    channel = Channel("x", "", 0, 1)
    with pytest.raises(InputError, match="the link"):
        layout_of([channel] * channels, [channel], False, ["cost"] * costs, period_s)


def test_a_port_has_one_user_at_a_time(pty, tmp_path):
    with closing(Port(tmp_path / "port", 9600)), pytest.raises(InputError, match="in use"):
        Port(tmp_path / "port", 9600)
    Port(tmp_path / "port", 9600).close()


def test_a_uart_is_barred_to_other_programs_and_checked_for_speed(pty, tmp_path, monkeypatch):
    monkeypatch.setattr("safestep.runtime.port._PTY_MAJORS", ())
    with closing(Port(tmp_path / "port", 115_200)) as port:
        assert any(fcntl.ioctl(port.fd, TIOCGEXCL, bytes(4)))
        with pytest.raises(InputError, match="115200 baud is too slow"):
            shake_hands(port, new_hello(POINT_GOAL), POINT_GOAL)


def test_what_is_no_port_is_named_and_left_unchanged(tmp_path):
    with pytest.raises(InputError, match="no such port"):
        Port(tmp_path / "port", 9600)
    (tmp_path / "port").write_text("notes")
    with pytest.raises(InputError, match="not a serial port"):
        Port(tmp_path / "port", 9600)
    assert (tmp_path / "port").read_text() == "notes"


def test_a_port_that_we_may_not_open_names_the_group(monkeypatch, tmp_path):
    def refuse(*_):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(os, "open", refuse)  # root could open any file
    with pytest.raises(InputError, match="usermod -aG dialout"):
        Port(tmp_path / "port", 9600)


@pytest.mark.parametrize(("heard", "advice"), [(b"", "power and wiring"), (b"\xf8\x80login: ", "check --baud")])
def test_no_answer_gets_advice_that_fits(pty, tmp_path, heard, advice):
    with closing(Port(tmp_path / "port", 9600)) as port, pytest.raises(InputError, match=advice):
        pty.write(heard)
        greet(port, new_hello(POINT_GOAL), patience_s=0.2)
