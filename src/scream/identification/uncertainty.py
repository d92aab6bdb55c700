"""How far the true plant may be from the fitted one.

Distance is chordal, as in Vinnicombe's gap, with each signal in units of its spread in the logs. So an error counts
where it would matter to a loop: little where the gain is very low, or very high, as an integrator's is.
"""

import math
from typing import Any

import numpy as np
from scipy import fft, special

from scream._checks import Array
from scream.identification import regression, search
from scream.identification.likelihood import RESOLUTION, Coordinates, Fit, Likelihood
from scream.identification.predictor import Predictor, inverse_root, shifted

_STANDARD_ERRORS = 3.0  # how far out the possible plants lie
_WILDEST = 100.0  # a standard error for what the logs say nothing of; the parameters are of about one
_DIRECTIONS = 2
_FREQUENCIES = 60
_FEEDBACK_PAST = 8  # rows
_CALM = 0.7  # of the rows
_FLUKE = 1e-6  # the chance of seeing feedback in an open loop, were the errors Gaussian


def pace(data: Likelihood) -> int:
    """The steps in which the outputs lose half of their likeness to themselves."""
    y = max((log.y for log in data.logs), key=len)
    likeness = fft.irfft((abs(fft.rfft(y - y.mean(axis=0), 2 * len(y), axis=0)) ** 2).sum(axis=1))
    return max(int((likeness[: len(y)] < likeness[0] / 2).argmax()), 1)


def spread(data: Likelihood, fit: Fit) -> Array:
    """For each input, the standard error of the response to it, at the frequency where that is largest.

    It is that of a plant with two more states. One sine fixes a first-order model exactly, and says nothing of whether
    the plant is one.
    """
    steps = pace(data)
    near = data.near(fit.predictor.extended(steps).extended(steps / 4))
    return np.asarray(np.sqrt((abs(_errors(data, near, fit.covariance)[1]) ** 2).sum(axis=(0, 2))).max(axis=0))


def neighbours(data: Likelihood, fit: Fit) -> list[Predictor]:
    """Predictors that explain the logs nearly as well, and differ from `fit` as much as that allows."""
    near, allowed = data.near(fit.predictor), _STANDARD_ERRORS**2
    root, errors = _errors(data, near, fit.covariance)
    flat = errors.reshape(len(errors), -1)
    found = []
    for direction in np.linalg.eigh((flat @ flat.conj().T).real)[1].T[::-1][:_DIRECTIONS]:
        for sign in (1, -1):
            # The likelihood is not quite quadratic, so a step is shortened until it is as good as it should be.
            steps = (sign * _STANDARD_ERRORS * 0.7**k * root @ direction for k in range(60))
            trials = (_renoised(data, near.moved(step)) for step in steps)
            found += [next((each.predictor for each in trials if each.deviance < fit.deviance + 2 * allowed), None)]
    for way in (1, -1):
        delays = data.permitted([delay + way for delay in fit.predictor.delays])
        other = fit if delays == fit.predictor.delays else search.at_delays(data, fit, delays)
        found += [other.predictor if other is not fit and other.deviance < fit.deviance + allowed else None]
    return [each for each in found if each is not None]


def feedback(data: Likelihood, fit: Fit, lags: tuple[int, ...]) -> tuple[bool, Array]:
    """Whether the inputs answer the outputs' surprises, and for each input the share of its own surprises that do.

    A test signal's jumps can hide the answers, so the rows in which an input moves least are also asked by themselves.
    """
    skipped, past = data.skipped(fit.predictor.delays), regression.lookback(data.logs, _FEEDBACK_PAST)
    own, surprises, now, moves = [], [], [], []
    for i, (log, aligned) in enumerate(zip(data.logs, data.aligned(fit.predictor.delays), strict=True)):
        u, errors = log.u[skipped:], shifted(aligned.y - fit.predictor.states(aligned, i) @ fit.predictor.C.T, lags)
        own.append(np.column_stack([regression.windows(u, past), np.ones(len(u) - past)]))
        surprises.append(np.hstack([regression.windows(errors, past), errors[past:]]))
        now.append(u[past:])
        moves.append(abs(u[past:] - u[past - 1 : -1]))
    X, more, u, move = map(np.vstack, (own, surprises, now, moves))
    calm, rounding = move <= np.quantile(move, _CALM, axis=0), RESOLUTION**2 * (move**2).mean(axis=0) + 1e-18
    shares = np.array([_explained(u[:, j], X, more, rounding[j]) for j in range(u.shape[1])])
    quiet = (_explained(u[rows, j], X[rows], more[rows], rounding[j]) for j, rows in enumerate(calm.T))
    return bool(shares.any() or any(quiet)), shares


def missed(data: Likelihood, fit: Fit) -> Array:
    """For each output, the share of its prediction errors that earlier inputs explain. A right model leaves none."""
    delays, known, errors = fit.predictor.delays, [], []
    past = regression.lookback(data.logs, max(delays) + _FEEDBACK_PAST)
    first = max(past, data.skipped(delays))
    for i, (log, aligned) in enumerate(zip(data.logs, data.aligned(delays), strict=True)):
        known.append(regression.windows(log.u, past)[first - past :])
        errors.append((aligned.y - fit.predictor.states(aligned, i) @ fit.predictor.C.T)[first - len(log.y) :])
    X, rounding = np.vstack(known), (10 * RESOLUTION * data.usual_step) ** 2
    return np.array(
        [_explained(e, np.ones((len(X), 1)), X, floor) for e, floor in zip(np.vstack(errors).T, rounding, strict=True)]
    )


def _explained(target: Array, known: Array, more: Array, floor: float) -> float:
    """The share of what `known` leaves of `target` that `more` explains; 0 if chance could give as much."""
    both = np.hstack([known, more])
    before, after = ((target - X @ np.linalg.lstsq(X, target)[0]).var() + floor for X in (known, both))
    significant = (len(both) - both.shape[1]) * math.log(before / after) > special.chdtri(more.shape[1], _FLUKE)
    return float(1 - after / before) if significant else 0.0


def _renoised(data: Likelihood, predictor: Predictor) -> Fit:
    """Judged with its levels made good again, which are the first to suffer from a step along a bent valley."""
    plain = data.judge(predictor)
    return data.judge(data.levelled(predictor)) if math.isfinite(plain.deviance) else plain


def _errors(data: Likelihood, near: Coordinates, covariance: Array) -> tuple[Array, Any]:
    """Independent steps of one standard error, as columns; and what each does, by frequency, output and input."""
    gram = data.curvature(near, covariance)[0]
    root = inverse_root(gram + np.eye(len(gram)) / _WILDEST**2)
    plant, slowest = near.centre.plant(), 1 / data.longest
    n, turns = plant.order, abs(np.angle(np.linalg.eigvals(plant.A)))
    z = np.exp(1j * np.concatenate([np.geomspace(slowest, np.pi, _FREQUENCIES), turns[turns > slowest]]))
    resolvent = np.linalg.inv((1 + 1e-9) * z[:, None, None] * np.eye(n) - plant.A)
    seen, driven = plant.C @ resolvent, resolvent @ plant.B
    G = plant.C @ driven
    left, right = _discount(G), _discount(G.conj().mT)
    changes = [
        left @ (dC[:, :n] @ driven + seen @ dA[:n, :n] @ driven + seen @ dB[:n]) @ right
        for dA, dB, dC, *_ in map(near.split, root.T)
    ]
    return root, np.array(changes)


def _discount(G: Any) -> Any:
    """(I + G G*)^(-1/2) at each frequency."""
    values, vectors = np.linalg.eigh(G @ G.conj().mT)
    return vectors / np.sqrt(1 + np.maximum(values, 0))[:, None] @ vectors.conj().mT
