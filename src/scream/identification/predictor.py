"""The model that is fitted: a plant, its disturbances and their Kalman filter, as one predictor of the next output."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from scream._checks import Array
from scream.models.response import response

_CHUNK = 1_000_000  # numbers of a Jacobian that are held at once


class Log(NamedTuple):
    """One unbroken run, with one row a sample."""

    u: Array
    y: Array

    def rows(self, first: int, stop: int | None = None) -> "Log":
        return Log(self.u[first:stop], self.y[first:stop])

    def delayed(self, delays: Sequence[int]) -> "Log":
        """With the inputs as the plant feels them. Before the log they are taken to have been at their first values."""
        return Log(shifted(self.u, delays), self.y)

    def advanced(self, lags: Sequence[int]) -> "Log":
        """With the outputs as they were before these dead times of their own. Their last values fill the end."""
        return Log(self.u, shifted(self.y, [-lag for lag in lags]))


def shifted(signals: Array, rows: Sequence[int]) -> Array:
    """Each column so many rows later, with its first or last value in the gap."""
    steps = np.clip(np.arange(len(signals))[:, None] - np.asarray(rows), 0, len(signals) - 1)
    return np.take_along_axis(signals, steps, axis=0)


class Predictor(NamedTuple):
    """x' = A x + B u + K e + offset, with the prediction error e = y - C x, on logs whose inputs are delayed.

    The first `order` states are the plant. The rest are disturbances: neither the inputs nor the plant move them.
    """

    A: Array
    B: Array
    C: Array
    K: Array
    offsets: Array  # a row for each log
    starts: Array  # likewise: the state in its first row
    delays: tuple[int, ...]  # in steps, for each input
    order: int

    @property
    def F(self) -> Array:
        """The predictor's own dynamics. They are stable even where the plant is not."""
        return self.A - self.K @ self.C

    def states(self, log: Log, which: int) -> Array:
        drive = log.u[:-1] @ self.B.T + log.y[:-1] @ self.K.T + self.offsets[which]
        return response(self.F, self.starts[which], drive)

    def errors(self, logs: Sequence[Log]) -> Array:
        return np.vstack([log.y - self.states(log, i) @ self.C.T for i, log in enumerate(logs)])

    def plant(self) -> "Predictor":
        """The plant alone, running free."""
        n = self.order
        A, B, C = self.A[:n, :n], self.B[:n], self.C[:, :n]
        return Predictor(A, B, C, np.zeros(C.T.shape), self.offsets[:, :n], self.starts[:, :n], self.delays, n)

    def growth(self, rows: int) -> float:
        """The logarithm of how much the plant's slowest mode grows over so many rows."""
        return float(rows * np.log(max(abs(np.linalg.eigvals(self.plant().A)).max(), 1e-9)))

    def in_basis(self, T: Array) -> "Predictor":
        """The same, with T x for its state."""
        back = np.linalg.inv(T)
        return self._replace(
            A=T @ self.A @ back,
            B=T @ self.B,
            C=self.C @ back,
            K=T @ self.K,
            offsets=self.offsets @ T.T,
            starts=self.starts @ T.T,
        )

    def extended(self, steps: float) -> "Predictor":
        """With one more state in the plant: a lag of this time constant, which is seen and not yet moved."""
        at, seen = self.order, np.cos(np.arange(len(self.C)) * (self.order + 1.0))  # each is seen from another side
        A = np.insert(np.insert(self.A, at, 0.0, axis=0), at, 0.0, axis=1)
        A[at, at] = np.exp(-1 / steps)
        B, K = (np.insert(part, at, 0.0, axis=0) for part in (self.B, self.K))
        offsets, starts = (np.insert(part, at, 0.0, axis=1) for part in (self.offsets, self.starts))
        C = np.insert(self.C, at, seen, axis=1)
        return Predictor(A, B, C, K, offsets, starts, self.delays, at + 1)


def whitener(covariance: Array) -> Array:
    """W such that W e has the identity for its covariance."""
    return np.asarray(solve_triangular(np.linalg.cholesky(covariance), np.eye(len(covariance)), lower=True))


def effects(F: Array, C: Array, signals: Array) -> Iterator[tuple[slice, Array]]:
    """What each signal does to C x when it is added to each state of x' = F x, some rows at a time.

    The axes are row, output, signal and state. One more signal follows those given: the first state itself. The
    transposed system gives every state's effect in one run, where the system itself would need a run for each.
    """
    (p, n), width = C.shape, signals.shape[1] + 1
    state = np.zeros((n, p, width))
    state[:, :, -1] = C.T
    length = max(_CHUNK // state.size, 1)
    for first in range(0, len(signals), length):
        part = signals[first : first + length]
        drive = C.T[:, :, None] * np.column_stack([part, np.zeros(len(part))])[:, None, None, :]
        run = response(F.T, state, drive)
        state = run[-1]
        yield slice(first, first + len(part)), run[:-1].transpose(0, 2, 3, 1)


def inverse_root(gram: Array, least: float = 1e-13) -> Array:
    """R with R R' the inverse of a Gram matrix, where directions that are lost in round-off count as barely seen."""
    scale = np.sqrt(np.maximum(np.diag(gram), 1e-200))
    values, vectors = np.linalg.eigh(gram / np.outer(scale, scale))
    return np.asarray(vectors / np.sqrt(np.maximum(values, 0) + least * len(gram)) / scale[:, None])


def stabilised(F: Array, rows: int) -> Array:
    """F, slowed if need be so that it dies away within so many rows."""
    return np.asarray(F / max(1.0, abs(np.linalg.eigvals(F)).max() / (1 - 2 / rows)))
