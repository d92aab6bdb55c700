"""The regularisers of mirror descent (19)."""

import math
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array
from scream._stateful import Described
from scream.learning.domains import Domain, Simplex, check_domain

_TOLERANCE = 1e-12  # of the domain's diameter
_MOST_ITERATIONS = 20_000
_MOST_HALVINGS = 200


class CustomMirror(Described):
    """Your own regulariser psi, for `MirrorDescent` and `Scream`. Learners with it are stepped from Python.

    Give its `gradient`, and (19) is solved by projected gradient steps. Or give (19) in closed form, as `step`,
    which is quicker, and is needed where psi's curvature varies by many orders over the points visited.

    Args:
        gradient: `gradient(w)` is the gradient of psi. It may be infinite on the domain's boundary.
        step: `step(w, g)` is the point v of the domain with the least g . v + D(v, w), for psi's divergence D.
        norm: the order p, from 1 to infinity, of a norm in which psi is 1-strongly convex. Moves are measured
            in it, and gradients in its dual.
        divergence: Theorem 9's R^2, a bound on D over the domain, which `Scream.from_bounds` needs.

    >>> from scream import Ball, MirrorDescent
    >>> stiff = CustomMirror(lambda w: np.array([1.0, 4.0]) * w)  # psi = (w_1^2 + 4 w_2^2) / 2
    >>> learner = MirrorDescent(Ball(2, 1.0), step_size=0.4, mirror=stiff)
    >>> learner.update([1, 1])
    >>> learner.decision.round(6)
    array([-0.4, -0.1])
    """

    def __init__(
        self,
        gradient: Callable[[Array], ArrayLike] | None = None,
        *,
        step: Callable[[Array, Array], ArrayLike] | None = None,
        norm: float = 2.0,
        divergence: float | None = None,
    ) -> None:
        if (gradient is None) == (step is None) or not callable(gradient or step):
            raise TypeError("give one function: the regulariser's gradient(w), or else step(w, g)")
        self.gradient, self.step = gradient, step
        self.norm = math.inf if norm == math.inf else _checks.number("norm", norm)
        if self.norm < 1:
            raise ValueError(f"norm must be the order of a norm, at least 1; got {norm}")
        self.divergence = None if divergence is None else _checks.number("divergence", divergence)


Mirror: TypeAlias = Literal["euclidean", "entropic"] | CustomMirror


def norm_of(mirror: Mirror, domain: Domain) -> float:
    """The order of the mirror's norm. Refuses a mirror that does not suit the domain."""
    check_domain(domain)
    if isinstance(mirror, CustomMirror):
        return mirror.norm
    if mirror not in ("euclidean", "entropic"):
        raise ValueError(f'mirror must be "euclidean", "entropic" or a scream.CustomMirror; got {mirror!r}')
    if mirror == "entropic" and not isinstance(domain, Simplex):
        raise ValueError(f'mirror="entropic" needs a Simplex, not a {type(domain).__name__}; use "euclidean"')
    return 1.0 if mirror == "entropic" else 2.0


def diameter_in(norm: float, domain: Domain) -> float:
    """A bound on the domain's diameter in the norm of this order."""
    if norm == 1 and isinstance(domain, Simplex):
        return 2.0
    return float(domain.diameter * domain.dim ** max(0.0, 1 / norm - 0.5))


def reach(mirror: Mirror, domain: Domain) -> float:
    """What stands for D in the pool (8): the diameter, or Theorem 9's R."""
    if not isinstance(mirror, CustomMirror):
        return math.sqrt(math.log(domain.dim)) if mirror == "entropic" else domain.diameter
    if mirror.divergence is None:
        raise ValueError("the step sizes need a bound on the mirror's divergence; pass divergence=... to CustomMirror")
    return math.sqrt(mirror.divergence)


def mirror_step(mirror: Mirror, domain: Domain, point: Array, scaled_gradient: Array) -> Array:
    """(19) in Python, for the Euclidean regulariser or the user's."""
    if not isinstance(mirror, CustomMirror):
        return domain.project(point - scaled_gradient)
    if mirror.step is None:
        return _solve(mirror, domain, point, scaled_gradient)
    found = _checks.vector("the mirror's step", mirror.step(point.copy(), scaled_gradient), domain.dim)
    if np.linalg.norm(domain.project(found) - found) > 1e-6 * domain.diameter:
        raise ValueError("the mirror's step left the domain; it must minimise over the domain")
    return found


def _solve(mirror: Any, domain: Domain, point: Array, scaled_gradient: Array) -> Array:
    """Projected gradient steps, each as long as the curvature met along it allows. They need no values of psi."""

    def slope(at: Array) -> Array:
        with np.errstate(all="ignore"):  # a trial point may lie on a boundary where psi is steep
            found = np.array(mirror.gradient(at.copy()), dtype=float)
        if found.shape != at.shape:
            raise ValueError(f"the mirror's gradient has shape {found.shape}; expected {at.shape}")
        return found

    here = _checks.vector("the mirror's gradient", slope(point))
    if not scaled_gradient.any():
        return point
    target, length = here - scaled_gradient, domain.diameter / float(np.linalg.norm(scaled_gradient))
    for _ in range(_MOST_ITERATIONS):
        for _ in range(_MOST_HALVINGS):
            trial = domain.project(point - length * (here - target))
            move, there = trial - point, slope(trial)
            bend = float(move @ (there - here)) if np.isfinite(there).all() else math.inf
            if length * bend <= move @ move:
                break
            length /= 2
        else:
            break
        if np.linalg.norm(move) <= _TOLERANCE * domain.diameter:
            return trial
        if bend < 0:
            raise ValueError("the mirror's gradient is not that of a convex function; check its sign")
        point, here, length = trial, there, min(4 * length, float(move @ move) / bend if bend else math.inf)
    raise ValueError("the mirror's step did not converge; give it in closed form, as CustomMirror(step=...)")
