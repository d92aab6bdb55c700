"""Reads a loop file, and refuses all that can be seen to be wrong without a connection."""

import contextlib
import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from scream.files.atomic import PathLike
from scream.files.problem import Scenario
from scream.files.reading import SECONDS
from scream.files.scenario import load_for_running
from scream.files.sections import read_toml
from scream.live import schema, tags
from scream.live.schema import PROTOCOLS, LoopFile, LoopSection, Modes, Tags
from scream.live.tags import Point
from scream.models import limits


@dataclass(frozen=True)
class LoopPlan:
    """One loop, as its file declares it. Times are in seconds."""

    name: str
    file: Path
    scenario: Scenario
    period: float
    protocol: str
    connection: Any  # the protocol's section
    reads: list[Point]
    writes: list[Point]
    modes: Modes
    checkpoint: Path
    record: Path
    block: int  # steps
    checkpoint_every: float
    disk_limit: int  # bytes

    @property
    def limits(self) -> limits.Actuator:
        return limits.actuator(self.scenario.plant, self.scenario.options)

    def count(self, role: str) -> int:
        return sum(point.role == role for point in (*self.reads, *self.writes))


def read_loops(path: PathLike) -> list[LoopPlan]:
    path = Path(path)
    if not path.is_file():
        raise FileNotFoundError(f"there is no loop file {path}; `scream plc valve` writes one to start from")
    spec = read_toml(path, LoopFile, schema.VERSION)
    if len(spec.loops) > schema.MOST_LOOPS:
        raise ValueError(f"{path} has {len(spec.loops)} loops, and a runner takes {schema.MOST_LOOPS}; split the file")
    load, plans = functools.cache(load_for_running), []
    for name, section in spec.loops.items() or [(path.stem, spec)]:
        try:
            if spec.loops and not re.fullmatch(r"\w[\w.-]{0,99}", name):
                raise ValueError("a loop's name goes into its files' names; use letters, digits, _, . and -")
            plans.append(_plan(name, path, _inherited(section, spec), load))
        except (ValueError, FileNotFoundError) as error:
            raise ValueError(f"{path}{f', [loops.{name}]' if spec.loops else ''}: {error}") from None
    _check_apart(path, plans)
    return plans


def plan_of(path: Path, name: str | None) -> LoopPlan | None:
    """The loop that a file declares; or the one, among the files beside a record, that writes it."""
    if path.suffix.lower() != ".toml":
        for file in sorted(path.parent.glob("*.toml")):
            with contextlib.suppress(ValueError, OSError):
                if found := [plan for plan in read_loops(file) if plan.record.resolve() == path.resolve()]:
                    return found[0]
        return None
    plans = {plan.name: plan for plan in read_loops(path)}
    if name in plans or (name is None and len(plans) == 1):
        return plans[name or next(iter(plans))]
    raise ValueError(f"{path} has the loops {', '.join(plans)}; choose one with --loop")


def check_can_drive(plan: LoopPlan) -> None:
    try:
        for role in tags.WRITTEN:
            if not plan.count(role):
                raise ValueError(f"tags.{role} is missing, and --drive needs it; see the manual's page on PLCs")
        _, lowest, highest, _ = plan.limits
        if not np.isfinite([lowest, highest]).all():
            raise ValueError("--drive needs the actuator's range; give u_min and u_max in the scenario's [controller]")
        for point, *bounds in zip(plan.writes, lowest, highest, strict=False):
            tags.check_room(point, *bounds)
    except ValueError as error:
        raise ValueError(f"{plan.file}, loop {plan.name}: {error}") from None


def _inherited(section: LoopSection, top: LoopFile) -> LoopSection:
    """A loop that names a protocol has none from the top."""
    own = section.model_fields_set
    kept = top.model_fields_set & LoopSection.model_fields.keys() - own - set(PROTOCOLS if own & {*PROTOCOLS} else ())
    return section.model_copy(update={key: getattr(top, key) for key in kept})


def _plan(name: str, path: Path, spec: LoopSection, load: Callable[[Path], Scenario]) -> LoopPlan:
    if spec.scenario is None or spec.tags is None:
        raise ValueError(f"{'scenario' if spec.scenario is None else '[tags]'} is missing, so add it")
    protocols = [each for each in PROTOCOLS if getattr(spec, each) is not None]
    if len(protocols) != 1:
        raise ValueError(f"expected exactly one of {', '.join(f'[{each}]' for each in PROTOCOLS)}")
    if not (source := path.parent / spec.scenario).is_file():
        raise ValueError(f'scenario = "{spec.scenario}": there is no file {source}')
    scenario = load(source)
    if spec.period is None and scenario.time_unit is None:
        raise ValueError(f'{spec.scenario} does not say what unit dt has; add time_unit = "s" or the like to [plant]')
    if len({spec.modes.manual, spec.modes.auto, spec.modes.cascade}) < 3:
        raise ValueError("[modes] gives two modes one value; give a mode that the PLC lacks a value that it never has")
    reads, writes = tags.points(spec.tags, tags.READ), tags.points(spec.tags, tags.WRITTEN)
    for point in (*reads, *writes):
        tags.check_keys(point, protocols[0])
    _check_counts(spec.tags, scenario)
    return LoopPlan(
        name,
        path,
        scenario,
        spec.period or scenario.plant.dt * SECONDS[scenario.time_unit or "s"],
        protocols[0],
        getattr(spec, protocols[0]),
        reads,
        writes,
        spec.modes,
        path.parent / (spec.checkpoint or f"{name}.npz"),
        path.parent / (spec.record or f"{name}-record.csv"),
        spec.block,
        spec.checkpoint_every,
        round(1e6 * spec.disk_limit),
    )


def _check_counts(given: Tags, scenario: Scenario) -> None:
    outputs, inputs = scenario.plant.outputs, scenario.plant.inputs
    expected = {"readings": outputs, "applied": inputs, "actions": inputs, "setpoints": outputs, "quality": outputs}
    for role, names in expected.items():
        count = len(getattr(given, role))
        if count != len(names) and role in given.model_fields_set:
            raise ValueError(f"tags.{role} has {count}; expected one tag for each of: {', '.join(names)}")


def _check_apart(path: Path, plans: list[LoopPlan]) -> None:
    owners: dict[Path, str] = {}
    inputs = {each.resolve() for plan in plans for each in (path, *plan.scenario.files)}
    for plan in plans:
        for kind, file in (("checkpoint", plan.checkpoint), ("record", plan.record)):
            if (place := file.resolve()) in inputs or place in owners:
                user = owners.get(place, "an input")
                raise ValueError(f"{path}: the {kind} of {plan.name}, {file}, is also {user}; give it another name")
            owners[place] = f"the {kind} of {plan.name}"
