"""Films one episode of a policy file, with its cost written on each frame."""

from pathlib import Path

import imageio.v2 as imageio
import numpy as np
from PIL import Image, ImageDraw
from tqdm import tqdm

from safestep.runtime.errors import InputError
from safestep.runtime.manifest import Manifest
from safestep.runtime.policy import Policy
from safestep.sim.interface import BatchEnv

_FRAME_PERIOD_S = 0.04


def record_video(path: Path, policy: Policy, env: BatchEnv, rng: np.random.Generator) -> None:
    """`env` holds one environment. The video plays in real time."""
    if path.suffix.lower() != ".mp4":
        raise InputError(f"--video must name a file that ends in .mp4, not {path}")
    manifest = policy.manifest
    stride = max(1, round(_FRAME_PERIOD_S / manifest.control_period_s))
    observation, total_reward, costs = env.reset(rng), 0.0, np.zeros(len(manifest.constraints))
    path.parent.mkdir(parents=True, exist_ok=True)
    with imageio.get_writer(path, fps=1 / (stride * manifest.control_period_s), macro_block_size=2) as video:
        for index in tqdm(range(env.info.horizon_steps), "video", unit=" steps", disable=None):
            if index % stride == 0:
                video.append_data(_captioned(env.render(), manifest, index, total_reward, costs))
            step = env.step(policy.act_batch(observation))
            observation, total_reward, costs = step.observation, total_reward + step.reward[0], costs + step.cost[0]
            if step.terminated[0] or step.truncated[0]:
                break


def _captioned(frame: np.ndarray, manifest: Manifest, steps: int, total_reward: float, costs: np.ndarray) -> np.ndarray:
    lines = [(f"{steps * manifest.control_period_s:.1f} s   return {total_reward:.1f}", "white")]
    for cost, constraint in zip(costs, manifest.constraints, strict=True):
        colour = "tomato" if cost > constraint.limit else "white"
        lines.append((f"{constraint.name} {cost:.4g} of {constraint.limit:g}", colour))
    draw = ImageDraw.Draw(image := Image.fromarray(frame))
    for row, (text, colour) in enumerate(lines):
        draw.text((8, 6 + 20 * row), text, colour, font_size=16, stroke_width=2, stroke_fill="black")
    return np.asarray(image)
