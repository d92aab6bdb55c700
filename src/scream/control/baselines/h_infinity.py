"""The gain that is best against the worst disturbance, from the Riccati equation of a zero-sum game."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import block_diag, solve_discrete_are

from scream import _checks
from scream._checks import Array
from scream._compile import kernel
from scream._linalg import clear
from scream._state import Constant
from scream.control.controller import Controller
from scream.control.loop import FINE, Loop
from scream.models.costs import Cost
from scream.models.model import Model
from scream.models.plant import Plant
from scream.models.riccati import STABLE, natural_scales, spectral_radius

ACCURACY = 1e-4  # of the least level, relative
RESIDUAL = 1e-8  # of the game's equation, relative: past this a solution proves nothing
MOST_DOUBLINGS = 60  # of the level. LQR's own is finite, so a search that needs more has failed numerically


class Game(NamedTuple):
    """z' = A z + B u + G d, at the cost [z; u]' joint [z; u] - level^2 |d|^2. The disturbance moves second."""

    A: Array
    B: Array
    G: Array
    joint: Array


def robust_gain(model: Model, slack: float) -> tuple[Array, float]:
    """A gain on z, and its level: 1 + `slack` times the least that any gain has."""
    plant = model.plant
    G = model.G @ (plant.E if plant.C is None else np.linalg.cholesky(model.spread))
    floor = math.sqrt(max(np.linalg.eigvalsh(G.T @ model.optimum[1] @ G)[-1], 0.0))  # what one impulse costs at best
    if floor == 0:
        return model.K, 0.0
    states, inputs = natural_scales(model.A, model.B, model.joint)
    both, rows = np.concatenate([states, inputs]), states[:, None]
    game = Game(rows * model.A / states, rows * model.B / inputs, rows * G / floor, model.joint / np.outer(both, both))
    level = (1 + slack) * _least_level(game)
    gain = _proved_gain(game, level)
    if gain is None:
        raise ValueError("the H-infinity equation has no accurate solution; raise slack, or make R positive definite")
    return gain * states / inputs[:, None], level * floor


def _least_level(game: Game) -> float:
    """By bisection, from 1 up."""
    high = next((2.0**k for k in range(1, MOST_DOUBLINGS) if _proved_gain(game, 2.0**k) is not None), 1.0)
    low = high / 2
    while high > (1 + ACCURACY) * low:
        middle = math.sqrt(low * high)
        low, high = (middle, high) if _proved_gain(game, middle) is None else (low, middle)
    return high


def _proved_gain(game: Game, level: float) -> Array | None:
    """The game's gain, if the bounded real lemma confirms it. Below the least level a solver may return anything."""
    A, B, G, n = game.A, game.B, game.G / level, len(game.A)
    Q, N, R, unit = game.joint[:n, :n], game.joint[:n, n:], game.joint[n:, n:], np.eye(G.shape[1])
    try:
        with np.errstate(all="ignore"):
            P = solve_discrete_are(A, np.hstack([B, G]), Q, block_diag(R, -unit), s=np.hstack([N, 0 * G]))
        spare = np.linalg.cholesky(unit - G.T @ P @ G)  # else the disturbance could win without bound
        gained = np.linalg.solve(spare, G.T @ P)
        worst = P + gained.T @ gained
        K = np.linalg.solve(R + B.T @ worst @ B, B.T @ worst @ A + N.T)
    except (np.linalg.LinAlgError, ValueError):
        return None
    F, point = A - B @ K, np.vstack([np.eye(n), -K])
    residual = point.T @ game.joint @ point + F.T @ worst @ F - P
    return np.asarray(K) if abs(residual).max() <= RESIDUAL * abs(P).max() and spectral_radius(F) <= STABLE else None


class Level(NamedTuple):
    value: Constant


@kernel
def _respond(loop: Loop, policy: Level) -> int:
    clear(loop.offset)
    return FINE


class HInfinity(Controller):
    """The minimax gain of Basar and Bernhard, *H-infinity Optimal Control and Related Minimax Design Problems*.

    From rest and while no limit binds, the total cost is at most `level`^2 times the sum of |d_t|^2, whatever d is.
    No causal controller can promise less than `level` / (1 + `slack`). A small slack needs a high gain, and a large
    one gives LQR. Scale the columns of E to say how large each disturbance may be.

    With sensors, the Kalman filter's innovation, scaled to unit covariance, stands for d, and the cost is the
    estimate's. For a cost on the readings, the promise then holds for d and the noise, each at unit covariance.

    >>> from scream import QuadraticCost
    >>> round(HInfinity(Plant(1, 1), QuadraticCost(1, 1), slack=0.001).level, 2)  # the least is sqrt(2)
    1.42
    """

    _RESPOND = _respond

    def __init__(
        self,
        plant: Plant,
        cost: Cost,
        *,
        slack: float = 0.05,
        u_min: ArrayLike | None = None,
        u_max: ArrayLike | None = None,
        du_max: ArrayLike | None = None,
    ) -> None:
        self.slack = _checks.number("slack", slack, most=1 / ACCURACY)
        model = self._prepare(plant, cost, None, u_min, u_max, du_max)
        model.K, level = robust_gain(model, self.slack)
        self._start(model, Level(np.array([level])))

    @property
    def level(self) -> float:
        """The bound on the gain from the disturbance to the root of the cost."""
        return float(self._state.policy.value[0])
