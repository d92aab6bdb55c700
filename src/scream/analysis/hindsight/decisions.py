"""Comparator sequences for the built-in losses. Memory and switching costs count, as they do in (2)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import spsolve

from scream import _checks
from scream._checks import Array
from scream.analysis.hindsight.solving import RIDGE, cvxpy, minimise, segment_edges
from scream.learning import links
from scream.learning.domains import Ball, Box, Domain, PolicySet, Simplex
from scream.learning.losses import Loss, OutcomeLoss

MAX_VARIABLES = 2_000_000


def best_fixed(loss: Loss, domain: Domain | None = None) -> Array:
    """The best single decision, as in (1). A squared loss needs no CVXPY unless the domain binds.

    >>> from scream import SquaredLoss
    >>> best_fixed(SquaredLoss([[1.0], [1.0]], [1.0, 3.0])).round(6)
    array([2.])
    """
    return np.array(_best(loss, domain, np.array([0, loss.rounds]), None)[0])


def best_piecewise(loss: Loss, domain: Domain | None = None, *, breaks: Sequence[int]) -> Array:
    """The best sequence, of shape (rounds, dim), that changes only at the rounds `breaks`.

    A squared loss with no switching cost needs no CVXPY unless the domain binds, and takes linear time.
    """
    edges = segment_edges(breaks, loss.rounds)
    return np.repeat(_best(loss, domain, edges, None), np.diff(edges), axis=0)


def best_within_path(loss: Loss, domain: Domain | None = None, *, path_length: float) -> Array:
    """The best sequence, of shape (rounds, dim), whose moves add up to at most `path_length`. Needs CVXPY."""
    return _best(loss, domain, np.arange(loss.rounds + 1), _checks.number("path_length", path_length, zero=True))


def _best(loss: Loss, domain: Domain | None, edges: NDArray[np.int64], budget: float | None) -> Array:
    if not isinstance(loss, OutcomeLoss) or not isinstance(domain, Ball | Box | Simplex | PolicySet | None):
        raise TypeError(
            "comparators in hindsight need a built-in loss and domain. For your own, find the comparator "
            "yourself and pass it to scream.policy_regret"
        )
    if domain is not None:
        loss._check_fits(domain)
    segments = len(edges) - 1
    _checks.count("the comparator's size (segments times dim)", segments * loss.dim, most=MAX_VARIABLES)
    design = _design(loss, edges)
    if loss._kind == links.SQUARED and budget is None and (segments == 1 or not loss.switching_cost):
        gram = design.T @ design
        ridge = sparse.diags_array(np.where(gram.diagonal() > 0, RIDGE * gram.diagonal(), 1.0))
        points = np.reshape(spsolve((gram + ridge).tocsc(), design.T @ loss.targets), (segments, -1))
        if domain is None or all(np.linalg.norm(domain.project(w) - w) <= 1e-12 * domain.diameter for w in points):
            return points
    points = _by_cvxpy(loss, domain, design, segments, budget)
    return points if domain is None else np.array([domain.project(point) for point in points])


def _design(loss: OutcomeLoss, edges: NDArray[np.int64]) -> Any:
    """The sparse matrix from the segments' decisions, laid end to end, to the outcomes."""
    rounds, dim = loss.features.shape
    owner, shape = np.repeat(np.arange(len(edges) - 1), np.diff(edges)), (rounds, (len(edges) - 1) * dim)
    design: Any = sparse.csr_array(shape)
    for lag, tap in enumerate(loss.taps):
        columns = owner[np.maximum(np.arange(rounds) - lag, 0), None] * dim + np.arange(dim)
        design += sparse.csr_array((tap * loss.features.ravel(), columns.ravel(), np.arange(rounds + 1) * dim), shape)
    return design


def _by_cvxpy(loss: OutcomeLoss, domain: Domain | None, design: Any, segments: int, budget: float | None) -> Array:
    cp = cvxpy()
    points = cp.Variable((segments, loss.dim))
    outcomes = design @ cp.vec(points, order="C")
    errors, parameter = outcomes - loss.targets, loss._parameter
    total = {
        links.LINEAR: lambda: cp.sum(outcomes),
        links.SQUARED: lambda: cp.sum_squares(errors) / 2,
        links.LOGISTIC: lambda: cp.sum(cp.logistic(-cp.multiply(loss.targets, outcomes))),
        links.HUBER: lambda: cp.sum(cp.huber(errors, parameter)) / 2,
        links.PINBALL: lambda: cp.sum(cp.maximum(-parameter * errors, (1 - parameter) * errors)),
        links.LOG_WEALTH: lambda: -cp.sum(cp.log(outcomes)),
    }[loss._kind]()
    constraints = _constraints(domain, points)
    if segments > 1 and (loss.switching_cost or budget is not None):
        path = cp.sum(cp.norm(points[1:] - points[:-1], axis=1))
        total += loss.switching_cost * path
        constraints += [] if budget is None else [path <= budget]
    minimise(total, constraints)
    return np.asarray(points.value)


def _constraints(domain: Domain | None, points: Any) -> list[Any]:
    cp, rows = cvxpy(), (points.shape[0], 1)
    if isinstance(domain, Ball):
        return [cp.norm(points - np.tile(domain.center, rows), axis=1) <= domain.radius]
    if isinstance(domain, Box):
        return [points >= np.tile(domain.lower, rows), points <= np.tile(domain.upper, rows)]
    if isinstance(domain, Simplex):
        return [points >= domain.floor, cp.sum(points, axis=1) == 1]
    if isinstance(domain, PolicySet):
        return [bound for point in points for bound in block_constraints(domain, point)]
    return []


def block_constraints(domain: PolicySet, point: Any) -> list[Any]:
    cp, shape = cvxpy(), (domain.rows, domain.columns)
    size = domain.rows * domain.columns
    blocks = (cp.reshape(point[i * size : (i + 1) * size], shape, order="C") for i in range(len(domain.radii)))
    return [cp.sigma_max(block) <= radius for block, radius in zip(blocks, domain.radii, strict=True)]
