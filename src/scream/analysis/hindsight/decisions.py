"""Comparator sequences for the built-in losses. Memory and switching costs count, as they do in (2)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import spsolve

from scream import _checks
from scream._checks import Array
from scream.analysis.hindsight.solving import RIDGE, block_constraints, cvxpy, holds, minimise, segment_edges
from scream.learning import links
from scream.learning.domains import Ball, Box, Domain, PolicySet, Simplex, is_built_in
from scream.learning.losses import Loss, OutcomeLoss, check_fits, is_built_in_loss

MAX_VARIABLES = 2_000_000
# The solver's accuracy is relative to the errors at the point that it starts from. If it shrinks them by more than
# REFINEMENT, it starts again from there, until they are round-off.
REFINEMENT = 100
MOST_PASSES = 3
ROUND_OFF = 1e-13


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
    if not is_built_in_loss(loss) or not (domain is None or is_built_in(domain)):
        raise TypeError(
            "comparators in hindsight need a built-in loss and domain. For your own, find the comparator "
            "yourself and pass it to scream.policy_regret"
        )
    if domain is not None:
        check_fits(loss, domain)
    segments = len(edges) - 1
    _checks.count("the comparator's size (segments times dim)", segments * loss.dim, most=MAX_VARIABLES)
    design = _design(loss, edges)
    if loss.link.kind == links.SQUARED and budget is None and (segments == 1 or not loss.switching_cost):
        gram = design.T @ design
        ridge = sparse.diags_array(np.where(gram.diagonal() > 0, RIDGE * gram.diagonal(), 1.0))
        points = np.reshape(spsolve((gram + ridge).tocsc(), design.T @ loss.targets), (segments, -1))
        if domain is None or holds(domain, points):
            return points
    points = np.tile(np.zeros(loss.dim) if domain is None else domain.project(np.zeros(loss.dim)), (segments, 1))
    unit = _outcome_unit(loss, domain, design, points)
    for _ in range(MOST_PASSES):
        if unit == 0:  # nothing is left to gain
            break
        points = _improve(loss, domain, design, points, unit, budget)
        points = points if domain is None else np.array([domain.project(point) for point in points])
        unit, last = _outcome_unit(loss, domain, design, points), unit
        if not ROUND_OFF * _size(loss.targets) < unit < last / REFINEMENT:
            break
    return points


def _design(loss: OutcomeLoss, edges: NDArray[np.int64]) -> Any:
    """The sparse matrix from the segments' decisions, laid end to end, to the outcomes."""
    rounds, dim = loss.features.shape
    owner, shape = np.repeat(np.arange(len(edges) - 1), np.diff(edges)), (rounds, (len(edges) - 1) * dim)
    design: Any = sparse.csr_array(shape)
    for lag, tap in enumerate(loss.taps):
        columns = owner[np.maximum(np.arange(rounds) - lag, 0), None] * dim + np.arange(dim)
        design += sparse.csr_array((tap * loss.features.ravel(), columns.ravel(), np.arange(rounds + 1) * dim), shape)
    return design


def _size(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _widths(domain: Domain | None, dim: int) -> Array:
    """How far each entry can move."""
    if isinstance(domain, Box):
        return domain.upper - domain.lower
    if isinstance(domain, PolicySet):
        return np.repeat(domain.radii, domain.rows * domain.columns)
    return np.full(dim, np.inf if domain is None else domain.diameter)


def _outcome_unit(loss: OutcomeLoss, domain: Domain | None, design: Any, points: Array) -> float:
    """A change of the outcomes that matters to the loss."""
    if loss.link.kind == links.LOGISTIC or (loss.link.kind == links.LINEAR and domain is None):
        return 1.0
    if loss.link.kind in (links.LINEAR, links.LOG_WEALTH):
        return _size(loss.taps.sum() * loss.features * (1.0 if domain is None else _widths(domain, loss.dim))) or 1.0
    return _size(design @ points.ravel() - loss.targets)


def _improve(
    loss: OutcomeLoss, domain: Domain | None, design: Any, start: Array, unit: float, budget: float | None
) -> Array:
    """Solves for the change from `start`, with every variable, term and constraint scaled to a size near 1."""
    cp, segments = cvxpy(), len(start)
    effects = abs(loss.taps).sum() * np.sqrt(np.mean(loss.features**2, axis=0))
    # An entry that the loss ignores still counts in the domain, where it is measured like the others.
    reach = unit / np.where(effects > 0, effects, effects.max() or 1.0)
    scales = np.tile(np.minimum(reach, _widths(domain, loss.dim)), (segments, 1))
    change = cp.Variable(start.shape)
    moved = (design @ sparse.diags_array(scales.ravel() / unit)) @ cp.vec(change, order="C")
    total, worth = _scaled_loss(loss, design @ start.ravel(), moved, unit)
    points = start + cp.multiply(scales, change)
    constraints = _constraints(domain, points) + ([] if scales.all() else [change[scales == 0] == 0])
    if segments > 1 and (loss.switching_cost or budget is not None):
        length = min(scales.max(), budget or np.inf)
        path = cp.sum(cp.norm((points[1:] - points[:-1]) / length, axis=1))
        total += loss.switching_cost * length / worth * path
        constraints += [] if budget is None else [path <= budget / length]
    minimise(total, constraints)
    return np.asarray(start + scales * change.value)


def _scaled_loss(loss: OutcomeLoss, outcomes: Array, moved: Any, unit: float) -> tuple[Any, float]:
    """The loss at `outcomes` + `unit` * `moved`, up to a constant, and what 1 of that expression is worth."""
    cp, (kind, parameter) = cvxpy(), loss.link
    errors = (outcomes - loss.targets) / unit + moved
    if kind == links.SQUARED:
        return cp.sum_squares(errors) / 2, unit * unit
    if kind == links.HUBER:
        slope = min(1.0, parameter / unit)
        return cp.sum(cp.huber(errors, parameter / unit)) / (2 * slope), slope * unit * unit
    if kind == links.PINBALL:
        return cp.sum(cp.maximum(-parameter * errors, (1 - parameter) * errors)), unit
    if kind == links.LOGISTIC:
        return cp.sum(cp.logistic(-cp.multiply(loss.targets, outcomes + moved))), 1.0
    if kind == links.LOG_WEALTH:
        return -cp.sum(cp.log(errors)), 1.0
    return cp.sum(moved), unit


def _constraints(domain: Domain | None, points: Any) -> list[Any]:
    cp, rows = cvxpy(), (points.shape[0], 1)
    if isinstance(domain, Ball):
        return [cp.norm((points - np.tile(domain.center, rows)) / domain.radius, axis=1) <= 1]
    if isinstance(domain, Box):
        widths = domain.upper - domain.lower
        shares = (points - np.tile(domain.lower, rows)) / np.tile(np.where(widths > 0, widths, 1.0), rows)
        return [shares >= 0, shares <= 1]
    if isinstance(domain, Simplex):
        return [points >= domain.floor, cp.sum(points, axis=1) == 1]
    if isinstance(domain, PolicySet):
        return [bound for point in points for bound in block_constraints(domain, point)]
    return []
