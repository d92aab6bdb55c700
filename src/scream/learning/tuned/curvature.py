"""Newton's direction, with the gradients' second moment standing in for the Hessian, as in online Newton step."""

from typing import NamedTuple

import numpy as np

from scream._checks import MAX_ENTRIES, Array
from scream._compile import kernel
from scream._linalg import assign, flushed
from scream._state import Scalars, Scratch, scalars
from scream.learning.cholesky import factorise, solve
from scream.learning.hedge import FORGETTING
from scream.learning.tuned.gauge import Gauge, gauge, normalise

BLOCK = 32  # entries are coupled within blocks of this many, so a round stays linear in the dimension
REFRESH = 16  # rounds between factorisations, which then cost no more than the rounds do
RIDGE = 1.0  # one gradient's worth in every direction, so that a direction never seen is not taken for flat


class Curvature(NamedTuple):
    moment: Array  # (dim, block): row j holds entry j's products with the entries of its block
    factor: Array  # of each block of the moment, as it was when last refreshed
    direction: Scratch
    meter: Gauge
    now: Scalars


def curvature(dim: int) -> Curvature:
    shape = (dim, min(dim, BLOCK, MAX_ENTRIES // dim))
    return Curvature(np.zeros(shape), np.zeros(shape), np.zeros(dim), gauge(), scalars(age=0))


@kernel
def whiten(model: Curvature, gradient: Array, tuning: bool) -> None:
    """Sets `direction` from a gradient, both of about unit size. The model takes it in only while `tuning`."""
    dim, width = model.moment.shape
    now = model.now[0]
    assign(model.direction, gradient)
    for block in range((dim + width - 1) // width):
        first, stop = block * width, min(block * width + width, dim)
        moment, factor, part = model.moment[first:stop], model.factor[first:stop], gradient[first:stop]
        for j in range(len(part) if tuning else 0):
            row, entry = moment[j], part[j]
            for k in range(len(part)):
                row[k] = flushed(FORGETTING * row[k] + entry * part[k])
        if now["age"] == 0:
            factorise(factor, moment, RIDGE)
        solve(factor, model.direction[first:stop])
    now["age"] = (now["age"] + 1) % REFRESH
    normalise(model.meter, model.direction, tuning)
