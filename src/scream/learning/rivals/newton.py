"""Online Newton step."""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array
from scream._compile import bind, kernel
from scream._linalg import add_scaled, assign, dot, in_range, product
from scream._state import Constant, Scalars, Scratch, scalars
from scream.learning.cholesky import add_outer, factorise, solve, solve_lower
from scream.learning.domains import Domain, check_domain, geometry
from scream.learning.learner import CompiledLearner, Round
from scream.learning.pool import FINE, REFUSED, Members
from scream.learning.projections import Region, project, region

MAX_SIZE = 5000
MOST_ITERATIONS = 50  # of Newton's method on the multiplier, which rises to its root and takes about five
ACCURACY = 1e-12  # of the radius
OUTSIDE = 1e-9  # of the radius: a smaller gap between the iterate and the decision is round-off, and has no direction


class Newton(NamedTuple):
    domain: Region
    centre: Constant
    matrix: Array  # A
    factor: Array  # its Cholesky factor
    iterate: Array  # in the ball around the domain, measured from its centre
    points: Array  # one row: the iterate's nearest point of the domain, which is the decision
    shifted: Scratch
    gradient: Scratch
    work: Scratch
    now: Scalars
    radius: float
    curvature: float


class OnlineNewtonStep(CompiledLearner):
    """From Hazan, Agarwal and Kale, *Logarithmic Regret Algorithms for Online Convex Optimization* (2007).

    With A = `ridge` I + the sum of g g', it steps by -A^-1 g / `curvature`, and projects in the norm of A. On
    exp-concave losses its static regret is of order dim * log T.

    That is exact on a Ball. On any other domain it runs on a ball around it, plays the nearest point, and drops
    the part of the gradient that would lead further outside. This keeps the bound, and needs only `domain.project`.

    >>> from scream import Ball
    >>> learner = OnlineNewtonStep(Ball(1, 1.0), curvature=1.0, ridge=1.0)
    >>> learner.update([2.0])
    >>> learner.decision
    array([-0.4])
    """

    def __init__(self, domain: Domain, *, curvature: float, ridge: float, start: ArrayLike | None = None) -> None:
        self._begin_at(domain, start)
        dim, shape = _checks.count("the domain's dim", domain.dim, most=MAX_SIZE), geometry(domain)
        self.curvature = _checks.number("curvature", curvature, most=_checks.LARGEST)
        self.ridge = _checks.number("ridge", ridge, most=_checks.LARGEST)
        state = Newton(
            domain=region(shape),
            centre=shape.centre.copy(),
            matrix=self.ridge * np.eye(dim),
            factor=math.sqrt(self.ridge) * np.eye(dim),
            iterate=self._first - shape.centre,
            points=self._first[None].copy(),
            shifted=np.zeros((dim, dim)),
            gradient=np.zeros(dim),
            work=np.zeros(dim),
            now=scalars(rounds=0),
            radius=shape.outer_radius,
            curvature=self.curvature,
        )
        self._start(domain, state)

    @classmethod
    def from_bounds(cls, domain: Domain, *, gradient_bound: float, exp_concavity: float) -> Self:
        """For losses f with exp(-`exp_concavity` f) concave.

        With D the diameter of the ball, curvature = min(exp_concavity, 1 / (G D)) / 2 and ridge = (curvature D)^-2.
        The static regret is then at most (1 + dim ln(1 + T (curvature G D)^2 / dim)) / (2 curvature).
        """
        check_domain(domain)
        G, D = _checks.number("gradient_bound", gradient_bound), 2 * geometry(domain).outer_radius
        curvature = min(_checks.number("exp_concavity", exp_concavity), 1 / (G * D)) / 2
        return cls(domain, curvature=curvature, ridge=(curvature * D) ** -2)

    def _view(self) -> Members:
        return Members(self._state.points[0], np.ones(1), self._state.points, self._state.now)

    def _whole(self) -> Round:
        return bind(_learn, self._state, self._first)

    def _in_stages(self) -> Round:
        step = bind(_step, self._state, self._first)

        def staged(gradient: Array) -> int:
            step(gradient)
            self._project(self._state.points)
            return FINE

        return staged


@kernel
def _learn(state: Newton, gradient: Array) -> int:
    if not in_range(gradient):
        return REFUSED
    _step(state, gradient)
    project(state.domain, state.points)
    return FINE


@kernel
def _step(state: Newton, given: Array) -> None:
    """Moves the iterate, and leaves it in `points` to be projected."""
    gradient, work = state.gradient, state.work
    state.now[0]["rounds"] += 1
    assign(gradient, given)
    for j in range(len(work)):
        work[j] = state.centre[j] + state.iterate[j] - state.points[0, j]
    outside, outwards = dot(work, work), -dot(gradient, work)
    if outwards > 0.0 and outside > (OUTSIDE * state.radius) ** 2:
        add_scaled(gradient, outwards / outside, work)
    for j in range(len(gradient)):
        add_scaled(state.matrix[j], gradient[j], gradient)
    assign(work, gradient)
    add_outer(state.factor, work)
    solve(state.factor, gradient)
    add_scaled(state.iterate, -1.0 / state.curvature, gradient)
    if math.sqrt(dot(state.iterate, state.iterate)) > state.radius:
        _onto_ball(state)
    for j in range(len(work)):
        state.points[0, j] = state.centre[j] + state.iterate[j]


@kernel
def _onto_ball(state: Newton) -> None:
    """The projection in the norm of A is (A + shift I)^-1 A y, for the shift that puts it on the sphere."""
    point, pull, work = state.iterate, state.gradient, state.work
    product(pull, state.matrix, point)
    size, shift = math.sqrt(dot(point, point)), 0.0
    for _ in range(MOST_ITERATIONS):
        assign(work, point)
        solve_lower(state.shifted if shift > 0.0 else state.factor, work)
        shift += size * size / dot(work, work) * (size / state.radius - 1.0)
        factorise(state.shifted, state.matrix, shift)
        assign(point, pull)
        solve(state.shifted, point)
        size = math.sqrt(dot(point, point))
        if size <= state.radius * (1.0 + ACCURACY):
            break
    if size > state.radius:
        for j in range(len(point)):
            point[j] *= state.radius / size
