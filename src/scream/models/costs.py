"""What a step costs. A cost sees errors: x minus the reference, and u minus the operating point."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array, frozen
from scream._stateful import Described


class QuadraticCost(Described):
    """x'Qx + u'Ru + 2 x'Nu, with no factor 1/2. A vector for Q or R gives its diagonal.

    >>> QuadraticCost([1, 1], 0.5).value([1, 2], [2])
    7.0
    """

    def __init__(self, Q: ArrayLike, R: ArrayLike, N: ArrayLike | None = None) -> None:
        self.Q, self.R = _checks.full_or_diagonal("Q", Q), _checks.full_or_diagonal("R", R)
        n, m = len(self.Q), len(self.R)
        self.N = frozen(np.zeros((n, m)) if N is None else _checks.matrix("N", N, n, m))
        self._joint = np.vstack([np.hstack([self.Q, self.N]), np.hstack([self.N.T, self.R])])
        if self.N.any():
            try:
                _checks.semidefinite("the joint weight", self._joint)
            except ValueError:
                raise ValueError("N is too large: [[Q, N], [N', R]] must be positive semidefinite. Shrink N") from None

    def value(self, x: ArrayLike, u: ArrayLike) -> float:
        point = self._point(x, u)
        return float(point @ self._joint @ point)

    def gradient(self, x: ArrayLike, u: ArrayLike) -> tuple[Array, Array]:
        """The gradients in x and in u."""
        both = 2 * self._joint @ self._point(x, u)
        return both[: len(self.Q)], both[len(self.Q) :]

    def _point(self, x: ArrayLike, u: ArrayLike) -> Array:
        return np.concatenate([_checks.vector("x", x, len(self.Q)), _checks.vector("u", u, len(self.R))])

    def _options(self) -> dict[str, Any]:
        return {"Q": self.Q, "R": self.R, "N": self.N}


class ConvexCost(Described):
    """Any convex cost, as `value(x, u)` and `gradient(x, u)`, which returns the gradients in x and in u.

    The LQR gain is designed for the quadratic cost `nominal`. By default that is the quadratic whose
    gradient changes as yours does between -1 and 1 along each axis; give it if 1 is not a typical size.

    >>> cost = ConvexCost(lambda x, u: abs(x).sum() + u @ u, lambda x, u: (np.sign(x), 2 * u))
    >>> cost.value([-3.0], [1.0])
    4.0
    """

    def __init__(
        self,
        value: Callable[[Array, Array], float],
        gradient: Callable[[Array, Array], tuple[ArrayLike, ArrayLike]],
        *,
        nominal: QuadraticCost | None = None,
    ) -> None:
        if not (callable(value) and callable(gradient)):
            raise TypeError("value and gradient must be functions of (x, u)")
        if nominal is not None:
            _checks.instance("nominal", nominal, QuadraticCost, "scream.QuadraticCost(Q, R)")
        self._value, self._gradient, self.nominal = value, gradient, nominal

    def value(self, x: ArrayLike, u: ArrayLike) -> float:
        found = self._value(_checks.vector("x", x), _checks.vector("u", u))
        return float(_checks.vector("the cost's value", found, 1)[0])

    def gradient(self, x: ArrayLike, u: ArrayLike) -> tuple[Array, Array]:
        """The gradients in x and in u."""
        state, action = _checks.vector("x", x), _checks.vector("u", u)
        both = self._gradients(np.concatenate([state, action])[None], len(state))[0]
        return both[: len(state)], both[len(state) :]

    def _values(self, points: Array, n: int) -> Array:
        found = [self._value(point[:n], point[n:]) for point in points.copy()]
        return _checks.vector("the cost's value", found, len(points))

    def _gradients(self, points: Array, n: int) -> Array:
        pairs: list[Any] = [self._gradient(point[:n], point[n:]) for point in points.copy()]
        if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
            raise ValueError("the cost's gradient must return a pair: the gradient in x, and the gradient in u")
        parts = [
            _checks.array(f"the cost's gradient in {name}", [pair[k] for pair in pairs]).reshape(len(points), -1)
            for k, name in enumerate("xu")
        ]
        sizes, expected = tuple(part.shape[1] for part in parts), (n, points.shape[1] - n)
        if sizes != expected:
            raise ValueError(f"the cost's gradient has parts of sizes {sizes}; expected {expected}, for x and u")
        return np.hstack(parts)

    def _options(self) -> dict[str, Any]:
        return {"value": self._value, "gradient": self._gradient, "nominal": self.nominal}


Cost: TypeAlias = QuadraticCost | ConvexCost


def check_cost(name: str, cost: Cost, n: int, m: int) -> None:
    if not isinstance(cost, QuadraticCost | ConvexCost):
        raise TypeError(f"{name} must be a QuadraticCost or a ConvexCost; got {type(cost).__name__}")
    if isinstance(cost, QuadraticCost) and cost.N.shape != (n, m):
        raise ValueError(
            f"{name} has Q of shape {cost.Q.shape} and R of shape {cost.R.shape}, but the plant's A and B need "
            f"({n}, {n}) and ({m}, {m}). A list of weights gives a diagonal"
        )


def nominal_cost(cost: Cost, n: int, m: int) -> QuadraticCost:
    """The quadratic cost that the gain is designed for."""
    check_cost("cost", cost, n, m)
    if isinstance(cost, QuadraticCost):
        return cost
    if cost.nominal is not None:
        return nominal_cost(cost.nominal, n, m)
    axes = np.eye(n + m)
    secant = (cost._gradients(axes, n) - cost._gradients(-axes, n)) / 4
    if not secant[:n, :n].any():
        raise ValueError(
            "the cost is flat or linear in x between -1 and 1; pass nominal=QuadraticCost(...) to ConvexCost"
        )
    values, vectors = np.linalg.eigh((secant + secant.T) / 2)
    joint = (vectors * np.maximum(values, 0)) @ vectors.T
    return QuadraticCost(joint[:n, :n], joint[n:, n:], joint[:n, n:])
