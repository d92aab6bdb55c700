"""Learning tasks on a user's table, beside naive baselines."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from scream import _checks
from scream._checks import Array
from scream.learning.domains import Ball, Box, Domain, Simplex
from scream.learning.losses import LogisticLoss, LogWealthLoss, OutcomeLoss, PinballLoss, SquaredLoss, movement
from scream.learning.play import play
from scream.studies.learners import facts, make_learner


@dataclass(frozen=True)
class Task:
    """`loss` has no switching cost: that is added in the table. A baseline is its losses and its movement."""

    loss: OutcomeLoss
    domain: Domain
    names: list[str]  # of the decision's entries
    unit: str
    baselines: dict[str, tuple[Array, float]]


def regression(features: pd.DataFrame, target: Array, radius: float) -> Task:
    y = _standardised(target[:, None])[:, 0]
    loss = SquaredLoss(_design(features), y)
    guesses = {"running mean": _running_mean(y), "last value": np.append(0.0, y[:-1])}
    baselines = {name: ((guess - y) ** 2 / 2, float(abs(np.diff(guess)).sum())) for name, guess in guesses.items()}
    return Task(
        loss,
        Ball(loss.dim, radius),
        ["intercept", *features],
        "half the squared error, in standard deviations",
        baselines,
    )


def classification(features: pd.DataFrame, labels: "pd.Series[str]", radius: float) -> Task:
    classes = sorted(set(labels))
    if len(classes) != 2:
        raise ValueError(f"column {labels.name!r} must hold two classes, but holds {len(classes)}: {classes[:5]}")
    positive = (labels == classes[1]).to_numpy(float)
    loss = LogisticLoss(_design(features), positive)
    rate = (np.cumsum(positive) - positive + 1) / (np.arange(len(positive)) + 2)
    naive = -np.log(np.where(positive > 0, rate, 1 - rate)), float(abs(np.diff(np.log(rate / (1 - rate)))).sum())
    baselines = {"running frequency": naive, "coin": (np.full(len(positive), math.log(2)), 0.0)}
    return Task(loss, Ball(loss.dim, radius), ["intercept", *features], f"log loss for class {classes[1]!r}", baselines)


def capacity(demand: Array, shortage_cost: float) -> Task:
    """A spare unit costs 1 a round, and a missing one `shortage_cost`."""
    shortage = _checks.number("the shortage cost", shortage_cost)
    if demand.max() <= 0:
        raise ValueError("the demand is never above 0; choose another column")
    # The pinball loss is the newsvendor's divided by the sum of the prices, so both sides are scaled up.
    loss = PinballLoss(np.full(len(demand), 1 + shortage), (1 + shortage) * demand, quantile=shortage / (1 + shortage))
    last = np.append(0.0, demand[:-1])
    plans = {"last demand": last, "peak so far": np.maximum.accumulate(last), "running mean": _running_mean(demand)}
    return Task(
        loss,
        Box(0, demand.max()),
        ["capacity"],
        "cost of spare and missing units",
        _scored(loss, {name: plan[:, None] for name, plan in plans.items()}),
    )


def portfolio(price_ratios: pd.DataFrame) -> Task:
    odd = (price_ratios <= 0) | (price_ratios.median() > 2)
    if odd.to_numpy().any():
        row, column = np.argwhere(odd.to_numpy())[0]
        raise ValueError(
            f"row {price_ratios.index[row]}, column {price_ratios.columns[column]!r}: "
            f"{price_ratios.iloc[row, column]} is no "
            "price ratio; expected each day's price over the day before's, which is near 1"
        )
    loss = LogWealthLoss(price_ratios)
    growth = np.cumsum(np.log(loss.features), axis=0) - np.log(loss.features)
    held = np.exp(growth - growth.max(axis=1, keepdims=True))
    baselines = _scored(
        loss,
        {"equal weights": np.full_like(held, 1 / loss.dim), "buy and hold": held / held.sum(axis=1, keepdims=True)},
    )
    baselines["buy and hold"] = baselines["buy and hold"][0], 0.0  # its weights drift, but it never trades
    return Task(loss, Simplex(loss.dim), loss.feature_names, "minus the log of wealth", baselines)


def run_task(task: Task, learners: list[str], switching_cost: float) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The table of totals, and the decisions of the last learner."""
    weight = _checks.number("the switching cost", switching_cost, zero=True)
    known = facts(task.loss, task.domain, weight)
    ready = {name: make_learner(name, task.domain, known) for name in learners}
    runs = {name: play(learner, task.loss) for name, learner in ready.items()}
    scores = {name: (run.losses, float(run.movement.sum())) for name, run in runs.items()} | task.baselines
    table = pd.DataFrame(
        [
            (name, losses.sum(), weight * moved, losses.sum() + weight * moved)
            for name, (losses, moved) in scores.items()
        ],
        columns=["method", "loss", "switching", "total"],
    )
    return table, pd.DataFrame(runs[learners[-1]].decisions, columns=task.names)


def _scored(loss: OutcomeLoss, plans: dict[str, Array]) -> dict[str, tuple[Array, float]]:
    return {name: (loss.values(plan), float(movement(plan).sum())) for name, plan in plans.items()}


def _design(features: pd.DataFrame) -> Array:
    return np.column_stack([np.ones(len(features)), _standardised(features.to_numpy(float))])


def _standardised(values: Array) -> Array:
    spread = values.std(axis=0)
    return np.asarray(
        (values - values.mean(axis=0)) / np.where(spread > 1e-12 * abs(values).max(axis=0), spread, np.inf)
    )


def _running_mean(values: Array) -> Array:
    return np.asarray((np.cumsum(values) - values) / np.maximum(np.arange(len(values)), 1))
