"""The best offsets of a linear family whose parameters hold over segments of the run, for quadratic costs.

Over one segment, the cost and the last state are a quadratic and a linear function of the first state and the
segment's parameters. Dynamic programming over the segments is then exact, and linear in time.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scream import _checks
from scream._checks import Array
from scream._linalg import TINY
from scream.analysis.hindsight.replay import Replay
from scream.analysis.hindsight.solving import RIDGE, block_constraints, cvxpy, minimise
from scream.learning.domains import PolicySet
from scream.models.costs import Cost, QuadraticCost
from scream.models.response import response
from scream.simulation.runs import Simulation

_ENTRIES_AT_ONCE = 1_000_000

Regressors = Callable[[int, int], Array]  # rows start to stop of the map from parameters to offsets


class _Segment(NamedTuple):
    """Functions of [z; 1; parameters]."""

    form: Array  # the stage costs and the moves
    bill: Array
    ending: Array  # the next [z; 1]


class Family:
    """Offsets that are `regressors` times `size` parameters, which change at `edges`."""

    def __init__(self, run: Replay, edges: NDArray[np.int64], regressors: Regressors, size: int) -> None:
        self.run, self.spans, self.regressors, self.size = run, list(pairwise(edges)), regressors, size
        self.known = run.model.size + 1  # the first state, and the constant 1
        _checks.affordable("the comparator", len(edges) * self.known * (self.known + 2 * size), "Use fewer segments")
        self.weights = np.array([self._weights(each) for each in run.books.costs])

    def under(self, parameters: Array) -> Simulation:
        pieces = (
            (piece, own) for span, own in zip(self.spans, parameters, strict=True) for piece in self._pieces(*span)
        )
        return self.run.under(np.vstack([self.regressors(*piece) @ own for piece, own in pieces]))

    def best(self) -> Array:
        """The best parameters, one row a segment."""
        known, laws = self.known, []
        value = np.zeros((known, known))
        for span in reversed(self.spans):
            form, bill, ending = self._segment(*span)
            form += ending.T @ value @ ending
            form[known - 1] += bill / 2
            form[:, known - 1] += bill / 2
            own, scale = form[known:, known:], np.sqrt(abs(np.diag(form)[known:]))
            scale[scale == 0] = 1.0
            gain = -np.linalg.solve(
                own / np.outer(scale, scale) + RIDGE * np.eye(self.size), form[known:, :known] / scale[:, None]
            )
            law = np.vstack([np.eye(known), gain / scale[:, None]])
            value = law.T @ form @ law
            laws.append((law[known:], ending @ law))
        state, parameters = np.eye(known)[-1], []
        for gain, move in reversed(laws):
            parameters.append(gain @ state)
            state = move @ state
        return np.array(parameters)

    def best_within(self, domain: PolicySet, free: Array) -> Array:
        """The best parameters in `domain`. `free`, the best of all, shows the sizes by which the problem is scaled."""
        cp, known, segments = cvxpy(), self.known, [self._segment(*span) for span in self.spans]
        radii = np.repeat(domain.radii, domain.rows * domain.columns)
        guess, state, sizes = np.array([domain.project(point) for point in free]), np.eye(known)[-1], np.zeros(known)
        worth = 0.0  # of a segment
        for (form, _, ending), own in zip(segments, guess, strict=True):
            start = np.concatenate([state, own])
            sizes, state = np.maximum(sizes, abs(ending) @ abs(start)), ending @ start
            worth += start @ form @ start / len(segments)
        sizes[:-1][sizes[:-1] == 0] = sizes[:-1].max()
        if worth <= 0:
            return guess

        parameters, states = cp.Variable(guess.shape), cp.Variable((len(segments), known))
        terms, constraints, scales = [], [states[0] == np.eye(known)[-1]], np.empty_like(guess)
        for k, (form, bill, ending) in enumerate(segments):
            curvature = np.diag(form)[known:]
            scales[k] = np.minimum(radii, np.sqrt(worth / np.where(curvature > 0, curvature, TINY)))
            scale, point = np.concatenate([sizes, scales[k]]), cp.hstack([states[k], parameters[k]])
            values, vectors = np.linalg.eigh(form * np.outer(scale, scale) / worth)
            terms.append(cp.sum_squares((vectors * np.sqrt(np.maximum(values, 0))).T @ point))
            terms.append(bill * scale / worth @ point)
            constraints += block_constraints(domain, cp.multiply(scales[k], parameters[k]))
            if k + 1 < len(segments):
                constraints.append(states[k + 1] == (ending * scale / np.where(sizes > 0, sizes, 1)[:, None]) @ point)
        minimise(sum(terms), constraints)
        return np.array([domain.project(point) for point in scales * parameters.value])

    def _pieces(self, start: int, stop: int) -> list[tuple[int, int]]:
        width = sum(self.run.model.B.shape)
        return list(pairwise([*range(start, stop, 1 + _ENTRIES_AT_ONCE // (width * (width + self.size))), stop]))

    def _segment(self, start: int, stop: int) -> _Segment:
        model, books, one = self.run.model, self.run.books, self.known - 1
        (n, m), width = books.plant.B.shape, self.known + self.size
        z, form, bill = np.eye(one, width), np.zeros((width, width)), np.zeros(width)
        for first, last in self._pieces(start, stop):
            offsets = np.concatenate([np.zeros((last - first, m, self.known)), self.regressors(first, last)], axis=2)
            offsets[:, :, one] = self.run.feedforward[first:last]
            drive = model.B @ offsets
            drive[:, :n, one] += self.run.d[first:last] @ books.plant.E.T
            states = response(model.closed_loop, z, drive)
            z, actions = states[-1], offsets - model.K @ states[:-1]
            moves = [actions - states[:-1, one - m :]] if model.nominal.moves.any() else []
            points = np.concatenate([states[:-1, :n], actions, *moves], axis=1)
            points[:, :n, one] -= books.targets[first:last]
            weights = self.weights if len(self.weights) == 1 else self.weights[books.cost_at[first:last]]
            form += points.reshape(-1, width).T @ (weights @ points).reshape(-1, width)
            if "price" in books.signals:
                bill += np.einsum("tk,tkj->j", books.signals["price"][first:last], actions)
        return _Segment(form, bill, np.vstack([z, np.eye(1, width, one)]))

    def _weights(self, cost: Cost) -> Array:
        """On x and u, and on the move if moves cost."""
        if not isinstance(cost, QuadraticCost):
            raise TypeError(
                "comparators in hindsight need a QuadraticCost; for another cost, pass control_regret a policy"
            )
        if "price" in self.run.books.signals:
            try:
                _checks.semidefinite("R + moves", cost.R + cost.moves, definite=True)
            except ValueError:
                raise ValueError(
                    "with a price and no limits, an action that costs nothing else earns without end; make R or "
                    "moves positive definite"
                ) from None
        m = len(cost.R) * bool(self.run.model.nominal.moves.any())
        weights = np.pad(cost.joint, (0, m))
        weights[len(cost.joint) :, len(cost.joint) :] = cost.moves[:m, :m]
        return weights
