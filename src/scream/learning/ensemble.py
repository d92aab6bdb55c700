"""One round of a pool of descent learners under Hedge: the kernel of Algorithm 1 and its relatives."""

import math
from typing import NamedTuple

import numpy as np

from scream import _checks
from scream._checks import Array
from scream._compile import kernel
from scream._linalg import add_rows, assign, clear, distance, dot, flushed, in_range
from scream._state import Constant, Scalars, Scratch, scalars
from scream.errors import warn
from scream.learning.hedge import (
    FORGETTING,
    Hedge,
    centre_losses,
    exponentiate,
    hedge,
    reweigh,
    reweigh_self_tuned,
)
from scream.learning.projections import Region, project, rescale_above_floor

CONSTANT, ANYTIME, SELF_TUNED = range(3)
FINE, REFUSED, OFF_ASSUMPTIONS = range(3)

# Of the self-tuned schedule; docs/self-tuning.md gives the reasons.
SHARE = 1e-4
SWITCHING_CAUTION = 4.0
TETHER = 0.01


class Ensemble(NamedTuple):
    domain: Region
    meta: Hedge
    step_sizes: Constant
    points: Array  # one row a member
    proposals: Scratch  # where the members go next
    traces: Array  # a member's own state: log-probabilities if entropic, smoothed gradients if self-tuned
    moves: Array  # how far each member last moved
    decision: Array
    summed: Array  # the gradients of this episode
    now: Scalars
    schedule: int
    entropic: bool
    meta_rate: float
    switching_weight: float
    episode: int
    horizon: float
    gradient_bound: float


def ensemble(
    domain: Region,
    start: Array,
    step_sizes: Array,
    *,
    meta_rate: float = 0.0,
    switching_weight: float = 0.0,
    schedule: int = CONSTANT,
    entropic: bool = False,
    episode: int = 1,
    horizon: int | None = None,
    gradient_bound: float | None = None,
) -> Ensemble:
    members = len(step_sizes)
    _checks.affordable("the pool", members * len(start), "Use fewer step sizes or a smaller decision")
    index = np.arange(1.0, members + 1)
    prior = np.ones(members) if schedule == SELF_TUNED else 1 / (index * index + index)
    points = np.tile(start, (members, 1))
    traced = entropic or schedule == SELF_TUNED
    traces = np.log(points) if entropic else np.zeros((members if traced else 0, len(start)))
    now = scalars(rounds=0, large_gradient_at=0, gradient_energy=0.0, gradient_count=0.0)
    return Ensemble(
        domain=domain,
        meta=hedge(prior),
        step_sizes=step_sizes.copy(),
        points=points,
        proposals=points.copy(),
        traces=traces,
        moves=np.zeros(members),
        decision=start.copy(),
        summed=np.zeros_like(start),
        now=now,
        schedule=schedule,
        entropic=entropic,
        meta_rate=meta_rate,
        switching_weight=switching_weight,
        episode=episode,
        horizon=float(horizon or math.inf),
        gradient_bound=gradient_bound or math.inf,
    )


@kernel
def learn(pool: Ensemble, gradient: Array) -> int:
    """Takes one round."""
    if not in_range(gradient):
        return REFUSED
    if propose(pool, gradient):
        if not pool.entropic:
            project(pool.domain, pool.proposals)
        adopt(pool)
    return check_assumptions(pool, gradient)


@kernel
def propose(pool: Ensemble, gradient: Array) -> bool:
    """Counts the round. If it ends an episode, takes every member's step, short of the projection."""
    now = pool.now[0]
    first = now["rounds"] % pool.episode == 0
    for j in range(len(pool.summed)):
        pool.summed[j] = gradient[j] if first else pool.summed[j] + gradient[j]
    now["rounds"] += 1
    if now["rounds"] % pool.episode != 0:
        return False
    decay = 1.0 / math.sqrt(now["rounds"] // pool.episode) if pool.schedule == ANYTIME else 1.0
    if pool.schedule == SELF_TUNED:
        _propose_self_tuned(pool)
    elif pool.entropic:
        _propose_entropic(pool, decay)
    else:
        for i in range(len(pool.points)):
            step = decay * pool.step_sizes[i]
            for j in range(len(pool.summed)):
                pool.proposals[i, j] = pool.points[i, j] - step * pool.summed[j]
    return True


@kernel
def _propose_entropic(pool: Ensemble, decay: float) -> None:
    floor = pool.domain.anchor[0]
    for i in range(len(pool.points)):
        logs, proposal = pool.traces[i], pool.proposals[i]
        for j in range(len(logs)):
            logs[j] -= decay * pool.step_sizes[i] * pool.summed[j]
            proposal[j] = 1.0
        exponentiate(proposal, proposal, logs)
        if floor > 0.0:
            rescale_above_floor(proposal, floor)
            for j in range(len(logs)):
                logs[j] = math.log(proposal[j])


@kernel
def _propose_self_tuned(pool: Ensemble) -> None:
    """Steps are lengths here: the gradient is divided by its running size."""
    now, gradient = pool.now[0], pool.summed
    energy = dot(gradient, gradient)
    if energy > 0.0:  # silence says nothing of the gradients' size
        if now["gradient_count"] > 30.0:  # nor does one wild value, so the size grows by stages
            energy = min(energy, 1e3 * now["gradient_energy"] / now["gradient_count"])
        now["gradient_energy"] = FORGETTING * now["gradient_energy"] + energy
        now["gradient_count"] = FORGETTING * now["gradient_count"] + 1.0
        shrink = math.sqrt(energy / dot(gradient, gradient))
        for j in range(len(gradient)):
            gradient[j] *= shrink
    size = math.sqrt(now["gradient_energy"] / now["gradient_count"]) if now["gradient_count"] > 0.0 else 1.0
    for i in range(len(pool.points)):
        smoothing = math.sqrt(pool.step_sizes[i] / pool.step_sizes[-1])
        step, tether = pool.step_sizes[i] / size, TETHER * (i % 2)
        trace, point, proposal = pool.traces[i], pool.points[i], pool.proposals[i]
        for j in range(len(gradient)):
            trace[j] = flushed(trace[j] + smoothing * (gradient[j] - trace[j]))
            proposal[j] = point[j] - step * trace[j] + tether * (pool.decision[j] - point[j])


@kernel
def adopt(pool: Ensemble) -> None:
    """Reweighs the members on the surrogate loss (7), moves them to their proposals, and mixes them."""
    meta = pool.meta
    if len(pool.points) > 1:
        for i in range(len(pool.points)):
            meta.losses[i] = dot(pool.summed, pool.points[i]) + pool.switching_weight * pool.moves[i]
        _reweigh(pool)
    for i in range(len(pool.points)):
        point, proposal = pool.points[i], pool.proposals[i]
        if pool.entropic:
            pool.moves[i] = 0.0
            for j in range(len(point)):
                pool.moves[i] += abs(proposal[j] - point[j])
        else:
            pool.moves[i] = distance(proposal, point)
        assign(point, proposal)
    clear(pool.decision)
    add_rows(pool.decision, 1.0, meta.weights, pool.points)


@kernel
def _reweigh(pool: Ensemble) -> None:
    meta = pool.meta
    if pool.schedule == CONSTANT:
        reweigh(meta, pool.meta_rate, 1.0)
    elif pool.schedule == ANYTIME:
        updates = pool.now[0]["rounds"] // pool.episode
        reweigh(meta, pool.meta_rate / math.sqrt(updates), math.sqrt((updates - 1) / updates))
    else:
        # Reweighing at rate r moves the decision by about r * |drift|, and that move is charged too.
        centre_losses(meta)
        drift = 0.0
        for j in range(len(pool.decision)):
            entry = 0.0
            for i in range(len(pool.points)):
                entry += meta.weights[i] * meta.losses[i] * (pool.points[i, j] - pool.decision[j])
            drift += entry * entry
        reweigh_self_tuned(meta, 1.0, SWITCHING_CAUTION * pool.switching_weight * math.sqrt(drift), SHARE)


@kernel
def check_assumptions(pool: Ensemble, gradient: Array) -> int:
    """Flags the first round past the horizon, and the first with a gradient above its bound."""
    now = pool.now[0]
    if pool.gradient_bound < math.inf and now["large_gradient_at"] == 0:
        size = 0.0
        if pool.entropic:
            for entry in gradient:
                size = max(size, abs(entry))
        else:
            size = math.sqrt(dot(gradient, gradient))
        if size > pool.gradient_bound * (1 + 1e-9):
            now["large_gradient_at"] = now["rounds"]
            return OFF_ASSUMPTIONS
    return OFF_ASSUMPTIONS if now["rounds"] == pool.horizon + 1 else FINE


def report_assumptions(pool: Ensemble) -> None:
    """Warns of what `check_assumptions` has just flagged."""
    now = pool.now[0]
    if now["rounds"] == pool.horizon + 1:
        warn(
            f"running past the horizon of {pool.horizon:,.0f} rounds. Learning goes on, but the regret bound "
            "no longer holds: raise horizon, or use the self-tuning algorithm"
        )
    if now["rounds"] == now["large_gradient_at"]:
        warn(
            f"the gradient of round {now['rounds']:,} is above its bound of {pool.gradient_bound:.4g}. Learning goes "
            "on, but the regret bound no longer holds: raise the bound, or use the self-tuning algorithm"
        )
