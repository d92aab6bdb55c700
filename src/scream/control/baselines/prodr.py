"""Baby and Wang's controller for quadratic costs: regression on the ideal offset, by Newton steps of many ages."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array
from scream._compile import kernel
from scream._linalg import EPSILON, add_product, add_scaled, assign, clear, dot, flushed, product
from scream._state import Constant, Indices, Scratch, ScratchIndices
from scream.control.baselines.working_set import slot_of, slots
from scream.control.controller import Controller
from scream.control.loop import FINE, Loop
from scream.learning.cholesky import add_outer, factorise, solve
from scream.learning.hedge import HOPELESS
from scream.models.costs import QuadraticCost
from scream.models.plant import Plant

_HALVINGS = 60
_PASSES = 4  # of the projection's loop, for each entry; each pass pins or frees one


class Leaders(NamedTuple):
    """Follow the leading history over online Newton steps, once for each step of the delay: (copy, slot, ...)."""

    points: Array
    factors: Array  # of each expert's matrix
    weights: Array
    born: Indices  # 1 where a slot holds an expert
    losses: Scratch
    gradient: Scratch
    target: Scratch
    pinned: ScratchIndices  # -1 or 1 at a face of the box
    matrix: Scratch
    reduced: Scratch
    factor: Scratch
    radius: float
    curvature: float
    ridge: float
    meta_rate: float


class Regression(NamedTuple):
    """Offsets are held as S^(1/2) a. The rings have the row t modulo their length for step t."""

    leaders: Leaders
    responses: Constant  # (j, input, state): the ideal offset is the sum of responses[j] w_{t+j}
    inverse_root: Constant
    features: Array  # a ring
    labels: Array  # a ring, of sums that are complete after `delay` steps
    offset: Scratch
    pull: Scratch
    penalty: float
    memory: int


@kernel
def _respond(loop: Loop, policy: Regression) -> int:
    t, delay, leaders = loop.now[0]["steps"], len(policy.labels), policy.leaders
    copy, d = t % delay, loop.sensing.d
    for j in range(min(t, delay)):
        add_product(policy.labels[(t - 1 - j) % delay], 1.0, policy.responses[j], loop.sensing.w)
    if t >= delay:
        _learn(policy, copy, t // delay)
    clear(policy.labels[copy])
    features, last = policy.features[copy], policy.features[(t + delay - 1) % delay]
    for j in range(len(features) - 1, len(d) - 1, -1):
        features[j] = last[j - len(d)]
    assign(features[: len(d)], d)
    clear(policy.offset)
    for i in range(len(leaders.losses)):
        for k in range(len(policy.offset)):
            policy.offset[k] += leaders.weights[copy, i] * dot(features, leaders.points[copy, i, k * len(features) :])
    excess = _excess(policy.offset, _reach(policy, features))
    for k in range(len(policy.offset)):
        policy.offset[k] = _shrunk(policy.offset[k], excess)
    product(loop.offset, policy.inverse_root, policy.offset)
    return FINE


@kernel
def _reach(policy: Regression, features: Array) -> float:
    """The offsets of the allowed policies fill a ball of this radius."""
    channels, total = len(features) // policy.memory, 0.0
    for i in range(policy.memory):
        block = features[i * channels : (i + 1) * channels]
        total += math.sqrt(dot(block, block))
    return policy.leaders.radius * total


@kernel
def _shrunk(value: float, amount: float) -> float:
    return max(value - amount, 0.0) + min(value + amount, 0.0)


@kernel
def _excess(offset: Array, reach: float) -> float:
    """The distance from that ball, in the largest entry."""
    low, high = 0.0, math.sqrt(dot(offset, offset))
    if high <= reach:
        return 0.0
    for _ in range(_HALVINGS):
        middle, size = (low + high) / 2, 0.0
        for value in offset:
            size += _shrunk(value, middle) ** 2
        if size > reach * reach:
            low = middle
        else:
            high = middle
    return high


@kernel
def _learn(policy: Regression, copy: int, rounds: int) -> None:
    """Each expert steps on |M features - label|^2 + penalty * excess."""
    leaders, offset, pull = policy.leaders, policy.offset, policy.pull
    features, label = policy.features[copy], policy.labels[copy]
    reach = _reach(policy, features)
    for i in range(len(leaders.losses)):
        if leaders.born[copy, i]:
            product(offset, leaders.points[copy, i].reshape(len(offset), len(features)), features)
            excess, size = _excess(offset, reach), 0.0
            leaders.losses[i] = policy.penalty * excess
            for k in range(len(offset)):
                pull[k] = _shrunk(offset[k], excess) if excess > 0.0 else 0.0
                size += abs(pull[k])
            for k in range(len(offset)):
                leaders.losses[i] += (offset[k] - label[k]) ** 2
                slope = 2.0 * (offset[k] - label[k]) + (policy.penalty * pull[k] / size if size > 0.0 else 0.0)
                for j in range(len(features)):
                    leaders.gradient[k * len(features) + j] = slope * features[j]
            _newton_step(leaders, leaders.points[copy, i], leaders.factors[copy, i])
    _reweigh(leaders, copy, rounds)


@kernel
def _newton_step(leaders: Leaders, point: Array, factor: Array) -> None:
    target, outside = leaders.target, False
    assign(target, leaders.gradient)
    add_outer(factor, target)
    solve(factor, leaders.gradient)
    for j in range(len(point)):
        target[j] = point[j] - leaders.gradient[j] / leaders.curvature
        outside |= abs(target[j]) > leaders.radius
    if outside:
        _onto_box(leaders, point, factor)
    else:
        assign(point, target)


@kernel
def _onto_box(leaders: Leaders, point: Array, factor: Array) -> None:
    """Moves `point` to the box's nearest to the target, in the expert's norm, by an active-set method."""
    matrix, pinned, move, size = leaders.matrix, leaders.pinned, leaders.gradient, len(point)
    for i in range(size):
        pinned[i] = int(point[i] >= leaders.radius) - int(point[i] <= -leaders.radius)
        for j in range(i + 1):
            matrix[i, j] = matrix[j, i] = dot(factor[j, : j + 1], factor[i])
    for _ in range(_PASSES * size):
        for i in range(size):
            move[i] = 0.0 if pinned[i] else dot(matrix[i], leaders.target) - dot(matrix[i], point)
            for j in range(i + 1):
                leaders.reduced[i, j] = float(i == j) if pinned[i] or pinned[j] else matrix[i, j]
        factorise(leaders.factor, leaders.reduced, 0.0)
        solve(leaders.factor, move)
        length, blocking = 1.0, -1
        for i in range(size):
            room = leaders.radius - (point[i] if move[i] > 0.0 else -point[i])
            if length * abs(move[i]) > room:
                length, blocking = room / abs(move[i]), i
        add_scaled(point, length, move)
        if blocking >= 0:
            pinned[blocking] = 1 if move[blocking] > 0.0 else -1
            point[blocking] = pinned[blocking] * leaders.radius
            continue
        strongest = size * EPSILON * leaders.radius
        for i in range(size):
            inwards = pinned[i] * (dot(matrix[i], point) - dot(matrix[i], leaders.target)) / matrix[i, i]
            if inwards > strongest:
                strongest, blocking = inwards, i
        if blocking < 0:
            return
        pinned[blocking] = 0


@kernel
def _reweigh(leaders: Leaders, copy: int, rounds: int) -> None:
    weights, born, newborn = leaders.weights[copy], leaders.born[copy], slot_of(rounds + 1, len(leaders.losses))
    weights[newborn], best, total = 0.0, -1, 0.0
    for i in range(len(weights)):
        if weights[i] > 0.0 and (best < 0 or leaders.losses[i] < leaders.losses[best]):
            best = i
    for i in range(len(weights)):
        if weights[i] > 0.0:
            lag = leaders.meta_rate * (leaders.losses[best] - leaders.losses[i])
            weights[i] *= math.exp(lag) if lag > HOPELESS else 0.0
            total += weights[i]
    for i in range(len(weights)):
        weights[i] = flushed(weights[i] / total * rounds / (rounds + 1))
    weights[newborn], born[newborn] = 1.0 / (rounds + 1), 1
    clear(leaders.points[copy, newborn])
    clear(leaders.factors[copy, newborn].ravel())
    for j in range(len(leaders.gradient)):
        leaders.factors[copy, newborn, j, j] = math.sqrt(leaders.ridge)


class ProDR(Controller):
    """ProDR.control, from Baby and Wang, *Optimal Dynamic Regret in LQR Control* (2022), for one quadratic cost.

    Around LQR's gain, an offset costs its squared distance from the ideal one, in the norm of S = R + B'PB. The ideal
    one is known after `delay` steps, so that many copies of a learner take turns. Each follows the leading history of
    online Newton steps, on a box that holds the allowed policies. It plays the allowed offset that is nearest in the
    largest entry, and adds `penalty` times that distance to its loss. The source proves a dynamic regret of order
    T^(1/3) P^(2/3), up to logarithms.

    Args:
        memory, radius: the offset is the sum of M[i] d_{t-1-i}, where S^(1/2) M[i] has spectral norm at most `radius`.
        delay: how many disturbances ahead the ideal offset heeds. It should outlast LQR's transients.
        curvature, ridge: as in `OnlineNewtonStep`.
        meta_rate: of the experts' weights. In theory it and `curvature` are of the order of 1 / (the largest loss).
        penalty: in theory, at least the 1-norm of the loss's gradient in the offset.
        horizon: sizes the working set of experts. Past it, none grows older than about that.

    `Controller` describes the other arguments. It heeds no `last_cost`.

    >>> from scream import simulate
    >>> plant, tuning = Plant(0.0, 1.0), {"curvature": 1, "ridge": 1, "meta_rate": 1, "penalty": 4}
    >>> controller = ProDR(plant, QuadraticCost(1, 1), memory=1, radius=2, delay=1, horizon=500, **tuning)
    >>> round(float(simulate(plant, controller, np.ones(500)).costs[-1]), 2)  # LQR pays 1
    0.5
    """

    _RESPOND = _respond

    def __init__(
        self,
        plant: Plant,
        cost: QuadraticCost,
        *,
        memory: int,
        radius: float,
        delay: int,
        curvature: float,
        ridge: float,
        meta_rate: float,
        penalty: float,
        horizon: int,
        u_min: ArrayLike | None = None,
        u_max: ArrayLike | None = None,
        du_max: ArrayLike | None = None,
    ) -> None:
        _checks.instance("cost", cost, QuadraticCost, "scream.QuadraticCost(Q, R)")
        self.memory = _checks.count("memory", memory, most=_checks.MAX_MEMORY)
        self.delay = _checks.count("delay", delay, most=_checks.MAX_MEMORY)
        self.horizon = _checks.count("horizon", horizon, most=2**62)
        sizes = {"radius": radius, "curvature": curvature, "ridge": ridge, "meta_rate": meta_rate, "penalty": penalty}
        self.radius, self.curvature, self.ridge, self.meta_rate, self.penalty = (
            _checks.number(name, value, most=_checks.LARGEST) for name, value in sizes.items()
        )
        model = self._prepare(plant, cost, None, u_min, u_max, du_max)
        m, features = len(plant.u_op), self.memory * len(model.channels[0])
        shape, dim = (self.delay, slots(self.horizon // self.delay + 2)), m * features
        _checks.affordable("the experts' matrices", math.prod(shape) * dim * dim, "Lower memory or delay")
        first, root = np.tile(np.eye(1, shape[1]), (self.delay, 1)), np.linalg.cholesky(model.curvature).T
        leaders = Leaders(
            points=np.zeros((*shape, dim)),
            factors=np.tile(math.sqrt(self.ridge) * np.eye(dim), (*shape, 1, 1)),
            weights=first,
            born=first.astype(np.int64),
            losses=np.zeros(shape[1]),
            gradient=np.zeros(dim),
            target=np.zeros(dim),
            pinned=np.zeros(dim, np.int64),
            matrix=np.zeros((dim, dim)),
            reduced=np.zeros((dim, dim)),
            factor=np.zeros((dim, dim)),
            radius=self.radius,
            curvature=self.curvature,
            ridge=self.ridge,
            meta_rate=self.meta_rate,
        )
        levers = [np.linalg.solve(root.T, model.B.T)]
        for _ in range(self.delay - 1):
            levers.append(levers[-1] @ model.closed_loop.T)
        policy = Regression(
            leaders,
            responses=np.array(-np.array(levers) @ model.optimum[1], order="C"),
            inverse_root=np.array(np.linalg.inv(root), float, order="C"),
            features=np.zeros((self.delay, features)),
            labels=np.zeros((self.delay, m)),
            offset=np.zeros(m),
            pull=np.zeros(m),
            penalty=self.penalty,
            memory=self.memory,
        )
        self._start(model, policy)
