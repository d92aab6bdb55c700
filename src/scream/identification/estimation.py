"""Decides which rows are fitted, and whether the logs start at rest."""

import math
from typing import NamedTuple

from scream._checks import Array
from scream.identification import uncertainty
from scream.identification.doubts import LOOSE
from scream.identification.likelihood import Fit, Likelihood
from scream.identification.logs import liveliest, starts_held
from scream.identification.predictor import Log, Predictor
from scream.identification.search import Progress, search, with_order

_SEARCHED = 20_000  # rows times signals on which the orders and the dead times are chosen,
_FITTED = 400_000  # and to which the parameters are then fitted
_NEARLY = math.log(1.5)  # of deviance a row: errors of half as much variance again


class Estimate(NamedTuple):
    data: Likelihood  # the rows that were fitted
    best: Fit
    spread: Array  # its standard error, for each input
    chosen: Predictor  # the same, or the likest to it of the order that was asked for

    def alternatives(self) -> list[Predictor]:
        fuller = [self.best.predictor] if self.chosen.order < self.best.predictor.order else []
        return fuller + uncertainty.neighbours(self.data, self.best)


def estimate(logs: list[Log], order: int | None, at_rest: bool, progress: Progress) -> Estimate:
    """Unless they are known to be `at_rest`, the logs are first fitted with nothing assumed of their past.

    That leaves a step test loose: with few rows before the step, the response might be the tail of an earlier one. So
    if the inputs begin as a step test's, a start at rest is tried too, and kept if it explains the logs as well.
    If it does so only nearly, it is still a better guess than a loose fit, but the doubt stays.
    """
    found = _assuming(logs, order, at_rest, progress)
    if not at_rest and found.spread.max() > LOOSE / 4 and all(map(starts_held, logs)):
        resting = _assuming(logs, order, True, progress)
        worse = resting.best.score / resting.data.rows - found.best.score / found.data.rows
        if worse < math.log(found.data.rows) / found.data.rows:
            found = resting
        elif worse < _NEARLY and found.spread.max() > LOOSE:
            found = resting._replace(spread=found.spread)
    if order is None or order == found.chosen.order:
        return found
    progress(f"fitting order {order}", 0, 1)
    sample = _part(logs, _SEARCHED, order, found.data.at_rest)
    return found._replace(chosen=with_order(sample, sample.levelled(found.chosen), order))


def _assuming(logs: list[Log], order: int | None, at_rest: bool, progress: Progress) -> Estimate:
    data, longer = (_part(logs, size, order, at_rest) for size in (_SEARCHED, _FITTED))
    best = search(data, progress, order or 1)
    if longer.rows > data.rows and math.isfinite(longer.judge(best.predictor).deviance):
        progress("fitting more of the log", 0, 1)
        data, best = longer, longer.improve(longer.levelled(best.predictor), 10)
    return Estimate(data, best, uncertainty.spread(data, best), best.predictor)


def _part(logs: list[Log], size: int, order: int | None, at_rest: bool) -> Likelihood:
    """Dead times that differ take states of their own, so a given order rules them out."""
    rows = size // (logs[0].u.shape[1] + logs[0].y.shape[1])
    return Likelihood(liveliest(logs, rows, at_rest=at_rest), at_rest=at_rest, one_delay=order is not None)
