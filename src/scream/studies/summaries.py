"""A comparison as data, and as the tables that people read."""

import dataclasses
from typing import Any

from scream.studies import performance
from scream.studies.outcomes import Outcome, Outcomes, named, share
from scream.studies.verdict import condition, verdict

Rows = list[list[str]]  # the first is the header


def summary(results: Outcomes) -> dict[str, Any]:
    scenario, signals = results.scenario, performance.watched(results.scenario)

    def entry(outcome: Outcome) -> dict[str, Any]:
        found, run = figures(results, outcome), outcome.simulation
        if run is not None:
            found["signals"] = {each.name: performance.of_signal(each, run) for each in signals}
            found["inputs"] = {
                name: performance.of_input(scenario, k, run) for k, name in enumerate(scenario.plant.inputs)
            }
        return found | ({} if outcome.health is None else {"health": dataclasses.asdict(outcome.health)})

    return {
        "title": scenario.title,
        "steps": len(scenario.disturbance),
        "verdict": verdict(results),
        "warnings": [*scenario.warnings, *_notes(results.controllers), *_suspicions(results)],
        "controllers": {name: entry(outcome) for name, outcome in results.controllers.items()},
        "hindsight": {name: entry(outcome) for name, outcome in results.hindsight.items()},
    }


def figures(results: Outcomes, outcome: Outcome) -> dict[str, Any]:
    own = outcome.figures()
    shares = {
        f"share_of_{role}": share(outcome, results.controllers[name])
        for role in ("lqr", "base")
        for name in named(results, role)[:1]
    }
    told = {"tuned_in_hindsight": outcome.tuned, "settings": outcome.settings, "notes": list(outcome.notes)}
    first = {name: own.pop(name) for name in ("total_cost", "peak_state", "peak_action", "seconds_per_step")}
    return {"total_cost": first["total_cost"], "share_of_lqr": None} | shares | first | told | own


def table_rows(results: Outcomes) -> Rows:
    """Columns that would say nothing of this scenario are left out."""
    outcomes = results.controllers | results.hindsight
    entries = {name: figures(results, outcome) for name, outcome in outcomes.items()}
    columns = {
        "total_cost": ("total cost", ".6g"),
        "share_of_base": ("share of base", ".3f"),
        "share_of_lqr": ("share of LQR", ".3f"),
        "bill": ("bill", ".6g"),
        "violations": ("violations", ".4g"),
        "peak_state": ("peak state", ".3g"),
        "peak_action": ("peak action", ".3g"),
    }
    optional = ("share_of_base", "bill", "violations")
    shown = [key for key in columns if key not in optional or any(each.get(key) for each in entries.values())]
    rows = [["controller", *(columns[key][0] for key in shown), "time a step", "set by"]]
    for name, entry in entries.items():
        cells = [_cell(entry[key], columns[key][1]) for key in shown]
        pace = "-" if entry["seconds_per_step"] is None else f"{1e6 * entry['seconds_per_step']:.3g} us"
        rows.append([label(results, name), *cells, pace, outcomes[name].origin])
    return rows


def figure_rows(results: Outcomes, figures: dict[str, dict[str, float]]) -> Rows:
    """From what `performance` gives for each run."""
    keys = list(next(iter(figures.values()), ()))
    header = ["controller", *(key.replace("_", " ").replace("rms", "RMS") for key in keys)]
    forms = [".1%" if key.startswith("time") else ".4g" for key in keys]
    return [header, *([label(results, name), *map(_cell, own.values(), forms)] for name, own in figures.items())]


def remarks(results: Outcomes) -> list[str]:
    """Every note, and the default controller's health."""
    lines = _notes(results.controllers) + _notes(
        {label(results, name): each for name, each in results.hindsight.items()}
    )
    lines += [f"{name}: {condition(each.health)}" for name, each in results.controllers.items() if each.health]
    if papers := [name for name in named(results, "paper") if results.controllers[name].simulation]:
        lines.append(f"{', '.join(papers)}: The paper's algorithm with its cautious constants; the one to use is auto.")
    if any(results.controllers[name].figures()["violations"] for name in named(results, "lqr")):
        lines.append("LQR knows nothing of soft limits, but every row is charged for them.")
    plant = results.scenario.plant
    return lines + ["Peaks are measured from the operating point."] * bool(plant.x_op.any() or plant.u_op.any())


def label(results: Outcomes, name: str) -> str:
    return name if name in results.controllers else name.replace("_", " ")


def _cell(value: float | None, form: str) -> str:
    if value is None:
        return "-"
    return format(value, ".3g" if form == ".3f" and not (value == 0 or 0.01 <= abs(value) < 100) else form)


def _notes(outcomes: dict[str, Outcome]) -> list[str]:
    return [f"{name}: {note}" for name, outcome in outcomes.items() for note in outcome.notes]


def _suspicions(results: Outcomes) -> list[str]:
    healths = {name: outcome.health for name, outcome in results.controllers.items() if outcome.health}
    return [f"{name}: {each}" for name, health in healths.items() for each in health.suspected]
