"""Train a policy that keeps a cost limit. Flags win over --config, that over --preset, and that over the task's."""

import shlex
import signal
import sys

from safestep.runtime.command import Parser, execute
from safestep.train.config_sources import preset_names
from safestep.train.flags import add_setting_flags, settings_from_flags


def main(arguments: list[str]) -> int:
    parser = Parser("train", __doc__)
    parser.usage = "%(prog)s --env-id ID [--out RUN] [--config F.yaml] [--preset NAME] [--resume] [--SETTING X ...]"
    parser.add_argument("--out", metavar="RUN", help="the run folder (default: a new one under --log-dir)")
    parser.add_argument("--config", metavar="F.yaml", help="settings, also in OmniSafe's YAML or config.json layout")
    parser.add_argument("--preset", metavar="NAME", action="append", default=[], help=", ".join(preset_names()))
    parser.add_argument("--resume", action="store_true", help="go on with the run in --out, or the task's latest")
    add_setting_flags(parser)
    parsed = parser.parse_args(arguments)

    from safestep.train.agent import Agent  # torch takes a second, which --help need not wait for
    from safestep.train.checkpoint import BEST, find_checkpoint
    from safestep.train.launcher import torchrun_rank

    agent = Agent(
        custom_cfgs=settings_from_flags(parsed),
        config=parsed.config,
        preset=parsed.preset,
        out=parsed.out,
        resume=parsed.resume,
    )
    if torchrun_rank():
        agent.learn()
        return 0
    folder = shlex.quote(str(agent.run_dir))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        agent.learn()
    except KeyboardInterrupt:
        if agent.run_dir.exists():
            print(f"Stopped. To go on: safestep train --out {folder} --resume", file=sys.stderr)
        raise
    if find_checkpoint(agent.run_dir) != agent.run_dir / BEST:
        print("No validation showed the policy to hold its limit, so export will take the last checkpoint.")
    print(f"Trained. Next: safestep export {folder} --out policy.onnx")
    return 0


if __name__ == "__main__":
    sys.exit(execute(main, sys.argv[1:]))
