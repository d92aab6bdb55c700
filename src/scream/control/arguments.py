"""Checks the arguments of a step in Python, and hands them to the loop."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from scream import _checks
from scream._checks import Array
from scream.control.loop import Loop
from scream.control.preview import REFERENCE, X_MAX, X_MIN, PreviewBuffer
from scream.models.costs import Cost, QuadraticCost, check_cost, gradients_at, move_weights, values_at
from scream.models.limits import check_order
from scream.models.plant import Plant
from scream.models.preview import PARTS, Preview, preview_rows


class Arguments(NamedTuple):
    measured: Array
    absent: NDArray[np.bool_] | None
    applied: Array | None
    forecast: Array | None
    ahead: dict[int, Array]  # rows, by part of the preview


def checked(
    plant: Plant,
    loop: Loop,
    lookahead: int,
    x: Any,
    last_action: ArrayLike | None,
    reference: ArrayLike | None,
    forecast: ArrayLike | None,
    preview: Preview | None,
) -> Arguments:
    ahead = {} if preview is None else previewed(preview_rows(preview, plant), loop, lookahead)
    for part, rows in ahead.items():
        if len(rows) > lookahead:
            raise ValueError(
                f"the preview's {PARTS[part]} has {len(rows)} rows, but lookahead = {lookahead}; raise it or give fewer"
            )
    _check_room(loop.preview, ahead)
    if reference is not None:
        if REFERENCE in ahead:
            raise ValueError("reference is given twice; row 0 of the preview's reference is this step's")
        ahead[REFERENCE] = _finite("reference", reference, plant.outputs)[None]
    applied = None if last_action is None else _finite("last_action", last_action, plant.inputs)
    return Arguments(
        *_reading(plant, x), applied, None if forecast is None else checked_forecast(loop, forecast), ahead
    )


def previewed(parts: dict[str, Array], loop: Loop, lookahead: int) -> dict[int, Array]:
    """The parts of a preview that the controller can use, by their number."""
    if not lookahead:
        raise ValueError("this controller takes no preview; LQR and the self-tuning ones do, with lookahead=<rows>")
    widths, ahead = np.diff(loop.preview.firsts), {}
    for name, rows in parts.items():
        if widths[PARTS.index(name)]:
            ahead[PARTS.index(name)] = rows
        elif not loop.reprices and np.isfinite(rows).any():  # LQR ignores soft limits; the planner must not
            price = "violation_cost" if name[0] == "x" else "y_violation_cost"
            raise ValueError(f"the preview's {name} needs a price; make the controller with {price}=<cost>")
    return ahead


def checked_forecast(loop: Loop, forecast: ArrayLike) -> Array:
    if not len(loop.forecast):
        raise ValueError("this controller takes no forecast; a self-tuning one does, if made with forecasts=<how many>")
    return _checks.vector("forecast", forecast, len(loop.forecast))


def price(loop: Loop, plant: Plant, own: Cost, cost: Cost, quadratic: Callable[[Array], None]) -> None:
    """Evaluates a `last_cost` at the policy's query points. `quadratic` is the kernel that does so from weights."""
    (n, m), queries = plant.B.shape, loop.queries
    check_cost("last_cost", cost, n, m)
    if not np.array_equal(move_weights(cost, m), move_weights(own, m)):
        raise ValueError("last_cost must charge for moves as the controller's cost does; use update(cost=...)")
    if isinstance(cost, QuadraticCost):
        quadratic(cost.joint.copy())
    elif len(queries.points) and loop.now["steps"][0]:
        points = queries.points[:, : n + m]
        queries.values[...], queries.gradients[:, : n + m] = values_at(cost, points, n), gradients_at(cost, points, n)


def check_reading(measured: Array) -> None:
    try:
        _checks.array("x", measured)
    except ValueError as error:
        raise ValueError(f"{error}, or pass None for a missing sample") from None


def hand_in(loop: Loop, step: Arguments, *, priced: bool) -> Array:
    """Returns the readings for the kernel."""
    given, view = loop.given, loop.preview
    given.has[0] = step.applied is not None, step.forecast is not None, priced
    for slot, value in ((given.applied, step.applied), (given.forecast, step.forecast), (given.absent, step.absent)):
        if value is not None:
            slot[:] = value
    for part, rows in step.ahead.items():
        view.incoming[view.firsts[part] : view.firsts[part + 1], : len(rows)] = rows.T
        view.columns[part] = len(rows)
    return step.measured


def hold(view: PreviewBuffer, part: int, rows: Array) -> None:
    """Puts `rows` into the preview in the middle of a step. Those that do not fit are dropped."""
    steps = np.minimum(np.arange(view.ahead.shape[1]), len(rows) - 1)
    view.ahead[view.firsts[part] : view.firsts[part + 1]] = rows[steps].T
    view.known[part], view.changing[part] = 1, steps[-1]


def withdraw(loop: Loop) -> None:
    loop.given.has[0], loop.given.absent[:], loop.preview.columns[:] = (0, 0, 0), 0, 0


def _finite(name: str, value: ArrayLike, names: tuple[str, ...]) -> Array:
    return _checks.vector(name, value, len(names), names=names)


def _reading(plant: Plant, x: Any) -> tuple[Array, NDArray[np.bool_] | None]:
    absent = None
    if x is None:
        return np.zeros(0), None
    if np.ma.is_masked(x):
        absent, x = np.ma.getmaskarray(x).ravel(), np.ma.filled(x, 0)
    elif isinstance(x, list | tuple) or (isinstance(x, np.ndarray) and x.dtype == object and x.ndim == 1):
        absent = np.array([entry is None or entry is np.ma.masked for entry in x], bool)
        x = [0.0 if gone else entry for entry, gone in zip(x, absent, strict=True)] if absent.any() else x
    try:
        measured = _finite("x", x, plant.outputs)
    except ValueError as error:
        raise ValueError(f"{error}{', or pass None for a missing sample' * ('finite' in str(error))}") from None
    return measured, absent if absent is not None and absent.any() else None


def _check_room(view: PreviewBuffer, ahead: dict[int, Array]) -> None:
    """The new limits against each other, or against those that carry on."""
    steps = np.arange(view.ahead.shape[1])

    def bound(part: int) -> Array:
        if part in ahead:
            return ahead[part][np.minimum(steps, len(ahead[part]) - 1)]
        rows = slice(*view.firsts[part : part + 2])
        return np.asarray(view.ahead[rows].T[np.minimum(steps + 1, steps[-1])] + view.origins[rows])

    for part in range(X_MIN, X_MAX):
        if part in ahead or part + 2 in ahead:
            check_order(PARTS[part][0], bound(part), bound(part + 2))
