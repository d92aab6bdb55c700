"""Filtered-x NLMS, the standard of active noise and vibration control (Widrow; Burgess; Elliott and Nelson)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array
from scream._compile import kernel
from scream._linalg import add_scaled, dot, flushed
from scream._sparse import Sparse, multiply, row_dot, sparse
from scream._state import Scalars, Scratch, scalars
from scream.control.controller import Controller
from scream.control.loop import FINE, Loop, law
from scream.models.costs import Cost
from scream.models.plant import Plant, sensors
from scream.models.riccati import STABLE, spectral_radius

POWER_STEPS = 1000.0  # over which the filtered signals' mean power, the floor of the normalisation, is taken


class Canceller(NamedTuple):
    """Histories are rings, newest first, stored twice over so that any window is contiguous."""

    errors: Sparse  # from z to the readings, weighed as the cost weighs them
    states: Array  # (input and signal, [z; u]): the model, driven by each signal through each input
    own: Array  # [z; u]: the model, driven by our actions alone
    signals: Array  # (signal, age)
    filtered: Array  # (input and signal, error, age)
    taps: Array  # (input and signal, age)
    following: Scratch
    now: Scalars
    rate: float


@kernel
def _respond(loop: Loop, fx: Canceller) -> int:
    now, size, length, count = fx.now[0], len(loop.B), fx.taps.shape[1], len(fx.signals)
    newest = now["newest"] = (now["newest"] + length - 1) % length
    for k in range(len(loop.action)):
        fx.own[size + k] = loop.sensing.point[size + k]
    _advance(fx, loop, fx.own)
    for c in range(count):  # with no upstream signal it listens to its own estimate of the noise
        heard = (
            row_dot(loop.sensing.C, c, loop.sensing.point) - row_dot(loop.sensing.C, c, fx.own)
            if len(loop.forecast) == 0
            else loop.forecast[c]
        )
        fx.signals[c, newest] = fx.signals[c, newest + length] = heard
    power = 0.0
    for j in range(len(fx.states)):
        _advance(fx, loop, fx.states[j])
        fx.states[j, size + j // count] = fx.signals[j % count, newest]
        for i in range(fx.filtered.shape[1]):
            ring = fx.filtered[j, i]
            ring[newest] = ring[newest + length] = row_dot(fx.errors, i, fx.states[j])
            power += dot(ring[:length], ring)
    now["power"] = flushed(now["power"] + (power - now["power"]) / POWER_STEPS)
    # Until the filter is full, its power is too small to normalise by.
    now["filled"] = min(now["filled"] + 1, length) if power > 0.0 else 0
    for i in range(fx.filtered.shape[1] if now["filled"] == length and loop.sensing.now[0]["measured"] else 0):
        error = row_dot(fx.errors, i, loop.sensing.point)
        for j in range(len(fx.taps)):
            add_scaled(fx.taps[j], -fx.rate * error / max(power, now["power"]), fx.filtered[j, i, newest:])
    for k in range(len(loop.action)):
        loop.offset[k] = loop.actuator.rest[k] - law(loop, k)
        for c in range(count):
            loop.offset[k] += dot(fx.taps[k * count + c], fx.signals[c, newest:])
    return FINE


@kernel
def _advance(fx: Canceller, loop: Loop, point: Array) -> None:
    multiply(fx.following, loop.sensing.dynamics, point)
    for i in range(len(fx.following)):
        point[i] = flushed(fx.following[i])


class FilteredXLMS(Controller):
    """An adaptive filter of `taps` weights that descends the measured error, as Q weighs it. The plant must be stable.

    It filters the `forecasts` signals that `step` is given, or with none its own estimate of the noise. It has no
    feedback gain, and ignores R and references. `rate` is the normalised step size, from 0 to 1.

    >>> from scream import QuadraticCost, simulate
    >>> plant = Plant.from_impulse_response([0, 0, 1])
    >>> canceller = FilteredXLMS(plant, QuadraticCost.on_outputs(plant, 1, 1e-9), rate=0.1)
    >>> bool(simulate(plant, canceller, np.sin(0.3 * np.arange(2000))).costs[-100:].max() < 1e-3)
    True
    """

    _RESPOND = _respond
    _LAGS_PATHS = False

    def __init__(
        self,
        plant: Plant,
        cost: Cost,
        *,
        rate: float,
        taps: int = 64,
        forecasts: int = 0,
        u_min: ArrayLike | None = None,
        u_max: ArrayLike | None = None,
        du_max: ArrayLike | None = None,
    ) -> None:
        self.rate = _checks.number("rate", rate, most=1)
        self.taps = _checks.count("taps", taps, most=_checks.MAX_MEMORY)
        self.forecasts = _checks.count("forecasts", forecasts, least=0, most=_checks.MAX_DIMENSION)
        model = self._prepare(plant, cost, None, u_min, u_max, du_max)
        if spectral_radius(plant.A) > STABLE:
            raise ValueError("filtered-x NLMS has no feedback, so it needs a stable plant; use another controller")
        C, (size, m) = sensors(plant), model.B.shape
        inverse = np.linalg.pinv(C)
        weights, directions = np.linalg.eigh(inverse.T @ model.nominal.Q @ inverse)
        errors = (directions * np.sqrt(np.maximum(weights, 0))).T[weights > 1e-12 * weights.max()] @ C
        count = self.forecasts or len(C)
        _checks.affordable("the filter", 2 * m * count * len(errors) * self.taps, "Use fewer taps")
        policy = Canceller(
            errors=sparse(errors),
            states=np.zeros((m * count, size + m)),
            own=np.zeros(size + m),
            signals=np.zeros((count, 2 * self.taps)),
            filtered=np.zeros((m * count, len(errors), 2 * self.taps)),
            taps=np.zeros((m * count, self.taps)),
            following=np.zeros(size),
            now=scalars(newest=0, filled=0, power=0.0),
            rate=self.rate,
        )
        self._start(model, policy, forecasts=self.forecasts)
