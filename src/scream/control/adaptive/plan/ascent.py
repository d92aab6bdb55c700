"""The solver's problem by Hildreth's method, for boards: sweeps of coordinate ascent on the dual, of equal cost.

The multipliers move on with the plan, so the work of earlier steps is kept. A sweep runs forward in time, as the rows'
effects do. Rows that bind apart from each other are then solved in one, and momentum speeds up long runs of them.
"""

from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import dot, flushed
from scream._state import Constant, Scratch
from scream.control.adaptive.plan.solver import OUT_OF_ITERATIONS, SETTLED, SOLVED, UNNEEDED, Solver

MOMENTUM = 0.5  # with much more, a plan that is cut short overshoots


class Ascent(NamedTuple):
    couplings: Constant  # the scaled rows' Gram matrix, negated, without its diagonal
    to_v: Constant  # from the multipliers to the first step of v
    shares: Constant  # of its excess that a row takes up: 1 if it is hard, and 0 if nothing moves it
    carried: Constant  # from a multiplier to the one that it becomes a step later
    multipliers: Array
    before: Scratch
    sweeps: int


def ascent(qp: Solver, sweeps: int) -> Ascent:
    """With no sweeps it is absent."""
    rows = len(qp.scales) * (sweeps > 0)
    scales, M = qp.scales[:rows], (qp.scales[:, None] * qp.rows)[:rows]
    later = scales[np.arange(rows) + qp.quantities * (np.arange(rows) + qp.quantities < qp.moving)]
    return Ascent(
        couplings=np.diag(np.diag(M @ M.T)) - M @ M.T,
        to_v=np.ascontiguousarray(-M.T[: qp.inputs]),
        shares=(scales > 0) / (1 + qp.softness[:rows]),
        carried=np.divide(scales, later, out=np.zeros(rows), where=later > 0),
        multipliers=np.zeros(rows),
        before=np.zeros(rows),
        sweeps=sweeps,
    )


@kernel
def ascend(state: Ascent, qp: Solver) -> None:
    """Sets the first step of `v`, and the status."""
    multipliers, before, worst, moved = state.multipliers, state.before, 0.0, 0.0
    for row in range(len(multipliers)):
        scale, later = qp.scales[row], row + qp.quantities if row + qp.quantities < qp.moving else row
        before[row] = multipliers[row] = flushed(state.carried[row] * multipliers[later])
        if scale > 0.0:
            qp.lowest[row], qp.highest[row] = scale * qp.lowest[row], scale * qp.highest[row]
            worst = max(worst, qp.lowest[row], -qp.highest[row])
    if worst == 0.0:
        multipliers[:], qp.v[: qp.inputs], qp.now[0]["status"] = 0.0, 0.0, UNNEEDED
        return
    for _ in range(state.sweeps):
        for row in range(len(multipliers)):
            pushed = multipliers[row] + MOMENTUM * (multipliers[row] - before[row])
            before[row], multipliers[row] = multipliers[row], pushed if pushed * multipliers[row] > 0.0 else 0.0
        for row in range(len(multipliers)):
            value = dot(state.couplings[row], multipliers)
            multipliers[row] = state.shares[row] * (value - min(max(value, qp.lowest[row]), qp.highest[row]))
    for row in range(len(multipliers)):
        moved = max(moved, abs(multipliers[row] - before[row]))
    for k in range(qp.inputs):
        qp.v[k] = dot(state.to_v[k], multipliers)
    qp.now[0]["status"] = SOLVED if moved <= SETTLED * worst else OUT_OF_ITERATIONS
