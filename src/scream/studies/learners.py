"""The learners that commands know by name, and what each is told of a stream."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from scream.learning import links
from scream.learning.auto import AutoScream
from scream.learning.descent import GradientDescent
from scream.learning.domains import Domain
from scream.learning.learner import Learner
from scream.learning.losses import OutcomeLoss
from scream.learning.rivals.bandit import BanditDescent
from scream.learning.rivals.covering import StronglyAdaptive
from scream.learning.rivals.newton import OnlineNewtonStep
from scream.learning.rivals.sword import Sword, SwordPlusPlus
from scream.learning.scream import Ader, Scream
from scream.studies.makers import make


def _newton(domain: Domain, gradient_bound: float) -> Learner:
    """It is given the most curvature that its theory would use."""
    concavity = 1 / (gradient_bound * domain.diameter)
    return OnlineNewtonStep.from_bounds(domain, gradient_bound=gradient_bound, exp_concavity=concavity)


LEARNERS: dict[str, Callable[..., Learner]] = {
    "gd": GradientDescent.from_bounds,
    "ader": Ader.from_bounds,
    "scream": Scream.from_bounds,
    "lazy": partial(Scream.from_bounds, lazy=True),
    "anytime": partial(Scream.from_bounds, anytime=True),
    "doubling": partial(Scream.from_bounds, doubling=True),
    "sword": Sword.from_bounds,
    "sword-small-loss": partial(Sword.from_bounds, small_loss=True),
    "sword++": SwordPlusPlus.from_bounds,
    "saol": StronglyAdaptive,
    "newton": _newton,
    "bandit-1": BanditDescent.from_bounds,
    "bandit-2": partial(BanditDescent.from_bounds, points=2),
    "auto": AutoScream,
}
USUAL = ("gd", "ader", "scream", "lazy", "auto")


def facts(loss: OutcomeLoss, domain: Domain, switching_weight: float) -> dict[str, Any]:
    """What a learner may ask for by the name of an argument. Each is taken from the whole stream, in advance."""
    G, D = loss.gradient_bound(domain) or 1.0, domain.diameter
    widest = float(np.einsum("ij,ij->i", loss.features, loss.features).max()) or 1.0
    smoothness = {links.SQUARED: widest, links.HUBER: widest, links.LOGISTIC: widest / 4, links.LOG_WEALTH: G * G}
    return {
        "horizon": loss.rounds,
        "gradient_bound": G,
        "switching_weight": switching_weight,
        "smoothness": smoothness.get(loss.link.kind, G / D),  # any value serves a linear loss, and none a kinked one
        "loss_bound": float(abs(loss.unary_values(domain.project(np.zeros(domain.dim)))).max()) + G * D,
    }


def make_learner(name: str | Callable[..., Any], domain: Domain, known: dict[str, Any]) -> Learner:
    return make(name, LEARNERS, Learner, {"domain": domain}, known)
