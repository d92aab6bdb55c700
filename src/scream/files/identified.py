"""The files of a fit: the logs that are read, and the scenario that is written."""

import json
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from scream._printable import printable
from scream.files import schema
from scream.files.atomic import write_text
from scream.files.export import write_csv
from scream.files.reading import Flags
from scream.identification.fitting import Identification
from scream.identification.logs import MAX_LOG_ROWS, input_spread
from scream.models.laws import PID

_PLANT_KEYS = ("dt", "delay", "A", "B", "E", "x_op", "u_op", "states", "inputs", "disturbances")
_SENSOR_KEYS = ("C", "outputs", "disturbance_covariance", "sensor_covariance")
_PID_KEYS = ("kp", "ki", "kd", "filter")
_COST_ADVICE = (
    "A starting point, from the signals' spreads in the log. Put in what they really cost. R leaves a small offset "
    "from a new set point; `moves` in its place, with R = 0, leaves none."
)
_LIMITS_ADVICE = "Put in the actuators' limits, and take away the #. These are only the extremes of the log."
_BASE_ADVICE = "The PID that runs today. The budget and the verdict are measured against it."
_POSSIBLE_ADVICE = "It explains the log nearly as well as the model does, so the budget covers it too."
_DOUBT_ADVICE = "The log says nothing of wear, or of other operating points. Add what you suspect."
_EFFORT = 0.1  # what an input's usual move costs, where an output's costs 1


class LogFlags(Flags):
    """A log may have fewer rows than other recordings, and is refused before it is parsed."""

    MOST_ROWS = MAX_LOG_ROWS


def write_identified(
    path: Path,
    residual: Path,
    model: Identification,
    *,
    title: str,
    time_unit: str | None,
    warnings: Sequence[str],
    base: PID | None,
) -> None:
    """Writes a scenario for a fitted plant, and beside it the `residual` that is its disturbance."""
    plant = model.plant
    keys = _PLANT_KEYS if plant.C is None else _PLANT_KEYS + _SENSOR_KEYS
    cost = {"Qy": 1 / model.outputs.var(axis=0), "R": _EFFORT / input_spread(model.inputs) ** 2}
    lines = [
        *(line for warning in warnings for line in _comment(f"Warning: {warning}.")),
        f"version = {schema.VERSION}",
        f"title = {_toml(printable(title))}",
        *_table("[cost]", {key: [float(f"{each:.3g}") for each in value] for key, value in cost.items()}, _COST_ADVICE),
        *_table("[controller]", {"# u_min": model.inputs.min(0), "# u_max": model.inputs.max(0)}, _LIMITS_ADVICE),
        *(_table("[base]", _attributes(base, _PID_KEYS), _BASE_ADVICE) if base else ()),
        *_table("[disturbance]", {"file": residual.name, "columns": plant.disturbances}),
        *_table("[plant]", {"time": "discrete", "time_unit": time_unit} | _attributes(plant, keys)),
    ]
    for name, band, slip in zip(plant.inputs, model.dead_band, model.stiction, strict=True):
        sizes = {"dead_band": float(f"{band:.3g}"), "stiction": float(f"{slip:.3g}")}
        lines += _table(f"[actuators.{_toml(name)}]", sizes, "As the log shows the valve.") if band or slip else []
    lines += _table("# [doubt]", {"# gain": [0.7, 1.4]}, _DOUBT_ADVICE)
    for other in model.possible_plants:
        lines += _table("[[possible_plants]]", _attributes(other, ("delay", "A", "B")), _POSSIBLE_ADVICE)
    write_csv(residual, pd.DataFrame(model.disturbance, columns=list(plant.disturbances)))
    write_text(path, "\n".join(lines) + "\n")


def _attributes(source: object, keys: Sequence[str]) -> dict[str, Any]:
    return {key: getattr(source, key) for key in keys}


def _table(header: str, keys: dict[str, Any], remark: str = "") -> list[str]:
    entries = (f"{key} = {_toml(value)}" for key, value in keys.items() if value is not None)
    return ["", header, *_comment(remark), *entries]


def _comment(text: str) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(printable(text), 110)]


def _toml(value: Any) -> str:
    """JSON spells numbers, strings and lists as TOML does, but for one control character."""
    if np.ndim(value) == 2:
        return "[\n" + "".join(f"  {_toml(row)},\n" for row in value) + "]"
    spelt = json.dumps(value.tolist() if isinstance(value, np.ndarray) else value, ensure_ascii=False)
    return spelt.replace("\x7f", "\\u007f")
