"""python-control and scipy.signal."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from scream import _checks
from scream._checks import Array
from scream._state import leaves
from scream.control.controller import Controller
from scream.errors import import_extra
from scream.models.plant import Plant


def to_plant(
    system: Any,
    *,
    dt: float | None = None,
    disturbance_inputs: Sequence[int] = (),
    sensors: bool = False,
    **options: Any,
) -> Plant:
    """A Plant from a state-space system of python-control or scipy.signal, with the states left as they are.

    Args:
        dt: the sampling period, for a system that is continuous or has none of its own.
        disturbance_inputs: the positions, from 0, of the system's inputs that are disturbances.
        sensors: measure the system's outputs, and not its whole state.
        options: passed to `Plant`.

    >>> from scipy import signal
    >>> to_plant(signal.StateSpace([[-1.0]], [[1.0]], [[1.0]], [[0.0]]), dt=0.1).A.round(4)
    array([[0.9048]])
    """
    if not all(hasattr(system, name) for name in (*"ABCD", "dt")):
        raise TypeError(
            f"system must be in state-space form, since costs refer to its states; got {type(system).__name__}. "
            "Convert it with control.ss(system) or system.to_ss()"
        )
    labelled = hasattr(system, "state_labels")  # python-control's
    if labelled and system.dt is None:
        raise ValueError("system has no time base (dt=None); make it with dt=0 if continuous, or with its period")
    continuous, own = not system.dt, None if system.dt is True else system.dt
    if continuous and dt is None:
        raise ValueError("system is continuous; pass dt, the period at which the controller will run")
    if own and dt is not None and not np.isclose(dt, own, rtol=1e-9, atol=0):
        raise ValueError(
            f"dt = {dt} differs from the system's own period of {own}; leave dt out, or resample the system"
        )

    B = np.asarray(system.B)
    driven = [_checks.count("each of disturbance_inputs", i, least=0, most=B.shape[1] - 1) for i in disturbance_inputs]
    free = [i for i in range(B.shape[1]) if i not in driven]
    found: dict[str, Any] = {"E": B[:, driven] if driven else None, "dt": own or (1.0 if dt is None else dt)}
    if sensors:
        if np.any(system.D):
            raise ValueError(
                "system has a direct feedthrough D, which a Plant cannot have; subtract D u from the readings"
            )
        found["C"] = system.C
    if labelled:
        names = system.input_labels
        found |= {
            "states": system.state_labels,
            "inputs": [names[i] for i in free],
            "disturbances": [names[i] for i in driven] or None,
        }
        found |= {"outputs": system.output_labels} if sensors else {}
    return (Plant.from_continuous if continuous else Plant)(system.A, B[:, free], **found | options)


def to_io_system(controller: Controller, *, name: str = "controller") -> Any:
    """`controller`, as it is now, as a python-control NonlinearIOSystem from its measurements to its actions.

    Its functions are pure: all that it learns is in the system's state, which starts at zero.
    """
    control = import_extra("control", "control", "to_io_system")
    _checks.instance("controller", controller, Controller, "scream.AutoScreamControl(plant, cost)")
    worker, plant = copy.deepcopy(controller), controller.plant
    parts = [part for _, part in leaves(worker._state)]
    edges = np.cumsum([0, *(part.size for part in parts)])

    def flattened() -> Array:
        return np.concatenate([*(part.ravel() for part in parts), [1.0]])  # the 1 tells a state from the zero start

    first = flattened()

    def act(_: float, state: Array, measurement: Array, __: object) -> Array:
        for part, start, stop in zip(parts, edges, edges[1:], strict=False):
            part[...] = (state if state[-1] else first)[start:stop].reshape(part.shape)
        return worker.step(measurement)

    def update(t: float, state: Array, measurement: Array, parameters: object) -> Array:
        act(t, state, measurement, parameters)
        return flattened()

    return control.NonlinearIOSystem(
        update, act, inputs=list(plant.outputs), outputs=list(plant.inputs), states=len(first), dt=plant.dt, name=name
    )
