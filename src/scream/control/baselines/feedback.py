"""The controllers that engineers already use: LQR, their own, and LQR with a disturbance observer."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array
from scream._compile import kernel
from scream._linalg import flushed, product
from scream._sparse import multiply
from scream._state import Constant
from scream._stateful import restore
from scream.control.base_law import BaseLaw, ask, base_law
from scream.control.controller import Controller
from scream.control.loop import FINE, Loop, law
from scream.control.preview import PRICE, REFERENCE
from scream.control.tracker import Tracker, add_part, meet_disturbance, tracker
from scream.models.costs import Cost
from scream.models.laws import Base
from scream.models.plant import Plant


class LowPass(NamedTuple):
    bandwidth: float
    steady_offset: Constant
    estimate: Array


@kernel
def _observe(loop: Loop, policy: LowPass) -> int:
    estimate = policy.estimate
    for i in range(len(estimate)):
        estimate[i] = flushed(estimate[i] + policy.bandwidth * (loop.sensing.innovation[i] - estimate[i]))
    multiply(loop.sensing.bridge.expected, loop.sensing.to_channels, estimate)
    product(loop.offset, policy.steady_offset, estimate)
    return FINE


@kernel
def _track(loop: Loop, policy: Tracker) -> int:
    meet_disturbance(policy, loop.preview, loop.offset)
    add_part(policy, loop.preview, REFERENCE, 0, loop.offset)
    add_part(policy, loop.preview, PRICE, 0, loop.offset)
    return FINE


@kernel
def _follow_base(loop: Loop, policy: BaseLaw) -> int:
    ask(policy, loop)
    for k in range(len(loop.offset)):
        loop.offset[k] = loop.actuator.rest[k] + policy.asked[0, k] - law(loop, k)
    return FINE


class LQR(Controller):
    """u = -K x, with the optimal steady feedforward for a reference. On a plant with sensors, this is LQG.

    With `lookahead` it takes previews of that many rows, and is the textbook tracker: it trusts the disturbance, the
    reference and the price, and ignores soft limits.

    >>> from scream import QuadraticCost
    >>> LQR(Plant(1, 1), QuadraticCost(1, 1), u_min=-1).step(10.0)
    array([-1.])
    """

    _RESPOND = _track
    _REVISION = 2

    def __init__(
        self,
        plant: Plant,
        cost: Cost,
        *,
        K: ArrayLike | None = None,
        u_min: ArrayLike | None = None,
        u_max: ArrayLike | None = None,
        du_max: ArrayLike | None = None,
        lookahead: int = 0,
    ) -> None:
        model = self._prepare(plant, cost, K, u_min, u_max, du_max, lookahead=lookahead)
        self._start(model, tracker(model, self.lookahead, model.K))

    def _migrate(self, revision: int, stored: dict[str, Any], portable: dict[str, Array]) -> None:
        restore(self._state.loop, stored, "loop/")  # without previews it had no state of its own


class Baseline(Controller):
    """Your own controller, `base`, alone behind the actuator's limits: what runs today, for comparing with.

    >>> from scream import PID, QuadraticCost
    >>> Baseline(Plant(0.9, 1), QuadraticCost(1, 1), PID(0.5, 0.1)).step(1.0)
    array([-0.6])
    """

    _RESPOND = _follow_base
    _NEEDS_NO_MODEL = True
    _REVISION = 2
    _LAGS_PATHS = False

    def __init__(
        self,
        plant: Plant,
        cost: Cost,
        base: Base,
        *,
        u_min: ArrayLike | None = None,
        u_max: ArrayLike | None = None,
        du_max: ArrayLike | None = None,
    ) -> None:
        self.base = base
        self._start(self._prepare(plant, cost, None, u_min, u_max, du_max), base_law(base, plant))

    def _migrate(self, revision: int, stored: dict[str, Any], portable: dict[str, Array]) -> None:
        copies = {name: stored[name][None] for name in ("policy/signals", "policy/asked")}
        restore(self._state, stored | copies | {"policy/settling": self._state.policy.settling})


class DisturbanceObserver(Controller):
    """LQR, plus the action that would be optimal if a low-pass estimate of the disturbance stayed constant.

    Each step moves the estimate by `bandwidth`, between 0 and 1, of the way to the recovered disturbance.
    """

    _RESPOND = _observe
    _REVISION = 2
    _GUESSES = True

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
        steady = np.ascontiguousarray(model.steady_offsets(model.K)[1])
        self._start(model, LowPass(self.bandwidth, steady, np.zeros(len(plant.y_op))))

    def _migrate(self, revision: int, stored: dict[str, Any], portable: dict[str, Array]) -> None:
        restore(self._state, stored | {"policy/estimate": stored["loop/sensing/expected"]})
