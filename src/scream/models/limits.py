"""Hard limits on the actuator, and soft limits on states and outputs."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from scream import _checks
from scream._checks import Array
from scream._compile import kernel
from scream._state import Constant
from scream.models.plant import Plant

HARD = ("u_min", "u_max", "du_max")
SOFT = ("x_min", "x_max", "violation_cost", "y_min", "y_max", "y_violation_cost")


class Actuator(NamedTuple):
    """Limits, in the user's units."""

    rest: Constant
    lowest: Constant
    highest: Constant
    fastest: Constant


class Band(NamedTuple):
    """Soft limits in the user's units: each entry costs its weight times its squared distance from the band."""

    lowest: Array
    highest: Array
    weights: Array


def actuator(plant: Plant, options: Mapping[str, Any]) -> Actuator:
    """From the entries of `options` that `HARD` names; any may be absent."""
    lowest, highest = _bounds("u", options, plant.inputs)
    fastest = _entries("du_max", options, math.inf, plant.inputs)
    if not (fastest > 0).all():
        raise ValueError(f"du_max = {fastest} must be above 0: it is the largest change of u in one step")
    return Actuator(plant.u_op.copy(), lowest, highest, fastest)


def bands(plant: Plant, options: Mapping[str, Any]) -> tuple[Band, Band]:
    """The limits on the states and on the sensors' outputs, from the entries of `options` that `SOFT` names."""
    if plant.C is None and any(options.get(name) is not None for name in SOFT[3:]):
        raise ValueError("y_min, y_max and y_violation_cost belong to a plant with sensors; use x_min and x_max")
    outputs = () if plant.C is None else plant.outputs
    return _band("x", "violation_cost", options, plant.states), _band("y", "y_violation_cost", options, outputs)


def watched(plant: Plant, soft: tuple[Band, Band]) -> Array:
    """The soft limits' weights, as a quadratic form in the state."""
    outputs = 0.0 if plant.C is None else plant.C.T @ (soft[1].weights[:, None] * plant.C)
    return np.asarray(np.diag(soft[0].weights) + outputs)


def check_order(letter: str, lowest: Array, highest: Array) -> None:
    crossed = ~((lowest <= highest) & (lowest < math.inf) & (highest > -math.inf))
    if crossed.any():
        at = tuple(np.argwhere(crossed)[0])
        low, high = (np.broadcast_to(bound, crossed.shape)[at] for bound in (lowest, highest))
        raise ValueError(
            f"{letter}_min = {low:g} and {letter}_max = {high:g}, at {[*map(int, at)]}, leave no "
            f"{'action' if letter == 'u' else 'room'}; {letter}_min must be the lower"
        )


def _band(letter: str, price: str, options: Mapping[str, Any], names: Sequence[str]) -> Band:
    if not names:
        return Band(*np.zeros((3, 0)))
    band = Band(*_bounds(letter, options, names), _entries(price, options, 0.0, names))
    if not ((band.weights >= 0) & np.isfinite(band.weights)).all():
        raise ValueError(f"{price} = {band.weights} must be finite and at least 0: it is the cost of a squared excess")
    if options.get(price) is None and np.isfinite([band.lowest, band.highest]).any():
        raise ValueError(f"{letter}_min and {letter}_max are soft; give {price} too, the cost of a squared excess")
    return band


def _bounds(letter: str, options: Mapping[str, Any], names: Sequence[str]) -> tuple[Array, Array]:
    lowest = _entries(f"{letter}_min", options, -math.inf, names)
    highest = _entries(f"{letter}_max", options, math.inf, names)
    check_order(letter, lowest, highest)
    return lowest, highest


def _entries(name: str, options: Mapping[str, Any], default: float, names: Sequence[str]) -> Array:
    value = options.get(name)
    return _checks.vector(name, default if value is None else value, len(names), fill=True, infinite=True, names=names)


@kernel
def limited(limits: Actuator, k: int, wanted: float, previous: float) -> float:
    """What input k can do. If the previous action was out of range, the magnitude limit wins."""
    within_rate = min(max(wanted, previous - limits.fastest[k]), previous + limits.fastest[k])
    return float(min(max(within_rate, limits.lowest[k]), limits.highest[k]))
