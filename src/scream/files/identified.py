"""Writes a fitted model as a scenario."""

import json
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from scream.files import schema
from scream.files.atomic import write_text
from scream.files.export import write_csv
from scream.identification.fitting import Identification
from scream.identification.logs import input_spread

_PLANT_KEYS = ("dt", "delay", "A", "B", "E", "x_op", "u_op", "states", "inputs", "disturbances")
_SENSOR_KEYS = ("C", "outputs", "disturbance_covariance", "sensor_covariance")
_COST_ADVICE = "A starting point, from the signals' spreads in the log. Put in what they really cost."
_EFFORT = 0.1  # what an input's usual move costs, where an output's costs 1


def write_identified(
    path: Path, residual: Path, model: Identification, *, title: str, time_unit: str | None, warnings: Sequence[str]
) -> None:
    """Writes a scenario for a fitted plant, and beside it the `residual` that is its disturbance."""
    plant = model.plant
    weights = np.zeros(len(plant.A))
    weights[: len(plant.y_op)] = 1 / model.outputs.var(axis=0)
    keys = _PLANT_KEYS if plant.C is None else _PLANT_KEYS + _SENSOR_KEYS
    lines = [
        *(line for warning in warnings for line in _comment(f"Warning: {warning}.")),
        f"version = {schema.VERSION}",
        f"title = {_toml(title)}",
        *_table("[plant]", {"time": "discrete", "time_unit": time_unit} | {key: getattr(plant, key) for key in keys}),
        *_table("[cost]", {"Q": np.diag(weights), "R": np.diag(_EFFORT / input_spread(model.inputs) ** 2)}, _COST_ADVICE),
        *_table("[disturbance]", {"file": residual.name, "columns": plant.disturbances}),
    ]
    write_csv(residual, pd.DataFrame(model.disturbance, columns=list(plant.disturbances)))
    write_text(path, "\n".join(lines) + "\n")


def _table(header: str, keys: dict[str, Any], remark: str = "") -> list[str]:
    entries = (f"{key} = {_toml(value)}" for key, value in keys.items() if value is not None)
    return ["", header, *_comment(remark), *entries]


def _comment(text: str) -> list[str]:
    """A column's name may hold a line break, which would end the comment."""
    return [f"# {line}" for line in textwrap.wrap("".join(c if c.isprintable() else " " for c in text), 110)]


def _toml(value: Any) -> str:
    """JSON spells numbers, strings and lists as TOML does."""
    if np.ndim(value) == 2:
        return "[\n" + "".join(f"  {_toml(row)},\n" for row in value) + "]"
    return json.dumps(value.tolist() if isinstance(value, np.ndarray) else value, ensure_ascii=False)
