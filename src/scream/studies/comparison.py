"""Runs several controllers on one scenario."""

import functools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from scream import _checks
from scream._checks import Array
from scream.analysis.certificate import comparator_memory
from scream.analysis.hindsight import best_policy, clairvoyant
from scream.control.adaptive.controller import AutoScreamControl
from scream.control.controller import Controller
from scream.errors import DivergenceError, collecting
from scream.files.atomic import PathLike
from scream.files.scenario import Scenario
from scream.simulation.runs import Simulation
from scream.studies.contenders import NAMES, Progress, check_name, contender

_WORTH_SAYING = 0.02  # a smaller difference in cost is a tie


@dataclass(frozen=True)
class Outcome:
    """One controller's run. `simulation` is None if it diverged or could not be made; `notes` then say why."""

    simulation: Simulation | None
    settings: dict[str, Any] = field(default_factory=dict)
    tuned: bool = False
    seconds_per_step: float | None = None
    notes: tuple[str, ...] = ()
    weights: pd.DataFrame | None = None  # the self-tuning pool's, by step

    def figures(self) -> dict[str, float | None]:
        run = self.simulation
        if run is None:
            return dict.fromkeys(("total_cost", "peak_state", "peak_action", "seconds_per_step"))
        return {
            "total_cost": run.total_cost,
            "peak_state": float(abs(run.states - run.plant.x_op).max()),
            "peak_action": float(abs(run.actions - run.plant.u_op).max()),
            "seconds_per_step": self.seconds_per_step,
        }


@dataclass(frozen=True, repr=False)
class Comparison:
    """The `controllers`' outcomes by name, and the comparators in `hindsight`."""

    scenario: Scenario
    controllers: dict[str, Outcome]
    hindsight: dict[str, Outcome]

    @property
    def verdict(self) -> str:
        """What was saved, in words."""
        costs = {
            name: outcome.simulation.total_cost for name, outcome in self.controllers.items() if outcome.simulation
        }
        name = next((name for name in reversed(NAMES) if name in self.controllers), "lqr")
        if name not in costs or "lqr" not in costs:
            failed = [each for each in dict.fromkeys(("lqr", name)) if each not in costs]
            return (
                f"{' and '.join(failed)} did not finish, so there is nothing to compare. "
                + self.controllers[failed[0]].notes[0]
            )
        if name == "lqr" or costs["lqr"] == 0:
            return f"LQR costs {costs['lqr']:.6g}."
        share = costs[name] / costs["lqr"]
        if share < 1 - _WORTH_SAYING:
            words = f"{name} saves {1 - share:.1%} of LQR's cost."
        else:
            words = f"Adapting does not help here: {name} costs {share:.1%} of what LQR does."
        rival = min(
            (each for each in ("observer", "gpc") if each in costs and each != name),
            key=costs.__getitem__,
            default=None,
        )
        if rival is not None and costs[rival] > 0:
            gap = costs[name] / costs[rival] - 1
            amount = (
                "about the same as"
                if abs(gap) < _WORTH_SAYING
                else f"{abs(gap):.1%} {'more' if gap > 0 else 'less'} than"
            )
            words += f" It costs {amount} the best rival, {rival}, which was tuned in hindsight."
        return words

    def to_dict(self) -> dict[str, Any]:
        """What `scream run --json` prints."""
        lqr = self.controllers["lqr"].figures()["total_cost"]

        def entry(outcome: Outcome) -> dict[str, Any]:
            figures = outcome.figures()
            share = figures["total_cost"] / lqr if lqr and figures["total_cost"] is not None else None
            told = {"tuned_in_hindsight": outcome.tuned, "settings": outcome.settings, "notes": list(outcome.notes)}
            return {"total_cost": figures.pop("total_cost"), "share_of_lqr": share} | figures | told

        return {
            "title": self.scenario.title,
            "steps": len(self.scenario.disturbance),
            "verdict": self.verdict,
            "warnings": [
                *self.scenario.warnings,
                *(f"{name}: {note}" for name, outcome in self.controllers.items() for note in outcome.notes),
            ],
            "controllers": {name: entry(outcome) for name, outcome in self.controllers.items()},
            "hindsight": {name: entry(outcome) for name, outcome in self.hindsight.items()},
        }

    def to_frame(self) -> pd.DataFrame:
        """One row for each controller and comparator. Peaks are measured from the operating point."""
        summary = self.to_dict()
        rows = summary["controllers"] | summary["hindsight"]
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("controller")

    def trajectories(self) -> pd.DataFrame:
        """One row for each controller and step: time, states, actions and cost."""
        runs = {name: outcome.simulation.to_frame() for name, outcome in self.controllers.items() if outcome.simulation}
        return pd.concat(runs, names=["controller"]).reset_index(allow_duplicates=True) if runs else pd.DataFrame()

    def plot(self, path: PathLike) -> None:
        """Draws cumulative cost, the costliest states and the actions, as PNG, SVG or PDF."""
        from scream.studies import figures

        figures.save(figures.overview(self), path)

    def report(self, path: PathLike) -> None:
        """Writes one self-contained HTML page."""
        from scream.studies.report import write_report

        write_report(self, path)

    def __repr__(self) -> str:
        return f"{self.verdict}\n{self.to_frame().iloc[:, :4]}"

    def _repr_html_(self) -> str:
        from scream.studies.report import summary_html

        return summary_html(self)


def compare(
    scenario: Scenario,
    controllers: Sequence[str] = NAMES,
    *,
    hindsight: bool = True,
    progress: Callable[[str, int], None] | None = None,
) -> Comparison:
    """Runs the named controllers, and always LQR, on `scenario`.

    `observer` and `gpc` are tuned in hindsight on this scenario, `scream` has Theorem 4's constants, and
    `auto` is given nothing. `progress` is called with what is running and the steps done.

    >>> from scream import load_scenario
    >>> compare(load_scenario("building"), ["observer"], hindsight=False).verdict
    "observer saves 71.2% of LQR's cost."
    """
    _checks.instance("scenario", scenario, Scenario, "scream.load_scenario(path)")
    chosen = {"lqr", *([controllers] if isinstance(controllers, str) else controllers)}
    for name in chosen:
        check_name(name)
    outcomes = {}
    for name in (name for name in NAMES if name in chosen):
        try:
            outcomes[name] = run_controller(name, scenario, {}, progress and functools.partial(progress, name))
        except ValueError as error:
            if name == "lqr":  # the others may be out of reach for a scenario that is sound
                raise
            outcomes[name] = Outcome(None, notes=(f"Not run: {error}.",))
    if hindsight and progress:
        progress("hindsight", 0)
    return Comparison(scenario, outcomes, _hindsight(scenario) if hindsight else {})


def run_controller(name: str, scenario: Scenario, options: dict[str, Any], progress: Progress = None) -> Outcome:
    entry = contender(name, scenario, options, progress)
    controller = entry.controller
    marks: list[tuple[int, float]] = []
    weights: dict[int, dict[str, float]] = {}

    def watch(done: int) -> None:
        marks.append((done, time.perf_counter() - idle[0]))
        if isinstance(controller, AutoScreamControl):
            weights[done] = controller.weights
        if progress:
            progress(done)
        idle[0] = time.perf_counter() - marks[-1][1]

    idle = [0.0]  # time spent outside the loop
    with collecting() as caught:
        try:
            simulation = scenario.simulate(controller, progress=watch)
        except DivergenceError as error:
            return Outcome(None, entry.settings, entry.tuned, notes=(_sentence(error),))
    notes = [_sentence(warning) for warning in caught[:1]]
    if len(caught) > 1:
        notes.append(f"{len(caught) - 1} more warnings followed.")
    if name == "lqr":
        notes += _pinned_input(controller, simulation.actions)
    pace: Array = np.subtract(marks[-1], marks[0])  # the first piece may include compiling
    seconds = float(pace[1] / pace[0]) if pace[0] else None
    history = pd.DataFrame.from_dict(weights, orient="index") if weights else None
    return Outcome(simulation, entry.settings, entry.tuned, seconds, tuple(notes), history)


def _pinned_input(controller: Controller, actions: Array) -> list[str]:
    """A note, if an input hardly ever leaves its limit."""
    pinned = ((actions <= controller._limits.lowest) | (actions >= controller._limits.highest)).mean(axis=0)
    if pinned.max() <= 0.9:
        return []
    return [
        f"{controller.plant.inputs[pinned.argmax()]} is at a limit in {pinned.max():.0%} of the steps, so there is "
        "little to decide. Limits are absolute, and not measured from u_op."
    ]


def _hindsight(scenario: Scenario) -> dict[str, Outcome]:
    plant, cost = scenario.true_plant or scenario.plant, scenario.cost
    extra = len(plant.A) - len(scenario.plant.A)
    reference = scenario.reference
    if extra:  # unmodelled states cost nothing
        cost = type(cost)(np.pad(cost.Q, (0, extra)), cost.R, np.pad(cost.N, ((0, extra), (0, 0))))
        reference = np.pad(reference, ((0, 0), (0, extra))) if reference is not None and plant.C is None else reference
    idealised = plant.C is not None or scenario.sensor_noise is not None or set(scenario.options) - {"K"}
    notes = ("Sees the whole state exactly, and has no actuator limits.",) if idealised else ()
    memory = comparator_memory(plant)
    try:
        fixed = best_policy(plant, cost, scenario.disturbance, memory=memory, reference=reference)
        best = clairvoyant(plant, cost, scenario.disturbance, reference=reference)
    except ValueError as error:
        return {"clairvoyant": Outcome(None, notes=(f"Not computed: {error}.",))}
    return {
        "best_fixed_policy": Outcome(fixed, {"memory": memory}, notes=notes),
        "clairvoyant": Outcome(best, notes=notes),
    }


def _sentence(message: object) -> str:
    return f"{str(message)[0].upper()}{str(message)[1:]}."


def table_rows(comparison: Comparison) -> list[list[str]]:
    """The comparison as people read it; the first row is the header."""
    summary = comparison.to_dict()
    rows = [["controller", "total cost", "share of LQR", "peak state", "peak action", "time a step", "set by"]]
    for name, entry in (summary["controllers"] | summary["hindsight"]).items():
        formats = {"total_cost": "{:.6g}", "share_of_lqr": "{:.3f}", "peak_state": "{:.3g}", "peak_action": "{:.3g}"}
        cells = ["-" if entry[key] is None else form.format(entry[key]) for key, form in formats.items()]
        pace = "-" if entry["seconds_per_step"] is None else f"{1e6 * entry['seconds_per_step']:.3g} us"
        origins = {
            "lqr": "your K" if "K" in comparison.scenario.options else "Riccati",
            "scream": "Theorem 4",
            "auto": "itself",
        }
        rows.append(
            [
                name.replace("_", " "),
                *cells,
                pace,
                "tuned in hindsight" if entry["tuned_in_hindsight"] else origins.get(name, "hindsight"),
            ]
        )
    return rows


def remarks(comparison: Comparison) -> list[str]:
    outcomes = comparison.controllers | comparison.hindsight
    notes = [f"{name.replace('_', ' ')}: {note}" for name, outcome in outcomes.items() for note in outcome.notes]
    shifted = comparison.scenario.plant.x_op.any() or comparison.scenario.plant.u_op.any()
    return [*notes, "Peaks are measured from the operating point."] if shifted else notes
