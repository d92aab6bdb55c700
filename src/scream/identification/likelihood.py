"""Maximum likelihood for a predictor of given orders and dead times, by Levenberg-Marquardt steps.

A predictor's errors are independent of all that came before them, the inputs included. So making them small is
unbiased under sensor noise and under feedback, where fitting a simulation or regressing on noisy outputs is not.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scream._checks import MAX_DIMENSION, Array
from scream.identification.predictor import Log, Predictor, effects, inverse_root, stabilised, whitener
from scream.models.lyapunov import lyapunov_root

Free = Literal["all", "simulation", "levels"]  # every parameter; all but K; only the offsets and the first states

MAX_DELAY = 200  # steps; and at most a quarter of the shortest log
RESOLUTION = 1e-3  # of an output's usual step: errors below this are rounding, and not worth a parameter
_SETTLED = 0.05  # of deviance, in which one standard error of a parameter is 1
_GRACE = 10  # further steps that a fit is credited with, since its pace may pick up
_DAMPINGS = 10.0 ** np.arange(-12, 4)
_RUNAWAY = 20  # a predictor that grows by more than e to this power over a log is not run


class Fit(NamedTuple):
    predictor: Predictor
    deviance: float  # -2 log likelihood, less a constant
    covariance: Array  # of the prediction errors
    score: float  # the deviance plus the price of the parameters (Schwarz's criterion); the lower the better


class Coordinates:
    """The parameters of the predictors near one: np for A and C, then B, K, and each log's offset and first state.

    A change of basis leaves the predictions as they are, so A and C move only at right angles to all such changes
    (McKelvey's data-driven local coordinates). Unlike a canonical form, this stays well conditioned.

    Args:
        rest: for each log, the inputs under which it starts at rest. Only the outputs' level there is then free.
    """

    def __init__(self, centre: Predictor, free: Free, rest: Array | None) -> None:
        self.centre, self._rest, (p, n), m = centre, rest, centre.C.shape, centre.B.shape[1]
        allowed = np.ones((n, n), bool)
        allowed[centre.order :, : centre.order] = False
        kept, identity = allowed.ravel(), np.eye(n)
        of_A = np.kron(identity, centre.A.T) - np.kron(centre.A, identity)
        changes = np.vstack([of_A[kept], -np.kron(centre.C, identity)])[:, kept]
        across = np.linalg.qr(changes, mode="complete")[0][:, kept.sum() :].T
        self.dA, self.dC = np.zeros((n * p, n, n)), across[:, kept.sum() :].reshape(-1, p, n)
        self.dA[:, allowed] = across[:, : kept.sum()]
        self.shared = n * (m + 2 * p)
        wanted = [
            np.full(n * p, free != "levels"),
            np.tile(np.arange(n) < centre.order, m) & (free != "levels"),
            np.full(n * p, free == "all"),
            np.full(2 * centre.starts.size, rest is None),
        ]
        self._basis = np.eye(self.shared + 2 * centre.starts.size)[:, np.concatenate(wanted)]
        if rest is not None:
            starts = np.kron(np.eye(len(rest)), np.vstack([np.zeros((n, p)), np.linalg.pinv(centre.C)]))
            self._basis = np.hstack([self._basis, np.pad(starts, ((self.shared, 0), (0, 0)))])
            for column in self._basis.T:
                dA, dB, _, _, levels = self._parts(column)
                levels[:, 0] = levels[:, 1] @ (identity - centre.A).T - centre.starts @ dA.T - rest @ dB.T

    def split(self, step: Array) -> tuple[Array, Array, Array, Array, Array]:
        """The changes of A, B, C, K and of the logs' levels."""
        return self._parts(self._basis @ step)

    def moved(self, step: Array) -> Predictor:
        (dA, dB, dC, dK, levels), (A, B, C, K, offsets, starts, delays, order) = self.split(step), self.centre
        new = Predictor(A + dA, B + dB, C + dC, K + dK, offsets + levels[:, 0], starts + levels[:, 1], delays, order)
        return _at_rest(new, self._rest)

    def _parts(self, whole: Array) -> tuple[Array, Array, Array, Array, Array]:
        p, n = self.centre.C.shape
        shape, B, K = whole[: n * p], whole[n * p : self.shared - n * p], whole[self.shared - n * p : self.shared]
        dA, dC = (shape @ self.dA.reshape(n * p, -1)).reshape(n, n), (shape @ self.dC.reshape(n * p, -1)).reshape(p, n)
        return dA, B.reshape(-1, n).T, dC, K.reshape(-1, n).T, whole[self.shared :].reshape(-1, 2, n)

    def normal_equations(self, logs: Sequence[Log], weight: Array) -> tuple[Array, Array]:
        """J'J and J'e, where J is the derivative of the weighted predictions, and e their errors."""
        centre, size = self.centre, len(self._basis)
        p, n = centre.C.shape
        through_state = (self.dA - centre.K @ self.dC).transpose(2, 1, 0).reshape(n * n, -1)
        direct = (weight @ self.dC).transpose(2, 1, 0).reshape(n, -1)
        gram, slope = np.zeros((size, size)), np.zeros(size)
        for i, log in enumerate(logs):
            x = centre.states(log, i)
            e = log.y - x @ centre.C.T
            own = np.concatenate([np.arange(self.shared), self.shared + 2 * n * i + np.arange(2 * n)])
            for rows, effect in effects(centre.F, weight @ centre.C, np.column_stack([x, log.u, e, np.ones(len(e))])):
                flat = effect.reshape(len(effect) * p, -1)
                shape = flat[:, : n * n] @ through_state + (x[rows] @ direct).reshape(len(flat), -1)
                J = np.hstack([shape, flat[:, n * n :]])
                gram[np.ix_(own, own)] += J.T @ J
                slope[own] += J.T @ (e[rows] @ weight.T).ravel()
        return self._basis.T @ gram @ self._basis, slope @ self._basis

    def radius_slopes(self, modes: Array, shapes: Array, which: NDArray[np.bool_]) -> Array:
        """The derivatives of the sizes of some of the predictor's poles, one in each row."""
        centre = self.centre
        left, right = (
            (np.linalg.pinv(shapes).T * (modes.conj() / np.maximum(abs(modes), 1e-9))).T[which],
            shapes.T[which],
        )
        slopes = np.zeros((len(left), len(self._basis)))
        slopes[:, : len(self.dA)] = np.einsum("ki,dij,kj->kd", left, self.dA - centre.K @ self.dC, right).real
        of_K = -np.einsum("ki,oj,kj->koi", left, centre.C, right).real
        slopes[:, self.shared - centre.K.size : self.shared] = of_K.reshape(len(left), -1)
        return slopes @ self._basis


class Likelihood:
    """Judges and improves predictors on some logs, whose signals are scaled to a spread of about one.

    If the logs start `at_rest`, the plant has long been under their first inputs. Else nothing is assumed of the past.
    With `one_delay`, all inputs share their dead time.
    """

    def __init__(
        self, logs: Sequence[Log], free: Free = "all", *, at_rest: bool = False, one_delay: bool = False
    ) -> None:
        self.logs, self.free, self.at_rest, self.one_delay = list(logs), free, at_rest, one_delay
        self.rows, self.longest = sum(len(log.y) for log in logs), max(len(log.y) for log in logs)
        self.usual_step = np.sqrt((np.vstack([np.diff(log.y, axis=0) for log in logs]) ** 2).mean(axis=0)) + 1e-9
        self._rest = np.array([log.u[0] for log in logs]) if at_rest else None
        self._floor = np.diag((RESOLUTION * self.usual_step) ** 2)
        self._aligned: tuple[tuple[int, ...], list[Log]] = (), []

    def permitted(self, delays: Sequence[int]) -> tuple[int, ...]:
        """The nearest dead times that may be tried."""
        most = min(MAX_DELAY, MAX_DIMENSION // (2 * len(delays)), min(len(log.y) for log in self.logs) // 4)
        return tuple(min(max(min(delays) if self.one_delay else delay, 0), most) for delay in delays)

    def skipped(self, delays: tuple[int, ...]) -> int:
        """The first rows of each log, which answer to inputs that are not known."""
        return 0 if self.at_rest else max(delays)

    def aligned(self, delays: tuple[int, ...]) -> list[Log]:
        """The logs as a predictor with these dead times takes them."""
        if self._aligned[0] != delays:
            self._aligned = delays, [log.delayed(delays).rows(self.skipped(delays)) for log in self.logs]
        return self._aligned[1]

    def near(self, predictor: Predictor) -> Coordinates:
        return Coordinates(predictor, self.free, self._rest)

    def judge(self, predictor: Predictor) -> Fit:
        (p, n), m = predictor.C.shape, len(predictor.delays)
        sizes = np.asarray(abs(np.linalg.eigvals(predictor.F)), float)
        if sizes.max() > 1 + _RUNAWAY / self.longest:
            return Fit(predictor, math.inf, np.eye(p), math.inf)
        errors = predictor.errors(self.aligned(predictor.delays))
        covariance = errors.T @ errors / len(errors) + self._floor
        covariance += 1e-12 * np.diag(np.diag(covariance))  # a wild predictor's errors may be all alike
        deviance = self.rows * np.linalg.slogdet(covariance)[1] + (self._overshoot(sizes) ** 2).sum()
        deviance += self._unexplained(self.skipped(predictor.delays), np.diag(covariance))
        levels = 2 * p if self.at_rest else 4 * n + self.lasting(sizes)  # at Akaike's price: they matter to few rows
        price = math.log(self.rows) * (2 * n * p + predictor.order * m) + len(self.logs) * levels
        return Fit(predictor, deviance, covariance, deviance + price + 2 * np.log1p(predictor.delays).sum())

    def lasting(self, sizes: Array) -> float:
        """The further price of a parameter on each of some modes. One that lasts measures it more finely, by the root
        of its memory, and so has that many more chances to fit noise.
        """
        return float(-np.log(np.maximum(1 - sizes**2, 1 / self.longest)).sum())

    def improve(self, start: Predictor, steps: int, goal: float = math.inf) -> Fit:
        """Stops after `steps`, or when a step gains too little to matter or to bring the score down to `goal` in time.

        That is safe, since the fit is then judged on other rows.
        """
        if self.free == "simulation" and start.K.any():
            start = self.levelled(start.plant()._replace(A=stabilised(start.A, self.longest)))
        fit, level = self.judge(_at_rest(_well_scaled(start), self._rest)), 3
        for left in range(steps if math.isfinite(fit.deviance) else 0, 0, -1):
            near = self.near(fit.predictor)
            gram, slope = self.curvature(near, fit.covariance)
            scale = np.sqrt(np.maximum(np.diag(gram), 1e-12 * np.diag(gram).max()))
            values, vectors = np.linalg.eigh(gram / np.outer(scale, scale))
            values, along = np.maximum(values, 0), vectors.T @ (slope / scale)
            before = fit
            for tried in range(max(level - 1, 0), len(_DAMPINGS)):
                step = along / (values + _DAMPINGS[tried])
                if step @ along < _SETTLED / 10:
                    break
                trial = self.judge(near.moved(vectors @ step / scale))
                if trial.deviance < fit.deviance:
                    fit, level = trial, tried
                    break
            if before.deviance - fit.deviance < max(_SETTLED, (fit.score - goal) / (left + _GRACE)):
                break
        return fit

    def levelled(self, predictor: Predictor) -> Predictor:
        """With the best offsets and first states, on which the predictions depend linearly."""
        near = Coordinates(_at_rest(predictor, self._rest), "levels", self._rest)
        gram, slope = near.normal_equations(self.aligned(predictor.delays), np.eye(len(predictor.C)))
        root = inverse_root(gram)
        return near.moved(root @ (root.T @ slope))

    def curvature(self, near: Coordinates, covariance: Array) -> tuple[Array, Array]:
        """Half of the deviance's Hessian, after Gauss and Newton, and half of its downward slope."""
        gram, slope = near.normal_equations(self.aligned(near.centre.delays), whitener(covariance))
        modes, shapes = np.linalg.eig(near.centre.F)
        overshoot = self._overshoot(abs(modes))
        if overshoot.any():
            rows = 2 * self.longest * near.radius_slopes(modes, shapes, overshoot > 0)
            gram, slope = gram + rows.T @ rows, slope - rows.T @ overshoot[overshoot > 0]
        return gram, slope

    def _overshoot(self, sizes: Array) -> Array:
        """A soft wall for poles that outlast the log. A pure hum draws them to the circle, where a hard one jams."""
        return 2 * np.maximum(self.longest * (sizes - 1) + 1, 0)

    def _unexplained(self, rows: int, variances: Array) -> float:
        """What the rows that a dead time skips cost when guessed with no model. Else it would pay to skip hard ones."""
        if not rows:
            return 0.0
        heads = [log.y[: rows + 1] for log in self.logs]
        guesses = [np.minimum(head.var(axis=0), (np.diff(head, axis=0) ** 2).mean(axis=0)) for head in heads]
        return float(rows * np.log(np.maximum(np.array(guesses) / variances, 1)).sum())


def _at_rest(predictor: Predictor, inputs: Array | None) -> Predictor:
    """With the offsets that make each log's first state an equilibrium under its `inputs`, if there are any."""
    if inputs is None:
        return predictor
    return predictor._replace(offsets=predictor.starts - predictor.starts @ predictor.A.T - inputs @ predictor.B.T)


def _well_scaled(predictor: Predictor) -> Predictor:
    """In states that the outputs see alike. The basis is triangular, so disturbances stay apart from the plant."""
    seen = lyapunov_root(predictor.F / max(1.0, abs(np.linalg.eigvals(predictor.F)).max()), predictor.C, 8).total
    seen = np.asarray(np.linalg.qr(np.vstack([seen, 1e-6 * np.diag(np.linalg.norm(seen, axis=0) + 1e-9)]), mode="r"))
    return predictor.in_basis(seen / np.linalg.norm(seen[:, 0]))
