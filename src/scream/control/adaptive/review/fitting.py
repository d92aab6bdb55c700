"""The likeliest plant of each family, by Gauss-Newton with the autoregression projected out."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from scream._checks import Array
from scream.control.adaptive.review.likelihood import Family, Score, Window

ITERATIONS, HALVINGS, CONVERGED = 10, 3, 0.3
FINALISTS = 3  # delays that are fitted to the end


class Fit(NamedTuple):
    family: Family
    delay: int
    coordinates: Array
    score: Score
    rows: int
    probed: int  # of those

    @property
    def parameters(self) -> Array:
        return np.asarray(self.family.centre + self.family.basis @ self.coordinates)

    @property
    def loss(self) -> float:
        return float(self.score.deviance + self.coordinates @ self.coordinates)

    @property
    def criterion(self) -> float:
        """The Bayesian information criterion."""
        return self.loss + len(self.coordinates) * math.log(self.rows)

    @property
    def spread(self) -> Array:
        """Each row is one standard deviation of the parameters, along a principal axis."""
        _, values, axes = np.linalg.svd(_root(self.score.jacobian))
        return np.asarray(axes @ self.family.basis.T / values[:, None])


def deviance(window: Window, parameters: Array, delay: int) -> float:
    residuals, slopes = window.regression(Family(parameters, np.zeros((len(parameters), 1))), delay)
    return window.score(residuals, slopes).deviance


def fitted(
    window: Window, family: Family, delay: int, start: Array | None, iterations: int, whitening: Array | None = None
) -> Fit:
    """From the coordinates `start`, or those that are best under this `whitening`, or else the centre."""
    residuals, slopes = window.regression(family, delay)
    if start is None:
        start = np.zeros(slopes.shape[3])
    if whitening is not None:
        rows = len(residuals)
        jacobian = (whitening.T @ slopes.reshape(rows, len(whitening), -1)).reshape(-1, len(start))
        errors = (residuals.reshape(rows, -1) @ whitening).ravel()
        start = _solved(jacobian, jacobian.T @ errors)

    def at(coordinates: Array) -> Fit:
        score = window.score(residuals - slopes @ coordinates, slopes)
        return Fit(family, delay, coordinates, score, window.rows, window.probed)

    best = at(start)
    for _ in range(iterations):
        slope = best.score.jacobian.T @ best.score.errors - best.coordinates
        step = _solved(best.score.jacobian, slope)
        if not step @ slope > CONVERGED:
            break
        trials = (at(best.coordinates + step / 3**halved) for halved in range(HALVINGS))
        if (better := next((each for each in trials if each.loss < best.loss), None)) is None:
            break
        best = better
    return best


def search(window: Window, families: Sequence[Family]) -> list[Fit]:
    """A fit for each family and each likely delay, the best first. The first two families look for the delay.

    The likelihood has false peaks in closed loop. So every delay is tried from the whitening of the plant in use, from
    plain differences, and from the whitening of the best fit so far.
    """
    form = window.form
    own = fitted(window, Family(form.own, families[0].basis), _nearest(form.model.plant.delay, form.delays), None, 0)
    scaling = own.score.whitening[: len(form.fixed)]
    differences = np.vstack([scaling, -scaling, np.zeros((len(own.score.whitening) - 2 * len(scaling), len(scaling)))])

    def finalists(family: Family, delays: Iterable[int], *whitenings: Array) -> list[Fit]:
        rough = [fitted(window, family, delay, None, 0, each) for delay in delays for each in whitenings]
        best = sorted(rough, key=lambda fit: fit.loss)[:FINALISTS]
        return [fitted(window, family, fit.delay, fit.coordinates, ITERATIONS) for fit in best]

    found = finalists(families[:2][-1], form.delays, own.score.whitening, differences)
    for i, family in enumerate(families):
        best = min(found, key=lambda fit: fit.loss)
        delays = form.delays if i < 2 else {_nearest(best.delay - each, form.delays) for each in range(3)}
        found += finalists(family, sorted(delays), best.score.whitening)
    return sorted(found, key=lambda fit: fit.criterion)


def _nearest(delay: int, delays: range) -> int:
    return min(max(delay, delays[0]), delays[-1])


def _root(jacobian: Array) -> Array:
    """Of the information, with the prior's. Squared, a direction that is free of noise would drown all the others."""
    return np.asarray(np.linalg.qr(np.vstack([jacobian, np.eye(jacobian.shape[1])]), mode="r"))


def _solved(jacobian: Array, slope: Array) -> Array:
    return np.asarray(lapack.dpotrs(_root(jacobian), slope)[0])
