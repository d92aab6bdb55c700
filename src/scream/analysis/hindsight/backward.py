"""The cheapest run of a plant that changes: the Riccati recursion, step by step. No one gain need hold such a plant."""

import numpy as np

from scream import _checks
from scream.analysis.hindsight.replay import Replay
from scream.analysis.hindsight.solving import least_of
from scream.simulation.runs import Simulation


def cheapest(run: Replay) -> Simulation:
    """The cost to go is a quadratic form in [z; 1], and a step's cost is one in [z; 1; u]."""
    books, one, (n, m), steps = run.books, run.size, run.books.plant.B.shape, len(run.d)
    _checks.affordable("the comparator", steps * m * (one + 1), "Use a shorter record")
    axes, weights = np.eye(one + 1 + m), run.weights()
    points = np.vstack([axes[:n], axes[-m:], *[axes[-m:] - axes[one - m : one]] * run.moving])
    moves = np.pad(np.insert(run.dynamics, one, 0.0, axis=2), ((0, 0), (0, 1), (0, 0)))
    moves[:, one, one] = 1.0
    value, laws = np.zeros((one + 1, one + 1)), np.empty((steps, m, one + 1))
    for t in reversed(range(steps)):
        move = moves[run.plant_at[t]]
        move[:n, one], points[:n, one] = run.w[t], -books.targets[t]
        form = points.T @ weights[books.cost_at[t]] @ points + move.T @ value @ move
        if "price" in books.signals:
            form[one, -m:] += books.signals["price"][t] / 2
            form[-m:, one] += books.signals["price"][t] / 2
        law = least_of(form, one + 1)
        value, laws[t] = law.T @ form @ law, law[-m:]
        value = (value + value.T) / 2  # an unstable plant would blow up the rest
    return run.following(-laws[:, :, :one], laws[:, :, one])
