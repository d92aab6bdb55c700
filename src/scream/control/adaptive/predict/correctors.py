"""Pool members that add a linear correction to a forecaster, by recursive least squares on the late labels.

They supply what forecasters of single channels cannot: costs other than the nominal one, measured signals, and one
channel that foretells another.
"""

import math
from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import TINY, assign, clear, dot, flushed
from scream._state import Constant, Scalars, Scratch, scalars

WINDOWS = (20, 200)  # in steps for each feature: one follows a cost that changes, and one is accurate
RIDGE = 1e-4  # of each feature's own variance: it bounds the condition number, and biases by little
UNHEARD_OF = 1e3  # times the energy that a feature had when it was learnt: beyond that the fit is an extrapolation


class Correctors(NamedTuple):
    forgetting: Constant
    features: Array  # a ring, with a row for each step whose label is pending; they start with the base offset
    powers: Array  # (member, feature)
    samples: Array
    roots: Array  # (member, feature, feature or input): the triangle of a QR factorisation, beside the rotated labels
    coefficients: Array  # (member, input, feature)
    row: Scratch
    now: Scalars


def correctors(inputs: int, features: int, wait: int) -> Correctors:
    return Correctors(
        forgetting=1 - 1 / (features * np.array(WINDOWS)),
        features=np.zeros((wait, features)),
        powers=np.zeros((len(WINDOWS), features)),
        samples=np.zeros(len(WINDOWS)),
        roots=np.zeros((len(WINDOWS), features, features + inputs)),
        coefficients=np.zeros((len(WINDOWS), inputs, features)),
        row=np.zeros(features + inputs),
        now=scalars(turn=0),
    )


@kernel
def teach(bank: Correctors, features: Array, label: Array) -> None:
    """Takes in the features that belong to `label`."""
    row, count = bank.row, len(features)
    turn = bank.now[0]["turn"] = (bank.now[0]["turn"] + 1) % count
    for i in range(len(bank.roots)):
        root, powers, kept = bank.roots[i], bank.powers[i], bank.forgetting[i]
        bank.samples[i] = kept * bank.samples[i] + 1.0
        for j in range(count):
            if features[j] ** 2 > powers[j]:  # it cannot wait for its turn, so it is shrunk on the diagonal alone
                root[j, j] = math.sqrt(root[j, j] ** 2 + features[j] ** 2)
            powers[j] = flushed(kept * powers[j] + features[j] ** 2)
        # One feature's ridge is renewed in each step, so collinear features never make the triangle singular.
        clear(row)
        row[turn] = math.sqrt(RIDGE * powers[turn] * count / bank.samples[i])
        _rotate_in(root, row, turn, 1.0)
        assign(row[:count], features)
        for k in range(len(label)):
            row[count + k] = label[k] - features[k]
        _rotate_in(root, row, 0, math.sqrt(kept))
        for k in range(len(label)):
            solved = bank.coefficients[i, k]
            for j in range(count - 1, -1, -1):
                rest = root[j, count + k] - dot(solved[j + 1 :], root[j, j + 1 :])
                solved[j] = flushed(rest / root[j, j]) if powers[j] > 0.0 and root[j, j] > 0.0 else 0.0


@kernel
def correction(bank: Correctors, i: int, k: int, features: Array) -> float:
    """Member i's term for input k. A feature far larger than those that it was learnt on counts for nothing."""
    total, coefficients, scale = 0.0, bank.coefficients[i, k], bank.samples[i] / UNHEARD_OF
    for j in range(len(features)):
        total += coefficients[j] * features[j] if scale * features[j] ** 2 <= bank.powers[i, j] else 0.0
    return total


@kernel
def _rotate_in(root: Array, row: Array, first: int, fade: float) -> None:
    """Givens rotations: root' root becomes fade^2 root' root + row row'."""
    for j in range(first, len(root)):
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
