"""What running controllers on a scenario yields."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from scream.control.adaptive.health import Health
from scream.files.problem import Scenario
from scream.simulation.runs import Simulation

FIGURES = ("total_cost", "bill", "violations", "peak_state", "peak_action", "seconds_per_step")


@dataclass(frozen=True)
class Outcome:
    """One controller's run. `simulation` is None if it diverged or could not be made; `notes` then say why."""

    simulation: Simulation | None
    settings: dict[str, Any] = field(default_factory=dict)
    tuned: bool = False
    seconds_per_step: float | None = None
    notes: tuple[str, ...] = ()
    weights: pd.DataFrame | None = None  # the self-tuning pool's, by step
    role: str = "hindsight"  # or a contender's
    origin: str = "hindsight"  # what set it
    controller: Any = None  # as the run left it
    health: Health | None = None

    def figures(self) -> dict[str, float | None]:
        run = self.simulation
        if run is None:
            return dict.fromkeys(FIGURES)
        parts = (0.0 if part is None else float(part.sum()) for part in (run.bills, run.violations))
        peaks = float(abs(run.states - run.plant.x_op).max()), float(abs(run.actions - run.plant.u_op).max())
        return dict(zip(FIGURES, (run.total_cost, *parts, *peaks, self.seconds_per_step), strict=True))


@dataclass(frozen=True, repr=False)
class Outcomes:
    """The `controllers`' outcomes by name, and the comparators in `hindsight`."""

    scenario: Scenario
    controllers: dict[str, Outcome]
    hindsight: dict[str, Outcome]


def named(results: Outcomes, *roles: str) -> list[str]:
    return [name for name, outcome in results.controllers.items() if outcome.role in roles]


def headline(results: Outcomes) -> str:
    """The controller that the comparison is about."""
    return list(results.controllers)[-1]


def incumbent(results: Outcomes) -> str:
    """What runs today: the user's base, or else LQR."""
    return [next(iter(results.controllers)), *named(results, "base")][-1]


def runs(results: Outcomes) -> dict[str, Simulation]:
    """Of all that finished."""
    return {
        name: each.simulation for name, each in (results.controllers | results.hindsight).items() if each.simulation
    }


def share(outcome: Outcome, of: Outcome | None) -> float | None:
    """None unless `of` cost more than nothing, which with prices it need not."""
    if outcome.simulation and of and of.simulation and of.simulation.total_cost > 0:
        return outcome.simulation.total_cost / of.simulation.total_cost
    return None


def sentence(message: object) -> str:
    return f"{str(message)[0].upper()}{str(message)[1:]}."
