"""The regret bounds on one record, beside the regret that was really paid, and which assumptions hold."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._stateful import state_of
from scream.analysis import bounds
from scream.analysis.certified_run import CertifiedRun, certified_run, folded
from scream.analysis.hindsight import best_policy
from scream.analysis.regret import control_regret
from scream.control.baselines.feedback import LQR
from scream.control.paper.constants import ControlConstants
from scream.control.paper.policies import DisturbanceActionPolicy
from scream.control.paper.scream import ScreamControl
from scream.errors import ScreamWarning
from scream.learning.domains import PolicySet
from scream.models.costs import QuadraticCost
from scream.models.limits import HARD, SOFT
from scream.models.model import Model
from scream.models.plant import Plant, check_plant
from scream.models.preview import Preview
from scream.simulation.closed_loop import disturbance_rows
from scream.simulation.runs import simulate
from scream.simulation.varying import PlantInTime, in_time, is_same

# The assumptions that both theorems make.
SETTING = MEASURED, EXACT, FREE = (
    "the whole state is measured",
    "the model is the true plant, and the sensors have no noise",
    "there are no actuator limits and no reference",
)


@dataclass(frozen=True)
class Certificate:
    """`regret` is that of `ScreamControl.from_bounds` against a fixed policy, which Theorem 4's `bound` covers.

    The policy is the best in hindsight with `comparator_memory`, projected into the policy set. `certified` has the
    same for the default controller's certified mode, whose theorem needs only the first and the last two `assumptions`.
    """

    constants: ControlConstants
    bound: float
    regret: float
    total_cost: float
    lqr_cost: float
    comparator_memory: int
    assumptions: dict[str, bool]
    certified: CertifiedRun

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
    certified_memory: int | None = None,
    true_plant: PlantInTime | None = None,
    sensor_noise: ArrayLike | None = None,
    limits: Mapping[str, Any] | None = None,
    reference: ArrayLike | None = None,
    preview: Preview | None = None,
) -> Certificate:
    """Runs the paper's controller and the default's certified mode on this record, and evaluates their regret bounds.

    Both run in the theorems' setting: on the model, from rest, with the whole state measured and no limits. A delay
    is folded into the state.

    Args:
        memory, K: H and the gain of Theorem 4. By default, what it asks for this horizon, and LQR's.
        progress: called now and then with the number of steps done, of each of the two runs.
        certified_memory: that of the certified mode and its comparator. By default up to 32.
        true_plant, sensor_noise, limits, reference, preview: how your loop differs from that setting, as for
            `simulate`. They change no figure, only what `assumptions` says.

    >>> certificate = certify(Plant(0.5, 1.0), QuadraticCost(1, 1), np.sin(np.arange(2000)))
    >>> certificate.regret < certificate.bound, certificate.vacuous
    (True, True)
    >>> mode = certificate.certified
    >>> mode.regret < mode.bound < mode.lqr_regret
    True
    """
    check_plant(plant)
    _checks.instance("cost", cost, QuadraticCost, "scream.QuadraticCost(Q, R)")
    d, ideal = disturbance_rows(plant, disturbance), Plant(plant.A, plant.B, plant.E, delay=plant.delay)
    length = (
        comparator_memory(plant) if certified_memory is None else _checks.count("certified_memory", certified_memory)
    )
    exact = (true_plant is None or is_same(plant, in_time("true_plant", true_plant, len(d)))) and not _any(sensor_noise)
    signals = () if preview is None else (getattr(preview, part.name) for part in fields(preview))
    free = not _limited(limits or {}) and reference is None and all(signal is None for signal in signals)

    model = Model(ideal, cost, K)
    whole, weights = folded(model)
    W = float(np.linalg.norm(d @ whole.E.T, axis=1).max())
    if W == 0:
        raise ValueError("the disturbance is zero throughout, so there is nothing to certify")
    tuning: dict[str, Any] = {"horizon": len(d), "disturbance_bound": W, "memory": memory, "K": model.K}
    constants = bounds.control_constants(whole, weights, **tuning)
    controller = ScreamControl.from_bounds(whole, weights, **tuning)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ScreamWarning)  # a gradient above its bound is reported below
        result = simulate(whole, controller, d, progress=progress)

    short = min(constants.memory, comparator_memory(whole))
    M = best_policy(whole, weights, d, memory=short, K=model.K).M[0] @ np.linalg.pinv(whole.E)
    M = PolicySet(constants.radii[:short], *model.K.shape).project(M.ravel()).reshape(M.shape)
    peak = max(float(np.linalg.norm(signal, axis=1).max()) for signal in (result.states, result.actions))
    bounded = f"Assumptions 4 and 5, Lemma 19: with |w| <= {W:.4g}, |x| and |u| stay below D (they reach {peak:.4g})"
    gentle = not state_of(controller).policy.pool.now["large_gradient_at"][0]
    return Certificate(
        constants=constants,
        bound=bounds.theorem_4(constants, horizon=len(d)),
        regret=float(control_regret(result, DisturbanceActionPolicy(whole, model.K, M))[-1]),
        total_cost=result.total_cost,
        lqr_cost=simulate(whole, LQR(whole, weights, K=model.K), d).total_cost,
        comparator_memory=short,
        assumptions={
            MEASURED: plant.C is None,
            bounded: peak <= constants.state_bound,
            "Assumption 6, (40): K is strongly stable, and the memory is long enough": constants.truncation < 1,
            "Lemma 20: every gradient stays below G_f": gentle,
            EXACT: exact,
            FREE: free,
        },
        certified=certified_run(ideal, cost, d, length, progress),
    )


def _any(noise: ArrayLike | None) -> bool:
    return noise is not None and bool(_checks.array("sensor_noise", noise).any())


def _limited(limits: Mapping[str, Any]) -> bool:
    if unknown := limits.keys() - {*HARD, *SOFT}:
        raise ValueError(f"limits has no entry {min(unknown)!r}; choose from: {', '.join((*HARD, *SOFT))}")
    return any(value is not None and np.isfinite(np.array(value, float)).any() for value in limits.values())
