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
from scream._compile import bind, kernel
from scream._linalg import TINY, add_rows, flushed
from scream._state import Indices
from scream.analysis.hindsight.replay import Replay
from scream.analysis.hindsight.solving import block_constraints, cvxpy, least_of, minimise
from scream.learning.domains import PolicySet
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
        self.known = run.size + 1  # the first state, and the constant 1
        _checks.affordable("the comparator", len(edges) * self.known * (self.known + 2 * size), "Use fewer segments")
        self.weights = run.weights()
        self.levers = run.dynamics[:, :, run.size :]
        self.closed_loops = np.ascontiguousarray(run.dynamics[:, :, : run.size] - self.levers @ run.K)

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
            law = least_of(form, known)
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
        width = self.run.dynamics.shape[2]
        return list(pairwise([*range(start, stop, 1 + _ENTRIES_AT_ONCE // (width * (width + self.size))), stop]))

    def _segment(self, start: int, stop: int) -> _Segment:
        run, books, one = self.run, self.run.books, self.known - 1
        (n, m), width = books.plant.B.shape, self.known + self.size
        z, form, bill = np.eye(one, width), np.zeros((width, width)), np.zeros(width)
        for first, last in self._pieces(start, stop):
            offsets = np.concatenate([np.zeros((last - first, m, self.known)), self.regressors(first, last)], axis=2)
            offsets[:, :, one] = run.feedforward[first:last]
            at = run.plant_at[first:last]
            states = np.concatenate([z[None], self.levers[at if len(self.levers) > 1 else 0] @ offsets])
            states[1:, :n, one] += run.w[first:last]
            bind(_accumulate, self.closed_loops, at, states)(self.closed_loops, at, states)
            z, actions = states[-1], offsets - run.K @ states[:-1]
            moves = [actions - states[:-1, one - m :]] if run.moving else []
            points = np.concatenate([states[:-1, :n], actions, *moves], axis=1)
            points[:, :n, one] -= books.targets[first:last]
            weights = self.weights if len(self.weights) == 1 else self.weights[books.cost_at[first:last]]
            form += points.reshape(-1, width).T @ (weights @ points).reshape(-1, width)
            if "price" in books.signals:
                bill += np.einsum("tk,tkj->j", books.signals["price"][first:last], actions)
        return _Segment(form, bill, np.vstack([z, np.eye(1, width, one)]))


@kernel
def _accumulate(closed_loops: Array, at: Indices, states: Array) -> None:
    """Adds to each of `states` what the closed loop makes of the one before."""
    for t in range(1, len(states)):
        for i in range(states.shape[1]):
            row = states[t, i]
            add_rows(row, 1.0, closed_loops[at[t - 1], i], states[t - 1])
            for j in range(len(row)):
                row[j] = flushed(row[j])
