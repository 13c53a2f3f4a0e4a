import pytest

from tests.report.recordings import record


@pytest.fixture(scope="session")
def recording(tmp_path_factory):
    return record(tmp_path_factory.mktemp("recording"), 2000)
