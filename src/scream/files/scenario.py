"""A control problem in one file: the plant, the cost, the disturbance, and how reality differs."""

import contextlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from scream import _checks
from scream._checks import Array
from scream._labels import matches
from scream.control.loop import actuator
from scream.errors import collecting
from scream.files import arrays, schema
from scream.files.atomic import PathLike
from scream.files.examples import locate
from scream.files.sections import in_file_terms, read_toml
from scream.files.signals import Noise, Signal, signal
from scream.models.costs import QuadraticCost, check_cost
from scream.models.model import Model
from scream.models.plant import Plant
from scream.simulation.runs import Simulation, check_match, simulate


class _Draw(NamedTuple):
    """A random signal, and the values that it last gave."""

    name: str
    signal: Signal | Noise
    stream: int  # keeps it independent of the other signals
    values: Array


@dataclass(frozen=True, repr=False)
class Scenario:
    """What `compare` runs. `options` are every controller's: K, u_min, u_max and du_max."""

    plant: Plant
    cost: QuadraticCost
    disturbance: Array
    title: str = "Scenario"
    options: dict[str, Any] = field(default_factory=dict)
    true_plant: Plant | None = None
    reference: Array | None = None
    forecast: Array | None = None
    sensor_noise: Array | None = None
    time_unit: str | None = None
    source: str = ""  # the file's text and its seed, for repeating the run
    files: tuple[Path, ...] = ()  # that it was read from
    warnings: tuple[str, ...] = ()  # about those files
    _draws: tuple["_Draw", ...] = ()

    def with_seed(self, seed: int) -> "Scenario":
        """The scenario with its random signals drawn as `load_scenario(path, seed=seed)` draws them."""
        seed = _checks.count("seed", seed, least=0)
        kept = [draw for draw in self._draws if getattr(self, draw.name) is draw.values]  # and not replaced since
        draws = tuple(draw._replace(values=draw.signal.draw([seed, draw.stream])) for draw in kept)
        source = re.sub(r"(?<=, run with seed )\d+", str(seed), self.source, count=1)
        signals: dict[str, Any] = {draw.name: draw.values for draw in draws}
        return replace(self, source=source, _draws=draws, **signals)

    def simulate(self, controller: Any, *, progress: Callable[[int], None] | None = None) -> Simulation:
        """Runs `controller` on the true plant. It gets the forecast if it was made with `forecasts`."""
        return simulate(
            self.true_plant or self.plant,
            controller,
            self.disturbance,
            cost=self.cost,
            reference=self.reference,
            forecast=self.forecast if getattr(controller, "forecasts", 0) else None,
            sensor_noise=self.sensor_noise,
            progress=progress,
        )

    def __repr__(self) -> str:
        return f"Scenario({self.title!r}, {self.plant!r}, {len(self.disturbance):,} steps)"


def load_scenario(scenario: PathLike, *, seed: int | None = None) -> Scenario:
    """Reads a TOML file, or a shipped example by name. `seed` replaces the file's, for generated signals.

    >>> load_scenario("building").disturbance.shape
    (8760, 2)
    """
    with collecting(silent=False) as doubts:
        loaded = _load(locate(scenario), seed)
    return replace(loaded, warnings=tuple(doubts))


def _load(path: Path, seed: int | None) -> Scenario:
    spec = read_toml(path, schema.ScenarioFile, schema.VERSION)
    seed = spec.seed if seed is None else _checks.count("seed", seed, least=0)
    with _section(path, "plant"):
        matrices = _matrices(spec.plant, path.parent)
        plant = _plant(spec.plant, matrices)
    with _section(path, "cost"):
        cost = QuadraticCost(**dict(spec.cost))
        check_cost("cost", cost, *plant.B.shape)
    options = {name: value for name, value in spec.controller if value is not None}
    with _section(path, "plant" if spec.controller.K is None else "controller"):
        Model(plant, cost, spec.controller.K)
    with _section(path, "controller"):
        actuator(plant.u_op, spec.controller.u_min, spec.controller.u_max, spec.controller.du_max)
    true = None
    if spec.true_plant is not None:
        with _section(path, "true_plant"):
            true = _true_plant(spec.plant, spec.true_plant, matrices, plant, path.parent)

    draws, steps = [], spec.disturbance.steps
    widths = {"disturbance": (true or plant).E.shape[1], "reference": len(plant.y_op), "forecast": None}
    for stream, (name, width) in enumerate(widths.items()):
        if (section := getattr(spec, name)) is None:
            continue
        with _section(path, name):
            read = signal(section, path.parent, width=width, steps=steps, dt=plant.dt, unit=spec.plant.time_unit)
            draws.append(_Draw(name, read, stream, read.draw([seed, stream])))
            steps, columns = len(read.base), read.names or []
            if name == "disturbance" and spec.plant.disturbances is None and len(columns) == plant.E.shape[1]:
                plant = plant._replace(disturbances=columns)
            elif section.columns is None and name != "forecast":
                _check_order(section.file, columns, plant.disturbances if name == "disturbance" else plant.outputs)
    if spec.sensor_noise is not None:
        with _section(path, "sensor_noise"):
            std = _checks.vector("std", spec.sensor_noise.std, len(plant.y_op), fill=True)
            if (std < 0).any():
                raise ValueError(f"std = {spec.sensor_noise.std}: a standard deviation must be at least 0")
        noise = Noise(std, len(draws[0].values))
        draws.append(_Draw("sensor_noise", noise, len(widths), noise.draw([seed, len(widths)])))
    signals: dict[str, Any] = {draw.name: draw.values for draw in draws}
    source = f"# {path.name}, run with seed {seed}\n{path.read_text('utf-8-sig')}"
    return Scenario(
        plant,
        cost,
        title=spec.title or path.stem,
        options=options,
        true_plant=true,
        time_unit=spec.plant.time_unit,
        source=source,
        files=(path, *(path.parent / part.file for _, part in spec if getattr(part, "file", None))),
        _draws=tuple(draw for draw in draws if isinstance(draw.signal, Noise) or draw.signal.is_random),
        **signals,
    )


@contextlib.contextmanager
def _section(path: Path, name: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, FileNotFoundError) as error:
        raise ValueError(f"{path}, [{name}]: {in_file_terms(str(error))}") from None


def _check_order(file: str | None, columns: list[str], names: tuple[str, ...]) -> None:
    if any(i != at for i, at in matches(columns, names, str(file)).items()):
        raise ValueError(
            f"{file} has the plant's {', '.join(names)} in another order, as {', '.join(columns)}; set columns to say "
            "which is which"
        )


def _matrices(spec: schema.TruePlantSection, folder: Path) -> dict[str, Any]:
    """Each matrix is inline, or the variable of `file` that it names, or else the variable of its own name."""
    stored = {} if spec.file is None else arrays.variables(folder / spec.file)
    found = {}
    for name in "ABEC":
        value = getattr(spec, name)
        if isinstance(value, str) and value not in stored:
            remedy = f"{spec.file} has: {', '.join(stored)}" if spec.file else "give file, or write the matrix out"
            raise ValueError(f"{name} names the variable {value!r}, which is not there; {remedy}")
        value = stored[value] if isinstance(value, str) else stored.get(name) if value is None else value
        if value is not None:
            found[name] = value
    if np.any(stored.get("D", 0)) and "C" in found:
        raise ValueError(
            f"{spec.file} has a direct feedthrough D, which a plant cannot have; subtract D u from the readings"
        )
    return found


def _plant(spec: schema.PlantSection, matrices: dict[str, Any], **changes: Any) -> Plant:
    for name in "AB":
        if name not in matrices:
            raise ValueError(f"{name} is missing; write it out, or give a .mat or .npz file that holds it")
    if spec.dt is None and spec.time == "continuous":
        raise ValueError("dt is missing; a continuous plant needs its sampling period")
    options = {name: value for name, value in spec if name not in ("time", "time_unit", "file", *"ABEC")}
    options |= {"dt": spec.dt or 1.0, "delay": spec.delay or 0} | changes | matrices
    return Plant.from_continuous(**options) if spec.time == "continuous" else Plant(**options)


def _true_plant(
    spec: schema.PlantSection, world: schema.WorldSection, matrices: dict[str, Any], model: Plant, folder: Path
) -> Plant:
    matrices = matrices | _matrices(world, folder)
    size, n = len(_checks.square("A", matrices["A"])), len(model.A)
    extra = max(size - n, 0)
    if world.E is None and "E" not in matrices:
        matrices["E"] = np.eye(size, n)
    if extra and world.C is None and model.C is not None:
        matrices["C"] = np.pad(model.C, ((0, 0), (0, extra)))
    true = _plant(
        spec,
        matrices,
        x_op=np.pad(model.x_op, (0, extra))[:size],
        disturbances=None,
        disturbance_covariance=None,
        states=[*model.states, *(f"unmodelled{i + 1}" for i in range(extra))][:size],
        delay=model.delay if world.delay is None else world.delay,
    )
    try:
        check_match(true, model)
    except ValueError:
        raise ValueError(
            f"it has {_sizes(true)}, but [plant] has {_sizes(model)}. The inputs and what is measured must agree, and "
            "further states come last"
        ) from None
    return true._replace(B=true.B * _checks.vector("gain", world.gain, len(true.u_op), fill=True))


def _sizes(plant: Plant) -> str:
    return f"{len(plant.A)} states, {len(plant.u_op)} inputs and {'no' if plant.C is None else len(plant.C)} sensors"
