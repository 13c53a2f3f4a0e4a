"""Finds the subcommand, and imports it only when it runs."""

import sys
from importlib import import_module

from safestep.runtime.command import execute
from safestep.runtime.errors import InputError, suggest

# Each module has `main(arguments: list[str]) -> int`.
COMMANDS = {
    "demo": ("cli.demo", "train, export and run a policy, from nothing"),
    "train": ("train.run", "train a policy that keeps a cost limit"),
    "export": ("export.to_onnx", "write a run's policy as ONNX, and check that the file keeps the limit"),
    "eval": ("cli.evaluate", "measure a policy file's return and cost in a simulator"),
    "inspect": ("cli.inspect_policy", "show what a policy file says about itself"),
    "run": ("cli.run", "run a policy under the monitor, on a robot or in a simulator"),
    "ctl": ("cli.ctl", "ask a running daemon for its status; arm it, stop it or load a policy"),
    "plant": ("cli.plant", "put a simulator behind the serial protocol"),
    "firmware": ("cli.firmware", "write the microcontroller's library and header for a policy file"),
    "doctor": ("cli.doctor", "check that this device and port can run a policy"),
    "report": ("cli.report", "summarise a log as text, JSON, HTML, MCAP or CSV"),
    "replay": ("cli.replay", "feed a log to a policy, and show what differs"),
}


def main() -> int:
    return execute(dispatch, sys.argv[1:])


def dispatch(arguments: list[str]) -> int:
    name = arguments[0] if arguments else "--help"
    if name in ("-h", "--help"):
        print("usage: safestep COMMAND [--help]\n\nCarries a cost limit from training to the robot.\n")
        for command, (_, summary) in COMMANDS.items():
            print(f"  {command:<10}{summary}")
        return 0
    if name == "--version":
        from importlib.metadata import version  # slow to import, and no other path needs it

        print(version("safestep"))
        return 0
    if name not in COMMANDS:
        raise InputError(f"unknown command {name!r}.{suggest(name, COMMANDS)}")
    return import_module(f"safestep.{COMMANDS[name][0]}").main(arguments[1:])
