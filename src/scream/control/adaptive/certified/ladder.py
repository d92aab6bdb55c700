"""Projected gradient descents on a disturbance-action policy, with a ladder of step sizes (Lemma 3)."""

import math
from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import add_scaled, dot, flushed
from scream._state import Constant, Scalars, Scratch, scalars

RUNGS = 20  # the theorem covers 4 ** (RUNGS - 2) steps


class Ladder(NamedTuple):
    """The last three arrays are the sums that the bound is made of. Learning does not read them."""

    rates: Constant  # mu
    policies: Array  # (rung, input, feature)
    direction: Scratch  # half of one row of the gradient, over the root of the peak
    now: Scalars  # the peak is Phi
    radius: float  # R
    gradients: Array  # Gamma
    lateness: Array  # Lambda
    reach: Array  # rho


def ladder(rungs: int, inputs: int, features: int, radius: float) -> Ladder:
    rates, policies = 0.5 ** np.arange(1, rungs + 1), np.zeros((rungs, inputs, features))
    return Ladder(
        np.asarray(rates, float), policies, np.zeros(features), scalars(peak=0.0), radius, *np.zeros((3, rungs))
    )


@kernel
def descend(rungs: Ladder, features: Array, pull: Array, offsets: Array, losses: Array) -> None:
    """One step on F(M) = |M features|^2 + 2 <pull, M>. `offsets` and `losses` are what each rung played and paid."""
    unit, direction = math.sqrt(rungs.now[0]["peak"]), rungs.direction
    for i in range(len(rungs.rates) if unit > 0.0 else 0):
        policy, rate, held, size = rungs.policies[i], rungs.rates[i], 0.0, 0.0
        for k in range(len(policy)):
            held += offsets[i, k] ** 2 + 2.0 * dot(pull[k], policy[k])
            for j in range(len(direction)):
                direction[j] = (offsets[i, k] * features[j] + pull[k, j]) / unit
            rungs.gradients[i] += 2.0 * rate * dot(direction, direction)
            add_scaled(policy[k], -2.0 * rate / unit, direction)
            size += dot(policy[k], policy[k])
        rungs.lateness[i] += losses[i] - held
        size = math.sqrt(size)
        if size > rungs.radius:
            scale(policy.ravel(), rungs.radius / size)
        rungs.reach[i] = max(rungs.reach[i], min(size, rungs.radius))


@kernel
def raise_peak(rungs: Ladder, energy: float, learning: bool) -> None:
    """Steps are rate / peak. Shrinking the policies as the steps shrink keeps the radius out of the static bound."""
    now = rungs.now[0]
    if flushed(energy) > now["peak"]:
        if learning:
            scale(rungs.policies.ravel(), now["peak"] / energy)
        now["peak"] = energy


@kernel
def scale(values: Array, factor: float) -> None:
    for i in range(len(values)):
        values[i] *= factor
