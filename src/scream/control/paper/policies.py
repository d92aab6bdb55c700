"""Disturbance-action policies, their transfer matrices and the truncated loss, as the paper defines them.

These are for study, and favour clarity. The controllers compute the same things in kernels.
"""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array, frozen
from scream.models.costs import Cost, check_cost
from scream.models.plant import Plant, check_plant


class DisturbanceActionPolicy:
    """Definition 1: u_t = -K x_t + sum over i of M[i] w_{t-1-i}, where w = E d.

    `M` has shape (memory, inputs, states) for a held policy, or (rounds, memory, inputs, states) for one
    that changes, oldest first. Disturbances are given oldest first too, and are zero before their start.

    >>> policy = DisturbanceActionPolicy(Plant(0.5, 1), K=0.5, M=[[[-1.0]]])
    >>> policy.action([2.0], [[3.0]])
    array([-4.])
    """

    def __init__(self, plant: Plant, K: ArrayLike, M: ArrayLike) -> None:
        check_plant(plant)
        if plant.delay or plant.C is not None:
            raise ValueError("the paper's policies need the whole state and no delay; put the delay into A and B")
        self.plant, self.K = plant, frozen(_checks.matrix("K", K, *plant.B.T.shape))
        self.M = frozen(_checks.array("M", M))
        if self.M.ndim not in (3, 4) or self.M.shape[-2:] != self.K.shape or not self.M.size:
            m, n = self.K.shape
            raise ValueError(f"M has shape {self.M.shape}; expected (memory, {m}, {n}) or (rounds, memory, {m}, {n})")
        self.memory = self.M.shape[-3]
        self._closed_loop = plant.A - plant.B @ self.K

    @classmethod
    def from_linear(cls, plant: Plant, K: ArrayLike, target: ArrayLike, *, memory: int) -> Self:
        """Lemma 22: the policy around K that imitates u = -`target` x, up to an error that fades with `memory`."""
        check_plant(plant)
        base, goal = (_checks.matrix(name, gain, *plant.B.T.shape) for name, gain in (("K", K), ("target", target)))
        blocks = [base - goal]
        for _ in range(_checks.count("memory", memory, most=_checks.MAX_MEMORY) - 1):
            blocks.append(blocks[-1] @ (plant.A - plant.B @ goal))
        return cls(plant, base, blocks)

    def action(self, x: ArrayLike, w: ArrayLike) -> Array:
        """The action at state `x`, after the disturbances `w`, under the latest M."""
        return self._offset(0, self._recent(w)) - self.K @ _checks.vector("x", x, len(self.plant.A))

    def transfer_matrices(self, h: int) -> Array:
        """Proposition 15's Psi_0 .. Psi_{H+h}: x_{t+1} = (A - BK)^(h+1) x_{t-h} + sum of Psi_i w_{t-i}.

        The latest M is M_t. With h = t this is Proposition 3.
        """
        n, h = len(self.plant.A), _checks.count("h", h, least=0, most=_checks.MAX_MEMORY)
        _checks.affordable("the transfer matrices", (self.memory + h + 1) * n * n, "Lower h")
        transfer, power = np.zeros((self.memory + h + 1, n, n)), np.eye(n)
        for j in range(h + 1):
            transfer[j] += power
            transfer[j + 1 : j + 1 + self.memory] += power @ self.plant.B @ self._blocks(j)
            power = self._closed_loop @ power
        return transfer

    def truncated_loss(self, cost: Cost, w: ArrayLike) -> float:
        """Definition 2: f_t(M_{t-1-H}, ..., M_t), where the latest M is M_t and the last row of `w` is w_{t-1}."""
        check_cost("cost", cost, *self.plant.B.shape)
        return cost.value(*self._truncated(self._recent(w)))

    def truncated_gradient(self, cost: Cost, w: ArrayLike) -> Array:
        """The gradient in M of a held policy's truncated loss, by one adjoint pass."""
        check_cost("cost", cost, *self.plant.B.shape)
        if self.M.ndim == 4:
            raise ValueError("the unary loss is that of a held policy; give M the shape (memory, inputs, states)")
        recent, H = self._recent(w), self.memory
        in_state, in_action = cost.gradient(*self._truncated(recent))
        adjoint = in_state - self.K.T @ in_action
        gradient = np.einsum("k,ij->ikj", in_action, recent[:H])
        for age in range(1, H + 2):
            gradient += np.einsum("k,ij->ikj", self.plant.B.T @ adjoint, recent[age : age + H])
            adjoint = self._closed_loop.T @ adjoint
        return np.asarray(gradient)

    def _blocks(self, age: int) -> Array:
        return self.M if self.M.ndim == 3 else np.asarray(self.M[max(len(self.M) - 1 - age, 0)])

    def _recent(self, w: ArrayLike) -> Array:
        """The last 2H + 1 disturbances, newest first."""
        n, length = len(self.plant.A), 2 * self.memory + 1
        given = _checks.series("w", w, n)[::-1][:length] if np.size(w) else np.zeros((0, n))
        return np.vstack([given, np.zeros((length - len(given), n))])

    def _offset(self, age: int, recent: Array) -> Array:
        return np.asarray(np.einsum("ikj,ij->k", self._blocks(age), recent[age : age + self.memory]))

    def _truncated(self, recent: Array) -> tuple[Array, Array]:
        y = np.zeros(len(self.plant.A))
        for age in range(self.memory + 1, 0, -1):
            y = self._closed_loop @ y + self.plant.B @ self._offset(age, recent) + recent[age - 1]
        return y, self._offset(0, recent) - self.K @ y
