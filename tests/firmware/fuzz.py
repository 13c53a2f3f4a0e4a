"""Feeds damaged frames to the C parser, under sanitizers, and to the Python ones: python -m tests.firmware.fuzz"""

import argparse
import random
import struct
import tempfile
from contextlib import closing
from itertools import pairwise
from pathlib import Path

from safestep.runtime.framing import FLAG, Deframer, frame
from safestep.runtime.protocol import Observation
from tests.firmware.boards import MANIFEST, CBoard, PythonBoard, build_harness

FRAMES_PER_PERIOD = 100
AWKWARD_BYTES = b"\x7e\x7d\x5e\x5d\x00\xff"


def damage(intact, rng):
    """`intact` with something wrong between its flags."""
    body = bytearray(intact[1:-1])
    while FLAG + intact[1:-1] + FLAG in FLAG + body + FLAG:
        for _ in range(rng.choice([1, 1, 1, 2, 5])):
            start = rng.randrange(len(body) + 1)
            span = slice(start, start + rng.choice([1, 1, 2, 4, 30]))
            match rng.randrange(7):
                case 0:
                    body[start : start + 1] = [byte ^ 1 << rng.randrange(8) for byte in body[start : start + 1]]
                case 1:
                    body[span] = rng.randbytes(len(body[span]))
                case 2:
                    del body[span]
                case 3:
                    del body[start:]
                case 4:
                    body[start:start] = body[span]
                case 5:
                    body[start:start] = rng.choices(AWKWARD_BYTES, k=rng.randint(1, 3))
                case 6:
                    body[start:start] = rng.randbytes(rng.choice([1, 8, 200]))
    return FLAG + bytes(body) + FLAG


def random_floats(rng, count):
    """Numbers from 0.125 to 0.5, and so inside the action bounds, rich in bytes that need escaping."""
    raw = b"".join(bytes(rng.choices(AWKWARD_BYTES, k=2)) + rng.randbytes(1) + b"\x3e" for _ in range(count))
    return list(struct.unpack(f"<{count}f", raw))


def fuzz_commands(program, frames, seed):
    """Each damaged frame would be accepted if it were intact, and so must the intact one after them be."""
    rng, plant = random.Random(seed), PythonBoard()
    with closing(CBoard(program)) as firmware:
        firmware.greet()
        plant.greet()
        for _ in range(frames // FRAMES_PER_PERIOD):
            noise = b"".join(damage(plant.command(random_floats(rng, 2)), rng) for _ in range(FRAMES_PER_PERIOD))
            action = random_floats(rng, 2)
            for board in (firmware, plant):
                board.poll(noise)
                assert not board.actions, noise.hex()
                board.poll(board.command(action))
                assert board.actions.pop() == action
            assert firmware.tick().encode() == plant.tick().encode()  # with their counts of damaged frames
    assert firmware.observation.damaged_frames and not firmware.observation.rejected_actions


def fuzz_observations(frames, seed):
    rng, board = random.Random(seed), PythonBoard()
    template, deframer = board.greet(), Deframer(board.layout.observation_bytes)
    for sequence in range(frames // FRAMES_PER_PERIOD):
        message = template._replace(sequence=sequence, values=random_floats(rng, 3)).encode()
        stream = b"".join(damage(frame(message), rng) for _ in range(FRAMES_PER_PERIOD)) + frame(message)
        cuts = [0, *sorted(rng.choices(range(len(stream)), k=20)), len(stream)]
        accepted = [found for start, end in pairwise(cuts) for found in deframer.feed(stream[start:end])]
        assert [Observation.decode(found, board.layout).encode() for found in accepted] == [message], stream.hex()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        fuzz_commands(build_harness(MANIFEST, Path(folder)), options.frames, options.seed)
    print(f"{options.frames} damaged commands: neither the firmware nor the plant accepted one")
    fuzz_observations(options.frames, options.seed)
    print(f"{options.frames} damaged observations: the host accepted none")
