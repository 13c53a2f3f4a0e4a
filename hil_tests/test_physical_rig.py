"""The suite's own --port mode, with the firmware on a pty standing in for the board."""

import select
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from hil_tests.rigs import HostRig
from safestep.sim.plant import Pty


@pytest.mark.parametrize(("flags", "console"), [([], []), (["--move-actuators"], ["armed", "safe state"])])
def test_a_board_moves_only_with_the_flag(flags, console, tmp_path, pytestconfig, monkeypatch):
    if pytestconfig.getoption("port", None):
        pytest.skip("not a test of the board")
    monkeypatch.delenv("SAFESTEP_REQUIRE_ALL", raising=False)  # without the flag, a test is meant to skip
    with closing(HostRig(tmp_path, period_s=0.2)) as rig, closing(Pty(tmp_path / "board-port")) as cable:
        board = [f"--port={tmp_path / 'board-port'}", f"--policy={rig.policy}", *flags]
        chosen = [Path(__file__).parent, "-k", "without_leave or nan_sensor", f"--basetemp={tmp_path / 'suite'}"]
        suite = subprocess.Popen([sys.executable, "-m", "pytest", "-q", *chosen, *board])
        other_end = {rig.line.fd: (rig.line, cable), cable.fd: (cable, rig.line)}
        while suite.poll() is None:
            for fd in select.select(other_end, [], [], 0.1)[0]:
                source, sink = other_end[fd]
                sink.write(source.read())
    assert [line for _, line in rig.console] == console
    assert suite.returncode == 0
