"""What a record shows: each measure under our controller and under the base, and an interval for their ratio."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from scream._checks import Array
from scream.files.problem import Scenario
from scream.models import limits
from scream.models.actuators import mechanics, reversals, wear
from scream.models.costs import move_weights, values_at
from scream.models.plant import sensors

CONFIDENCE = 0.95
SETTLING = 0.2  # of each block is left out, since it still shows the controller that came before
FEWEST_GROUPS = 4
BATCHES = 10  # into which each controller's time is cut, where there are no blocks
NEITHER, OURS, BASE = range(3)


@dataclass(frozen=True)
class History:
    """One row a sample. NaN is a missing value."""

    seconds: Array
    modes: NDArray[Any]
    arms: NDArray[Any]  # NEITHER, OURS or BASE
    blocks: Array  # NaN outside a randomised trial
    errors: Array
    readings: Array
    actions: Array
    outputs: list[str]
    inputs: list[str]

    @property
    def period(self) -> float:
        steps = np.diff(self.seconds)
        return float(np.median(steps[steps > 0])) if (steps > 0).any() else 1.0

    @property
    def follows(self) -> NDArray[np.bool_]:
        """Whether each row comes straight after the one before. A few lost rows are no break."""
        steps = np.diff(self.seconds, prepend=-math.inf)
        return np.asarray((steps >= 0) & (steps < 10.5 * self.period))


class Contrast(NamedTuple):
    """Means for each sample, and an interval for ours over the base's. NaN is what the data do not tell."""

    ours: float
    base: float
    least: float
    most: float

    @property
    def ratio(self) -> float:
        return self.ours / self.base if self.base > 0 else math.nan

    def rooted(self) -> "Contrast":
        return Contrast(*map(math.sqrt, self))

    def times(self, factor: float) -> "Contrast":
        return self._replace(ours=factor * self.ours, base=factor * self.base)


class Design(NamedTuple):
    """Which rows count, and the groups of them that are taken as independent."""

    arms: NDArray[Any]
    groups: NDArray[Any]
    size: int  # how many groups there are
    randomised: bool


def design(history: History) -> Design:
    """A group is a pair of randomised blocks. A record with too few of those is cut into batches."""
    in_trial = ~np.isnan(history.blocks)
    blocks = np.where(in_trial, history.blocks, -1).astype(np.int64)
    arms = _settled(history, np.where(in_trial, history.arms, NEITHER), blocks)
    pairs = np.intersect1d(blocks[arms == OURS] // 2, blocks[arms == BASE] // 2)
    if len(pairs) >= FEWEST_GROUPS:
        arms = np.where(np.isin(blocks // 2, pairs), arms, NEITHER)
        return Design(arms, np.searchsorted(pairs, blocks // 2), len(pairs), randomised=True)
    arms, groups = _settled(history, history.arms, blocks), np.zeros(len(blocks), np.int64)
    for arm in (OURS, BASE):
        rows = np.flatnonzero(arms == arm)
        groups[rows] = np.arange(len(rows)) * BATCHES // max(len(rows), 1)
    return Design(arms, groups, BATCHES, randomised=False)


def _settled(history: History, arms: NDArray[Any], blocks: NDArray[Any]) -> NDArray[Any]:
    """Leaves out the start of each stretch: the same time for all, or a share of a stretch that is short."""
    same = history.follows & (np.diff(arms, prepend=-1) == 0) & (np.diff(blocks, prepend=-2) == 0)
    starts = np.flatnonzero(~same)
    lengths = np.diff(starts, append=len(arms))
    counted = np.sort(lengths[arms[starts] != NEITHER])
    usual = counted[np.searchsorted(np.cumsum(counted), counted.sum() / 2)] if len(counted) else 0
    settling = SETTLING * np.where(blocks[starts] >= 0, usual, np.minimum(lengths, usual))
    age = np.arange(len(arms)) - np.repeat(starts, lengths)
    return np.where(age >= np.repeat(settling, lengths), arms, NEITHER)


def contrast(values: Array, plan: Design) -> Contrast:
    """The interval is Student's, on the jackknife of the ratio, which leaves out one group at a time."""
    sums, counts = np.zeros((2, 2, plan.size))
    for i, arm in enumerate((OURS, BASE)):
        rows = (plan.arms == arm) & ~np.isnan(values)
        sums[i] = np.bincount(plan.groups[rows], values[rows], plan.size)
        counts[i] = np.bincount(plan.groups[rows], minlength=plan.size)
    groups = int(counts.all(axis=0).sum())
    with np.errstate(all="ignore"):
        ours, base = (sums.sum(axis=1) / counts.sum(axis=1)).tolist()
        rest = (sums.sum(axis=1)[:, None] - sums) / (counts.sum(axis=1)[:, None] - counts)
        spread = math.sqrt(plan.size - 1) * float(np.std(rest[0] / rest[1]))
    if groups < FEWEST_GROUPS or not base > 0 or not math.isfinite(spread):
        return Contrast(ours, base, math.nan, math.nan)
    margin = float(stdtrit(groups - 1, (1 + CONFIDENCE) / 2)) * spread
    return Contrast(ours, base, max(ours / base - margin, 0.0 if ours >= 0 else -math.inf), ours / base + margin)


def moves(history: History) -> Array:
    """Of each input since the row before; NaN across a break."""
    return np.where(history.follows[:, None], np.diff(history.actions, axis=0, prepend=math.nan), math.nan)


def costs(history: History, scenario: Scenario | None) -> Array:
    """The scenario's cost of each row, on what was measured. Without one, the sum of the squared errors."""
    if scenario is None:
        return np.asarray((history.errors**2).sum(axis=1))
    plant, cost, moved = scenario.plant, scenario.cost, moves(history)
    points = np.hstack([history.errors @ np.linalg.pinv(sensors(plant)).T, history.actions - plant.u_op])
    prices = mechanics(plant, limits.actuator(plant, scenario.options), scenario.actuators)
    paid = (
        wear(prices, moved)
        + values_at(cost, points, len(plant.A))
        + (moved @ move_weights(cost, len(plant.inputs)) * moved).sum(axis=1)
    )
    band = limits.bands(plant, scenario.soft_limits)[plant.C is not None]
    return np.asarray(paid + (history.readings - np.clip(history.readings, *band[:2])) ** 2 @ band.weights)


def measures(history: History, scenario: Scenario | None, plan: Design) -> Iterator[tuple[str, Contrast]]:
    yield "cost of a step" if scenario else "squared error", contrast(costs(history, scenario), plan)
    for name, errors in zip(history.outputs, history.errors.T, strict=True):
        yield f"{name}: RMS error", contrast(errors**2, plan).rooted()
        yield f"{name}: mean absolute error", contrast(abs(errors), plan)
    hourly = 3600 / history.period
    for name, actions, moved in zip(history.inputs, history.actions.T, moves(history).T, strict=True):
        turns = reversals(moved[:, None])[:, 0] + 0 * moved
        yield f"{name}: mean", contrast(actions, plan)
        yield f"{name}: travel an hour", contrast(abs(moved), plan).times(hourly)
        yield f"{name}: reversals an hour", contrast(turns, plan).times(hourly)
