"""The figures of a comparison."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.lib.stride_tricks import sliding_window_view

from scream._checks import Array
from scream.files.problem import Scenario, account_of
from scream.models import limits
from scream.simulation.runs import Simulation
from scream.studies import performance
from scream.studies.figures import COLOURS, MOST_PANELS, extremes, legend, panels, plain, trace
from scream.studies.outcomes import Outcomes, headline, incumbent, runs
from scream.studies.performance import Watched
from scream.studies.summaries import label

CLOSE_UP_STEPS = 150
_OTHERS = ("#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#8b5a2b", "#b8b800", "#d55e00")
_LIMIT: dict[str, Any] = {"color": "#d55e00", "linestyle": "--", "linewidth": 1.0}
_OFF_SCALE = 3  # a run that costs this many times what the featured ones do leaves the picture
_DWARFED = 30  # featured runs whose costs differ so many times are drawn on a logarithmic axis
_WHOLE = slice(None)


def overview(results: Outcomes) -> Figure:
    """Cumulative cost over the whole run, and beneath it the close-up."""
    inputs = min(len(results.scenario.plant.inputs), 2)
    signals = _costliest(results, inputs)
    figure, axes = panels(1 + len(signals) + inputs + _priced(results.scenario), shared=False)
    _draw_costs(axes[0], results)
    axes[0].set(ylabel="cumulative cost", title=plain(results.scenario.title))
    _label_time(axes[0], results.scenario)
    for panel in axes[2:]:
        panel.sharex(axes[1])
    axes[1].set_title(f"The worst stretch of {plain(headline(results))}", fontsize="medium", loc="left")
    _draw_signals(axes[1:], results, signals, _worst(results))
    return figure


def costs(results: Outcomes, against: str = "") -> Figure:
    """Cumulative cost or, `against` a comparator in hindsight, regret."""
    figure, (panel,) = panels(1, height=3)
    _draw_costs(panel, results, against)
    panel.set_ylabel("cumulative regret" if against else "cumulative cost")
    _label_time(panel, results.scenario)
    return figure


def signals_and_actions(results: Outcomes, *, close_up: bool = False) -> Figure:
    signals, inputs = _costliest(results, MOST_PANELS), min(len(results.scenario.plant.inputs), MOST_PANELS)
    figure, axes = panels(len(signals) + inputs + (close_up and _priced(results.scenario)), height=1.7)
    _draw_signals(axes, results, signals, _worst(results) if close_up else _WHOLE)
    return figure


def sensitivity(scenario: Scenario, curves: dict[str, tuple[Array, Array]]) -> Figure:
    """`curves` has frequencies in radians a step, and the size of each input's sensitivity: before, then after."""
    inputs = scenario.plant.inputs[:MOST_PANELS]
    figure, axes = panels(len(inputs), height=3 / len(inputs) ** 0.5)
    slowest = min(2 * np.pi / len(scenario.disturbance), 0.1)  # a run says nothing of what is slower than itself
    for k, panel in enumerate(axes):
        for (name, (angles, sizes)), colour in zip(curves.items(), (COLOURS["lqr"], COLOURS["auto"]), strict=True):
            shown, decibels = angles >= slowest, 20 * np.log10(np.maximum(sizes[:, k], 1e-5))
            panel.semilogx(angles[shown] / (2 * np.pi * scenario.plant.dt), decibels[shown], color=colour, label=name)
        panel.axhline(0, color="k", linewidth=0.6)
        panel.set_ylabel("sensitivity [dB]" + f"\nat {plain(inputs[k])}" * (len(axes) > 1))
    legend(axes[0])
    axes[-1].set_xlabel(_frequency(scenario))
    return figure


def spectrogram(scenario: Scenario) -> Figure:
    d = np.asarray(scenario.disturbance, float).reshape(len(scenario.disturbance), -1)
    model, dt = scenario.plant, scenario.plant.dt
    names = (model if len(model.disturbances) == d.shape[1] else scenario.true_plant or model).disturbances
    length = min(len(d), 256, max(8, len(d) // 8))
    figure, axes = panels(min(d.shape[1], MOST_PANELS))
    for panel, name, channel in zip(axes, names, d.T, strict=False):
        frames = sliding_window_view(channel, length)[:: max(1, length // 2)]
        # Each column of the picture is the loudest of its frames, so a short burst stays visible.
        groups, window = np.array_split(frames, min(len(frames), 400)), np.hanning(length + 2)[1:-1]
        power = np.array([(abs(np.fft.rfft(group * window)) ** 2).max(axis=0) for group in groups]).T
        decibels = 10 * np.log10(np.maximum(power / (power.max() or 1.0), 1e-6))
        extent = (0, dt * len(d), 0, 0.5 / dt)
        image = panel.imshow(
            decibels, origin="lower", aspect="auto", extent=extent, vmin=-60, vmax=0, interpolation="nearest"
        )
        panel.set_ylabel(_frequency(scenario))
        panel.set_title(plain(name), fontsize="medium", loc="left")
        panel.grid(False)
        figure.colorbar(image, label="power [dB]")
    _label_time(axes[-1], scenario)
    return figure


def weights(scenario: Scenario, history: Any) -> Figure:
    """Members of one family share a hue, and an entry of the legend."""
    figure, (panel,) = panels(1, height=2.6)
    families = [name.partition("(")[0].strip() for name in history.columns]
    hues = dict(
        zip(dict.fromkeys(families), itertools.cycle(("Greys", "Greens", "Oranges", "Blues", "Purples", "RdPu")))
    )
    shades = [
        colormaps[hues[each]](0.45 + 0.5 * families[:i].count(each) / families.count(each))
        for i, each in enumerate(families)
    ]
    labels = ["_" * (each in families[:i]) + each for i, each in enumerate(families)]
    panel.stackplot(scenario.plant.dt * history.index, history.to_numpy().T, labels=labels, colors=shades)
    panel.set(ylabel="weight", ylim=(0, 1))
    legend(panel)
    _label_time(panel, scenario)
    return figure


def _colours(results: Outcomes) -> dict[str, str]:
    others = itertools.cycle(_OTHERS)
    own = {name: COLOURS.get(outcome.role) or next(others) for name, outcome in results.controllers.items()}
    return own | {name: "#000000" if name == "clairvoyant" else "#d55e00" for name in results.hindsight}


def _featured(results: Outcomes) -> dict[str, Simulation]:
    """What runs today and the headline controller: more lines would hide these."""
    finished = runs(results)
    return {name: finished[name] for name in (incumbent(results), headline(results)) if name in finished}


def _worst(results: Outcomes) -> slice:
    featured = list(_featured(results).values())
    return performance.worst_stretch(featured[-1], CLOSE_UP_STEPS) if featured else _WHOLE


def _costliest(results: Outcomes, count: int) -> list[Watched]:
    signals, featured = performance.watched(results.scenario), list(_featured(results).values())
    ranks = sorted(range(len(signals)), key=lambda i: -sum(signals[i].cost(run) for run in featured))
    return [signals[i] for i in sorted(ranks[:count])]


def _priced(scenario: Scenario) -> bool:
    return getattr(scenario.preview, "price", None) is not None


def _label_time(panel: Axes, scenario: Scenario) -> None:
    panel.set_xlabel(f"time [{scenario.time_unit or ('steps' if scenario.plant.dt == 1 else 'unit of dt')}]")


def _frequency(scenario: Scenario) -> str:
    unit = scenario.time_unit or ("step" if scenario.plant.dt == 1 else "unit of dt")
    return "frequency [Hz]" if unit == "s" else f"frequency [1/{unit}]"


def _draw_costs(panel: Axes, results: Outcomes, against: str = "") -> None:
    finished, colours, featured = runs(results), _colours(results), _featured(results)
    baseline = finished.pop(against).costs if against else 0.0
    curves = {name: np.cumsum(run.costs - baseline) for name, run in finished.items()}
    for name, curve in curves.items():
        style: dict[str, Any] = {
            "linewidth": 2.4 if name in featured else 1.2,  # these show beneath a rival that ties
            "linestyle": ":" if name in results.hindsight else "-",
        }
        trace(panel, results.scenario.plant.dt, curve, label=plain(label(results, name)), color=colours[name], **style)
    top = max((curves[name].max() for name in featured), default=0.0)
    least = min((curves[name][-1] for name in featured), default=0.0)
    if not against and 0 < _DWARFED * least < top:
        lowest = min(least / _DWARFED, *(curve[-1] / _OFF_SCALE for curve in curves.values()))
        panel.set(yscale="log", ylim=(max(lowest, least / _DWARFED**2), _OFF_SCALE * top))
    elif 0 < _OFF_SCALE * top < panel.get_ylim()[1]:
        panel.set_ylim(min(curve.min() for curve in curves.values()) - 0.03 * top, 1.5 * top)
    for line, curve in zip(panel.lines, curves.values(), strict=True):
        if curve.max() < panel.get_ylim()[0]:
            line.set_label(f"{line.get_label()} (below the axis)")
    legend(panel)


def _draw_signals(axes: Sequence[Axes], results: Outcomes, signals: list[Watched], span: slice) -> None:
    """These signals, then the price in a close-up, and as many actions as there are panels left."""
    scenario, featured, colours = results.scenario, _featured(results), _colours(results)
    plant, remaining = scenario.plant, list(axes)

    def draw(panel: Axes, values: Array, **style: Any) -> None:
        shown = np.where(np.isfinite(values[span]), values[span], np.nan)
        if not np.isnan(shown).all():
            steps = extremes(np.nan_to_num(shown))
            style.setdefault("linewidth", 0.8 if span is _WHOLE else 1.4)
            panel.plot(plant.dt * ((span.start or 0) + steps), shown[steps], **style)

    for signal in signals:
        panel = remaining.pop(0)
        # Beside a path that dwarfs them, errors would not show.
        errors = [abs(signal.values(run) - signal.target).max() for run in featured.values()]
        apart = not signal.penalty and bool(errors) and np.ptp(signal.target) > 10 * max(errors)
        for name, run in featured.items():
            draw(panel, signal.values(run) - apart * signal.target, label=plain(name), color=colours[name])
        if not apart and (np.ptp(signal.target) > 0 or signal.target[0] != signal.origin):
            draw(panel, signal.target, label="reference", color="k", linestyle="--")
        for bound in (signal.lowest, signal.highest) if signal.penalty else ():
            draw(panel, bound, label="limits", drawstyle="steps-mid", zorder=1, **_LIMIT)
        panel.set_ylabel("error of\n" * bool(apart) + plain(signal.name))
    if _priced(scenario) and span is not _WHOLE:
        panel = remaining.pop()
        for prices in account_of(scenario).signals["price"].T[:MOST_PANELS]:
            draw(panel, prices, color="k", drawstyle="steps-post")
        panel.set_ylabel("price")
    actuator = limits.actuator(plant, scenario.options)
    for k, panel in enumerate(remaining):
        for name, run in featured.items():
            draw(panel, run.actions[:, k], label=plain(name), color=colours[name], drawstyle="steps-post")
        low, high = panel.get_ylim()
        for bound in (actuator.lowest[k], actuator.highest[k]):
            if 2 * low - high < bound < 2 * high - low:  # one that is far off would flatten the picture
                panel.axhline(bound, label="limits", zorder=1, **_LIMIT)
        panel.set_ylabel(plain(plant.inputs[k]))
    for panel in axes:
        legend(panel)
    _label_time(axes[-1], scenario)
