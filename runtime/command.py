"""What every command shares: one-line errors, exit codes, and numbers as people type them."""

import argparse
import io
import math
import os
import sys
from collections.abc import Callable
from typing import NoReturn

from safestep.runtime.errors import InputError, SafestepError

_EXTRA_OF_MODULE = {
    **dict.fromkeys(["gymnasium", "mujoco", "onnx", "scipy", "tensorboard", "torch", "tqdm"], "train"),
    **dict.fromkeys(["jinja2", "matplotlib", "mcap"], "report"),
    "imageio": "video",
    "wandb": "wandb",
}


class Parser(argparse.ArgumentParser):
    """The arguments of `safestep COMMAND`."""

    def __init__(self, command: str, description: str | None) -> None:
        super().__init__(prog=f"safestep {command}", description=description, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`)")


def number(text: str) -> float:
    """An argument that is a finite number."""
    value = float(text)
    if not math.isfinite(value):
        raise ValueError(text)
    return value


def whole_number(text: str) -> int:
    """An argument that is 0, 1, 2, ..., also when spelt 1e7 or 10_000_000."""
    value = number(text)
    if value < 0 or value > 2**53 or not value.is_integer():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 to 2^53")
    return int(value)


def count(text: str) -> int:
    """An argument that is 1, 2, 3, ..."""
    if (value := whole_number(text)) == 0:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return value


def execute(command: Callable[[list[str]], int], arguments: list[str]) -> int:
    """Run a command and return its exit code, with one message in place of a traceback for what users can fix."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # under an ASCII locale, "µs" must not end the command
    try:
        return command(arguments)
    except SafestepError as error:
        return _fail(str(error), error.exit_code)
    except ModuleNotFoundError as error:
        extra = _EXTRA_OF_MODULE.get((error.name or "").partition(".")[0])
        if extra is None:
            raise
        return _fail(
            f"this needs {error.name}, which comes with the extra safestep[{extra}]. "
            f'In a checkout of safestep, run: pip install ".[{extra}]"',
            InputError.exit_code,
        )
    except BrokenPipeError:
        # The reader left (`| head`); without this, the flush at exit would complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), InputError.exit_code)
    except KeyboardInterrupt:
        return 130


def _fail(message: str, exit_code: int) -> int:
    print(f"safestep: {message}", file=sys.stderr)
    return exit_code
