"""The figure of a fit: the logs beside the model, and the step responses of the plants that are still possible."""

import itertools
import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from scream._checks import Array
from scream.identification.fitting import Identification
from scream.models.plant import Plant
from scream.models.response import response
from scream.models.riccati import spectral_radius
from scream.studies.figures import COLOURS, MOST_PANELS, plain, trace

_HELD_OUT, _WARNING = "#e69f00", "#d55e00"
_TIME_CONSTANTS = 4  # that a step response is drawn for


def draw(model: Identification, time_unit: str | None) -> Figure:
    plant = model.plant
    outputs, inputs = min(len(plant.outputs), 2 * MOST_PANELS), min(len(plant.inputs), MOST_PANELS)
    figure = Figure(figsize=(11.5, 0.9 + 2.1 * (outputs + inputs)), layout="constrained")
    left, right = figure.subfigures(1, 2, squeeze=False, width_ratios=(5, 2))[0]
    logs = list(left.subplots(outputs + inputs, sharex=True))
    steps = list(right.subplots(outputs + inputs, sharex=True))
    for i, (panel, beside) in enumerate(zip(logs[:outputs], steps, strict=False)):
        trace(panel, plant.dt, model.outputs[:, i], color=COLOURS["lqr"], label="logged", linewidth=1.5)
        label = "model" if model.simulated else "model, one step ahead"
        trace(panel, plant.dt, model.predictions[:, i], color=COLOURS["auto"], label=label)
        _shade_held_out(panel, model, f"not fitted: {model.fit[i]:.1f}% fit")
        panel.set_ylabel(plain(plant.outputs[i]))
        panel.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False, fontsize="small")
        beside.set_title(f"step response of {plain(plant.outputs[i])}", fontsize="small")
    _draw_steps(steps[:outputs], model, inputs)
    for k, (panel, beside) in enumerate(zip(logs[outputs:], steps[outputs:], strict=True)):
        trace(panel, plant.dt, model.inputs[:, k], color="k")
        panel.set_ylabel(plain(plant.inputs[k]))
        beside.plot([0, 0, steps[0].get_xlim()[1]], [0, 1, 1], color=f"C{k}", scalex=False)
        beside.set_title(f"to one unit of {plain(plant.inputs[k])}", fontsize="small")
    for panel in (*logs, *steps):
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
    for panel in (logs[-1], steps[-1]):
        panel.set_xlabel(f"time [{time_unit or 'unit of dt'}]")
    if model.warnings:
        doubts = "; ".join(warning.partition(":")[0] for warning in model.warnings)
        figure.suptitle(f"Warning: {doubts}", color=_WARNING)
    return figure


def _shade_held_out(panel: Axes, model: Identification, label: str) -> None:
    held_out = np.arange(len(model.outputs)) >= model.split if model.held_out is None else model.held_out
    edges = model.plant.dt * np.flatnonzero(np.diff(held_out, prepend=False, append=False)).reshape(-1, 2)
    for (start, stop), name in zip(edges, itertools.chain([label], itertools.repeat(None)), strict=False):
        panel.axvspan(start, stop, color=_HELD_OUT, alpha=0.12, label=name)


def _draw_steps(panels: list[Axes], model: Identification, inputs: int) -> None:
    """The possible plants are the faint lines."""
    rate = abs(math.log(max(spectral_radius(model.plant.A), 0.5)))
    length = model.plant.delay + 2 + int(min(_TIME_CONSTANTS / max(rate, 1e-9), len(model.outputs)))
    for plant in (*model.possible_plants, model.plant):
        outputs = _step_response(plant, length)
        for (i, panel), k in itertools.product(enumerate(panels), range(inputs)):
            trace(panel, plant.dt, outputs[:, i, k], 1.5, color=f"C{k}", alpha=1 if plant is model.plant else 0.2)


def _step_response(plant: Plant, length: int) -> Array:
    """By step, output and input. It is cut short where it has run away."""
    length = min(length, plant.delay + 2 + int(2 * _TIME_CONSTANTS / math.log(max(spectral_radius(plant.A), 1 + 1e-9))))
    drive = (np.arange(length - 1) >= plant.delay)[:, None, None] * plant.B
    return response(plant.A, np.zeros(plant.B.shape), drive)[:, : len(plant.y_op)]
