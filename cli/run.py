"""Run a policy under the monitor, on a robot or in a simulator, and log every step."""

import argparse
import sys
from contextlib import ExitStack, closing
from pathlib import Path

from safestep.runtime.command import Parser, count, whole_number
from safestep.runtime.config import read_config
from safestep.runtime.controller import Controller, require_pass
from safestep.runtime.daemon import WAIT_S, Daemon, Plan
from safestep.runtime.errors import InputError, SafetyError
from safestep.runtime.handshake import PATIENCE_S
from safestep.runtime.link import SerialRobot, add_port_arguments
from safestep.runtime.manifest import Manifest
from safestep.runtime.policy import Policy
from safestep.runtime.robot import Connected, Fault, Robot


def main(arguments: list[str]) -> int:
    flags = _parser().parse_args(arguments)
    simulated = flags.sim is not None
    config = read_config(flags.config)
    policy = Policy.load(flags.policy, config.provider)
    if not (simulated or flags.allow_unverified):
        require_pass(policy.manifest)  # before the port is opened, which resets some boards
    with ExitStack() as stack:
        robot = _open_robot(flags, policy.manifest, stack)
        connected = _first_contact(robot)
        controller = Controller(
            policy,
            flags.log_dir,
            config=config,
            allow_unverified=flags.allow_unverified,
            marks_episodes=connected.marks_episodes,
            simulated=simulated,
        )
        stack.enter_context(controller)
        plan = _plan(flags, connected)
        daemon = Daemon(controller, robot, connected, plan)
        fault = daemon.run()
    summary = f"{daemon.steps} steps and {daemon.episodes} whole episodes"
    if returns := getattr(robot, "returns", [])[:-1]:  # only a simulator knows them
        summary += f", with a mean return of {sum(returns) / len(returns):.4g}"
    print(f"{summary}. For costs and violations: safestep report {flags.log_dir}")
    if fault and plan.end_on_fault:
        raise SafetyError(f"the run ended early: {fault}")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = Parser("run", __doc__)
    parser.add_argument("policy", metavar="POLICY.onnx")
    robot = parser.add_mutually_exclusive_group(required=True)
    robot.add_argument("--port", metavar="DEVICE", help="the robot's serial port")
    robot.add_argument("--sim", type=str.lower, choices=("batched", "stock", "custom"), help="a simulator instead")
    parser.add_argument("--log-dir", required=True, type=Path, metavar="DIR", help="it also keeps the budgets")
    parser.add_argument("--config", metavar="FILE.yaml", help="cost rules, limits, fallback and quotas")
    parser.add_argument("--steps", type=count, metavar="N", help="end after this many steps")
    parser.add_argument("--episodes", type=count, metavar="N", help="end after this many episodes")
    parser.add_argument("--arm", action="store_true", help="arm once, at the start; --sim always does")
    parser.add_argument("--allow-unverified", action="store_true", help="drive a port with a file that did not pass")
    add_port_arguments(parser)
    parser.add_argument("--realtime", action="store_true", help="hold --sim to the policy's control period")
    parser.add_argument("--seed", type=whole_number, default=0, metavar="S", help="for --sim (default: %(default)s)")
    parser.add_argument("--env-id", metavar="ID", help="for --sim: use this environment instead of the file's")
    return parser


def _open_robot(flags: argparse.Namespace, manifest: Manifest, stack: ExitStack) -> Robot:
    if flags.port is not None:
        if not Path(flags.port).exists():
            print(f"Waiting up to {PATIENCE_S:g} s for {flags.port} to appear.", file=sys.stderr)
        return stack.enter_context(closing(SerialRobot(flags.port, manifest, flags.baud)))
    from safestep.cli.sim_robot import SimRobot  # a robot's daemon starts sooner, and smaller, without these
    from safestep.export.evaluation import CLEAN, testbed_for
    from safestep.sim.interface import EnvOptions

    from_file = dict.fromkeys(EnvOptions.__struct_fields__)  # None: as the policy file says
    env = stack.enter_context(
        testbed_for(manifest, argparse.Namespace(**from_file | vars(flags))).open(manifest, 1, CLEAN)
    )
    return SimRobot(env, flags.seed, realtime=flags.realtime)


def _plan(flags: argparse.Namespace, connected: Connected) -> Plan:
    # After a fault a simulator stands still, in process or behind a port, and its episode never ends.
    if flags.sim:
        return Plan(True, flags.steps, flags.episodes, end_on_fault=bool(flags.steps or flags.episodes))
    return Plan(
        flags.arm, flags.steps, flags.episodes, end_on_fault=flags.arm and connected.lockstep and bool(flags.episodes)
    )


def _first_contact(robot: Robot) -> Connected:
    while not isinstance(item := robot.wait(WAIT_S), Connected):
        if isinstance(item, Fault):
            raise InputError(item.message)
    return item
