"""One measure of an experiment as curves, which the fits, the figure and the table share."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from scream._checks import Array


class Fit(NamedTuple):
    exponent: float
    low: float
    high: float
    points: int


@dataclass(frozen=True)
class Curve:
    method: str
    kind: Literal["measured", "bound", "lower bound"]
    x: list[Any]
    samples: Array  # (seed, x)
    is_rate: bool  # whether it is a regret, against positive numbers

    @property
    def label(self) -> str:
        return {"measured": self.method, "bound": f"bound on {self.method}"}.get(self.kind, self.kind)

    @property
    def mean(self) -> Array:
        return np.asarray(self.samples.mean(axis=0))

    @property
    def deviation(self) -> Array:
        finite = np.where(np.isfinite(self.mean), self.samples, 0.0)
        return np.asarray(finite.std(axis=0, ddof=int(len(finite) > 1)))

    @property
    def fit(self) -> Fit | None:
        """The slope is linear in the logarithms of the means, so each seed's share in it gives its error."""
        kept, seeds = np.isfinite(self.mean) & (self.mean > 0), len(self.samples)
        if not self.is_rate or kept.sum() < 2:
            return None
        x = np.log(np.array(self.x, float)[kept])
        weights = (x - x.mean()) / (len(x) * x.var())
        slope, shares = float(weights @ np.log(self.mean[kept])), self.samples[:, kept] / self.mean[kept] @ weights
        half = float(stdtrit(seeds - 1, 0.975) * shares.std(ddof=1) / seeds**0.5) if seeds > 1 else np.inf
        return Fit(slope, slope - half, slope + half, int(kept.sum()))


def curves(runs: pd.DataFrame, measure: str) -> list[Curve]:
    """The methods, and then any bounds."""
    setting = runs.columns[0]
    x, numeric = runs[setting].unique().tolist(), pd.api.types.is_numeric_dtype(runs[setting])
    x, is_rate = sorted(x) if numeric else x, numeric and min(x) > 0 and measure.endswith("regret")

    def curve(method: Any, rows: pd.DataFrame, column: str, kind: Any) -> Curve:
        return Curve(
            method, kind, x, rows.pivot(index="seed", columns=setting, values=column)[x].to_numpy(float), is_rate
        )

    methods = list(runs.groupby("method", sort=False))
    found = [curve(*each, measure, "measured") for each in methods]
    upper, lower = (measure.removesuffix("regret") + kind for kind in ("bound", "lower bound"))
    found += [curve(*each, upper, "bound") for each in methods if upper in runs and each[1][upper].notna().all()]
    return found + ([curve(*methods[0], lower, "lower bound")] if lower in runs else [])
