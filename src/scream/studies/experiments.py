"""The paper's claims as seeded experiments. Each gives one row for every seed, setting and method."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from scream import _checks
from scream._checks import Array
from scream.analysis.regret import policy_regret
from scream.control.adaptive.controller import AutoScreamControl
from scream.control.baselines.feedback import LQR
from scream.control.paper.scream import GPC, ScreamControl
from scream.learning.domains import Ball
from scream.learning.losses import LinearLoss, SquaredLoss
from scream.learning.play import play
from scream.models.costs import QuadraticCost
from scream.models.plant import Plant
from scream.simulation.runs import simulate
from scream.studies import figures
from scream.studies.learners import USUAL, facts, make_learner

Row = dict[str, Any]


def drifting_regression(rng: np.random.Generator, shrink: int) -> Iterator[Row]:
    """Regression in 10 dimensions, with a new model every 1,000 of 20,000 rounds."""
    T, dim = 20_000 // shrink, 10
    X = _directions(rng, T, dim) * rng.uniform(size=(T, 1)) ** (1 / dim)
    y = (X * _directions(rng, 20, dim)[np.arange(T) * 20 // T]).sum(axis=1) + 0.1 * rng.uniform(size=T)
    loss, domain = SquaredLoss(X, y), Ball(dim, 1.0)
    for weight in (0.2, 2.0, 20.0):
        for name in USUAL:
            run = play(make_learner(name, domain, facts(loss, domain, weight)), loss)
            switching = weight * run.movement.sum()
            yield {
                "switching weight": weight,
                "method": name,
                "loss": run.total_loss,
                "switching": switching,
                "total": run.total_loss + switching,
            }


def changing_control(rng: np.random.Generator, shrink: int) -> Iterator[Row]:
    """A double integrator whose cost weights and disturbance frequency change, slowly or in five jumps."""
    T, plant, nominal = 10_000 // shrink, Plant([[1, 1], [0, 1]], [0, 1]), QuadraticCost(np.eye(2), 1)
    ramp = np.arange(T) / T
    for change, phase in (
        ("slow", (1 - np.cos(2 * np.pi * ramp)) / 2),
        ("abrupt", rng.uniform(size=5)[np.arange(T) * 5 // T]),
    ):
        levels = [
            QuadraticCost(10 ** (level - 0.5) * np.eye(2), 10 ** (0.5 - level)) for level in np.linspace(0, 1, 101)
        ]
        costs = [levels[round(100 * each)] for each in phase]
        d = np.sin(np.cumsum(0.05 + 0.6 * phase)[:, None] + rng.uniform(0, 7, 2)) + 0.3 * rng.normal(size=(T, 2))
        steps, radii = 1e-5 * 2.0 ** np.arange(8), 2 * 0.8 ** np.arange(8)
        W = float(np.linalg.norm(d, axis=1).max())
        controllers: dict[str, list[Any]] = {
            "lqr": [LQR(plant, nominal)],
            "gpc, tuned": [GPC(plant, nominal, memory=8, step_size=step, radii=radii) for step in steps],
            "scream, Theorem 4": [
                ScreamControl.from_bounds(plant, nominal, horizon=T, disturbance_bound=W, cost_gradient=2 * 10**0.5)
            ],
            "scream, by hand": [
                ScreamControl(
                    plant, nominal, memory=8, step_sizes=steps, meta_rate=1e-3, switching_weight=1.0, radii=radii
                )
            ],
            "auto": [AutoScreamControl(plant, nominal)],
        }
        totals = {
            name: min(simulate(plant, each, d, cost=costs).total_cost for each in tried)
            for name, tried in controllers.items()
        }
        yield from (
            {"change": change, "method": name, "share of LQR's cost": total / totals["lqr"]}
            for name, total in totals.items()
        )


def regret_by_horizon(rng: np.random.Generator, shrink: int) -> Iterator[Row]:
    """Dynamic policy regret on the lower bound's random linear losses, with the path length held at about 12."""
    for T in (10**3, 10**4, 10**5, 10**6):
        yield from ({"horizon": T // shrink} | row for row in _hard_stream(rng, T // shrink, 10))


def regret_by_path(rng: np.random.Generator, shrink: int) -> Iterator[Row]:
    """The same losses over 100,000 rounds, against comparators that jump 4 to 1,024 times."""
    for jumps in (4, 16, 64, 256, 1024):
        yield from (
            {"path length": round(jumps * 4 / np.pi)} | row for row in _hard_stream(rng, 100_000 // shrink, jumps + 1)
        )


def _hard_stream(rng: np.random.Generator, T: int, segments: int) -> Iterator[Row]:
    """Nothing can be learnt from random unit gradients, but each segment's best point gains sqrt(its length)."""
    gradients, owner = _directions(rng, T, 2), np.arange(T) * segments // T
    sums = np.column_stack([np.bincount(owner, column) for column in gradients.T])
    comparator = -(sums / np.linalg.norm(sums, axis=1, keepdims=True))[owner]
    unary, domain = LinearLoss(gradients), Ball(2, 1.0)
    charged = LinearLoss(gradients, switching_cost=1.0)
    for name in USUAL:
        yield {
            "method": name,
            "regret": policy_regret(play(make_learner(name, domain, facts(unary, domain, 1.0)), charged), comparator)[
                -1
            ],
        }


def _directions(rng: np.random.Generator, count: int, dim: int) -> Array:
    points = rng.normal(size=(count, dim))
    return np.asarray(points / np.linalg.norm(points, axis=1, keepdims=True))


EXPERIMENTS: dict[str, Callable[[np.random.Generator, int], Iterator[Row]]] = {
    "regression": drifting_regression,
    "control": changing_control,
    "horizon": regret_by_horizon,
    "path-length": regret_by_path,
}


@dataclass(frozen=True)
class Experiment:
    """The columns of `runs` are the setting, the method, the measures, and the seed."""

    description: str
    runs: pd.DataFrame

    def summary(self) -> pd.DataFrame:
        """Each measure's mean and standard deviation over the seeds."""
        grouped = self.runs.drop(columns="seed").groupby(list(self.runs.columns[:2]), sort=False)
        return grouped.mean().join(grouped.std().fillna(0.0).add_suffix(" std")).reset_index()

    def exponents(self) -> dict[str, float]:
        """For regret, the slope of its mean against the setting on logarithmic axes. The theory's is 1/2."""
        if "regret" not in self.runs:
            return {}
        positive = self.summary().query("regret > 0").groupby("method", sort=False)
        return {
            str(name): float(np.polyfit(np.log(rows.iloc[:, 0]), np.log(rows["regret"]), 1)[0])
            for name, rows in positive
            if len(rows) > 1
        }

    def figure(self) -> Figure:
        summary, (setting, _, *measures, _), exponents = self.summary(), self.runs.columns, self.exponents()
        figure, axes = figures.panels(len(measures), across=True)
        methods = summary.groupby("method", sort=False)
        for panel, measure in zip(axes, measures, strict=True):
            for i, (name, rows) in enumerate(methods):
                if exponents:
                    label = f"{name}: exponent {exponents.get(str(name), np.nan):.2f}"
                    panel.errorbar(
                        rows[setting], rows[measure], rows[f"{measure} std"], label=label, marker="o", capsize=3
                    )
                else:
                    at = np.arange(len(rows)) + (i + 0.5) * 0.8 / len(methods) - 0.4
                    panel.bar(at, rows[measure], 0.8 / len(methods), yerr=rows[f"{measure} std"], label=name, capsize=2)
                    panel.set_xticks(np.arange(len(rows)), rows[setting])
            if exponents:
                x = np.unique(summary[setting])
                panel.loglog(
                    x, 0.7 * summary[measure].abs().min() * np.sqrt(x / x[0]), "k:", label="theory: exponent 0.50"
                )
            panel.set(xlabel=setting, ylabel=measure, yscale="log" if exponents or len(measures) > 1 else "linear")
        figures.legend(axes[-1])
        figure.suptitle(
            f"{self.description}\nBars show one standard deviation over {self.runs['seed'].nunique()} seeds.",
            fontsize="medium",
        )
        return figure


def run_experiment(
    name: str, seeds: int, *, quick: bool = False, progress: Callable[[int], None] = lambda done: None
) -> Experiment:
    """`quick` makes every run ten times shorter."""
    if name not in EXPERIMENTS:
        raise ValueError(f"there is no experiment {name!r}; choose from: {', '.join(EXPERIMENTS)}")
    rows = []
    for seed in range(_checks.count("seeds", seeds, most=1000)):
        rows += [row | {"seed": seed} for row in EXPERIMENTS[name](np.random.default_rng(seed), 10 if quick else 1)]
        progress(seed + 1)
    return Experiment(f"{EXPERIMENTS[name].__doc__}{' (Shortened tenfold.)' * quick}", pd.DataFrame(rows))
