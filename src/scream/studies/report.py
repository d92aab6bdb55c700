"""A comparison as one self-contained page."""

import base64
import hashlib
import json
import platform
from importlib import metadata
from typing import Any

import jinja2
import numpy as np

import scream
from scream.files.atomic import PathLike, write_text
from scream.studies import figures
from scream.studies.comparison import Comparison, remarks, table_rows

_LONGEST_SOURCE = 200_000  # characters
_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("scream.studies"), autoescape=True)


def summary_html(comparison: Comparison) -> str:
    return _TEMPLATES.get_template("summary.html").render(_summary(comparison))


def write_report(comparison: Comparison, path: PathLike) -> None:
    scenario, most = comparison.scenario, figures.MOST_PANELS
    drawn = [
        ("Cumulative cost", "Lower is better.", figures.costs(comparison)),
        (
            "States and actions",
            f"Up to {most} of the costliest states, and {most} inputs. Every peak is drawn.",
            figures.states_and_actions(comparison),
        ),
        (
            "The disturbance",
            "Bright bands are what a controller can learn; an even wash is white noise.",
            figures.spectrogram(comparison),
        ),
    ]
    auto, fixed = comparison.controllers.get("auto"), comparison.hindsight.get("best_fixed_policy")
    if auto and auto.weights is not None:
        drawn.append(
            ("The pool's weights", "Which members auto trusted, and when.", figures.weights(comparison, auto.weights))
        )
    if fixed and fixed.simulation:
        caption = f"Cost beyond the best fixed policy in hindsight, of memory {fixed.settings['memory']}."
        drawn.append(("Regret", caption, figures.costs(comparison, "best_fixed_policy")))
    digest = hashlib.sha256(np.array(scenario.disturbance, float).tobytes()).hexdigest()
    versions = [f"{name} {metadata.version(name)}" for name in ("numpy", "scipy", "llvmlite")]
    settings = [
        *(
            f"{name}: {json.dumps(outcome.settings)}"
            for name, outcome in comparison.controllers.items()
            if outcome.settings
        ),
        f"SHA-256 of the disturbance, as float64 rows: {digest}",
        ", ".join([f"scream-control {scream.__version__}", f"Python {platform.python_version()}", *versions]),
    ]
    page = _TEMPLATES.get_template("report.html").render(
        _summary(comparison),
        title=scenario.title,
        steps=f"{len(scenario.disturbance):,}",
        figures=[
            (heading, caption, base64.b64encode(figures.render(figure)).decode()) for heading, caption, figure in drawn
        ],
        settings=settings,
        source=scenario.source[:_LONGEST_SOURCE]
        + "\n# ... cut here for length" * (len(scenario.source) > _LONGEST_SOURCE),
    )
    write_text(path, page)


def _summary(comparison: Comparison) -> dict[str, Any]:
    return {
        "verdict": comparison.verdict,
        "rows": table_rows(comparison),
        "remarks": [*comparison.scenario.warnings, *remarks(comparison)],
    }
