"""Put a simulator behind the serial protocol, to stand in for a robot. It runs until it is interrupted."""

import json
import signal
import sys
from contextlib import closing
from pathlib import Path
from typing import Any, get_args

from safestep.runtime.command import Parser, whole_number
from safestep.runtime.port import Port, add_port_arguments
from safestep.sim.interface import Purpose, random_stream
from safestep.sim.plant import Clock, Plant, Pty
from safestep.sim.registry import add_env_arguments, env_options, make_env


def main(arguments: list[str]) -> int:
    parser = Parser("plant", __doc__)
    parser.add_argument("--env-id", required=True, metavar="ID", help="the environment to simulate")
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument("--port", type=Path, metavar="DEVICE", help="a serial port, wired to the robot's computer")
    where.add_argument(
        "--pty", type=Path, metavar="LINK", help="make a pseudo-terminal, for `safestep run --port LINK`"
    )
    add_port_arguments(parser)
    parser.add_argument(
        "--clock",
        type=str.lower,
        choices=get_args(Clock),
        help="real-time never waits for an action (the default on a port); lockstep waits for each, then goes on at "
        "once; paced waits too, but is no faster than real time (the default on a pty)",
    )
    parser.add_argument("--seed", type=whole_number, default=0, help="of the episodes (default: %(default)s)")
    parser.add_argument("--json", action="store_true", help="print each event as a line of JSON")
    add_env_arguments(parser)
    options = parser.parse_args(arguments)
    clock: Clock = options.clock or ("paced" if options.pty else "real-time")

    def report(event: dict[str, Any]) -> None:
        print(json.dumps(event) if options.json else _describe(event), flush=True)

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # unwinding removes the pty's link
    with (
        make_env(options.env_id, 1, env_options(options)) as env,
        closing(Pty(options.pty) if options.pty else Port(options.port, options.baud)) as line,
    ):
        plant = Plant(env, random_stream(Purpose.EVALUATION, options.seed), line, clock, report)
        report({"event": "ready", "env_id": env.info.env_id, "port": str(options.pty or options.port), "clock": clock})
        plant.serve()


def _describe(event: dict[str, Any]) -> str:
    if event["event"] == "episode":
        costs = ", ".join(f"{name} {total:g}" for name, total in event["cost"].items())
        return f"episode of {event['steps']} steps: return {event['return']:.2f}, {costs}"
    templates = {"ready": "ready: {env_id} on {port}, {clock}", "armed": "armed", "safe": "safe state: {reason}"}
    return templates[event["event"]].format_map(event)
