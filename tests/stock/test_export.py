"""Export and eval with the safety-gymnasium package as the judge."""

import json

from safestep.runtime import Policy
from tests.commands import safestep
from tests.export.runs import REAL_RUNS


def test_the_package_fails_the_hopper_run_and_the_file_says_who_judged(tmp_path):
    flags = ["--sim", "stock", "--episodes", "20"]
    safestep("export", REAL_RUNS / "hopper", "--out", tmp_path / "p.onnx", "--precision", "int8", *flags, exit_code=3)
    manifest = Policy.load(tmp_path / "p.rejected.onnx").manifest
    assert manifest.verdict == "fail"
    assert "safety-gymnasium" in manifest.evidence.simulator
    figures = json.loads(safestep("eval", tmp_path / "p.rejected.onnx", "--json", *flags).stdout)
    assert 90 < figures["cost_mean"] < 115
