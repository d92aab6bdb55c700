"""A comparator's run: u = -K z + offsets that are known in advance, in the loop and the account of `simulate`."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array
from scream._compile import bind, kernel
from scream._linalg import assign, dot
from scream.models.costs import Cost, move_weights
from scream.models.model import Model
from scream.models.plant import Plant
from scream.simulation.account import Account
from scream.simulation.closed_loop import ClosedLoop, diverged
from scream.simulation.runs import Simulation, charged_run
from scream.simulation.world import World, advance, measure


class Replay:
    """It starts from rest, and sees the whole state. `cost` is what `books` were made from."""

    def __init__(self, books: Account, cost: Cost | Sequence[Cost], disturbance: Array, K: ArrayLike | None) -> None:
        plant, m = books.plant, len(books.plant.u_op)
        if len(plant.A) != len(books.model.A):
            raise ValueError(
                "the run's plant has states that its cost does not cover; simulate the comparator yourself"
            )
        self.books, self.cost, self.d = books, cost, disturbance
        # The state holds the last action if any of the costs charges for moves.
        nominal = next((each for each in books.costs if move_weights(each, m).any()), books.costs[0])
        self.model = Model(Plant(plant.A, plant.B, plant.E, delay=plant.delay), nominal, K)
        _checks.affordable("the comparator", len(disturbance) * (self.model.size + 1) * m, "Use a shorter record")
        self.feedforward = books.targets[: len(disturbance)] @ self.model.steady_offsets(self.model.K)[0].T

    def under(self, offsets: Array) -> Simulation:
        world, K = ClosedLoop(self.books, self.d).world, np.array(self.model.K, order="C")
        arguments = K, offsets + self.feedforward, np.zeros(self.model.size)
        if (done := bind(_follow, world, *arguments)(*arguments)) < len(self.d):
            raise diverged(done)
        return charged_run(self.books, world.states, world.actions, world.x + world.x_op, self.d, self.cost)


@kernel
def _follow(world: World, K: Array, offsets: Array, z: Array) -> int:
    """z is the state, then the last actions, oldest first. Returns the number of steps taken."""
    n, m = len(world.x), len(K)
    for t in range(len(offsets)):
        if not measure(world, t):
            return t
        assign(z[:n], world.x)
        for k in range(m):
            world.actions[t, k] = world.u_op[k] + offsets[t, k] - dot(K[k], z)
        for i in range(n, len(z)):
            z[i] = z[i + m] if i + m < len(z) else world.actions[t, (i - n) % m] - world.u_op[(i - n) % m]
        advance(world, t)
    return len(offsets)
