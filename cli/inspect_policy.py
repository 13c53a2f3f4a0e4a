"""Check a policy file's digest and golden vectors, and show what it says about itself."""

import msgspec
from tabulate import tabulate

from safestep.export import summary
from safestep.runtime.command import Parser
from safestep.runtime.policy import Policy


def main(arguments: list[str]) -> int:
    parser = Parser("inspect", __doc__)
    parser.add_argument("policy", metavar="POLICY.onnx")
    parser.add_argument("--json", action="store_true", help="print the whole manifest as JSON")
    flags = parser.parse_args(arguments)
    manifest = Policy.load(flags.policy).manifest
    if flags.json:
        print(msgspec.json.format(msgspec.json.encode(manifest)).decode())
        return 0
    print(
        tabulate(summary.facts(manifest).items(), tablefmt="plain", disable_numparse=True),
        *(summary.evidence_text(evidence, manifest.constraints) for evidence in summary.all_evidence(manifest)),
        summary.as_text(summary.channel_table("action", manifest.actions)),
        summary.as_text(summary.channel_table("observation", manifest.observations)),
        sep="\n\n",
    )
    return 0
