"""What a step costs. A cost sees errors: x minus the reference, and u minus the operating point."""

from collections.abc import Callable
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array, frozen
from scream._stateful import Described, options_of
from scream.models.plant import Plant, check_plant, sensors


class QuadraticCost(Described):
    """x'Qx + u'Ru + 2 x'Nu, with no factor 1/2. A vector for a weight gives its diagonal.

    `moves` adds (u - last u)' moves (u - last u). R may then be 0, and a set point is reached with no offset.
    `value` and `gradient` are those of an action that is held, and `joint` is [[Q, N], [N', R]].

    >>> QuadraticCost([1, 1], 0.5).value([1, 2], [2])
    7.0
    """

    def __init__(
        self, Q: ArrayLike, R: ArrayLike, N: ArrayLike | None = None, *, moves: ArrayLike | None = None
    ) -> None:
        self.Q, self.R = _checks.full_or_diagonal("Q", Q), _checks.full_or_diagonal("R", R)
        n, m = len(self.Q), len(self.R)
        self.N = frozen(np.zeros((n, m)) if N is None else _checks.matrix("N", N, n, m))
        self.moves = _checks.full_or_diagonal("moves", 0.0 if moves is None else moves, m)
        self.joint = frozen(np.block([[self.Q, self.N], [self.N.T, self.R]]))
        if self.N.any():
            try:
                _checks.semidefinite("the joint weight", self.joint)
            except ValueError:
                raise ValueError("N is too large: [[Q, N], [N', R]] must be positive semidefinite. Shrink N") from None

    @classmethod
    def on_outputs(cls, plant: Plant, Qy: ArrayLike, R: ArrayLike, *, moves: ArrayLike | None = None) -> Self:
        """Weighs what the plant measures, y = C x, by `Qy`. One number serves for every output, or every input.

        >>> QuadraticCost.on_outputs(Plant(np.eye(2) / 2, [1, 1], C=[1, 2]), 1, 0.1).Q
        array([[1., 2.],
               [2., 4.]])
        """
        check_plant(plant, nonlinear=True)
        C = sensors(plant)
        weights = _checks.full_or_diagonal("Qy", Qy, len(C))
        return cls(C.T @ weights @ C, _checks.full_or_diagonal("R", R, len(plant.inputs)), moves=moves)

    def value(self, x: ArrayLike, u: ArrayLike) -> float:
        point = self._point(x, u)
        return float(point @ self.joint @ point)

    def gradient(self, x: ArrayLike, u: ArrayLike) -> tuple[Array, Array]:
        """The gradients in x and in u."""
        both = 2 * self.joint @ self._point(x, u)
        return both[: len(self.Q)], both[len(self.Q) :]

    def _point(self, x: ArrayLike, u: ArrayLike) -> Array:
        return np.concatenate([_checks.vector("x", x, len(self.Q)), _checks.vector("u", u, len(self.R))])


class ConvexCost(Described):
    """Any convex cost, as `value(x, u)` and `gradient(x, u)`, which returns the gradients in x and in u.

    The LQR gain is designed for the quadratic cost `nominal`. By default that is the quadratic whose
    gradient changes as yours does between -1 and 1 along each axis; give it if 1 is not a typical size,
    or to charge for its `moves` too.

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
        self._given, self.nominal = {"value": value, "gradient": gradient}, nominal

    def value(self, x: ArrayLike, u: ArrayLike) -> float:
        found = self._given["value"](_checks.vector("x", x), _checks.vector("u", u))
        return float(_checks.vector("the cost's value", found, 1)[0])

    def gradient(self, x: ArrayLike, u: ArrayLike) -> tuple[Array, Array]:
        """The gradients in x and in u."""
        state, action = _checks.vector("x", x), _checks.vector("u", u)
        both = gradients_at(self, np.concatenate([state, action])[None], len(state))[0]
        return both[: len(state)], both[len(state) :]


Cost: TypeAlias = QuadraticCost | ConvexCost


def values_at(cost: Cost, points: Array, n: int) -> Array:
    """The cost of each row [x, u], moves aside."""
    if isinstance(cost, QuadraticCost):
        return np.asarray(np.einsum("ij,ij->i", points @ cost.joint, points))
    value = options_of(cost)["value"]
    return _checks.vector("the cost's value", [value(point[:n], point[n:]) for point in points.copy()], len(points))


def gradients_at(cost: ConvexCost, points: Array, n: int) -> Array:
    gradient = options_of(cost)["gradient"]
    pairs = [gradient(point[:n], point[n:]) for point in points.copy()]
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


def move_weights(cost: Cost, m: int) -> Array:
    """A ConvexCost charges for moves as its nominal cost does."""
    quadratic = cost if isinstance(cost, QuadraticCost) else cost.nominal
    return np.zeros((m, m)) if quadratic is None else quadratic.moves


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
    secant = (gradients_at(cost, axes, n) - gradients_at(cost, -axes, n)) / 4
    if not secant[:n, :n].any():
        raise ValueError(
            "the cost is flat or linear in x between -1 and 1; pass nominal=QuadraticCost(...) to ConvexCost"
        )
    values, vectors = np.linalg.eigh((secant + secant.T) / 2)
    joint = (vectors * np.maximum(values, 0)) @ vectors.T
    return QuadraticCost(joint[:n, :n], joint[n:, n:], joint[:n, n:])
