import math
from typing import NamedTuple

import numpy as np

from safestep.runtime import Controller
from safestep.runtime.manifest import Channel, Constraint
from tests.policy_files import make_policy

AWKWARD_NAMES = ['<script>alert("x")</script>', "=cmd|' /C calc'!A0", "a,b\n$\\frac$\x1b[2J", "größe"]


class Recording(NamedTuple):
    policy: object
    log_dir: object
    observations: np.ndarray
    cost_total: float


def record(folder, count, log=None):
    """A run in which everything happens, with two constraints and names that try to be more than text."""
    first, second = AWKWARD_NAMES[:2]
    constraints = [Constraint(name=name, limit=3, stop_limit=6, horizon_steps=40) for name in (first, second)]
    channels = [Channel(name, "m", -1, 1) for name in AWKWARD_NAMES]
    policy = make_policy(folder / "policy.onnx", observations=channels, constraints=constraints)
    config = {
        "constraints": {
            second: {"over": "episode"},
            "near": {"limit": 9, "rules": [{"channels": "größe", "above": 0.9}]},
        },
        "hard_limits": [{"channels": "<*", "below": -0.99}],
        "fallback": {"action": 0, "duration_s": 0.1},
        "rate_limit": {"per_s": 20, "start": 0},
        "log": log,
    }
    rng = np.random.default_rng(1)
    observations = rng.uniform(-1, 1, (count, 4)).astype(np.float32)
    observations[20::97, 2], observations[50::301, 1] = math.nan, 40
    total = float(((observations[:, 3] > 0.9) & ~np.isnan(observations[:, 2])).sum())
    with Controller(policy, folder / "log", config=config) as controller:
        controller.raise_spent([1, None])
        commands = [controller.arm] * 12 + [controller.stop, controller.reset_budgets, controller.end_episode]
        commands += [lambda: controller.fault("bad_action", "<b>from the robot</b>")]
        for step, observation in enumerate(observations):
            if rng.random() < 0.2:
                commands[rng.integers(len(commands))]()
            if step % 150 == 149:
                controller.end_episode([2, 0])
                total += 2
            costs = (rng.random(2) < 0.1).astype(float).tolist()
            controller.step(observation, costs if step % 113 else None)
            total += sum(costs) if step % 113 else 0
    return Recording(policy, folder / "log", observations, total)
