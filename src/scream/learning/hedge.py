"""Hedge, in the log domain."""

import math
from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import dot, flushed
from scream._state import ByPrecision, Constant, Scalars, Scratch, scalars

FORGETTING = 0.999  # of the variance that sets a self-tuned rate
HOPELESS = ByPrecision(-400.0, -60.0)  # a score whose weight is taken for zero, before it turns subnormal


class Hedge(NamedTuple):
    prior: Constant
    scores: Array  # log(weights / prior), up to a constant
    weights: Array
    losses: Scratch  # the caller fills these before each update
    now: Scalars


def hedge(prior: Array) -> Hedge:
    prior = prior / prior.sum()
    return Hedge(prior, np.zeros_like(prior), prior.copy(), np.zeros_like(prior), scalars(variance=0.0, rate=0.0))


@kernel
def exponentiate(weights: Array, prior: Array, scores: Array) -> None:
    """weights = prior * exp(scores), normalised. Shifts the scores so that the largest is zero."""
    top = scores[0]
    for score in scores:
        top = max(top, score)
    total = 0.0
    for i in range(len(scores)):
        scores[i] -= top
        weights[i] = prior[i] * math.exp(scores[i]) if scores[i] > HOPELESS else 0.0
        total += weights[i]
    for i in range(len(scores)):
        weights[i] /= total


@kernel
def reweigh(meta: Hedge, rate: float, retain: float) -> None:
    """One round. `retain` is this rate over the last, which makes a falling rate apply to all past losses."""
    for i in range(len(meta.scores)):
        meta.scores[i] = retain * meta.scores[i] - rate * meta.losses[i]
    exponentiate(meta.weights, meta.prior, meta.scores)
    meta.now[0]["rate"] = rate


@kernel
def centre_losses(meta: Hedge) -> None:
    mean = dot(meta.weights, meta.losses)
    for i in range(len(meta.losses)):
        meta.losses[i] -= mean


@kernel
def reweigh_by_variance(meta: Hedge, boldness: float, caution: float, share: float, forgetting: float) -> None:
    """One round on centred losses, at the rate boldness / sqrt(recent variance + recent `caution`).

    No weight grows more than e-fold in a round, and `share` of the weight returns to the prior, so
    that a member that was bad for a million rounds comes back as fast as a new one.
    """
    now = meta.now[0]
    variance = forgetting * now["variance"] + caution
    for i in range(len(meta.losses)):
        variance += meta.weights[i] * meta.losses[i] ** 2
    now["variance"] = flushed(variance)
    if now["variance"] == 0.0:
        return
    rate = boldness / math.sqrt(variance)
    for i in range(len(meta.losses)):
        meta.losses[i] = max(meta.losses[i], -1.0 / rate)
    reweigh(meta, rate, 1.0)
    for i in range(len(meta.losses)):
        meta.weights[i] += share * (meta.prior[i] - meta.weights[i])
        meta.scores[i] = math.log(meta.weights[i] / meta.prior[i])
