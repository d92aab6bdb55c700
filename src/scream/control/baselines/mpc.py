"""Offset-free model predictive control: what an engineer with limits would use today."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array
from scream._compile import kernel
from scream._linalg import assign, dot, flushed
from scream._sparse import Sparse, multiply, row_dot, sparse
from scream._state import Constant, Scratch
from scream._stateful import restore
from scream.control.adaptive.plan.planner import Planner, idealise, plan, planner
from scream.control.controller import Controller
from scream.control.loop import FINE, Loop
from scream.control.migrations import take_what_fits
from scream.control.preview import DISTURBANCE, PRICE, REFERENCE
from scream.control.tracker import Tracker, add_part, carry_error, meet_disturbance, tracker
from scream.models.costs import Cost
from scream.models.plant import Plant, sensors


class Receding(NamedTuple):
    planner: Planner
    tracker: Tracker
    to_channels: Sparse  # from an error of the predicted state
    steady_offset: Constant
    estimate: Array  # of the innovation, beyond what a preview explains
    error: Scratch
    bandwidth: float


@kernel
def _respond(loop: Loop, mpc: Receding) -> int:
    sensing, view, plans = loop.sensing, loop.preview, mpc.planner
    previewed = view.known[DISTURBANCE] != 0 and len(mpc.error) > 0
    for i in range(len(mpc.estimate)):
        foreseen = row_dot(sensing.C, i, mpc.tracker.error) if previewed else 0.0
        if sensing.now[0]["measured"]:
            mpc.estimate[i] += mpc.bandwidth * (sensing.innovation[i] - foreseen - mpc.estimate[i])
        mpc.estimate[i] = flushed(mpc.estimate[i])
    multiply(sensing.bridge.expected, sensing.to_channels, mpc.estimate)
    meet_disturbance(mpc.tracker, view, loop.offset)
    add_part(mpc.tracker, view, REFERENCE, 0, loop.offset)
    add_part(mpc.tracker, view, PRICE, 0, loop.offset)
    for k in range(len(loop.offset)):
        loop.offset[k] += dot(mpc.steady_offset[k], mpc.estimate)
    if len(plans.offsets) == 0:
        return FINE
    multiply(plans.bias, sensing.G, mpc.estimate)
    assign(mpc.error, mpc.tracker.error)
    for step in range(plans.paths.shape[1]):
        for c in range(len(plans.paths)):
            plans.paths[c, step] = row_dot(mpc.to_channels, c, mpc.error) if previewed else 0.0
        if previewed:
            carry_error(mpc.tracker, view, step + 1, mpc.error)
    idealise(plans, mpc.tracker, view)
    for k in range(len(loop.offset)):
        steady = loop.feedforward[k] + dot(mpc.steady_offset[k], mpc.estimate)
        for step in range(1, len(plans.offsets)):
            plans.offsets[step, k] += steady
        plans.offsets[0, k] = loop.feedforward[k] + loop.offset[k]
    plan(plans, loop, plans.bias[:0], loop.action)
    for k in range(len(loop.offset)):
        loop.offset[k] += plans.correction[k]
    return FINE


class OffsetFreeMPC(Controller):
    """Predictive control for a disturbance that stays at its low-pass estimate, plus any preview, which it trusts.

    Each step moves the estimate by `bandwidth`, between 0 and 1, of the way to the recovered disturbance. The horizon,
    the solver and the other arguments are those of `AutoScreamControl`, and the terminal cost is LQR's.

    >>> from scream import QuadraticCost
    >>> OffsetFreeMPC(Plant(1, 1), QuadraticCost(1, 1), bandwidth=0.1, u_min=-1).step(10.0).round(6)
    array([-1.])
    """

    _RESPOND = _respond
    _REVISION = 2
    _GUESSES = True

    def __init__(
        self,
        plant: Plant,
        cost: Cost,
        *,
        bandwidth: float,
        u_min: ArrayLike | None = None,
        u_max: ArrayLike | None = None,
        du_max: ArrayLike | None = None,
        x_min: ArrayLike | None = None,
        x_max: ArrayLike | None = None,
        violation_cost: ArrayLike | None = None,
        y_min: ArrayLike | None = None,
        y_max: ArrayLike | None = None,
        y_violation_cost: ArrayLike | None = None,
        lookahead: int = 0,
    ) -> None:
        self.bandwidth = _checks.number("bandwidth", bandwidth, most=1)
        soft = self._soften(plant, x_min, x_max, violation_cost, y_min, y_max, y_violation_cost)
        model = self._prepare(plant, cost, None, u_min, u_max, du_max, lookahead=lookahead, soft=soft)
        policy = Receding(
            planner=planner(model, self._limits, soft, self.lookahead),
            tracker=tracker(model, self.lookahead, model.K),
            to_channels=sparse(model.channels[0] @ sensors(plant)),
            steady_offset=np.ascontiguousarray(model.steady(model.K, model.G)),
            estimate=np.zeros(len(plant.y_op)),
            error=np.zeros(len(plant.A) if self.lookahead else 0),
            bandwidth=self.bandwidth,
        )
        self._start(model, policy, soft=soft)

    def _migrate(self, revision: int, stored: dict[str, Any], portable: dict[str, Array]) -> None:
        restore(self._state.loop, stored, "loop/")
        take_what_fits(self._state.policy, stored, "policy/")
        self._state.policy.planner.solver.now["size"] = 0
