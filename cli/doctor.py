"""Check that this device, and the robot on a port, can run a policy. The robot is never armed."""

from pathlib import Path

from safestep.runtime.command import Parser
from safestep.runtime.diagnosis import diagnose
from safestep.runtime.errors import SafetyError
from safestep.runtime.port import add_port_arguments


def main(arguments: list[str]) -> int:
    parser = Parser("doctor", __doc__)
    parser.add_argument("policy", type=Path, nargs="?", help="the policy file")
    parser.add_argument("--port", type=Path, metavar="DEVICE", help="the robot's serial port")
    add_port_arguments(parser)
    options = parser.parse_args(arguments)
    failed = []
    for finding in diagnose(options.policy, options.port, options.baud):
        print(f"{finding.result:<6}{finding.check:<16}{finding.detail}", flush=True)
        if finding.result == "FAIL":
            failed.append(finding.check)
    if failed:
        raise SafetyError(f"checks that failed: {', '.join(failed)}")
    return 0
