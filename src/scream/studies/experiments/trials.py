"""One cell of an experiment: a problem is drawn, and every method runs on it."""

import contextlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from scream.analysis import bounds
from scream.analysis.regret import closed_loop, control_regret, path_length, policy_regret
from scream.control.baselines.feedback import LQR
from scream.control.paper.policies import DisturbanceActionPolicy
from scream.errors import DivergenceError, collecting
from scream.files.problem import Scenario
from scream.learning.domains import Domain
from scream.learning.learner import Learner
from scream.learning.losses import Loss, OutcomeLoss, as_sequence
from scream.learning.play import play
from scream.simulation.varying import felt
from scream.studies import contenders, makers
from scream.studies.contenders import REDUCED, Recipe
from scream.studies.experiments.design import Bounded, Design, Maker
from scream.studies.learners import LEARNERS, USUAL, facts, make_learner

Figures = dict[str, dict[str, float]]  # by method, and then by measure

_BOUNDS: dict[Any, Callable[..., float]] = {
    "gd": lambda learner, **given: bounds.theorem_1(step_size=learner.step_size, **given),
    "scream": lambda _, **given: bounds.theorem_2(**given),
    "lazy": lambda _, **given: bounds.lazy_scream(**given),
    "anytime": lambda learner, **given: bounds.anytime_scream(members=len(learner.weights), **given),
    "doubling": lambda _, **given: bounds.doubling_scream(**given),
}


class Method(NamedTuple):
    label: str
    given: str | Maker
    is_learner: bool


def trial(design: Design, methods: Sequence[Method], seed: int, horizon: int, value: Any) -> list[dict[str, Any]]:
    """One row for each method."""
    drawn = design.problem(np.random.default_rng(seed), horizon, *[value] * bool(design.values))
    rows: dict[str, dict[str, Any]] = {}
    for part, found in (drawn if isinstance(drawn, Mapping) else {"": drawn}).items():
        problem, upper, lower = found if isinstance(found, Bounded) else Bounded(found)
        parts = tuple(problem) if isinstance(problem, tuple | list) else (problem,)
        if len(parts) in (1, 2) and isinstance(parts[0], Scenario):
            told = {"memory": value} if design.setting == "memory" else {}
            figures = _control(design, methods, told, upper, *parts)
        elif len(parts) in (2, 3) and isinstance(parts[0], Loss) and isinstance(parts[1], Domain):
            figures = _learning(methods, *parts)
        else:
            raise TypeError(
                "the problem must return (loss, domain) or a Scenario, with a comparator after them if you like; got "
                + ", ".join(type(each).__name__ for each in parts)
            )
        for label, own in figures.items():
            own |= {} if lower is None else {"lower bound": lower}
            kept = {f"{part} {name}".strip(): x for name, x in own.items()}
            rows.setdefault(label, {design.setting: value, "method": label}).update(kept)
    return [row | {"seed": seed} for row in rows.values()]


def _learning(methods: Sequence[Method], loss: Loss, domain: Domain, comparator: Any = None) -> Figures:
    if wrong := [each.label for each in methods if not each.is_learner]:
        raise ValueError(f"{wrong[0]} is a controller, but this problem is a stream of losses; name learners")
    known, figures = _facts(loss, domain), {}
    for label, given, _ in methods or [Method(name, name, True) for name in USUAL]:
        learner = make_learner(given, domain, known)
        run = play(learner, loss)
        if comparator is None:
            unary = float(run.unary_losses.sum())
            figures[label] = {"loss": unary, "switching": run.total_loss - unary, "total": run.total_loss}
            continue
        figures[label] = {"regret": float(policy_regret(run, comparator)[-1])}
        if isinstance(given, str) and given in _BOUNDS:
            stream = {name: known[name] for name in ("horizon", "gradient_bound", "switching_weight")}
            travelled = path_length(as_sequence("comparator", comparator, *run.decisions.shape))[-1]
            figures[label]["bound"] = _BOUNDS[given](learner, **stream, diameter=domain.diameter, path_length=travelled)
    return figures


def _facts(loss: Loss, domain: Domain) -> dict[str, Any]:
    if isinstance(loss, OutcomeLoss):
        return facts(loss, domain, loss.switching_cost if len(loss.taps) == 1 else loss.switching_weight(domain))
    known: dict[str, Any] = {"horizon": loss.rounds}
    for name in ("gradient_bound", "switching_weight"):
        with contextlib.suppress(ValueError):  # a learner that needs one says so
            known[name] = getattr(loss, name)(domain)
    return known


def _control(
    design: Design,
    methods: Sequence[Method],
    told: dict[str, Any],
    upper: Mapping[str, float],
    scenario: Scenario,
    comparator: Any = None,
) -> Figures:
    plain, figures = scenario.simulate(scenario.controller(LQR)), {}
    if isinstance(comparator, DisturbanceActionPolicy):
        comparator = closed_loop(comparator, plain)
    largest = float(np.linalg.norm(felt(plain.plant, plain.disturbance), axis=1).max())
    known = told | {"horizon": len(plain.costs), "disturbance_bound": largest or 1.0}
    for method in methods or [Method(name, name, False) for name in ("gpc", "auto")]:
        recipe = recipe_for(design, method)
        named = inspect.signature(recipe.kind).parameters
        options = {name: x for name, x in (known if recipe.role == "yours" else told).items() if name in named}
        measure = "share of LQR's cost" if comparator is None else "regret"
        try:
            with collecting():  # a rival that is told a bound may pass it
                run = scenario.simulate(contenders.contender(recipe, scenario, options).controller)
            found = run.total_cost / plain.total_cost if comparator is None else control_regret(run, comparator)[-1]
        except DivergenceError:
            found = np.inf
        figures[method.label] = {measure: float(found)}
        if isinstance(method.given, str) and not method.is_learner and method.given in upper:
            figures[method.label]["bound"] = upper[method.given]
    return figures


def recipe_for(design: Design, method: Method) -> Recipe:
    _, given, is_learner = method
    if isinstance(given, str) and (is_learner or given.startswith(REDUCED)):
        given, is_learner = makers.find(given.removeprefix(REDUCED), LEARNERS, Learner), True
    if isinstance(given, str):
        return contenders.yours(design.by_hand[given]) if given in design.by_hand else contenders.recipe(given)
    if is_learner:
        return contenders.yours(design.reduce(given)) if design.reduce else contenders.reduced(given)
    return contenders.yours(given)
