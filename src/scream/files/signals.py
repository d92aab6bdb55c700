"""A scenario's signals: recorded, generated, or the sum of both."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from scream import _checks
from scream._checks import Array
from scream.errors import warn
from scream.files.reading import SECONDS, listed
from scream.files.signal_schema import Generated, SignalSection
from scream.files.tables import Table

_KEYS = {  # that each kind of generated signal needs, and that it may have
    "tone": (["frequency"], ["phase"]),
    "chirp": (["frequency", "final_frequency"], ["phase"]),
    "steps": (["every"], []),
    "noise": ([], ["correlation"]),
}


@dataclass(frozen=True)
class Signal:
    """A signal before its generated parts are added."""

    base: Array  # scale * recording + offset, one row a step
    names: list[str] | None  # of the recording's columns
    parts: Sequence[Generated]
    dt: float

    @property
    def is_random(self) -> bool:
        return any(part.kind in ("steps", "noise") for part in self.parts)

    def draw(self, seed: list[int]) -> Array:
        values = np.array(self.base, order="C")
        for number, part in enumerate(self.parts):
            for channel in range(values.shape[1]) if part.channel is None else [part.channel - 1]:
                span, rng = values[part.start : part.stop, channel], np.random.default_rng([*seed, number, channel])
                span += part.amplitude * _generate(part, len(span), self.dt, rng)
        return values


@dataclass(frozen=True)
class Noise:
    """Gaussian, on each of the sensors."""

    std: Array
    steps: int

    def draw(self, seed: list[int]) -> Array:
        return self.std * np.random.default_rng(seed).normal(size=(self.steps, len(self.std)))


def signal(
    spec: SignalSection,
    folder: Path,
    *,
    width: int | None,
    steps: int | None,
    dt: float,
    unit: str | None,
) -> Signal:
    """Reads a signal's recording, and checks its parts against it."""
    names = None
    if spec.file is not None:
        recording, names = _recording(spec, folder, dt, unit)
        if width not in (None, recording.shape[1]):
            raise ValueError(
                f"{spec.file} gives {recording.shape[1]} columns, but the plant needs {width}; set columns"
            )
        if steps is not None and len(recording) < steps:
            raise ValueError(
                f"{spec.file} has {len(recording):,} rows, but the run has {steps:,} steps; set disturbance.steps"
            )
        values = recording[:steps] * _checks.vector("scale", spec.scale, recording.shape[1], fill=True)
    elif steps is None or width is None or spec.model_fields_set - {"steps", "offset", "generate"}:
        raise ValueError("file is missing. Without one, give disturbance.steps, and no keys but offset and generate")
    else:
        _checks.affordable("the signal", steps * width, "Lower steps")
        values = np.zeros((1, width))
    values += _checks.vector("offset", spec.offset, values.shape[1], fill=True)
    base = np.broadcast_to(values, (steps or len(values), values.shape[1]))
    for part in spec.generate:
        if (part.channel or 1) > base.shape[1]:
            raise ValueError(f"generate has channel = {part.channel}, but the channels are 1 to {base.shape[1]}")
        if not len(base[part.start : part.stop]):
            raise ValueError(f"generate has a start or a stop that leaves none of the {len(base):,} steps")
    return Signal(base, names, spec.generate, dt)


def _recording(spec: SignalSection, folder: Path, dt: float, unit: str | None) -> tuple[Array, list[str] | None]:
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
