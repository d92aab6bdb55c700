"""Hedge at the rate 1 / Delta, where Delta is the most that the mixture has paid beyond the mix losses (Lemma 4)."""

import math
from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import flushed
from scream._state import Constant, Scalars, scalars
from scream.learning.hedge import HOPELESS

_STEEPEST = 1e30  # of one round's fall in a log-weight, which must stay finite


class Weights(NamedTuple):
    prior: Constant
    logs: Array  # of the weights, so that one that rounds to zero can still come back
    values: Array
    now: Scalars  # the gap is the sum of the deltas, and the widest that it has been is Delta


def weights(prior: Array) -> Weights:
    return Weights(prior, np.log(prior), prior.copy(), scalars(gap=0.0, widest=0.0))


@kernel
def reweigh(hedge: Weights, losses: Array, paid: float) -> None:
    """One round, in which the experts had `losses` and their mixture `paid`."""
    now, logs, mix_loss = hedge.now[0], hedge.logs, losses[0]
    widest = now["widest"]
    for i in range(len(logs)):
        mix_loss = min(mix_loss, losses[i])
    if widest > 0.0:
        for i in range(len(logs)):
            logs[i] -= min((losses[i] - mix_loss) / widest, _STEEPEST)
        mix_loss -= widest * _normalise(logs)
    now["gap"] += paid - mix_loss
    if flushed(now["gap"]) > widest:  # as the rate falls, the same share of the weight returns to the prior
        now["widest"], kept = now["gap"], widest / now["gap"]
        returned = (now["gap"] - widest) / now["gap"]
        for i in range(len(logs)):
            logs[i] = math.log(kept * _exp(logs[i]) + returned * hedge.prior[i])
    for i in range(len(logs)):
        hedge.values[i] = _exp(logs[i])


@kernel
def _normalise(logs: Array) -> float:
    """Makes the weights sum to 1, and returns the log of what they summed to."""
    top, total = logs[0], 0.0
    for i in range(len(logs)):
        top = max(top, logs[i])
    for i in range(len(logs)):
        total += _exp(logs[i] - top)
    excess = math.log(total)
    for i in range(len(logs)):
        logs[i] = (logs[i] - top) - excess
    return float(top + excess)


@kernel
def _exp(value: float) -> float:
    return math.exp(value) if value > HOPELESS else 0.0
