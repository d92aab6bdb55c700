"""Checks of a vector that are quick enough for every round of a learner in Python."""

import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array
from scream._compile import bind
from scream._linalg import in_range


def all_in_range(values: Array) -> bool:
    """For a vector that has passed `_checks.signal`."""
    return bool(_compiled()(values))


def screened(name: str, value: ArrayLike, shape: tuple[int]) -> Array:
    """Like `_checks.vector`, but the result may be `value` itself."""
    values = _checks.signal(name, value, shape)
    return values if all_in_range(values) else _checks.vector(name, values)


@functools.cache
def _compiled() -> Callable[[Array], bool]:
    return bind(in_range, np.zeros(1))
