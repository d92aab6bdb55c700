"""Figures of a comparison and of a fit. They use no pyplot, and so leave a user's own plots alone."""

import io
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.lib.stride_tricks import sliding_window_view

from scream._checks import Array
from scream.files.atomic import PathLike, check_target, replacing
from scream.identification.fitting import Identification
from scream.simulation.runs import Simulation, state_targets

if TYPE_CHECKING:
    from scream.studies.comparison import Comparison

FORMATS = ("png", "svg", "pdf", "jpg")
COLOURS = {
    "lqr": "#8c8c8c",
    "observer": "#e69f00",
    "gpc": "#009e73",
    "scream": "#cc79a7",
    "auto": "#0072b2",
    "best_fixed_policy": "#d55e00",
    "clairvoyant": "#000000",
}
MOST_PANELS = 4
_BINS = 1000


def check_format(path: PathLike) -> str:
    kind = check_target(path).suffix.lower().removeprefix(".")
    if kind not in FORMATS:
        raise ValueError(f"cannot tell the picture's format from {Path(path).name}; end it in .{', .'.join(FORMATS)}")
    return kind


def render(figure: Figure, kind: str = "png") -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a name in a script that the font lacks is no error
        figure.savefig(buffer, format=kind, dpi=110)
    return buffer.getvalue()


def save(figure: Figure, path: PathLike) -> None:
    picture = render(figure, check_format(path))
    with replacing(path) as file:
        file.write(picture)


def plain(text: str) -> str:
    """Users' text, which Matplotlib must not read as mathematics."""
    return text.replace("$", r"\$")


def panels(count: int, *, across: bool = False, height: float = 2.1) -> tuple[Figure, list[Axes]]:
    figure = Figure(
        figsize=(max(9.5, 3.7 * count), 3.8) if across else (9.5, 0.7 + height * count), layout="constrained"
    )
    axes = list(figure.subplots(*((1, count) if across else (count, 1)), sharex=not across, squeeze=False).ravel())
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
    return figure, axes


def extremes(values: Array) -> Any:
    """Few enough steps to draw, among them the lowest and the highest of every stretch."""
    if len(values) <= 2 * _BINS:
        return np.arange(len(values))
    size = -(-len(values) // _BINS)
    bins = np.pad(values, (0, -len(values) % size), mode="edge").reshape(-1, size)
    found = size * np.arange(len(bins)) + [bins.argmin(axis=1), bins.argmax(axis=1)]
    return np.unique([0, *found.ravel(), len(values) - 1])


def trace(panel: Axes, dt: float, values: Array, linewidth: float = 0.8, **style: Any) -> None:
    steps = extremes(values)
    panel.plot(dt * steps, values[steps], linewidth=linewidth, **style)


def legend(panel: Axes) -> None:
    panel.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")


def _runs(comparison: "Comparison", names: tuple[str, ...] | None = None) -> dict[str, Simulation]:
    outcomes = comparison.controllers | comparison.hindsight
    return {name: each.simulation for name, each in outcomes.items() if each.simulation and name in (names or outcomes)}


def _featured(comparison: "Comparison") -> dict[str, Simulation]:
    """LQR and the headline controller: more lines would hide these."""
    return _runs(comparison, ("lqr", list(comparison.controllers)[-1]))


def _label_time(panel: Axes, comparison: "Comparison") -> None:
    scenario = comparison.scenario
    panel.set_xlabel(f"time [{scenario.time_unit or ('steps' if scenario.plant.dt == 1 else 'unit of dt')}]")


def _draw_costs(panel: Axes, comparison: "Comparison", baseline: Array | float = 0.0, skip: str = "") -> None:
    for name, run in _runs(comparison).items():
        if name != skip:
            label = name.replace("_", " ") + " (tuned in hindsight)" * (name in ("observer", "gpc"))
            style: dict[str, Any] = {
                "linewidth": 2.4 if name in ("lqr", "auto") else 1.2,  # these show beneath a rival that ties
                "linestyle": ":" if name in comparison.hindsight else "-",
            }
            trace(panel, run.plant.dt, np.cumsum(run.costs - baseline), label=label, color=COLOURS[name], **style)
    if panel.lines:
        legend(panel)


def _costliest_states(comparison: "Comparison", count: int) -> list[int]:
    weights, runs = np.diag(comparison.scenario.cost.Q), list(_featured(comparison).values())
    if runs:
        weights = weights * ((runs[0].states - runs[0].plant.x_op)[:, : len(weights)] ** 2).mean(axis=0)
    return sorted(int(i) for i in np.argsort(-weights, kind="stable")[:count])


def _draw_state(panel: Axes, comparison: "Comparison", i: int) -> None:
    plant, reference = comparison.scenario.plant, comparison.scenario.reference
    for name, run in _featured(comparison).items():
        trace(panel, plant.dt, run.states[:, i], label=name, color=COLOURS[name])
    if reference is not None:
        trace(
            panel,
            plant.dt,
            plant.x_op[i] + state_targets(plant, reference)[:, i],
            label="reference",
            color="k",
            linestyle="--",
        )
    panel.set_ylabel(plain(plant.states[i]))
    if panel.lines:
        legend(panel)


def _draw_action(panel: Axes, comparison: "Comparison", k: int) -> None:
    plant, options = comparison.scenario.plant, comparison.scenario.options
    for name, run in reversed(_featured(comparison).items()):
        trace(panel, plant.dt, run.actions[:, k], label=name, color=COLOURS[name])
    for key in ("u_min", "u_max"):
        limit = np.broadcast_to(np.ravel(options.get(key, np.inf)), plant.u_op.shape)[k]
        if np.isfinite(limit):
            panel.axhline(limit, color="#d55e00", linestyle="--", linewidth=1, label=key)
    panel.set_ylabel(plain(plant.inputs[k]))
    if panel.lines:
        legend(panel)


def _draw_signals(axes: list[Axes], comparison: "Comparison", states: list[int]) -> None:
    """These states, and then as many actions as there are panels left."""
    for panel, i in zip(axes, states, strict=False):
        _draw_state(panel, comparison, i)
    for k, panel in enumerate(axes[len(states) :]):
        _draw_action(panel, comparison, k)
    _label_time(axes[-1], comparison)


def overview(comparison: "Comparison") -> Figure:
    inputs = min(len(comparison.scenario.plant.inputs), 2)
    states = _costliest_states(comparison, inputs)
    figure, axes = panels(1 + len(states) + inputs)
    _draw_costs(axes[0], comparison)
    axes[0].set(ylabel="cumulative cost", title=plain(comparison.scenario.title))
    _draw_signals(axes[1:], comparison, states)
    return figure


def costs(comparison: "Comparison", against: str = "") -> Figure:
    """Cumulative cost or, `against` a comparator in hindsight, regret."""
    figure, (panel,) = panels(1, height=3)
    _draw_costs(panel, comparison, _runs(comparison)[against].costs if against else 0.0, against)
    panel.set_ylabel("cumulative regret" if against else "cumulative cost")
    _label_time(panel, comparison)
    return figure


def states_and_actions(comparison: "Comparison") -> Figure:
    states, inputs = _costliest_states(comparison, MOST_PANELS), min(len(comparison.scenario.plant.inputs), MOST_PANELS)
    figure, axes = panels(len(states) + inputs, height=1.5)
    _draw_signals(axes, comparison, states)
    return figure


def spectrogram(comparison: "Comparison") -> Figure:
    scenario = comparison.scenario
    d, dt = scenario.disturbance[:, :MOST_PANELS], scenario.plant.dt
    names = (
        scenario.plant
        if scenario.plant.E.shape[1] == scenario.disturbance.shape[1]
        else scenario.true_plant or scenario.plant
    ).disturbances
    length = min(len(d), 256, max(8, len(d) // 8))
    figure, axes = panels(d.shape[1])
    for panel, name, channel in zip(axes, names, d.T, strict=False):
        frames = sliding_window_view(channel, length)[:: max(1, length // 2)]
        # Each column of the picture is the loudest of its frames, so a short burst stays visible.
        groups = np.array_split(frames, min(len(frames), 400))
        power = np.array(
            [(abs(np.fft.rfft(group * np.hanning(length + 2)[1:-1])) ** 2).max(axis=0) for group in groups]
        ).T
        decibels = 10 * np.log10(np.maximum(power / (power.max() or 1.0), 1e-6))
        image = panel.imshow(
            decibels,
            origin="lower",
            aspect="auto",
            extent=(0, dt * len(d), 0, 0.5 / dt),
            vmin=-60,
            vmax=0,
            interpolation="nearest",
        )
        panel.set_ylabel(f"frequency [1/{scenario.time_unit or ('step' if dt == 1 else 'unit of dt')}]")
        panel.set_title(plain(name), fontsize="medium", loc="left")
        panel.grid(False)
        figure.colorbar(image, label="power [dB]")
    _label_time(axes[-1], comparison)
    return figure


def weights(comparison: "Comparison", history: Any) -> Figure:
    from matplotlib import colormaps

    figure, (panel,) = panels(1, height=3.4)
    families = [name.partition("(")[0] for name in history.columns]
    palettes = {"lqr": "Greys", "corrector": "Greens", "observer": "Oranges", "forecaster": "Blues"}
    shades = [
        colormaps[palettes[each]](0.35 + 0.6 * families[:i].count(each) / families.count(each))
        for i, each in enumerate(families)
    ]
    panel.stackplot(
        comparison.scenario.plant.dt * history.index, history.to_numpy().T, labels=history.columns, colors=shades
    )
    panel.set(ylabel="weight", ylim=(0, 1))
    panel.legend(loc="upper left", bbox_to_anchor=(1, 1.03), frameon=False, fontsize="x-small", reverse=True)
    _label_time(panel, comparison)
    return figure


def fit(model: Identification) -> Figure:
    plant, outputs = model.plant, min(len(model.plant.outputs), 2 * MOST_PANELS)
    figure, axes = panels(outputs + min(len(plant.inputs), MOST_PANELS))
    for i, panel in enumerate(axes[:outputs]):
        trace(panel, plant.dt, model.outputs[:, i], color=COLOURS["lqr"], label="logged", linewidth=1.5)
        trace(panel, plant.dt, model.predictions[:, i], color=COLOURS["auto"], label="model")
        panel.axvspan(
            plant.dt * model.split,
            plant.dt * len(model.outputs),
            color="#e69f00",
            alpha=0.12,
            label=f"not fitted: {model.fit[i]:.1f}% fit",
        )
        panel.set_ylabel(plain(plant.outputs[i]))
        legend(panel)
    for k, panel in enumerate(axes[outputs:]):
        trace(panel, plant.dt, model.inputs[:, k], color="k")
        panel.set_ylabel(plain(plant.inputs[k]))
    axes[-1].set_xlabel("time [unit of dt]")
    return figure
