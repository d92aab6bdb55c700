"""Pool members that descend the true cost: a linear correction on top of a forecaster.

They supply what a forecaster of single channels cannot: costs other than the nominal one, forecasts,
moving references, and one channel that foretells another. All share one set of features, whitened so
that the step sizes are pure numbers, and one exact sensitivity of the state to the coefficients.
"""

import math
from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import add_rows, add_scaled, assign, clear, dot, flushed
from scream._state import Scalars, scalars

RATES = (0.01, 0.06, 0.4)
WINDOW = 500.0  # of the features' covariance
RIDGE = 1e-3  # relative to each feature's own variance


class Correctors(NamedTuple):
    closed_loop: Array
    push: Array  # B S^-1
    inverse_curvature: Array  # S^-1
    rates: Array
    features: Array
    powers: Array
    root: Array  # upper triangular, with root' root the covariance
    whitened: Array
    coefficients: Array  # (member, input * feature)
    sensitivity: Array  # (state, input * feature), as is the next
    following: Array
    row: Array  # scratch
    now: Scalars


def correctors(closed_loop: Array, B: Array, inverse_curvature: Array, features: int, lag: float) -> Correctors:
    """`lag` is the number of steps after which an offset's effect on the cost is mostly known."""
    size, m = B.shape
    return Correctors(
        closed_loop=np.ascontiguousarray(closed_loop),
        push=B @ inverse_curvature,
        inverse_curvature=np.ascontiguousarray(inverse_curvature),
        rates=np.array(RATES) / (features * math.sqrt(lag)),
        features=np.zeros(features),
        powers=np.zeros(features),
        root=np.zeros((features, features)),
        whitened=np.zeros(features),
        coefficients=np.zeros((len(RATES), m * features)),
        sensitivity=np.zeros((size, m * features)),
        following=np.zeros((size, m * features)),
        row=np.zeros(features),
        now=scalars(samples=0.0, turn=0),
    )


@kernel
def descend(bank: Correctors, i: int, in_state: Array, in_action: Array, curvature: float) -> None:
    """A step for member i, given the cost's gradient along its own closed loop."""
    rate, count = bank.rates[i] / (2.0 * curvature), len(bank.features)
    add_rows(bank.coefficients[i], -rate, in_state, bank.sensitivity)
    for k in range(len(in_action)):
        step = -rate * dot(bank.inverse_curvature[k], in_action)
        add_scaled(bank.coefficients[i, k * count : (k + 1) * count], step, bank.whitened)


@kernel
def advance(bank: Correctors) -> None:
    """Moves the sensitivity on by a step, under the last features."""
    count = len(bank.features)
    for i in range(len(bank.following)):
        row = bank.following[i]
        for k in range(bank.push.shape[1]):
            part = row[k * count : (k + 1) * count]
            for j in range(count):
                part[j] = bank.push[i, k] * bank.whitened[j]
        add_rows(row, 1.0, bank.closed_loop[i], bank.sensitivity)
    for i in range(len(bank.following)):
        for j in range(bank.following.shape[1]):
            bank.sensitivity[i, j] = flushed(bank.following[i, j])


@kernel
def whiten(bank: Correctors, fade: float) -> None:
    """Takes the new features into their covariance, and solves covariance @ whitened = features."""
    now, root, row, count = bank.now[0], bank.root, bank.row, len(bank.features)
    forgetting = fade * (1.0 - 1.0 / WINDOW)
    now["samples"] = forgetting * now["samples"] + 1.0
    for j in range(count):
        energy = bank.features[j] ** 2
        if energy > 10.0 * bank.powers[j]:
            _wake(bank, j)
        bank.powers[j] = flushed(forgetting * bank.powers[j] + energy)
    assign(row, bank.features)
    _add_to_root(root, row, 0, math.sqrt(forgetting))
    # One feature's ridge is renewed in each step, so collinear features never make the covariance singular.
    turn = now["turn"] = (now["turn"] + 1) % count
    clear(row)
    row[turn] = math.sqrt(RIDGE * bank.powers[turn] * count / now["samples"])
    _add_to_root(root, row, turn, 1.0)

    assign(row, bank.features)
    for j in range(count):
        row[j] = row[j] / root[j, j] if bank.powers[j] > 0.0 else 0.0
        add_scaled(row[j + 1 :], -row[j], root[j, j + 1 :])
    # Features unlike those seen so far must not make a step longer than a typical one.
    scale = now["samples"] / max(1.0, now["samples"] * dot(row, row) / count)
    for j in range(count - 1, -1, -1):
        rest = dot(root[j, j + 1 :], bank.whitened[j + 1 :])
        bank.whitened[j] = (scale * row[j] - rest) / root[j, j] if bank.powers[j] > 0.0 else 0.0


@kernel
def _wake(bank: Correctors, j: int) -> None:
    """A feature far larger than ever before: what was learnt of it is void, and it needs a ridge at once."""
    bank.root[j, j] = math.sqrt(bank.root[j, j] ** 2 + bank.features[j] ** 2)
    for column in range(j, bank.coefficients.shape[1], len(bank.features)):
        for i in range(len(bank.coefficients)):
            bank.coefficients[i, column] = 0.0
        for i in range(len(bank.sensitivity)):
            bank.sensitivity[i, column] = 0.0


@kernel
def _add_to_root(root: Array, row: Array, first: int, fade: float) -> None:
    """Givens rotations: root' root becomes fade^2 root' root + row row'."""
    for j in range(first, len(row)):
        length = math.sqrt((fade * root[j, j]) ** 2 + row[j] ** 2)
        upper, lower = root[j, j:], row[j:]
        if length < 1e-120:
            clear(upper)
            continue
        cosine, sine = fade * root[j, j] / length, row[j] / length
        for k in range(len(upper)):
            faded = fade * upper[k]
            upper[k], lower[k] = flushed(cosine * faded + sine * lower[k]), cosine * lower[k] - sine * faded
