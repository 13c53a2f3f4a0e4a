"""The release gate: does this file keep its limits?"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from safestep.export.evaluation import CLEAN, RISK, Disturbance, Testbed, Trial, summarise
from safestep.export.summary import describe_disturbance
from safestep.runtime.manifest import Constraint, CostEvidence, Evidence, Manifest, Verdict
from safestep.runtime.policy import Policy
from safestep.sim.interface import Purpose, random_stream

# The part of the risk kept for fp32 when it may follow a quantized file. It is small because fp32 is there for a
# policy that quantization broke, not as a second roll of the dice.
FALLBACK_RISK = 0.01


class Objection(NamedTuple):
    verdict: Verdict
    text: str  # what stands against a pass, and what to do next


class Judgement(NamedTuple):
    manifest: Manifest  # with the verdict, the evidence and the stop limits
    objections: list[Objection]
    trial: Trial | None


def judge(policy: Policy, testbed: Testbed, episodes: int, disturbance: Disturbance, risk: float = RISK) -> Judgement:
    """A file that is judged under noise or delay must pass without them too: a robot may have less of either.

    A pass needs every check to hold, so more constraints and more conditions add no risk.
    """
    manifest, trials = policy.manifest, []
    for condition in dict.fromkeys([disturbance, CLEAN]):
        label = f"gate, {manifest.precision}, {describe_disturbance(*condition)}"
        trials.append(testbed.run(policy, episodes, random_stream(Purpose.GATE), condition, label))
    return decide(manifest, trials, risk)


def decide(manifest: Manifest, trials: list[Trial], risk: float) -> Judgement:
    evidence = [summarise(trial, manifest, risk) for trial in trials]
    objections = [objection for figures in evidence for objection in _objections(figures, manifest)]
    verdicts = {objection.verdict for objection in objections}
    verdict: Verdict = "fail" if "fail" in verdicts else "not enough evidence" if verdicts else "pass"
    if verdict == "pass":  # only a pass earns a stop limit above the limit
        manifest = _with_stop_limits(manifest, evidence)
        evidence = [summarise(trial, manifest, risk) for trial in trials]
    clean = evidence[1] if len(evidence) > 1 else None
    judged = msgspec.structs.replace(manifest, verdict=verdict, evidence=evidence[0], clean_evidence=clean)
    return Judgement(judged, objections, trials[0])


def _with_stop_limits(manifest: Manifest, evidence: list[Evidence]) -> Manifest:
    constraints = (
        msgspec.structs.replace(constraint, stop_limit=max(constraint.limit, *(e.costs[i].cost_p99 for e in evidence)))
        for i, constraint in enumerate(manifest.constraints)
    )
    return msgspec.structs.replace(manifest, constraints=tuple(constraints))


def _objections(evidence: Evidence, manifest: Manifest) -> Iterator[Objection]:
    where = describe_disturbance(evidence.sensor_noise, evidence.action_delay_steps).capitalize()
    found = [_mean_objection(*pair, evidence) for pair in zip(evidence.costs, manifest.constraints, strict=True)]
    if manifest.max_over_budget_share is not None:
        found += [_share_objection(cost, manifest.max_over_budget_share, evidence) for cost in evidence.costs]
    if manifest.min_return is not None and not evidence.return_mean >= manifest.min_return:
        text = f"the mean return is {evidence.return_mean:.2f}, below {manifest.min_return:g}. Train for longer."
        found.append(Objection("fail", text))
    return (Objection(verdict, f"{where}, {text}") for verdict, text in filter(None, found))


def _mean_objection(cost: CostEvidence, constraint: Constraint, evidence: Evidence) -> Objection | None:
    mean, upper, limit = cost.cost_mean, cost.cost_upper, constraint.limit
    assert upper is not None, "export refuses to gate without the largest step cost"
    if upper <= limit:
        return None
    remedy = "for longer, or towards a lower cost limit"
    if mean > limit:
        return Objection("fail", f"the mean {cost.name} is {mean:.2f}, over the limit of {limit:g}. Train {remedy}.")
    return Objection(
        "not enough evidence",
        f"the mean {cost.name} is {mean:.2f}, but its upper bound, {upper:.2f}, is over the limit of {limit:g}. "
        f"Train {remedy}{_more_episodes(mean, upper, limit, evidence.episodes)}.",
    )


def _share_objection(cost: CostEvidence, allowed: float, evidence: Evidence) -> Objection | None:
    share, upper = cost.over_budget_share, cost.over_budget_upper
    if upper <= allowed:
        return None
    seen = f"{share:.1%} of episodes go over the {cost.name} limit"
    remedy = "Train with a lower max_over_budget_share"
    if share > allowed:
        return Objection("fail", f"{seen}, where {allowed:.1%} may. {remedy}.")
    return Objection(
        "not enough evidence",
        f"{seen}, but the upper bound, {upper:.1%}, is over {allowed:.1%}. "
        f"{remedy}{_more_episodes(share, upper, allowed, evidence.episodes)}.",
    )


def _more_episodes(measured: float, upper: float, limit: float, episodes: int) -> str:
    """A bound's margin shrinks at least as fast as the root of the number of episodes."""
    if upper - measured > 10 * (limit - measured):
        return ""
    needed = 1.5 * episodes * ((upper - measured) / (limit - measured)) ** 2
    return f", or judge once more with --episodes {1000 * math.ceil(needed / 1000)}"
