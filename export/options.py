"""What can be asked of an export, and the flags that it shares with `safestep eval`."""

import argparse
from typing import Annotated, Literal

import msgspec

from safestep.runtime.command import number, whole_number
from safestep.runtime.errors import InputError
from safestep.runtime.settings import NonNegative, Settings, Share
from safestep.sim.interface import EnvOptions

MAX_EPISODES = 1_000_000
MAX_DELAY_STEPS = 1000

Precision = Literal["fp32", "fp16", "int8", "int8-dynamic"]


class ExportOptions(Settings, frozen=True):
    """Where a field is None, the run decides."""

    precision: Literal["auto", Precision] = "auto"
    gate: bool = True
    episodes: Annotated[int, msgspec.Meta(ge=1, le=MAX_EPISODES)] = 1000
    cost_limit: NonNegative | dict[str, NonNegative] | None = None
    min_return: float | None = None
    max_over_budget_share: Share | None = None
    sensor_noise: NonNegative | None = None
    action_delay_steps: tuple[int, int] | None = None
    stress: bool = False
    channels: str | None = None
    html: str | None = None
    env_id: str | None = None
    env: EnvOptions = EnvOptions()
    action_bounds: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        asked = ("min_return", "max_over_budget_share", "sensor_noise", "action_delay_steps")
        if not self.gate and any(getattr(self, name) is not None for name in asked):
            raise InputError("--min-return, --max-over-budget-share, --sensor-noise and --action-delay need the gate")

    @property
    def needs_simulator(self) -> bool:
        return self.gate or self.stress


def add_disturbance_arguments(parser: argparse._ActionsContainer, default: str) -> None:
    parser.add_argument(
        "--sensor-noise",
        type=share,
        metavar="SHARE",
        help=f"Gaussian noise, as a share of each channel's standard deviation, such as 0.05 (default: {default})",
    )
    parser.add_argument(
        "--action-delay",
        type=_delay,
        dest="action_delay_steps",
        metavar="STEPS",
        help=f"late actions: 1, or a range such as 0-2 from which each episode draws (default: {default})",
    )


def share(text: str) -> float:
    if not 0 <= (value := number(text)) <= 1:
        raise argparse.ArgumentTypeError("must be from 0 to 1: write 5% as 0.05")
    return value


def _delay(text: str) -> tuple[int, int]:
    steps = [whole_number(part) for part in text.split("-", 1)]
    if not steps[0] <= steps[-1] <= MAX_DELAY_STEPS:
        raise argparse.ArgumentTypeError(f"must be a number of steps up to {MAX_DELAY_STEPS}, or a range such as 0-2")
    return steps[0], steps[-1]
