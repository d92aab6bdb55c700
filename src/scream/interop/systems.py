"""python-control and scipy.signal."""

import copy
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from scream import _checks
from scream._checks import Array
from scream._state import leaves
from scream.control.controller import Controller
from scream.errors import import_extra, warn
from scream.models.plant import Plant

# For plants made from a python-control system: the outputs that carry what they measure, or None if some are lacking.
_PORTS: weakref.WeakKeyDictionary[Plant, list[str] | None] = weakref.WeakKeyDictionary()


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
    plant = (Plant.from_continuous if continuous else Plant)(system.A, B[:, free], **found | options)
    if labelled and plant.C is None:
        _PORTS[plant] = _outputs_of_states(system, plant.states)
    return plant


def _outputs_of_states(system: Any, states: Sequence[str]) -> list[str] | None:
    """The name of an output that equals each state; if several do, the one that has the state's name."""
    rows, found = np.hstack([system.C, system.D]), []
    for state, row in zip(states, np.eye(len(states), rows.shape[1]), strict=True):
        equal = [system.output_labels[i] for i in np.flatnonzero((rows == row).all(axis=1))]
        if not equal:
            return None
        found.append(state if state in equal else equal[0])
    return found


def to_io_system(
    controller: Controller,
    *,
    name: str = "controller",
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
) -> Any:
    """`controller`, as it is now, as a python-control NonlinearIOSystem from its measurements to its actions.

    Its functions are pure: all that it learns is in the system's state, which starts at zero. That state is large,
    and a response stores it at every step. Its action has its sign already, so `control.feedback` needs `sign=1`.

    Args:
        inputs, outputs: the signals' names, by which `control.interconnect` joins them. By default they are those of
            the system that `to_plant` was given, or else the plant's own names, with "_" for any ".".
    """
    control = import_extra("control", "control", "to_io_system")
    _checks.instance("controller", controller, Controller, "scream.AutoScreamControl(plant, cost)")
    worker, plant = copy.deepcopy(controller), controller.plant
    parts = [part for _, part in leaves(worker._state, "persistent")]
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

    measured = _PORTS.get(controller.plant, plant.outputs) if inputs is None else inputs
    if measured is None:
        warn(
            "the controller needs every state, but the system given to to_plant does not have each as an output, so "
            "interconnect cannot close the loop. Make its C the identity, or pass sensors=True to to_plant"
        )
    return control.NonlinearIOSystem(
        update,
        act,
        inputs=_signals("inputs", plant.outputs if measured is None else measured, len(plant.outputs)),
        outputs=_signals("outputs", plant.inputs if outputs is None else outputs, len(plant.inputs)),
        states=len(first),
        dt=plant.dt,
        name=name.replace(".", "_"),
    )


def _signals(argument: str, names: Sequence[str], count: int) -> list[str]:
    """python-control keeps the dot for "system.signal"."""
    spelt = [name.replace(".", "_") for name in ([names] if isinstance(names, str) else names)]
    if len(spelt) != count or len(set(spelt)) != count:
        raise ValueError(f"{argument} must be {count} different names; got {spelt}")
    return spelt
