"""The discrete Lyapunov equation X = W + A'XA, by doubling: each pass doubles the terms of X = sum of A'^k W A^k."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from scream._checks import Array

DOUBLINGS = 50  # enough for a pole at 1 - 1e-12
LARGE = 100  # states, past which it pays to look for zeros
_THIN = 0.02  # of the entries: with fewer, a sparse product is the quicker
_FADED, _DIVERGED = 1e-30, 1e100  # of a power of A. The first leaves room for states in very different units


class Sum(NamedTuple):
    total: Array
    converged: bool  # if not, A is not stable, or the doublings ran out


def lyapunov(A: Array, weight: Array, doublings: int = DOUBLINGS) -> Sum:
    """X, or its first 2^doublings terms."""
    return _doubled(A, weight, doublings, lambda X, power: X + power.T @ X @ power)


def lyapunov_root(A: Array, root: Array, doublings: int = DOUBLINGS) -> Sum:
    """The triangular R with R'R = X, for W = root' root. Forming X itself would lose half of the digits."""
    return _doubled(A, root, doublings, lambda R, power: np.linalg.qr(np.vstack([R, R @ power]), mode="r"))


def _doubled(power: Any, total: Array, doublings: int, extended: Callable[[Array, Any], Any]) -> Sum:
    with np.errstate(all="ignore"):
        for _ in range(doublings):
            power = _thinned(power)
            total, power = extended(total, power), power @ power
            entries = power if isinstance(power, np.ndarray) else power.data
            sizes = abs(entries)
            if not _FADED < (largest := sizes.max(initial=0.0)) < _DIVERGED:
                return Sum(total, bool(largest < 1))
            entries[sizes < 1e-100] = 0.0  # subnormal numbers are slow
    return Sum(total, converged=False)


def _thinned(matrix: Any) -> Any:
    """A large matrix in sparse form while it is mostly zeros, as the powers of a delay line are."""
    if (size := matrix.shape[0]) <= LARGE:
        return matrix
    dense = isinstance(matrix, np.ndarray)
    if (np.count_nonzero(matrix) if dense else matrix.nnz) < _THIN * size**2:
        return sparse.csr_array(matrix)
    return matrix if dense else matrix.toarray()
