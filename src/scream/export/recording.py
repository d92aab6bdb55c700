"""A short closed loop in Python, which the exported self-test must reproduce."""

import copy
import warnings
from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream.control.adaptive.controller import AutoScreamControl
from scream.control.controller import Controller
from scream.errors import ScreamWarning
from scream.models.nonlinear import NonlinearPlant, reading
from scream.models.plant import Plant, is_linear, sensors

STEPS, LOST_AT = 120, 80
_GENTLE = 0.05  # a nonlinear plant that is thrown about may be chaotic, and then two precisions part ways
_AUDIBLE = 3e-3  # of the operating point: single precision takes a much smaller surprise for round-off
_RUNAWAY = 1e4  # of the state over its first steps: with limits, an unstable plant may escape


class Recording(NamedTuple):
    readings: Array
    actions: Array


def plant_of(controller: Controller) -> Plant:
    """The plant that it is now designed for: the user's, unless it has learnt another."""
    learnt = controller.learnt.plant if isinstance(controller, AutoScreamControl) else None
    return controller.plant if learnt is None else learnt


def loudness(controller: Controller) -> float:
    """A size for made-up disturbances: that of the last real one, or else one that is mild for the actuator."""
    plant = plant_of(controller)
    share = 1.0 if is_linear(plant) else _GENTLE
    if last := float(abs(controller.disturbance).max(initial=0.0)):
        return share * last
    room = np.minimum(controller.u_max - controller.u_min, 10 * controller.du_max)
    reach = (abs(plant.B).max(axis=0) * np.where(np.isfinite(room), room, 0.0)).max()
    return share * (float(0.02 * reach / abs(plant.E).max()) if reach and plant.E.any() else 1.0)


def made_up(controller: Controller, steps: int) -> Array:
    """Disturbances: a tone in noise on each channel."""
    random, channels = np.random.default_rng(0), plant_of(controller).E.shape[1]
    tones = np.sin(np.outer(np.arange(steps), random.uniform(0.05, 0.5, channels)))
    return np.asarray(loudness(controller) * (tones + 0.3 * random.standard_normal((steps, channels))))


def record(controller: Controller, *, single: bool) -> Recording:
    """On the model, from where the controller stands. The readings are ones that the C can hold exactly."""
    twin, plant, disturbance = copy.deepcopy(controller), plant_of(controller), made_up(controller, STEPS)
    if single and is_linear(plant) and (heard := abs(disturbance @ (sensors(plant) @ plant.E).T).max()):
        disturbance *= max(_AUDIBLE * abs(plant.y_op).max() / heard, 1.0)
    x, queue, sizes = controller.state - plant.x_op, [np.zeros_like(plant.u_op)] * plant.delay, list[float]()
    readings, actions = [], []
    with warnings.catch_warnings(action="ignore", category=ScreamWarning):
        for t in range(STEPS):
            readings.append(reading(plant, x).astype(np.float32 if single else float).astype(float))
            actions.append(twin.step(None if t == LOST_AT else readings[-1]))
            queue.append(actions[-1] - plant.u_op)
            if isinstance(plant, NonlinearPlant):
                x = plant.step(plant.x_op + x, actions[-1], disturbance[t]) - plant.x_op
            else:
                x = plant.A @ x + plant.B @ queue.pop(0) + plant.E @ disturbance[t]
            sizes.append(float(abs(x).max()))
            if not sizes[-1] <= _RUNAWAY * max(sizes[:10]):
                break
    return Recording(np.array(readings), np.array(actions))
