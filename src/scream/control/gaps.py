"""The disturbance during a gap in the readings: a guess while it lasts, and what the next reading shows of it.

While gaps are rare, the guess is the policy's forecast. Where they are common, a forecaster would be fed mostly its own
guesses, and could run away. The guess then rests on readings alone.
"""

import math
from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import assign, flushed
from scream._sparse import Sparse, multiply, sparse
from scream._state import Constant, Scalars, scalars
from scream.models.estimation import scaled_inverse
from scream.models.model import Model
from scream.models.plant import sensors
from scream.models.riccati import gramian

LONGEST = 32  # steps: a longer gap is taken to gather a disturbance at the pace that it had by then
MEMORY = 0.98  # of the correlation between one reading's disturbance and the next's, and of the share of lost steps
RARE = 0.3  # that share


class Bridge(NamedTuple):
    recover: Sparse  # from a correction of the uncertain states to the disturbance with the most alike sequel
    spans: Constant  # (gap): how many steps' worth of a steady disturbance that correction holds
    expected: Array  # the policy's forecast of the next disturbance
    channels: Scalars
    now: Scalars


def bridge(model: Model) -> Bridge:
    plant, kept = model.plant, model.uncertain
    A, C = plant.A[np.ix_(kept, kept)], sensors(plant)[:, kept]
    kick, spread = (model.filter.L @ model.channels[1])[kept], np.diag(model.spread)
    seen = C * (model.scales if plant.C is None else 1 / np.sqrt(spread))[:, None]
    sequel = kick.T @ gramian(A, seen.T @ seen, 2 * LONGEST) if len(kept) else kick.T
    recover, gathered, spans = scaled_inverse(sequel @ kick) @ sequel, kick, []
    for _ in range(LONGEST):
        spans.append(np.trace(recover @ gathered))
        gathered = A @ gathered + kick
    channels = scalars(last=0.0, power=0.0, lagged=0.0).repeat(len(recover))
    return Bridge(
        sparse(recover),
        np.maximum(np.array(spans) / (spans[0] or 1.0), 1.0),
        np.zeros(len(recover)),
        channels,
        scalars(gap=0, usual=1, lost=RARE),
    )


@kernel
def gathered(span: Bridge, correction: Array, d: Array) -> None:
    """Sets `d` to the steady disturbance that the filter's correction stands for."""
    gap, last = span.now[0]["gap"], len(span.spans) - 1
    steps = span.spans[min(gap, last)] + max(gap - last, 0) * max(span.spans[last] - span.spans[last - 1], 0.0)
    multiply(d, span.recover, correction)
    for c in range(len(d)):
        d[c] /= steps


@kernel
def count(span: Bridge, lost: bool) -> bool:
    """Whether a reading is evidence. One that ends a rare gap is not: the guesses are better than its mean."""
    now = span.now[0]
    now["lost"] = flushed(MEMORY * now["lost"] + (1.0 - MEMORY) * lost)
    return bool(now["gap"] == 0 or now["lost"] >= RARE)


@kernel
def note(span: Bridge, d: Array) -> None:
    """Takes a disturbance that the readings showed."""
    for c in range(len(d)):
        channel = span.channels[c]
        channel["power"] = flushed(MEMORY * channel["power"] + 0.5 * (d[c] ** 2 + channel["last"] ** 2))
        channel["lagged"], channel["last"] = flushed(MEMORY * channel["lagged"] + d[c] * channel["last"]), d[c]
    span.now[0]["usual"] = span.now[0]["gap"] + 1


@kernel
def guess(span: Bridge, d: Array) -> None:
    """The forecast; or the last disturbance, faded as a smooth signal's correlation is: with the square of the time."""
    if span.now[0]["lost"] < RARE:
        assign(d, span.expected)
        return
    time = span.now[0]["gap"] / span.now[0]["usual"]
    for c in range(len(d)):
        channel, d[c] = span.channels[c], 0.0
        if channel["lagged"] > 0.0:
            d[c] = flushed(
                channel["last"] * math.exp(time * time * min(math.log(channel["lagged"] / channel["power"]), 0.0))
            )
