"""Runs an experiment over seeds, and sums it up."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from scream import _checks
from scream.studies.experiments import control, learning

Trial = Callable[[np.random.Generator, int, Sequence[str]], Iterator[dict[str, Any]]]

ON_LEARNERS: dict[str, Trial] = {
    "regression": learning.drifting_regression,
    "horizon": learning.regret_by_horizon,
    "path-length": learning.regret_by_path,
}
ON_CONTROLLERS: dict[str, Trial] = {
    "control": control.changing_control,
    "control-horizon": control.regret_by_horizon,
    "control-path-length": control.regret_by_path,
}


@dataclass(frozen=True)
class Experiment:
    """The columns of `runs` are the setting, the method, the measures, perhaps a bound on the first, and the seed."""

    description: str
    runs: pd.DataFrame

    @property
    def setting(self) -> str:
        return str(self.runs.columns[0])

    @property
    def measures(self) -> list[str]:
        return [name for name in self.runs.columns[2:] if name not in ("bound", "seed")]

    def summary(self) -> pd.DataFrame:
        """Each measure's mean and standard deviation over the seeds."""
        grouped = self.runs.drop(columns="seed").groupby([self.setting, "method"], sort=False)
        return grouped.mean().join(grouped.std().fillna(0.0).add_suffix(" std")).reset_index()

    def exponents(self, measure: str = "regret") -> dict[str, float]:
        """For a regret, the slope of its mean against the setting on logarithmic axes. The paper's is 1/2."""
        if "regret" not in measure or measure not in self.runs:
            return {}
        summary = self.summary()
        return {
            str(name): float(np.polyfit(np.log(rows[self.setting]), np.log(rows[measure]), 1)[0])
            for name, rows in summary[summary[measure] > 0].groupby("method", sort=False)
            if len(rows) > 1
        }


def run_experiment(
    name: str,
    seeds: int,
    *,
    quick: bool = False,
    learners: Sequence[str] = (),
    controllers: Sequence[str] = (),
    progress: Callable[[int], None] = lambda done: None,
) -> Experiment:
    """`quick` makes every run ten times shorter. With no names, the experiment runs its usual methods."""
    trials = ON_LEARNERS | ON_CONTROLLERS
    if name not in trials:
        raise ValueError(f"there is no experiment {name!r}; choose from: {', '.join(trials)}")
    kind, wrong = ("learner", controllers) if name in ON_LEARNERS else ("controller", learners)
    if wrong:
        raise ValueError(f"the experiment {name!r} is on {kind}s; name them with --{kind}")
    rows, names = [], list(dict.fromkeys([*learners, *controllers]))
    for seed in range(_checks.count("seeds", seeds, most=1000)):
        rows += [row | {"seed": seed} for row in trials[name](np.random.default_rng(seed), 10 if quick else 1, names)]
        progress(seed + 1)
    description = inspect.cleandoc(trials[name].__doc__ or "").replace("\n\n", "\n")
    return Experiment(description + " (Shortened tenfold.)" * quick, pd.DataFrame(rows))
