"""The rows of a comparison that know the future."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from scream.analysis.certificate import comparator_memory
from scream.analysis.hindsight import best_policy, clairvoyant
from scream.analysis.hindsight.limited import clairvoyant_within
from scream.errors import DivergenceError
from scream.files.problem import Scenario, account_of, widened
from scream.models import limits
from scream.models.plant import Plant
from scream.simulation.account import Account
from scream.simulation.runs import Simulation, charged_run
from scream.simulation.varying import each_changed
from scream.studies.outcomes import Outcome
from scream.studies.running import keeps_limits

_MAX_WORK = 2e10  # steps times the cube of the states: about ten seconds of dynamic programming


def comparators(scenario: Scenario, like: Simulation | None) -> dict[str, Outcome]:
    """`like` is the best run of a controller, if any finished."""
    books, actuator = account_of(scenario), limits.actuator(scenario.plant, scenario.options)
    sensed = books.plant.C is not None or scenario.sensor_noise is not None
    sight = ("Sees the whole state exactly.",) * sensed
    priced, found, free, fault = "price" in books.signals, {}, None, "no controller finished"
    try:
        free = _unlimited(scenario, books, clairvoyant)
        if not (books.zones or books.signals):  # a policy on d sees no limit, price or path
            memory = comparator_memory(books.plant)
            fixed = _unlimited(scenario, books, partial(best_policy, memory=memory))
            notes = sight + ("Has no actuator limits.",) * (not keeps_limits(actuator, fixed.actions))
            found["best_fixed_policy"] = Outcome(fixed, {"memory": memory}, notes=notes)
    except (ValueError, DivergenceError) as error:  # the first gain may not hold a plant that changes
        fault = str(error)
    if free and keeps_limits(actuator, free.actions) and not books.charge(free.states, free.actions).violations.any():
        return found | {"clairvoyant": Outcome(free, notes=sight)}
    if scenario.limited and (guide := like or free):
        try:
            return found | {"clairvoyant": Outcome(clairvoyant_within(books, actuator, guide), notes=sight)}
        except (ValueError, ImportError) as error:
            fault = f"{str(error)[0].lower()}{str(error)[1:]}"
    if free is None or priced:  # free of its limits it would earn by selling, and bound nothing of use
        return {"clairvoyant": Outcome(None, notes=(f"Not computed: {fault}.",))}
    note = f"This is a lower bound that ignores the limits, since {fault}."
    return found | {"clairvoyant": Outcome(free, notes=(*sight, note), origin="lower bound")}


def _unlimited(scenario: Scenario, books: Account, comparator: Callable[..., Simulation]) -> Simulation:
    """A comparator on the true plant, with every limit left out."""
    true, d = books.plant, scenario.disturbance
    if len(d) * len(true.A) ** 3 > _MAX_WORK:
        raise ValueError("the plant has too many states for a run of this length")
    extra = len(true.A) - len(books.model.A)
    cost = widened(scenario.costs or [scenario.cost] * len(d), len(true.A))
    plant = each_changed(true, lambda now: Plant(now.A, now.B, now.E, delay=now.delay, disturbances=true.disturbances))
    targets = np.pad(books.targets[: len(d)], ((0, 0), (0, extra))) if books.reference.size else None
    price = books.signals["price"][: len(d)] if "price" in books.signals else None
    run = comparator(plant, cost, d, reference=targets, price=price)
    moved = run.states + true.x_op, run.actions + true.u_op, run.final_state + true.x_op
    return charged_run(replace(books, zones=[]), *moved, run.disturbance, scenario.costs or scenario.cost)
