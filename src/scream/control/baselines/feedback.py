"""The controllers that engineers already use: LQR, and LQR with a disturbance observer."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array
from scream._compile import kernel
from scream._linalg import flushed, product
from scream.control.controller import Controller
from scream.control.loop import FINE, Loop
from scream.models.costs import Cost
from scream.models.plant import Plant


class LowPass(NamedTuple):
    bandwidth: float
    steady_offset: Array


@kernel
def _respond(loop: Loop, policy: LowPass) -> int:
    estimate = loop.expected
    for i in range(len(estimate)):
        estimate[i] = flushed(estimate[i] + policy.bandwidth * (loop.innovation[i] - estimate[i]))
    product(loop.offset, policy.steady_offset, estimate)
    return FINE


class LQR(Controller):
    """u = -K x, with the optimal steady feedforward for a reference. On a plant with sensors, this is LQG.

    >>> from scream import QuadraticCost
    >>> LQR(Plant(1, 1), QuadraticCost(1, 1), u_min=-1).step(10.0)
    array([-1.])
    """

    _RESPOND = _respond

    def __init__(
        self,
        plant: Plant,
        cost: Cost,
        *,
        K: ArrayLike | None = None,
        u_min: ArrayLike | None = None,
        u_max: ArrayLike | None = None,
        du_max: ArrayLike | None = None,
    ) -> None:
        model = self._prepare(plant, cost, K, u_min, u_max, du_max)
        self._start(model, LowPass(0.0, np.zeros((len(plant.u_op), len(plant.y_op)))))


class DisturbanceObserver(Controller):
    """LQR, plus the action that would be optimal if a low-pass estimate of the disturbance stayed constant.

    Each step moves the estimate by `bandwidth`, between 0 and 1, of the way to the recovered disturbance.
    """

    _RESPOND = _respond

    def __init__(
        self,
        plant: Plant,
        cost: Cost,
        *,
        bandwidth: float,
        K: ArrayLike | None = None,
        u_min: ArrayLike | None = None,
        u_max: ArrayLike | None = None,
        du_max: ArrayLike | None = None,
    ) -> None:
        self.bandwidth = _checks.number("bandwidth", bandwidth, most=1)
        model = self._prepare(plant, cost, K, u_min, u_max, du_max)
        self._start(model, LowPass(self.bandwidth, np.ascontiguousarray(model.steady_offsets(model.K)[1])))

    def _options(self) -> dict[str, Any]:
        return super()._options() | {"bandwidth": self.bandwidth}
