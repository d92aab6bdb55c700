"""A plant with sensors and delay, rewritten as one whose whole state is known.

The state z stacks x (or its estimate), the last innovation if there are sensors, and the actions still
on their way. Then z' = A z + B u + G e, where the innovation e is what the measurement holds beyond
the model's prediction. With a right model e does not depend on the actions, which is all that the
paper's reduction needs.
"""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import block_diag, null_space

from scream import _checks
from scream._checks import Array
from scream.models.costs import Cost, nominal_cost
from scream.models.estimation import kalman_gains, scaled_inverse
from scream.models.plant import Plant, check_plant
from scream.models.riccati import STABLE, gramian, natural_scales, solve_riccati, spectral_radius


class Model:
    """The matrices that a controller needs, in deviations from the operating point."""

    def __init__(self, plant: Plant, cost: Cost, K: ArrayLike | None = None) -> None:
        check_plant(plant)
        self.plant, (n, m) = plant, plant.B.shape
        self.nominal = nominal_cost(cost, n, m)
        p = 0 if plant.C is None else len(plant.C)
        queue = n + p
        self.size = size = queue + plant.delay * m

        self.filtered = np.eye(n, size)  # from z to the state that the gain acts on
        self.G = np.eye(size, n)
        if plant.C is not None:
            L, J = kalman_gains(plant, plant.C)
            self.filtered[:, n:queue] = -J
            self.G = np.vstack([L + J, np.eye(size - n, p)])
        # What acts on the plant now is the head of the queue, or with no queue the new action.
        moves = np.zeros((size, size + m))
        moves[:n, :size] = plant.A @ self.filtered
        moves[:n, queue : queue + m] = plant.B
        moves[queue:, queue + m :] = np.eye(size - queue)
        self.A, self.B = moves[:, :size].copy(), moves[:, size:].copy()

        costed = [*range(n), *range(size, size + m)]
        self.joint = np.zeros((size + m, size + m))
        self.joint[np.ix_(costed, costed)] = self.nominal._joint
        self.own_gain = None if K is None else self._checked(K)
        self.K = self.optimum[0] if self.own_gain is None else self._lifted(self.own_gain)
        self.closed_loop = self.A - self.B @ self.K

    @cached_property
    def optimum(self) -> tuple[Array, Array]:
        """The LQR gain and cost-to-go, in z."""
        return solve_riccati(self.A, self.B, self.joint)

    @cached_property
    def channels(self) -> tuple[Array, Array]:
        """The maps from the innovation to the disturbance's channels d, and back."""
        plant = self.plant
        if plant.C is not None:
            return np.eye(len(plant.C)), np.eye(len(plant.C))
        states, _ = natural_scales(plant.A, plant.B, self.nominal._joint)
        E = states[:, None] * plant.E
        lengths = np.linalg.norm(E, axis=0)
        lengths[lengths == 0] = 1.0
        return np.linalg.pinv(E / lengths, rcond=1e-10) * states / lengths[:, None], plant.E.copy()

    def steady_offsets(self, K: Array) -> tuple[Array, Array]:
        """What to add to -K z so that the steady state costs least: per unit of reference, and of innovation."""
        n, m = self.plant.B.shape
        settled = np.linalg.solve(np.eye(self.size) - self.A + self.B @ K, np.hstack([self.B, self.G]))
        both = np.vstack([settled, np.eye(m, settled.shape[1]) - K @ settled])
        lever, pushed = both[:, :m], both[:, m:]
        best = scaled_inverse(lever.T @ self.joint @ lever) @ lever.T @ self.joint
        return best[:, :n].copy(), -best @ pushed

    def _checked(self, K: ArrayLike) -> Array:
        plant = self.plant
        gain = _checks.matrix("K", K, *plant.B.T.shape)
        radius = spectral_radius(plant.A - plant.B @ gain)
        if radius > STABLE:
            raise ValueError(
                f"K does not stabilise the plant: A - BK has spectral radius {radius:.6g}, and needs less than 1. "
                "Check its sign (the law is u = -K x), or leave K out to get the LQR gain"
            )
        return gain

    def _lifted(self, K: Array) -> Array:
        """A gain on x, applied to the state predicted for the step at which the action takes effect."""
        plant, ahead = self.plant, self.filtered
        m = len(K)
        for start in range(self.size - plant.delay * m, self.size, m):
            ahead = plant.A @ ahead
            ahead[:, start : start + m] += plant.B
        return K @ ahead


def target_states(plant: Plant, C: Array) -> Array:
    """The map from a reference for the sensors to one for the state: the nearest thing to an equilibrium."""
    n, m = plant.B.shape
    reach = np.sqrt(np.diag(C @ gramian(plant.A.T, plant.B @ plant.B.T) @ C.T))
    sensors = C / np.where(reach > 0, reach, 1.0)[:, None]
    states, inputs = natural_scales(plant.A, plant.B, block_diag(sensors.T @ sensors, np.zeros((m, m))))
    seen = np.hstack([sensors / states, np.zeros((len(C), m))])
    reading, free = np.linalg.pinv(seen) / np.where(reach > 0, reach, 1.0), null_space(seen)
    drift = states[:, None] * np.hstack([(plant.A - np.eye(n)) / states, plant.B / inputs])
    return np.asarray((reading - free @ np.linalg.pinv(drift @ free) @ drift @ reading)[:n] / states[:, None])
