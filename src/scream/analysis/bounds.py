"""The paper's bounds, as numbers. docs/theory.md says what each bounds, and where we depart from the text.

Throughout, `horizon` is T, `gradient_bound` G, `diameter` D, `switching_weight` lambda and `path_length` P_T.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple, ParamSpec

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array
from scream.analysis.adversary import adversary, lower_bound
from scream.control.paper import constants as _constants
from scream.control.paper.constants import ControlConstants
from scream.learning import tuning
from scream.learning.learner import Learner
from scream.learning.losses import as_sequence
from scream.learning.mirrors import diameter_in, norm_of
from scream.learning.play import Run
from scream.models.costs import Cost, QuadraticCost
from scream.models.model import Model
from scream.models.plant import Plant

__all__ = [
    "ControlConstants",
    "adversary",
    "anytime_scream",
    "control_constants",
    "corollary_11",
    "corollary_12",
    "decompose",
    "doubling_scream",
    "equation_29",
    "lazy_scream",
    "lazy_scream_control",
    "lemma_18",
    "lemma_19",
    "lemma_20",
    "lemma_21",
    "lemma_22",
    "lower_bound",
    "theorem_1",
    "theorem_2",
    "theorem_4",
    "theorem_5",
    "theorem_9",
    "theorem_13",
    "theorem_14",
    "theorem_16",
    "theorem_17",
]

P = ParamSpec("P")
_MAY_BE_ZERO = ("switching_weight", "path_length", "divergence_lipschitz", "memory", "lipschitz")


def _checked(bound: Callable[P, float]) -> Callable[P, float]:
    @functools.wraps(bound)
    def checked(*args: P.args, **keywords: P.kwargs) -> float:
        for name, value in keywords.items():
            if name != "constants":
                _checks.number(name, value, zero=name in _MAY_BE_ZERO)
        return float(bound(*args, **keywords))

    return checked


@_checked
def theorem_5(
    *, step_size: float, horizon: int, gradient_bound: float, diameter: float, path_length: float = 0.0
) -> float:
    """Gradient descent's dynamic regret on losses without memory."""
    travel = diameter * (diameter + 2 * path_length) / (2 * step_size)
    return step_size * gradient_bound * gradient_bound * horizon / 2 + travel


@_checked
def theorem_17(
    *,
    step_size: float,
    horizon: int,
    gradient_bound: float,
    diameter: float,
    switching_weight: float,
    path_length: float = 0.0,
) -> float:
    """(42): gradient descent's dynamic regret on the unary loss, plus its own switching cost."""
    moving = step_size * gradient_bound * switching_weight * horizon
    return moving + theorem_5(
        step_size=step_size, horizon=horizon, gradient_bound=gradient_bound, diameter=diameter, path_length=path_length
    )


@_checked
def theorem_1(
    *,
    step_size: float,
    horizon: int,
    gradient_bound: float,
    diameter: float,
    switching_weight: float,
    path_length: float = 0.0,
) -> float:
    """Gradient descent's dynamic policy regret, in the explicit form of Appendix B.1.

    >>> theorem_1(step_size=0.1, horizon=100, gradient_bound=1, diameter=2, switching_weight=1)
    35.0
    """
    return switching_weight * path_length + theorem_17(
        step_size=step_size,
        horizon=horizon,
        gradient_bound=gradient_bound,
        diameter=diameter,
        switching_weight=switching_weight,
        path_length=path_length,
    )


@_checked
def theorem_9(
    *,
    step_size: float,
    horizon: int,
    gradient_bound: float,
    divergence: float,
    switching_weight: float,
    divergence_lipschitz: float = 0.0,
    path_length: float = 0.0,
) -> float:
    """(20): mirror descent's dynamic regret plus its switching cost.

    `divergence` is R^2, which need only bound the divergence of the first comparator from the start.
    `divergence_lipschitz` is the theorem's gamma; on Simplex(dim, floor), log(1 / floor) serves for both.
    """
    if path_length and not divergence_lipschitz:
        raise ValueError("a moving comparator needs divergence_lipschitz, the gamma of Theorem 9")
    moving = step_size * gradient_bound * (switching_weight + gradient_bound) * horizon
    return (divergence + divergence_lipschitz * path_length) / step_size + moving


@_checked
def corollary_11(
    *,
    step_size: float,
    horizon: int,
    gradient_bound: float,
    diameter: float,
    switching_weight: float,
    path_length: float = 0.0,
) -> float:
    """(25) and (28): Theorem 9 for gradient descent."""
    return theorem_9(
        step_size=step_size,
        horizon=horizon,
        gradient_bound=gradient_bound,
        divergence=diameter * diameter / 2,
        switching_weight=switching_weight,
        divergence_lipschitz=diameter,
        path_length=path_length,
    )


@_checked
def corollary_12(*, meta_rate: float, horizon: int, loss_bound: float, switching_weight: float, prior: float) -> float:
    """(26): Hedge's regret plus its switching cost, against an expert whose first weight was `prior`."""
    surprise = -math.log(_checks.number("prior", prior, most=1))
    return surprise / meta_rate + meta_rate * loss_bound * (switching_weight + loss_bound) * horizon


@_checked
def theorem_13(
    *, step_size: float, horizon: int, gradient_bound: float, diameter: float, switching_weight: float
) -> float:
    """Gradient descent's static policy regret."""
    return (
        step_size * gradient_bound * (gradient_bound + switching_weight) * horizon + 2 * diameter * diameter / step_size
    )


@_checked
def theorem_14(
    *, step_size: float, horizon: int, gradient_bound: float, diameter: float, memory: int, lipschitz: float
) -> float:
    """(30): the same regret as Anava, Hazan and Mannor bound it.

    `lipschitz` is that of Assumption 7, for the whole window. It is at most sqrt(memory + 1) times Assumption 1's.
    """
    each_round = 2 * step_size * gradient_bound * (gradient_bound + lipschitz * memory**1.5)
    return float(each_round * horizon + 2 * diameter * diameter / step_size)


def equation_29(*, diameter: float, path_length: float) -> int:
    """How many members of the pool (8), from the smallest step up, suffice for comparators of this path length.

    >>> equation_29(diameter=2, path_length=15)
    3
    """
    ratio = _checks.number("path_length", path_length, zero=True) / _checks.number("diameter", diameter)
    return math.ceil(math.log2(1 + 2 * ratio) / 2) + 1


@_checked
def theorem_2(
    *, horizon: int, gradient_bound: float, diameter: float, switching_weight: float, path_length: float = 0.0
) -> float:
    """The dynamic policy regret of `Scream.from_bounds`: (27) + (28) + lambda P_T, for the best member."""
    G, weight = gradient_bound, switching_weight
    meta = 2 / tuning.meta_rate(diameter, G, weight, horizon)
    return weight * path_length + min(
        meta * (1 + math.log(i + 1))
        + corollary_11(
            step_size=step,
            horizon=horizon,
            gradient_bound=G,
            diameter=diameter,
            switching_weight=weight,
            path_length=path_length,
        )
        for i, step in enumerate(tuning.step_size_pool(diameter, G, weight, horizon), 1)
    )


@_checked
def lazy_scream(
    *, horizon: int, gradient_bound: float, diameter: float, switching_weight: float, path_length: float = 0.0
) -> float:
    """The dynamic policy regret of `Scream.from_bounds(lazy=True)`: Theorem 2 over episodes, plus the lag."""
    episode = tuning.episode_length(gradient_bound, switching_weight, horizon)
    return (episode - 1) * gradient_bound * path_length + theorem_2(
        horizon=math.ceil(horizon / episode),
        gradient_bound=episode * gradient_bound,
        diameter=diameter,
        switching_weight=switching_weight,
        path_length=path_length,
    )


@_checked
def anytime_scream(
    *,
    horizon: int,
    gradient_bound: float,
    diameter: float,
    switching_weight: float,
    members: int,
    path_length: float = 0.0,
) -> float:
    """The dynamic policy regret of `Scream.from_bounds(anytime=True)`, with `members`, after any `horizon`."""
    G, D, weight, root = gradient_bound, diameter, switching_weight, math.sqrt(horizon)
    rate, losses = tuning.meta_rate(D, G, weight, 1), (weight + G) * D
    reweighing = weight * D * (2 * rate * root * losses + math.log(members * (members + 1)) * math.log(horizon))
    steps = tuning.step_size_pool(D, G, weight, 1)[0] * 2.0 ** np.arange(members)
    best = min(
        root * (math.log(i * (i + 1)) / rate + D * (D + 2 * path_length) / (2 * step) + step * G * (G + 2 * weight))
        for i, step in enumerate(steps, 1)
    )
    return float(best + rate * (0.5 + root) * losses**2 + reweighing + weight * path_length)


@_checked
def doubling_scream(
    *, horizon: int, gradient_bound: float, diameter: float, switching_weight: float, path_length: float = 0.0
) -> float:
    """The dynamic policy regret of `Scream.from_bounds(doubling=True)` after any `horizon`: Theorem 2 in each epoch."""
    weight, compared = switching_weight, switching_weight * path_length
    epoch = functools.partial(theorem_2, gradient_bound=gradient_bound, diameter=diameter, switching_weight=weight)
    lengths = (2**k for k in range(int(horizon).bit_length()))
    return compared + sum(epoch(horizon=length, path_length=path_length) - compared for length in lengths)


def control_constants(
    plant: Plant,
    cost: Cost,
    *,
    horizon: int,
    disturbance_bound: float,
    memory: int | None = None,
    cost_gradient: float | None = None,
    K: ArrayLike | None = None,
) -> ControlConstants:
    """The constants with which `ScreamControl.from_bounds` runs, given the same arguments."""
    quadratic = isinstance(cost, QuadraticCost)
    return _constants.control_constants(
        Model(plant, cost, K), quadratic, horizon, disturbance_bound, memory, cost_gradient
    )


class Lemma18(NamedTuple):
    summed: float  # the sum of the blocks' spectral norms
    summed_bound: float
    frobenius: float
    frobenius_bound: float


def lemma_18(M: ArrayLike) -> Lemma18:
    """(46): the two norms of a policy of shape (memory, inputs, states), each with its bound by the other."""
    blocks = _checks.array("M", M)
    if blocks.ndim != 3 or not blocks.size:
        raise ValueError(f"M has shape {blocks.shape}; expected (memory, inputs, states)")
    summed, frobenius = float(np.linalg.norm(blocks, 2, axis=(1, 2)).sum()), float(np.linalg.norm(blocks))
    return Lemma18(summed, math.sqrt(len(blocks)) * frobenius, frobenius, math.sqrt(min(blocks.shape[1:])) * summed)


class Lemma19(NamedTuple):
    size: float  # D, on states and actions
    state_gap: float  # between the true state and the truncated one
    action_gap: float


def lemma_19(constants: ControlConstants) -> Lemma19:
    """How large states and actions get, and how far truncation moves them."""
    gap = constants.truncation * constants.state_bound
    return Lemma19(constants.state_bound, gap, constants.kappa * gap)


class Lemma20(NamedTuple):
    lipschitz: float
    gradient_bound: float
    diameter: float


def lemma_20(constants: ControlConstants) -> Lemma20:
    """L_f, G_f and D_f, corrected."""
    return Lemma20(constants.lipschitz, constants.gradient_bound, constants.diameter)


def lemma_21(constants: ControlConstants, *, i: int, h: int) -> float:
    """(55): the norm of the transfer matrix Psi_i over h steps."""
    c, decay = constants, 1 - constants.gamma
    direct = decay ** _checks.count("i", i, least=0) * (i <= _checks.count("h", h, least=0))
    return c.kappa**2 * (direct + c.memory * c.kappa_B * c.tau * decay ** (i - 1))


@_checked
def lemma_22(constants: ControlConstants, *, horizon: int) -> float:
    """(58), corrected: how much more than a linear controller its imitation by `from_linear` may cost.

    The kappa and gamma of `constants` must hold for both gains; `dataclasses.replace` sets the worse of each.
    """
    c = constants
    forgotten = 2 * c.kappa**3 * c.disturbance_bound * (1 - c.gamma) ** c.memory / c.gamma
    return (
        horizon * c.cost_gradient * c.state_bound * forgotten * (1 + c.kappa_B * c.kappa**2 * (1 + c.kappa) / c.gamma)
    )


@_checked
def theorem_16(constants: ControlConstants, *, horizon: int) -> float:
    """(39): the gap between the true cost and the truncated loss, summed over the run."""
    size, _, action_gap = lemma_19(constants)
    return 2 * horizon * constants.cost_gradient * size * action_gap


@_checked
def theorem_4(constants: ControlConstants, *, horizon: int, path_length: float = 0.0) -> float:
    """The dynamic policy regret of `ScreamControl.from_bounds`: twice Theorem 16, plus Theorem 2 on the policies.

    `path_length` is that of policies on w = E d, as `hindsight.best_policy(acts_on="w")` gives it.
    """
    return 2 * theorem_16(constants, horizon=horizon) + theorem_2(
        horizon=horizon,
        gradient_bound=constants.gradient_bound,
        diameter=constants.diameter,
        switching_weight=constants.switching_weight,
        path_length=path_length,
    )


@_checked
def lazy_scream_control(constants: ControlConstants, *, horizon: int, path_length: float = 0.0) -> float:
    """The same for `ScreamControl.from_bounds(lazy=True)`, with `lazy_scream` in place of Theorem 2."""
    return 2 * theorem_16(constants, horizon=horizon) + lazy_scream(
        horizon=horizon,
        gradient_bound=constants.gradient_bound,
        diameter=constants.diameter,
        switching_weight=constants.switching_weight,
        path_length=path_length,
    )


class Decomposition(NamedTuple):
    meta: Array  # (members,), as is the next
    base: Array


def decompose(run: Run, learner: Learner, comparator: ArrayLike, *, switching_weight: float) -> Decomposition:
    """The two parts of (6), for each member of `learner`, from a run played with `record=True`.

    For every member their sum bounds the regret on the unary loss plus the weighted switching cost.
    """
    if run.record is None:
        raise ValueError("run has no record of the pool; play it with record=True")
    weight = _checks.number("switching_weight", switching_weight, zero=True)
    gradients, weights, points = run.record
    norm = norm_of(getattr(learner, "mirror", "euclidean"), learner.domain)
    diameter = diameter_in(norm, learner.domain)
    losses = np.einsum("tj,tij->ti", gradients, points)
    losses[1:] += weight * np.linalg.norm(np.diff(points, axis=0), norm, axis=2)
    mixed = (weights * losses).sum() + weight * diameter * abs(np.diff(weights, axis=0)).sum()
    compared = (gradients * as_sequence("comparator", comparator, *gradients.shape)).sum()
    return Decomposition(mixed - losses.sum(axis=0), losses.sum(axis=0) - compared)
