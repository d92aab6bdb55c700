"""Decides which rows are fitted, whether the logs start at rest, and whether some outputs are later than others."""

import math
from typing import NamedTuple

import numpy as np

from scream._checks import MAX_DIMENSION, Array
from scream.identification import uncertainty
from scream.identification.doubts import LOOSE
from scream.identification.likelihood import Fit, Likelihood
from scream.identification.logs import liveliest, starts_held
from scream.identification.predictor import Log, Predictor, stabilised
from scream.identification.regression import first_delays
from scream.identification.search import Progress, search, with_order
from scream.models.response import response

_SEARCHED = 20_000  # rows times signals on which the orders and the dead times are chosen,
_FITTED = 400_000  # and to which the parameters are then fitted
_LEAST_LAG = 2  # steps; the search finds a state for anything less
_FELT = 0.1  # of the strongest input's effect on an output; a weaker one's dead time is not to be trusted
_NEVER = 1e9
_NEARLY = math.log(1.5)  # of deviance a row: errors of half as much variance again


class Estimate(NamedTuple):
    data: Likelihood  # the rows that were fitted
    best: Fit
    spread: Array  # its standard error, for each input
    chosen: Predictor  # the same, or the likest to it of the order that was asked for
    lags: tuple[int, ...]  # the outputs' own dead times, which are taken out of `data`

    @property
    def score(self) -> float:
        return self.best.score / self.data.rows

    def alternatives(self) -> list[Predictor]:
        fuller = [self.best.predictor] if self.chosen.order < self.best.predictor.order else []
        return fuller + uncertainty.neighbours(self.data, self.best)


def estimate(logs: list[Log], order: int | None, at_rest: bool, progress: Progress) -> Estimate:
    """The best of the fits with and without dead times on the outputs. They take states, so `order` rules them out."""
    found = _starting(logs, order, at_rest, progress)
    if order is None and any(lags := _output_lags(found.data, progress)):
        later = _starting([log.advanced(lags).rows(0, -max(lags)) for log in logs], order, at_rest, progress)
        return later._replace(lags=lags) if later.score < found.score else found
    if order is None or order == found.chosen.order:
        return found
    progress(f"fitting order {order}", 0, 1)
    sample = _part(logs, _SEARCHED, order, found.data.at_rest)
    return found._replace(chosen=with_order(sample, sample.levelled(found.chosen), order))


def _output_lags(data: Likelihood, progress: Progress) -> tuple[int, ...]:
    """By how much each output is later than the soonest, whichever input moves it. Each is fitted alone for that."""
    p = len(data.usual_step)
    alone = [Likelihood([Log(u, y[:, [i]]) for u, y in data.logs], at_rest=data.at_rest) for i in range(p)]
    if p == 1 or np.ptp([first_delays(each) for each in alone], axis=0).max() < _LEAST_LAG:
        return (0,) * p
    delays = np.zeros((p, len(data.logs[0].u.T)))
    for i, each in enumerate(alone):
        progress("finding each output's dead time", i, p)
        A, B, C, *_ = plant = search(each, lambda *_: None).predictor.plant()
        reach = np.linalg.norm(
            C @ response(stabilised(A, data.longest), B, np.zeros((data.longest, *B.shape))), axis=0
        )[0]
        delays[i] = np.where(reach >= _FELT * reach.max(), plant.delays, _NEVER)
    lags = np.where(delays < _NEVER, delays - delays.min(axis=0), _NEVER).min(axis=1)
    return tuple(int(min(lag, MAX_DIMENSION // (4 * p))) * bool(lag >= _LEAST_LAG) for lag in lags)


def _starting(logs: list[Log], order: int | None, at_rest: bool, progress: Progress) -> Estimate:
    """Unless they are known to be `at_rest`, the logs are first fitted with nothing assumed of their past.

    That leaves a step test loose: with few rows before the step, the response might be the tail of an earlier one. So
    if the inputs begin as a step test's, a start at rest is tried too, and kept if it explains the logs as well.
    If it does so only nearly, it is still a better guess than a loose fit, but the doubt stays.
    """
    found = _assuming(logs, order, at_rest, progress)
    if not at_rest and found.spread.max() > LOOSE / 4 and all(map(starts_held, logs)):
        resting = _assuming(logs, order, True, progress)
        worse = resting.score - found.score
        if worse < math.log(found.data.rows) / found.data.rows:
            found = resting
        elif worse < _NEARLY and found.spread.max() > LOOSE:
            found = resting._replace(spread=found.spread)
    return found


def _assuming(logs: list[Log], order: int | None, at_rest: bool, progress: Progress) -> Estimate:
    data, longer = (_part(logs, size, order, at_rest) for size in (_SEARCHED, _FITTED))
    best = search(data, progress, order or 1)
    if longer.rows > data.rows and math.isfinite(longer.judge(best.predictor).deviance):
        progress("fitting more of the log", 0, 1)
        data, best = longer, longer.improve(longer.levelled(best.predictor), 10)
    return Estimate(data, best, uncertainty.spread(data, best), best.predictor, (0,) * len(data.usual_step))


def _part(logs: list[Log], size: int, order: int | None, at_rest: bool) -> Likelihood:
    """Dead times that differ take states of their own, so a given order rules them out."""
    rows = size // (logs[0].u.shape[1] + logs[0].y.shape[1])
    return Likelihood(liveliest(logs, rows, at_rest=at_rest), at_rest=at_rest, one_delay=order is not None)
