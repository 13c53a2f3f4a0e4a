"""Runs `safestep plant` as a user does, and a policy through it."""

import json
import subprocess
from contextlib import contextmanager

from safestep.runtime.manifest import Constraint
from safestep.runtime.policy import Policy
from safestep.sim.episodes import run_episodes
from safestep.sim.interface import Purpose, random_stream
from tests.commands import SAFESTEP, safestep
from tests.policy_files import make_policy


@contextmanager
def plant(*arguments):
    """Yields the plant's events, from its first after `ready`, once it is ready."""
    command = [*SAFESTEP, "plant", "--json", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            events = map(json.loads, process.stdout)
            assert next(events)["event"] == "ready"
            yield events
        finally:
            process.terminate()
    assert process.returncode == 0


def policy_for(info, path):
    """Random weights that fit an environment, with budgets that never stop it."""
    constraints = [Constraint(name=name, limit=1e9, stop_limit=1e9, horizon_steps=1000) for name in info.cost_names]
    shared = ("env_id", "observations", "actions", "discrete", "control_period_s")
    return make_policy(path, constraints=constraints, **{name: getattr(info, name) for name in shared})


def check_link_changes_nothing(env, folder, episodes, *plant_flags):
    """Over the link, the plant and the daemon's log both show the returns and costs that `env` gives in process."""
    path = policy_for(env.info, folder / "policy.onnx")
    policy = Policy.load(path)
    expected = run_episodes(env, policy.act_batch, episodes, random_stream(Purpose.EVALUATION, 5))
    assert expected.costs.sum() > 0, "pick a seed with some cost"
    port, log_dir = folder / "port", folder / "log"
    with plant("--env-id", env.info.env_id, "--pty", port, "--clock", "lockstep", "--seed", 5, *plant_flags) as events:
        safestep("run", path, "--port", port, "--log-dir", log_dir, "--arm", "--episodes", episodes)
        assert next(events) == {"event": "armed"}
        played = [next(events) for _ in range(episodes)]
    costs = [dict(zip(env.info.cost_names, row, strict=True)) for row in expected.costs.tolist()]
    assert [episode["return"] for episode in played] == expected.returns.tolist()
    assert [episode["cost"] for episode in played] == costs
    logged = map(json.loads, (log_dir / "events.jsonl").read_text().splitlines())
    assert [event["values"] for event in logged if event["kind"] == "episode_end"] == costs
