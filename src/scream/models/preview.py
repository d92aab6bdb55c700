"""What is known of the future."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array
from scream.models.plant import Plant

MAX_LOOKAHEAD = 10_000


@dataclass(frozen=True, kw_only=True, eq=False)
class Preview:
    """Signals ahead of time, one row a step. Row 0 is this step, and the last row holds for ever.

    Every part is optional. One that is left out carries on from the last preview that had it.

    Args:
        disturbance: a forecast of d. Row 0 is what acts between this step and the next.
        reference: the path for what is measured.
        price: adds price . u to a step's cost.
        x_min, x_max, y_min, y_max: soft limits, in place of the controller's own. An infinite bound is no bound.

    >>> Preview(price=[0.1, 0.1, 0.4]).reference is None
    True
    """

    disturbance: ArrayLike | None = None
    reference: ArrayLike | None = None
    price: ArrayLike | None = None
    x_min: ArrayLike | None = None
    y_min: ArrayLike | None = None
    x_max: ArrayLike | None = None
    y_max: ArrayLike | None = None


PARTS = tuple(field.name for field in fields(Preview))
BOUNDS = PARTS[3:]


def preview_rows(preview: Preview, plant: Plant) -> dict[str, Array]:
    """The parts that were given, checked, each of shape (rows, width)."""
    _checks.instance("preview", preview, Preview, "scream.Preview(disturbance=rows)")
    signals = {"disturbance": plant.disturbances, "reference": plant.outputs, "price": plant.inputs}
    signals |= {name: plant.states if name[0] == "x" else plant.outputs for name in BOUNDS}
    return {name: _rows(name, value, signals[name]) for name, value in vars(preview).items() if value is not None}


def _rows(name: str, value: Any, columns: Sequence[str]) -> Array:
    label, width = f"the preview's {name}", len(columns)
    rows = _checks.array(label, _checks.by_name(value, columns, label), infinite=name in BOUNDS)
    shape = rows.shape
    if rows.ndim == 0:
        rows = rows.repeat(width)
    if rows.ndim == 1:
        rows = rows[:, None] if width == 1 else rows[None]
    if rows.ndim != 2 or rows.shape[1] != width or not len(rows):
        raise ValueError(f"{label} has shape {shape}; expected (rows, {width}), with one row a step")
    return rows
