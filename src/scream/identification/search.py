"""Chooses the orders and the dead times. One rule decides everything: a change must lower Schwarz's criterion.

States are added while they pay, whatever they stand for. Then each mode that the inputs need not drive is handed to
the disturbances, so that a hum or a drift is predicted, and yet is no part of the plant.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from scipy.linalg import block_diag, schur

from scream._checks import Array
from scream.identification import regression
from scream.identification.likelihood import Fit, Likelihood
from scream.identification.predictor import Log, Predictor, whitener
from scream.models.conversions import minimal

Progress = Callable[[str, int, int], None]

_MORE_STATES = 12  # beyond one for each output, for the plant and its disturbances together
_PATIENCE = 2  # an oscillation takes two states, and the first alone may gain nothing
_NEAR = 20.0  # of score: a fit that stays this far behind the best is of no interest
_GLANCE, _FINISH = 4, 40  # steps for each of several starts, and for the best of them


def search(data: Likelihood, progress: Progress, least: int = 1) -> Fit:
    """The best predictor, with as many states as the logs support. The search is more patient below `least`."""
    p, m = data.logs[0].y.shape[1], data.logs[0].u.shape[1]
    most = max(least, p, min(max(p + _MORE_STATES, least + _PATIENCE), largest_order(data.rows, m + p)))
    fits: list[Fit] = []
    for n, fit in enumerate(_by_order(data, most), p):
        progress("trying orders", n - p + 1, most - p + 1)
        fits.append(fit)
        best = min(fits, key=_score)
        if n >= len(best.predictor.A) + _PATIENCE * (1 if n >= least else 3):
            break

    def price(fit: Fit) -> float:
        return float(fit.score + m * data.lasting(np.abs(np.linalg.eigvals(fit.predictor.plant().A)).astype(float)))

    while starts := list(_handed_over(best.predictor, p)):
        progress("telling the plant from its disturbances", len(best.predictor.A) - best.predictor.order, n - p + 1)
        smaller = _best_of(data, starts, price)
        if price(smaller) >= price(best):
            break
        best = smaller
    return best


def largest_order(rows: int, signals: int) -> int:
    return rows // (8 * signals) - 1


def with_order(data: Likelihood, found: Predictor, order: int) -> Predictor:
    """A plant of exactly this order, as like the one that was `found` as may be."""
    if order >= found.order:
        for i in range(order - found.order):
            found = found.extended(0.5 + i)
        return data.improve(found, _GLANCE).predictor
    if found.growth(data.longest) > 1:
        return [*_by_order(data, order)][-1].predictor
    # Too small a predictor would give up the slow response for the next step. So it is fitted as a simulation, to
    # the larger plant's simulation, which has no noise for feedback to bias it with.
    plant = data.levelled(found.plant())
    aligned = data.aligned(plant.delays)
    clean = [
        Log(log.u, np.vstack([log.y[: data.skipped(plant.delays)], plant.states(aligned[i], i) @ plant.C.T]))
        for i, log in enumerate(data.logs)
    ]
    twin, (A, B, C) = (
        Likelihood(clean, "simulation", at_rest=data.at_rest, one_delay=data.one_delay),
        minimal(plant.A, plant.B, plant.C),
    )
    starts = [[*_by_order(twin, order)][-1].predictor]
    if len(A) >= order:
        A, B, C, blank = A[:order, :order], B[:order], C[:, :order], np.zeros((len(clean), order))
        starts.append(twin.levelled(Predictor(A, B, C, 0 * C.T, blank, blank, plant.delays, order)))
    return _with_best_delays(twin, _best_of(twin, starts)).predictor


def at_delays(data: Likelihood, fit: Fit, delays: tuple[int, ...], steps: int = _FINISH) -> Fit:
    """`fit`, made again with other dead times. It is given up if it will not come near."""
    old = fit.predictor
    if old.order == len(old.A):
        start = regression.completed(data, old.F, old.C, delays, whitener(fit.covariance))
    else:
        start = data.levelled(old._replace(delays=delays))
    return data.improve(start, steps, fit.score + _NEAR)


def _by_order(data: Likelihood, most: int) -> Iterator[Fit]:
    """The best predictor of each size, from a state for each output up to `most`, with every state in the plant."""
    first = regression.first_delays(data)
    subspace = functools.cache(lambda delays: regression.Subspace(data, delays, most))
    fit, goal = None, math.inf
    for n in range(len(data.usual_step), most + 1):
        weight = whitener(fit.covariance) if fit else np.diag(1 / data.usual_step)
        starts = list(_grown(data, fit, weight) if fit else _first_order(data, first, weight))
        for delays in dict.fromkeys([first, fit.predictor.delays if fit else first]):
            starts.append(regression.completed(data, *subspace(delays).dynamics(n), delays, weight))
        fit = _with_best_delays(data, _best_of(data, starts, goal=goal))
        goal = min(goal, fit.score + _NEAR)
        yield fit


def _score(fit: Fit) -> float:
    return fit.score


def _best_of(
    data: Likelihood, starts: Iterable[Predictor], price: Callable[[Fit], float] = _score, goal: float = math.inf
) -> Fit:
    return data.improve(min((data.improve(start, _GLANCE) for start in starts), key=price).predictor, _FINISH, goal)


def _time_scales(data: Likelihood) -> Array:
    """In steps: from what is over in one, to what takes a tenth of the log."""
    return np.geomspace(0.5, data.longest / 10, 3)


def _first_order(data: Likelihood, delays: tuple[int, ...], weight: Array) -> Iterator[Predictor]:
    """A lag for each output."""
    C = np.eye(len(weight))
    for steps in _time_scales(data):
        F = np.exp(-1 / steps) * C
        yield regression.completed(data, F, C, regression.best_delays(data, F, C, delays, weight), weight)


def _grown(data: Likelihood, fit: Fit, weight: Array) -> Iterator[Predictor]:
    """The last fit with one more state, quick or slow. A quick one can also stand for a step of dead time."""
    old = fit.predictor
    for steps in _time_scales(data):
        new = old.extended(steps)
        delays = regression.best_delays(data, new.F, new.C, old.delays, weight)
        yield regression.completed(data, new.F, new.C, delays, weight)


def _with_best_delays(data: Likelihood, fit: Fit) -> Fit:
    """Jumps to what regression suggests, and then walks the dead times, together and singly, in strides that double."""
    old, m = fit.predictor, len(fit.predictor.delays)
    suggested = regression.best_delays(data, old.F, old.C, old.delays, whitener(fit.covariance))
    if suggested != old.delays:
        fit = min(fit, at_delays(data, fit, suggested), key=_score)
    tried = {old.delays, suggested}
    for which, way in itertools.product([np.ones(m, int), *np.eye(m, dtype=int)], (1, -1)):
        stride = 1
        while stride:
            delays = data.permitted((fit.predictor.delays + way * stride * which).tolist())
            trial = fit if delays in tried else at_delays(data, fit, delays, _GLANCE)
            tried.add(delays)
            fit, stride = (trial, 2 * stride) if trial.score < fit.score else (fit, int(stride > 1))
    return fit if fit.predictor is old else data.improve(fit.predictor, _FINISH)


def _handed_over(predictor: Predictor, least: int) -> Iterator[Predictor]:
    """For each of the plant's modes, the predictor in which it is a disturbance."""
    n = predictor.order
    modes = np.linalg.eigvals(predictor.A[:n, :n])
    for mode in modes[modes.imag >= 0]:

        def stays(real: float, imaginary: float, mode: complex = mode) -> bool:
            return bool(modes[abs(modes - complex(real, abs(imaginary))).argmin()] != mode)

        with contextlib.suppress(np.linalg.LinAlgError):  # it is too near another mode to be told from it
            _, turn, order = schur(predictor.A[:n, :n], sort=stays)
            if least <= order < n:
                new = predictor.in_basis(block_diag(turn.T, np.eye(len(predictor.A) - n)))
                new.A[order:, :order], new.B[order:] = 0.0, 0.0
                yield new._replace(order=order)
