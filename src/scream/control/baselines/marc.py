"""The adaptive-regret controller: gradient controllers of many ages, one of which drives."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array
from scream._compile import kernel
from scream._linalg import add_scaled, assign, clear, in_range
from scream._state import Scalars, Scratch, scalars
from scream.control.baselines.working_set import slot_of, slots
from scream.control.loop import FINE, NEWS, Loop
from scream.control.paper.gradient import GradientController
from scream.control.paper.reduction import Reduction, act, foresee, gradient_at, hear, reduction
from scream.learning.hedge import HOPELESS
from scream.learning.projections import project
from scream.learning.sampling import Generator, generator, uniform
from scream.models.costs import Cost
from scream.models.plant import Plant


class Experts(NamedTuple):
    """Row i belongs to slot i of the working set. A weight of 0 marks an empty slot."""

    learning: Reduction  # its pool holds the experts' policies, and the driver's as its decision
    source: Generator
    weights: Array
    before: Scratch
    now: Scalars
    meta_rate: float
    share: float
    spacing: int


@kernel
def _respond(loop: Loop, policy: Experts) -> int:
    learning, t, status = policy.learning, loop.now[0]["steps"], FINE
    if t > 0:
        status = _descend(policy, loop)
        if status == FINE:
            _reweigh(policy, loop.queries.values[1:], t)
            _choose(policy)
        hear(learning, loop)
    for i in range(len(policy.weights)):
        if policy.weights[i] > 0.0:
            foresee(learning, loop, learning.pool.points[i], 1 + i)
    assign(learning.pool.decision, learning.pool.points[policy.now[0]["driver"]])
    act(learning, loop)
    return status


@kernel
def _descend(policy: Experts, loop: Loop) -> int:
    learning, pool = policy.learning, policy.learning.pool
    assign(pool.proposals.ravel(), pool.points.ravel())
    for i in range(len(policy.weights)):
        if policy.weights[i] > 0.0:
            gradient_at(learning, loop, 1 + i)
            if not in_range(learning.gradient):
                return NEWS
            add_scaled(pool.proposals[i], -pool.step_sizes[i], learning.gradient)
    project(pool.domain, pool.proposals)
    assign(pool.points.ravel(), pool.proposals.ravel())
    return FINE


@kernel
def _reweigh(policy: Experts, losses: Array, t: int) -> None:
    """Multiplicative weights, and then a fixed share for all who are alive, the newborn among them."""
    weights, newborn = policy.weights, -1
    assign(policy.before, weights)
    if t % policy.spacing == 0:
        newborn = slot_of(t // policy.spacing + 1, len(weights))
        weights[newborn] = policy.before[newborn] = 0.0
        clear(policy.learning.pool.points[newborn])
    least, total, alive = losses[0], 0.0, int(newborn >= 0)
    for i in range(len(weights)):
        if weights[i] > 0.0:
            least = losses[i] if total == 0.0 else min(least, losses[i])
            total, alive = 1.0, alive + 1
    total = 0.0
    for i in range(len(weights)):
        if weights[i] > 0.0:
            weights[i] *= math.exp(max(policy.meta_rate * (least - losses[i]), HOPELESS))
            total += weights[i]
    for i in range(len(weights)):
        if policy.before[i] > 0.0 or i == newborn:
            weights[i] = (1.0 - policy.share) * weights[i] / total + policy.share / alive


@kernel
def _choose(policy: Experts) -> None:
    """The driver is distributed as the weights, and changes as rarely as that allows."""
    now, weights, before = policy.now[0], policy.weights, policy.before
    stay, draw, gained = uniform(policy.source), uniform(policy.source), 0.0
    if before[now["driver"]] > 0.0 and stay * before[now["driver"]] <= weights[now["driver"]]:
        return
    for i in range(len(weights)):
        gained += max(weights[i] - before[i], 0.0)
    left = draw * gained
    for i in range(len(weights)):
        if weights[i] > before[i] and left > 0.0:
            now["driver"], left = i, left - (weights[i] - before[i])


class MARC(GradientController):
    """The meta-controller of Gradu, Hazan and Minasyan, *Adaptive Regret for Control of Time-Varying Dynamics*.

    A new `GPC` starts from M = 0 once in `spacing` steps, and a logarithmic number of them are kept. Each is charged
    what its policy would have cost if it had been held. Their weights are multiplied by exp(-meta_rate * cost), and
    then `share` of the whole is spread evenly. One of them drives, drawn by the weights, and it is changed as rarely
    as that allows. The aim is a small regret on every interval of time.

    Args:
        horizon: sizes the working set. Past it, no expert grows older than about that.
        share: by default 1 / horizon.

    `GPC` describes the other arguments. The source is told of each change of the plant; call `update(plant=)` for that.

    >>> from scream import QuadraticCost, simulate
    >>> plant, cost = Plant(0.0, 1.0), QuadraticCost(1, 1)
    >>> controller = MARC(plant, cost, memory=1, step_size=0.05, meta_rate=0.5, horizon=500)
    >>> round(float(simulate(plant, controller, np.ones(500)).costs[-100:].mean()), 1)  # LQR pays 1
    0.5
    """

    _RESPOND = _respond

    def __init__(
        self,
        plant: Plant,
        cost: Cost,
        *,
        memory: int,
        step_size: float,
        meta_rate: float,
        horizon: int,
        share: float | None = None,
        spacing: int = 1,
        seed: int = 0,
        radii: ArrayLike | None = None,
        truncated: bool = True,
        K: ArrayLike | None = None,
        u_min: ArrayLike | None = None,
        u_max: ArrayLike | None = None,
        du_max: ArrayLike | None = None,
    ) -> None:
        self.step_size = _checks.number("step_size", step_size, most=_checks.LARGEST)
        self.meta_rate = _checks.number("meta_rate", meta_rate, zero=True, most=_checks.LARGEST)
        self.horizon = _checks.count("horizon", horizon, most=2**62)
        self.share = 1 / self.horizon if share is None else _checks.number("share", share, most=1)
        self.spacing = _checks.count("spacing", spacing, most=2**62)
        self.seed, self.truncated = _checks.count("seed", seed, least=0), bool(truncated)
        model, count = self._prepare(plant, cost, K, u_min, u_max, du_max), slots(self.horizon // self.spacing + 2)
        channels = model.size if truncated else len(model.channels[0])
        pool = self._pool(model, memory, radii, channels, np.full(count, self.step_size))
        learning = reduction(model, pool, self.memory, truncated=self.truncated)
        weights, source, now = np.eye(1, count)[0], generator(self.seed), scalars(driver=0)
        experts = Experts(learning, source, weights, np.zeros(count), now, self.meta_rate, self.share, self.spacing)
        self._start(model, experts, queried=1 + count)

    def _descent(self) -> Any:
        return self._state.policy.learning
