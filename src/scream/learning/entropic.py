"""Algorithm 1's round with the entropic regulariser, on a simplex."""

import math
from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import TINY, in_range
from scream.learning.descents import DOUBLING, Descents, adopt, begin, check
from scream.learning.hedge import exponentiate
from scream.learning.pool import REFUSED
from scream.learning.projections import rescale_above_floor


class Entropic(NamedTuple):
    pool: Descents
    logs: Array  # of the members' points, up to a constant: an entry that underflows can still come back


def entropic(pool: Descents) -> Entropic:
    return Entropic(pool, np.log(pool.points))


@kernel
def learn(state: Entropic, gradient: Array) -> int:
    pool = state.pool
    if not in_range(gradient):
        return REFUSED
    scale = begin(pool, gradient)
    if scale > 0.0:
        for i in range(len(pool.points)):
            logs, proposal = state.logs[i], pool.proposals[i]
            for j in range(len(logs)):
                logs[j] -= scale * pool.step_sizes[i] * pool.summed[j]
                proposal[j] = 1.0
            exponentiate(proposal, proposal, logs)
            if pool.domain.floor > 0.0:
                rescale_above_floor(proposal, pool.domain.floor)
                _take_logs(logs, proposal)
        adopt(pool, scale)
    elif pool.schedule == DOUBLING and pool.now[0]["rounds"] % pool.episode == 0:  # a restart
        for i in range(len(pool.points)):
            _take_logs(state.logs[i], pool.points[i])
    return check(pool, gradient)


@kernel
def _take_logs(logs: Array, point: Array) -> None:
    for j in range(len(logs)):
        logs[j] = math.log(point[j] if point[j] > 0.0 else TINY)
