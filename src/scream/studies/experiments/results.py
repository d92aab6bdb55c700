"""An experiment's results, and what is fitted to them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from scream.files.atomic import PathLike, write_text
from scream.studies.experiments.curves import Curve, curves
from scream.studies.experiments.latex import table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False)
class Experiment:
    """`runs` has one row for each seed, setting and method.

    Its columns are the setting, "method", the measures, any "bound" and "lower bound" on a regret, and "seed". A run
    that diverged has an infinite measure.
    """

    description: str
    runs: pd.DataFrame

    @property
    def setting(self) -> str:
        """What was varied."""
        return str(self.runs.columns[0])

    @property
    def measures(self) -> list[str]:
        return [name for name in self.runs.columns[2:] if not name.endswith("bound") and name != "seed"]

    def summary(self) -> pd.DataFrame:
        """Each measure's mean and standard deviation over the seeds."""
        grouped = self.runs.drop(columns="seed").groupby([self.setting, "method"], sort=False)
        return grouped.mean().join(grouped.std().fillna(0.0).add_suffix(" std")).reset_index()

    def exponents(self, measure: str | None = None) -> pd.DataFrame:
        """For each method and bound, the slope of a regret's mean against the setting, on logarithmic axes.

        "low" and "high" are a 95% interval for the noise of the seeds, and need two of them. It does not cover the
        bend of a curve that is no power law. A mean that is not above 0 cannot be fitted; "points" counts those that
        are, and a method with fewer than two has no row.
        """
        fits = {each.label: each.fit for each in self._curves(measure) if each.fit}
        columns = ["exponent", "low", "high", "points"]
        return pd.DataFrame(list(fits.values()), pd.Index(list(fits), name="method"), columns)

    def plot(self, path: PathLike | None = None, measure: str | None = None) -> "Figure":
        """Draws each measure, or one, a column wide and legible in grey. A .pdf or .svg is a vector drawing.

        Bands are one standard deviation over the seeds. Returns the Matplotlib figure, for your own changes.
        """
        from scream.studies.experiments.drawing import draw

        return draw(
            self.setting, {name: self._curves(name) for name in ([measure] if measure else self.measures)}, path
        )

    def to_latex(self, path: PathLike | None = None, measure: str | None = None) -> str:
        """A `tabular` for the booktabs package: each method's mean, deviation and exponent. Each least mean is bold."""
        text = "\n".join(
            table(self.setting, name, self._curves(name)) for name in ([measure] if measure else self.measures)
        )
        if path is not None:
            write_text(path, text)
        return text

    def _curves(self, measure: str | None) -> list[Curve]:
        if measure is not None and measure not in self.measures:
            raise ValueError(f"there is no measure {measure!r}; choose from: {', '.join(self.measures)}")
        return curves(self.runs, measure or self.measures[0])

    def __repr__(self) -> str:
        return f"{self.description}\n{self.summary()}".lstrip()
