"""Runs an experiment over seeds."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import pandas as pd

from scream import _checks
from scream.studies.contenders import REDUCED
from scream.studies.experiments import control, learning, rates
from scream.studies.experiments.design import Design, Maker
from scream.studies.experiments.results import Experiment
from scream.studies.experiments.trials import Method, recipe_for, trial
from scream.studies.workers import Task, Workers

DESIGNS = learning.DESIGNS | control.DESIGNS | rates.DESIGNS
MAX_CELLS = 100_000

Methods = Sequence[str | Maker] | Mapping[str, str | Maker]


def experiment(
    problem: str | Callable[..., Any],
    *,
    seeds: int | Iterable[int] = 5,
    horizons: int | Iterable[int] | None = None,
    values: Iterable[Any] | None = None,
    learners: Methods = (),
    controllers: Methods = (),
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Experiment:
    """Runs every method on a problem, for each seed and each horizon or value. All methods meet the same draws.

    Args:
        problem: the name of a built-in experiment, or a function of (rng, horizon). It returns `(loss, domain)` or a
            `Scenario`. With a comparator after them, as `policy_regret` or `control_regret` takes it, the regret is
            measured. A dictionary of several such problems gives each one's measures under its key.
        seeds: how many, from 0 on, or which.
        horizons: several, for a rate in the horizon; or one, to go with `values`.
        values: for the function's third parameter, such as a path length. The results name the setting after it.
        learners, controllers: built-in names, `module:name`s, or classes or functions that make one; a mapping gives
            them labels. On a `Scenario`, a learner goes through `LearnerControl`.
        workers, scheduler: a number of local processes, or the address of a Dask cluster. They change no result. By
            default it all runs in this process.
        progress: called now and then with the number of cells done, and their total.

    >>> result = experiment("horizon", seeds=3, horizons=[1000, 4000, 16000], learners=["scream"])
    >>> bool(0.4 < result.exponents().loc["scream", "exponent"] < 0.6)
    True
    """
    design = _design(problem, horizons, values)
    methods = _methods(design, learners, controllers)
    chosen = _distinct(
        "seeds", seeds if isinstance(seeds, Iterable) else range(_checks.count("seeds", seeds, most=1000))
    )
    points = product(design.horizons, design.values) if design.values else ((T, T) for T in design.horizons)
    cells = list(product([_checks.count("each seed", each, least=0) for each in chosen], points))
    _checks.count("the number of seeds, times that of horizons or values,", len(cells), most=MAX_CELLS)
    tasks = [partial(trial, design, methods, seed, *point) for seed, point in cells]
    done: dict[int, list[dict[str, Any]]] = {}
    for i, rows in _run(tasks, workers, scheduler, lambda: progress(len(done), len(tasks)) if progress else None):
        done[i] = rows
    runs = pd.DataFrame([row for i in sorted(done) for row in done[i]])
    last = [*(name for name in runs.columns[2:] if name.endswith("bound")), "seed"]
    length = f" The horizon is {design.horizons[0]:,}." if design.values else ""
    return Experiment((design.description + length).strip(), runs[[*runs.columns.drop(last), *last]])


def built_in(name: str) -> Design:
    if name not in DESIGNS:
        raise ValueError(f"there is no experiment {name!r}; choose from: {', '.join(DESIGNS)}")
    return DESIGNS[name]


def _design(problem: Any, horizons: Any, values: Any) -> Design:
    if not (isinstance(problem, str) or callable(problem)):
        raise TypeError(f"problem must be a name, or a function of (rng, horizon); got {type(problem).__name__}")
    design = built_in(problem) if isinstance(problem, str) else Design(problem)
    if horizons is not None:
        given = _distinct("horizons", horizons if isinstance(horizons, Iterable) else [horizons])
        design = replace(design, horizons=[_checks.count("each horizon", T, most=_checks.MAX_ROWS) for T in given])
    if not design.horizons:
        raise ValueError("horizons is missing; give the lengths of the runs, as in horizons=[1000, 10_000]")
    if values is not None:
        design = replace(design, values=_distinct("values", values))
    if design.values and len(design.horizons) > 1:
        raise ValueError("an experiment varies one thing; with values, give one horizon")
    design.check()
    return design


def _distinct(name: str, given: Iterable[Any]) -> list[Any]:
    found = [given] if isinstance(given, str) else list(given)
    if not found or len(set(found)) < len(found):
        raise ValueError(f"{name} must be one or more, all different; got {found!s:.60}")
    return found


def _methods(design: Design, learners: Methods, controllers: Methods) -> list[Method]:
    if design.on_learners and controllers:
        raise ValueError("this experiment is on learners; name them with --learner, or learners=")
    if not (learners or controllers):
        return [Method(name, name, design.on_learners) for name in design.usual]
    beside = bool(controllers) or (bool(design.usual) and not design.on_learners)  # where "scream" is a controller
    methods = [*_labelled(learners, True, REDUCED * beside), *_labelled(controllers, False, "")]
    _distinct("the methods' labels", [each.label for each in methods])
    for method in methods:
        recipe_for(design, method)  # a wrong name is found before anything runs
    return methods


def _labelled(given: Methods, is_learner: bool, prefix: str) -> Iterator[Method]:
    listed = [given] if isinstance(given, str) or callable(given) else given
    for label, each in given.items() if isinstance(given, Mapping) else ((None, x) for x in dict.fromkeys(listed)):
        if not (isinstance(each, str) or callable(each)):
            raise TypeError(
                f"each method must be a name, a class or a function, since every run needs a new one; got {each!r:.60}"
            )
        name = prefix + each if isinstance(each, str) else getattr(each, "__name__", "yours")
        yield Method(name if label is None else str(label), each, is_learner)


def _run(
    tasks: Sequence[Task], workers: int | None, scheduler: str | None, tick: Callable[[], None]
) -> Iterator[tuple[int, Any]]:
    if workers is None and scheduler is None:
        for i, task in enumerate(tasks):
            yield i, task()
            tick()
        return
    if scheduler is None:
        try:
            pickle.dumps(tasks[0])
        except (pickle.PicklingError, AttributeError) as error:
            raise ValueError(
                f"workers must import the problem and the methods, so put them in a module: {error}"
            ) from None
    with Workers(workers, scheduler) as pool:
        for i, result in pool.run(enumerate(tasks), tick):
            if isinstance(result, BaseException):
                raise result
            yield i, result
