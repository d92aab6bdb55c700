"""An experiment's figure."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from scream.studies import figures
from scream.studies.experiments.results import Experiment

_MARKERS = "osD^v"


def draw(experiment: Experiment) -> Figure:
    measures = experiment.measures
    if "bound" in experiment.runs:
        figure, (first, second) = figures.panels(2, across=True)
        figure.set_size_inches(13, 5.2)
        _draw_regret(first, experiment, measures[0], with_bounds=True)
        _draw_regret(second, experiment, measures[-1], with_bounds=False)  # a loose bound would flatten the curves
    else:
        figure, axes = figures.panels(len(measures), across=True)
        for panel, measure in zip(axes, measures, strict=True):
            _draw_bars(panel, experiment, measure)
        figures.legend(axes[-1])
    seeds = experiment.runs["seed"].nunique()
    figure.suptitle(
        f"{experiment.description}\nBars show one standard deviation over {seeds} seeds.", fontsize="medium"
    )
    return figure


def _draw_regret(panel: Axes, experiment: Experiment, measure: str, *, with_bounds: bool) -> None:
    summary, setting, exponents = experiment.summary(), experiment.setting, experiment.exponents(measure)
    for i, (name, rows) in enumerate(summary.groupby("method", sort=False)):
        label, colour = figures.plain(str(name)), colormaps["tab20"]((2 * i + i // 10) % 20)
        panel.errorbar(
            rows[setting],
            rows[measure],
            rows[f"{measure} std"],
            label=f"{label}: {exponents[str(name)]:.2f}" if name in exponents else label,
            color=colour,
            marker=_MARKERS[i % len(_MARKERS)],
            markersize=4,
            capsize=2,
        )
        if with_bounds and rows["bound"].notna().any():
            panel.plot(rows[setting], rows["bound"], "--", color=colour, linewidth=1, label=f"bound on {label}")
    x = np.unique(summary[setting])
    panel.loglog(x, 0.7 * summary[measure].abs().min() * np.sqrt(x / x[0]), "k:", label="square root: 0.50")
    panel.set(xlabel=setting, ylabel=measure)
    panel.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small", title="exponent")


def _draw_bars(panel: Axes, experiment: Experiment, measure: str) -> None:
    methods = experiment.summary().groupby("method", sort=False)
    width = 0.8 / len(methods)
    for i, (name, rows) in enumerate(methods):
        at = np.arange(len(rows)) + (i + 0.5) * width - 0.4
        panel.bar(at, rows[measure], width, yerr=rows[f"{measure} std"], label=figures.plain(str(name)), capsize=2)
        panel.set_xticks(np.arange(len(rows)), rows[experiment.setting])
    panel.set(xlabel=experiment.setting, ylabel=measure, yscale="log" if len(experiment.measures) > 1 else "linear")
