"""Ask a running daemon for its status, or watch it live; arm it, stop it, reset its budgets or load a policy."""

import json
import sys
import time
from pathlib import Path
from typing import Any, get_args

from safestep.runtime.command import Parser
from safestep.runtime.control_socket import Command, Request, ask, find_daemons
from safestep.runtime.errors import InputError, SafestepError
from safestep.runtime.journal import printable

TIMEOUT_S, LOAD_TIMEOUT_S = 10, 600  # TensorRT can take minutes to build an engine
REFRESH_S = 0.2
_BAR_WIDTH = 30
_CLEAR_SCREEN = "\x1b[H\x1b[J"


def main(arguments: list[str]) -> int:
    parser = Parser("ctl", __doc__)
    parser.add_argument("command", type=str.lower, choices=[*get_args(Command), "watch"])
    parser.add_argument("file", nargs="?", type=Path, metavar="FILE", help="the policy to load")
    parser.add_argument("--log-dir", type=Path, metavar="DIR", help="which daemon, if there are several")
    parser.add_argument("--json", action="store_true", help="print the status as JSON")
    flags = parser.parse_intermixed_args(arguments)
    if (flags.command == "load") != (flags.file is not None):
        parser.error("`load` takes a policy file, and no other command does")
    daemon = _the_daemon(flags.log_dir)
    if flags.command == "watch":
        while True:
            text = status_text(ask(daemon, Request("status"), TIMEOUT_S))
            print(_CLEAR_SCREEN + text if sys.stdout.isatty() else text + "\n", flush=True)
            time.sleep(REFRESH_S)
    request = Request(flags.command, str(flags.file.absolute()) if flags.file else "")
    status = ask(daemon, request, LOAD_TIMEOUT_S if flags.file else TIMEOUT_S)
    print(json.dumps(status, indent=2) if flags.json else status_text(status))
    return 0


def status_text(status: dict[str, Any]) -> str:
    latency = status["latency_us"]
    counters = {"dropped_records": status["dropped_records"], **status["counters"]}
    rows = [
        ("state", status["state"] + (f": {status['reason']}" if status["reason"] else "")),
        ("policy", f"{status['env_id']} ({status['policy'][:12]})"),
        ("limits", status["expected_stops"]),
        *(("budget", f"{_budget_text(**budget)} ({name})") for name, budget in status["budgets"].items()),
        ("latency", f"p50 {latency['p50']:.0f} µs, p99 {latency['p99']:.0f} µs, worst {latency['max']:.0f} µs"),
        ("steps", f"{status['steps']}, logged to {status['log_dir']}"),
        ("counters", ", ".join(f"{name.replace('_', ' ')} {count}" for name, count in counters.items())),
    ]
    return "\n".join(f"{label:<10}{printable(text)}" for label, text in rows)


def _budget_text(spent: float, limit: float, stop_limit: float) -> str:
    filled = _BAR_WIDTH if spent > stop_limit else round(_BAR_WIDTH * spent / (stop_limit or 1))
    left = f"{max(0, limit - spent):.4g} left to the limit, {max(0, stop_limit - spent):.4g} to the stop"
    return f"[{'#' * filled:.<{_BAR_WIDTH}}] {spent:.4g} spent, {left}"


def _the_daemon(log_dir: Path | None) -> Path:
    first, *others = find_daemons(log_dir)
    if others:
        choices = "".join(f"\n  {_describe(daemon)}" for daemon in (first, *others))
        raise InputError(f"{1 + len(others)} daemons are running, and nothing was done. Say which:{choices}")
    return first


def _describe(daemon: Path) -> str:
    try:
        status = ask(daemon, Request("status"), timeout_s=1)
    except SafestepError:
        return "(one that does not answer)"
    return printable(f"--log-dir {status['log_dir']}  ({status['env_id']}, {status['state']})")
