from collections import defaultdict
from contextlib import closing
from pathlib import Path

import pytest
from tabulate import tabulate

from hil_tests.bench import Bench
from hil_tests.rigs import SOFTWARE_RIGS, PhysicalRig
from hil_tests.wire import Wire
from safestep.runtime.port import DEFAULT_BAUD
from safestep.runtime.protocol import policy_layout


def pytest_addoption(parser):
    group = parser.getgroup("rigs")
    group.addoption("--port", help="test the board on this serial port, in place of the software rigs")
    group.addoption("--policy", type=Path, help="the policy file that the board's firmware was built for")
    group.addoption("--baud", type=int, default=DEFAULT_BAUD)
    group.addoption("--move-actuators", action="store_true", help="let the tests arm the board, so that it MOVES")
    group.addoption("--period-s", type=float, default=0.2, help="of the software rigs; long, to suit a busy machine")


def pytest_generate_tests(metafunc):
    if "rig" in metafunc.fixturenames:
        names = ["physical"] if metafunc.config.getoption("port", None) else list(SOFTWARE_RIGS)
        metafunc.parametrize("rig", names, indirect=True, scope="session")


def pytest_terminal_summary(terminalreporter):
    rows = defaultdict(dict)
    for report in terminalreporter.getreports("passed"):
        for name, value in report.user_properties:
            if name == "periods_to_safe":
                test, rig, periods = value
                rows[test][rig] = periods
    if rows:
        terminalreporter.section("control periods from fault to safe state")
        table = [{"test": test, **periods} for test, periods in rows.items()]
        terminalreporter.line(tabulate(table, headers="keys", floatfmt=".2f"))


@pytest.fixture(scope="session")
def rig(request, tmp_path_factory):
    options = request.config.option
    if request.param != "physical":
        rig = SOFTWARE_RIGS[request.param](tmp_path_factory.mktemp("rig"), getattr(options, "period_s", 0.2))
    elif options.policy:
        rig = PhysicalRig(options.port, options.policy, options.baud, options.move_actuators)
    else:
        pytest.exit("--port needs --policy", returncode=2)
    with closing(rig):
        yield rig


@pytest.fixture
def wire(rig, tmp_path):
    with closing(Wire(rig.line, policy_layout(rig.manifest), tmp_path / "port", rig.may_move)) as wire:
        yield wire


@pytest.fixture
def bench(rig, wire, tmp_path, request):
    """With the daemon running, and the robot disarmed."""

    def record(periods):
        rig_name = request.node.callspec.params["rig"]
        test = request.node.name.removeprefix("test_").replace(f"{rig_name}-", "").replace(f"[{rig_name}]", "")
        request.node.user_properties.append(("periods_to_safe", (test, rig_name, periods)))

    bench = Bench(rig, wire, tmp_path / "log", record)
    yield bench
    bench.daemon.close()


@pytest.fixture
def armed(rig, request):
    if not rig.may_move:
        pytest.skip("needs --move-actuators")
    bench = request.getfixturevalue("bench")
    bench.arm()
    return bench
