"""Streams of losses f_t(w_{t-m}, ..., w_t). Before round 0, decisions are taken to equal the first."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array, frozen
from scream.learning import links
from scream.learning.domains import Domain, support
from scream.learning.overriding import overrides
from scream.learning.stream import Stream


class Loss(ABC):
    """`rounds` losses, each of the last `memory` + 1 decisions, with a convex unary form f_t(w, ..., w)."""

    rounds: int
    memory: int

    @abstractmethod
    def values(self, decisions: ArrayLike) -> Array:
        """f_t(w_{t-m}, ..., w_t) in every round, for decisions of shape (rounds, dim) or one held throughout."""

    @abstractmethod
    def unary_values(self, decisions: ArrayLike) -> Array:
        """f_t(w_t, ..., w_t) in every round."""

    @abstractmethod
    def gradient(self, t: int, decision: ArrayLike) -> Array:
        """The gradient of round t's unary loss."""

    def value(self, t: int, decision: ArrayLike) -> float:
        """Round t's unary loss, which is all that a learner with bandit feedback is told."""
        return float(self.unary_values(np.tile(decision, (self.rounds, 1)))[t])

    @abstractmethod
    def lipschitz(self, domain: Domain) -> float:
        """L of Assumption 1, over the domain."""

    @abstractmethod
    def gradient_bound(self, domain: Domain) -> float:
        """G of Assumption 2, over the domain."""

    def switching_weight(self, domain: Domain) -> float:
        """The paper's lambda = m^2 L."""
        return self.memory**2 * self.lipschitz(domain) if self.memory else 0.0


def as_sequence(name: str, decisions: ArrayLike, rounds: int, dim: int | None) -> Array:
    """One decision a round, from a sequence or from a single decision."""
    given = _checks.array(name, decisions)
    if given.ndim < 2 and not (dim == 1 and given.size == rounds):
        point = _checks.vector(name, given, dim)
        return np.broadcast_to(point, (rounds, len(point)))
    return _checks.series(name, given, dim, rounds)


def movement(decisions: Array, norm: int = 2) -> Array:
    """|w_t - w_{t-1}| in every round; zero in the first."""
    steps = decisions[1:] - decisions[:-1]
    lengths = np.sqrt(np.einsum("ij,ij->i", steps, steps)) if norm == 2 else abs(steps).sum(axis=1)
    return np.concatenate([[0.0], lengths])


class OutcomeLoss(Loss):
    """A convex function of the outcome x_t . w_t, plus switching_cost * |w_t - w_{t-1}|."""

    def __init__(
        self,
        kind: int,
        features: ArrayLike,
        targets: ArrayLike | None,
        switching_cost: float,
        parameter: float = 0.0,
        name: str = "features",
    ) -> None:
        self.features = _checks.series(name, features)
        self.rounds, self.dim = self.features.shape
        self.feature_names = [str(column) for column in getattr(features, "columns", [])]
        self.targets = np.zeros(self.rounds) if targets is None else _checks.vector("targets", targets, self.rounds)
        self.switching_cost = _checks.number("switching_cost", switching_cost, zero=True)
        self.taps = frozen(np.ones(1))
        self.memory = int(self.switching_cost > 0)
        self.link = links.Link(kind, parameter)

    def values(self, decisions: ArrayLike) -> Array:
        points = as_sequence("decisions", decisions, self.rounds, self.dim)
        outcomes = np.zeros(self.rounds)
        for lag, tap in enumerate(self.taps):
            held = points if lag == 0 else points[np.maximum(np.arange(self.rounds) - lag, 0)]
            outcomes += tap * np.einsum("ij,ij->i", self.features, held)
        values = self._link(outcomes, self.targets)[0]
        return values + self.switching_cost * movement(points) if self.switching_cost else values

    def unary_values(self, decisions: ArrayLike) -> Array:
        points = as_sequence("decisions", decisions, self.rounds, self.dim)
        return self._link(self.taps.sum() * np.einsum("ij,ij->i", self.features, points), self.targets)[0]

    def gradient(self, t: int, decision: ArrayLike) -> Array:
        return self._at(t, decision)[1]

    def value(self, t: int, decision: ArrayLike) -> float:
        return self._at(t, decision)[0]

    def _at(self, t: int, decision: ArrayLike) -> tuple[float, Array]:
        t = _checks.count("t", t, least=0, most=self.rounds - 1)
        row = self.taps.sum() * self.features[t]
        outcome = row @ _checks.vector("decision", decision, self.dim)
        value, slope = self._link(np.array([outcome]), self.targets[t : t + 1])
        return float(value[0]), slope * row

    def lipschitz(self, domain: Domain) -> float:
        return float(abs(self.taps).max()) * self._steepest(domain, self.taps) + self.switching_cost

    def gradient_bound(self, domain: Domain) -> float:
        return float(abs(self.taps.sum())) * self._steepest(domain, self.taps.sum(keepdims=True))

    def _steepest(self, domain: Domain, taps: Array) -> float:
        """The largest |slope| * |x_t|. A convex function is steepest at an end of the outcome's range."""
        check_fits(self, domain)
        high, low = support(domain, self.features), -support(domain, -self.features)
        up, down = taps[taps > 0].sum(), taps[taps < 0].sum()
        slopes = [abs(self._link(end, self.targets)[1]) for end in (up * high + down * low, up * low + down * high)]
        return float((np.maximum(*slopes) * np.linalg.norm(self.features, axis=1)).max())

    def _link(self, outcomes: Array, targets: Array) -> tuple[Array, Array]:
        values, slopes = links.apply_link(self.link, outcomes, targets)
        if self.link.kind == links.LOG_WEALTH and not (outcomes > 0).all():
            raise ValueError("log-wealth needs a positive return x . w, which fails here; use a Simplex as the domain")
        return values, slopes


def check_fits(loss: OutcomeLoss, domain: Domain) -> None:
    if domain.dim != loss.dim:
        raise ValueError(
            f"the {type(loss).__name__} has {loss.dim} features, but the {type(domain).__name__} has dim "
            f"{domain.dim}; make them equal"
        )


def is_built_in_loss(loss: Loss) -> TypeGuard[OutcomeLoss]:
    """Whether its features, targets and link say all that there is to it."""
    return isinstance(loss, OutcomeLoss) and not overrides(loss, "gradient", "value", "values", "unary_values")


def as_stream(loss: OutcomeLoss) -> Stream:
    return Stream(*loss.link, float(loss.taps.sum()), loss.features, loss.targets, np.zeros(loss.dim))


class LinearLoss(OutcomeLoss):
    """g_t . w, for `gradients` of shape (rounds, dim)."""

    def __init__(self, gradients: ArrayLike, *, switching_cost: float = 0.0) -> None:
        super().__init__(links.LINEAR, gradients, None, switching_cost, name="gradients")


class SquaredLoss(OutcomeLoss):
    """(x_t . w - y_t)^2 / 2, for `features` of shape (rounds, dim).

    >>> SquaredLoss([[1.0], [1.0]], [0.0, 2.0], switching_cost=10.0).values([[1.0], [2.0]])
    array([ 0.5, 10. ])
    """

    def __init__(self, features: ArrayLike, targets: ArrayLike, *, switching_cost: float = 0.0) -> None:
        super().__init__(links.SQUARED, features, targets, switching_cost)


class LogisticLoss(OutcomeLoss):
    """log(1 + exp(-y_t x_t . w)), for `labels` that are all -1 or 1, or all 0 or 1."""

    def __init__(self, features: ArrayLike, labels: ArrayLike, *, switching_cost: float = 0.0) -> None:
        given = _checks.vector("labels", labels, len(_checks.series("features", features)))
        if not (np.isin(given, (-1, 1)).all() or np.isin(given, (0, 1)).all()):
            raise ValueError(f"labels must be -1 and 1, or 0 and 1; got {np.unique(given)[:5]}")
        super().__init__(links.LOGISTIC, features, np.where(given > 0, 1.0, -1.0), switching_cost)


class HuberLoss(OutcomeLoss):
    """The squared loss for errors up to `delta`, and linear beyond."""

    def __init__(
        self, features: ArrayLike, targets: ArrayLike, *, delta: float = 1.0, switching_cost: float = 0.0
    ) -> None:
        super().__init__(links.HUBER, features, targets, switching_cost, _checks.number("delta", delta))


class PinballLoss(OutcomeLoss):
    """`quantile` times the shortfall of x_t . w below y_t, plus 1 - `quantile` times the excess.

    With a column of ones as features this is the newsvendor's loss, divided by the sum of the two prices.
    """

    def __init__(
        self, features: ArrayLike, targets: ArrayLike, *, quantile: float, switching_cost: float = 0.0
    ) -> None:
        super().__init__(links.PINBALL, features, targets, switching_cost, _checks.number("quantile", quantile, most=1))


class LogWealthLoss(OutcomeLoss):
    """-log(r_t . w), for a portfolio w on a Simplex and `price_ratios` of shape (rounds, assets)."""

    def __init__(self, price_ratios: ArrayLike, *, switching_cost: float = 0.0) -> None:
        super().__init__(links.LOG_WEALTH, price_ratios, None, switching_cost, name="price_ratios")
        if not (self.features > 0).all():
            row, column = np.argwhere(self.features <= 0)[0]
            raise ValueError(
                f"price_ratios[{row}, {column}] is {self.features[row, column]:g}; expected today's price over "
                "yesterday's, which is above 0. Add 1 to returns"
            )


class FilteredLoss(OutcomeLoss):
    """A built-in `loss` with true memory: its outcome is x_t . (taps[0] w_t + taps[1] w_{t-1} + ...).

    >>> lagged = FilteredLoss(SquaredLoss([[1.0], [1.0]], [0.0, 0.0]), taps=[0.5, 0.5])
    >>> lagged.memory, lagged.values([[0.0], [4.0]])
    (1, array([0., 2.]))
    """

    def __init__(self, loss: OutcomeLoss, *, taps: ArrayLike) -> None:
        _checks.instance("loss", loss, OutcomeLoss, "scream.SquaredLoss(features, targets)")
        if not is_built_in_loss(loss):
            raise TypeError(
                f"a {type(loss).__name__} has methods of its own, which a filter would lose; use CustomLoss"
            )
        vars(self).update(vars(loss))
        self.taps = frozen(np.convolve(loss.taps, _checks.vector("taps", taps)))
        self.memory = _checks.count(
            "the memory of taps", max(loss.memory, len(self.taps) - 1), least=0, most=_checks.MAX_MEMORY
        )


class CustomLoss(Loss):
    """Your own loss, as two functions. `play` runs it from Python.

    Args:
        value: `value(t, window)` is f_t, for the last `memory` + 1 decisions as rows, oldest first.
        gradient: `gradient(t, w)` is the gradient of f_t(w, ..., w).
        lipschitz, gradient_bound: L and G, if you want the bounds that need them.

    >>> moved = CustomLoss(lambda t, window: abs(window[1, 0] - window[0, 0]), lambda t, w: [0.0], rounds=2, memory=1)
    >>> moved.values([[1.0], [4.0]])
    array([0., 3.])
    """

    def __init__(
        self,
        value: Callable[[int, Array], float],
        gradient: Callable[[int, Array], ArrayLike],
        *,
        rounds: int,
        memory: int = 0,
        lipschitz: float | None = None,
        gradient_bound: float | None = None,
    ) -> None:
        if not (callable(value) and callable(gradient)):
            raise TypeError("value and gradient must be functions: value(t, window) and gradient(t, w)")
        self.rounds = _checks.count("rounds", rounds, most=_checks.MAX_ROWS)
        self.memory = _checks.count("memory", memory, least=0, most=_checks.MAX_MEMORY)
        self._value, self._gradient = value, gradient
        given = {"lipschitz": lipschitz, "gradient_bound": gradient_bound}
        self._constants = {name: _checks.number(name, bound) for name, bound in given.items() if bound is not None}

    def values(self, decisions: ArrayLike) -> Array:
        points, lags = as_sequence("decisions", decisions, self.rounds, None), np.arange(-self.memory, 1)
        found = [self._value(t, points[np.maximum(t + lags, 0)]) for t in range(self.rounds)]
        return _checks.vector("the loss's value", found, self.rounds)

    def unary_values(self, decisions: ArrayLike) -> Array:
        points = as_sequence("decisions", decisions, self.rounds, None)
        found = [self._value(t, np.tile(point, (self.memory + 1, 1))) for t, point in enumerate(points)]
        return _checks.vector("the loss's value", found, self.rounds)

    def gradient(self, t: int, decision: ArrayLike) -> Array:
        point = _checks.vector("decision", decision)
        return _checks.vector(f"the gradient of round {t}", self._gradient(t, point), len(point))

    def value(self, t: int, decision: ArrayLike) -> float:
        window = np.tile(_checks.vector("decision", decision), (self.memory + 1, 1))
        return float(_checks.vector(f"the loss's value in round {t}", self._value(t, window), 1)[0])

    def lipschitz(self, domain: Domain) -> float:
        return self._constant("lipschitz")

    def gradient_bound(self, domain: Domain) -> float:
        return self._constant("gradient_bound")

    def _constant(self, name: str) -> float:
        if name not in self._constants:
            raise ValueError(f"this loss's {name} is unknown; pass {name}=... to CustomLoss")
        return self._constants[name]
