"""An experiment's figure, for one column of a paper. Each method differs in marker and dashes, so colour is a bonus."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from scream.files.atomic import PathLike, replacing
from scream.studies import figures
from scream.studies.experiments.curves import Curve

WIDTH = 3.25  # inches
_STYLE: Any = {
    "font.size": 8,
    "legend.fontsize": 7,
    "font.family": "serif",
    "axes.linewidth": 0.6,
    "mathtext.fontset": "dejavuserif",
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
}
_COLOURS = "#000000", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#7b3294", "#8c6d1f"
_MARKERS = "os^DvP<X>*"
_DASHES: Any = "-", (0, (5, 1.5)), (0, (5, 1.5, 1, 1.5))
_LOOSE = 100  # a bound that is this many times every measured value would flatten them, and is left to the table


def draw(setting: str, measures: Mapping[str, Sequence[Curve]], path: PathLike | None) -> Figure:
    kind = None if path is None else figures.check_format(path)
    with mpl.rc_context(_STYLE):
        figure = Figure(layout="constrained")
        panels = figure.subplots(len(measures), sharex=True, squeeze=False)[:, 0]
        for panel, (measure, curves) in zip(panels, measures.items(), strict=True):
            _panel(panel, curves)
            panel.set_ylabel(figures.plain(measure))
        panels[-1].set_xlabel(figures.plain(setting))
        entries = {line.get_gid(): line for panel in panels for line in panel.lines if line.get_gid()}
        columns = 3 if max(map(len, entries)) <= 11 else 2 if max(map(len, entries)) <= 22 else 1
        figure.legend(
            entries.values(),
            entries,
            loc="outside lower center",
            ncols=columns,
            frameon=False,
            handlelength=2.8,
            columnspacing=1,
        )
        figure.set_size_inches(WIDTH, 0.45 + 1.8 * len(measures) + 0.145 * -(-len(entries) // columns))
        if path is not None:
            with replacing(path) as file:
                figure.savefig(file, format=kind, dpi=200)
    return figure


def _panel(panel: Axes, curves: Sequence[Curve]) -> None:
    measured, x = [each for each in curves if each.kind == "measured"], curves[0].x
    named = isinstance(x[0], str) or len(x) == 1
    means = np.array([each.mean for each in measured])
    finite = means[np.isfinite(means)] if np.isfinite(means).any() else np.ones(1)
    places = {each.method: i for i, each in enumerate(measured)}
    for curve in curves:
        i = places[curve.method]
        at = np.arange(len(x)) + 0.7 * ((i + 0.5) / len(measured) - 0.5) if named else np.array(x, float)
        mean, spread = np.where(np.isfinite(curve.mean), curve.mean, np.nan), curve.deviation
        style: Any = {"color": _COLOURS[i % len(_COLOURS)], "gid": figures.plain(curve.label), "linewidth": 0.9}
        marks: Any = {"marker": _MARKERS[i % len(_MARKERS)], "markersize": 3.5, "markeredgewidth": 0.6}
        if curve.kind == "lower bound":
            panel.plot(at, mean, **style | {"color": "0.6", "linewidth": 2.5, "zorder": 1, "marker": "_" * named})
        elif curve.kind == "bound":
            if mean.min() < _LOOSE * finite.max():
                panel.plot(at, mean, linestyle=":", markerfacecolor="white", **style, **marks)
        elif named:
            panel.vlines(at, mean - spread, mean + spread, color=style["color"], linewidth=0.9)
            panel.plot(at, mean, linestyle="", **style, **marks | {"markersize": 4.5})
        else:
            panel.fill_between(at, mean - spread, mean + spread, color=style["color"], alpha=0.15, linewidth=0)
            panel.plot(at, mean, linestyle=_DASHES[i % len(_DASHES)], **style, **marks)
    if finite.min() > 0 and (finite.max() > 10 * finite.min() or (curves[0].is_rate and not named)):
        panel.set_yscale("log")
        panel.set_ylim(bottom=max(panel.get_ylim()[0], finite.min() / 4))
    if named:
        panel.set_xticks(range(len(x)), [figures.plain(str(each)) for each in x])
    elif min(x) > 0:
        panel.set_xscale("log")
        if max(x) < 100 * min(x):  # too few decades to label
            panel.set_xticks(x[:: 1 + len(x) // 7], [f"{each:,g}" for each in x[:: 1 + len(x) // 7]])
            panel.xaxis.set_minor_locator(NullLocator())
    panel.spines[["top", "right"]].set_visible(False)
