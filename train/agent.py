"""Training from Python, with the calls that OmniSafe users know."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from safestep.runtime.errors import InputError
from safestep.sim.episodes import run_episodes
from safestep.sim.interface import Purpose, random_stream
from safestep.sim.registry import make_env, suited_num_envs
from safestep.train import run_folder
from safestep.train.checkpoint import load_trained
from safestep.train.config_sources import resolve_config
from safestep.train.launcher import form_team, torchrun_rank
from safestep.train.session import follow, lead


class Agent:
    def __init__(
        self,
        algo: str | None = None,
        env_id: str | None = None,
        train_terminal_cfgs: Mapping[str, Any] | None = None,
        custom_cfgs: Mapping[str, Any] | None = None,
        *,
        config: str | Path | None = None,
        preset: str | Sequence[str] = (),
        out: str | Path | None = None,
        resume: bool = False,
    ) -> None:
        """`train_terminal_cfgs` is the `train_cfgs` group alone, `config` a YAML file and `out` the run folder."""
        self._resume = resume
        if torchrun_rank():  # it gets its settings from rank 0, whose files this host may not have
            return
        named = {name: value for name, value in {"algo": algo, "env_id": env_id}.items() if value is not None}
        own = [
            ("settings", custom_cfgs or {}),
            ("train_terminal_cfgs", {"train_cfgs": train_terminal_cfgs}),
            ("arguments", named),
        ]
        presets = [preset] if isinstance(preset, str) else preset
        resumed = None
        if resume:
            out = out or run_folder.latest_folder(resolve_config(own, file=config, presets=presets))
            if not (resumed := Path(out) / run_folder.CONFIG_FILE).exists():
                raise InputError(f"there is no run to resume in {out}")
        self.config = resolve_config(own, file=config, presets=presets, resumed=resumed)
        self.run_dir = Path(out or run_folder.new_folder_name(self.config))
        if not resume:
            run_folder.refuse_if_used(self.run_dir)

    def learn(self) -> tuple[float, float, float]:
        """Train, and give the latest episodes' mean return, cost (summed over constraints) and length."""
        with form_team(1 if torchrun_rank() else self.config.train_cfgs.parallel) as team:
            means = lead(self.config, team, self.run_dir, resume=self._resume) if team.leads else follow(team)
        return float(means[0]), float(means[1:-1].sum()), float(means[-1])

    def evaluate(self, num_episodes: int = 10) -> tuple[float, float, float]:
        """The same three figures for the deterministic policy that export would ship."""
        policy = load_trained(self.run_dir)
        env_id, options = policy.env_info.env_id, policy.env_options
        with make_env(env_id, min(num_episodes, suited_num_envs(env_id, options)), options) as env:
            episodes = run_episodes(env, policy.actor.act, num_episodes, random_stream(Purpose.EVALUATION))
        return float(episodes.returns.mean()), float(episodes.costs.sum(axis=1).mean()), float(episodes.lengths.mean())
