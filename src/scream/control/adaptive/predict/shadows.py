"""What each member's offsets have done to a loop of its own: the price of its memory, exactly.

With e the effect of the offsets a on the state, a member's cost less LQR's is the sum of a'Sa + 2 (P w) . e.
"""

from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import add_scaled, clear, dot, flushed
from scream._sparse import Sparse, sparse
from scream._state import Constant, Scratch
from scream.models.model import Model


class Shadows(NamedTuple):
    """Members are columns, so that one pass over a matrix serves them all."""

    dynamics: Sparse  # [A B]
    feedback: Sparse  # -K
    curvature: Constant
    leverage: Constant  # P G
    effects: Array  # on z, and then on the action
    following: Scratch


def shadows(model: Model, count: int) -> Shadows:
    K, P = model.optimum
    matrices = sparse(np.hstack([model.A, model.B])), sparse(-K), model.curvature.copy(), P @ model.G
    return Shadows(*matrices, np.zeros((len(model.joint), count)), np.zeros((model.size, count)))


@kernel
def act(loops: Shadows, offsets: Array) -> None:
    """Sets the effects on the action. `offsets` is (input, member)."""
    size = len(loops.following)
    for k in range(len(offsets)):
        _combine(loops.effects[size + k], loops.feedback, k, loops.effects)
        add_scaled(loops.effects[size + k], 1.0, offsets[k])


@kernel
def advance(loops: Shadows, offsets: Array, innovation: Array, losses: Array) -> None:
    """Moves every loop on by a step, and adds each member's loss for the last `offsets`."""
    for i in range(len(loops.following)):
        _combine(loops.following[i], loops.dynamics, i, loops.effects)
    moved, effects = loops.following.ravel(), loops.effects.ravel()
    for j in range(len(moved)):
        effects[j] = flushed(moved[j])
    for i in range(len(loops.following)):
        add_scaled(losses, 2.0 * dot(loops.leverage[i], innovation), loops.effects[i])
    for k in range(len(offsets)):
        for other in range(len(offsets)):
            weight, first, second = loops.curvature[k, other], offsets[k], offsets[other]
            for j in range(len(losses)):
                losses[j] += weight * first[j] * second[j]


@kernel
def _combine(out: Array, matrix: Sparse, i: int, rows: Array) -> None:
    """out = matrix[i] @ rows. Taking four rows at a time saves most of the passes over `out`."""
    values, columns, start, stop = matrix.values, matrix.columns, matrix.starts[i], matrix.starts[i + 1]
    clear(out)
    for at in range(start, stop - 3, 4):
        p, q, r, s = rows[columns[at]], rows[columns[at + 1]], rows[columns[at + 2]], rows[columns[at + 3]]
        a, b, c, d = values[at], values[at + 1], values[at + 2], values[at + 3]
        for j in range(len(out)):
            out[j] += (a * p[j] + b * q[j]) + (c * r[j] + d * s[j])
    for at in range(stop - (stop - start) % 4, stop):
        add_scaled(out, values[at], rows[columns[at]])
