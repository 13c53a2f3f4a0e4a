"""Training runs in processes of their own."""

import signal
import subprocess
import time
from contextlib import contextmanager

import torch

from safestep.train.checkpoint import LAST, read_checkpoint
from tests.commands import SAFESTEP

QUICK = "--use-tensorboard false --actor-hidden-sizes [16] --critic-hidden-sizes [16] --max-episode-steps 50".split()


@contextmanager
def training_past(epoch, folder, *arguments):
    """Start `safestep train`, and yield its process once it has logged `epoch` epochs."""
    command = [*SAFESTEP, "train", "--out", folder, *map(str, arguments)]
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and so would its children
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            progress = folder / "progress.csv"
            while not progress.exists() or progress.read_text().count("\n") <= epoch:
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.01)
            yield process
        finally:
            process.kill()


def last(folder):
    return read_checkpoint(folder / LAST)


def assert_same_weights(one, other):
    torch.testing.assert_close(last(one)["learner"]["modules"], last(other)["learner"]["modules"], rtol=0, atol=0)
