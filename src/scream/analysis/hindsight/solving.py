"""What the comparators share: segments of a run, and the call to CVXPY."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scream import _checks
from scream.errors import import_extra

RIDGE = 1e-13  # relative to each diagonal entry: it settles ties between collinear regressors


def segment_edges(breaks: Sequence[int], rounds: int) -> NDArray[np.int64]:
    """0, the rounds at which a new segment starts, and `rounds`."""
    edges = np.array([0, *(_checks.count("each of breaks", each, most=rounds - 1) for each in breaks), rounds])
    if (np.diff(edges) <= 0).any():
        raise ValueError("breaks must rise: they are the rounds at which a new segment starts")
    return edges


def cvxpy() -> Any:
    return import_extra("cvxpy", "cvxpy", "A comparator that is constrained, or not quadratic,")


def minimise(objective: Any, constraints: list[Any]) -> None:
    cp = cvxpy()
    problem = cp.Problem(cp.Minimize(objective), constraints)
    try:
        problem.solve(solver=cp.CLARABEL)
    except cp.SolverError as error:
        raise ValueError(f"CVXPY could not find the comparator ({error}); rescale the data to sizes near 1") from None
    if problem.status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):  # CVXPY itself warns of the latter
        raise ValueError(f"there is no best comparator: the problem is {problem.status}. Give a bounded domain")
