import importlib.util
import os

import pytest
from hypothesis import settings

# Seeded, and with no deadline: a busy machine is no failure.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

collect_ignore = [] if importlib.util.find_spec("safety_gymnasium") else ["tests/stock"]


@pytest.fixture(scope="session", autouse=True)
def private_state_folder(tmp_path_factory):
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs every tool, so a skip there means that a check has gone missing."""
    report = yield
    if report.skipped and os.environ.get("SAFESTEP_REQUIRE_ALL"):
        report.outcome, report.longrepr = "failed", f"SAFESTEP_REQUIRE_ALL is set, and this was {report.longrepr[2]}"
    return report
