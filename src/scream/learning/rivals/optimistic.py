"""The kernels of Sword and Sword++: extra-gradient members under optimistic Hedge."""

import math
from typing import NamedTuple

import numpy as np

from scream import _checks
from scream._checks import Array
from scream._compile import kernel
from scream._linalg import assign, dot, in_range
from scream._state import Constant, Scalars, Scratch, scalars
from scream.learning.hedge import Hedge, exponentiate, hedge
from scream.learning.pool import FINE, REFUSED, mix, settle
from scream.learning.projections import Region, project
from scream.learning.stream import Stream, gradient_at


class Optimistic(NamedTuple):
    """A member keeps an anchor, which descends the gradients, and plays one step further along a hint.

    A round writes only scratch until `conclude`, so a refusal on the way changes nothing.
    """

    domain: Region
    meta: Hedge
    step_sizes: Constant
    anchors: Array
    points: Array
    moves: Array
    totals: Array  # of each member's losses
    foreseen: Array  # each member's next loss, by the hint
    decision: Array
    next_anchors: Scratch
    proposals: Scratch
    gradient: Scratch
    hint: Scratch
    query: Scratch
    now: Scalars
    meta_rate: float  # the most that it may be
    correction: float  # the price of a member's squared move
    hinted: bool


def optimistic(
    domain: Region, start: Array, step_sizes: Array, meta_rate: float, correction: float, *, hinted: bool
) -> Optimistic:
    count, dim = len(step_sizes), len(start)
    _checks.affordable("the pool", count * dim, "Use fewer step sizes or a smaller decision")
    points = np.tile(start, (count, 1))
    return Optimistic(
        domain=domain,
        meta=hedge(np.ones(count)),
        step_sizes=step_sizes.copy(),
        anchors=points.copy(),
        points=points,
        moves=np.zeros(count),
        totals=np.zeros(count),
        foreseen=np.zeros(count),
        decision=start.copy(),
        next_anchors=np.zeros_like(points),
        proposals=np.zeros_like(points),
        gradient=np.zeros(dim),
        hint=np.zeros(dim),
        query=np.zeros(dim),
        now=scalars(rounds=0, surprise=0.0),
        meta_rate=meta_rate,
        correction=correction,
        hinted=hinted,
    )


@kernel
def learn(pool: Optimistic, gradient: Array) -> int:
    """Sword++: one gradient serves every member, and is the hint too."""
    if not in_range(gradient):
        return REFUSED
    for i in range(len(pool.points)):
        _step(pool.next_anchors[i], pool.anchors[i], pool.step_sizes[i], gradient)
    project(pool.domain, pool.next_anchors)
    for i in range(len(pool.points)):
        _step(pool.proposals[i], pool.next_anchors[i], pool.step_sizes[i], gradient)
    project(pool.domain, pool.proposals)
    conclude(pool, gradient, gradient)
    return FINE


@kernel
def learn_from_stream(pool: Optimistic, stream: Stream, t: int) -> int:
    """Sword: every member asks for gradients of its own."""
    gradient_at(stream, t, pool.decision, pool.gradient)
    fine = in_range(pool.gradient) and _descend(pool, stream, t, pool.points, pool.anchors, pool.next_anchors)
    if fine and pool.hinted:
        fine = _descend(pool, stream, t, pool.next_anchors, pool.next_anchors, pool.proposals)
        mix(pool.query, pool.meta.weights, pool.proposals)
        gradient_at(stream, t, pool.query, pool.hint)
    else:
        for i in range(len(pool.points)):
            assign(pool.proposals[i], pool.next_anchors[i])
        assign(pool.hint, pool.gradient)
    if not (fine and in_range(pool.hint)):
        return REFUSED
    conclude(pool, pool.gradient, pool.hint)
    return FINE


@kernel
def _descend(pool: Optimistic, stream: Stream, t: int, asked: Array, origins: Array, out: Array) -> bool:
    """Steps each row of `origins` down the gradient at that row of `asked`."""
    for i in range(len(out)):
        gradient_at(stream, t, asked[i], stream.gradient)
        if not in_range(stream.gradient):
            return False
        _step(out[i], origins[i], pool.step_sizes[i], stream.gradient)
    project(pool.domain, out)
    return True


@kernel
def _step(out: Array, origin: Array, step_size: float, gradient: Array) -> None:
    for j in range(len(out)):
        out[j] = origin[j] - step_size * gradient[j]


@kernel
def conclude(pool: Optimistic, gradient: Array, hint: Array) -> None:
    """Charges the members, moves them, and weighs them on their losses so far plus the next as foreseen."""
    now, meta = pool.now[0], pool.meta
    least, most = math.inf, -math.inf
    for i in range(len(pool.points)):
        loss = dot(gradient, pool.points[i]) + pool.correction * pool.moves[i] ** 2
        pool.totals[i] += loss
        least, most = min(least, loss - pool.foreseen[i]), max(most, loss - pool.foreseen[i])
        assign(pool.anchors[i], pool.next_anchors[i])
    now["surprise"] += ((most - least) / 2.0) ** 2  # what all members share does not move Hedge
    now["rounds"] += 1
    settle(pool.points, pool.proposals, pool.moves, 2.0)
    rate = pool.meta_rate
    if now["surprise"] > 0.0:
        rate = min(rate, math.sqrt(math.log(len(pool.points)) / now["surprise"]))
    for i in range(len(pool.points)):
        if pool.hinted:
            pool.foreseen[i] = dot(hint, pool.points[i]) + pool.correction * pool.moves[i] ** 2
        meta.scores[i] = -rate * (pool.totals[i] + pool.foreseen[i])
    exponentiate(meta.weights, meta.prior, meta.scores)
    mix(pool.decision, meta.weights, pool.points)
