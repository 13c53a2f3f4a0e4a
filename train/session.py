"""A whole run, as its leader and its other ranks go through it."""

import sys
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from safestep.runtime.errors import SafestepError
from safestep.train import run_folder
from safestep.train.checkpoint import LAST, find_checkpoint, read_checkpoint
from safestep.train.config import Config
from safestep.train.curves import draw_curves
from safestep.train.progress import Progress
from safestep.train.team import Team
from safestep.train.trainer import Trainer, open_trainer


def lead(config: Config, team: Team, folder: Path, *, resume: bool) -> np.ndarray:
    """Train, and keep the run folder. Only the leader reads or writes files, so hosts need share no disk."""
    if config.algo_cfgs.clip is not None:
        print("algo_cfgs.clip is unused: the FOCOPS loss has no clip", file=sys.stderr)
    team.gather(msgspec.to_builtins(config))
    with open_trainer(config, team) as trainer:
        config = trainer.config
        resumed = run_folder.state_to_resume(folder, config, trainer.info) if resume else None
        warm = None
        if config.train_cfgs.warm_start and not resumed:
            warm = read_checkpoint(find_checkpoint(Path(config.train_cfgs.warm_start)))
        _start(trainer, (resumed, warm))
        with run_folder.claim(folder, resume=resume):
            run_folder.write_config(folder, config)
            run_folder.save(folder, trainer.state_dict())
            try:
                _train(trainer, folder)
            except SafestepError as error:
                raise type(error)(f"{error}\nThe last good checkpoint is {folder / LAST}") from error
    return trainer.recent_means()


def follow(team: Team) -> np.ndarray:
    """Make the same calls as the leader, in the same order."""
    with open_trainer(msgspec.convert(team.gather(None)[0], Config), team) as trainer:
        _start(trainer, None)
        trainer.state_dict()
        while trainer.progress < 1:
            trainer.run_epoch()
            trainer.state_dict()
    return trainer.recent_means()


def _start(trainer: Trainer, states: tuple[Any, Any] | None) -> None:
    resumed, warm = trainer.team.gather(states)[0]
    if resumed:
        trainer.load_state_dict(resumed)
    elif warm:
        trainer.warm_start(warm)


def _train(trainer: Trainer, folder: Path) -> None:
    config, names = trainer.config, trainer.info.cost_names
    with Progress(folder, config, names, trainer.limits, trainer.steps) as progress:
        progress.callback(draw_curves, folder, config.env_id, names, trainer.limits.tolist())
        while trainer.progress < 1:
            epoch = trainer.run_epoch()
            progress.record(epoch)
            run_folder.save(
                folder,
                trainer.state_dict(),
                is_best=epoch.validation is not None and epoch.validation.is_best,
                numbered=epoch.number % config.logger_cfgs.save_model_freq == 0,
            )
