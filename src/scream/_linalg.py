"""Small dense linear algebra for kernels. At these sizes a plain loop beats a call to BLAS."""

import math

from scream._checks import LARGEST, Array
from scream._compile import kernel, reduction
from scream._state import ByPrecision

TINY = ByPrecision(1e-200, 1e-30)  # far enough above the subnormal numbers
EPSILON = ByPrecision(2.3e-16, 1.2e-7)
LONG = 16  # entries, from which a call to a loop of vector instructions beats a plain loop in place


@kernel
def dot(a: Array, b: Array) -> float:
    if len(a) >= LONG:
        return _long_dot(a, b)
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@reduction
def _long_dot(a: Array, b: Array) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@reduction
def distance(a: Array, b: Array) -> float:
    total = 0.0
    for i in range(len(a)):
        total += (a[i] - b[i]) ** 2
    return math.sqrt(total)


@kernel
def assign(out: Array, values: Array) -> None:
    for i in range(len(out)):
        out[i] = values[i]


@kernel
def clear(out: Array) -> None:
    for i in range(len(out)):
        out[i] = 0.0


@kernel
def add_scaled(out: Array, scale: float, values: Array) -> None:
    if len(out) >= LONG:
        _add_long(out, scale, values)
        return
    for i in range(len(out)):
        out[i] += scale * values[i]


@reduction
def _add_long(out: Array, scale: float, values: Array) -> None:
    for i in range(len(out)):
        out[i] += scale * values[i]


@kernel
def add_product(out: Array, scale: float, matrix: Array, vector: Array) -> None:
    """out += scale * matrix @ vector."""
    for i in range(len(matrix)):
        out[i] += scale * dot(matrix[i], vector)


@kernel
def product(out: Array, matrix: Array, vector: Array) -> None:
    for i in range(len(matrix)):
        out[i] = dot(matrix[i], vector)


@kernel
def add_rows(out: Array, scale: float, weights: Array, matrix: Array) -> None:
    """out += scale * weights @ matrix. Zero weights are skipped: plants and costs are often sparse."""
    for i in range(len(weights)):
        if weights[i] != 0.0:
            add_scaled(out, scale * weights[i], matrix[i])


@kernel
def quadratic_form(matrix: Array, vector: Array) -> float:
    total = 0.0
    for i in range(len(matrix)):
        total += vector[i] * dot(matrix[i], vector)
    return total


@kernel
def flushed(value: float) -> float:
    """Rounds a dying signal to zero before it turns subnormal, where arithmetic is many times slower."""
    return 0.0 if abs(value) < TINY else value


@kernel
def in_range(values: Array) -> bool:
    fine = True
    for i in range(len(values)):
        fine &= abs(values[i]) <= LARGEST
    return fine
