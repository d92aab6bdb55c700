"""A sweep's cells, and the folder that keeps their results."""

import hashlib
import inspect
import itertools
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field

import scream
from scream import _checks
from scream._stateful import Described, Stateful, options_of, revisions_of
from scream.files.atomic import write_text
from scream.files.examples import examples
from scream.files.export import write_csv
from scream.files.scenario import Scenario
from scream.files.sections import Section, Step, read_toml
from scream.models.preview import Preview
from scream.studies import tuning
from scream.studies.contenders import RECIPES, check_options, recipe

VERSION = 2
MAX_CELLS = 100_000
FIGURES = ("total_cost", "share_of_lqr", "peak_state", "peak_action", "seconds_per_step")
FURTHER_FIGURES = ("share_of_base", "bill", "violations")  # which version 1 lacks
_NOT_INPUTS = ("title", "source", "files", "warnings", "_draws")


class Entry(Section):
    name: str
    options: dict[str, Any] = Field(default_factory=dict)
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)


class SweepFile(Section):
    version: int = VERSION
    scenarios: Annotated[list[str], Field(min_length=1)]
    controllers: Annotated[list[Entry], Field(min_length=1)]
    seeds: list[Step] = Field(default_factory=lambda: [0], min_length=1)


@dataclass(frozen=True)
class Cell:
    scenario: str
    seed: int
    controller: str
    options: str  # JSON, with sorted keys

    @property
    def key(self) -> str:
        return hashlib.sha256(json.dumps(vars(self)).encode()).hexdigest()[:24]


def read_cells(path: Path, yours: Sequence[str] = ()) -> list[Cell]:
    """Every cell once; those of one scenario and seed are adjacent.

    A file alone runs no code: a `module:name` must be among `yours`, which are added if the plan lacks them.
    """
    spec = read_toml(path, SweepFile, VERSION)
    planned = [entry.name for entry in spec.controllers]
    if unasked := [name for name in planned if ":" in name and name not in yours]:
        raise ValueError(f"{path} names the code {unasked[0]}; to let it run, pass --controller {unasked[0]}")
    spec.controllers += [Entry(name=name) for name in yours if name not in planned]
    settings = sum(math.prod(map(len, entry.grid.values())) for entry in spec.controllers)
    _checks.count(f"the number of cells in {path}", settings * len(spec.scenarios) * len(spec.seeds), most=MAX_CELLS)
    choices = []
    for entry in spec.controllers:
        check_options(entry.name, [*entry.options, *entry.grid])
        for values in itertools.product(*entry.grid.values()):
            options = entry.options | dict(zip(entry.grid, values, strict=True))
            choices.append((entry.name, json.dumps(options, sort_keys=True, default=str)))
    return list(
        dict.fromkeys(Cell(name, seed, *choice) for name in spec.scenarios for seed in spec.seeds for choice in choices)
    )


def scenario_path(name: str, folder: Path) -> Path | str:
    return name if name in examples() and not (folder / name).is_file() else folder / name


def fingerprint(scenario: Scenario) -> str:
    """Changes with any number that a run depends on, and with the package's version."""
    digest = hashlib.sha256(scream.__version__.encode())
    inputs = {name: value for name, value in vars(scenario).items() if name not in _NOT_INPUTS}
    for part in _numbers(inputs):
        digest.update(part)
    return digest.hexdigest()


def with_algorithm(data: str, controller: str) -> str:
    """The fingerprint `data`, changed with the revisions of all that a cell runs, or with the user's own source."""
    kind = recipe(controller).kind
    kinds = [kind, RECIPES["lqr"].kind, RECIPES["base"].kind]
    # Revisions belong to the class, so no controller needs to be built.
    revisions = [
        revisions_of(object.__new__(each)) for each in kinds if inspect.isclass(each) and issubclass(each, Stateful)
    ]
    own = recipe(controller).learner or kind
    source = getattr(inspect.getmodule(getattr(own, "func", own)), "__file__", None) if ":" in controller else None
    told = json.dumps([data, revisions, tuning.REVISION]).encode()
    return hashlib.sha256(told + (Path(source).read_bytes() if source else b"")).hexdigest()


def _numbers(value: Any) -> Iterator[bytes]:
    if isinstance(value, Described | Preview):
        yield type(value).__name__.encode()
        yield from _numbers(options_of(value) if isinstance(value, Described) else vars(value))
    elif isinstance(value, dict | list | tuple):
        for name, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield f"{name} of {len(value)}".encode()
            yield from _numbers(part)
    else:
        yield repr(value.shape).encode() + value.tobytes() if isinstance(value, np.ndarray) else repr(value).encode()


class Store:
    """One JSON file for each finished cell, written whole, and the two tables made from them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        (folder / "cells").mkdir(parents=True, exist_ok=True)

    def read(self, cell: Cell) -> dict[str, Any] | None:
        path = self._path(cell)
        if not path.exists():
            return None
        try:
            record: dict[str, Any] = json.loads(path.read_bytes())
            newer = record["version"] > VERSION
        except (ValueError, KeyError, TypeError):
            raise ValueError(f"{path} is damaged; delete it, and its cell will run again") from None
        if newer:
            raise ValueError(f"{path} was written by a newer scream-control; upgrade, or choose another folder")
        return record

    def write(self, cell: Cell, inputs: str, result: dict[str, Any]) -> None:
        record = {"version": VERSION, "written_by": scream.__version__, "inputs": inputs} | vars(cell) | result
        write_text(self._path(cell), json.dumps(record, indent=1))

    def tabulate(self, cells: list[Cell]) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Writes and returns the table of finished cells, and its summary over seeds."""
        keys = ["scenario", "controller", "options"]
        records = [record for record in map(self.read, cells) if record is not None]
        results = pd.DataFrame(
            records, columns=[*keys, "seed", "status", *FIGURES, "settings", "notes", *FURTHER_FIGURES]
        )
        results = results.astype(dict.fromkeys(FIGURES + FURTHER_FIGURES, float))
        summary = (
            results.groupby(keys, sort=False)
            .agg(
                runs=("seed", "size"),
                failed=("status", lambda status: int((status != "ok").sum())),
                mean_cost=("total_cost", "mean"),
                std_cost=("total_cost", "std"),
                mean_share=("share_of_lqr", "mean"),
                worst_share=("share_of_lqr", "max"),
                mean_share_of_base=("share_of_base", "mean"),
            )
            .reset_index()
        )
        summary = summary.drop(columns=["mean_share_of_base"] * bool(results["share_of_base"].isna().all()))
        options = pd.DataFrame([json.loads(each) for each in results["options"]], index=results.index)
        results = pd.concat([results, options.add_prefix("option.")], axis=1)
        write_csv(self.folder / "results.csv", results)
        write_csv(self.folder / "summary.csv", summary)
        return results, summary

    def _path(self, cell: Cell) -> Path:
        return self.folder / "cells" / f"{cell.key}.json"
