"""Bumpless transfer from a running controller to one that was made with other arguments."""

import numpy as np

from scream._checks import Array
from scream._sparse import dense
from scream._state import leaves
from scream.control.loop import HANDOVER_STEPS, Loop
from scream.control.preview import PARTS, REFERENCE, X_MIN
from scream.control.stepping import ControllerState, Kernel
from scream.models.plant import Plant


def carry_over(old: ControllerState, new: ControllerState, before: Plant, after: Plant, *, new_limits: bool) -> None:
    """Gives `new` all of the progress that still fits it. With `new_limits` it keeps its own soft limits."""
    view = new.loop.preview
    kept, bounds = dict(leaves(old, "persistent")), view.ahead[view.firsts[X_MIN] :].copy()
    for name, part in leaves(new, "persistent"):
        if name in kept and kept[name].shape == part.shape:
            part[...] = kept[name]
    _restate(old.loop, new.loop, before, after)
    if new_limits:
        view.ahead[view.firsts[X_MIN] :] = bounds


def fade_in(old: ControllerState, new: ControllerState, steps: tuple[Kernel, Kernel], reading: Array) -> None:
    """Spreads the bump between their next actions, and what is left of an earlier one, over the coming steps."""
    now = old.loop.now[0]
    if now["steps"] and not now["handover_left"] == now["handover"] > 0:  # a `take_over` that is due covers it
        left = old.loop.bump * now["handover_left"] / max(now["handover"], 1) + bump(old, new, steps, reading)
        new.loop.bump[:] = left * (HANDOVER_STEPS + 1) / HANDOVER_STEPS
        new.loop.now["handover"], new.loop.now["handover_left"] = HANDOVER_STEPS + 1, HANDOVER_STEPS


def next_reading(loop: Loop) -> Array:
    """That of a linear plant, if the last disturbance came again."""
    sensing = loop.sensing
    point = np.append(sensing.point[: len(loop.B)], loop.action - loop.actuator.rest)
    predicted = dense(sensing.dynamics, len(point)) @ point
    return np.asarray(dense(sensing.C, len(predicted)) @ predicted + sensing.innovation + sensing.y_op)


def bump(old: ControllerState, new: ControllerState, steps: tuple[Kernel, Kernel], reading: Array) -> Array:
    """The old state's action for the next `reading`, less the new one's. Neither is changed."""
    actions = []
    for state, step in zip((old, new), steps, strict=True):
        kept = [(part, part.copy()) for _, part in leaves(state, "persistent")]
        state.loop.now["handover_left"] = state.loop.now["resumed"] = 0
        step(reading)
        actions.append(state.loop.action.copy())
        for part, saved in kept:
            part[...] = saved
    return np.asarray(actions[0] - actions[1])


def _restate(old: Loop, new: Loop, before: Plant, after: Plant) -> None:
    """Restates, for a new model, the state, the actions on their way and the preview."""
    n, m = before.B.shape
    queue = n + (0 if before.C is None else len(before.C))
    point, size = new.sensing.point, len(new.B)
    point[:queue] = old.sensing.point[:queue]
    point[:n] += before.x_op - after.x_op
    actions = old.sensing.point[queue:].reshape(-1, m) + before.u_op - after.u_op  # up to the one before the last
    slots = (size - queue) // m
    point[queue:size] = actions[np.maximum(np.arange(-slots, 0) + len(actions) - 1, 0)].ravel()
    if not old.now["steps"][0]:
        point[:], new.action[:] = 0.0, np.clip(after.u_op, new.actuator.lowest, new.actuator.highest)
    was, view = old.preview, new.preview
    steps = np.minimum(np.arange(view.ahead.shape[1]), was.ahead.shape[1] - 1)
    for part in range(PARTS):
        source, rows = slice(*was.firsts[part : part + 2]), slice(*view.firsts[part : part + 2])
        if source.stop - source.start == rows.stop - rows.start and (was.known[part] or part >= X_MIN):
            view.ahead[rows] = was.ahead[source][:, steps] + (was.origins[source] - view.origins[rows])[:, None]
    new.targets[:] = np.tile(view.ahead[slice(*view.firsts[REFERENCE : REFERENCE + 2]), 0], 2)
    new.now["moving"], new.now["aimed"] = 0, 0
