"""python-control and scipy.signal."""

import copy
import math
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from scream import _checks
from scream._checks import Array
from scream._state import leaves
from scream._stateful import state_of
from scream.control.controller import Controller, is_compiled
from scream.errors import collecting, import_extra, warn
from scream.models.conversions import realise
from scream.models.plant import Plant
from scream.models.preview import PARTS, Preview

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
    """A Plant from a system of python-control or scipy.signal.

    A state-space system keeps its states. A transfer function is realised with its outputs as the sensors, so weigh
    those with `QuadraticCost.on_outputs`.

    Args:
        dt: the sampling period, for a system that is continuous or has none of its own.
        disturbance_inputs: the positions, from 0, of the system's inputs that are disturbances.
        sensors: measure a state-space system's outputs, and not its whole state.
        options: passed to `Plant`. A transfer function also takes the `dead_time` of its other inputs.

    >>> from scipy import signal
    >>> to_plant(signal.StateSpace([[-1.0]], [[1.0]], [[1.0]], [[0.0]]), dt=0.1).A.round(4)
    array([[0.9048]])
    >>> to_plant(signal.TransferFunction([2], [30, 1]), dt=1, dead_time=4)
    Plant(1 state, 1 input, 1 disturbance, 1 output, dt=1, delay=4)
    """
    system = system.to_tf() if hasattr(system, "gain") and hasattr(system, "to_tf") else system  # zeros and poles
    has_states = all(hasattr(system, name) for name in (*"ABCD", "dt"))
    if not (has_states or all(hasattr(system, name) for name in ("num", "den", "dt"))):
        raise TypeError(
            "system must be a linear state-space system or transfer function of python-control or scipy.signal; got "
            f"{type(system).__name__}. Linearise it, or fit a model to it"
        )
    labelled = hasattr(system, "input_labels")  # python-control's
    continuous, period = _time_base(system, dt, labelled)
    count = np.shape(system.B)[1] if has_states else system.ninputs if labelled else 1
    driven = [_checks.count("each of disturbance_inputs", i, least=0, most=count - 1) for i in disturbance_inputs]
    free = [i for i in range(count) if i not in driven]
    found: dict[str, Any] = {"dt": period}
    if labelled:
        found["inputs"] = [system.input_labels[i] for i in free]
        found["disturbances"] = [system.input_labels[i] for i in driven] or None
        found |= {"states": system.state_labels} if has_states else {}
        found |= {"outputs": system.output_labels} if sensors or not has_states else {}
    if has_states:
        if "dead_time" in options:
            raise ValueError("dead_time is for a transfer function; give a state-space system delay=<whole steps>")
        A, B, C, D, sampled = system.A, np.asarray(system.B), system.C, np.asarray(system.D), not continuous
    elif not driven:
        return Plant.from_transfer_function(system.num, system.den, discrete=not continuous, **found | options)
    else:
        late = np.zeros(count)
        late[free] = _checks.vector("dead_time", options.pop("dead_time", 0.0), len(free), fill=True)
        A, B, C, D, found["delay"] = realise(system.num, system.den, dt=period, dead_time=late, discrete=not continuous)
        sensors = sampled = True
        if found["delay"]:
            warn(f"a Plant does not delay disturbances, so each acts {found['delay']} steps sooner than in system")
    if sensors:
        _check_feedthrough(D[:, driven], D[:, free], continuous or bool(options.get("delay")))
        found |= {"C": C, "D": D[:, free]}
    found["E"] = B[:, driven] if driven else None
    plant = (Plant if sampled else Plant.from_continuous)(A, B[:, free], **found | options)
    if labelled and plant.C is None:
        _PORTS[plant] = _outputs_of_states(system, plant.states)
    return plant


def _time_base(system: Any, dt: float | None, labelled: bool) -> tuple[bool, float]:
    """Whether it is continuous, and the period at which it will run."""
    if labelled and system.dt is None:
        raise ValueError("system has no time base (dt=None); make it with dt=0 if continuous, or with its period")
    continuous, own = not system.dt, None if system.dt is True else system.dt
    if continuous and dt is None:
        raise ValueError("system is continuous; pass dt, the period at which the controller will run")
    if own and dt is not None and not np.isclose(dt, own, rtol=1e-9, atol=0):
        raise ValueError(
            f"dt = {dt} differs from the system's own period of {own}; leave dt out, or resample the system"
        )
    return continuous, own or (1.0 if dt is None else dt)


def _check_feedthrough(of_disturbances: Array, of_inputs: Array, read_first: bool) -> None:
    if of_disturbances.any():
        raise ValueError(
            "a disturbance reaches an output of system directly, but a Plant's act through its states; pass it "
            "through a lag, or a delay of one step"
        )
    if of_inputs.any() and not read_first:
        raise ValueError(
            "system's feedthrough D lets u reach the very reading that u is computed from, so the loop is not well "
            "posed; give it a step of delay"
        )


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
    told: Sequence[str] = (),
) -> Any:
    """`controller`, as it is now, as a python-control NonlinearIOSystem from its measurements to its actions.

    Its functions are pure: all that it learns is in the system's state, which starts at zero. That state is large,
    and a response stores it at every step. Its action has its sign already, so `control.feedback` needs `sign=1`.

    Args:
        inputs, outputs: the signals' names, by which `control.interconnect` joins them. By default they are those of
            the system that `to_plant` was given, or else the plant's own names, with "_" for any ".".
        told: what else `step` is given, as further inputs: "reference", "forecast", or a part of a preview such as
            "preview_price". Their entries are named as in "reference[0]", and a preview's go row by row.
    """
    control = import_extra("control", "control", "to_io_system")
    _checks.instance("controller", controller, Controller, "scream.AutoScreamControl(plant, cost)")
    if not is_compiled(controller):
        warn("the controller runs Python of yours, whose own memory is not in the system's state; it must keep none")
    worker, plant = copy.deepcopy(controller), controller.plant
    shapes = _shapes(controller, [told] if isinstance(told, str) else told)
    cuts = np.cumsum([len(plant.outputs), *map(math.prod, shapes.values())])[:-1]
    parts = [part for _, part in leaves(state_of(worker), "persistent")]
    edges = np.cumsum([0, *(part.size for part in parts)])

    def flattened() -> Array:
        return np.concatenate([*(part.ravel() for part in parts), [1.0]])  # the 1 tells a state from the zero start

    first = flattened()

    def act(_: float, state: Array, measurement: Array, __: object) -> Array:
        for part, start, stop in zip(parts, edges, edges[1:], strict=False):
            part[...] = (state if state[-1] else first)[start:stop].reshape(part.shape)
        reading, *pieces = np.split(measurement, cuts)
        given = {name: piece.reshape(shape) for (name, shape), piece in zip(shapes.items(), pieces, strict=True)}
        ahead = {part: given.pop(f"preview_{part}") for part in PARTS if f"preview_{part}" in given}
        keywords: dict[str, Any] = {**given, "preview": Preview(**ahead)} if ahead else given
        return worker.step(reading, **keywords)

    def output(t: float, state: Array, measurement: Array, parameters: object) -> Array:
        with collecting():  # an interconnection first tries it on zeros, which may look like a sensor's fault
            return act(t, state, measurement, parameters)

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
        output,
        inputs=_signals("inputs", plant.outputs if measured is None else measured, len(plant.outputs))
        + [f"{name}[{i}]" for name, shape in shapes.items() for i in range(math.prod(shape))],
        outputs=_signals("outputs", plant.inputs if outputs is None else outputs, len(plant.inputs)),
        states=len(first),
        dt=plant.dt,
        name=name.replace(".", "_"),
    )


def _shapes(controller: Controller, told: Sequence[str]) -> dict[str, tuple[int, ...]]:
    plant = controller.plant
    widths = {"disturbance": plant.disturbances, "price": plant.inputs, "x_min": plant.states, "x_max": plant.states}
    known: dict[str, tuple[int, ...]] = {
        "reference": (len(plant.outputs),),
        "forecast": (getattr(controller, "forecasts", 0),),
    }
    known |= {f"preview_{part}": (controller.lookahead, len(widths.get(part, plant.outputs))) for part in PARTS}
    for name in told:
        if name not in known:
            raise ValueError(f"told has {name!r}; choose from: {', '.join(known)}")
        if not known[name][0]:
            raise ValueError(
                f"{name} needs a controller made with {'forecasts' if name == 'forecast' else 'lookahead'}"
            )
    return {name: known[name] for name in told}


def _signals(argument: str, names: Sequence[str], count: int) -> list[str]:
    """python-control keeps the dot for "system.signal"."""
    spelt = [name.replace(".", "_") for name in ([names] if isinstance(names, str) else names)]
    if len(spelt) != count or len(set(spelt)) != count:
        raise ValueError(f"{argument} must be {count} different names; got {spelt}")
    return spelt
