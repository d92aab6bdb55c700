"""What a C program can ask of an exported controller. These are kernels too, so the C has no hand-written logic."""

import math
from types import ModuleType
from typing import Any

import numpy as np

from scream._checks import LARGEST, Array
from scream._compile import binding_of, call, kernel
from scream._compiler.kinds import INT
from scream._linalg import assign, in_range
from scream._stateful import kernel_of, kernels_of, state_of
from scream.control import loop as control
from scream.control.adaptive import health
from scream.control.adaptive.stages import Stages
from scream.control.controller import Controller, frame_of
from scream.control.loop import Loop
from scream.control.nonlinear import health as nonlinear_health
from scream.control.nonlinear.controller import NonlinearScreamControl, SelfTuning
from scream.control.preview import REFERENCE, X_MAX, X_MIN, Y_MIN, PreviewBuffer
from scream.export.c99.program import Entry, Reals
from scream.models.limits import Actuator
from scream.models.preview import PARTS

STATUS_REFUSED, STATUS_DONE, STATUS_NEWS = -1, 0, 1
# A step's sensing is cheap or dear, and the later half of the step before it has been done.
KINDS_OF_STEP = ({"pending": 0, "strained": 0}, {"pending": 0, "strained": 1})
_PREVIEWS = {
    "disturbance": "the disturbance",
    "reference": "the reference",
    "price": "the price of each input",
    "x_min": "the states' lower limits",
    "x_max": "the states' upper limits",
    "y_min": "the outputs' lower limits",
    "y_max": "the outputs' upper limits",
}


def health_of(controller: Controller) -> ModuleType:
    """The module of its FIGURES, and of the kernel that writes them."""
    return nonlinear_health if isinstance(controller, NonlinearScreamControl) else health


def entries(controller: Controller) -> list[Entry]:
    """The public functions that this controller has a use for."""
    loop, policy = frame_of(controller), state_of(controller).policy
    readings, inputs = Reals(controller.plant.y_op.shape), Reals(loop.action.shape)
    urgent, later = kernels_of(controller).halves
    found = [
        Entry(
            "step",
            step,
            (loop, binding_of(kernel_of(controller)), Reals(readings.shape, optional=True), inputs),
            "Takes the readings x, and writes the action to u. Call it once a sampling period.\n\n"
            "x = NULL says that the sample was lost, and the controller coasts on its model. A reading that is not "
            "finite is refused: u and the controller stay as they were, so call it again with NULL.",
        ),
        Entry(
            "act",
            step,
            (loop, binding_of(urgent), Reals(readings.shape, optional=True), inputs),
            "The urgent half of a step, with the same arguments. Apply u, and then call the later half.",
        ),
        Entry(
            "prepare",
            prepare,
            (binding_of(later),),
            "The later half: it learns, and gets the next action ready. No call on this instance may interrupt it.",
        ),
        Entry("set_reference", set_reference, (loop.preview, readings), "The set point for x, from the next step on."),
        Entry(
            "set_applied",
            set_applied,
            (loop, inputs),
            "What was really applied since the last step, if not what that step asked for.",
        ),
        Entry(
            "resume",
            resume,
            (loop, inputs),
            "Call it after a power-up or a pause, with the actuator's position. The plant has moved on, so the "
            "next x sets the state, and is not taken for a disturbance.",
        ),
        Entry("set_absent", set_absent, (loop, INT), "Says that one entry of the next x is missing. Pass 0 for it."),
        Entry(
            "take_over",
            take_over,
            (loop, INT),
            "Makes the next action equal the last one applied, and fades to the controller's own over `steps`.",
        ),
        Entry(
            "set_limits",
            set_limits,
            (loop.actuator, inputs, inputs, inputs),
            "The actuator's range, and its largest change in a step, from the next step on. INFINITY is no limit. "
            "Every limit is kept, but only those that were finite at the export are planned for.",
        ),
        Entry("sensor_fault", sensor_fault, (loop, INT), "The fault that one reading had at the last step."),
    ]
    if len(loop.forecast):
        about = "Measured disturbances or forecasts, which hold until others are given."
        found.append(Entry("set_forecast", set_forecast, (loop, Reals(loop.forecast.shape)), about))
    for part, width in enumerate(np.diff(loop.preview.firsts).tolist() if controller.lookahead else []):
        about = (
            f"What is known of {_PREVIEWS[PARTS[part]]}: 1 to {controller.lookahead} rows of {width}. Row 0 is for the "
            "next step, and the last row holds for ever. Steps without a new preview move along this one."
        )
        if width:
            found.append(Entry(f"preview_{PARTS[part]}", preview, (loop.preview, part, Reals((None, width))), about))
    for part, letter in ((X_MIN, "x"), (Y_MIN, "y")):
        if width := int(np.diff(loop.preview.firsts)[part]):
            about = f"The soft limits on {letter}, {width} of each, from the next step on. INFINITY is no limit."
            band = Reals((width,))
            found.append(Entry(f"set_{letter}_limits", set_soft_limits, (loop.preview, part, band, band), about))
    if isinstance(controller, SelfTuning):
        about = "Writes the controller's account of itself to `out`, in the order of the HEALTH names above."
        figures = Reals((len(health.FIGURES),))
        found.append(Entry("health", health_of(controller).assess, (loop, policy, figures), about))
    if isinstance(policy, Stages):
        about = "1 while an input seems dead, weak or reversed; else 0."
        found.append(Entry("actuator_failed", actuator_failed, (policy, INT), about))
    return found


@kernel
def step(loop: Loop, advance: Any, x: Array, u: Array) -> int:
    if not in_range(x):
        return STATUS_REFUSED
    status = call(advance, x)
    if status == control.REFUSED:
        return STATUS_REFUSED
    assign(u, loop.action)
    return STATUS_NEWS if status == control.NEWS else STATUS_DONE


@kernel
def prepare(later: Any) -> int:
    return STATUS_NEWS if call(later) == control.NEWS else STATUS_DONE


@kernel
def preview(view: PreviewBuffer, part: int, rows: Array) -> int:
    if not 1 <= len(rows) <= view.incoming.shape[1]:
        return STATUS_REFUSED
    for t in range(len(rows)):
        for value in rows[t]:
            if math.isnan(value) or (part < X_MIN and not abs(value) <= LARGEST):  # a limit may be infinite
                return STATUS_REFUSED
    for t in range(len(rows)):
        for i in range(rows.shape[1]):
            view.incoming[view.firsts[part] + i, t] = rows[t, i]
    view.columns[part] = len(rows)
    return STATUS_DONE


@kernel
def set_reference(view: PreviewBuffer, reference: Array) -> int:
    return preview(view, REFERENCE, reference.reshape(1, len(reference)))


@kernel
def _ordered(lowest: Array, highest: Array) -> bool:
    fine = True
    for i in range(len(lowest)):
        fine &= lowest[i] <= highest[i] and lowest[i] <= LARGEST and highest[i] >= -LARGEST
    return fine


@kernel
def set_limits(limits: Actuator, u_min: Array, u_max: Array, du_max: Array) -> int:
    fine = _ordered(u_min, u_max)
    for change in du_max:
        fine &= change > 0.0
    if not fine:
        return STATUS_REFUSED
    assign(limits.lowest, u_min)
    assign(limits.highest, u_max)
    assign(limits.fastest, du_max)
    return STATUS_DONE


@kernel
def set_soft_limits(view: PreviewBuffer, part: int, lowest: Array, highest: Array) -> int:
    if not _ordered(lowest, highest):
        return STATUS_REFUSED
    preview(view, part, lowest.reshape(1, len(lowest)))
    return preview(view, part + X_MAX - X_MIN, highest.reshape(1, len(highest)))


@kernel
def set_applied(loop: Loop, u: Array) -> int:
    if not in_range(u):
        return STATUS_REFUSED
    assign(loop.given.applied, u)
    loop.given.has[0]["applied"] = 1
    return STATUS_DONE


@kernel
def resume(loop: Loop, u: Array) -> int:
    status = set_applied(loop, u)
    if status == STATUS_DONE:
        loop.now[0]["resumed"] = control.AFTER_A_PAUSE
    return status


@kernel
def set_forecast(loop: Loop, forecast: Array) -> int:
    if not in_range(forecast):
        return STATUS_REFUSED
    assign(loop.given.forecast, forecast)
    loop.given.has[0]["forecast"] = 1
    return STATUS_DONE


@kernel
def set_absent(loop: Loop, reading: int) -> int:
    if not 0 <= reading < len(loop.given.absent):
        return STATUS_REFUSED
    loop.given.absent[reading] = 1
    return STATUS_DONE


@kernel
def take_over(loop: Loop, steps: int) -> int:
    if steps < 1:
        return STATUS_REFUSED
    control.take_over(loop, steps)
    return STATUS_DONE


@kernel
def sensor_fault(loop: Loop, reading: int) -> int:
    faults = loop.sensing.screen.faults
    return int(faults[reading]) if 0 <= reading < len(faults) else STATUS_REFUSED


@kernel
def actuator_failed(line: Stages, k: int) -> int:
    failed = line.fallback.diagnosis.failed
    return int(failed[k] != 0) if 0 <= k < len(failed) else STATUS_REFUSED
