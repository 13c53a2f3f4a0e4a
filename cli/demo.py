"""Train a policy from nothing, export and judge it, then drive a simulated robot with it over a serial link."""

import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import mean
from typing import Any

from safestep.runtime.command import Parser, count, whole_number
from safestep.runtime.errors import SafestepError

ENV_ID = "SafetyPointGoal1-v0"
MIN_RETURN = 10
EPISODES = 20
SAFESTEP = [sys.executable, "-m", "safestep.cli"]


def main(arguments: list[str]) -> int:
    parser = Parser("demo", __doc__)
    parser.add_argument("--out", type=Path, metavar="DIR", help="a new folder (default: runs/demo-DATE-TIME)")
    parser.add_argument("--total-steps", type=count, metavar="N", help="to train for (default: the demo preset's)")
    parser.add_argument("--seed", type=whole_number, default=0, metavar="S")
    flags = parser.parse_args(arguments)
    folder = flags.out or Path("runs") / time.strftime("demo-%Y-%m-%d-%H%M%S")

    from safestep.export.options import ExportOptions  # these take seconds, which --help need not wait for
    from safestep.export.release import export_policy
    from safestep.report.summary import summarise
    from safestep.report.text import summary_text
    from safestep.train import Agent

    started = time.monotonic()
    length = {"total_steps": flags.total_steps} if flags.total_steps else {}
    agent = Agent("FOCOPS", ENV_ID, length, {"seed": flags.seed}, preset="demo", out=folder)
    _announce(f"1/3 Training on {ENV_ID}: reach goals, and spend at most 25 steps of 1,000 in hazards")
    agent.learn()

    _announce("2/3 Exporting to int8 ONNX, and judging that file")
    options = ExportOptions(precision="int8", min_return=MIN_RETURN, html=str(folder / "release.html"))
    release = export_policy(folder, folder / "policy.onnx", options)

    _announce("3/3 Running it under the monitor, with a simulated robot on a serial link")
    episodes = _drive(release.path, folder, passed=release.verdict == "pass")
    summary = summarise(folder / "log")
    print(summary_text(summary))

    _announce(f"Done in {time.monotonic() - started:.0f} s")
    print(f"gate        {release.verdict}")
    print(f"return      {mean(episode['return'] for episode in episodes):.1f} over {len(episodes)} episodes")
    for constraint in release.manifest.constraints:
        cost = mean(episode["cost"][constraint.name] for episode in episodes)
        print(f"cost        {cost:.1f} against a limit of {constraint.limit:g}")
    print(f"violations  {summary.violations} logged (the limit is on the mean, so some episodes go over it)")
    print(f"files       {folder}: {release.path.name}, release.html, curves.png, log")
    return 0


def _announce(text: str) -> None:
    print(f"\n== {text}", flush=True)


def _drive(policy: Path, folder: Path, *, passed: bool) -> list[dict[str, Any]]:
    """Run the daemon against the plant, and give the episodes as the plant saw them."""
    port, config = folder / "robot-port", folder / "run.yaml"
    print("A robot would stop at the file's stop limit. The demo lifts that, so that every episode runs to its end.")
    config.write_text("constraints: {cost: {stop_limit: 1000}}\nrealtime: {priority: 0}\n")
    daemon = [*SAFESTEP, "run", str(policy.absolute()), f"--port={port}", f"--config={config}", "--arm"]
    daemon += [f"--log-dir={folder / 'log'}", f"--episodes={EPISODES}"]
    if not passed:
        print("The file did not pass the gate, so it runs only because the demo gives --allow-unverified.")
        daemon.append("--allow-unverified")
    sys.stdout.flush()
    plant = [*SAFESTEP, "plant", f"--env-id={ENV_ID}", f"--pty={port}", "--clock=lockstep", "--json"]
    with subprocess.Popen(plant, stdout=subprocess.PIPE, text=True) as robot:
        try:
            ready = robot.stdout is not None and robot.stdout.readline()
            finished = ready and subprocess.run(daemon, stdout=subprocess.DEVNULL).returncode == 0
        finally:
            robot.terminate()
        events = map(json.loads, robot.communicate()[0].splitlines())
    episodes = [event for event in events if event["event"] == "episode"][:EPISODES]
    if not finished or len(episodes) < EPISODES:
        raise SafestepError(f"the daemon and the plant finished only {len(episodes)} of {EPISODES} episodes")
    return episodes
