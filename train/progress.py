"""Tells how a run is going: the progress bar, progress.csv, TensorBoard and Weights & Biases."""

import csv
import io
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from tqdm import tqdm

from safestep.runtime.files import write_atomically
from safestep.train.config import Config
from safestep.train.validation import Validation

PROGRESS_FILE = "progress.csv"
STUCK_EPOCHS = 5
_STATISTICS = (
    *("Train/KL", "Train/StopIter", "Train/Entropy", "Loss/Loss_pi", "Loss/Loss_reward_critic"),
    *("Loss/Loss_cost_critic", "Time/Rollout", "Time/Update", "Time/Total", "Time/FPS"),
)


class Epoch(NamedTuple):
    number: int
    steps: int  # in the whole run so far
    return_mean: float
    cost_means: np.ndarray
    length_mean: float
    multipliers: np.ndarray
    validation: Validation | None
    statistics: dict[str, float]


def columns_for(name: str, cost_names: tuple[str, ...]) -> list[str]:
    """A column for each constraint. With one, it has the plain name that OmniSafe's plotting expects."""
    return [name] if len(cost_names) == 1 else [f"{name}/{cost}" for cost in cost_names]


def read_progress(folder: Path) -> list[dict[str, float]]:
    """The whole rows of progress.csv, without their empty cells."""
    text = (folder / PROGRESS_FILE).read_text(encoding="utf-8-sig")
    rows = csv.DictReader(io.StringIO(text[: text.rfind("\n") + 1]))  # a kill can cut the last line short
    return [{name: float(cell) for name, cell in row.items() if cell} for row in rows]


class Progress(ExitStack):
    def __init__(
        self, folder: Path, config: Config, cost_names: tuple[str, ...], limits: np.ndarray, steps: int
    ) -> None:
        """`steps` were trained before. Rows past them belong to an epoch whose checkpoint was never written."""
        super().__init__()
        self._config, self._names, self._limits = config, cost_names, limits
        self._stuck_epochs = np.zeros(len(limits), int)
        kept = [row for row in read_progress(folder) if row["TotalEnvSteps"] <= steps] if steps else []
        self._steps, self._total_s, self._last_time = steps, kept[-1]["Time/Total"] if kept else 0.0, time.monotonic()
        self._open_csv(folder / PROGRESS_FILE, kept)
        self._tensorboard = self._wandb = None
        if config.logger_cfgs.use_tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            self._tensorboard = self.enter_context(SummaryWriter(str(folder / "tb"), purge_step=steps + 1))
        if config.logger_cfgs.use_wandb:
            import wandb

            settings = msgspec.to_builtins(config)
            run = wandb.init(project=config.logger_cfgs.wandb_project, dir=folder, group=folder.name, config=settings)
            self._wandb = self.enter_context(run)
        self._bar = self.enter_context(
            tqdm(
                total=config.train_cfgs.total_steps,
                initial=steps,
                unit=" steps",
                unit_scale=True,
                smoothing=0.05,
                mininterval=0.1 if sys.stderr.isatty() else 10,
                bar_format="{percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt}{postfix}, {rate_noinv_fmt}, {remaining} left",
            )
        )

    def record(self, epoch: Epoch) -> None:
        now, new_steps = time.monotonic(), epoch.steps - self._steps
        self._total_s += now - self._last_time
        row = {
            "Train/Epoch": epoch.number,
            "TotalEnvSteps": epoch.steps,
            "Metrics/EpRet": epoch.return_mean,
            "Metrics/EpLen": epoch.length_mean,
            **self._per_constraint("Metrics/EpCost", epoch.cost_means),
            **self._per_constraint("Metrics/LagrangeMultiplier", epoch.multipliers),
            **epoch.statistics,
            "Time/Total": self._total_s,
            "Time/FPS": new_steps / (now - self._last_time),
        }
        if epoch.validation:
            row["Validation/EpRet"] = epoch.validation.return_mean
            row["Validation/IsBest"] = epoch.validation.is_best
            row |= self._per_constraint("Validation/EpCost", epoch.validation.cost_means)
        self._steps, self._last_time = epoch.steps, now
        row = {name: float(value) for name, value in row.items() if not np.isnan(value)}

        self._csv.writerow(_cells(row))
        if self._tensorboard:
            for name, value in row.items():
                self._tensorboard.add_scalar(name, value, epoch.steps)
        if self._wandb:
            self._wandb.log(row, step=epoch.steps)
        if "Metrics/EpRet" in row:
            costs = zip(self._names, epoch.cost_means, self._limits, strict=True)
            shown = [
                f"return {epoch.return_mean:.1f}",
                *(f"{name} {cost:.1f}/{limit:g}" for name, cost, limit in costs),
            ]
            self._bar.set_postfix_str(", ".join(shown), refresh=False)
        self._bar.update(min(epoch.steps, self._config.train_cfgs.total_steps) - self._bar.n)
        self._report_stuck_multipliers(epoch)

    def _open_csv(self, path: Path, kept: list[dict[str, float]]) -> None:
        columns = ["Train/Epoch", "TotalEnvSteps", "Metrics/EpRet", "Metrics/EpLen", "Validation/EpRet"]
        for name in ("Metrics/EpCost", "Validation/EpCost", "Metrics/LagrangeMultiplier"):
            columns += columns_for(name, self._names)
        columns += ["Validation/IsBest", *_STATISTICS]
        start = csv.DictWriter(text := io.StringIO(), columns)
        start.writeheader()
        start.writerows(map(_cells, kept))
        write_atomically(path, text.getvalue().encode())
        self._csv = csv.DictWriter(self.enter_context(path.open("a", 1, "utf-8", newline="")), columns)

    def _per_constraint(self, name: str, values: np.ndarray) -> dict[str, float]:
        return dict(zip(columns_for(name, self._names), values, strict=True))

    def _report_stuck_multipliers(self, epoch: Epoch) -> None:
        cap = self._config.lagrange_cfgs.lagrangian_upper_bound or np.inf
        self._stuck_epochs = (self._stuck_epochs + 1) * ((epoch.multipliers >= cap) & (epoch.cost_means > self._limits))
        for index in np.flatnonzero(self._stuck_epochs == STUCK_EPOCHS):
            tqdm.write(
                f"The multiplier of {self._names[index]!r} is stuck at its cap of {cap:g} while the cost is "
                f"{epoch.cost_means[index]:.1f}, over the limit of {self._limits[index]:g}. "
                "Raise lagrangian_upper_bound, or check that the limit can be met.",
                file=sys.stderr,
            )


def _cells(row: dict[str, float]) -> dict[str, str]:
    return {name: f"{value:.0f}" if value.is_integer() else f"{value:.6g}" for name, value in row.items()}
