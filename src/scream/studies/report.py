"""A comparison as one self-contained page, from which an engineer can decide."""

import base64
import dataclasses
import hashlib
import json
import math
import platform
from collections.abc import Iterator
from importlib import metadata
from typing import Any, NamedTuple

import jinja2
import numpy as np
from matplotlib.figure import Figure

import scream
from scream.control.adaptive import linear
from scream.control.adaptive.health import Health
from scream.files.atomic import PathLike, write_text
from scream.models import margins as frequency
from scream.models.plant import is_linear
from scream.studies import charts, figures, performance, summaries
from scream.studies.outcomes import Outcomes, headline, named, runs
from scream.studies.summaries import Rows
from scream.studies.verdict import verdict

_LONGEST_SOURCE = 200_000  # characters
_MOST_TABLES = 8  # of signals, and of inputs
_MOST_INPUTS = 8  # for margins, whose work grows as the cube of this
_OFTEN = 0.05  # of the steps
_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("scream.studies"), autoescape=True)


class Part(NamedTuple):
    heading: str
    caption: str
    tables: tuple[tuple[str, Rows], ...] = ()  # each with its title
    pictures: tuple[str, ...] = ()  # for a wide page and for a narrow one


def summary_html(results: Outcomes) -> str:
    return _TEMPLATES.get_template("summary.html").render(_summary(results))


def write_report(results: Outcomes, path: PathLike) -> None:
    scenario = results.scenario
    cut = "\n# ... cut here for length" * (len(scenario.source) > _LONGEST_SOURCE)
    page = _TEMPLATES.get_template("report.html").render(
        _summary(results),
        title=scenario.title,
        steps=f"{len(scenario.disturbance):,}",
        parts=[*_in_units(results), *_over_time(results), *_robustness(results), *_learning(results)],
        settings=_settings(results),
        source=scenario.source[:_LONGEST_SOURCE] + cut,
    )
    write_text(path, page)


def _summary(results: Outcomes) -> dict[str, Any]:
    return {
        "verdict": verdict(results),
        "headline": headline(results),
        "rows": summaries.table_rows(results),
        "remarks": [*results.scenario.warnings, *summaries.remarks(results)],
    }


def _drawn(heading: str, caption: str, figure: Figure, *tables: tuple[str, Rows]) -> Part:
    wide = figures.render(figure)
    pictures = (base64.b64encode(each).decode() for each in (wide, figures.render(figures.narrowed(figure))))
    return Part(heading, caption, tables, tuple(pictures))


def _in_units(results: Outcomes) -> Iterator[Part]:
    scenario, finished = results.scenario, runs(results)
    if not finished:
        return
    signals = sorted(performance.watched(scenario), key=lambda each: -each.cost(next(iter(finished.values()))))
    errors = {
        each.name: {name: performance.of_signal(each, run) for name, run in finished.items()}
        for each in signals[:_MOST_TABLES]
    }
    work = {
        title: {name: performance.of_input(scenario, k, run) for name, run in finished.items()}
        for k, title in enumerate(scenario.plant.inputs[:_MOST_TABLES])
    }
    about_errors = "In each signal's own units, from its reference or else from the operating point."
    about_errors += " An excess is the distance outside its limits." * any(each.penalty for each in signals)
    about_work = "Actions are measured from the operating point. Travel is the sum of the sizes of all moves."
    for heading, caption, tables in (("Errors", about_errors, errors), ("The actuators' work", about_work, work)):
        yield Part(
            heading, caption, tuple((name, summaries.figure_rows(results, each)) for name, each in tables.items())
        )


def _over_time(results: Outcomes) -> Iterator[Part]:
    most, name = figures.MOST_PANELS, headline(results)
    yield _drawn("Cumulative cost", "Lower is better.", charts.costs(results))
    caption = f"Up to {most} of the costliest signals, and {most} inputs. Every peak is drawn."
    yield _drawn("The whole run", caption, charts.signals_and_actions(results))
    if name in runs(results):
        caption = f"The {charts.CLOSE_UP_STEPS} steps around the worst that {name} did, bills aside."
        yield _drawn("The worst stretch", caption, charts.signals_and_actions(results, close_up=True))


def _robustness(results: Outcomes) -> Iterator[Part]:
    scenario, heading = results.scenario, "Sensitivity and margins"
    for outcome in [results.controllers[name] for name in named(results, "auto")][-1:]:
        if outcome.health is None:
            continue
        yield Part("Health", "The controller's own account, at the end of the run.", (("", _health(outcome.health)),))
        if not is_linear(scenario.plant):
            continue
        if len(scenario.plant.inputs) > _MOST_INPUTS:
            yield Part(heading, f"Not computed for over {_MOST_INPUTS} inputs; call the controller's margins().")
            continue
        before = f"{'K' if scenario.base is None else 'base'} alone"
        try:
            loops = {name: linear.open_loop(outcome.controller, name != before) for name in (before, "after learning")}
            curves = {name: frequency.sensitivity_curve(loop) for name, loop in loops.items()}
            found = {name: frequency.margins(loop, scenario.plant.dt) for name, loop in loops.items()}
        except ValueError as error:
            yield Part(heading, f"Not computed: {error}.")
            continue
        unit = scenario.time_unit or ("steps" if scenario.plant.dt == 1 else "unit of dt")
        rows = [["loop", "gain up", "gain down", "phase [deg]", f"delay [{unit}]", "peak sensitivity"]]
        rows += [[name, *map(_margin, dataclasses.astuple(each))] for name, each in found.items()]
        caption = (
            "On the model, with the loop broken at the plant's inputs, no limit binding, and learning frozen as the "
            "run left it. Below 0 dB a disturbance is cut, and above it is amplified. The loop is stable between the "
            "two factors on its gain."
        )
        if outcome.health.limits_binding > _OFTEN:
            caption += f" They miss the {outcome.health.limits_binding:.0%} of the steps in which a limit binds."
        sizes = {name: (angles, abs(S).astype(float)) for name, (angles, S) in curves.items()}
        yield _drawn(heading, caption, charts.sensitivity(scenario, sizes), ("", rows))


def _margin(value: float) -> str:
    return f"{value:.3g}" if math.isfinite(value) else "any"


def _health(health: Health) -> Rows:
    least, most = health.saving_range
    facts = {
        "the model fits": {True: "yes", False: "no", None: "the data cannot tell"}[health.model_fits],
        "suspected": "; ".join(health.suspected) or "nothing",
        "saving, as it estimates it": f"{health.saving:.1%} ({least:.1%} to {most:.1%} over the possible plants)",
        "share of the learnt offset applied": f"{health.authority:.0%}",
        "budget left": "no budget" if health.budget_left is None else f"the cost of {health.budget_left:,.0f} steps",
        "steps in which a limit binds": f"{health.limits_binding:.0%}",
        "weight of the forecast": None if health.preview_trust is None else f"{health.preview_trust:.2f}",
    }
    return [[], *([name, fact] for name, fact in facts.items() if fact)]


def _learning(results: Outcomes) -> Iterator[Part]:
    caption = "Bright bands are what a controller can learn; an even wash is white noise."
    yield _drawn("The disturbance", caption, charts.spectrogram(results.scenario))
    if (history := results.controllers[headline(results)].weights) is not None and history.std().max() > 1e-9:
        caption = "Which kinds of member it trusted, and when."
        yield _drawn("The pool's weights", caption, charts.weights(results.scenario, history))
    if "best_fixed_policy" in runs(results):
        memory = results.hindsight["best_fixed_policy"].settings["memory"]
        caption = f"Cost beyond the best fixed policy in hindsight, of memory {memory}."
        yield _drawn("Regret", caption, charts.costs(results, "best_fixed_policy"))


def _settings(results: Outcomes) -> list[str]:
    digest = hashlib.sha256(np.array(results.scenario.disturbance, float).tobytes()).hexdigest()
    versions = [f"{name} {metadata.version(name)}" for name in ("numpy", "scipy", "llvmlite")]
    return [
        *(f"{name}: {json.dumps(each.settings)}" for name, each in results.controllers.items() if each.settings),
        f"SHA-256 of the disturbance, as float64 rows: {digest}",
        ", ".join([f"scream-control {scream.__version__}", f"Python {platform.python_version()}", *versions]),
    ]
