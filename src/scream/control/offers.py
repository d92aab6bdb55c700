"""Checks what a step is given in Python, and hands it to the loop."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from scream import _checks
from scream._checks import Array
from scream.control.loop import Loop
from scream.control.outlook import REFERENCE, X_MAX, X_MIN, Outlook
from scream.models.limits import check_order
from scream.models.plant import Plant
from scream.models.preview import PARTS, Preview, preview_rows


class Offer(NamedTuple):
    measured: Array
    absent: NDArray[np.bool_] | None
    applied: Array | None
    forecast: Array | None
    ahead: dict[int, Array]  # rows, by part of the outlook


def checked(
    plant: Plant,
    loop: Loop,
    lookahead: int,
    x: Any,
    last_action: ArrayLike | None,
    reference: ArrayLike | None,
    forecast: ArrayLike | None,
    preview: Preview | None,
) -> Offer:
    ahead = {} if preview is None else previewed(preview_rows(preview, plant), loop, lookahead)
    for part, rows in ahead.items():
        if len(rows) > lookahead:
            raise ValueError(
                f"the preview's {PARTS[part]} has {len(rows)} rows, but lookahead = {lookahead}; raise it or give fewer"
            )
    _check_room(loop.outlook, ahead)
    if reference is not None:
        if REFERENCE in ahead:
            raise ValueError("reference is given twice; row 0 of the preview's reference is this step's")
        ahead[REFERENCE] = _finite("reference", reference, plant.outputs)[None]
    applied = None if last_action is None else _finite("last_action", last_action, plant.inputs)
    return Offer(*_reading(plant, x), applied, None if forecast is None else checked_forecast(loop, forecast), ahead)


def previewed(parts: dict[str, Array], loop: Loop, lookahead: int) -> dict[int, Array]:
    """The parts of a preview that the controller can use, by their number."""
    if not lookahead:
        raise ValueError("this controller takes no preview; make an AutoScreamControl or LQR with lookahead=<rows>")
    widths, ahead = np.diff(loop.outlook.firsts), {}
    for name, rows in parts.items():
        if widths[PARTS.index(name)]:
            ahead[PARTS.index(name)] = rows
        elif not loop.reprices and np.isfinite(rows).any():  # LQR ignores soft limits; the planner must not
            price = "violation_cost" if name[0] == "x" else "y_violation_cost"
            raise ValueError(f"the preview's {name} needs a price; make the controller with {price}=<cost>")
    return ahead


def checked_forecast(loop: Loop, forecast: ArrayLike) -> Array:
    if not len(loop.forecast):
        raise ValueError("this controller takes no forecast; make an AutoScreamControl with forecasts=<how many>")
    return _checks.vector("forecast", forecast, len(loop.forecast))


def check_reading(measured: Array) -> None:
    try:
        _checks.array("x", measured)
    except ValueError as error:
        raise ValueError(f"{error}, or pass None for a missing sample") from None


def hand_in(loop: Loop, offer: Offer, *, priced: bool) -> Array:
    """Returns the readings for the kernel."""
    given, view = loop.given, loop.outlook
    given.has[0] = offer.applied is not None, offer.forecast is not None, priced
    for slot, value in ((given.applied, offer.applied), (given.forecast, offer.forecast), (given.absent, offer.absent)):
        if value is not None:
            slot[:] = value
    for part, rows in offer.ahead.items():
        view.offered[view.firsts[part] : view.firsts[part + 1], : len(rows)] = rows.T
        view.columns[part] = len(rows)
    return offer.measured


def hold(view: Outlook, part: int, rows: Array) -> None:
    """Puts `rows` into the outlook in the middle of a step. Those that do not fit are dropped."""
    steps = np.minimum(np.arange(view.ahead.shape[1]), len(rows) - 1)
    view.ahead[view.firsts[part] : view.firsts[part + 1]] = rows[steps].T
    view.known[part], view.changing[part] = 1, steps[-1]


def withdraw(loop: Loop) -> None:
    loop.given.has[0], loop.given.absent[:], loop.outlook.columns[:] = (0, 0, 0), 0, 0


def carry_over(old: Loop, new: Loop, before: Plant, after: Plant) -> None:
    """Restates, for a new model, what the loop holds of the world: the state, the actions on their way, the outlook."""
    n, m = before.B.shape
    queue = n + (0 if before.C is None else len(before.C))
    point, size = new.sensing.point, len(new.B)
    point[:queue] = old.sensing.point[:queue]
    point[:n] += before.x_op - after.x_op
    actions = (
        old.sensing.point[queue:].reshape(-1, m) + before.u_op - after.u_op
    )  # the newest is the one before the last
    slots = (size - queue) // m
    point[queue:size] = actions[np.maximum(np.arange(-slots, 0) + len(actions) - 1, 0)].ravel()
    if not old.now["steps"][0]:
        point[:], new.action[:] = 0.0, np.clip(after.u_op, new.actuator.lowest, new.actuator.highest)
    was, view = old.outlook, new.outlook
    steps = np.minimum(np.arange(view.ahead.shape[1]), was.ahead.shape[1] - 1)
    for part in range(len(PARTS)):
        source, rows = slice(*was.firsts[part : part + 2]), slice(*view.firsts[part : part + 2])
        if source.stop - source.start == rows.stop - rows.start and (was.known[part] or part >= X_MIN):
            view.ahead[rows] = was.ahead[source][:, steps] + (was.origins[source] - view.origins[rows])[:, None]
    new.targets[:] = np.tile(view.ahead[slice(*view.firsts[REFERENCE : REFERENCE + 2]), 0], 2)
    new.now["moving"], new.now["aimed"] = 0, 0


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


def _check_room(view: Outlook, ahead: dict[int, Array]) -> None:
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
