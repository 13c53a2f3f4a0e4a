"""`report` and `replay` on an hour's log at 100 Hz, and on ten times that: python -m benchmarks.logs"""

import argparse
import tempfile
from pathlib import Path

from tabulate import tabulate

from tests.runtime.endurance import measured, quiet, write_long_log

STEPS_PER_HOUR = 360_000


def measure(folder: Path, hours: float) -> dict[str, tuple[float, float]]:
    policy = write_long_log(folder, round(hours * STEPS_PER_HOUR), {"log": {"steps_mib": 1e6}})[0]
    log, out = folder / "log", folder / "out"
    commands = {f"report --{kind}": ["report", log, f"--{kind}", out] for kind in ("html", "mcap", "csv")}
    commands = {"report": ["report", log], **commands, "replay": ["replay", log, "--policy", policy]}
    return {name: measured(*command)[1:] for name, command in commands.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=float, default=1)
    arguments = parser.parse_args()
    results = []
    for hours in (arguments.hours, 10 * arguments.hours):
        with tempfile.TemporaryDirectory() as scratch, quiet():
            results.append(measure(Path(scratch), hours))
    short, long = results
    rows = [[name, *short[name], *long[name], long[name][0] / short[name][0]] for name in short]
    headings = ["", f"{arguments.hours:g} h: s", "MiB", f"{10 * arguments.hours:g} h: s", "MiB", "time ratio"]
    print(tabulate(rows, headings, floatfmt=".1f"))
