"""A plant with sensors and delay, rewritten as one whose whole state is known.

The state z stacks x (or its estimate), the last innovation if there are sensors, the actions still on
their way, and the last action if moves cost. Then z' = A z + B u + G e, where the innovation e is what the
measurement holds beyond the model's prediction. With a right model e does not depend on the actions, which
is all that the paper's reduction needs.
"""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import block_diag, null_space

from scream import _checks
from scream._checks import Array
from scream._state import Indices
from scream.models.costs import Cost, nominal_cost
from scream.models.estimation import scaled_inverse, steady_filter
from scream.models.plant import Plant, check_plant
from scream.models.riccati import STABLE, RiccatiError, gramian, natural_scales, solve_riccati, spectral_radius

_FAINT = 1e-6  # of the soft limits' weights: enough to pin down a mode that only they see


class Model:
    """The matrices that a controller needs, in deviations from the operating point.

    `joint` weighs [z; u]. `watched` weighs the states that have soft limits.
    """

    def __init__(self, plant: Plant, cost: Cost, K: ArrayLike | None = None, watched: Array | None = None) -> None:
        check_plant(plant)
        self.plant, (n, m) = plant, plant.B.shape
        self.nominal = nominal_cost(cost, n, m)
        self.watched = np.zeros((n, n)) if watched is None else watched
        self.queue = queue = n + (0 if plant.C is None else len(plant.C))
        moving = bool(self.nominal.moves.any())
        self.size = size = queue + max(plant.delay, moving) * m

        self.filtered = np.eye(n, size)  # from z to the state that the gain acts on
        self.filter = steady_filter(plant)
        self.G, self.spread = np.eye(size, n), self.filter.spread
        if plant.C is not None:
            self.filtered[:, n:queue] = -self.filter.J
            self.G = np.vstack([self.filter.L + self.filter.J, np.eye(size - n, len(plant.C))])
        # What acts on the plant now is the head of the queue, or with no delay the new action.
        self.acting = queue if plant.delay else size
        following = np.zeros((size, size + m))
        following[:n, :size] = plant.A @ self.filtered
        following[:n, self.acting : self.acting + m] = plant.B
        following[queue:, queue + m :] = np.eye(size - queue)
        self.A, self.B = following[:, :size].copy(), following[:, size:].copy()

        # Where x, u and, if moves cost, the last u stand in [z; u].
        self.costed = np.array([*range(n), *range(size, size + m), *range(size - m * moving, size)])
        self.joint = np.zeros((size + m, size + m))
        self.joint[np.ix_(self.costed[: n + m], self.costed[: n + m])] = self.nominal.joint
        if moving:
            self.joint[size - m :, size - m :] += np.kron([[1, -1], [-1, 1]], self.nominal.moves)
        self.own_gain = None if K is None else self._checked(K)
        self.K = self.optimum[0] if self.own_gain is None else self._lifted(self.own_gain)
        self.closed_loop = self.A - self.B @ self.K

    @cached_property
    def optimum(self) -> tuple[Array, Array]:
        """The LQR gain and cost-to-go, in z."""
        try:
            return solve_riccati(self.A, self.B, self.joint)
        except RiccatiError:
            if not self.watched.any():
                raise
            return solve_riccati(self.A, self.B, self.joint + _FAINT * self._padded(self.watched))

    @cached_property
    def curvature(self) -> Array:
        """S = R + B'PB: an offset that is off by a costs a'Sa."""
        return np.asarray(self.joint[self.size :, self.size :] + self.B.T @ self.optimum[1] @ self.B)

    @cached_property
    def scales(self) -> Array:
        """Factors that make the plant's states free of their units."""
        n = len(self.watched)
        weights = self.nominal.joint + block_diag(self.watched, self.nominal.moves)
        return natural_scales(self.plant.A, self.plant.B, weights)[0][:n]

    @cached_property
    def targets(self) -> Array:
        """The map from a reference for what is measured to one for the state."""
        return np.eye(len(self.plant.A)) if self.plant.C is None else target_states(self.plant, self.plant.C)

    @cached_property
    def uncertain(self) -> Indices:
        """The states that a disturbance can reach."""
        linked = self.plant.A != 0
        reached = newest = self.plant.E.any(axis=1)
        while newest.any():
            newest = linked[:, newest].any(axis=1) & ~reached
            reached = reached | newest
        return np.flatnonzero(reached).astype(np.int64)

    def _padded(self, weights: Array) -> Array:
        return np.pad(weights, (0, len(self.joint) - len(weights)))

    @cached_property
    def channels(self) -> tuple[Array, Array]:
        """The maps from the innovation to the disturbance's channels d, and back."""
        plant = self.plant
        if plant.C is not None:
            return np.eye(len(plant.C)), np.eye(len(plant.C))
        states = self.scales
        E = states[:, None] * plant.E
        lengths = np.linalg.norm(E, axis=0)
        lengths[lengths == 0] = 1.0
        return np.linalg.pinv(E / lengths, rcond=1e-10) * states / lengths[:, None], plant.E.copy()

    def steady_offsets(self, K: Array) -> tuple[Array, Array]:
        """What to add to -K z so that the steady state costs least: per unit of reference, and of innovation."""
        n = len(self.plant.A)
        return self.steady(K, np.zeros((self.size, n)), -self.joint[:, :n]), self.steady(K, self.G)

    def steady(self, K: Array, kick: Array, slope: Array | None = None) -> Array:
        """The same for a signal s that adds `kick @ s` to z', and 2 [z; u]' `slope @ s` to the cost."""
        m = self.B.shape[1]
        settled = np.linalg.solve(np.eye(self.size) - self.A + self.B @ K, np.hstack([self.B, kick]))
        both = np.vstack([settled, np.eye(m, settled.shape[1]) - K @ settled])
        lever, pushed = both[:, :m], self.joint @ both[:, m:]
        return np.asarray(
            -scaled_inverse(lever.T @ self.joint @ lever) @ lever.T @ (pushed + (0 if slope is None else slope))
        )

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
        for start in range(self.queue, self.queue + plant.delay * m, m):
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
