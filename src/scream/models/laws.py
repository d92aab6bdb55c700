"""Controllers that run today, described so that they can take K's place."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import block_diag

from scream import _checks
from scream._checks import Array, frozen
from scream._stateful import Described
from scream.models.model import Model
from scream.models.plant import Plant, sensors
from scream.models.riccati import RiccatiError, solve_riccati


class PID(Described):
    """u - u_op = kp e + ki (the integral of e) - kd (the rate of the reading), where e = reference - reading.

    It runs at the plant's `dt`. The integral tracks the action that is really applied (back-calculation, at the rate
    ki / kp), so it does not wind up. With several inputs there is one loop for each.

    Args:
        kp, ki, kd: one number, or one for each input. ki is per unit of time, and kd times a unit of time. From the
            times of the standard form, ki = kp / ti and kd = kp td.
        filter: the time constant that smooths the derivative. By default, kd / (10 kp).
        outputs: the name, or the position from 0, of the reading that each input controls. By default, the first ones.

    >>> PID(2.0, 0.1).kd
    array([0.])
    """

    def __init__(
        self,
        kp: ArrayLike,
        ki: ArrayLike = 0.0,
        kd: ArrayLike = 0.0,
        *,
        filter: ArrayLike | None = None,
        outputs: Sequence[int | str] | int | str | None = None,
    ) -> None:
        self.kp, self.ki, self.kd = (frozen(_checks.vector(*each)) for each in (("kp", kp), ("ki", ki), ("kd", kd)))
        self.filter = None if filter is None else frozen(_checks.vector("filter", filter))
        if self.filter is not None and (self.filter < 0).any():
            raise ValueError(f"filter = {self.filter} must be at least 0: it is a time constant")
        self.outputs = None if outputs is None else (outputs,) if isinstance(outputs, int | str) else tuple(outputs)


class LinearController(Described):
    """s' = A s + B e and u - u_op = C s + D e, where e = reference - reading, at the plant's `dt`.

    An observer keeps s in line with the action that is really applied, so it does not wind up. A discrete system
    of python-control or SciPy has these four matrices: `LinearController(system.A, system.B, system.C, system.D)`.

    >>> LinearController(1.0, 0.1, 1.0, 2.0).D  # a PI
    array([[2.]])
    """

    def __init__(self, A: ArrayLike, B: ArrayLike, C: ArrayLike, D: ArrayLike) -> None:
        self.A = frozen(_checks.square("A", A))
        self.B = frozen(_checks.matrix("B", np.reshape(B, (len(self.A), -1)) if np.ndim(B) == 1 else B, len(self.A)))
        self.C = frozen(_checks.matrix("C", C, None, len(self.A)))
        self.D = frozen(_checks.matrix("D", D, len(self.C), self.B.shape[1]))


Base: TypeAlias = PID | LinearController


class Realised(NamedTuple):
    """With v = [s; reading; reference], it asks for `output @ v`, and s' = `dynamics @ v + tracking @ (u - that)`."""

    dynamics: Array
    output: Array
    tracking: Array


def realised(base: Base | Realised, plant: Plant) -> Realised:
    if isinstance(base, Realised):
        return base
    if isinstance(base, PID):
        return _pid(base, plant)
    if not isinstance(base, LinearController):
        raise TypeError(
            f"base must be a PID or a LinearController, such as scream.PID(2, 0.1); got {type(base).__name__}"
        )
    if base.D.shape != (len(plant.inputs), len(plant.outputs)):
        raise ValueError(
            f"base has D of shape {base.D.shape}; expected ({len(plant.inputs)}, {len(plant.outputs)}), with a row for "
            "each of the plant's inputs and a column for each reading"
        )
    # The observer's gain is that of a Kalman filter, as if the errors were noise.
    noise = np.vstack([base.B, base.D])
    spread = noise @ noise.T
    try:
        gain = solve_riccati(base.A.T, base.C.T, spread + np.diag(1e-3 * np.diag(spread) + 1e-12 * spread.max()))[0].T
    except RiccatiError:
        raise ValueError("base has a state that does not decay and does not reach u; remove it") from None
    return Realised(np.hstack([base.A, -base.B, base.B]), np.hstack([base.C, -base.D, base.D]), gain)


def observer_law(model: Model) -> Realised:
    """The model's gain behind its steady filter. The state is the prediction of z, if the gain has any use for that."""
    p, size = len(model.plant.y_op), model.size
    C = np.pad(sensors(model.plant), ((0, 0), (0, size - len(model.plant.A))))
    z = np.hstack([np.eye(size) - model.G @ C, model.G, np.zeros((size, p))])
    output = np.pad(model.steady_offsets(model.K)[0] @ model.targets, ((0, 0), (size + p, 0))) - model.K @ z
    kept = z.any(axis=0) | (np.arange(size + 2 * p) >= size)
    return Realised((model.A @ z + model.B @ output)[kept[:size]][:, kept], output[:, kept], model.B[kept[:size]])


def _pid(pid: PID, plant: Plant) -> Realised:
    """Each loop's states are its integral term and its smoothed reading."""
    m, dt = len(plant.inputs), plant.dt
    kp, ki, kd = (_checks.vector(name, getattr(pid, name).squeeze(), m, fill=True) for name in ("kp", "ki", "kd"))
    proportional = np.where(kp == 0, np.inf, kp)
    smoothing = abs(kd / proportional) / 10 if pid.filter is None else pid.filter.squeeze()
    lag = dt + _checks.vector("filter", smoothing, m, fill=True)
    pick = np.eye(len(plant.outputs))[_positions(pid, plant)]
    integrating, following, sharp = np.diag(1.0 * (ki != 0)), np.diag(dt / lag), np.diag(kd / lag)
    summed, direct = dt * ki[:, None] * pick, (kp + dt * ki)[:, None] * pick
    states = block_diag(integrating, np.eye(m) - following)
    return Realised(
        np.hstack([states, np.block([[-summed, summed], [following @ pick, 0 * pick]])]),
        np.hstack([np.eye(m), sharp, -direct - sharp @ pick, direct]),
        np.vstack(
            [np.diag(dt * ki / np.where(ki == 0, 1.0, np.sign(ki) * (abs(kp) + dt * abs(ki)))), np.zeros((m, m))]
        ),
    )


def _positions(pid: PID, plant: Plant) -> list[int]:
    m, names = len(plant.inputs), plant.outputs
    chosen = range(m) if pid.outputs is None else pid.outputs
    known: dict[int | str, int] = {key: i for i, name in enumerate(names) for key in (i, name)}
    if len(chosen) != m or any(each not in known for each in chosen):
        raise ValueError(
            f"the PID's outputs are {list(chosen)}; expected one for each of the {m} inputs, from: {', '.join(names)}"
        )
    return [known[each] for each in chosen]
