"""Reads a scenario from its TOML file. Nothing in one is run as code, but for a nonlinear plant's Python file."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from scream import _checks
from scream._labels import matches
from scream._stateful import replaced
from scream.control.adaptive.protect.uncertainty import check_plants
from scream.errors import collecting
from scream.files import changes, schema
from scream.files.actuators import declared
from scream.files.atomic import PathLike
from scream.files.examples import locate
from scream.files.plants import FUNCTION, Plants
from scream.files.problem import PLANNING, Draw, account_of, check_settings, with_preview
from scream.files.problem import Scenario as Scenario
from scream.files.reading import listed
from scream.files.sections import in_file_terms, named_files, read_toml
from scream.files.signals import Noise, Slots, positions, signal
from scream.models import limits
from scream.models.actuators import mechanics
from scream.models.costs import QuadraticCost, check_cost
from scream.models.laws import PID, Base, LinearController, realised
from scream.models.model import Model
from scream.models.nonlinear import stand_in
from scream.models.plant import MAX_VARIANTS, Plant
from scream.models.preview import MAX_LOOKAHEAD, PARTS

# A signal's place here is its stream of random numbers, so new ones go last.
_STREAMS = ("disturbance", "reference", "forecast", "sensor_noise", *(f"preview.{part}" for part in PARTS))


def load_scenario(scenario: PathLike, *, seed: int | None = None) -> Scenario:
    """Reads a TOML file, or a shipped example by name. `seed` replaces the file's, for generated signals.

    If its plant is nonlinear, this runs the Python file that it names.

    >>> load_scenario("building").disturbance.shape
    (8760, 2)
    """
    with collecting(silent=False) as doubts:
        loaded = _load(locate(scenario), seed)
    return replace(loaded, warnings=tuple(doubts))


def load_for_running(path: Path) -> Scenario:
    """For a real plant, which brings its own disturbance: the file needs none, and the scenario then has no steps."""
    return _load(path, None, simulated=False)


def _load(path: Path, seed: int | None, *, simulated: bool = True) -> Scenario:
    spec = read_toml(path, schema.ScenarioFile, schema.VERSION)
    if simulated and spec.disturbance is None:
        raise ValueError(f"{path}: disturbance is missing, so add it")
    seed = spec.seed if seed is None else _checks.count("seed", seed, least=0)
    with _section(path, "plant"):
        plants = Plants(spec.plant, path.parent)
    if spec.plant.unknown and (spec.base is None or (simulated and spec.true_plant is None)):
        lacking = "[base], the controller that runs today" if spec.base is None else "[true_plant] to be simulated"
        raise ValueError(f"{path}: an unknown plant needs {lacking}")
    if plants.form == FUNCTION and (spec.doubt or spec.possible_plants or spec.actuators or spec.change):
        raise ValueError(f"{path}: a nonlinear plant takes no [doubt], [[possible_plants]], [actuators] or [[change]]")
    with _section(path, "cost"):
        cost = _cost(spec.cost, plants)
    with _section(path, "controller"):
        settings = _settings(spec, plants)
    with _section(path, "plant" if spec.controller.K is None else "controller"):
        watched = limits.watched(plants.model, limits.bands(plants.model, settings["soft_limits"]))
        Model(stand_in(plants.model, cost, watched), cost, spec.controller.K, watched)
    for name in ("actuators", "true_actuators"):
        with _section(path, name):
            settings[name] = declared(getattr(spec, name), plants.model)
            mechanics(plants.model, limits.actuator(plants.model, settings["options"]), settings[name])
    with _section(path, "base"):
        base = None if spec.base is None else _base(spec.base, plants.model)
    with _section(path, "true_plant"):
        true = None if spec.true_plant is None else plants.simulated(spec.true_plant)
    true = _changing_plant(path, spec, plants) or true
    plant, draws = _signals(path, spec, plants.model, true, settings["soft_limits"], seed)
    fields: dict[str, Any] = {"disturbance": np.zeros((0, plant.E.shape[1]))}
    fields |= with_preview({draw.name: draw.values for draw in draws})
    costs = _changing_cost(path, spec, plants, cost, len(fields["disturbance"]))
    possible = _possible_plants(path, spec, plants)
    with _section(path, "preview"):
        loaded = Scenario(
            plant,
            cost,
            title=spec.title or path.stem,
            true_plant=true,
            time_unit=spec.plant.time_unit,
            source=f"# {path.name}, run with seed {seed}\n{path.read_text('utf-8-sig')}",
            files=(path, *(path.parent / name for name in named_files(spec.model_dump()))),
            possible_plants=possible,
            base=base,
            costs=costs,
            _draws=tuple(draw for draw in draws if draw.truth or draw.signal.is_random),
            **settings | fields,
        )
        if loaded.preview is not None:
            account_of(loaded)
    return loaded


@contextlib.contextmanager
def _section(path: Path, name: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, FileNotFoundError) as error:
        raise ValueError(f"{path}, [{name}]: {in_file_terms(str(error))}") from None


def _cost(spec: schema.CostSection, plants: Plants) -> QuadraticCost:
    plant = plants.model
    if spec.R is None and spec.moves is None:
        raise ValueError("cost.R is missing, so add it; it may be left out only if there are moves")
    if not plants.has_states and (spec.Qy is None or spec.Q is not None):
        raise ValueError(f"the plant is {plants.form}, whose states are not yours; weigh its outputs by Qy, with no Q")
    if (spec.Q is None) == (spec.Qy is None) or (spec.Qy is not None and spec.N is not None):
        raise ValueError("expected either Q, and N if you like, to weigh the states, or Qy to weigh the outputs")
    R = np.zeros(len(plant.inputs)) if spec.R is None else spec.R
    if spec.Qy is not None:
        return QuadraticCost.on_outputs(plant, spec.Qy, R, moves=spec.moves)
    cost = QuadraticCost(np.zeros(len(plant.A)) if spec.Q == 0 else spec.Q, R, spec.N, moves=spec.moves)
    if held := plants.held * (len(cost.Q) + plants.held == len(plant.A)):
        cost = replaced(cost, Q=np.pad(cost.Q, (0, held)), N=np.pad(cost.N, ((0, held), (0, 0))))
    check_cost("cost", cost, *plant.B.shape)
    return cost


def _changing_plant(path: Path, spec: schema.ScenarioFile, plants: Plants) -> Plant | None:
    first = now = plants.written(spec.true_plant or schema.OtherPlantSection())
    found = []
    for number, change in enumerate(spec.change, 1):
        if change.plant is not None:
            with _section(path, f"change.{number}"):
                plants.true(now := plants.written(change.plant, now))
                found.append((change, now))
    with _section(path, "change"):
        return changes.true_plant(plants, first, found) if found else None


def _changing_cost(
    path: Path, spec: schema.ScenarioFile, plants: Plants, first: QuadraticCost, steps: int
) -> tuple[QuadraticCost, ...] | None:
    now, found = spec.cost, []
    for number, change in enumerate(spec.change, 1):
        with _section(path, f"change.{number}"):
            if change.plant is None and change.cost is None:
                raise ValueError("it changes nothing; give plant or cost, as in plant = { gain = 2 }")
            if 0 < steps <= change.at:
                raise ValueError(f"at = {change.at} is past the run's {steps:,} steps; it counts steps, from 0")
            if change.cost is not None:
                now = now.model_copy(update=change.cost.model_dump(exclude_unset=True))
                found.append((change, _cost(now, plants)))
    with _section(path, "change"):
        return changes.costs(first, found, steps) if found else None


def _settings(spec: schema.ScenarioFile, plants: Plants) -> dict[str, Any]:
    """The scenario's fields that [controller] holds."""
    plant, given = plants.model, {name: value for name, value in spec.controller if value is not None}
    of_states = {"K", *limits.SOFT[:3]} & given.keys() | {"x_min", "x_max"} & spec.preview.model_fields_set
    if not plants.has_states and of_states:
        raise ValueError(f"{min(of_states)} is about states, and {plants.form} has none of yours; use y_min, y_max")
    check_settings(plant, spec.controller.model_fields_set)
    for name in (*limits.HARD, *limits.SOFT):
        if isinstance(given.get(name), dict):
            given[name] = _by_name(name, given[name], plant)
    limits.actuator(plant, given)
    limits.bands(plant, given)
    budget = {"budget": given["budget"] or None} if "budget" in given else {}
    learning = {
        name: given[name] for name in ("learn_plant", "probing", "phase_margin", "peak_sensitivity") if name in given
    }
    planning = {name: given[name] for name in PLANNING if name in given}
    return (
        budget
        | learning
        | {
            "options": {name: given[name] for name in ("K", *limits.HARD) if name in given},
            "planning": planning,
            "soft_limits": {name: given[name] for name in limits.SOFT if name in given},
            "lookahead": _checks.count("lookahead", given["lookahead"], least=0, most=MAX_LOOKAHEAD),
        }
    )


def _by_name(key: str, table: dict[str, Any], plant: Plant) -> list[Any]:
    """A limit for some of the signals, such as { room = 3 }, as one for each."""
    names = plant.inputs if key in limits.HARD else plant.outputs if key[0] == "y" else plant.states
    entries = [0.0 if key.endswith("cost") else -np.inf if key.endswith("min") else np.inf] * len(names)
    for at, value in zip(positions(key, list(table), names), table.values(), strict=True):
        entries[at] = value
    return entries


def _base(spec: schema.BaseSection, plant: Plant) -> Base:
    given = {name: value for name, value in spec if value is not None}
    base: Base
    if given.keys() == set("ABCD"):
        base = LinearController(**given)
    elif given.keys() & {"kp", "ki"} and not given.keys() & set("ABCD"):
        if spec.outputs is not None:
            given["outputs"] = positions("outputs", listed(spec.outputs), plant.outputs)
        base = PID(given.pop("kp", 0.0), **given)
    else:
        raise ValueError("expected a PID's kp, ki and kd, or else all of a linear controller's A, B, C and D")
    realised(base, plant)
    return base


def _possible_plants(path: Path, spec: schema.ScenarioFile, plants: Plants) -> tuple[Plant, ...] | None:
    if spec.doubt is None and "possible_plants" not in spec.model_fields_set:
        return None
    with _section(path, "doubt"):
        varied = [] if spec.doubt is None else plants.model.variants(**dict(spec.doubt))
        _checks.count("the number of possible plants", len(varied + spec.possible_plants), least=0, most=MAX_VARIANTS)
    found = []
    for number, section in enumerate(spec.possible_plants, 1):
        with _section(path, f"possible_plants.{number}"):
            found.append(plants.possible(section))
            try:
                check_plants(plants.model, found[-1:])
            except ValueError:
                raise ValueError("it must have the inputs and the readings of [plant]; check its B and C") from None
    return (*found, *varied)


def _signals(
    path: Path, spec: schema.ScenarioFile, plant: Plant, true: Plant | None, soft: dict[str, Any], seed: int
) -> tuple[Plant, list[Draw]]:
    """Also the plant, which takes the names of the disturbance's columns if it has none."""
    if spec.disturbance is None:
        return plant, []
    states, outputs = limits.bands(plant, soft)
    slots = {
        "disturbance": Slots.of((true or plant).disturbances),
        "reference": Slots.of(plant.outputs, plant.y_op),
        "preview.disturbance": Slots.of(plant.disturbances),
        "preview.reference": Slots.of(plant.outputs, plant.y_op),
        "preview.price": Slots.of(plant.inputs),
        "preview.x_min": Slots(plant.states, states.lowest, bounds=True),
        "preview.x_max": Slots(plant.states, states.highest, bounds=True),
        "preview.y_min": Slots(plant.outputs, outputs.lowest, bounds=True),
        "preview.y_max": Slots(plant.outputs, outputs.highest, bounds=True),
    }
    sections = dict(spec) | {f"preview.{name}": section for name, section in spec.preview}
    draws: list[Draw] = []
    for stream, name in enumerate(_STREAMS):
        if (section := sections[name]) is None:
            continue
        d, truth = draws[0].values if draws else np.zeros(0), getattr(section, "truth", 0.0)
        with _section(path, name):
            if name == "sensor_noise":
                draws.append(Draw(name, _noise(section, plant, len(d)), stream, d).anew(seed, d))
                continue
            if name.startswith("preview.y") and plant.C is None:
                raise ValueError("it belongs to a plant with sensors; use x_min and x_max")
            if truth and d.shape[1] != len(plant.disturbances):
                raise ValueError("truth needs the true plant to have the model's channels of disturbance; give a file")
            steps = len(d) or spec.disturbance.steps
            read = signal(section, path.parent, slots.get(name), steps=steps, dt=plant.dt, unit=spec.plant.time_unit)
            draws.append(Draw(name, read, stream, d, truth).anew(seed, d))
            columns = read.names or []
            if (
                name == "disturbance"
                and spec.plant.disturbances is None
                and len(columns) == plant.E.shape[1]
                and plant.known
            ):
                plant = replaced(plant, disturbances=columns)
            elif section.columns is None and name in slots:
                _check_order(section.file, columns, plant.disturbances if name.endswith("disturbance") else read.labels)
    return plant, draws


def _noise(spec: schema.NoiseSection, plant: Plant, steps: int) -> Noise:
    std = _checks.vector("std", spec.std, len(plant.y_op), fill=True)
    if (std < 0).any():
        raise ValueError(f"std = {spec.std}: a standard deviation must be at least 0")
    return Noise(std, steps)


def _check_order(file: str | None, columns: list[str], names: Sequence[str]) -> None:
    if any(i != at for i, at in matches(columns, names, str(file)).items()):
        raise ValueError(
            f"{file} has the plant's {', '.join(names)} in another order, as {', '.join(columns)}; set columns to say "
            "which is which"
        )
