"""Matrices whose products take time in proportion to their nonzero entries: delay lines and filters have few."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import dot
from scream._state import Constant, ConstantIndices

_WORTH_VECTORISING = 12  # entries in a row with no gap


class Sparse(NamedTuple):
    """Row i has `values[starts[i] : starts[i + 1]]`, in those `columns`."""

    starts: ConstantIndices
    columns: ConstantIndices
    values: Constant


def sparse(matrix: Array) -> Sparse:
    rows, columns = np.divmod(np.flatnonzero(matrix != 0), max(matrix.shape[1], 1))  # many times quicker than nonzero
    starts = np.searchsorted(rows, np.arange(len(matrix) + 1))
    return Sparse(starts.astype(np.int64), columns.astype(np.int64), np.array(matrix[rows, columns], float))


def stacked(matrices: Sequence[Array]) -> Sparse:
    """The rows of one after those of another. Their widths may differ."""
    starts, columns, values = zip(*map(sparse, matrices), strict=True)
    counts = np.concatenate([[0], *map(np.diff, starts)])
    return Sparse(np.cumsum(counts, dtype=np.int64), np.concatenate(columns), np.concatenate(values))


class Form(NamedTuple):
    """A quadratic form. A cost on a few outputs has a dense matrix, so it is held as a root of low rank."""

    rows: Sparse
    rooted: int


def form(weights: Array) -> Form:
    sizes = np.sqrt(np.maximum(np.diag(weights), 0))
    units = np.where(sizes > 0, sizes, 1.0)
    factor, order, rank, _ = lapack.dpstrf(weights / np.outer(units, units))
    root = np.triu(factor)[:rank, np.argsort(order)] * sizes
    rooted = 4 * np.count_nonzero(root) < np.count_nonzero(weights)  # for a smaller gain, keep the weights as given
    return Form(sparse(root if rooted else weights), int(rooted))


def dense(matrix: Sparse, columns: int) -> Array:
    full = np.zeros((len(matrix.starts) - 1, columns))
    full[np.repeat(np.arange(len(full)), np.diff(matrix.starts)), matrix.columns] = matrix.values
    return full


@kernel
def row_dot(matrix: Sparse, i: int, vector: Array) -> float:
    start, stop = matrix.starts[i], matrix.starts[i + 1]
    if stop - start >= _WORTH_VECTORISING and matrix.columns[stop - 1] - matrix.columns[start] < stop - start:
        return dot(matrix.values[start:stop], vector[matrix.columns[start] :])
    return short_row_dot(matrix, i, vector)


@kernel
def short_row_dot(matrix: Sparse, i: int, vector: Array) -> float:
    total = 0.0
    for at in range(matrix.starts[i], matrix.starts[i + 1]):
        total += matrix.values[at] * vector[matrix.columns[at]]
    return total


@kernel
def multiply(out: Array, matrix: Sparse, vector: Array, first: int = 0) -> None:
    """out = matrix[first:] @ vector. A short row is not worth a call."""
    for i in range(first, first + len(out)):
        short = matrix.starts[i + 1] - matrix.starts[i] < _WORTH_VECTORISING
        out[i - first] = short_row_dot(matrix, i, vector) if short else row_dot(matrix, i, vector)


@kernel
def add_multiplied(out: Array, matrix: Sparse, vector: Array) -> None:
    for i in range(len(out)):
        out[i] += row_dot(matrix, i, vector)


@kernel
def sparse_form(matrix: Sparse, vector: Array) -> float:
    """vector' matrix vector. Entries of `vector` past the matrix's size are ignored."""
    total = 0.0
    for i in range(len(matrix.starts) - 1):
        if matrix.starts[i] < matrix.starts[i + 1]:
            total += vector[i] * row_dot(matrix, i, vector)
    return total


@kernel
def evaluate(quadratic: Form, vector: Array) -> float:
    if not quadratic.rooted:
        return sparse_form(quadratic.rows, vector)
    total = 0.0
    for i in range(len(quadratic.rows.starts) - 1):
        total += row_dot(quadratic.rows, i, vector) ** 2
    return total
