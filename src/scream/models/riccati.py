"""The discrete Riccati equation, solved in balanced units and checked."""

import contextlib
import math
from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.linalg import solve_discrete_are
from scipy.sparse import csgraph

from scream import _sparse
from scream._checks import Array
from scream._compile import bind, kernel
from scream._linalg import assign, dot, flushed
from scream._sparse import Sparse, multiply
from scream.models.costs import Cost, nominal_cost
from scream.models.lyapunov import DOUBLINGS, lyapunov
from scream.models.plant import Plant, check_plant

STABLE = 1 - 1e-12  # the largest spectral radius that counts as stable
_LARGE = 100  # states, past which the QZ method takes seconds
_FEW, _MOST_TERMS = 4, 2**25  # weighted states and entries a row, and numbers, up to which a recursion beats doubling


class RiccatiError(ValueError):
    """There is no stabilising solution. `cause` is "unreachable", "unseen" or "numerical"."""

    def __init__(self, cause: str, mode: complex = 0) -> None:
        super().__init__(cause, mode)
        self.cause, self.mode = cause, f"{mode.real if mode.imag == 0 else mode:.4g}"

    def __str__(self) -> str:
        return {
            "unreachable": f"the plant cannot be stabilised: no input in B reaches the mode of A at {self.mode}. "
            "Check A and B; if they are in continuous time, use Plant.from_continuous",
            "unseen": f"the cost does not see the mode of A at {self.mode}, on the unit circle, so no optimal gain "
            "stabilises it. Give that mode some weight in Q",
            "numerical": "the Riccati equation has no accurate stabilising solution: R + B'PB is singular, or the "
            "plant can barely be stabilised. Make R positive definite, and check A and B",
        }[self.cause]


def lqr(plant: Plant, cost: Cost) -> tuple[Array, Array]:
    """The optimal gain K, for u = -K x, and the cost-to-go matrix P. Delay, sensors and moves are ignored.

    >>> from scream import QuadraticCost
    >>> K, P = lqr(Plant(1, 1), QuadraticCost(1, 1))
    >>> K.round(4), P.round(4)
    (array([[0.618]]), array([[1.618]]))
    """
    check_plant(plant)
    return solve_riccati(plant.A, plant.B, nominal_cost(cost, *plant.B.shape).joint)


def spectral_radius(matrix: Array) -> float:
    if len(matrix) <= _LARGE:
        return float(abs(np.linalg.eigvals(matrix)).max())
    # Eigenvalues belong to the groups of states that feed each other. In a delay line each state is alone.
    _, groups = csgraph.connected_components(sparse.csr_array(matrix != 0), connection="strong")
    blocks = (matrix[np.ix_(groups == group, groups == group)] for group in np.flatnonzero(np.bincount(groups) > 1))
    alone = abs(np.diag(matrix))[np.bincount(groups)[groups] == 1].max(initial=0.0)
    return float(max([alone, *(abs(np.linalg.eigvals(block)).max() for block in blocks)]))


def gramian(A: Array, weight: Array, steps: int = 0) -> Array:
    """The sum of A'^k weight A^k over at least len(A) and `steps` steps, with A slowed until it is not unstable."""
    return lyapunov(A / max(1.0, spectral_radius(A)), weight, (max(len(A), steps) - 1).bit_length()).total


def natural_scales(A: Array, B: Array, joint: Array) -> tuple[Array, Array]:
    """Factors that make states and inputs free of their units: how much cost a unit of each causes."""
    n = len(A)
    seen = gramian(A, joint[:n, :n])
    inputs = np.sqrt(np.maximum(np.diag(joint[n:, n:] + B.T @ seen @ B), 0))
    inputs[inputs == 0] = 1.0
    reached = np.diag(gramian(A.T, (B / inputs) @ (B / inputs).T))
    fallback = 1 / np.where(reached > 0, reached, 1.0)
    # A state that the cost sees only at round-off level must not be scaled by that round-off.
    states = np.where(np.diag(seen) > 1e-12 * fallback * (reached > 0), np.diag(seen), fallback)
    return np.sqrt(states), inputs


def solve_riccati(A: Array, B: Array, joint: Array) -> tuple[Array, Array]:
    """K and P for the stage cost [x; u]' joint [x; u]."""
    states, inputs = natural_scales(A, B, joint)
    both = np.concatenate([states, inputs])
    A, B = states[:, None] * A / states, states[:, None] * B / inputs
    joint = joint / np.outer(both, both)
    n = len(A)
    if not joint[:n].any() and spectral_radius(A) <= STABLE and np.linalg.cond(joint[n:, n:]) < 1e15:
        return np.zeros(B.T.shape), np.zeros((n, n))  # nothing is worth acting for
    with np.errstate(all="ignore"):
        for first_guess in ([_low_rank, _doubled] if n > _LARGE else []) + [_balanced, _unbalanced]:
            with contextlib.suppress(np.linalg.LinAlgError, ValueError):
                K, P = _solve(A, B, (joint + joint.T) / 2, first_guess)
                return K * states / inputs[:, None], P * np.outer(states, states)
    raise _diagnose(A, B, joint)


def _balanced(A: Array, B: Array, Q: Array, R: Array, N: Array) -> Array:
    return np.asarray(solve_discrete_are(A, B, Q, R, s=N), dtype=float)


def _unbalanced(A: Array, B: Array, Q: Array, R: Array, N: Array) -> Array:
    return np.asarray(solve_discrete_are(A, B, Q, R, s=N, balanced=False), dtype=float)


def _doubled(A: Array, B: Array, Q: Array, R: Array, N: Array) -> Array:
    """The structure-preserving doubling algorithm: each pass doubles the horizon. It needs R to be invertible."""
    cross, n = np.linalg.solve(R, N.T), len(A)
    A, reach, P = A - B @ cross, B @ np.linalg.solve(R, B.T), Q - N @ cross
    for _ in range(DOUBLINGS):
        damped = np.linalg.solve(np.eye(n) + reach @ P, np.hstack([A, reach]))
        A, reach, P = A @ damped[:, :n], reach + A @ damped[:, n:] @ A.T, P + A.T @ P @ damped[:, :n]
        if not abs(A).max() > 1e-12:
            break
    return np.asarray((P + P.T) / 2)


def _low_rank(A: Array, B: Array, Q: Array, R: Array, N: Array) -> Array:
    """Chandrasekhar's recursion, in square-root form. Each step of the horizon adds Y'Y to P, and Y has a row for each
    weighted state. With few of those and a sparse A, as for an impulse response, a step is linear in the states."""
    (n, m), weighted = B.shape, np.flatnonzero(Q.any(axis=0) | N.any(axis=1))
    if len(weighted) > _FEW or np.count_nonzero(A) > _FEW * n:
        raise ValueError
    root = np.linalg.cholesky(R).T
    top = np.hstack([root, np.linalg.solve(root.T, N.T)])  # S^(1/2) [I K]
    sizes, axes = np.linalg.eigh((Q - top[:, m:].T @ top[:, m:])[np.ix_(weighted, weighted)])
    terms = np.zeros((_MOST_TERMS // n // max(len(weighted), 1), len(weighted), n))
    terms[0][:, weighted] = (axes * np.sqrt(np.maximum(sizes, 0))).T
    arguments = top, np.zeros((len(weighted), m + n)), terms
    if not (steps := bind(_recur, _sparse.sparse(np.hstack([B, A]).T), *arguments)(*arguments)):
        raise ValueError
    rows = terms[:steps].reshape(-1, n)
    return np.asarray(rows.T @ rows)


@kernel
def _recur(lifted: Sparse, top: Array, bottom: Array, terms: Array) -> int:
    """Rotates Y [B A] into `top`, which leaves the next Y. Returns the steps until that fades, or 0 if it does not."""
    m, total = len(top), 0.0
    for step in range(len(terms) - 1):
        size = dot(terms[step].ravel(), terms[step].ravel())
        total += size
        if size <= 1e-18 * total:
            return step + 1
        for i in range(len(bottom)):
            row = bottom[i]
            multiply(row, lifted, terms[step, i])
            for k in range(m):
                length = math.sqrt(top[k, k] ** 2 + row[k] ** 2)
                _rotate(top[k], row, top[k, k] / length, row[k] / length)
            assign(terms[step + 1, i], row[m:])
    return 0


@kernel
def _rotate(upper: Array, lower: Array, cosine: float, sine: float) -> None:
    for j in range(len(upper)):
        upper[j], lower[j] = cosine * upper[j] + sine * lower[j], flushed(cosine * lower[j] - sine * upper[j])


def _solve(A: Array, B: Array, joint: Array, first_guess: Callable[..., Array]) -> tuple[Array, Array]:
    n = len(A)
    Q, N, R = joint[:n, :n], joint[:n, n:], joint[n:, n:]

    def assess(P: Array) -> tuple[Array, Array]:
        K: Array = np.asarray(np.linalg.solve(R + B.T @ P @ B, B.T @ P @ A + N.T))
        return K, Q + A.T @ P @ A - (A.T @ P @ B + N) @ K - P

    P = first_guess(A, B, Q, R, N)
    for _ in range(3):  # Newton's steps recover the digits that a pole near the unit circle costs
        K, residual = assess(P)
        if n > _LARGE and abs(residual).max() <= 1e-12 * abs(P).max():
            break
        if spectral_radius(A - B @ K) > STABLE:
            raise ValueError
        polished = P + lyapunov(A - B @ K, residual).total
        polished = (polished + polished.T) / 2
        if not abs(assess(polished)[1]).max() < abs(residual).max():
            break
        P = polished
    K, residual = assess(P)
    size = abs(Q).max() + abs(A.T @ P @ A).max() + abs(P).max()
    if not abs(residual).max() <= 1e-8 * size or spectral_radius(A - B @ K) > STABLE:
        raise ValueError
    if np.linalg.cond(R + B.T @ P @ B) > 1e15:
        raise ValueError
    return K, P


def _diagnose(A: Array, B: Array, joint: Array) -> RiccatiError:
    """The Popov-Belevitch-Hautus tests name the mode at fault."""
    n = len(A)
    for mode in map(complex, np.linalg.eigvals(A)):
        shifted = A - mode * np.eye(n)
        if abs(mode) > 1 - 1e-7 and np.linalg.svd(np.hstack([shifted, B]), compute_uv=False)[-1] < 1e-7:
            return RiccatiError("unreachable", mode)
        if (
            abs(abs(mode) - 1) < 1e-7
            and np.linalg.svd(np.vstack([shifted, joint[:n, :n]]), compute_uv=False)[-1] < 1e-7
        ):
            return RiccatiError("unseen", mode)
    return RiccatiError("numerical")
