"""Theorem 1 of docs/regret.md, evaluated on one run of the default controller's certified mode."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array
from scream._stateful import state_of
from scream.analysis.hindsight import best_policy
from scream.analysis.regret import closed_loop, path_length
from scream.control.adaptive.certified.stage import Certified
from scream.control.adaptive.controller import AutoScreamControl
from scream.control.baselines.feedback import LQR
from scream.control.paper.policies import DisturbanceActionPolicy
from scream.models.costs import QuadraticCost
from scream.models.model import Model
from scream.models.plant import Plant
from scream.models.response import response
from scream.simulation.runs import Simulation, simulate

_INSIDE = 1 - 1e-9  # of the radius: a policy that is shrunk to it stays inside despite round-off
_OUTWARDS = 1e-10  # of each term: they nearly cancel, so round-off must not fall on the wrong side


class Terms(NamedTuple):
    """The parts of the bound, at the rung that makes their sum least."""

    mixing: float
    gradients: float
    lateness: float
    distance: float
    curvature: float
    path: float
    ending: float


@dataclass(frozen=True)
class Evidence:
    """What the controller summed while it ran, and the record. It holds no comparator."""

    stage: Certified
    plain: Simulation  # LQR's run, with delay and moves folded into the state
    K: Array
    proposed: Array  # (step, rung, input)

    def whitened(self, M: Array) -> Array:
        """U of the theorem, one flattened row a policy."""
        E = self.plain.plant.E[: M.shape[-1]]
        U = np.moveaxis(self.stage.root @ M @ (E / self.stage.scales), -3, -2)  # as the ladder holds its policies
        U = np.pad(U, [*[(0, 0)] * (U.ndim - 2), (0, len(self.stage.echoes) - M.shape[-3]), (0, 0)])
        return U.reshape(*M.shape[:-3], -1)

    def replay(self, M: Array) -> Simulation:
        padding = [(0, 0)] * (M.ndim - 1) + [(0, self.K.shape[1] - M.shape[-1])]
        return closed_loop(DisturbanceActionPolicy(self.plain.plant, self.K, np.pad(M, padding)), self.plain)

    def terms(self, M: Array) -> Terms:
        rungs, hedge, U = self.stage.ladder, self.stage.hedge, np.atleast_2d(self.whitened(M))
        sizes = np.linalg.norm(U, axis=1)
        if sizes.max() > rungs.radius:
            raise ValueError(
                f"M is {sizes.max() / rungs.radius:.3g} times the largest policy that the theorem covers; scale it down"
            )
        peak, path, run = float(rungs.now["peak"][0]), float(path_length(U)[-1]), self.replay(M)
        reached, last = rungs.policies.reshape(len(rungs.rates), -1), run.final_state
        theirs = (run.actions + run.states @ self.K.T) @ self.stage.root.T
        parts = np.broadcast_arrays(
            hedge.now["gap"][0] + hedge.now["widest"][0] * (hedge.logs - np.log(hedge.prior))[: len(rungs.rates)],
            rungs.gradients,
            rungs.lateness,
            peak * (reached * (2 * U[-1] - reached)).sum(axis=1) / (2 * rungs.rates),
            -np.square(self.proposed - theirs[:, None]).sum(axis=(0, 2)),
            path * (peak * rungs.reach / rungs.rates + 2 * math.sqrt(peak) * (self._lag() if path else 0.0)),
            last @ self.stage.P @ last,
        )
        least = np.array(parts)[:, np.sum(parts, axis=0).argmin()]
        return Terms(*(least + _OUTWARDS * abs(least)).tolist())

    def _lag(self) -> float:
        """L, the sum of j Y_j. Here Y_j is the norm of G_j on the scaled channels, times their largest value."""
        plant, d, stage = self.plain.plant, self.plain.disturbance, self.stage
        echoes = response(plant.A - plant.B @ self.K, stage.levers.T, np.zeros((len(d) - 1, *plant.B.shape)))
        gains = np.linalg.norm((stage.P @ plant.E / stage.scales).T @ echoes, axis=(1, 2))
        return float(np.arange(len(d)) @ gains * np.linalg.norm(d * stage.scales, axis=1).max())


@dataclass(frozen=True)
class CertifiedRun:
    """A run of `AutoScreamControl(certified_memory=memory, budget=None)`, and what Theorem 1 says of it.

    `bound`, `regret` and `lqr_regret` are against `M`, the best fixed policy on w = E d around LQR's gain.
    """

    memory: int
    M: Array = field(repr=False)
    terms: Terms
    regret: float
    lqr_regret: float
    total_cost: float
    default_cost: float  # with the mode off, and the budget on
    _evidence: Evidence = field(repr=False)

    @property
    def bound(self) -> float:
        return sum(self.terms)

    @property
    def default_bound(self) -> float:
        """The bound for the default controller as it is, with its budget on: what it paid more is added."""
        return self.bound + self.default_cost - self.total_cost

    @property
    def vacuous(self) -> bool:
        """Whether the bound allows as much regret as plain LQR has."""
        return self.bound >= self.lqr_regret

    def bound_against(self, M: ArrayLike) -> float:
        """The bound against other policies: one of shape (memory, inputs, states), or one such for each step."""
        given, steps = _checks.array("M", M), len(self._evidence.plain.costs)
        fits = given.ndim in (3, 4) and given.shape[-2:] == self.M.shape[1:] and given.shape[:-3] in ((), (steps,))
        if not fits or not 1 <= given.shape[-3] <= self.memory:
            raise ValueError(
                f"M has shape {given.shape}; expected {self.M.shape} or {(steps, *self.M.shape)}, or a shorter memory"
            )
        return sum(self._evidence.terms(given))


def folded(model: Model) -> tuple[Plant, QuadraticCost]:
    """The paper's setting: a delay, and the last action if moves cost, become part of the state."""
    size, joint = model.size, model.joint
    cost = QuadraticCost(joint[:size, :size], joint[size:, size:], joint[:size, size:])
    return Plant(model.A, model.B, model.G @ model.plant.E), cost


def certified_run(
    plant: Plant, cost: QuadraticCost, d: Array, memory: int, progress: Callable[[int], None] | None
) -> CertifiedRun:
    """`plant` has no sensors and no operating point."""
    controller = AutoScreamControl(plant, cost, budget=None, certified_memory=memory)
    whole, weights = folded(Model(plant, cost))
    M = best_policy(whole, weights, d, memory=memory, acts_on="w").M[0, ..., : len(plant.A)]
    stage = state_of(controller).policy.certified
    _checks.affordable("the certificate", len(d) * stage.offsets.size, "Use a shorter record")
    proposed = np.empty((len(d), len(stage.ladder.rates), len(plant.u_op)))

    def note(t: int) -> None:
        proposed[t] = stage.offsets[: proposed.shape[1]]

    run = simulate(plant, controller, d, progress=progress, recorder=note)
    controller.step(run.final_state)  # shows it the last disturbance, which closes its sums
    lqr = LQR(whole, weights)
    evidence = Evidence(stage, simulate(whole, lqr, d), lqr.K, proposed)
    most = _INSIDE * evidence.stage.ladder.radius
    M = M * (most / max(most, float(np.linalg.norm(evidence.whitened(M)))))
    best = evidence.replay(M).total_cost
    return CertifiedRun(
        memory=memory,
        M=M,
        terms=evidence.terms(M),
        regret=run.total_cost - best,
        lqr_regret=evidence.plain.total_cost - best,
        total_cost=run.total_cost,
        default_cost=simulate(plant, AutoScreamControl(plant, cost), d).total_cost,
        _evidence=evidence,
    )
