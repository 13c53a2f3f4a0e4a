"""Valid policy files with random weights, written without torch or a simulator."""

from itertools import pairwise
from pathlib import Path

import msgspec
import numpy as np
from onnx.helper import make_node

from safestep.export.policy_file import make_model, seal, with_golden_pairs
from safestep.runtime.manifest import Channel, Constraint, CostEvidence, Evidence, Manifest

COST = Constraint(name="cost", limit=25.0, stop_limit=50.0, horizon_steps=1000, max_step_cost=1.0)


def make_policy(
    path,
    *,
    observations=4,
    actions=2,
    hidden=(16,),
    constraints=(COST,),
    control_period_s=0.02,
    discrete=False,
    verdict="pass",
    env_id="Test-v0",
    seed=0,
    **other_fields,
):
    """Write a policy file and return its path. Its evidence is made up.

    `observations` and `actions` are each a count or a sequence of Channel. A count gives obs_0, obs_1, ... or
    action_0, ... from -1 to 1; with `discrete`, `actions` counts the choices. `other_fields` go into the manifest.
    """
    if discrete and isinstance(actions, int):
        actions = [Channel("choice", "", 0.0, actions - 1.0)]
    observations, actions = _channels("obs", observations), _channels("action", actions)
    rng = np.random.default_rng(seed)
    model = _random_model(len(observations), hidden, actions, discrete, rng)
    manifest = Manifest(
        env_id=env_id,
        control_period_s=control_period_s,
        observations=observations,
        observation_std=(1.0,) * len(observations),
        actions=actions,
        discrete=discrete,
        constraints=tuple(constraints),
        precision="fp32",
        provenance={"algorithm": "random weights", "seed": seed},
        golden=(),
        golden_tolerance=1e-4,
        verdict=verdict,
        evidence=None if verdict == "unverified" else _made_up_evidence(constraints),
    )
    samples = rng.uniform(-1, 1, (32, len(observations))).astype(np.float32)
    manifest = with_golden_pairs(model, msgspec.structs.replace(manifest, **other_fields), samples)
    Path(path).write_bytes(seal(model, manifest))
    return Path(path)


def _channels(prefix, channels):
    if isinstance(channels, int):
        return tuple(Channel(f"{prefix}_{index}", "", -1.0, 1.0) for index in range(channels))
    # A manifest holds finite ranges, where an environment's may be infinite.
    return tuple(Channel(c.name, c.unit, max(float(c.low), -1e6), min(float(c.high), 1e6)) for c in channels)


def _random_model(inputs, hidden, actions, discrete, rng):
    low, high = np.array([(action.low, action.high) for action in actions]).T
    constants = {"lower": -5, "upper": 5, "low": low, "high": high}
    steps = [("Clip", ["lower", "upper"], {})]
    for index, shape in enumerate(pairwise([inputs, *hidden, int(high[0] - low[0]) + 1 if discrete else len(low)])):
        constants[f"weight{index}"] = rng.normal(0, shape[0] ** -0.5, shape)
        constants[f"bias{index}"] = rng.normal(0, 0.1, shape[1])
        steps += [("MatMul", [f"weight{index}"], {}), ("Add", [f"bias{index}"], {}), ("Tanh", [], {})]
    if discrete:
        steps[-1:] = [("ArgMax", [], {"axis": 1}), ("Cast", [], {"to": 1}), ("Add", ["low"], {})]
        del constants["high"]
    else:
        constants |= {"half": (high - low) / 2, "middle": (high + low) / 2}
        steps[-1:] = [("Mul", ["half"], {}), ("Add", ["middle"], {}), ("Max", ["low"], {}), ("Min", ["high"], {})]
    names = ["observation", *(f"x{index}" for index in range(len(steps) - 1)), "action"]
    nodes = [make_node(op, [names[i], *more], [names[i + 1]], **options) for i, (op, more, options) in enumerate(steps)]
    return make_model(nodes, constants, inputs, len(actions))


def _made_up_evidence(constraints):
    costs = tuple(
        CostEvidence(
            name=constraint.name,
            cost_mean=0.5 * constraint.limit,
            cost_upper=0.7 * constraint.limit,
            cost_p99=constraint.stop_limit,
            worst_tenth_mean=1.2 * constraint.limit,
            over_budget_share=0.08,
            over_budget_upper=0.1,
        )
        for constraint in constraints
    )
    return Evidence(
        simulator="none",
        episodes=1000,
        confidence=0.95,
        return_mean=10.0,
        length_mean=1000.0,
        terminated_share=0.0,
        stops_per_hour=1.8,
        costs=costs,
    )
