"""Writes a fitted model as a scenario."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from scream.files import schema
from scream.files.atomic import write_text
from scream.files.export import write_csv
from scream.identification.fitting import Identification

_COST_ADVICE = "# A starting point, from the signals' spreads in the log. Put in what they really cost."


def residual_path(scenario: Path) -> Path:
    return scenario.with_name(f"{scenario.stem}-residual.csv")


def write_identified(path: Path, model: Identification, title: str, time_unit: str | None) -> None:
    """Writes a scenario for a fitted plant, and its residual beside it."""
    plant, residual = model.plant, residual_path(path)
    weights = np.zeros(len(plant.A))
    weights[: len(plant.y_op)] = 1 / model.outputs.var(axis=0)
    options = {
        name: value for name, value in plant._options().items() if value is not None and name not in ("delay", "y_op")
    }
    sections: dict[str, dict[str, Any]] = {
        "plant": {"time": "discrete"} | ({"time_unit": time_unit} if time_unit else {}) | options,
        "cost": {"Q": np.diag(weights), "R": np.diag(0.1 / model.inputs.var(axis=0))},
        "disturbance": {"file": residual.name, "columns": plant.disturbances},
    }
    lines = [f"version = {schema.VERSION}", f"title = {_toml(title)}"]
    for name, keys in sections.items():
        advice = [_COST_ADVICE] if name == "cost" else []
        lines += ["", f"[{name}]", *advice, *(f"{key} = {_toml(value)}" for key, value in keys.items())]
    write_csv(residual, pd.DataFrame(model.disturbance, columns=list(plant.disturbances)))
    write_text(path, "\n".join(lines) + "\n")


def _toml(value: Any) -> str:
    """JSON spells numbers, strings and lists as TOML does."""
    if np.ndim(value) == 2:
        return "[\n" + "".join(f"  {_toml(row)},\n" for row in value) + "]"
    return json.dumps(value.tolist() if isinstance(value, np.ndarray) else value, ensure_ascii=False)
