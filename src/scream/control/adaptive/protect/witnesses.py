"""Directions of the state that no disturbance moves. What happens along them shows which plants are possible.

They exist only where the whole state is measured, and E does not span it. Elsewhere any error of the model can
pass for a disturbance, and no plant is ever ruled out.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import assign, flushed
from scream._sparse import Sparse, row_dot, sparse
from scream._state import ByPrecision, Constant, ConstantIndices, Indices, Scalars, scalars
from scream.control.loop import Loop
from scream.control.sensing import PRESENT
from scream.models.model import Model
from scream.models.plant import Plant

FORGETTING = 0.99  # of the misfits, so that a plant that changes is soon judged anew
RULED_OUT = 100.0  # times the least misfit of any plant
ROUND_OFF = ByPrecision(1e-20, 1e-10)  # of the energy of what a residual is made from


class Witnesses(NamedTuple):
    residuals: Sparse  # (plant and direction, entry of `seen`)
    testable: ConstantIndices
    sizes: Constant  # the energy of a unit of each entry of `seen`
    rest: Constant  # the operating point's energy
    seen: Array  # x, the last x, and the last actions, newest first
    misfits: Array
    possible: Indices
    now: Scalars
    directions: int


def undisturbed(model: Model) -> Array:
    """Orthonormal in the states' natural units."""
    plant = model.plant
    if plant.C is not None:
        return np.zeros((0, len(plant.A)))
    return np.asarray(null_space(_unit_columns(model.scales[:, None] * plant.E).T, 1e-9).T * model.scales)


def witnesses(model: Model, plants: Sequence[Plant]) -> Witnesses:
    """The model is the first of `plants`."""
    own, (n, m), free = model.plant, model.plant.B.shape, undisturbed(model)
    testable = [_comparable(own, plant, free, model.scales) for plant in plants]
    slots = 1 + max(plant.delay for plant in plants)
    chosen = free
    if len(free):  # the few directions in which the plants differ most
        gaps = [own.B, *(plant.A - own.A for plant, fit in zip(plants, testable, strict=True) if fit)]
        scaled = [free @ gap / (np.linalg.norm(model.scales[:, None] * gap, axis=0).max() or 1.0) for gap in gaps]
        chosen = np.linalg.svd(np.hstack(scaled), full_matrices=False)[0].T[: m + 2] @ free
    rows = np.zeros((len(plants), len(chosen), 2 * n + slots * m if len(chosen) else 0))
    for row, plant, fit in zip(rows, plants, testable, strict=True):
        if fit:
            row[:, : 2 * n] = np.hstack([chosen, -chosen @ plant.A])
            row[:, 2 * n + plant.delay * m :][:, :m] = -chosen @ plant.B
    sizes = (rows**2).sum(axis=1).max(axis=0)
    return Witnesses(
        residuals=sparse(rows.reshape(len(plants) * len(chosen), rows.shape[2])),
        testable=np.array(testable, np.int64),
        sizes=sizes,
        rest=np.array([(model.scales * own.x_op) @ (model.scales * own.x_op)]),
        seen=np.zeros(len(sizes)),
        misfits=np.zeros(len(plants)),
        possible=np.ones(len(plants), np.int64),
        now=scalars(floor=0.0),
        directions=len(chosen),
    )


def _unit_columns(matrix: Array) -> Array:
    lengths = np.linalg.norm(matrix, axis=0)
    return np.asarray(matrix / np.where(lengths > 0, lengths, 1.0))


def _comparable(own: Plant, other: Plant, free: Array, scales: Array) -> bool:
    if not len(free) or other.C is not None or other.A.shape != own.A.shape:
        return False
    at_rest = np.array_equal(other.x_op, own.x_op) and np.array_equal(other.u_op, own.u_op)
    return at_rest and bool(abs(free / scales @ _unit_columns(scales[:, None] * other.E)).max() < 1e-12)


@kernel
def testify(court: Witnesses, loop: Loop) -> None:
    """Updates each plant's misfit, and whether it is still possible."""
    if court.directions == 0:
        return
    seen, n, m, point, now = court.seen, len(loop.reference), len(loop.action), loop.sensing.point, court.now[0]
    for j in range(len(seen) - 1, 2 * n + m - 1, -1):
        seen[j] = seen[j - m]
    assign(seen[2 * n : 2 * n + m], point[len(loop.B) :])
    assign(seen[n : 2 * n], seen)
    assign(seen[:n], point)
    if loop.now[0]["steps"] * m < len(seen) - 2 * n:  # actions from before the start may still be on their way
        return
    size = court.rest[0]
    for i in range(n):
        if loop.sensing.gaps[i] != PRESENT:
            return
    for j in range(len(seen)):
        size += court.sizes[j] * seen[j] ** 2
    now["floor"], least = flushed(FORGETTING * now["floor"] + ROUND_OFF * size), 0.0
    for j in range(len(court.misfits)):
        misfit = FORGETTING * court.misfits[j]
        for row in range(j * court.directions, (j + 1) * court.directions):
            misfit += row_dot(court.residuals, row, seen) ** 2
        court.misfits[j] = flushed(misfit)
        if court.testable[j] and (j == 0 or misfit < least):
            least = misfit
    for j in range(len(court.misfits)):
        court.possible[j] = court.misfits[j] <= RULED_OUT * least + now["floor"]
