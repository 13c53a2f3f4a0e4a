"""Measure a policy file's return and cost in a simulator. This gives no verdict: that is `safestep export`'s job."""

import argparse
import sys
from pathlib import Path
from typing import Any

import msgspec

from safestep.export.options import MAX_EPISODES, add_disturbance_arguments
from safestep.export.summary import evidence_text
from safestep.runtime.command import Parser, count, whole_number
from safestep.runtime.errors import InputError
from safestep.runtime.manifest import Evidence, Manifest
from safestep.runtime.policy import Policy
from safestep.sim.interface import Purpose, random_stream
from safestep.sim.registry import add_env_arguments


def main(arguments: list[str]) -> int:
    flags = _parser().parse_args(arguments)
    if flags.episodes > MAX_EPISODES:
        raise InputError(f"--episodes can be at most {MAX_EPISODES}")
    from safestep.export.evaluation import Disturbance, summarise, testbed_for  # --help need not wait for scipy

    policy = Policy.load(flags.policy)
    manifest = policy.manifest
    testbed = testbed_for(manifest, flags)
    disturbance = Disturbance(flags.sensor_noise or 0.0, flags.action_delay_steps or (0, 0))
    if flags.video:
        from safestep.export.video import record_video  # it needs the video extra

        with testbed.open(manifest, 1, disturbance) as env:
            record_video(flags.video, policy, env, random_stream(Purpose.EVALUATION, flags.seed))
        print(f"Wrote {flags.video}.", file=sys.stderr)
    trial = testbed.run(policy, flags.episodes, random_stream(Purpose.EVALUATION, flags.seed), disturbance, "eval")
    evidence = summarise(trial, manifest)
    if flags.json:
        print(msgspec.json.format(msgspec.json.encode(_as_json(evidence, manifest))).decode())
    else:
        print(evidence_text(evidence, manifest.constraints))
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = Parser("eval", __doc__)
    parser.add_argument("policy", metavar="POLICY.onnx")
    parser.add_argument("--episodes", type=count, default=200, metavar="N", help="default: %(default)s")
    parser.add_argument("--seed", type=whole_number, default=0, metavar="S", help="default: %(default)s")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    parser.add_argument("--video", type=Path, metavar="FILE.mp4", help="also film one episode")
    add_disturbance_arguments(parser, "none")
    parser.add_argument("--env-id", metavar="ID", help="use this environment instead of the file's")
    add_env_arguments(parser)
    return parser


def _as_json(evidence: Evidence, manifest: Manifest) -> dict[str, Any]:
    """At the top level stand the figures of the constraint that uses most of its limit; `costs` has them all."""
    figures = msgspec.to_builtins(evidence)
    for cost, constraint in zip(figures["costs"], manifest.constraints, strict=True):
        cost["limit"] = constraint.limit
    tightest = max(figures["costs"], key=lambda cost: cost["cost_mean"] / (cost["limit"] or 1e-9))
    return {"constraint" if key == "name" else key: value for key, value in tightest.items()} | figures
