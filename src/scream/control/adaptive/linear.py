"""The default controller as the linear system that it is once its learning is frozen.

Its responses are taken from the kernels themselves, by kicking a frozen copy on the model.
"""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scream._checks import LARGEST, Array
from scream._compile import bind, call, kernel
from scream._linalg import add_scaled, assign
from scream._sparse import dense, multiply
from scream._state import leaves
from scream._stateful import kernel_of, state_of
from scream.control.adaptive.stages import AS_IT_STANDS
from scream.control.controller import Controller
from scream.control.loop import Loop
from scream.control.shaping import make_ideal
from scream.models import margins as frequency
from scream.models.margins import Margins
from scream.models.plant import Plant, sensors

POLICY_MEMORY = 512
_LONGEST_RESPONSE = 2**16
_SETTLED = 1e-7  # of a response's peak


def policy(controller: Controller) -> Array:
    line = state_of(controller).policy
    responses = []
    for kick in line.pool.from_channels.T:
        innovations = np.zeros((POLICY_MEMORY, len(kick)))
        innovations[0] = kick
        responses.append(_response(controller, innovations, float(line.now["authority"][0]))[1])
    return np.stack(responses, axis=2)


def margins(controller: Controller, adapted: bool) -> Margins:
    return frequency.margins(open_loop(controller, adapted), controller.plant.dt)


def open_loop(controller: Any, adapted: bool) -> Callable[[NDArray[np.complex128]], NDArray[np.complex128]]:
    """The loop broken at the plant's inputs, at points on the unit circle. A load there is answered by S - I."""
    if (plant := controller.learnt.plant) is None:
        raise ValueError("the plant is still unknown, so there are no margins yet; let it learn for longer")
    m, steps = len(plant.inputs), 4 * POLICY_MEMORY
    authority = adapted * float(state_of(controller).policy.now["ceiling"][0])
    while True:
        answers = [_response(controller, _load(controller, plant, k, steps), authority)[0] for k in range(m)]
        taps = np.stack(answers, axis=2)
        loud = np.flatnonzero((abs(taps) > _SETTLED * abs(taps).max(axis=0)).any(axis=(1, 2)))
        if not len(loud) or loud[-1] < steps - POLICY_MEMORY or steps >= _LONGEST_RESPONSE:
            break
        steps *= 4
    flat = taps[: loud[-1] + 1 if len(loud) else 1].reshape(-1, m * m)

    def loop(z: NDArray[np.complex128]) -> NDArray[np.complex128]:
        answer = (np.polynomial.polynomial.polyval(1 / z, flat) / z).T.reshape(-1, m, m)
        return np.asarray(np.linalg.inv(np.eye(m) + answer) - np.eye(m), complex)

    return loop


def _load(controller: Controller, plant: Plant, k: int, steps: int) -> Array:
    """The innovations that follow a unit pulse on input k that the controller does not know of."""
    sensing = state_of(controller).loop.sensing
    (n, m), C = plant.B.shape, sensors(plant)
    update = dense(sensing.dynamics, len(sensing.point))[:n, :-m] @ dense(sensing.G, len(C))
    drift, error, innovations = plant.A - update @ C, plant.B[:, k], np.zeros((steps, len(C)))
    for t in range(plant.delay, steps):
        innovations[t], error = C @ error, drift @ error
        if abs(error).max() <= 1e-14 * abs(plant.B[:, k]).max():
            break
    return innovations


def _response(controller: Controller, innovations: Array, authority: float) -> tuple[Array, Array]:
    """The actions and the offsets that these innovations add."""
    line, results = state_of(controller).policy, []
    loudness = line.pool.loudness.readings
    # A kick of the usual size is above round-off, and below what the members would take for an outlier.
    size = 0.01 * np.sqrt((line.pool.levels["peak"][0] or 1.0) / ((innovations**2 @ loudness).max() or 1.0))
    for scale in (size, 0.0):
        twin = copy.deepcopy(controller)
        frame = _unfettered(twin, authority)
        actions, offsets = np.zeros((2, len(innovations), len(frame.action)))
        arguments = scale * innovations, np.zeros(innovations.shape[1]), actions, offsets
        bind(_drive, frame, kernel_of(twin), *arguments)(*arguments)
        results.append(np.array([actions, offsets]))
    actions, offsets = (results[0] - results[1]) / size
    return actions, offsets


def _unfettered(twin: Controller, authority: float) -> Loop:
    frame, line = state_of(twin)
    line.now["frozen"], line.now["authority"], frame.now["handover_left"] = AS_IT_STANDS, authority, 0
    frame.actuator.lowest[:], frame.actuator.highest[:], frame.actuator.fastest[:] = -np.inf, np.inf, np.inf
    frame.sensing.screen.lowest[:], frame.sensing.screen.highest[:] = -np.inf, np.inf
    frame.sensing.screen.sensors["peak"], frame.sensing.screen.sensors["longest"] = np.inf, np.inf
    for _, part in leaves(frame.sensing.screen, "persistent"):
        if part.dtype.kind == "i":
            part[...] = 0
    frame.sensing.now[0], frame.sensing.kalman.now["unsettled"], frame.sensing.wraps[:] = 0, 0, 0.0
    frame.sensing.now["begun"], frame.now["steps"], frame.now["resumed"] = 1, max(twin.steps, 1), 0
    line.pool.peaks[:] = LARGEST
    make_ideal(frame.shaping)
    found: Loop = frame
    return found


@kernel
def _drive(loop: Loop, step: Any, innovations: Array, reading: Array, actions: Array, offsets: Array) -> None:
    sensing, size = loop.sensing, len(loop.B)
    for t in range(len(innovations)):
        for k in range(len(loop.action)):
            sensing.point[size + k] = loop.action[k] - loop.actuator.rest[k]
        multiply(sensing.predicted, sensing.dynamics, sensing.point)
        multiply(reading, sensing.C, sensing.predicted)
        add_scaled(reading, 1.0, sensing.y_op)
        add_scaled(reading, 1.0, innovations[t])
        call(step, reading)
        assign(actions[t], loop.action)
        assign(offsets[t], loop.offset)
