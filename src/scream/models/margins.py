"""How far a stable loop is from instability, from its frequency response.

Everything is read off the sensitivity S = (I + L)^-1, which is bounded even where L has a pole. With the other loops
closed, input i sees the loop 1 / S_ii - 1. That has unit gain where Re S_ii = 1/2, and is real where S_ii is.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from scream import _checks
from scream._checks import Array

Complex: TypeAlias = NDArray[np.complex128]
Loop: TypeAlias = Callable[[Complex], Complex]

_EDGE = 1e-7  # radians a step: how near the grid comes to z = 1 and z = -1, where L may have poles
_EVEN_POINTS = 2048  # eight to each turn of a filter's 512th tap, before any is halved
_POINTS_A_DECADE = 100
_BEND = 1e-3  # an interval is halved while S strays this far from its chord; so a mode is found by its skirts
_HALVINGS = 30
_MAX_POINTS = 1_000_000
_BATCH = 1024  # points in one call of the loop, which may hold a matrix for each
_BOUNDLESS = 1e8  # a gain margin beyond this factor is the trace of a pole or zero on the circle, and is no limit


@dataclass(frozen=True)
class Margins:
    """The least change at any one input that makes the loop unstable. Where none does, `inf` (0 for `gain_down`).

    Attributes:
        gain_up, gain_down: the loop is stable while the gain is multiplied by a factor between these.
        phase: in degrees, of lag or of lead.
        delay: added dead time, in the units of dt.
        peak_sensitivity: the most by which the loop amplifies a disturbance at an input.
    """

    gain_up: float
    gain_down: float
    phase: float
    delay: float
    peak_sensitivity: float


def margins(loop: Loop, dt: float) -> Margins:
    """The margins of a loop that is stable when closed by negative feedback. That it is, is not checked.

    Args:
        loop: maps k points z of the unit circle to L(z), of shape (k, m, m). For u = -K x, L = K (zI - A)^-1 B.

    >>> found = margins(lambda z: (0.5 / (z - 1))[:, None, None], dt=1)
    >>> round(found.gain_up, 3), found.gain_down, round(found.phase, 1), round(found.peak_sensitivity, 3)
    (4.0, 0.0, 75.5, 1.333)
    """
    dt = _checks.number("dt", dt)
    angles, S = sensitivity_curve(loop)

    ends = S[[0, -1]].ravel()
    real = np.concatenate([_crossings(loop, angles, S, np.imag)[1], ends[abs(ends.imag) <= abs(ends.real)]]).real
    factors = real[real != 1] / (real[real != 1] - 1)  # each puts a closed-loop pole on the circle
    up = factors[(factors > 1) & (factors < _BOUNDLESS)].min(initial=math.inf)
    down = factors[(factors < 1) & (factors > 1 / _BOUNDLESS)].max(initial=0.0)

    crossovers, there = _crossings(loop, angles, S, lambda values: values.real - 0.5)
    lags = np.angle(1 - 1 / there)
    steps = (lags % (2 * np.pi) / crossovers).min(initial=math.inf)
    if (S[-1].real < 0.5).any():  # a gain above one at z = -1, whose sign one step of delay turns over
        steps = min(steps, 1.0)
    phase = np.degrees(abs(lags).min(initial=math.inf))
    return Margins(float(up), float(down), float(phase), float(steps * dt), _peak(loop, angles, S))


def sensitivity_curve(loop: Loop) -> tuple[Array, Complex]:
    """Rising frequencies in radians a step, dense where the curve bends, and the diagonal of S at each."""
    spread = np.geomspace(_EDGE, np.pi - _EDGE, round(_POINTS_A_DECADE * math.log10(np.pi / _EDGE)))
    angles = np.union1d(spread, np.linspace(_EDGE, np.pi - _EDGE, _EVEN_POINTS))
    S, rough = _sensitivity(loop, angles), np.arange(len(angles) - 1)
    for _ in range(_HALVINGS):
        middles = (angles[rough] + angles[rough + 1]) / 2
        found = _sensitivity(loop, middles)
        bent = (abs(found - (S[rough] + S[rough + 1]) / 2) > _BEND * np.maximum(abs(found), 1)).any(axis=1)
        angles, S = np.insert(angles, rough + 1, middles), np.insert(S, rough + 1, found, axis=0)
        left = (rough + np.arange(len(rough)))[bent]
        rough = np.column_stack([left, left + 1]).ravel()
        if not len(rough):
            break
        if len(angles) + len(rough) > _MAX_POINTS:
            raise ValueError(
                f"the loop's frequency response is still jagged on {len(angles):,} points, so its margins cannot be "
                "found. Shorten its dead time or its filters"
            )
    return angles, S


def _sensitivity(loop: Loop, angles: Array) -> Complex:
    parts = []
    for first in range(0, len(angles), _BATCH):
        z = np.exp(1j * angles[first : first + _BATCH])
        L = np.asarray(loop(z))
        if L.ndim != 3 or L.shape != (len(z), L.shape[2], L.shape[2]):
            raise ValueError(f"loop gave shape {L.shape} for {len(z)} points; expected ({len(z)}, m, m)")
        if not np.isfinite(L).all():
            raise ValueError("loop gave a response that is not finite; check the plant and the controller")
        parts.append(np.linalg.inv(np.eye(L.shape[1]) + L).diagonal(axis1=1, axis2=2))
    return np.concatenate(parts, dtype=complex)


def _crossings(loop: Loop, angles: Array, S: Complex, level: Callable[[Complex], Array]) -> tuple[Array, Complex]:
    """The frequencies at which `level` of any input's sensitivity changes sign, and that sensitivity there."""
    above = level(S) > 0
    rows, inputs = np.nonzero(above[:-1] != above[1:])
    if not len(rows):
        return np.zeros(0), np.zeros(0, complex)
    low, high, at_low, at_high = angles[rows], angles[rows + 1], S[rows, inputs], S[rows + 1, inputs]
    for _ in range(8):  # the curve is nearly straight already, and each halving quarters what is left
        middle = (low + high) / 2
        found = _sensitivity(loop, middle)[np.arange(len(rows)), inputs]
        beyond = (level(found) > 0) == above[rows, inputs]
        low, at_low = np.where(beyond, middle, low), np.where(beyond, found, at_low)
        high, at_high = np.where(beyond, high, middle), np.where(beyond, at_high, found)
    share = level(at_low) / (level(at_low) - level(at_high))
    return low + share * (high - low), at_low + share * (at_high - at_low)


def _peak(loop: Loop, angles: Array, S: Complex) -> float:
    for _ in range(3):
        top = int(abs(S).max(axis=1).argmax())
        around = angles[max(top - 1, 0)], angles[top], angles[min(top + 1, len(angles) - 1)]
        angles = np.union1d(np.linspace(*around[:2], 9), np.linspace(*around[1:], 9))
        S = _sensitivity(loop, angles)
    return float(abs(S).max())
