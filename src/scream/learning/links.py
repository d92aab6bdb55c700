"""The scalar functions behind the built-in losses, each of an outcome z and a target y."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import bind, kernel

LINEAR, SQUARED, LOGISTIC, HUBER, PINBALL, LOG_WEALTH = range(6)


class Link(NamedTuple):
    kind: int
    parameter: float  # Huber's delta, or the pinball's quantile


@kernel
def link(kind: int, parameter: float, z: float, y: float) -> tuple[float, float]:
    """The loss, and its slope in z."""
    error = z - y
    if kind == SQUARED or (kind == HUBER and abs(error) <= parameter):
        return error * error / 2.0, error
    if kind == HUBER:
        return parameter * (abs(error) - parameter / 2.0), math.copysign(parameter, error)
    if kind == PINBALL:
        slope = -parameter if error < 0.0 else 1.0 - parameter
        return slope * error, slope
    if kind == LOGISTIC:
        margin = y * z
        small = math.exp(-abs(margin))
        return max(-margin, 0.0) + math.log1p(small), -y * (small if margin > 0.0 else 1.0) / (1.0 + small)
    if kind == LOG_WEALTH:
        return (-math.log(z), -1.0 / z) if z > 0.0 else (math.inf, -math.inf)
    return z, 1.0


@kernel
def _apply(kind: int, parameter: float, outcomes: Array, targets: Array, values: Array, slopes: Array) -> None:
    for t in range(len(outcomes)):
        values[t], slopes[t] = link(kind, parameter, outcomes[t], targets[t])


def apply_link(function: Link, outcomes: Array, targets: Array) -> tuple[Array, Array]:
    """The losses and their slopes."""
    values, slopes = np.empty_like(outcomes), np.empty_like(outcomes)
    _compiled()(*function, outcomes, targets, values, slopes)
    return values, slopes


@functools.cache
def _compiled() -> Callable[..., None]:
    return bind(_apply, LINEAR, 0.0, *[np.zeros(1)] * 4)
