"""The controller that users should pick."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array
from scream._state import leaves
from scream.control.adaptive import pool as members
from scream.control.adaptive.forecasters import impulse_responses
from scream.control.adaptive.pool import Pool
from scream.control.controller import ABSENT, Controller
from scream.errors import warn
from scream.models.costs import Cost
from scream.models.plant import Plant

_POLICY_MEMORY = 512
_LOOP_HISTORY = ("state", "action", "reference", "feedforward", "forecast", "now/steps", "now/blind")


class AutoScreamControl(Controller):
    """A self-tuning Scream.Control: LQR, plus an offset that learns the disturbance and follows its drift.

    It needs no horizon, bounds, step sizes or memory length, does not depend on units, and runs for
    ever in constant memory. If its offset seems to do harm, as with a wrong model, it falls back toward
    K, warns, and comes back by itself.

    Args:
        forecasts: how many measured disturbances or forecast values `step` will be given.

    `Controller` describes the other arguments.

    >>> from scream import QuadraticCost, simulate
    >>> plant = Plant(0.9, 1.0)
    >>> controller = AutoScreamControl(plant, QuadraticCost(1.0, 0.1))
    >>> run = simulate(plant, controller, np.sin(0.1 * np.arange(2000)))
    >>> controller.saving > 0.8
    True
    """

    _RESPOND = members.respond

    def __init__(
        self,
        plant: Plant,
        cost: Cost,
        u_min: ArrayLike | None = None,
        u_max: ArrayLike | None = None,
        *,
        du_max: ArrayLike | None = None,
        K: ArrayLike | None = None,
        forecasts: int = 0,
    ) -> None:
        self.forecasts = _checks.count("forecasts", forecasts, least=0, most=_checks.MAX_DIMENSION)
        model = self._prepare(plant, cost, K, u_min, u_max, du_max)
        probes = (members.MEMBERS + 1, members.FIRST_OBSERVER)
        pool = members.pool(model, self.forecasts, self._limits.fastest)
        self._start(model, pool, probes=probes, forecasts=self.forecasts)

    @property
    def _pool(self) -> Pool:
        found: Pool = self._state.policy
        return found

    @property
    def weights(self) -> dict[str, float]:
        """Hedge's weight on each member of the pool, by name."""
        return dict(zip(members.NAMES, self._pool.meta.weights.tolist(), strict=True))

    @property
    def saving(self) -> float:
        """The share of plain K's cost saved so far, estimated by replaying the recovered disturbance on the model.

        While another controller drives, this is what would have been saved. A wrong model misleads it.
        """
        now = self._pool.now[0]
        return float((now["lqr_cost"] - now["own_cost"]) / abs(now["lqr_cost"])) if now["lqr_cost"] else 0.0

    @property
    def authority(self) -> float:
        """The part of the learnt offset that is applied: 1, unless the guard has fallen back toward K."""
        return float(self._pool.guard.now["authority"][0])

    @property
    def policy(self) -> Array:
        """The mixture as it stands, as a disturbance-action policy M of shape (512, inputs, channels).

        The offset is the sum of M[i] d_{t-1-i}, plus terms for forecasts, references and a constant.
        """
        pool, loop, H = self._pool, self._state.loop, _POLICY_MEMORY
        (size, m), channels = loop.B.shape, len(pool.d)
        weights = pool.meta.weights * pool.shadows.throttles[: members.MEMBERS]
        kick = (loop.G if len(loop.G) else np.eye(size, len(pool.from_channels))) @ pool.from_channels
        each = np.zeros((members.MEMBERS, H, m, channels))
        each[members.FIRST_FORECASTER :] = impulse_responses(pool.forecasters, H)
        fading = pool.bandwidths[:, None] * (1 - pool.bandwidths[:, None]) ** np.arange(H)
        each[members.FIRST_OBSERVER : members.FIRST_FORECASTER] = np.multiply.outer(
            fading, pool.steady_offset @ pool.from_channels
        )

        base, features, state = each[members.BASE], np.zeros((H, len(pool.correctors.features), channels)), kick
        features[:, 1 : 1 + 3 * m] = np.hstack([base, each[members.SHORT] - base, each[members.LONG] - base])
        for j in range(pool.lagged):
            features[j // channels, 1 + 5 * m + j, j % channels] = 1.0
        for i in range(H):
            features[i, 1 + 3 * m : 1 + 4 * m] = -loop.K @ state
            state = (loop.A - loop.B @ loop.K) @ state
        for i, coefficients in enumerate(pool.correctors.coefficients):
            each[members.FIRST_CORRECTOR + i] = base + coefficients.reshape(m, -1) @ features

        mixed, state = np.tensordot(weights, each, 1), weights[1:].sum() * kick
        for i in range(H):  # the members steer with the LQR gain, which the user's own K may not be
            offset, state = pool.gain_gap[:, :size] @ state, pool.correctors.closed_loop @ state + loop.B @ mixed[i]
            mixed[i] += offset
        return self.authority * mixed

    def _options(self) -> dict[str, Any]:
        return super()._options() | {"forecasts": self.forecasts}

    def _report(self) -> None:
        warn(
            f"at step {self.steps - 1:,} the learnt offset seemed to be exciting the plant, so the controller fell "
            "back to K. It will come back gradually. If this repeats, check the model, above all its delay"
        )

    def _portable(self) -> dict[str, Array]:
        loop, pool = self._state.loop, self._pool
        kept = {name: np.array(part, float) for name, part in leaves(loop) if name in _LOOP_HISTORY}
        history = np.roll(pool.history, -self.steps, axis=0)[-max(self.steps, 1) :]
        return kept | {"history": history, "policy": self.policy, "authority": np.array([self.authority])}

    def _carry_on(self, portable: dict[str, Array]) -> None:
        """Relearns from the stored disturbances, on the model, then takes up the loop where it was."""
        loop, plant = self._state.loop, self.plant
        loop.reference[...], loop.feedforward[...] = portable["reference"], portable["feedforward"]
        sensors = np.eye(len(plant.A)) if plant.C is None else plant.C
        for innovation in portable["history"] @ self._pool.from_channels.T:
            predicted = (loop.A @ loop.state + loop.B @ (loop.action - plant.u_op))[: len(plant.A)]
            self._kernel(plant.y_op + sensors @ predicted + innovation, ABSENT, ABSENT, ABSENT, self._pool.nominal)
        for name, part in leaves(loop):
            if name in _LOOP_HISTORY:
                part[...] = portable[name]
        self._pool.guard.now["authority"] = self._pool.guard.now["ceiling"] = portable["authority"]
