"""A scenario's signals: recorded, generated, or the sum of both."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scream import _checks
from scream._checks import Array
from scream._labels import matches
from scream.errors import warn
from scream.files.reading import SECONDS, Column, Reading, listed
from scream.files.signal_schema import Generated, Recording, SignalSection
from scream.files.tables import Table

_KEYS = {  # that each kind of generated signal needs, and that it may have
    "tone": (["frequency"], ["phase"]),
    "chirp": (["frequency", "final_frequency"], ["phase"]),
    "steps": (["every"], []),
    "noise": ([], ["correlation"]),
}


class Slots(NamedTuple):
    """The entries that a signal has, and their values where the file says nothing."""

    names: Sequence[str]
    rest: Array
    bounds: bool = False  # which may be infinite

    @classmethod
    def of(cls, names: Sequence[str], rest: Array | None = None) -> "Slots":
        return cls(names, np.zeros(len(names)) if rest is None else rest)


@dataclass(frozen=True)
class Signal:
    """A signal before its generated parts are added."""

    base: Array  # scale * recording + offset, one row a step
    names: list[str] | None  # of the recording's columns
    parts: Sequence[Generated]
    dt: float
    slots: Slots | None
    entries: list[int] | None  # the slots that its columns fill, if not all in order

    @property
    def labels(self) -> list[str]:
        """The plant's name for each column."""
        names = [] if self.slots is None else list(self.slots.names)
        return names if self.entries is None else [names[i] for i in self.entries]

    @property
    def is_random(self) -> bool:
        return any(part.kind in ("steps", "noise") for part in self.parts)

    def draw(self, seed: list[int]) -> Array:
        values = np.array(self.base, order="C")
        for number, part in enumerate(self.parts):
            for channel in range(values.shape[1]) if part.channel is None else [part.channel - 1]:
                span, rng = values[part.start : part.stop, channel], np.random.default_rng([*seed, number, channel])
                span += part.amplitude * _generate(part, len(span), self.dt, rng)
        if self.slots is None or self.entries is None:
            return values
        whole = np.tile(self.slots.rest, (len(values), 1))
        whole[:, self.entries] = values
        return whole


@dataclass(frozen=True)
class Noise:
    """Gaussian, on each of the sensors."""

    std: Array
    steps: int
    is_random = True

    def draw(self, seed: list[int]) -> Array:
        return self.std * np.random.default_rng(seed).normal(size=(self.steps, len(self.std)))


def signal(
    spec: SignalSection, folder: Path, slots: Slots | None, *, steps: int | None, dt: float, unit: str | None
) -> Signal:
    """Reads a signal's recording, and checks its parts against it. With no `slots` it may have any width."""
    names, chosen = None, listed(getattr(spec, "entries", None))
    entries = positions("entries", chosen, slots.names) if slots and chosen else None
    width = None if slots is None else len(entries or slots.names)
    _checks.affordable("the signal", (steps or 0) * (len(slots.names) if slots else 1), "Lower steps")
    if spec.file is not None or spec.values is not None:
        values, names = recorded(spec, folder, dt, unit, infinite=bool(slots and slots.bounds))
        source = spec.file or "values"
        if width not in (None, values.shape[1]):
            remedy = "set columns" if spec.file else "write a list for each step"
            remedy += ", or set entries" * hasattr(spec, "entries")
            raise ValueError(f"{source} gives {values.shape[1]} columns, but the plant needs {width}; {remedy}")
        if steps is not None and len(values) < steps and not spec.repeat:
            raise ValueError(
                f"{source} has {len(values):,} rows, but the run has {steps:,} steps; set disturbance.steps, or "
                "repeat = true"
            )
        values = (
            values[:steps] if steps is None or steps <= len(values) else np.resize(values, (steps, values.shape[1]))
        )
    elif steps is None or width is None or spec.model_fields_set - {"steps", "offset", "generate", "entries", "truth"}:
        raise ValueError("file is missing. Without one, give values, or disturbance.steps with offset and generate")
    else:
        values = np.zeros((1, width))
    values += _checks.vector("offset", spec.offset, values.shape[1], fill=True)
    base = np.broadcast_to(values, (steps or len(values), values.shape[1]))
    for part in spec.generate:
        if (part.channel or 1) > base.shape[1]:
            raise ValueError(f"generate has channel = {part.channel}, but the channels are 1 to {base.shape[1]}")
        if not len(base[part.start : part.stop]):
            raise ValueError(f"generate has a start or a stop that leaves none of the {len(base):,} steps")
    return Signal(base, names, spec.generate, dt, slots, entries)


def positions(key: str, chosen: Sequence[Column], names: Sequence[str]) -> list[int]:
    """Where each of `chosen`, a name or a position from 1, stands among `names`."""
    found = []
    for each in chosen:
        at = each - 1 if isinstance(each, int) else matches(names, [each], "the plant").get(0, -1)
        if not 0 <= at < len(names) or at in found:
            raise ValueError(f"{key} has {each!r}; expected each at most once, from: {', '.join(names)}")
        found.append(at)
    return found


def recorded(
    spec: Recording, folder: Path, dt: float, unit: str | None, *, infinite: bool = False
) -> tuple[Array, list[str] | None]:
    """The scaled rows, and their columns' names if they have any."""
    if (spec.file is None) == (spec.values is None):
        raise ValueError("expected either a file, or values written out")
    if spec.file is not None:
        rows, names = _from_file(spec, folder, dt, unit)
    elif stray := spec.model_fields_set & {"columns", *Reading.model_fields}:
        raise ValueError(f"{min(stray)} says how to read a file, and there is none; remove it")
    else:
        rows, names = _checks.array("values", spec.values, infinite=infinite), None
        if rows.ndim not in (1, 2) or not rows.size:
            raise ValueError("values must be a list with a number, or a list of numbers, for each step")
        rows = rows.reshape(len(rows), -1)
    return rows * _checks.vector("scale", spec.scale, rows.shape[1], fill=True), names


def _from_file(spec: Recording, folder: Path, dt: float, unit: str | None) -> tuple[Array, list[str] | None]:
    table = Table(folder / str(spec.file), listed(spec.columns), spec)
    if table.time_has_unit and unit is None:
        raise ValueError(f"{table.path} has dates or times with a unit, so set plant.time_unit, the unit of dt")
    table.check_spacing(dt, unit or "s")
    if table.period is not None and abs(dt * SECONDS[unit or "s"] / table.period - 1) > 0.01:
        fault = f"{table.path} is sampled at {1 / table.period:g} Hz, but dt is {dt:g} {unit or 's'}"
        if table.path.suffix.lower() == ".wav":
            raise ValueError(f"{fault}. Change dt, or resample it")
        if unit is not None or dt != 1:  # a record is often played faster on purpose, for a scale model
            warn(f"{fault}, so it is played at another speed. If that is not meant, change dt or plant.time_unit")
    frame = table.numbers(listed(spec.columns) or table.others([]))
    named = frame.columns.is_unique and not frame.columns[0].isdigit()
    return frame.to_numpy(), list(frame.columns) if named else None


def _generate(part: Generated, steps: int, dt: float, rng: np.random.Generator) -> Array:
    needs, takes = _KEYS[part.kind]
    given = part.model_fields_set - {"kind", "channel", "amplitude", "start", "stop"}
    if not set(needs) <= given <= {*needs, *takes}:
        raise ValueError(f"generate with kind = {part.kind!r} takes {', '.join(needs + takes)}; it has {sorted(given)}")
    if part.every is not None:
        return rng.normal(size=steps // part.every + 1)[np.arange(steps) // part.every]
    if part.frequency is None:
        from scipy.signal import lfilter

        noise, pole = rng.normal(size=steps + 1), part.correlation
        return np.asarray(lfilter([np.sqrt(1 - pole**2)], [1, -pole], noise[1:], zi=pole * noise[:1])[0])
    final = part.final_frequency or part.frequency
    if max(part.frequency, final) * dt > 0.5:
        raise ValueError(
            f"generate has a frequency above {0.5 / dt:g}, half the sampling rate; it is in cycles per unit of time"
        )
    t = np.arange(steps)
    mean_frequency = part.frequency + (final - part.frequency) * t / (2 * steps)
    return np.asarray(np.sin(part.phase + 2 * np.pi * dt * t * mean_frequency))
