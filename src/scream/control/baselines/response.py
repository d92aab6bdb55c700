"""Disturbance-response control: the reduction of `paper`, on what the sensors would have read without the policy."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array
from scream._compile import kernel
from scream._linalg import dot, flushed, product
from scream._sparse import row_dot
from scream._state import Scratch
from scream.control.loop import FINE, Loop, law
from scream.control.paper.gradient import GradientController
from scream.control.paper.reduction import Reduction, act, advance, descend, reduction
from scream.models.costs import Cost
from scream.models.plant import Plant


class Response(NamedTuple):
    learning: Reduction
    effect: Array  # on the state, of all the offsets that were really applied
    plain: Array  # the last action of K alone, less the operating point
    nature: Scratch
    following: Scratch


@kernel
def _respond(loop: Loop, policy: Response) -> int:
    learning, point, size, status = policy.learning, loop.sensing.point, len(loop.B), FINE
    if loop.now[0]["steps"] > 0:
        status = descend(learning, loop)
        product(policy.following, learning.closed_loop, policy.effect)
        for i in range(size):
            pushed = dot(loop.B[i], point[size:]) - dot(loop.B[i], policy.plain)
            policy.effect[i] = flushed(policy.following[i] + pushed)
    for i in range(size):
        learning.untruncated[i] = point[i] - policy.effect[i]
    for c in range(len(policy.nature)):
        policy.nature[c] = row_dot(loop.sensing.C, c, learning.untruncated) - loop.targets[c]
    advance(learning, loop, policy.nature)
    act(learning, loop)
    for k in range(len(policy.plain)):
        policy.plain[k] = law(loop, k) - loop.actuator.rest[k]
    return status


class DisturbanceResponseControl(GradientController):
    """DRC, from Simchowitz, Singh and Hazan, *Improper Learning for Non-Stochastic Control* (2020).

    Nature's y is the reading, less the reference and less the effect of all past offsets. The offset is the sum of
    M[i] times nature's y of i steps ago, and M descends the cost that it would have had if it had always been held.
    With `step_size` of order 1 / sqrt(T), the regret against the best such M is of order sqrt(T).

    With K=0, on a stable plant, and with a cost on the outputs, nothing depends on the Kalman filter: that is the
    source's basic form. By default it works around LQG, so the plant may be unstable. `radii` bound the spectral
    norms of M's blocks. `Controller` describes the other arguments.

    >>> from scream import LQR, QuadraticCost, simulate
    >>> plant, hum = Plant([[0.5, 1], [0, 0.5]], [0, 1], [1, 0], C=[1, 0]), np.sin(0.3 * np.arange(3000))
    >>> cost = QuadraticCost.on_outputs(plant, 1, 0.01)
    >>> ours = simulate(plant, DisturbanceResponseControl(plant, cost, memory=4, step_size=1e-3), hum)
    >>> bool(ours.total_cost < 0.2 * simulate(plant, LQR(plant, cost), hum).total_cost)
    True
    """

    _RESPOND = _respond

    def __init__(
        self,
        plant: Plant,
        cost: Cost,
        *,
        memory: int,
        step_size: float,
        radii: ArrayLike | None = None,
        K: ArrayLike | None = None,
        u_min: ArrayLike | None = None,
        u_max: ArrayLike | None = None,
        du_max: ArrayLike | None = None,
    ) -> None:
        self.step_size = _checks.number("step_size", step_size, most=_checks.LARGEST)
        model = self._prepare(plant, cost, K, u_min, u_max, du_max)
        (size, m), readings = model.B.shape, len(plant.y_op)
        pool = self._pool(model, memory, radii, readings, np.array([self.step_size]))
        learning = reduction(model, pool, self.memory, truncated=False)
        self._start(model, Response(learning, *map(np.zeros, (size, m, readings, size))), queried=1)

    def _descent(self) -> Any:
        return self._state.policy.learning
