"""The step sizes and rates that the theorems prescribe."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array

MAX_MEMBERS = 1000


def step_size_pool(radius: float, gradient_bound: float, switching_weight: float, horizon: int) -> Array:
    """The pool (8). `radius` is the diameter D, or Theorem 9's R for another mirror."""
    members = math.ceil(0.5 * math.log2(1 + horizon)) + 1
    # Roots are taken factor by factor: in control, the product overflows.
    smallest = radius / math.sqrt(switching_weight + gradient_bound) / math.sqrt(gradient_bound * horizon)
    return np.asarray(smallest * 2.0 ** np.arange(members))


def meta_rate(diameter: float, gradient_bound: float, switching_weight: float, horizon: int) -> float:
    """Theorem 2's rate for Hedge."""
    spread = math.sqrt(2 * switching_weight + gradient_bound) * math.sqrt(switching_weight + gradient_bound)
    return math.sqrt(2 / horizon) / spread / diameter


def episode_length(gradient_bound: float, switching_weight: float, horizon: int) -> int:
    """The lazy form's episode: long enough that its summed gradient weighs as much as a switch."""
    return max(1, math.ceil(min(switching_weight / gradient_bound, horizon)))


def checked_step_sizes(value: ArrayLike) -> Array:
    step_sizes = _checks.vector("step_sizes", value)
    _checks.count("the number of step_sizes", len(step_sizes), most=MAX_MEMBERS)
    if not (step_sizes > 0).all():
        raise ValueError(f"step_sizes must all be above 0; got {step_sizes.min():g}")
    return step_sizes


def checked_meta_rate(value: float) -> float:
    return _checks.number("meta_rate", value, zero=True, most=_checks.LARGEST)


def checked_promises(horizon: int | None, gradient_bound: float | None) -> dict[str, Any]:
    """The optional assumptions whose breach a learner reports."""
    return {
        "horizon": None if horizon is None else _checks.count("horizon", horizon),
        "gradient_bound": None if gradient_bound is None else _checks.number("gradient_bound", gradient_bound),
    }
