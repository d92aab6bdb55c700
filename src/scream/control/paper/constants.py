"""The constants of Lemmas 19 and 20, corrected. docs/theory.md derives the corrections."""

import math
from dataclasses import dataclass

import numpy as np

from scream import _checks
from scream._checks import Array
from scream.models.costs import QuadraticCost
from scream.models.model import Model
from scream.models.stability import certify_loop


@dataclass(frozen=True)
class ControlConstants:
    """Everything in Theorem 4, for one plant, gain, cost and disturbance bound."""

    kappa: float
    gamma: float
    kappa_B: float  # the norm of B
    memory: int  # H
    least_memory: int  # for which (40) is positive
    disturbance_bound: float  # W, on |w| = |E d|
    cost_gradient: float  # G_c of Assumption 5
    rank: int  # min(inputs, states)

    @property
    def tau(self) -> float:
        """The first block's radius: enough for Assumption 6's policies and for Lemma 22's."""
        return self.kappa**3 * max(self.kappa_B, 2.0)

    @property
    def radii(self) -> Array:
        return np.asarray(self.tau * (1 - self.gamma) ** np.arange(self.memory))

    @property
    def truncation(self) -> float:
        """kappa^2 (1 - gamma)^(H + 1): the part of a state that H + 1 steps leave behind."""
        return self.kappa**2 * (1 - self.gamma) ** (self.memory + 1)

    @property
    def state_bound(self) -> float:
        """D of Lemma 19, on states and actions, true and truncated."""
        driven = self.kappa**3 * (1 + self.memory * self.kappa_B * self.tau) / (1 - self.truncation)
        return self.disturbance_bound * (driven + self.tau) / self.gamma

    @property
    def lipschitz(self) -> float:
        """L_f of Lemma 20 (i)."""
        return self._direct_effect * (1 + self._effect_through_state)

    @property
    def gradient_bound(self) -> float:
        """G_f of Lemma 20 (ii)."""
        return self._direct_effect * (1 + self._effect_through_state / self.gamma)

    @property
    def diameter(self) -> float:
        """D_f of Lemma 20 (iii)."""
        return 2 * math.sqrt(self.rank) * self.tau / self.gamma

    @property
    def switching_weight(self) -> float:
        """Theorem 4's lambda."""
        return (self.memory + 2) ** 2 * self.lipschitz

    @property
    def _direct_effect(self) -> float:
        return math.sqrt(self.memory) * self.disturbance_bound * self.cost_gradient * self.state_bound

    @property
    def _effect_through_state(self) -> float:
        return self.kappa_B * self.kappa**2 * (1 + self.kappa)


def control_constants(
    model: Model,
    quadratic: bool,
    horizon: int,
    disturbance_bound: float,
    memory: int | None,
    cost_gradient: float | None,
) -> ControlConstants:
    horizon = _checks.count("horizon", horizon)
    stability = certify_loop(model.closed_loop, model.K)
    least = stability.least_memory()
    if memory is None:  # Theta(log T), so that truncation costs no more than sqrt(T) in all
        memory = stability.least_memory(min(0.5, horizon**-0.5))
    elif _checks.count("memory", memory) < least:
        raise ValueError(
            f"memory = {memory} is too short for the bounds, which need kappa^2 (1 - gamma)^(memory + 1) < 1. "
            f"The least memory is {least}"
        )
    if cost_gradient is None:
        if not quadratic:
            raise ValueError("a ConvexCost needs cost_gradient: G_c, with |gradient| <= G_c D where |x|, |u| <= D")
        cost_gradient = _gradient_growth(model.nominal)
    return ControlConstants(
        stability.kappa,
        stability.gamma,
        float(np.linalg.norm(model.B, 2)),
        int(memory),
        least,
        _checks.number("disturbance_bound", disturbance_bound),
        _checks.number("cost_gradient", cost_gradient),
        min(model.B.shape),
    )


def _gradient_growth(cost: QuadraticCost) -> float:
    Q, R, N = (float(np.linalg.norm(weight, 2)) for weight in (cost.Q, cost.R, cost.N))
    return 2 * (max(Q, R) + N)
