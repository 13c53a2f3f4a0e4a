"""Compares a policy file with the torch actor it came from, on ordinary observations and on extreme ones."""

import copy
import math

import numpy as np
import torch

from safestep.runtime.errors import SafetyError
from safestep.runtime.manifest import Manifest
from safestep.runtime.policy import Policy
from safestep.train.shipped import ShippedActor, standardise

TOLERANCE = 1e-4  # of an action's range
_TIED_CHOICES = 0.002  # the share of observations on which rounding may tip a discrete choice


def action_errors(policy: Policy, actor: ShippedActor, observations: np.ndarray) -> np.ndarray:
    """For each observation, the worst action's error as a share of its range; 1 for a different discrete choice."""
    return _errors(policy.act_batch(observations), actor.act(observations), policy.manifest)


def check_parity(policy: Policy, actor: ShippedActor, observations: np.ndarray) -> float:
    """The fp32 file's error against torch, if it is no more than rounding explains."""
    errors = action_errors(policy, actor, observations)
    # Without a normaliser, large inputs can make float32 itself this inexact, in torch as much as in onnxruntime.
    exact = copy.deepcopy(actor).double().act(observations.astype(np.float64))
    rounding = _errors(actor.act(observations), exact, policy.manifest)
    statistic, least = (np.mean, _TIED_CHOICES) if policy.manifest.discrete else (np.max, TOLERANCE)
    error, allowed = statistic(errors), max(least, 4 * statistic(rounding))
    if not error <= allowed:
        raise SafetyError(f"the traced graph differs from the torch actor by {error:.2g}, where {allowed:g} is allowed")
    return float(error)


def extreme_observations(actor: ShippedActor, manifest: Manifest) -> np.ndarray:
    """Observations past each clip of the normaliser, and those that drive each output furthest up and down."""
    if math.isfinite(actor.clip):
        centre, reach, overshoot = actor.mean, actor.clip * actor.std, 1000
    else:
        low, high = torch.tensor([(channel.low, channel.high) for channel in manifest.observations]).T
        centre, reach, overshoot = (high + low) / 2, high - low, 2
    one_channel = torch.eye(len(centre))
    corners = torch.from_numpy(np.random.default_rng(0).choice([-1.0, 1.0], (256, len(centre)))).float()
    rows = [overshoot * corners, 2 * one_channel, -2 * one_channel, _strongest(actor, centre, reach)]
    return (centre + reach * torch.cat(rows)).numpy()


def _errors(actions: np.ndarray, expected: np.ndarray, manifest: Manifest) -> np.ndarray:
    difference = np.abs(actions - expected)
    if manifest.discrete:
        return np.sign(difference[:, 0])
    return (difference / [action.high - action.low or 1.0 for action in manifest.actions]).max(axis=1)


def _strongest(actor: ShippedActor, centre: torch.Tensor, reach: torch.Tensor) -> torch.Tensor:
    """Gradient ascent on each output and on its negative, in units of `reach`."""
    one_output = torch.eye(len(actor.network(centre)))
    goals = torch.cat([one_output, -one_output])
    rows = torch.full((len(goals), len(centre)), 0.05, requires_grad=True)  # at 0, a power has no gradient
    for _ in range(20):
        outputs = actor.network(standardise(centre + reach * rows, actor.mean, actor.std, actor.clip, actor.power))
        rows = (rows + 0.1 * torch.autograd.grad((goals * outputs).sum(), rows)[0].sign()).clamp(-1, 1)
    return rows.detach()
