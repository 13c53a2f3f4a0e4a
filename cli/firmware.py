"""Write the microcontroller's C library, with the header that fits it to a policy file."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import Path

import numpy as np

from safestep.runtime.command import Parser
from safestep.runtime.files import write_atomically
from safestep.runtime.manifest import Channel, Manifest
from safestep.runtime.policy import Policy
from safestep.runtime.protocol import policy_layout

LIBRARY = ("library.properties", "src/safestep.h", "src/safestep.c", "src/safestep_frame.h", "src/safestep_frame.c")
EXAMPLE = "examples/Rover/Rover.ino"
HEADER = "src/safestep_policy.h"


def main(arguments: list[str]) -> int:
    parser = Parser("firmware", __doc__)
    parser.add_argument("policy", type=Path, help="the policy file")
    parser.add_argument("--out", type=Path, required=True, help="the folder, such as ~/Arduino/libraries/safestep")
    options = parser.parse_args(arguments)
    manifest = Policy.load(options.policy).manifest
    write_library(manifest, options.out)
    layout = policy_layout(manifest)
    print(f"Wrote the library for layout {layout.digest:08x} to {options.out}. Start from {options.out / EXAMPLE}")
    print(f"On a UART, it needs {layout.min_baud} baud or more.")
    return 0


def write_library(manifest: Manifest, folder: Path) -> None:
    contents = {HEADER: policy_header(manifest).encode()}
    # Users turn the example into their robot's sketch, so it is never replaced.
    for name in LIBRARY if (folder / EXAMPLE).exists() else (*LIBRARY, EXAMPLE):
        contents[name] = files("safestep.firmware").joinpath(name).read_bytes()
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / name, content)


def policy_header(manifest: Manifest) -> str:
    layout = policy_layout(manifest)
    constants = {
        "LAYOUT": f"UINT32_C(0x{layout.digest:08X})",
        "PERIOD_US": f"UINT32_C({layout.period_us})",
        "MIN_BAUD": f"UINT32_C({min(layout.min_baud, 2**32 - 1)})",
        "OBSERVATIONS": layout.observations,
        "ACTIONS": layout.actions,
        "CONSTRAINTS": layout.constraints,
        "DISCRETE": int(manifest.discrete),
        "ACTION_LOW": _floats([action.low for action in manifest.actions]),
        "ACTION_HIGH": _floats([action.high for action in manifest.actions]),
    }
    costs = [Channel(constraint.name, "", 0, 0) for constraint in manifest.constraints]
    lines = [
        f"/* Written by `safestep firmware` for {_comment(manifest.env_id)}. Run it again rather than edit this. */",
        "#ifndef SAFESTEP_POLICY_H",
        "#define SAFESTEP_POLICY_H\n",
        *(f"#define SAFESTEP_{name} {value}" for name, value in constants.items()),
        *_indices("OBSERVATION", manifest.observations),
        *_indices("ACT", manifest.actions),
        *_indices("COST", costs),
        "\n#endif\n",
    ]
    return "\n".join(lines)


def _indices(prefix: str, channels: Sequence[Channel]) -> Iterator[str]:
    words = [re.sub("[^A-Z0-9]+", "_", channel.name.upper()).strip("_") for channel in channels]
    uses = Counter(words)
    yield "\nenum {"
    for index, (word, channel) in enumerate(zip(words, channels, strict=True)):
        unique = word if word and uses[word] == 1 else f"{word}__{index}"  # no word has two underscores in a row
        unit = f" in {_comment(channel.unit)}" if channel.unit else ""
        yield f"    SAFESTEP_{prefix}_{unique} = {index}, /* {_comment(channel.name)}{unit} */"
    yield "};"


def _floats(values: Sequence[float]) -> str:
    return "{" + ", ".join(f"{np.float32(value)!s}f" for value in values) + "}"


def _comment(text: str) -> str:
    """Quoted ASCII on one line, which can neither open nor close a comment, nor hold a trigraph."""
    return json.dumps(text).replace("*", r"\u002a").replace("?", r"\u003f")
