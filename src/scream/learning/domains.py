"""The convex sets that decisions live in."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array, frozen
from scream._compile import bind
from scream._stateful import Described
from scream.learning import projections
from scream.learning.overriding import overrides
from scream.learning.projections import Geometry, region
from scream.learning.screening import screened

MAX_DECISION_SIZE = 10_000_000


class Domain(Described):
    """A closed, bounded, convex set of vectors (Assumption 3), with `dim` entries and Euclidean `diameter`."""

    dim: int
    diameter: float

    def project(self, point: ArrayLike) -> Array:
        """The nearest point of the domain."""
        points = screened("point", point, (self.dim,))[None].copy()
        self._projector(points)
        return points.reshape(-1)

    @functools.cached_property
    def _projector(self) -> Callable[[Array], None]:
        return bind(projections.project, region(_own_geometry(self)), np.zeros((1, 1)))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_projector"}


class Ball(Domain):
    """The points within `radius` of `center`, which defaults to the origin.

    >>> Ball(2, 1.0).project([3, 4])
    array([0.6, 0.8])
    """

    def __init__(self, dim: int, radius: float, center: ArrayLike | None = None) -> None:
        self.dim = _checks.count("dim", dim, most=MAX_DECISION_SIZE)
        self.radius = _checks.number("radius", radius, most=_checks.LARGEST)
        self.center = frozen(_checks.vector("center", 0.0 if center is None else center, self.dim, fill=True))
        self.diameter = 2 * self.radius


class Box(Domain):
    """The points between `lower` and `upper`, entry by entry. One of them may be a single number.

    >>> Box(0, [1, 2]).project([-1, 5])
    array([0., 2.])
    """

    def __init__(self, lower: ArrayLike, upper: ArrayLike) -> None:
        self.dim = max(_checks.vector("lower", lower).size, _checks.vector("upper", upper).size)
        self.lower = frozen(_checks.vector("lower", lower, self.dim, fill=True))
        self.upper = frozen(_checks.vector("upper", upper, self.dim, fill=True))
        if (self.lower > self.upper).any():
            i = int(np.argmax(self.lower > self.upper))
            raise ValueError(
                f"the box is empty: lower[{i}] = {self.lower[i]:g} is above upper[{i}] = {self.upper[i]:g}. Swap them"
            )
        self.diameter = float(np.linalg.norm(self.upper - self.lower))
        if self.diameter == 0:
            raise ValueError("lower equals upper, which leaves nothing to decide; widen the box")


class Simplex(Domain):
    """The vectors that sum to one, with every entry at least `floor`.

    Entropic mirror descent needs a floor above zero to follow a moving comparator (Theorem 9).

    >>> Simplex(3).project([1.0, 0.5, -2.0])
    array([0.75, 0.25, 0.  ])
    """

    def __init__(self, dim: int, floor: float = 0.0) -> None:
        self.dim = _checks.count("dim", dim, least=2, most=MAX_DECISION_SIZE)
        self.floor = _checks.number("floor", floor, zero=True)
        if self.floor * self.dim >= 1:
            raise ValueError(f"floor = {floor} leaves no room in the simplex; expected less than 1 / {dim}")
        self.diameter = math.sqrt(2) * (1 - self.floor * self.dim)


class PolicySet(Domain):
    """Assumption 6: blocks of `rows` by `columns`, block i with spectral norm at most `radii[i]`.

    A point is an array of shape (len(radii), rows, columns), flattened.

    >>> PolicySet([1.0], 2, 2).project([3, 0, 0, 0.5])
    array([1. , 0. , 0. , 0.5])
    """

    def __init__(self, radii: ArrayLike, rows: int, columns: int) -> None:
        self.radii = frozen(_checks.vector("radii", radii))
        self.rows = _checks.count("rows", rows, most=_checks.MAX_DIMENSION)
        self.columns = _checks.count("columns", columns, most=_checks.MAX_DIMENSION)
        if (self.radii < 0).any() or not self.radii.any():
            raise ValueError("radii must be at least 0, and not all 0: they bound the norms of the blocks")
        self.dim = _checks.count(
            "the policy's size", len(self.radii) * self.rows * self.columns, most=MAX_DECISION_SIZE
        )
        self.diameter = 2 * math.sqrt(min(self.rows, self.columns)) * float(np.linalg.norm(self.radii))


class CustomDomain(Domain):
    """A convex set given by your own Euclidean `projection`. Learners on it are stepped from Python.

    >>> CustomDomain(2, lambda w: np.clip(w, 0, 1), diameter=2 ** 0.5).project([2, -1])
    array([1., 0.])
    """

    def __init__(self, dim: int, projection: Callable[[Array], ArrayLike], *, diameter: float) -> None:
        self.dim = _checks.count("dim", dim, most=MAX_DECISION_SIZE)
        self.diameter = _checks.number("diameter", diameter, most=_checks.LARGEST)
        if not callable(projection):
            raise TypeError("projection must be a function from a point to the nearest point of the set")
        self.projection = projection

    def project(self, point: ArrayLike) -> Array:
        """The nearest point of the domain."""
        nearest = self.projection(_checks.vector("point", point, self.dim))
        return _checks.vector("the projection's result", nearest, self.dim)


def check_domain(domain: Domain) -> None:
    _checks.instance("domain", domain, Domain, "scream.Ball(dim, radius)")


def is_built_in(domain: Domain) -> bool:
    """Whether kernels can project onto it."""
    return isinstance(domain, Ball | Box | Simplex | PolicySet) and not overrides(domain, "project")


def geometry(domain: Domain) -> Geometry:
    """Of a domain that projects in Python, only a ball around it is known."""
    if is_built_in(domain):
        return _own_geometry(domain)
    return Geometry(centre=domain.project(np.zeros(domain.dim)), outer_radius=domain.diameter)


def _own_geometry(domain: Domain) -> Geometry:
    half = domain.diameter / 2
    if isinstance(domain, Ball):
        centre, extent = domain.center, np.array([half])
        return Geometry(projections.BALL, centre, extent, centre=centre, inner_radius=half, outer_radius=half)
    if isinstance(domain, Box):
        lower, upper = domain.lower, domain.upper
        inner = float((upper - lower).min()) / 2
        return Geometry(
            projections.BOX, lower, upper, centre=(lower + upper) / 2, inner_radius=inner, outer_radius=half
        )
    if isinstance(domain, Simplex):
        dim, floor = domain.dim, domain.floor
        inner = (1 - floor * dim) / math.sqrt(dim * (dim - 1))
        centre = np.full(dim, 1 / dim)
        return Geometry(
            projections.SIMPLEX, floor=floor, centre=centre, inner_radius=inner, outer_radius=(dim - 1) * inner
        )
    if isinstance(domain, PolicySet):
        return Geometry(
            projections.BLOCKS,
            extent=domain.radii,
            block=(domain.rows, domain.columns),
            centre=np.zeros(domain.dim),
            inner_radius=float(domain.radii.min()),
            outer_radius=half,
        )
    raise NotImplementedError(f"{type(domain).__name__} must define project(point); or use scream.CustomDomain")


def support(domain: Domain, directions: Array) -> Array:
    """For each row x, the largest x . w over the domain, or a bound on it."""
    shape = geometry(domain)
    if shape.kind == projections.BOX:
        return np.maximum(directions, 0) @ shape.extent + np.minimum(directions, 0) @ shape.anchor
    if shape.kind == projections.SIMPLEX:
        spare = 1 - shape.floor * domain.dim
        return np.asarray(shape.floor * directions.sum(axis=1) + spare * directions.max(axis=1))
    if shape.kind == projections.BLOCKS:
        blocks = directions.reshape(len(directions), -1, *shape.block)
        return np.asarray(np.linalg.norm(blocks, "nuc", axis=(2, 3)) @ shape.extent)
    return np.asarray(directions @ shape.centre + shape.outer_radius * np.linalg.norm(directions, axis=1))


def shrunk(domain: Domain, share: float) -> Domain:
    """A built-in domain, with each point moved `share` of the way to the centre."""
    shape, kept = _own_geometry(domain), 1 - share
    if shape.kind == projections.BALL:
        return Ball(domain.dim, kept * shape.outer_radius, shape.centre)
    if shape.kind == projections.BOX:
        return Box(*(kept * bound + share * shape.centre for bound in (shape.anchor, shape.extent)))
    if shape.kind == projections.SIMPLEX:
        return Simplex(domain.dim, kept * shape.floor + share / domain.dim)
    return PolicySet(kept * shape.extent, *shape.block)
