"""Scream.Control on a system that is not known: explore, and then commit."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array
from scream._compile import kernel
from scream._linalg import add_scaled
from scream._state import Scalars, scalars
from scream._stateful import replaced
from scream.control.loop import FINE, NEWS, Loop
from scream.control.paper.reduction import Reduction, respond
from scream.control.paper.scream import ScreamControl
from scream.errors import warn
from scream.learning.sampling import Generator, generator, uniform
from scream.models.costs import Cost
from scream.models.model import Model
from scream.models.plant import Plant, check_plant
from scream.models.riccati import STABLE, spectral_radius


class Exploring(NamedTuple):
    learning: Reduction
    source: Generator
    signs: Array  # a ring of the last index + 2 probes, each +1 or -1
    moments: Array  # (j, input, state): the sum of sign_t x_{t+j+1}'
    now: Scalars
    amplitude: float
    exploration: int


@kernel
def _respond(loop: Loop, policy: Exploring) -> int:
    if policy.now[0]["committed"]:
        return respond(loop, policy.learning)
    t, ring, signs = loop.now[0]["steps"], len(policy.signs), policy.signs
    since, lags = t % policy.exploration, len(policy.moments)
    for j in range(lags):
        # Every lag sums over the same probes: those whose last lag falls within this stretch.
        if 0 <= since - j - 1 < policy.exploration - lags:
            for k in range(len(loop.offset)):
                add_scaled(policy.moments[j, k], signs[(t - j - 1) % ring, k], loop.sensing.point)
    for k in range(len(loop.offset)):
        signs[t % ring, k] = 1.0 if uniform(policy.source) > 0.5 else -1.0
        loop.offset[k] = policy.amplitude * signs[t % ring, k]
    return NEWS if since == policy.exploration - 1 else FINE


class ExploreThenCommit(ScreamControl):
    """Scream.Control with A and B unknown, by the scheme of Hazan, Kakade and Singh (2020).

    For `exploration` steps it plays u = -K x + amplitude * (random signs). The mean N_j of x_{t+j+1} sign_t', over
    `amplitude`, estimates (A - BK)^j B whatever the disturbance is. Then B = N_0, and A - BK solves
    (A - BK) [N_0 .. N_{k-1}] = [N_1 .. N_k] by least squares. That estimate becomes `plant`, and Algorithm 2 starts
    on it. If K would not stabilise the estimate, it warns and explores as long again.

    Args:
        plant: a guess, with the whole state measured and no delay. Its A and B serve only for K, if that is not given,
            for lost samples while exploring, and for the constants of `from_bounds`.
        K: it must stabilise the true plant.
        exploration: by default horizon^(2/3), for a regret of that order plus that of a known system.
        index: k, the steps in which the inputs can reach every state. By default, the number of states.
        amplitude: in the units of u. Limits that clip the probe bias the estimate.

    `ScreamControl` describes the other arguments.

    >>> from scream import QuadraticCost, simulate
    >>> pool = {"memory": 2, "step_sizes": [0.01], "meta_rate": 0, "switching_weight": 0, "radii": 1}
    >>> controller = ExploreThenCommit(Plant(0, 1), QuadraticCost(1, 1), K=0, exploration=4000, **pool)
    >>> _ = simulate(Plant(0.5, -2.0), controller, np.sin(np.arange(5000)))
    >>> controller.plant.A.round(1), controller.plant.B.round(1)
    (array([[0.5]]), array([[-2.]]))
    """

    _RESPOND = _respond

    def __init__(
        self,
        plant: Plant,
        cost: Cost,
        *,
        memory: int,
        step_sizes: ArrayLike,
        meta_rate: float,
        switching_weight: float,
        radii: ArrayLike,
        exploration: int | None = None,
        index: int | None = None,
        amplitude: float = 1.0,
        seed: int = 0,
        episode: int = 1,
        K: ArrayLike | None = None,
        u_min: ArrayLike | None = None,
        u_max: ArrayLike | None = None,
        du_max: ArrayLike | None = None,
        horizon: int | None = None,
        gradient_bound: float | None = None,
    ) -> None:
        check_plant(plant)
        if plant.delay or plant.C is not None:
            raise ValueError("the estimate needs the whole state and no delay; put the delay into A and B")
        n = len(plant.A)
        self.index = n if index is None else _checks.count("index", index, most=n)
        if exploration is None:
            if horizon is None:
                raise ValueError("exploration is missing; give its number of steps, or the horizon")
            exploration = max(math.ceil(_checks.count("horizon", horizon) ** (2 / 3)), self.index + 2)
        self.exploration = _checks.count("exploration", exploration, least=self.index + 2, most=2**62)
        self.amplitude, self.seed = _checks.number("amplitude", amplitude), _checks.count("seed", seed, least=0)
        super().__init__(
            plant,
            cost,
            memory=memory,
            step_sizes=step_sizes,
            meta_rate=meta_rate,
            switching_weight=switching_weight,
            radii=radii,
            episode=episode,
            K=Model(plant, cost).K[:, :n] if K is None else K,  # it is kept when the plant is replaced
            u_min=u_min,
            u_max=u_max,
            du_max=du_max,
            horizon=horizon,
            gradient_bound=gradient_bound,
        )

    @property
    def committed(self) -> bool:
        """Whether exploring is over, so that `plant` is the estimate."""
        return bool(self._state.policy.now["committed"][0])

    @property
    def _by_hand(self) -> bool:  # type: ignore[override]
        return not self.committed  # the estimate is made in Python

    def _around(self, learning: Reduction) -> Any:
        n, m = self.plant.B.shape
        sums = np.zeros((self.index + 2, m)), np.zeros((self.index + 1, m, n))
        return Exploring(learning, generator(self.seed), *sums, scalars(committed=0), self.amplitude, self.exploration)

    def _descent(self) -> Any:
        return self._state.policy.learning

    def _report(self) -> None:
        if self.committed:
            super()._report()
        elif self.steps % self.exploration == 0:
            self._commit()

    def _commit(self) -> None:
        probes = self.steps // self.exploration * (self.exploration - self.index - 1)
        N = self._state.policy.moments / (probes * self.amplitude)
        closed_loop = np.linalg.lstsq(np.vstack(N[:-1]), np.vstack(N[1:]), rcond=None)[0].T
        if (radius := spectral_radius(closed_loop)) > STABLE:
            warn(
                f"after {self.steps:,} steps the estimate of A - BK has spectral radius {radius:.3g}, so exploring "
                "goes on. Raise exploration or amplitude, and check that K stabilises the plant"
            )
            return
        self.update(plant=replaced(self.plant, A=closed_loop + N[0].T @ self._given["K"], B=N[0].T))
        self._state.loop.now["handover_left"], self._state.policy.now["committed"] = 0, 1
