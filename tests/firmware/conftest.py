from contextlib import ExitStack, closing

import pytest

from tests.firmware.boards import MANIFEST, CBoard, build_harness


@pytest.fixture(scope="session")
def harness(tmp_path_factory):
    return build_harness(MANIFEST, tmp_path_factory.mktemp("firmware"))


@pytest.fixture
def c_board(harness):
    """Boots the firmware, and checks afterwards that the sanitizers found nothing."""
    with ExitStack() as boards:
        yield lambda **options: boards.enter_context(closing(CBoard(harness, **options)))
