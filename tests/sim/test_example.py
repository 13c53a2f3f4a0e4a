"""Runs the commands of docs/own-robot.md, each in a process of its own."""

import re
import shutil
from pathlib import Path

from safestep.runtime.policy import Policy
from tests.commands import safestep

ROOT = Path(__file__).parents[2]


def test_the_worked_example_goes_from_its_file_to_a_running_policy(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    commands = re.findall(r"^safestep (.*floor.*)$", (ROOT / "docs/own-robot.md").read_text(), re.MULTILINE)
    train, export, run, report = (command.split() for command in commands)
    safestep(*train, "--total-steps", 50_000, "--torch-threads", 1, cwd=tmp_path)
    safestep(*export, "--no-gate", cwd=tmp_path)  # so short a run need not keep its limits yet
    summary = safestep(*run, cwd=tmp_path).stdout
    assert "500 steps and 5 whole episodes" in summary
    assert float(re.search(r"mean return of (\S+)\. ", summary)[1]) > 1  # random actions get about 0
    assert "keep_out" in safestep(*report, cwd=tmp_path).stdout
    manifest = Policy.load(tmp_path / "floor.onnx").manifest
    assert [(constraint.name, constraint.limit) for constraint in manifest.constraints] == [
        ("keep_out", 2),
        ("speed", 10),
    ]
    assert (manifest.actions[0].name, manifest.actions[0].unit, manifest.control_period_s) == (
        "left_command",
        "m/s",
        0.1,
    )
    assert str(tmp_path).encode() not in (tmp_path / "floor.onnx").read_bytes()
