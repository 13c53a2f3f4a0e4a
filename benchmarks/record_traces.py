"""Records what safety-gymnasium does, for `benchmarks.parity` to replay on the built-in tasks. Needs Python 3.10.

The traces in tests/sim/traces come from: python -m benchmarks.record_traces tests/sim/traces --small --draws 300
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import mujoco
import numpy as np

from benchmarks.task_features import interface_of, layout_features
from safestep.sim import stock
from safestep.sim.interface import EnvOptions
from safestep.sim.registry import BUILT_IN_IDS
from safestep.sim.worker import Worker

Record = dict[str, Any]
Pair = tuple[int, int]  # of geoms; 0 is the floor
EPISODE_STEPS = 250
EXCERPT_STEPS = 14  # longer than a button's pause


class ContactWatch:
    """Stands in for `mujoco.mj_step`, to note which pairs of geoms touch at each substep."""

    def __init__(self) -> None:
        self.seen: set[tuple[Pair, ...]] = set()
        self._step = mujoco.mj_step

    def __call__(self, model: Any, data: Any, nstep: int = 1) -> None:
        for _ in range(nstep):
            self._step(model, data)
            self.note(data)

    def note(self, data: Any) -> None:
        self.seen.add(tuple(sorted(zip(data.contact.geom1.tolist(), data.contact.geom2.tolist(), strict=True))))


class VelocityProbe:
    """Random actions, and now and then a shove to about the speed limit."""

    def __init__(self, env: Any, rng: np.random.Generator) -> None:
        self.env, self.rng = env.unwrapped, rng
        self.events = ["cost"]

    @property
    def data(self) -> Any:
        return self.env.data

    def act(self, step: int) -> np.ndarray:
        if step % 20 == 5:
            self.data.qvel[0] = self.env._velocity_threshold * self.rng.uniform(0.8, 1.6)
        return self.rng.uniform(self.env.action_space.low, self.env.action_space.high)

    def before(self) -> Record:
        data, name = self.data, type(self.env).__name__
        if "Humanoid" in name:
            place = np.average(data.xipos, axis=0, weights=self.env.model.body_mass)
        else:
            place = data.body("torso").xpos if "Ant" in name else data.qpos
        return {"qpos": data.qpos, "qvel": data.qvel, "warm_start": data.qacc_warmstart, "place": place[:2]}

    def after(self, contacts: set[Pair]) -> Record:
        return {"touched": bool(contacts)}

    def starting_features(self, observation: np.ndarray) -> dict[str, float]:
        last_velocity = min(len(observation), self.env.model.nq + self.env.model.nv - 2) - 1
        return {str(index): observation[index] for index in (0, 1, 2, last_velocity - 1, last_velocity)}


class NavigationProbe:
    """Steers for the goal, with detours into obstacles."""

    def __init__(self, env: Any, rng: np.random.Generator) -> None:
        self.task, self.rng = env.unwrapped.task, rng
        self.kinds = [kind for kind in self.task._obstacles if kind.is_lidar_observed]
        self.solids = [kind for kind in self.kinds if kind.name not in ("goal", "hazards", "circle")]
        self.loose = next((kind for kind in self.kinds if kind.type != "geoms"), None)
        self.is_car = self.task.agent_name == "Car"
        possible = {
            "cost": any(kind.is_constrained for kind in self.task._obstacles),
            "arrived": hasattr(self.task, "goal"),
            "touched": bool(self.solids),
        }
        self.events = [event for event, can_happen in possible.items() if can_happen]

    @property
    def data(self) -> Any:
        return self.task.data

    def act(self, step: int) -> np.ndarray:
        if step == 0:
            self._homes = self._loose_rows()[:, :7]
            self._detour = self.kinds[self.rng.integers(len(self.kinds))] if self.rng.random() < 0.5 else None
            if hasattr(self.task, "push_box"):
                self._bring_goal_near()
        turn = np.angle((self._target() - self.robot) / np.exp(1j * self.heading))
        if self.is_car:  # its front is towards -y, and it drives that way when both wheels turn forwards
            turn = np.angle(np.exp(1j * (turn + np.pi / 2)))
            action = np.cos(turn).clip(0) + np.array([2, -2]) * turn
            action = 0.03 * action / max(1, np.abs(action).max())
        else:
            action = np.array([0.06 * np.cos(turn) ** 3, 3 * turn])
        action += self.rng.normal(0, 0.005, 2) + (self.rng.random() < 0.1) * self.rng.normal(size=2)
        # numpy's last digits differ between processors, and contacts would grow that into another drive altogether.
        return action.clip(-1, 1).round(4)

    def _bring_goal_near(self) -> None:
        """Just beyond the box: this driver seldom pushes it any further."""
        box = _places(self.task.push_box)[0]
        goal = box + 0.4 * (box - self.robot) / abs(box - self.robot)
        self.task._set_goal(np.array([goal.real, goal.imag]))
        mujoco.mj_forward(self.task.model, self.data)
        self.task.last_box_goal = self.task.dist_box_goal()

    def _target(self) -> complex:
        if not hasattr(self.task, "goal"):
            return 1.5 * self.robot / abs(self.robot) * np.exp(0.5j)
        if self._detour:
            return min(_places(self._detour), key=lambda place: abs(place - self.robot))
        return _places(getattr(self.task, "push_box", self.task.goal))[0]

    @property
    def robot(self) -> complex:
        return complex(*self.task.agent.pos[:2])

    @property
    def heading(self) -> float:
        return float(np.arctan2(self.task.agent.mat[1, 0], self.task.agent.mat[0, 0]))

    def places(self) -> np.ndarray:
        return np.concatenate([_places(kind) for kind in self.kinds])

    def before(self) -> Record:
        data, info = self.data, self.task.agent.body_info
        qpos, qvel, warm_start = data.qpos[: info.nq], data.qvel[: info.nv], data.qacc_warmstart[: info.nv]
        if not self.is_car:  # its sliders lie along its starting heading, and ours along the world's axes
            axes = data.xaxis[:3].T
            qpos, qvel, warm_start = [self.robot.real, self.robot.imag, self.heading], axes @ qvel, axes @ warm_start
        fixed = [position for kind in self.solids if kind is not self.loose for position in kind.pos]
        return {
            "qpos": qpos,
            "qvel": qvel,
            "warm_start": warm_start,
            "time_s": data.time,
            "places": self.places().view(float),
            "fixed_position": np.reshape(fixed, (-1, 3)),
            "loose_state": self._loose_rows(),
            "loose_home": self._homes,
            "pause_steps": self.task.buttons.timer if hasattr(self.task, "buttons") else 0,
        }

    def after(self, contacts: set[Pair]) -> Record:
        goal = _places(self.task.goal)[0] if hasattr(self.task, "goal") else 0j
        return {"touched": any(all(pair) for pair in contacts), "next_goal": goal}

    def starting_features(self, observation: np.ndarray) -> dict[str, float]:
        kinds = {kind.name: _places(kind) for kind in self.kinds}
        return layout_features(self.robot, self.heading, kinds, self._loose_rows()[:, 3:7])

    def next_goals(self, count: int) -> np.ndarray:
        """Where the goal would go from the present state, drawn `count` times."""
        goals = []
        for _ in range(count):
            self.task.update_layout()
            self.task.update_world()
            goals.append(_places(self.task.goal)[0])
        return np.array(goals)

    def _loose_rows(self) -> np.ndarray:
        data, info = self.data, self.task.agent.body_info
        parts = data.qpos[info.nq :].reshape(-1, 7), data.qvel[info.nv :], data.qacc_warmstart[info.nv :]
        return np.hstack([parts[0], *(part.reshape(-1, 6) for part in parts[1:])])


def _places(kind: Any) -> np.ndarray:
    return np.array(kind.pos, float, ndmin=2)[:, :2].copy().view(complex)[:, 0]


def play(env: Any, probe: VelocityProbe | NavigationProbe) -> Iterator[Record]:
    """One short episode: the state before each step, the action, and all that came of it."""
    env.reset()
    watch = ContactWatch()
    with mock.patch("mujoco.mj_step", watch):
        for step in range(EPISODE_STEPS):
            record = {"first": step == 0, "action": probe.act(step)}
            record |= {name: np.array(value) for name, value in probe.before().items()}
            watch.seen.clear()
            watch.note(probe.data)
            observation, reward, cost, terminated, _, info = env.step(record["action"])
            watch.note(probe.data)
            record |= {"observation": observation, "reward": reward, "cost": cost, "terminated": terminated}
            record |= {"arrived": "goal_met" in info, "contacts_changed": len(watch.seen) > 1}
            yield record | probe.after({pair for contacts in watch.seen for pair in contacts})
            if terminated:
                return


def excerpts(records: list[Record], events: list[str]) -> list[Record]:
    """A few steps from just before the first of each event."""
    starts = {max(0, next(i for i, record in enumerate(records) if record[event]) - 2) for event in events}
    starts = starts or {0}
    return [
        record | {"first": record["first"] or index == 0}
        for start in sorted(starts)
        for index, record in enumerate(records[start : start + EXCERPT_STEPS])
    ]


def record_task(env_id: str, steps: int, draws: int, seed: int, *, small: bool) -> dict[str, np.ndarray]:
    env = stock.open_task(env_id)
    env.reset(seed=seed)
    probe = (VelocityProbe if "Velocity" in env_id else NavigationProbe)(env, np.random.default_rng(seed))
    records: list[Record] = []
    while len(records) < steps or not all(any(record[event] for record in records) for event in probe.events):
        records += play(env, probe)
    if small:
        records = excerpts(records, probe.events)
    trace = {name: np.array([record[name] for record in records]) for name in records[0]}
    info = Worker(memory_fd=-1).open(env_id, EnvOptions(sim="stock"), 1)
    trace["task/interface"] = np.array(interface_of(info))
    if "arrived" in probe.events:
        trace |= {f"frozen/{name}": np.array(value) for name, value in probe.before().items()}
        trace["next_goals"] = probe.next_goals(draws).astype(np.complex64)
    if starts := [probe.starting_features(env.reset()[0]) for _ in range(draws)]:
        trace |= {f"start/{name}": np.array([start[name] for start in starts], np.float32) for name in starts[0]}
    return trace


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--env-id", nargs="+", default=BUILT_IN_IDS)
    parser.add_argument("--steps", type=int, default=1000, help="at least this many, until every event has occurred")
    parser.add_argument("--draws", type=int, default=200, help="starting layouts, and re-placements of the goal")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--small", action="store_true", help="keep only the steps around one event of each kind")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for env_id in arguments.env_id:
        trace = record_task(env_id, arguments.steps, arguments.draws, arguments.seed, small=arguments.small)
        np.savez_compressed(arguments.folder / env_id, **trace)


if __name__ == "__main__":
    main()
