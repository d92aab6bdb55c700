"""The learners that commands know by name, and what each is told of a stream."""

import inspect
import pkgutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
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


def find_learner(name: str) -> Callable[..., Learner]:
    """A built-in learner's maker, or the user's class or function `module:name`."""
    if name in LEARNERS:
        return LEARNERS[name]
    if ":" not in name:
        raise ValueError(f"there is no learner {name!r}; choose from: {', '.join(LEARNERS)}, or give module:name")
    sys.path.insert(0, str(Path.cwd()))
    try:
        found: Callable[..., Learner] = pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"cannot find the learner {name!r}: {error}") from None
    finally:
        sys.path.remove(str(Path.cwd()))
    if not callable(found):
        raise ValueError(f"{name} must be a Learner's class, or a function that makes one; got {type(found).__name__}")
    return found


def make_learner(name: str, domain: Domain, known: dict[str, Any]) -> Learner:
    """Calls the maker with the domain, and with those of the `known` facts that it names."""
    make = find_learner(name)
    signature = inspect.signature(make)
    asked = {fact: value for fact, value in known.items() if fact in signature.parameters}
    try:
        signature.bind(domain, **asked)
    except TypeError as error:
        raise ValueError(
            f"{name} is called with the domain, and with any of {', '.join(known)} that it names; but: {error}. "
            "Give its other arguments defaults"
        ) from None
    learner = make(domain, **asked)
    if not isinstance(learner, Learner):
        raise ValueError(f"{name} must return a scream.Learner; got {type(learner).__name__}")
    return learner
