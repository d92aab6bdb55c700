"""The kernel of Algorithm 1: descent learners under Hedge. A pool of one is plain descent."""

import math
from typing import NamedTuple

import numpy as np

from scream import _checks
from scream._checks import Array
from scream._compile import kernel
from scream._linalg import assign, clear, in_range
from scream._state import Constant, Scalars, Scratch
from scream.learning.hedge import Hedge, hedge, reweigh
from scream.learning.pool import REFUSED, Members, Promises, charge, check_promises, clock, mix, promises, settle
from scream.learning.projections import Region, project

CONSTANT, ANYTIME, DOUBLING = range(3)
MOST_DOUBLINGS = 62  # that a count of rounds has room for


class Descents(NamedTuple):
    domain: Region
    meta: Hedge
    promised: Promises
    step_sizes: Constant
    points: Array  # one row a member
    proposals: Scratch  # where the members go next
    moves: Array  # how far each member last moved
    decision: Array
    summed: Array  # the gradients of this episode
    now: Scalars
    schedule: int
    meta_rate: float
    switching_weight: float
    norm: float  # the order of the norm in which moves are measured
    episode: int


def descents(
    domain: Region,
    start: Array,
    step_sizes: Array,
    *,
    meta_rate: float = 0.0,
    switching_weight: float = 0.0,
    schedule: int = CONSTANT,
    norm: float = 2.0,
    episode: int = 1,
    horizon: int | None = None,
    gradient_bound: float | None = None,
) -> Descents:
    _checks.affordable("the pool", len(step_sizes) * len(start), "Use fewer step sizes or a smaller decision")
    index = np.arange(1.0, len(step_sizes) + 1)
    points = np.tile(start, (len(step_sizes), 1))
    return Descents(
        domain=domain,
        meta=hedge(1 / (index * index + index)),
        promised=promises(horizon, gradient_bound, norm),
        step_sizes=step_sizes.copy(),
        points=points,
        proposals=points.copy(),
        moves=np.zeros(len(step_sizes)),
        decision=start.copy(),
        summed=np.zeros_like(start),
        now=clock(),
        schedule=schedule,
        meta_rate=meta_rate,
        switching_weight=switching_weight,
        norm=norm,
        episode=episode,
    )


def members(pool: Descents) -> Members:
    return Members(pool.decision, pool.meta.weights, pool.points, pool.now)


@kernel
def learn(pool: Descents, gradient: Array) -> int:
    """One round, with the Euclidean regulariser."""
    if not in_range(gradient):
        return REFUSED
    scale = begin(pool, gradient)
    if scale > 0.0:
        for i in range(len(pool.points)):
            step = scale * pool.step_sizes[i]
            for j in range(len(pool.summed)):
                pool.proposals[i, j] = pool.points[i, j] - step * pool.summed[j]
        project(pool.domain, pool.proposals)
        adopt(pool, scale)
    return check(pool, gradient)


@kernel
def check(pool: Descents, gradient: Array) -> int:
    return check_promises(pool.promised, pool.now, gradient)


@kernel
def begin(pool: Descents, gradient: Array) -> float:
    """Counts the round. Returns the schedule's factor on the step sizes and the meta rate, or 0 if no step is due."""
    now = pool.now[0]
    first = pool.episode == 1 or now["rounds"] % pool.episode == 0
    for j in range(len(pool.summed)):
        pool.summed[j] = gradient[j] if first else pool.summed[j] + gradient[j]
    now["rounds"] += 1
    if pool.episode > 1 and now["rounds"] % pool.episode != 0:
        return 0.0
    if pool.schedule == CONSTANT:
        return 1.0
    updates = now["rounds"] // pool.episode
    if pool.schedule == ANYTIME:
        return 1.0 / math.sqrt(updates)
    epoch = 1  # it takes the updates from this one to the one before its double
    for _ in range(MOST_DOUBLINGS):
        if 2 * epoch > updates:
            break
        epoch *= 2
    if updates < 2 * epoch - 1:
        return 1.0 / math.sqrt(epoch)
    _restart(pool)
    return 0.0


@kernel
def _restart(pool: Descents) -> None:
    """Begins afresh from the decision now held, so that a restart costs no move."""
    for i in range(len(pool.points)):
        assign(pool.points[i], pool.decision)
    clear(pool.moves)
    clear(pool.meta.scores)
    assign(pool.meta.weights, pool.meta.prior)


@kernel
def adopt(pool: Descents, scale: float) -> None:
    """Reweighs the members on the surrogate loss (7), moves them to their proposals, and mixes them."""
    if len(pool.points) == 1:
        assign(pool.points[0], pool.proposals[0])
        assign(pool.decision, pool.proposals[0])
        return
    charge(pool.meta.losses, pool.summed, pool.points, pool.switching_weight, pool.moves)
    if pool.schedule == ANYTIME:
        updates = pool.now[0]["rounds"] // pool.episode
        reweigh(pool.meta, pool.meta_rate / math.sqrt(updates), math.sqrt((updates - 1) / updates))
    else:
        reweigh(pool.meta, scale * pool.meta_rate, 1.0)
    settle(pool.points, pool.proposals, pool.moves, pool.norm)
    mix(pool.decision, pool.meta.weights, pool.points)
