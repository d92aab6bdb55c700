"""AutoScream's round: three families of members, under a Hedge whose memory grows with its age."""

import math
from typing import NamedTuple

import numpy as np

from scream import _checks
from scream._checks import Array
from scream._compile import kernel
from scream._linalg import add_scaled, assign, clear, dot, flushed, in_range
from scream._state import Constant, Scalars, Scratch, scalars
from scream.learning.ageing import Ageing, ageing, reweigh_with_age
from scream.learning.hedge import centre_losses
from scream.learning.pool import FINE, REFUSED, charge, mix, settle
from scream.learning.projections import Region, project
from scream.learning.tuned.calm import Calm, calm, is_calm
from scream.learning.tuned.curvature import Curvature, curvature, whiten
from scream.learning.tuned.gauge import Gauge, gauge, mean_square, normalise
from scream.learning.tuned.optimism import Forecast, forecast, foresee

# A member's step is the diameter, halved so many times.
DESCENT_HALVINGS = (20, 16, 13, 11, 9, 8, 7, 6, 5, 4, 3, 2, 0)  # sparse at the ends, where neighbours differ little
NEWTON_HALVINGS = (11, 9, 7, 5)
OPTIMISTIC_HALVINGS = (4, 2, 1, 0)
NEWTON_TRUST = 0.2  # on the prior: Newton's direction magnifies noise until the curvature is known
TETHER = 0.01  # of the way to the mixture, so that a slow member need not cross the domain alone after a jump
TETHERED = (20, 13, 9, 7, 5, 3)  # the other descent members keep their own course
SWITCHING_CAUTION = 4.0  # how heavily the move that reweighing itself causes counts against Hedge's rate


class Walkers(NamedTuple):
    """Members that each follow a smoothed direction."""

    lengths: Constant
    smoothing: Constant
    tethers: Constant
    momenta: Array


class SelfTuned(NamedTuple):
    domain: Region
    hedge: Ageing
    meter: Gauge
    watch: Calm
    descent: Walkers
    newton: Walkers
    curvature: Curvature
    optimistic_lengths: Constant
    forecast: Forecast
    points: Array  # the descent members, then Newton's, then the optimistic ones
    proposals: Scratch
    moves: Array
    decision: Array
    gradient: Scratch  # this round's, at about unit size
    drift: Scratch
    now: Scalars
    switching_weight: float


def self_tuned(domain: Region, diameter: float, start: Array, switching_weight: float) -> SelfTuned:
    dim, families = len(start), (DESCENT_HALVINGS, NEWTON_HALVINGS, OPTIMISTIC_HALVINGS)
    descent, newton, optimistic = (np.array(halvings, float) for halvings in families)
    # Long steps cost the most when they are wrong, so they start with the least weight.
    prior = np.concatenate([1 + descent, NEWTON_TRUST * (1 + newton), 1 + optimistic])
    _checks.affordable("the pool", len(prior) * dim, "Use a smaller decision")

    def walkers(halvings: Array, tethers: Array) -> Walkers:
        return Walkers(diameter * 2**-halvings, 2 ** (-halvings / 2), tethers, np.zeros((len(halvings), dim)))

    points = np.tile(start, (len(prior), 1))
    return SelfTuned(
        domain=domain,
        hedge=ageing(prior),
        meter=gauge(),
        watch=calm(dim),
        descent=walkers(descent, np.where(np.isin(descent, TETHERED), TETHER, 0.0)),
        newton=walkers(newton, np.full(len(newton), TETHER)),
        curvature=curvature(dim),
        optimistic_lengths=diameter * 2**-optimistic,
        forecast=forecast(dim),
        points=points,
        proposals=points.copy(),
        moves=np.zeros(len(prior)),
        decision=start.copy(),
        gradient=np.zeros(dim),
        drift=np.zeros(dim),
        now=scalars(rounds=0),
        switching_weight=switching_weight,
    )


@kernel
def learn(pool: SelfTuned, gradient: Array) -> int:
    if not in_range(gradient):
        return REFUSED
    propose(pool, gradient)
    project(pool.domain, pool.proposals)
    adopt(pool)
    return FINE


@kernel
def propose(pool: SelfTuned, gradient: Array) -> None:
    """Reweighs the members, and takes their steps short of the projection."""
    pool.now[0]["rounds"] += 1
    assign(pool.gradient, gradient)
    tuning = not is_calm(pool.watch, gradient, mean_square(pool.meter), pool.decision)
    size = normalise(pool.meter, pool.gradient, tuning)
    if not tuning:
        _gather(pool)
    elif size > 0.0:
        _reweigh(pool, pool.switching_weight / size)
    whiten(pool.curvature, pool.gradient, tuning)
    foresee(pool.forecast, pool.gradient)

    newton = len(pool.descent.lengths)
    optimistic = newton + len(pool.newton.lengths)
    _walk(pool.descent, pool.gradient, pool.decision, pool.points, pool.proposals)
    _walk(pool.newton, pool.curvature.direction, pool.decision, pool.points[newton:], pool.proposals[newton:])
    for i in range(len(pool.optimistic_lengths)):
        assign(pool.proposals[optimistic + i], pool.decision)
        add_scaled(pool.proposals[optimistic + i], -pool.optimistic_lengths[i], pool.forecast.hint)


@kernel
def adopt(pool: SelfTuned) -> None:
    settle(pool.points, pool.proposals, pool.moves, 2.0)
    mix(pool.decision, pool.hedge.meta.weights, pool.points)


@kernel
def _walk(family: Walkers, direction: Array, decision: Array, points: Array, proposals: Array) -> None:
    """Noise in a direction would be paid for as movement, so a member smooths it, the more the shorter its step."""
    for i in range(len(family.lengths)):
        momentum, point, proposal = family.momenta[i], points[i], proposals[i]
        step, smoothing, tether = family.lengths[i], family.smoothing[i], family.tethers[i]
        for j in range(len(direction)):
            momentum[j] = flushed(momentum[j] + smoothing * (direction[j] - momentum[j]))
            proposal[j] = point[j] - step * momentum[j] + tether * (decision[j] - point[j])


@kernel
def _gather(pool: SelfTuned) -> None:
    """Draws every member toward the mixture, which stays put. Reweighing members that lie far apart is a long step."""
    for j in range(len(pool.decision)):
        for i in range(len(pool.points)):
            pool.points[i, j] += TETHER * (pool.decision[j] - pool.points[i, j])
        for i in range(len(pool.descent.lengths)):
            pool.descent.momenta[i, j] *= 1.0 - TETHER  # a slow member would push on for thousands of rounds


@kernel
def _reweigh(pool: SelfTuned, switching_weight: float) -> None:
    """Reweighing at rate r moves the decision by about r * |drift|, and that move is charged too."""
    meta = pool.hedge.meta
    charge(meta.losses, pool.gradient, pool.points, switching_weight, pool.moves)
    centre_losses(meta)
    clear(pool.drift)
    for i in range(len(pool.points)):
        add_scaled(pool.drift, meta.weights[i] * meta.losses[i], pool.points[i])  # these factors sum to zero
    reweigh_with_age(pool.hedge, SWITCHING_CAUTION * switching_weight * math.sqrt(dot(pool.drift, pool.drift)))
