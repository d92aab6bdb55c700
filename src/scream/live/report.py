"""What a loop saved, in words, tables and one page."""

import base64
import collections
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from scream._checks import Array
from scream.control.adaptive.controller import AutoScreamControl
from scream.control.nonlinear.controller import SelfTuning
from scream.files.atomic import PathLike, write_text
from scream.files.problem import Scenario
from scream.files.reading import SECONDS
from scream.live import evidence
from scream.live.events import Event
from scream.live.evidence import BASE, CONFIDENCE, FEWEST_GROUPS, OURS, Contrast, History
from scream.live.page import TEMPLATES
from scream.models.laws import PID
from scream.models.plant import Plant, sensors

Rows = list[list[str]]
_LONGEST_RESPONSE = 5000  # steps


class Report:
    def __init__(
        self,
        title: str,
        history: History,
        scenario: Scenario | None = None,
        controller: SelfTuning | None = None,
        events: Sequence[Event] = (),
    ) -> None:
        if scenario is not None:
            sizes = (len(scenario.plant.outputs), len(scenario.plant.inputs))
            if sizes != (len(history.outputs), len(history.inputs)):
                raise ValueError(
                    f"the scenario is for {', '.join((*scenario.plant.outputs, *scenario.plant.inputs))}, but the "
                    f"record has {', '.join((*history.outputs, *history.inputs))}; give one column for each"
                )
        self.title, self.history, self.events = title, history, events
        self.design = evidence.design(history)
        self.measures = dict(evidence.measures(history, scenario, self.design))
        self.measure, self.cost = next(iter(self.measures.items()))
        self.health = None if controller is None else controller.health
        self._unknown = isinstance(controller, AutoScreamControl) and controller.learnt.plant is None
        self.learnt = {} if controller is None else _learnt(controller)
        period, counts = history.period, pd.Series(history.modes).value_counts()
        self.modes = {str(mode or "unknown"): count * period for mode, count in counts.items()}
        if absent := max(round(np.ptp(history.seconds) / period) + 1 - len(history.modes), 0):
            self.modes["not recorded"] = absent * period

    @property
    def verdict(self) -> str:
        cost, what = self.cost, "cost" if self.measure.startswith("cost") else self.measure
        if math.isnan(cost.ours):
            if self.health is None:
                return "The controller has not driven in this record, so no saving was measured."
            if self._unknown:
                return "Not measured yet, and the plant is still unknown. Run with --drive --alternate."
            least, most = self.health.saving_range
            return (
                f"Not measured yet. On its model, the controller would have saved {self.health.saving:.0%} of the "
                f"base's {what} ({least:.0%} to {most:.0%} over the plants that are possible). To measure it, run with "
                "--drive --alternate."
            )
        if math.isnan(cost.ratio):
            return f"The base has no {what} in this record to compare with. Run with --drive --alternate."
        words = f"The {what} was {abs(1 - cost.ratio):.1%} {'lower' if cost.ratio <= 1 else 'higher'} than the base's"
        if math.isnan(cost.least):
            return f"{words}, but the record is too short or too uneven for an interval."
        words += f": a saving of {1 - cost.most:.1%} to {1 - cost.least:.1%}, with {CONFIDENCE:.0%} confidence"
        if self.design.randomised:
            words += f", from {self.design.size:,} pairs of randomised blocks."
        else:
            words += (
                f". The record has fewer than {FEWEST_GROUPS} pairs of randomised blocks, so whatever else differed "
                "between the two controllers' times is in that figure too."
            )
        return words + " That does not yet show a difference." * (cost.least <= 1 <= cost.most)

    def tables(self) -> dict[str, Rows]:
        """By title. The first row of each is its header."""
        total, codes = sum(self.modes.values()), collections.Counter(event.code for event in self.events)
        last = {event.code: event for event in self.events}
        tables = {
            "Measured": [
                ["measure", "base", "scream", "change", f"{CONFIDENCE:.0%} interval"],
                *([name, *_cells(each)] for name, each in self.measures.items()),
            ],
            "Time in each mode": [
                ["mode", "time", "share"],
                *([mode, _duration(seconds), f"{seconds / total:.1%}"] for mode, seconds in self.modes.items()),
            ],
            "What was learnt, in the scenario's units": [
                ["about", "finding"],
                *([name, text] for name, text in self.learnt.items()),
            ],
            "Events": [
                ["code", "count", "latest", "which said"],
                *([code, f"{count:,}", last[code].time, last[code].message] for code, count in codes.most_common()),
            ],
        }
        return {title: rows for title, rows in tables.items() if len(rows) > 1}

    def to_dict(self) -> dict[str, Any]:
        def number(value: float) -> float | None:
            return value if math.isfinite(value) else None

        return {
            "verdict": self.verdict,
            "saving": number(1 - self.cost.ratio),
            "interval": None if math.isnan(self.cost.least) else [1 - self.cost.most, 1 - self.cost.least],
            "randomised_pairs": self.design.size * self.design.randomised,
            "saving_on_the_model": None if self.health is None else self.health.saving,
            "measures": {
                name: dict(zip(("scream", "base", "least_ratio", "most_ratio"), map(number, each), strict=True))
                for name, each in self.measures.items()
            },
            "seconds_in_mode": self.modes,
            "events": dict(collections.Counter(event.code for event in self.events)),
            "learnt": self.learnt,
        }

    def write_page(self, path: PathLike) -> None:
        picture = base64.b64encode(self._picture()).decode()
        write_text(path, TEMPLATES.get_template("report.html").render(report=self, picture=picture))

    def _picture(self) -> bytes:
        from scream.studies import figures

        history = self.history
        signals = [(f"{name}: error", history.errors[:, i]) for i, name in enumerate(history.outputs[:3])]
        signals += [(name, history.actions[:, i]) for i, name in enumerate(history.inputs[:3])]
        figure, panels = figures.panels(len(signals))
        hours = (history.seconds - history.seconds[0]) / 3600
        unit, times = ("hours", hours) if hours[-1] > 3 else ("minutes", 60 * hours)
        for panel, (name, values) in zip(panels, signals, strict=True):
            rows = figures.extremes(np.nan_to_num(values))
            for arm, label, colour in ((BASE, "base", "base"), (OURS, "scream", "auto"), (0, "neither", "lqr")):
                if (shown := history.arms[rows] == arm).any():
                    line = np.where(shown, values[rows], math.nan)
                    panel.plot(times[rows], line, linewidth=0.8, color=figures.COLOURS[colour], label=label)
            panel.set_ylabel(figures.plain(name))
        panels[-1].set_xlabel(unit)
        figures.legend(panels[0])
        return figures.render(figure)


def _cells(found: Contrast) -> list[str]:
    means = [
        "-" if math.isnan(each) else f"{each:,.0f}" if abs(each) >= 1e4 else f"{each:.4g}"
        for each in (found.base, found.ours)
    ]
    change = "-" if math.isnan(found.ratio) else f"{found.ratio - 1:+.1%}"
    return [*means, change, "-" if math.isnan(found.least) else f"{found.least - 1:+.1%} to {found.most - 1:+.1%}"]


def _duration(seconds: float) -> str:
    unit = next((each for each in ("d", "h", "min") if seconds >= 2 * SECONDS[each]), "s")
    return f"{seconds / SECONDS[unit]:.3g} {unit}"


def _learnt(controller: SelfTuning) -> dict[str, str]:
    if not isinstance(controller, AutoScreamControl):
        return {"plant": "as declared", "suspected": "; ".join(controller.health.suspected) or "nothing"}
    learnt, found = controller.learnt, {}
    if (plant := learnt.plant) is None:
        return {"plant": "not learnt yet; it takes moves of the actuator, so drive for a while"}
    found["plant"] = f"learnt from step {learnt.changes[-1].step:,} on" if learnt.changes else "as declared"
    with np.errstate(all="ignore"):
        steps = _step_response(plant)
    for (j, source), (i, target) in itertools.product(enumerate(plant.inputs[:6]), enumerate(plant.outputs[:6])):
        found[f"{source} to {target}"] = _in_words(steps[:, i, j], plant.dt)
    if (pid := learnt.pid) is not None and isinstance(controller.base, PID):
        found["suggested PID"], found["your PID"] = _gains(pid), _gains(controller.base)
    return found | {"suspected": "; ".join(controller.health.suspected) or "nothing"}


def _step_response(plant: Plant) -> Array:
    """As (step, output, input)."""
    state, rows = 0 * plant.B, [0 * sensors(plant) @ plant.B] * (plant.delay + 1)
    for _ in range(_LONGEST_RESPONSE):
        state = plant.A @ state + plant.B
        rows.append(sensors(plant) @ state)
    return np.array(rows)


def _in_words(response: Array, dt: float) -> str:
    """As the lag and the dead time that pass 28% and 63% of a step's effect at the same moments (Smith's method)."""
    gain = response[-1]
    if not abs(gain - response[len(response) // 2]) <= 0.02 * abs(gain):
        return "no steady state: it integrates, or is unstable"
    if gain == 0:
        return "no lasting effect"
    risen = np.maximum.accumulate(response / gain)
    early, late = dt * np.interp([1 - math.exp(-1 / 3), 1 - math.exp(-1)], risen, np.arange(len(risen)))
    return (
        f"gain {gain:.3g}, time constant {1.5 * (late - early):.3g}, dead time {max(1.5 * early - 0.5 * late, 0):.2g}"
    )


def _gains(pid: PID) -> str:
    return ", ".join(
        f"{name} = {' '.join(f'{each:.3g}' for each in getattr(pid, name))}" for name in ("kp", "ki", "kd")
    )
