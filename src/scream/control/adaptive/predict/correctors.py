"""Pool members that add a linear correction to a forecaster, by regression on the late labels.

They supply what forecasters of single channels cannot: costs other than the nominal one, measured signals, and one
channel that foretells another. All share one set of features, whitened so that the step sizes are pure numbers.
"""

import math
from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import TINY, add_scaled, assign, clear, dot, flushed
from scream._state import Constant, Scalars, Scratch, scalars

RATES = (0.01, 0.06, 0.4)
WINDOW = 500.0  # of the features' covariance
RIDGE = 1e-3  # relative to each feature's own variance


class Correctors(NamedTuple):
    rates: Constant
    features: Array  # a ring, with a row for each step whose label is pending; they start with the base offset
    powers: Array
    root: Array  # upper triangular, with root' root the covariance
    coefficients: Array  # (member, input, feature)
    whitened: Scratch
    row: Scratch
    now: Scalars


def correctors(inputs: int, features: int, wait: int) -> Correctors:
    return Correctors(
        rates=np.array(RATES) / features,
        features=np.zeros((wait, features)),
        powers=np.zeros(features),
        root=np.zeros((features, features)),
        coefficients=np.zeros((len(RATES), inputs, features)),
        whitened=np.zeros(features),
        row=np.zeros(features),
        now=scalars(samples=0.0, turn=0),
    )


@kernel
def teach(bank: Correctors, features: Array, label: Array, fade: float) -> None:
    """A Newton-like step for each member, on the features that belong to `label`."""
    _whiten(bank, features, fade)
    for i in range(len(bank.rates)):
        for k in range(len(label)):
            error = label[k] - features[k] - dot(features, bank.coefficients[i, k])
            add_scaled(bank.coefficients[i, k], bank.rates[i] * error, bank.whitened)


@kernel
def correction(bank: Correctors, i: int, k: int, features: Array) -> float:
    """Member i's term for input k. A feature far larger than those that it was learnt on counts for nothing."""
    total, coefficients, scale = 0.0, bank.coefficients[i, k], bank.now[0]["samples"] * 1e-3
    for j in range(len(features)):
        total += coefficients[j] * features[j] if scale * features[j] ** 2 <= bank.powers[j] else 0.0
    return total


@kernel
def _whiten(bank: Correctors, features: Array, fade: float) -> None:
    """Takes the features into their covariance, and solves covariance @ whitened = features."""
    now, root, row, count = bank.now[0], bank.root, bank.row, len(features)
    forgetting = fade * (1.0 - 1.0 / WINDOW)
    now["samples"] = forgetting * now["samples"] + 1.0
    for j in range(count):
        energy = features[j] ** 2
        if energy > 10.0 * bank.powers[j]:
            _wake(bank, j, energy)
        bank.powers[j] = flushed(forgetting * bank.powers[j] + energy)
    assign(row, features)
    _add_to_root(root, row, 0, math.sqrt(forgetting))
    # One feature's ridge is renewed in each step, so collinear features never make the covariance singular.
    turn = now["turn"] = (now["turn"] + 1) % count
    clear(row)
    row[turn] = math.sqrt(RIDGE * bank.powers[turn] * count / now["samples"])
    _add_to_root(root, row, turn, 1.0)

    assign(row, features)
    for j in range(count):
        row[j] = row[j] / root[j, j] if bank.powers[j] > 0.0 and root[j, j] > 0.0 else 0.0
        add_scaled(row[j + 1 :], -row[j], root[j, j + 1 :])
    # Features unlike those seen so far must not make a step longer than a typical one.
    scale = now["samples"] / max(1.0, now["samples"] * dot(row, row) / count)
    for j in range(count - 1, -1, -1):
        rest = dot(root[j, j + 1 :], bank.whitened[j + 1 :])
        bank.whitened[j] = (scale * row[j] - rest) / root[j, j] if bank.powers[j] > 0.0 and root[j, j] > 0.0 else 0.0


@kernel
def _wake(bank: Correctors, j: int, energy: float) -> None:
    """A feature far larger than ever before: what was learnt of it is void, and it needs a ridge at once."""
    bank.root[j, j] = math.sqrt(bank.root[j, j] ** 2 + energy)
    for i in range(len(bank.coefficients)):
        for k in range(bank.coefficients.shape[1]):
            bank.coefficients[i, k, j] = 0.0


@kernel
def _add_to_root(root: Array, row: Array, first: int, fade: float) -> None:
    """Givens rotations: root' root becomes fade^2 root' root + row row'."""
    for j in range(first, len(row)):
        square = (fade * root[j, j]) ** 2 + row[j] ** 2
        upper, lower = root[j, j:], row[j:]
        if square < TINY:
            clear(upper)
            continue
        shrink = 1.0 / math.sqrt(square)
        cosine, sine = fade * root[j, j] * shrink, row[j] * shrink
        for k in range(len(upper)):
            faded = fade * upper[k]
            upper[k], lower[k] = flushed(cosine * faded + sine * lower[k]), cosine * lower[k] - sine * faded
