"""Algorithm 2, and the single-learner controller that it improves on."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array, frozen
from scream.control.paper.constants import control_constants
from scream.control.paper.gradient import GradientController
from scream.control.paper.reduction import Reduction, reduction, respond
from scream.learning import tuning
from scream.models.costs import Cost, QuadraticCost
from scream.models.model import Model
from scream.models.plant import Plant


class _DisturbanceAction(GradientController):
    _RESPOND: ClassVar[Callable[..., int]] = respond

    def _learn(
        self, model: Model, memory: int, radii: ArrayLike | None, step_sizes: Array, truncated: bool, **settings: Any
    ) -> None:
        channels = model.size if truncated else len(model.channels[0])
        pool = self._pool(model, memory, radii, channels, step_sizes, **settings)
        self._start(model, self._around(reduction(model, pool, self.memory, truncated=truncated)), queried=1)

    def _around(self, learning: Reduction) -> Any:
        """The policy's whole state."""
        return learning


class ScreamControl(_DisturbanceAction):
    """Algorithm 2: u_t = -K x_t + sum of M^[i] w_{t-i}, with M learnt by Scream on the truncated loss.

    Args:
        memory: H, the number of past disturbances in the policy.
        step_sizes, meta_rate, switching_weight, episode: as in `Scream`.
        radii: block i of M has spectral norm at most radii[i] (Assumption 6).
        horizon, gradient_bound: only watched. A breach is reported once, with a ScreamWarning.

    `Controller` describes the other arguments. To control a real plant, prefer `AutoScreamControl`.

    >>> plant, cost = Plant([[1, 1], [0, 1]], [0, 1]), QuadraticCost(np.eye(2), 1)
    >>> ScreamControl.from_bounds(plant, cost, horizon=1000, disturbance_bound=1.0).weights.shape
    (6,)
    """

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
        episode: int = 1,
        K: ArrayLike | None = None,
        u_min: ArrayLike | None = None,
        u_max: ArrayLike | None = None,
        du_max: ArrayLike | None = None,
        horizon: int | None = None,
        gradient_bound: float | None = None,
    ) -> None:
        self.step_sizes = frozen(tuning.checked_step_sizes(step_sizes))
        self.meta_rate = tuning.checked_meta_rate(meta_rate)
        self.switching_weight = _checks.number("switching_weight", switching_weight, zero=True)
        self.episode = _checks.count("episode", episode, most=2**62)
        self._given = promised = tuning.checked_promises(horizon, gradient_bound)
        model = self._prepare(plant, cost, K, u_min, u_max, du_max)
        rates = {"meta_rate": self.meta_rate, "switching_weight": self.switching_weight, "episode": self.episode}
        self._learn(model, memory, _checks.array("radii", radii), self.step_sizes, True, **rates, **promised)

    @classmethod
    def from_bounds(
        cls,
        plant: Plant,
        cost: Cost,
        *,
        horizon: int,
        disturbance_bound: float,
        memory: int | None = None,
        cost_gradient: float | None = None,
        lazy: bool = False,
        K: ArrayLike | None = None,
        u_min: ArrayLike | None = None,
        u_max: ArrayLike | None = None,
        du_max: ArrayLike | None = None,
    ) -> Self:
        """The controller of Theorem 4. Its constants are made for the proof, and it learns very slowly.

        Args:
            disturbance_bound: W, on the norm of w = E d.
            memory: by default, enough that truncation costs no more than the order of sqrt(horizon).
            cost_gradient: G_c of Assumption 5; needed for a ConvexCost, or for costs that change.
            lazy: learn M by lazy Scream. The regret then grows with the root of the switching weight.
        """
        quadratic = isinstance(cost, QuadraticCost)
        c = control_constants(Model(plant, cost, K), quadratic, horizon, disturbance_bound, memory, cost_gradient)
        _checks.count("the memory that the bounds need", c.memory, most=_checks.MAX_MEMORY)
        if not np.isfinite(c.switching_weight):
            raise ValueError(f"Theorem 4's constants overflow, with kappa = {c.kappa:.3g}; rescale the plant's units")
        episode = tuning.episode_length(c.gradient_bound, c.switching_weight, horizon) if lazy else 1
        theorem = (c.diameter, episode * c.gradient_bound, c.switching_weight, -(-horizon // episode))
        return cls(
            plant,
            cost,
            memory=c.memory,
            step_sizes=tuning.step_size_pool(*theorem),
            meta_rate=tuning.meta_rate(*theorem),
            switching_weight=c.switching_weight,
            radii=c.radii,
            episode=episode,
            K=K,
            u_min=u_min,
            u_max=u_max,
            du_max=du_max,
            horizon=horizon,
            gradient_bound=c.gradient_bound,
        )

    @property
    def weights(self) -> Array:
        """Hedge's weight on each step size."""
        return np.array(self._state.policy.pool.meta.weights)


class GPC(_DisturbanceAction):
    """The gradient perturbation controller of Agarwal et al. (2019): one gradient-descent learner on M.

    By default it descends the truncated loss, as ScreamControl does with a single step size. With
    `truncated=False` it descends a held policy's exact cost, and M acts on d rather than on w = E d,
    which is the stronger rival when the closed loop is slow. Without `radii`, M is not constrained.
    """

    def __init__(
        self,
        plant: Plant,
        cost: Cost,
        *,
        memory: int,
        step_size: float,
        radii: ArrayLike | None = None,
        truncated: bool = True,
        K: ArrayLike | None = None,
        u_min: ArrayLike | None = None,
        u_max: ArrayLike | None = None,
        du_max: ArrayLike | None = None,
    ) -> None:
        self.step_size = _checks.number("step_size", step_size, most=_checks.LARGEST)
        self.truncated = bool(truncated)
        model = self._prepare(plant, cost, K, u_min, u_max, du_max)
        self._learn(model, memory, radii, np.array([self.step_size]), self.truncated)
