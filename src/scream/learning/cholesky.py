"""Cholesky's factor L, with L L' a positive definite matrix. Its size is the number of rows; further columns idle."""

import math

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import EPSILON, dot


@kernel
def factorise(factor: Array, matrix: Array, shift: float) -> None:
    """The factor of matrix + shift I. A pivot that round-off has eaten is kept above zero."""
    for i in range(len(factor)):
        row = factor[i]
        for k in range(i):
            row[k] = (matrix[i, k] - dot(row[:k], factor[k])) / factor[k, k]
        diagonal = matrix[i, i] + shift
        row[i] = math.sqrt(max(diagonal - dot(row[:i], row), EPSILON * diagonal))


@kernel
def add_outer(factor: Array, vector: Array) -> None:
    """Adds vector vector' to the matrix, by rotations. Spoils the vector."""
    for k in range(len(factor)):
        root = math.sqrt(factor[k, k] ** 2 + vector[k] ** 2)
        cosine, sine = factor[k, k] / root, vector[k] / root
        factor[k, k] = root
        for i in range(k + 1, len(factor)):
            factor[i, k], vector[i] = cosine * factor[i, k] + sine * vector[i], cosine * vector[i] - sine * factor[i, k]


@kernel
def solve_lower(factor: Array, vector: Array) -> None:
    """vector = L^-1 vector."""
    for i in range(len(factor)):
        total = vector[i]
        for k in range(i):
            total -= factor[i, k] * vector[k]
        vector[i] = total / factor[i, i]


@kernel
def solve(factor: Array, vector: Array) -> None:
    """vector = (L L')^-1 vector."""
    solve_lower(factor, vector)
    for i in range(len(factor) - 1, -1, -1):
        entry = vector[i] / factor[i, i]
        vector[i] = entry
        for k in range(i):
            vector[k] -= factor[i, k] * entry
