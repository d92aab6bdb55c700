"""A comparator's run: u = -K z + offsets that are known in advance, in the loop and the account of `simulate`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array
from scream._compile import bind, kernel
from scream._linalg import assign, dot
from scream.models.costs import Cost, QuadraticCost, move_weights
from scream.models.model import Model
from scream.models.nonlinear import model_of
from scream.models.plant import Plant, check_plant
from scream.simulation.account import Account
from scream.simulation.closed_loop import ClosedLoop, diverged
from scream.simulation.runs import Simulation, charged_run
from scream.simulation.varying import felt, stages
from scream.simulation.world import World, advance, measure


class Replay:
    """It starts from rest, and sees the whole state. `cost` is what `books` were made from.

    z is the state, then the last actions, oldest first. At step t, z' = dynamics[plant_at[t]] @ [z; u] + [w_t; 0].
    """

    def __init__(self, books: Account, cost: Cost | Sequence[Cost], disturbance: Array, K: ArrayLike | None) -> None:
        check_plant(books.plant)
        plant, (n, m) = books.plant, books.plant.B.shape
        if n != len(books.model.A):
            raise ValueError(
                "the run's plant has states that its cost does not cover; simulate the comparator yourself"
            )
        self.books, self.cost, self.d, self.w = books, cost, disturbance, felt(plant, disturbance)
        # The state holds the last action if any of the costs charges for moves.
        nominal = next((each for each in books.costs if move_weights(each, m).any()), books.costs[0])
        model = Model(Plant(plant.A, plant.B, plant.E, delay=plant.delay), nominal, K)
        plants, self.plant_at = stages(plant, len(disturbance))
        self.moving = bool(model.nominal.moves.any())
        self.size = size = max(model.size, n + m * max(each.delay for each in plants))
        entries = (len(disturbance) * m + len(plants) * size) * (size + 1)
        _checks.affordable("the comparator", entries, "Use a shorter record")
        self.K = np.hstack([model.K[:, :n], np.zeros((m, size - model.size)), model.K[:, n:]])
        self.feedforward = books.targets[: len(disturbance)] @ model.steady_offsets(model.K)[0].T
        self.dynamics = np.tile(np.eye(size, size + m, k=m), (len(plants), 1, 1))
        for rows, each in zip(self.dynamics, plants, strict=True):
            rows[:n], acting = 0.0, size - each.delay * m
            rows[:n, :n], rows[:n, acting : acting + m] = each.A, each.B

    def under(self, offsets: Array) -> Simulation:
        return self.following(self.K[None], offsets + self.feedforward)

    def following(self, gains: Array, offsets: Array) -> Simulation:
        """The run of u_t = offsets[t] - gains[t] z_t. The last gain holds."""
        world = ClosedLoop(self.books, self.d).world
        arguments = np.array(gains, order="C"), np.array(offsets, order="C"), np.zeros(self.size)
        if (done := bind(_follow, world, model_of(self.books.plant), *arguments)(*arguments)) < len(self.d):
            raise diverged(done)
        return charged_run(self.books, world.states, world.actions, world.x + world.x_op, self.d, self.cost)

    def weights(self) -> Array:
        """Of each distinct cost: on x and u, and on the move if moves cost."""
        return np.array([self._weights(each) for each in self.books.costs])

    def _weights(self, cost: Cost) -> Array:
        if not isinstance(cost, QuadraticCost):
            raise TypeError(
                "comparators in hindsight need a QuadraticCost; for another cost, pass control_regret a policy"
            )
        if "price" in self.books.signals:
            try:
                _checks.semidefinite("R + moves", cost.R + cost.moves, definite=True)
            except ValueError:
                raise ValueError(
                    "with a price and no limits, an action that costs nothing else earns without end; make R or "
                    "moves positive definite"
                ) from None
        m = len(cost.R) * self.moving
        weights = np.pad(cost.joint, (0, m))
        weights[len(cost.joint) :, len(cost.joint) :] = cost.moves[:m, :m]
        return weights


@kernel
def _follow(world: World, model: Any, gains: Array, offsets: Array, z: Array) -> int:
    """Returns the number of steps taken."""
    n, m = len(world.x), offsets.shape[1]
    for t in range(len(offsets)):
        if not measure(world, model, t):
            return t
        assign(z[:n], world.x)
        for k in range(m):
            world.actions[t, k] = world.u_op[k] + offsets[t, k] - dot(gains[min(t, len(gains) - 1), k], z)
        for i in range(n, len(z)):
            z[i] = z[i + m] if i + m < len(z) else world.actions[t, (i - n) % m] - world.u_op[(i - n) % m]
        advance(world, model, t)
    return len(offsets)
