"""The solver's problem by Douglas-Rachford splitting, at a fixed cost, for plans that have rate limits alone.

Those bind in long runs, which coordinate ascent is slow to settle. Here the rows y = M v alternate between the limits
and what a short v can do, and the second step settles a whole run at once. The iterate moves on with the plan.
"""

import math
from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import dot
from scream._state import Constant, Scratch
from scream.control.adaptive.plan.solver import OUT_OF_ITERATIONS, SETTLED, SOLVED, UNNEEDED, Solver

FIRMNESS = 5.0  # times the weight that converges fastest: a plan that is cut short then errs toward its limits


class Splitting(NamedTuple):
    to_rows: Constant  # from rows that are aimed at, to those of the v that weighs its own length against the miss
    to_v: Constant  # the first step of that v
    iterate: Array  # y plus the multipliers; between steps, measured from a limit
    aimed: Scratch
    iterations: int


def splitting(qp: Solver, iterations: int) -> Splitting:
    """With no iterations it is absent."""
    rows = len(qp.scales) * (iterations > 0)
    M = (qp.scales[:, None] * qp.rows)[:rows, : len(qp.v) * (rows > 0)]
    spectrum = np.linalg.svd(M, compute_uv=False) if M.any() else np.ones(1)
    weight = FIRMNESS / (spectrum[0] * max(spectrum[-1], 0.03 * spectrum[0]))
    to_v = np.linalg.solve(np.eye(M.shape[1]) / weight + M.T @ M, M.T)
    return Splitting(M @ to_v, to_v[: qp.inputs].copy(), np.zeros(rows), np.zeros(rows), iterations)


@kernel
def split(state: Splitting, qp: Solver) -> None:
    """Sets the first step of `v`, and the status."""
    iterate, aimed, worst, moved = state.iterate, state.aimed, 0.0, 0.0
    for row in range(len(iterate)):
        scale, kept = qp.scales[row], iterate[row + qp.quantities if row + qp.quantities < qp.moving else row]
        iterate[row] = scale * (kept + _anchor(qp, row)) if qp.now[0]["status"] != UNNEEDED else 0.0
        if scale > 0.0:
            qp.lowest[row], qp.highest[row] = scale * qp.lowest[row], scale * qp.highest[row]
            worst = max(worst, qp.lowest[row], -qp.highest[row])
        else:
            qp.lowest[row] = qp.highest[row] = 0.0
    if worst == 0.0:
        qp.v[: qp.inputs], qp.now[0]["status"] = 0.0, UNNEEDED
        return
    for _ in range(state.iterations):
        moved = 0.0
        for row in range(len(iterate)):
            aimed[row] = 2.0 * _limited(state, qp, row) - iterate[row]
        for row in range(len(iterate)):
            move = dot(state.to_rows[row], aimed) - 0.5 * (aimed[row] + iterate[row])
            iterate[row], moved = iterate[row] + move, moved + move * move
    for row in range(len(iterate)):
        aimed[row] = 2.0 * _limited(state, qp, row) - iterate[row]
        iterate[row] = (iterate[row] - _anchor(qp, row)) / qp.scales[row] if qp.scales[row] > 0.0 else 0.0
    for k in range(qp.inputs):
        qp.v[k] = dot(state.to_v[k], aimed)
    qp.now[0]["status"] = SOLVED if moved <= (SETTLED * worst) ** 2 else OUT_OF_ITERATIONS


@kernel
def _anchor(qp: Solver, row: int) -> float:
    """Rows are measured from the ideal course, which changes from step to step. A limit stays where it is."""
    lowest, highest = qp.lowest[row], qp.highest[row]
    return float(lowest if lowest > -math.inf else highest if highest < math.inf else 0.0)


@kernel
def _limited(state: Splitting, qp: Solver, row: int) -> float:
    return float(min(max(state.iterate[row], qp.lowest[row]), qp.highest[row]))
