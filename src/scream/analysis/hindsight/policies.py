"""Controllers in hindsight, for quadratic costs.

Over one segment of the run, the cost and the last state are a quadratic and a linear function of the first
state and the segment's parameters. Dynamic programming over the segments is then exact, and linear in time.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import orth

from scream import _checks
from scream._checks import Array
from scream._linalg import TINY
from scream.analysis.hindsight.solving import RIDGE, block_constraints, cvxpy, holds, minimise, segment_edges
from scream.learning.domains import PolicySet
from scream.models.costs import Cost, QuadraticCost
from scream.models.model import Model
from scream.models.plant import Plant, check_plant
from scream.models.response import response
from scream.simulation.runs import Simulation, disturbance_rows, reference_rows, schedule, stage_costs, state_targets

MAX_PARAMETERS = 5000
_ENTRIES_AT_ONCE = 1_000_000


@dataclass(frozen=True, repr=False, kw_only=True)
class BestPolicy(Simulation):
    """A comparator's own closed loop. `M` has shape (segments, memory, inputs, channels), and acts on d or w."""

    M: Array

    @property
    def path_length(self) -> float:
        """The distance that `M` travels. With acts_on="w" this is P_T of Theorem 4."""
        return float(np.linalg.norm(np.diff(self.M, axis=0).reshape(len(self.M) - 1, self.M[0].size), axis=1).sum())


def best_policy(
    plant: Plant,
    cost: Cost | Sequence[Cost],
    disturbance: ArrayLike,
    *,
    memory: int,
    breaks: Sequence[int] = (),
    K: ArrayLike | None = None,
    radii: ArrayLike | None = None,
    reference: ArrayLike | None = None,
    acts_on: Literal["d", "w"] = "d",
) -> BestPolicy:
    """The best policy u_t = -K x_t + sum of M[i] d_{t-1-i}, held throughout or changing only at `breaks`.

    It sees the whole state and has no actuator limits. `radii` bound the spectral norms of M's blocks, which
    needs CVXPY if they bind.

    The paper's policies act on w = E d, so pass acts_on="w" to check a theorem: `M`, `radii` and `path_length` then
    mean what they do in Assumption 6 and Theorem 4, whatever the units of d.

    >>> best_policy(Plant(0.0, 1.0), QuadraticCost(1, 0), np.ones(50), memory=1).M.round(6).ravel()
    array([-1.])
    """
    run = Replay(plant, cost, disturbance, K, reference)
    if acts_on not in ("d", "w"):
        raise ValueError(f'acts_on must be "d", the disturbance as given, or "w", which is E d; got {acts_on!r}')
    basis, signal = np.eye(run.d.shape[1]), run.d
    if acts_on == "w":  # orthonormal coordinates for all that E reaches keep every norm, and leave no idle parameter
        basis = orth(plant.E / np.where(plant.E.any(axis=0), abs(plant.E).max(axis=0), 1.0))
        basis = basis if basis.size else np.eye(len(plant.A), 1)
        signal = run.d @ plant.E.T @ basis
    (steps, channels), m = signal.shape, len(plant.u_op)
    memory = _checks.count("memory", memory, most=max(1, MAX_PARAMETERS // (m * channels)))
    lags = sliding_window_view(np.vstack([np.zeros((memory, channels)), signal]), memory, axis=0)[:, :, ::-1]

    def regressors(start: int, stop: int) -> Array:
        return np.asarray(np.einsum("kl,tci->tkilc", np.eye(m), lags[start:stop])).reshape(stop - start, m, -1)

    edges, size = segment_edges(breaks, steps), memory * m * channels
    domain = None if radii is None else PolicySet(_checks.vector("radii", radii, memory, fill=True), m, channels)
    parameters = run.optimise(edges, regressors, size)
    if domain is not None and not holds(domain, parameters):
        parameters = run.optimise_within(domain, edges, regressors, parameters)
    result = run.under(run.offsets(edges, regressors, parameters))
    return BestPolicy(**vars(result), M=parameters.reshape(-1, memory, m, channels) @ basis.T)


def clairvoyant(
    plant: Plant, cost: Cost | Sequence[Cost], disturbance: ArrayLike, *, reference: ArrayLike | None = None
) -> Simulation:
    """The cheapest run of all: every disturbance is known in advance, and the actuator has no limits.

    >>> round(clairvoyant(Plant(0.0, 1.0), QuadraticCost(1, 1), [2.0, 0.0]).total_cost, 6)
    2.0
    """
    run = Replay(plant, cost, disturbance, None, reference)
    steps, m = len(run.d), len(plant.u_op)
    length = max(1, 32 // m)
    free = np.eye(length * m).reshape(length, m, -1)  # each step of a segment has its own offset

    def regressors(start: int, stop: int) -> Array:
        return free[np.arange(start, stop) % length]

    edges = np.append(np.arange(0, steps, length), steps)
    return run.under(run.offsets(edges, regressors, run.optimise(edges, regressors, length * m)))


Regressors = Callable[[int, int], Array]  # rows start to stop of the map from parameters to offsets


class Replay:
    """The loop u = -K x + offset over a known disturbance, from rest."""

    def __init__(
        self,
        plant: Plant,
        cost: Cost | Sequence[Cost],
        disturbance: ArrayLike,
        K: ArrayLike | None,
        reference: ArrayLike | None,
    ) -> None:
        check_plant(plant)
        self.plant, self.cost, self.d = plant, cost, disturbance_rows(plant, disturbance)
        (n, m), steps = plant.B.shape, len(self.d)
        self.costs, self.cost_at = schedule(cost, steps, n, m)
        self.model = Model(Plant(plant.A, plant.B, plant.E, delay=plant.delay), self.costs[0], K)
        _checks.affordable("the comparator", steps * (self.model.size + 1) * m, "Use a shorter record")
        rows = reference_rows(plant, reference, steps)
        self.reference = None if reference is None else rows
        self.targets = np.broadcast_to(np.zeros(n), (steps, n)) if reference is None else state_targets(plant, rows)
        self.feedforward = self.targets @ self.model.steady_offsets(self.model.K)[0].T
        self.kick = self.model.G @ plant.E

    def under(self, offsets: Array) -> Simulation:
        model, plant, n = self.model, self.plant, len(self.plant.A)
        offsets = offsets + self.feedforward
        z = response(model.closed_loop, np.zeros(model.size), offsets @ model.B.T + self.d @ self.kick.T)
        actions = offsets - z[:-1] @ model.K.T
        paid = stage_costs(self.costs, self.cost_at, np.hstack([z[:-1, :n] - self.targets, actions]), n)
        x = z[:, :n] + plant.x_op
        return Simulation(plant, x[:-1], actions + plant.u_op, paid, x[-1], self.d, self.cost, self.reference)

    def offsets(self, edges: NDArray[np.int64], regressors: Regressors, parameters: Array) -> Array:
        pieces = zip(pairwise(edges), parameters, strict=True)
        return np.vstack([regressors(*piece) @ own for span, own in pieces for piece in self._pieces(*span, len(own))])

    def optimise(self, edges: NDArray[np.int64], regressors: Regressors, size: int) -> Array:
        known = self.model.size + 1  # the first state, and the constant 1
        _checks.affordable("the comparator", len(edges) * known * (known + 2 * size), "Use fewer segments")
        value, laws = np.zeros((known, known)), []
        for start, stop in reversed(list(pairwise(edges))):
            form, ending = self._segment(start, stop, regressors, size)
            form += ending.T @ value @ ending
            own, scale = form[known:, known:], np.sqrt(abs(np.diag(form)[known:]))
            scale[scale == 0] = 1.0
            gain = -np.linalg.solve(
                own / np.outer(scale, scale) + RIDGE * np.eye(size), form[known:, :known] / scale[:, None]
            )
            law = np.vstack([np.eye(known), gain / scale[:, None]])
            value = law.T @ form @ law
            laws.append((law[known:], ending @ law))
        state, parameters = np.eye(known)[-1], []
        for gain, move in reversed(laws):
            parameters.append(gain @ state)
            state = move @ state
        return np.array(parameters)

    def optimise_within(
        self, domain: PolicySet, edges: NDArray[np.int64], regressors: Regressors, free: Array
    ) -> Array:
        """The best parameters in `domain`. `free`, the best of all, shows the sizes by which the problem is scaled."""
        cp, known = cvxpy(), self.model.size + 1
        segments = [self._segment(start, stop, regressors, domain.dim) for start, stop in pairwise(edges)]
        radii = np.repeat(domain.radii, domain.rows * domain.columns)
        guess, state, sizes = np.array([domain.project(point) for point in free]), np.eye(known)[-1], np.zeros(known)
        for (_, ending), own in zip(segments, guess, strict=True):
            sizes = np.maximum(sizes, abs(ending) @ abs(np.concatenate([state, own])))
            state = ending @ np.concatenate([state, own])
        sizes[:-1][sizes[:-1] == 0] = sizes[:-1].max()
        worth = self.under(self.offsets(edges, regressors, guess)).total_cost / len(segments)
        if worth == 0:
            return guess

        parameters, states = cp.Variable(guess.shape), cp.Variable((len(segments), known))
        terms, constraints, scales = [], [states[0] == np.eye(known)[-1]], np.empty_like(guess)
        for k, (form, ending) in enumerate(segments):
            curvature = np.diag(form)[known:]
            scales[k] = np.minimum(radii, np.sqrt(worth / np.where(curvature > 0, curvature, TINY)))
            scale, point = np.concatenate([sizes, scales[k]]), cp.hstack([states[k], parameters[k]])
            values, vectors = np.linalg.eigh(form * np.outer(scale, scale) / worth)
            terms.append(cp.sum_squares((vectors * np.sqrt(np.maximum(values, 0))).T @ point))
            constraints += block_constraints(domain, cp.multiply(scales[k], parameters[k]))
            if k + 1 < len(segments):
                constraints.append(states[k + 1] == (ending * scale / np.where(sizes > 0, sizes, 1)[:, None]) @ point)
        minimise(sum(terms), constraints)
        return np.array([domain.project(point) for point in scales * parameters.value])

    def _pieces(self, start: int, stop: int, size: int) -> list[tuple[int, int]]:
        width = self.model.size + self.model.B.shape[1]
        return list(pairwise([*range(start, stop, 1 + _ENTRIES_AT_ONCE // (width * (width + size))), stop]))

    def _segment(self, start: int, stop: int, regressors: Regressors, size: int) -> tuple[Array, Array]:
        """The segment's cost as a quadratic form in [z; 1; parameters], and the next [z; 1] as a matrix."""
        model, n, one = self.model, len(self.plant.A), self.model.size
        z, form = np.eye(one, one + 1 + size), np.zeros((one + 1 + size,) * 2)
        for first, last in self._pieces(start, stop, size):
            offsets = np.concatenate([np.zeros((last - first, len(model.K), one + 1)), regressors(first, last)], axis=2)
            offsets[:, :, one] = self.feedforward[first:last]
            drive = model.B @ offsets
            drive[:, :, one] += self.d[first:last] @ self.kick.T
            states = response(model.closed_loop, z, drive)
            points, z = np.concatenate([states[:-1, :n], offsets - model.K @ states[:-1]], axis=1), states[-1]
            points[:, :n, one] -= self.targets[first:last]
            form += points.reshape(-1, len(form)).T @ (self._weights(first, last) @ points).reshape(-1, len(form))
        return form, np.vstack([z, np.eye(1, len(form), one)])

    def _weights(self, start: int, stop: int) -> Array:
        costs = self.costs if len(self.costs) == 1 else [self.costs[i] for i in self.cost_at[start:stop]]
        weights = [cost._joint for cost in costs if isinstance(cost, QuadraticCost)]
        if len(weights) < len(costs):
            raise TypeError(
                "comparators in hindsight need a QuadraticCost; for another cost, pass control_regret a policy"
            )
        return np.array(weights)
