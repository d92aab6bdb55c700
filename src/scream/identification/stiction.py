"""Notices a valve that sticks, by asking which valve's position explains the outputs best.

The valve stays put until its command is more than dead_band / 2 + stiction away, and then slips to dead_band / 2
short of it (He's model). Each trial valve is judged by a regression on its past and the outputs'.
"""

import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from scream._checks import Array
from scream._compile import bind, kernel
from scream.identification import regression
from scream.identification.likelihood import RESOLUTION, Likelihood
from scream.identification.logs import Units, liveliest
from scream.identification.predictor import Log, inverse_root
from scream.identification.search import search

_ROWS, _PAST = 5000, 24  # that are looked at; and that a regression looks back, which must leave nothing linear out
_BANDS = np.geomspace(0.02, 4, 32)  # of the input's spread: how far the command must turn back to move the valve
_EVIDENCE = 16.0  # of deviance, over a valve that follows its command along a curve, or up to its stops
_PRICE = 2.5  # of a regressor: Akaike's, and more for the choice among valves
_REFINEMENTS = 7


def positions(log: Log, dead_band: Array, stiction: Array) -> Log:
    """The log, with where such valves were in place of their commands."""
    if not (dead_band.any() or stiction.any()):
        return log
    arguments = np.array(log.u, order="C"), dead_band / 2, np.array(stiction)
    bind(_follow, *arguments)(*arguments)
    return Log(arguments[0], log.y)


@kernel
def _follow(u: Array, play: Array, stiction: Array) -> None:
    for t in range(1, len(u)):
        for j in range(len(play)):
            ahead = u[t, j] - u[t - 1, j]
            if abs(ahead) <= play[j] + stiction[j]:
                u[t, j] = u[t - 1, j]
            else:
                u[t, j] -= play[j] if ahead > 0 else -play[j]


def find(logs: Sequence[Log]) -> tuple[Array, Array]:
    """Each input's dead band and stiction, in its own units. Both are 0 unless the logs show them clearly."""
    units = Units.of(logs)
    sample = liveliest([units.scaled(log) for log in sorted(logs, key=lambda log: -len(log.y))[:5]], _ROWS)
    found = np.zeros((2, len(units.u_spread)))
    for j, commands in enumerate(np.vstack([log.u for log in sample]).T):
        if len(np.unique(commands)) > 2:  # between two levels, a valve that sticks is only one of another gain
            found[:, j] = _of_one([positions(log, *found) for log in sample], j)
    if found.any():  # a regression can be fooled by a hum under feedback, so the model itself has the last word
        behind = [positions(log, *found) for log in sample]
        plain, sticking = (search(Likelihood(each), lambda *_: None).score for each in (sample, behind))
        found *= sticking < plain - _EVIDENCE
    return found[0] * units.u_spread, found[1] * units.u_spread


def _of_one(logs: list[Log], j: int) -> tuple[float, float]:
    of_input, which = _regression(logs, j), np.eye(logs[0].u.shape[1])[j]

    @functools.cache
    def deviance(valve: tuple[float, float]) -> float:
        return of_input([positions(log, valve[0] * which, valve[1] * which).u[:, j] for log in logs])

    best = min(((band * (1 - slip), band * slip) for band in _BANDS for slip in (0, 0.5, 1)), key=deviance)
    plain, step = deviance((0, 0)), sum(best) / 4
    if deviance(best) > plain - _EVIDENCE / 4:
        return 0.0, 0.0
    for _ in range(_REFINEMENTS):  # along the band, which the logs show best, and along its share of slip
        moves = itertools.product((0, -step / 4, step / 4), (0, -step, step))
        best, step = min(((max(best[0] + a - b, 0), max(best[1] + b, 0)) for a, b in moves), key=deviance), step * 0.6
    bends = itertools.product(np.linspace(-0.3, 0.3, 7), np.linspace(-0.1, 0.1, 5))
    curved = min(of_input([np.polyval([b, a, 1, 0], log.u[:, j]) for log in logs]) for a, b in bends)
    ends = np.quantile(np.concatenate([log.u[:, j] for log in logs]), [[0, 0.02, 0.1, 0.25], [1, 0.98, 0.9, 0.75]])
    clipped = min(of_input([log.u[:, j].clip(*each) for log in logs]) for each in itertools.product(*ends))
    return best if deviance(best) < min(curved, clipped) - _EVIDENCE else (0.0, 0.0)


def _regression(logs: list[Log], j: int) -> Callable[[list[Array]], float]:
    """The deviance of the outputs' long autoregression, as a function of what stands for input j in each log."""
    past, delays = regression.lookback(logs, _PAST), regression.first_delays(Likelihood(logs))

    def lagged(signal: Array, delay: int) -> Array:
        """The last rows, and those around the dead time, which a valve that sticks makes seem longer than it is."""
        lags = sorted({*range(1, past + 1), *range(max(delay - past // 3, 1), delay + past - past // 3)})
        return sliding_window_view(np.pad(signal, (lags[-1], 0), "edge"), len(signal))[lags[-1] - np.array(lags), past:]

    def known(i: int, log: Log) -> Array:
        inputs = (lagged(u, delay) for at, (u, delay) in enumerate(zip(log.u.T, delays, strict=True)) if at != j)
        offsets = np.eye(len(logs))[:, [i] * (len(log.y) - past)]
        return np.vstack([*inputs, *(lagged(y, 0) for y in log.y.T), offsets])

    X, Y = np.hstack([known(*each) for each in enumerate(logs)]), np.vstack([log.y[past:] for log in logs])
    basis = X.T @ inverse_root(X @ X.T)
    left, ridge = Y - basis @ (basis.T @ Y), 1e-8 * len(Y)
    floor = len(Y) * (RESOLUTION * np.diff(Y, axis=0).std(axis=0)) ** 2 + 1e-9 * (left**2).sum(axis=0) + 1e-300

    def deviance(inputs: list[Array]) -> float:
        V = np.hstack([lagged(u, delays[j]) for u in inputs])
        shared, pull = V @ basis, V @ left
        inverse = np.linalg.inv(V @ V.T - shared @ shared.T + ridge * np.eye(len(V)))
        after = np.maximum((left**2).sum(axis=0) - (pull * (inverse @ pull)).sum(axis=0), 0) + floor
        # One sine, or pure feedback, gives few regressors that are independent, and any valve gives more.
        rank = len(V) - ridge * np.trace(inverse)
        return float(((len(Y) - len(X) - len(V)) * np.log(after) + _PRICE * rank).sum())

    return deviance
