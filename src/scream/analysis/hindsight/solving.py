"""What the comparators share: segments of a run, and the call to CVXPY."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scream import _checks
from scream._checks import Array
from scream.errors import import_extra
from scream.learning.domains import Domain, PolicySet

RIDGE = 1e-13  # relative to each diagonal entry: it settles ties between collinear regressors


def segment_edges(breaks: Sequence[int], rounds: int) -> NDArray[np.int64]:
    """0, the rounds at which a new segment starts, and `rounds`."""
    edges = np.array([0, *(_checks.count("each of breaks", each, most=rounds - 1) for each in breaks), rounds])
    if (np.diff(edges) <= 0).any():
        raise ValueError("breaks must rise: they are the rounds at which a new segment starts")
    return edges


def least_of(form: Array, known: int) -> Array:
    """The map from the first `known` entries of a point to the whole point at which the quadratic `form` is least."""
    own, scale = form[known:, known:], np.sqrt(abs(np.diag(form)[known:]))
    scale[scale == 0] = 1.0
    gain = np.linalg.solve(
        own / np.outer(scale, scale) + RIDGE * np.eye(len(own)), form[known:, :known] / scale[:, None]
    )
    return np.vstack([np.eye(known), -gain / scale[:, None]])


def holds(domain: Domain, points: Array) -> bool:
    """Whether every row lies in the domain, to within its own round-off."""
    return all(np.allclose(domain.project(point), point, rtol=1e-12, atol=0) for point in points)


def block_constraints(domain: PolicySet, point: Any) -> list[Any]:
    """Each block's norm, as a share of its radius, is at most 1. A block with no radius is the caller's to pin."""
    cp, shape = cvxpy(), (domain.rows, domain.columns)
    size, norm = domain.rows * domain.columns, cp.sigma_max if min(shape) > 1 else lambda block: cp.norm(block, "fro")
    blocks = (cp.reshape(point[i * size : (i + 1) * size], shape, order="C") for i in range(len(domain.radii)))
    return [norm(block / radius) <= 1 for block, radius in zip(blocks, domain.radii, strict=True) if radius]


def cvxpy() -> Any:
    return import_extra("cvxpy", "cvxpy", "A comparator that is constrained, or not quadratic,")


def minimise(objective: Any, constraints: list[Any]) -> None:
    cp = cvxpy()
    problem = cp.Problem(cp.Minimize(objective), constraints)
    try:
        problem.solve(solver=cp.CLARABEL)
    except cp.SolverError as error:
        raise ValueError(f"CVXPY could not find the comparator ({error}); try a smaller problem or domain") from None
    if problem.status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):  # CVXPY itself warns of the latter
        raise ValueError(f"there is no best comparator: the problem is {problem.status}. Give a bounded domain")
