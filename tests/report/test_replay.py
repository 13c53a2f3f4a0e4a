import json

import msgspec
import numpy as np
import pytest

from safestep.report.reader import Chunk, Log
from safestep.report.replay import replay
from safestep.report.summary import summarise
from safestep.runtime import InputError, Policy
from safestep.runtime.events import Verdict
from tests.commands import safestep
from tests.policy_files import make_policy
from tests.report.recordings import record


def test_the_same_policy_reproduces_each_action_and_event(recording):
    printed = safestep("replay", recording.log_dir, "--policy", recording.policy, "--tolerance", 0, "--json").stdout
    result = json.loads(printed)
    assert (result["steps"], result["steps_with_actions_only"], result["first_differences"]) == (2000, 0, [])
    verdicts = [
        e for e in Log(recording.log_dir).events() if e.kind in Verdict.__args__ and "from_outside" not in e.values
    ]
    assert result["events"] == len(verdicts) and len({event.kind for event in verdicts}) == len(Verdict.__args__) - 1


def test_another_policy_shows_where_actions_and_verdicts_differ(recording, tmp_path):
    manifest = Policy.load(recording.policy).manifest
    tighter = [msgspec.structs.replace(each, limit=1, stop_limit=2) for each in manifest.constraints]
    other = make_policy(tmp_path / "other.onnx", observations=manifest.observations, constraints=tighter, seed=1)
    result = replay(Log(recording.log_dir), Policy.load(other))
    assert min(result.action_differences, result.state_differences, result.event_differences) > 10
    assert "violation" in safestep("replay", recording.log_dir, "--policy", other).stdout
    with pytest.raises(InputError, match="not the log's"):
        replay(Log(recording.log_dir), Policy.load(make_policy(tmp_path / "unlike.onnx")))


def test_it_finds_its_feet_after_rotation_and_damage(tmp_path):
    policy, log_dir, *_ = record(tmp_path, 12_000, log={"steps_mib": 1})
    manifest = Policy.load(policy).manifest
    Log(log_dir).step_files[3].unlink()
    result = replay(Log(log_dir), Policy.load(policy), tolerance=0)
    assert result.steps < 8000 and 2002 <= result.steps_with_actions_only < 2100 and result.events > 100
    assert not result.first_differences
    incident = replay(Log(Log(log_dir).incident_files[-1]), Policy.load(policy), tolerance=0)
    assert incident.steps == incident.steps_with_actions_only > 0 and not incident.first_differences
    other = make_policy(
        tmp_path / "other.onnx", observations=manifest.observations, constraints=manifest.constraints, seed=1
    )
    assert replay(Log(Log(log_dir).incident_files[-1]), Policy.load(other)).action_differences > 1000
    lines = (log_dir / "events.jsonl").read_bytes().splitlines(keepends=True)
    (log_dir / "events.jsonl").write_bytes(b"".join(lines[-len(lines) // 4 :]))
    result = replay(Log(log_dir), Policy.load(policy), tolerance=0)
    assert result.events > 100 and not result.first_differences and summarise(log_dir).older_events_missing


def test_it_finds_its_feet_wherever_a_gap_ends(recording):
    """Some of these gaps end a horizon before a fallback or a request to arm, whose timers no record holds."""
    log, policy = Log(recording.log_dir), Policy.load(recording.policy)
    chunks = list(log.steps())
    run, records = chunks[0].run, np.concatenate([chunk.records for chunk in chunks])
    waits = set()
    for first in range(100, 400, 3):
        log.steps = lambda first=first: [Chunk(run, records[first : first + 1060])]
        result = replay(log, policy, tolerance=0)
        assert not result.first_differences, first
        waits.add(result.steps_with_actions_only)
    assert min(waits) == 1001 < max(waits) < 1050
