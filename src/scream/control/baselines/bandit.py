"""A disturbance-action policy that is learnt from the value of each step's cost alone."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array
from scream._compile import kernel
from scream._linalg import add_scaled, assign, clear
from scream._state import Scratch
from scream.control.loop import FINE, NEWS, Loop, law
from scream.control.paper.gradient import GradientController
from scream.learning import descents
from scream.learning.descents import Descents
from scream.learning.sampling import Generator, draw_direction, generator
from scream.models.costs import Cost
from scream.models.limits import limited
from scream.models.plant import Plant


class Perturbed(NamedTuple):
    """The three rings have a row for each step of the memory, and step t has row t modulo that."""

    pool: Descents
    source: Generator
    history: Array
    directions: Array
    estimates: Array  # of the gradient, until they are due
    gradient: Scratch
    exploration: float


@kernel
def _respond(loop: Loop, policy: Perturbed) -> int:
    t, memory, status = loop.now[0]["steps"], len(policy.history), FINE
    if t > 0:
        estimate = policy.estimates[(t - 1) % memory]
        clear(estimate)
        for i in range(memory):
            add_scaled(estimate, len(estimate) / policy.exploration * loop.queries.values[0], policy.directions[i])
        assign(policy.gradient, policy.estimates[t % memory])  # the oldest, so that M does not depend on the others
        if descents.learn(policy.pool, policy.gradient):
            status = NEWS
    assign(policy.history[t % memory], loop.sensing.d)
    direction, at = policy.directions[t % memory], 0
    draw_direction(policy.source, direction, False)
    clear(loop.offset)
    for lag in range(memory):
        past = policy.history[(t + memory - lag) % memory]
        for k in range(len(loop.offset)):
            for c in range(len(past)):
                loop.offset[k] += (policy.pool.decision[at] + policy.exploration * direction[at]) * past[c]
                at += 1
    _ask_the_cost(loop)
    return status


@kernel
def _ask_the_cost(loop: Loop) -> None:
    point, n, m = loop.queries.points[0], len(loop.reference), len(loop.action)
    for i in range(n):
        point[i] = loop.sensing.point[i] - loop.reference[i]
    for k in range(m):
        point[n + k] = limited(loop.actuator, k, law(loop, k) + loop.offset[k], loop.action[k]) - loop.actuator.rest[k]
    assign(point[n + m :], loop.sensing.point[len(loop.B) - len(loop.queries.moves) :])


class BanditGPC(GradientController):
    """The bandit perturbation controller of Gradu, Hallman and Hazan, *Non-Stochastic Control with Bandit Feedback*.

    Each step plays M + `exploration` * (a random unit direction) on the last `memory` disturbances d, and learns only
    what that step cost. The cost times the sum of the last `memory` directions, times dim(M) / exploration, estimates
    the gradient, and M descends it `memory` - 1 steps later. With `exploration` of order T^(-1/4) and `step_size` of
    order T^(-3/4), the expected regret is of order T^(3/4), if an offset's effect dies out within the memory.

    Every policy that is played has blocks of spectral norm at most `radii`. `Controller` describes the other arguments.

    >>> from scream import QuadraticCost, simulate
    >>> plant = Plant(0.0, 1.0)
    >>> learner = BanditGPC(plant, QuadraticCost(1, 0.01), memory=2, step_size=1e-4, exploration=0.2, radii=1.0)
    >>> bool(simulate(plant, learner, np.ones(20_000)).costs[-1000:].mean() < 0.1)  # LQR pays 1
    True
    """

    _RESPOND = _respond

    def __init__(
        self,
        plant: Plant,
        cost: Cost,
        *,
        memory: int,
        step_size: float,
        exploration: float,
        radii: ArrayLike,
        seed: int = 0,
        K: ArrayLike | None = None,
        u_min: ArrayLike | None = None,
        u_max: ArrayLike | None = None,
        du_max: ArrayLike | None = None,
    ) -> None:
        self.step_size = _checks.number("step_size", step_size, most=_checks.LARGEST)
        self.exploration, self.seed = _checks.number("exploration", exploration), _checks.count("seed", seed, least=0)
        memory = _checks.count("memory", memory, least=2, most=_checks.MAX_MEMORY)  # a state shows the last offset
        if self.exploration >= (least := _checks.vector("radii", radii, memory, fill=True).min()):
            raise ValueError(f"exploration = {exploration:g} leaves M no room; expected less than the radius {least:g}")
        model = self._prepare(plant, cost, K, u_min, u_max, du_max)
        channels = len(model.channels[0])
        _checks.affordable("the past directions", 2 * memory**2 * len(plant.u_op) * channels, "Lower memory")
        pool = self._pool(model, memory, radii, channels, np.array([self.step_size]), margin=self.exploration)
        dim = len(pool.decision)
        policy = Perturbed(
            pool=pool,
            source=generator(self.seed),
            history=np.zeros((memory, channels)),
            directions=np.zeros((memory, dim)),
            estimates=np.zeros((memory, dim)),
            gradient=np.zeros(dim),
            exploration=self.exploration,
        )
        self._start(model, policy, queried=1)
