"""river."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np
from river import base
from scipy.special import expit

from scream import _checks
from scream._checks import Array
from scream.errors import warn
from scream.learning.auto import AutoScream
from scream.learning.domains import Ball

# The ball is too small once the coefficients have stayed beyond EDGE of its radius for PATIENCE rounds, which noise
# does not do. It then grows GROWTH-fold, so that the learner starts afresh only a few times.
EDGE, PATIENCE, GROWTH = 0.8, 20, 4.0
FIRST_LOGIT_RADIUS = 10.0
DECISIVE_LOGIT = 4.0  # odds of 50 to 1. Separable classes press on any ball, and past this that does no harm


class _LinearModel:
    """AutoScream on the intercept and on every feature seen so far. A missing feature counts as zero."""

    def __init__(self, radius: float | None, switching_weight: float, enough: float = math.inf) -> None:
        """Without a `radius` the ball grows as needed, unless the predictions' mean size is `enough`."""
        self.positions: dict[Hashable, int] = {}
        self.grows, self.enough, self.switching_weight = radius is None, enough, switching_weight
        self.pressed: list[float] = []  # the sizes of the predictions since the coefficients reached the edge
        self.warned = False
        self.restart(1.0 if radius is None else radius, np.zeros(1))

    def restart(self, radius: float, start: Array) -> None:
        self.ball = Ball(len(start), radius)
        self.learner = AutoScream(self.ball, switching_weight=self.switching_weight, start=start)

    def row(self, x: dict[Any, Any]) -> Array:
        row = np.eye(1, self.ball.dim).ravel()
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
        if len(self.positions) >= self.ball.dim:
            self.restart(self.ball.radius, np.pad(self.learner.decision, (0, 2 * len(self.positions) - self.ball.dim)))
        row = self.row(x)
        self.learner.update(slope * row)
        self._mind_the_edge(row)

    def _mind_the_edge(self, row: Array) -> None:
        coefficients, radius = self.learner.decision, self.ball.radius
        at_edge = np.linalg.norm(coefficients) > EDGE * radius
        self.pressed = [*self.pressed, abs(float(row @ coefficients))] if at_edge else []
        if len(self.pressed) < PATIENCE:
            return
        held_back, self.pressed = np.mean(self.pressed) < self.enough, []
        if held_back and self.grows:
            self.restart(min(GROWTH * radius, _checks.LARGEST), coefficients)
        elif held_back and not self.warned:
            self.warned = True
            warn(f"the coefficients are at or near their bound, radius = {radius:g}; raise it, or leave it out")


def _weight(w: float) -> float:
    weight = float(_checks.vector("w", w, 1)[0])
    if weight < 0:
        raise ValueError(f"w is {weight:g}; expected a weight of at least 0")
    return weight


class ScreamRegressor(base.Regressor):
    """Linear regression that follows drift, with no learning rate to set. Scale the features first.

    Args:
        radius: the bound on the norm of the coefficients, the intercept among them; a ScreamWarning says when it
            binds. By default there is none, and the target may have any offset and any unit.
        switching_weight: the price of moving the coefficients by 1.
    """

    def __init__(self, radius: float | None = None, switching_weight: float = 0.0) -> None:
        self.radius, self.switching_weight = radius, switching_weight
        self._model = _LinearModel(radius, switching_weight)
        # With no radius given, the first target is the origin, and the first error sizes the ball.
        self._origin: float | None = None if radius is None else 0.0
        self._sized = radius is not None

    def learn_one(self, x: dict[Any, Any], y: float, w: float = 1.0) -> None:
        """`w` multiplies this sample's loss."""
        target = float(_checks.vector("y", y, 1)[0])
        if not (weight := _weight(w)):
            return
        origin = target if self._origin is None else self._origin
        error = self._model.margin(x) + origin - target
        if error and not self._sized:
            row = self._model.row(x)
            self._model.restart(GROWTH * abs(error) / float(np.linalg.norm(row)), np.zeros_like(row))
        self._model.learn(x, weight * error)
        self._origin, self._sized = origin, self._sized or bool(error)

    def predict_one(self, x: dict[Any, Any]) -> float:
        return self._model.margin(x) + (self._origin or 0.0)


class ScreamClassifier(base.Classifier):
    """Logistic regression for True and False, with the arguments of `ScreamRegressor`."""

    def __init__(self, radius: float | None = None, switching_weight: float = 0.0) -> None:
        self.radius, self.switching_weight = radius, switching_weight
        self._model = _LinearModel(radius, switching_weight, DECISIVE_LOGIT)
        if radius is None:
            self._model.restart(FIRST_LOGIT_RADIUS, np.zeros(1))

    def learn_one(self, x: dict[Any, Any], y: Any, w: float = 1.0) -> None:
        """`w` multiplies this sample's loss."""
        if y not in (False, True):
            raise ValueError(f"y must be True or False; got {y!r}. For more classes, use river's OneVsRestClassifier")
        if weight := _weight(w):
            self._model.learn(x, weight * (float(expit(self._model.margin(x))) - bool(y)))

    def predict_proba_one(self, x: dict[Any, Any], **kwargs: Any) -> dict[Any, float]:
        chance = float(expit(self._model.margin(x)))
        return {False: 1 - chance, True: chance}
