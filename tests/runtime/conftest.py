import contextlib

import pytest

from safestep.runtime import Controller
from safestep.runtime.manifest import Constraint
from tests.policy_files import make_policy


@pytest.fixture
def policy(tmp_path):
    """Four observations and two actions; a violation past 2 and a stop past 4, in 20 steps."""
    constraint = Constraint(name="cost", limit=2, stop_limit=4, horizon_steps=20)
    return make_policy(tmp_path / "policy.onnx", constraints=[constraint])


@pytest.fixture
def log_dir(tmp_path):
    return tmp_path / "log"


@pytest.fixture
def running(policy, log_dir):
    """Opens a controller and takes one armed step with it."""
    with contextlib.ExitStack() as stack:

        def start(file=policy, cost=0.0, **options):
            controller = stack.enter_context(Controller(file, log_dir, **options))
            controller.arm()
            assert controller.step([0.0] * 4, cost) is not None, controller.reason
            return controller

        yield start
