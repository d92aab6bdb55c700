"""Runs a sweep's cells on local cores or on a Dask cluster. Only this process reads or writes files."""

import itertools
import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from scream.files.scenario import Scenario, load_scenario
from scream.models.limits import HARD, SOFT
from scream.studies.contenders import RECIPES, recipe, yardsticks
from scream.studies.outcomes import share
from scream.studies.running import run_contender
from scream.studies.sweep_plan import Cell, Store, fingerprint, read_cells, scenario_path, with_algorithm
from scream.studies.workers import LostError, Task, Workers


@dataclass(frozen=True)
class Sweep:
    results: pd.DataFrame
    summary: pd.DataFrame
    counts: Counter[str]  # of cells that "ran", were "kept" from before, or ran again since inputs "changed"


def sweep(
    path: Path,
    folder: Path,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    yours: Sequence[str] = (),
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Sweep:
    """Runs the cells that `folder` does not hold yet for these very inputs. `yours` are `module:name`s."""
    cells, counts = read_cells(path, yours), Counter[str]()
    with Workers(workers, scheduler) as pool:
        store = Store(folder)
        tasks = _tasks(cells, path.parent, store, counts)
        for (cell, inputs), result in pool.run(tasks, lambda: progress(counts["kept"] + counts["ran"], len(cells))):
            if isinstance(result, BaseException):  # with no fingerprint, the next sweep tries it again
                fault = f"its worker could not run it: {type(result).__name__}: {result}"
                store.write(cell, "", _failure(result if isinstance(result, LostError) else RuntimeError(fault)))
            else:
                store.write(cell, inputs, result)
            counts["ran"] += 1
        return Sweep(*store.tabulate(cells), counts)


def run_cell(scenario: Scenario, controller: str, options: str) -> dict[str, Any]:
    try:
        given = json.loads(options)
        given |= {"budget": None} if given.get("budget") is False else {}  # TOML has no None
        scenario = _under(scenario, given)
        outcome = run_contender(recipe(controller), scenario, given)
        shares = {
            f"share_of_{name}": share(outcome, run_contender(RECIPES[name], scenario, {}))
            for name in yardsticks(scenario)
        }
    except Exception as error:  # whatever one cell does, the others go on
        return _failure(error)
    return {
        "status": "ok" if outcome.simulation else "diverged",
        **shares,
        "settings": json.dumps(outcome.settings),
        "notes": " ".join([*(f"{doubt}." for doubt in scenario.warnings), *outcome.notes]),
    } | outcome.figures()


def _under(scenario: Scenario, options: dict[str, Any]) -> Scenario:
    """Limits among a cell's options are the scenario's, so that all runs keep them and are charged for them."""
    hard, soft = ({name: options[name] for name in names if name in options} for names in (HARD, SOFT))
    changes: dict[str, Any] = {"options": {**scenario.options, **hard}, "soft_limits": {**scenario.soft_limits, **soft}}
    return replace(scenario, **changes)


def _failure(error: Exception) -> dict[str, Any]:
    return {"status": "failed", "notes": str(error) or type(error).__name__}


def _tasks(
    cells: list[Cell], folder: Path, store: Store, counts: Counter[str]
) -> Iterator[tuple[tuple[Cell, str], Task]]:
    for (name, seed), group in itertools.groupby(cells, lambda cell: (cell.scenario, cell.seed)):
        try:
            scenario = load_scenario(scenario_path(name, folder), seed=seed)
        except (ValueError, OSError, ImportError) as error:
            for cell in group:
                store.write(cell, "", _failure(error))
                counts["ran"] += 1
            continue
        data = fingerprint(scenario)
        for cell in group:
            inputs = with_algorithm(data, cell.controller)
            before = (store.read(cell) or {}).get("inputs")
            if before == inputs:
                counts["kept"] += 1
            else:
                counts["changed"] += bool(before)
                yield (cell, inputs), partial(run_cell, scenario, cell.controller, cell.options)
