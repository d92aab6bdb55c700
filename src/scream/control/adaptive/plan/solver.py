"""The shortest v with lowest <= M v <= highest: a dual active-set method, after Arnstrom, Bemporad and Axehill.

Every row has unit length and a softness, the inverse of its price for a squared excess. A hard row is only very
stiff. So the dual is strictly convex, and dependent or contradictory rows need no special case.

M is block triangular: row (k, r) is the effect of v_0 .. v_k on quantity r of stage k.
"""

import math
from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import add_scaled, clear, dot
from scream._state import ByPrecision, Constant, ConstantIndices, Indices, Scalars, Scratch, ScratchIndices, scalars

UNNEEDED, SOLVED, OUT_OF_ITERATIONS, OUT_OF_ROOM = range(4)
STATUSES = ("no limit binds", "solved", "out of iterations", "out of room")
STIFF = ByPrecision(1e-11, 2e-6)  # the softness of a hard row: above the round-off of a pivot
TOLERANCE = ByPrecision(1e-9, 1e-5)  # of the largest excess at v = 0: above what STIFF leaves of a hard row's
SETTLED = 1e-2  # the same for the last move of a solver of fixed cost. It decides only what `health` says
MOST_SOFT_ROWS = 96  # that bind at once: four quantities over the usual horizon. The factor grows with the square


class Solver(NamedTuple):
    """Row k * quantities + r is quantity r of stage k. The working set holds the rows that are taken to bind."""

    rows: Constant  # M, before scaling
    widths: ConstantIndices  # of the part of each that is not zero
    scales: Constant  # the inverse of each row's length, or 0 if nothing moves it
    softness: Constant
    lowest: Scratch  # before scaling, as is the next
    highest: Scratch
    working: Indices
    multipliers: Array  # above 0 at an upper limit, below at a lower one
    sides: Array  # 1 or -1
    member: ScratchIndices  # whether each row is in the working set
    factor: Scratch  # L of the working rows' Gram matrix L D L', below its diagonal
    pivots: Scratch
    aimed: Scratch  # the multipliers that would make every working row tight
    v: Scratch
    now: Scalars
    inputs: int
    quantities: int
    moving: int  # the rows of the stages that are single steps
    most_iterations: int


def solver(M: Array, prices: Array, fine: int) -> Solver:
    """`M` is (stage, quantity, entry of v), and `prices` (stage, quantity), with infinity for a hard row.

    The first `fine` stages are single steps.
    """
    stages, quantities, variables = M.shape
    lengths = np.linalg.norm(M, axis=2)
    moved = (lengths > 1e-9 * lengths.max(axis=0, initial=0)) & (lengths**2 * np.minimum(prices, 1e100) > 1e-12)
    scales = np.where(moved, 1 / np.where(moved, lengths, 1.0), 0.0)
    room = variables + 1 + min(int(np.isfinite(prices).sum()), MOST_SOFT_ROWS) if quantities else 0
    return Solver(
        rows=np.ascontiguousarray(M.reshape(stages * quantities, variables)),
        widths=np.repeat(np.arange(1, stages + 1, dtype=np.int64), quantities) * (variables // max(stages, 1)),
        scales=scales.ravel(),
        softness=(scales**2 / prices).ravel(),
        lowest=np.zeros(scales.size),
        highest=np.zeros(scales.size),
        working=np.zeros(room, np.int64),
        multipliers=np.zeros(room),
        sides=np.zeros(room),
        member=np.zeros(scales.size, np.int64),
        factor=np.zeros((room, room)),
        pivots=np.zeros(room),
        aimed=np.zeros(room),
        v=np.zeros(variables),
        now=scalars(size=0, status=UNNEEDED, iterations=0),
        inputs=variables // max(stages, 1),
        quantities=quantities,
        moving=fine * quantities,
        most_iterations=4 * room,
    )


@kernel
def solve(qp: Solver) -> None:
    """Sets `v` and the status. It starts from the last solution, moved on by a step."""
    now = qp.now[0]
    clear(qp.v)
    qp.member[:] = 0
    now["status"], now["iterations"] = UNNEEDED, 0
    _, worst = _worst(qp)
    if worst == 0.0:
        now["size"] = 0
        return
    _warm_start(qp)
    now["status"] = OUT_OF_ITERATIONS
    for _ in range(qp.most_iterations):
        now["iterations"] += 1
        if not _step_toward_tight(qp):
            continue
        _recover(qp)
        row, excess = _worst(qp)
        if abs(excess) <= TOLERANCE * abs(worst):
            now["status"] = SOLVED
            return
        if now["size"] == len(qp.working):
            now["status"] = OUT_OF_ROOM
            return
        _add(qp, row, math.copysign(1.0, excess), 0.0)
    _recover(qp)


@kernel
def _row(qp: Solver, row: int) -> Array:
    return qp.rows[row, : qp.widths[row]]


@kernel
def _worst(qp: Solver) -> tuple[int, float]:
    """The row outside the working set that is furthest past a limit, and by how much; below 0 for a lower limit."""
    found, largest, row = 0, 0.0, 0
    for stop in range(qp.inputs, len(qp.v) + 1, qp.inputs):
        for _ in range(qp.quantities):
            if qp.member[row] == 0 and (qp.lowest[row] > -math.inf or qp.highest[row] < math.inf):
                value = dot(qp.rows[row, :stop], qp.v) if qp.now[0]["size"] > 0 else 0.0
                excess = qp.scales[row] * (value - min(max(value, qp.lowest[row]), qp.highest[row]))
                if abs(excess) > abs(largest):
                    found, largest = row, excess
            row += 1
    return found, largest


@kernel
def _warm_start(qp: Solver) -> None:
    before, qp.now[0]["size"] = qp.now[0]["size"], 0
    for i in range(min(before, len(qp.working))):
        row, side = qp.working[i] - (qp.quantities if qp.working[i] < qp.moving else 0), qp.sides[i]
        if 0 <= row < len(qp.scales) and qp.scales[row] > 0.0 and abs(_limit(qp, row, side)) < math.inf:
            _add(qp, row, side, qp.multipliers[i])


@kernel
def _limit(qp: Solver, row: int, side: float) -> float:
    return float(qp.highest[row] if side > 0.0 else qp.lowest[row])


@kernel
def _add(qp: Solver, row: int, side: float, multiplier: float) -> None:
    size, new = qp.now[0]["size"], _row(qp, row)
    below, pivot = qp.factor[size, :size], 1.0 + qp.softness[row] + STIFF
    for i in range(size):
        other = _row(qp, qp.working[i])
        gram = dot(new[: len(other)], other) * qp.scales[row] * qp.scales[qp.working[i]]
        below[i] = gram - dot(qp.factor[i, :i], below)
    for i in range(size):
        pivot -= below[i] * below[i] / qp.pivots[i]
        below[i] /= qp.pivots[i]
    qp.pivots[size] = max(pivot, qp.softness[row] + STIFF)
    qp.working[size], qp.sides[size], qp.multipliers[size], qp.member[row] = row, side, multiplier, 1
    qp.now[0]["size"] += 1


@kernel
def _remove(qp: Solver, gone: int) -> None:
    """Closes the gap in the factor. The rows after it take a rank-one update (Gill, Golub, Murray and Saunders)."""
    size = qp.now[0]["size"] = qp.now[0]["size"] - 1
    column, weight, qp.member[qp.working[gone]] = qp.aimed, qp.pivots[gone], 0
    for i in range(gone, size):
        column[i] = qp.factor[i + 1, gone]
        for j in range(i):
            qp.factor[i, j] = qp.factor[i + 1, j + (j >= gone)]
        qp.working[i], qp.sides[i] = qp.working[i + 1], qp.sides[i + 1]
        qp.multipliers[i], qp.pivots[i] = qp.multipliers[i + 1], qp.pivots[i + 1]
    for j in range(gone, size):
        pivot = qp.pivots[j] + weight * column[j] ** 2
        gain, weight, qp.pivots[j] = weight * column[j] / pivot, weight * qp.pivots[j] / pivot, pivot
        for i in range(j + 1, size):
            column[i] -= column[j] * qp.factor[i, j]
            qp.factor[i, j] += gain * column[i]


@kernel
def _step_toward_tight(qp: Solver) -> bool:
    """Moves the multipliers until all working rows are tight (True), or until one reaches 0 and leaves (False)."""
    size, aimed = qp.now[0]["size"], qp.aimed
    for i in range(size):
        row = qp.working[i]
        aimed[i] = -qp.scales[row] * _limit(qp, row, qp.sides[i]) - dot(qp.factor[i, :i], aimed)
    for i in range(size):
        aimed[i] /= qp.pivots[i]
    for i in range(size - 1, 0, -1):
        add_scaled(aimed[:i], -aimed[i], qp.factor[i])
    length, blocking = 1.0, -1
    for i in range(size):
        if aimed[i] * qp.sides[i] < 0.0:
            reach = max(qp.multipliers[i] * qp.sides[i], 0.0)
            if blocking < 0 or reach < length * (reach + abs(aimed[i])):
                length, blocking = reach / (reach + abs(aimed[i])), i
    for i in range(size):
        qp.multipliers[i] = aimed[i] if blocking < 0 else qp.multipliers[i] + length * (aimed[i] - qp.multipliers[i])
    if blocking >= 0:
        _remove(qp, blocking)
    return blocking < 0


@kernel
def _recover(qp: Solver) -> None:
    clear(qp.v)
    for i in range(qp.now[0]["size"]):
        row = _row(qp, qp.working[i])
        add_scaled(qp.v[: len(row)], -qp.multipliers[i] * qp.scales[qp.working[i]], row)
