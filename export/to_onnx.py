"""Write the policy of a safestep or OmniSafe run as one ONNX file, and check that the file keeps its cost limits."""

import argparse
import sys
from typing import get_args

from safestep.export.options import ExportOptions, Precision, add_disturbance_arguments, share
from safestep.runtime.command import Parser, count, execute, number
from safestep.runtime.errors import SafetyError
from safestep.runtime.settings import build
from safestep.sim.registry import add_env_arguments, env_options, named_numbers


def main(arguments: list[str]) -> int:
    flags = _parser().parse_args(arguments)
    given = {name: value for name in ExportOptions.__struct_fields__ if (value := vars(flags).get(name)) is not None}
    options = build(ExportOptions, given | {"env": env_options(flags)}, "the command line")

    from safestep.export.release import export_policy  # after the flags, so that --help does not wait for torch

    release = export_policy(flags.run, flags.out, options)
    return 0 if release.verdict in ("pass", "unverified") else SafetyError.exit_code


def _parser() -> argparse.ArgumentParser:
    parser = Parser("export", __doc__)
    parser.add_argument("run", metavar="RUN", help="a run folder or one of its checkpoints, from safestep or OmniSafe")
    parser.add_argument("--out", required=True, metavar="FILE.onnx", help="written unless the gate rejects the policy")
    parser.add_argument(
        "--precision",
        type=str.lower,
        choices=["auto", *get_args(Precision)],
        help="default: auto, the smallest that is accurate and no slower",
    )
    parser.add_argument("--channels", metavar="FILE.yaml", help="names and units for observations and actions")
    parser.add_argument("--html", metavar="FILE.html", help="also write a release report")
    parser.add_argument("--stress", action="store_true", help="also measure under 5%% noise and one step of delay")

    gate = parser.add_argument_group("gate")
    gate.add_argument("--no-gate", dest="gate", action="store_false", help="skip it, and mark the file unverified")
    gate.add_argument("--episodes", type=count, metavar="N", help=f"default: {ExportOptions().episodes}")
    gate.add_argument(
        "--cost-limit", type=named_numbers, metavar="D", help="a number, or NAME=D,NAME=D (default: the run's)"
    )
    gate.add_argument("--min-return", type=number, metavar="R", help="fail below this mean return")
    gate.add_argument(
        "--max-over-budget-share",
        type=share,
        metavar="P",
        help="also bound the share of episodes over the limit, such as 0.05 (default: the run's)",
    )
    add_disturbance_arguments(gate, "as in training")

    add_env_arguments(parser)
    parser.add_argument("--env-id", metavar="ID", help="judge in this environment instead of the run's")
    parser.add_argument(
        "--action-bounds",
        type=lambda text: text.split(","),
        metavar="LOW,HIGH",
        help="for an OmniSafe run, as --action-bounds=-1,1: one pair, or one for each action (default: the task's)",
    )
    return parser


if __name__ == "__main__":
    sys.exit(execute(main, sys.argv[1:]))
