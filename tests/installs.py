"""safestep as users install it, outside the checkout. These are slow, so only `make test-installs` runs them."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
POLICY = ROOT / "policies/SafetyPointGoal1-v0.onnx"

ON_THE_ROBOT = """
import importlib.util, sys
from safestep.runtime import Controller, Policy

assert not any(map(importlib.util.find_spec, ["torch", "onnx", "mujoco"]))
assert Policy.load(sys.argv[1]).act([0.0] * 60).shape == (2,)
with Controller(sys.argv[1], log_dir="logs") as controller:
    controller.arm()
    assert controller.step([0.0] * 60, cost=0).shape == (2,)
"""

pytestmark = pytest.mark.timeout(1800)


def run(*command, cwd, exit_code=0):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == exit_code, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(params=["wheel", "git"])
def source(request, tmp_path):
    if request.param == "git":
        return f"git+file://localhost{ROOT}"  # older pips refuse a URL with no host
    run("git", "clone", "--quiet", ROOT, "clone", cwd=tmp_path)
    run(sys.executable, "-m", "build", "--outdir", "dist", "clone", cwd=tmp_path)
    return next(tmp_path.glob("dist/*.whl")).as_uri()


def test_robot_install_then_workstation_install(source, tmp_path):
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    install = ["venv/bin/pip", "install", "--no-compile", "--constraint", ROOT / "constraints.txt"]

    run(*install, f"safestep @ {source}", cwd=tmp_path)
    run("venv/bin/python", "-c", ON_THE_ROBOT, POLICY, cwd=tmp_path)
    assert '"steps": 1,' in run("venv/bin/safestep", "report", "logs", "--json", cwd=tmp_path)
    run("venv/bin/safestep", "firmware", POLICY, "--out", "library", cwd=tmp_path)
    assert list(tmp_path.glob("library/**/*.c"))
    for command in (["train"], ["demo"], ["export", "run", "--out", "a.onnx"], ["eval", POLICY]):
        assert "safestep[train]" in run("venv/bin/safestep", *command, cwd=tmp_path, exit_code=2)

    run(*install, f"safestep[train] @ {source}", cwd=tmp_path)
    assert "over 20 episodes" in run("venv/bin/safestep", "demo", "--total-steps", "1e5", cwd=tmp_path)
