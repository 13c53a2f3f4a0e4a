"""A manifest and its evidence in words and tables. It needs only what the robot has installed."""

from collections.abc import Sequence

from tabulate import tabulate

from safestep.runtime.manifest import Channel, Constraint, Evidence, Manifest

Table = list[dict[str, str]]


def as_text(table: Table) -> str:
    return tabulate(table, "keys", disable_numparse=True)


def describe_disturbance(sensor_noise: float, action_delay_steps: tuple[int, int]) -> str:
    least, most = action_delay_steps
    delay = f"{most} step{'s' * (most > 1)}" if least == most else f"{least} to {most} steps"
    parts = [f"{100 * sensor_noise:g}% sensor noise"] * (sensor_noise > 0) + [f"{delay} of delay"] * (most > 0)
    return f"with {' and '.join(parts) or 'no noise or delay'}"


def all_evidence(manifest: Manifest) -> list[Evidence]:
    return [evidence for evidence in (manifest.evidence, manifest.clean_evidence) if evidence]


def evidence_text(evidence: Evidence, constraints: Sequence[Constraint]) -> str:
    return f"{evidence_title(evidence)}\n{outcome(evidence)}\n\n{as_text(cost_table(evidence, constraints))}"


def evidence_title(evidence: Evidence) -> str:
    disturbance = describe_disturbance(evidence.sensor_noise, evidence.action_delay_steps)
    return f"{evidence.episodes} episode{'s' * (evidence.episodes > 1)} in {evidence.simulator}, {disturbance}"


def outcome(evidence: Evidence) -> str:
    return (
        f"Mean return {evidence.return_mean:.2f}; mean length {evidence.length_mean:.0f} steps; "
        f"{evidence.terminated_share:.1%} ended early. Expect {evidence.stops_per_hour:.1f} stops an hour."
    )


def cost_table(evidence: Evidence, constraints: Sequence[Constraint]) -> Table:
    bound = f"{evidence.confidence:.0%} bound"
    return [
        {
            "constraint": constraint.name,
            "limit": f"{constraint.limit:g}",
            "mean": f"{cost.cost_mean:.2f}",
            bound: "unknown" if cost.cost_upper is None else f"{cost.cost_upper:.2f}",
            f"over budget ({bound})": f"{cost.over_budget_share:.1%} ({cost.over_budget_upper:.1%})",
            "worst-10% mean": f"{cost.worst_tenth_mean:.2f}",
            "stop limit": f"{constraint.stop_limit:g}",
        }
        for cost, constraint in zip(evidence.costs, constraints, strict=True)
    ]


def stress_table(results: Sequence[Evidence]) -> Table:
    return [
        {
            f"{evidence.episodes} episodes": describe_disturbance(evidence.sensor_noise, evidence.action_delay_steps),
            "return": f"{evidence.return_mean:.2f}",
            "ended early": f"{evidence.terminated_share:.1%}",
            **{
                f"mean {cost.name} (over budget)": f"{cost.cost_mean:.2f} ({cost.over_budget_share:.1%})"
                for cost in evidence.costs
            },
        }
        for evidence in results
    ]


def channel_table(kind: str, channels: Sequence[Channel]) -> Table:
    return [
        {"#": str(index), kind: each.name, "unit": each.unit, "low": f"{each.low:.4g}", "high": f"{each.high:.4g}"}
        for index, each in enumerate(channels)
    ]


def facts(manifest: Manifest) -> dict[str, str]:
    choices = int(manifest.actions[0].high - manifest.actions[0].low) + 1
    actions = f"one of {choices} choices" if manifest.discrete else f"{len(manifest.actions)} actions"
    asked = [f"mean {each.name} at most {each.limit:g} in {each.horizon_steps} steps" for each in manifest.constraints]
    if manifest.max_over_budget_share is not None:
        asked.append(f"at most {100 * manifest.max_over_budget_share:g}% of episodes over budget")
    if manifest.min_return is not None:
        asked.append(f"mean return at least {manifest.min_return:g}")
    return {
        "verdict": manifest.verdict,
        "requirements": "; ".join(asked),
        "environment": manifest.env_id,
        "shape": f"{len(manifest.observations)} observations in, {actions} out",
        "control period": f"{1000 * manifest.control_period_s:g} ms",
        "precision": manifest.precision,
        "trained": describe_disturbance(manifest.sensor_noise, manifest.action_delay_steps),
        **{key.replace("_", " "): str(value) for key, value in manifest.provenance.items()},
        "digest": manifest.digest,
    }
