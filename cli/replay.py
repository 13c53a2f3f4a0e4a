"""Feed a log's observations and costs to the same policy or another, and show where actions and verdicts differ."""

import msgspec
from tabulate import tabulate

from safestep.report.reader import Log
from safestep.report.replay import TOLERANCE, Comparison, replay
from safestep.runtime.command import Parser, number
from safestep.runtime.journal import printable
from safestep.runtime.policy import Policy


def main(arguments: list[str]) -> int:
    parser = Parser("replay", __doc__)
    parser.add_argument("log", metavar="DIR", help="a run's --log-dir, or one incident file")
    parser.add_argument("--policy", required=True, metavar="POLICY.onnx")
    parser.add_argument(
        "--tolerance",
        type=number,
        default=TOLERANCE,
        metavar="SHARE",
        help="of an action's range, within which two actions are the same (default: %(default)s)",
    )
    parser.add_argument("--json", action="store_true", help="print the comparison as JSON")
    flags = parser.parse_args(arguments)
    if flags.tolerance < 0:
        parser.error("--tolerance cannot be negative")
    result = replay(Log(flags.log), Policy.load(flags.policy), flags.tolerance)
    print(msgspec.json.format(msgspec.json.encode(result)).decode() if flags.json else _text(result))
    return 0


def _text(result: Comparison) -> str:
    lines = [
        f"{result.steps:,} steps replayed: " + ("they differ." if result.first_differences else "no differences."),
        f"actions  {result.action_differences:,} differ, by up to {result.largest_action_difference:.2g} of the range",
        f"states   {result.state_differences:,} differ",
        f"events   {result.event_differences:,} differ, where the log has {result.events:,}",
    ]
    if count := result.steps_with_actions_only:
        lines.append(f"For {count:,} steps after a gap in the log, only the actions could be compared.")
    if count := result.steps_of_other_layouts:
        lines.append(f"{count:,} steps with other channels or constraints were left out.")
    if result.first_differences:
        rows = [[printable(str(cell)) for cell in msgspec.structs.astuple(row)] for row in result.first_differences]
        lines += ["", tabulate(rows, ("run", "step", "first differences", "logged", "replayed"), disable_numparse=True)]
    return "\n".join(lines + [f"skipped {printable(note)}" for note in result.skipped])
