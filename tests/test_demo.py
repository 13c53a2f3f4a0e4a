from tests.commands import safestep


def test_a_demo_too_short_to_pass_says_so_and_runs_every_stage(tmp_path):
    output = safestep("demo", "--total-steps", 20_000, cwd=tmp_path).stdout
    (folder,) = tmp_path.glob("runs/demo-*")
    assert "--allow-unverified" in output
    assert "gate        fail" in output
    assert "over 20 episodes" in output
    assert "20,000 running" in output
    assert [path.name for path in folder.glob("*.onnx")] == ["policy.rejected.onnx"]
