"""river."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from river import base
from scipy.special import expit

from scream import _checks
from scream._checks import Array
from scream.learning.auto import AutoScream
from scream.learning.domains import Ball


class _LinearModel:
    """AutoScream on the intercept and on every feature seen so far. A missing feature counts as zero."""

    def __init__(self, radius: float, switching_weight: float) -> None:
        self.positions: dict[Hashable, int] = {}
        self.radius, self.learner = radius, AutoScream(Ball(1, radius), switching_weight=switching_weight)

    def row(self, x: dict[Any, Any]) -> Array:
        row = np.eye(1, self.learner.domain.dim).ravel()
        known = [name for name in x if name in self.positions]
        if known:
            row[[self.positions[name] for name in known]] = _checks.vector("the features", [x[name] for name in known])
        return row

    def margin(self, x: dict[Any, Any]) -> float:
        return float(self.row(x) @ self.learner.decision)

    def learn(self, x: dict[Any, Any], slope: float) -> None:
        new = sorted((name for name in x if name not in self.positions), key=repr)  # the dict's order must not matter
        if new:
            _checks.vector("the features", [x[name] for name in new])
            self.positions |= {name: i for i, name in enumerate(new, len(self.positions) + 1)}
        if len(self.positions) >= self.learner.domain.dim:
            self.learner = self.learner._widened(Ball(2 * len(self.positions), self.radius))
        self.learner.update(slope * self.row(x))


class ScreamRegressor(base.Regressor):
    """Linear regression that follows drift, with no learning rate to set. Scale the features first.

    Args:
        radius: the bound on the norm of the coefficients, the intercept among them.
        switching_weight: the price of moving the coefficients by 1.
    """

    def __init__(self, radius: float = 100.0, switching_weight: float = 0.0) -> None:
        self.radius, self.switching_weight = radius, switching_weight
        self._model = _LinearModel(radius, switching_weight)

    def learn_one(self, x: dict[Any, Any], y: float) -> None:
        self._model.learn(x, self._model.margin(x) - _checks.vector("y", y, 1)[0])

    def predict_one(self, x: dict[Any, Any]) -> float:
        return self._model.margin(x)


class ScreamClassifier(base.Classifier):
    """Logistic regression for True and False, with the arguments of `ScreamRegressor`."""

    def __init__(self, radius: float = 10.0, switching_weight: float = 0.0) -> None:
        self.radius, self.switching_weight = radius, switching_weight
        self._model = _LinearModel(radius, switching_weight)

    def learn_one(self, x: dict[Any, Any], y: Any) -> None:
        if y not in (False, True):
            raise ValueError(f"y must be True or False; got {y!r}. For more classes, use river's OneVsRestClassifier")
        self._model.learn(x, float(expit(self._model.margin(x))) - bool(y))

    def predict_proba_one(self, x: dict[Any, Any], **kwargs: Any) -> dict[Any, float]:
        chance = float(expit(self._model.margin(x)))
        return {False: 1 - chance, True: chance}
