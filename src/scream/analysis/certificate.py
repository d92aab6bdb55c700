"""Theorem 4 on one record: its constants, its bound, and the regret that was really paid."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream.analysis import bounds
from scream.analysis.hindsight import best_policy
from scream.analysis.regret import control_regret
from scream.control.baselines.feedback import LQR
from scream.control.paper.constants import ControlConstants
from scream.control.paper.policies import DisturbanceActionPolicy
from scream.control.paper.scream import ScreamControl
from scream.errors import ScreamWarning
from scream.learning.domains import PolicySet
from scream.models.costs import QuadraticCost
from scream.models.model import Model
from scream.models.plant import Plant, check_plant
from scream.simulation.runs import disturbance_rows, simulate


@dataclass(frozen=True)
class Certificate:
    """`regret` is that of `ScreamControl.from_bounds` against a fixed policy, which `bound` must cover.

    The policy is the best in hindsight with `comparator_memory`, projected into the policy set.
    """

    constants: ControlConstants
    bound: float
    regret: float
    total_cost: float
    lqr_cost: float
    comparator_memory: int
    assumptions: dict[str, bool]

    @property
    def vacuous(self) -> bool:
        """Whether the bound exceeds all that plain K pays, and so promises nothing."""
        return self.bound >= self.lqr_cost


def comparator_memory(plant: Plant) -> int:
    """The memory of a fixed comparator that is quick to find."""
    return min(32, max(1, 200 // plant.B.shape[1] // plant.E.shape[1]))


def certify(
    plant: Plant,
    cost: QuadraticCost,
    disturbance: ArrayLike,
    *,
    memory: int | None = None,
    K: ArrayLike | None = None,
    progress: Callable[[int], None] | None = None,
) -> Certificate:
    """Runs the controller of Theorem 4 on this record, in the paper's setting, and checks the theorem.

    A delay is folded into the state. If the plant has sensors, the whole state is used all the same.

    >>> certificate = certify(Plant(0.5, 1.0), QuadraticCost(1, 1), np.sin(np.arange(200)))
    >>> certificate.regret < certificate.bound, certificate.vacuous
    (True, True)
    """
    check_plant(plant)
    _checks.instance("cost", cost, QuadraticCost, "scream.QuadraticCost(Q, R)")
    d, measured = disturbance_rows(plant, disturbance), plant.C is None
    model = Model(Plant(plant.A, plant.B, plant.E, delay=plant.delay), cost, K)
    plant, size = Plant(model.A, model.B, model.G @ plant.E), model.size
    cost = QuadraticCost(model.joint[:size, :size], cost.R, model.joint[:size, size:])
    W = float(np.linalg.norm(d @ plant.E.T, axis=1).max())
    if W == 0:
        raise ValueError("the disturbance is zero throughout, so there is nothing to certify")
    constants = bounds.control_constants(plant, cost, horizon=len(d), disturbance_bound=W, memory=memory, K=model.K)
    controller = ScreamControl.from_bounds(plant, cost, horizon=len(d), disturbance_bound=W, memory=memory, K=model.K)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ScreamWarning)  # a gradient above its bound is reported below
        result = simulate(plant, controller, d, progress=progress)

    short = min(constants.memory, comparator_memory(plant))
    M = best_policy(plant, cost, d, memory=short, K=model.K).M[0] @ np.linalg.pinv(plant.E)
    M = PolicySet(constants.radii[:short], *model.K.shape).project(M.ravel()).reshape(M.shape)
    peak = max(float(np.linalg.norm(signal, axis=1).max()) for signal in (result.states, result.actions))
    bounded = f"Assumptions 4 and 5, Lemma 19: with |w| <= {W:.4g}, |x| and |u| stay below D (they reach {peak:.4g})"
    assumptions = {
        "the whole state is measured": measured,
        bounded: peak <= constants.state_bound,
        "Assumption 6, (40): K is strongly stable, and the memory is long enough": constants.truncation < 1,
        "Lemma 20: every gradient stays below G_f": not controller._state.policy.pool.now["large_gradient_at"][0],
    }
    regret = float(control_regret(result, DisturbanceActionPolicy(plant, model.K, M))[-1])
    lqr_cost = simulate(plant, LQR(plant, cost, K=model.K), d).total_cost
    return Certificate(
        constants, bounds.theorem_4(constants, horizon=len(d)), regret, result.total_cost, lqr_cost, short, assumptions
    )
