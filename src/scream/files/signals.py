"""A scenario's signals: recorded, generated, or the sum of both."""

from pathlib import Path

import numpy as np

from scream import _checks
from scream._checks import Array
from scream.files.signal_schema import Generated, SignalSection
from scream.files.tables import SECONDS, Table, check_spacing

_KEYS = {  # that each kind of generated signal needs, and that it may have
    "tone": (["frequency"], ["phase"]),
    "chirp": (["frequency", "final_frequency"], ["phase"]),
    "steps": (["every"], []),
    "noise": ([], ["correlation"]),
}


def signal(
    spec: SignalSection,
    folder: Path,
    *,
    width: int | None,
    steps: int | None,
    dt: float,
    unit: str | None,
    seed: list[int],
) -> tuple[Array, list[str] | None]:
    """scale * recording + offset + generated parts, one row a step, and the recording's column names."""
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
        values = np.zeros((steps, width))
    values += _checks.vector("offset", spec.offset, values.shape[1], fill=True)
    for number, part in enumerate(spec.generate):
        if (part.channel or 1) > values.shape[1]:
            raise ValueError(f"generate has channel = {part.channel}, but the channels are 1 to {values.shape[1]}")
        if not len(values[part.start : part.stop]):
            raise ValueError(f"generate has a start or a stop that leaves none of the {len(values):,} steps")
        for channel in range(values.shape[1]) if part.channel is None else [part.channel - 1]:
            span = values[part.start : part.stop, channel]
            span += part.amplitude * _generate(part, len(span), dt, np.random.default_rng([*seed, number, channel]))
    return values, names


def _recording(spec: SignalSection, folder: Path, dt: float, unit: str | None) -> tuple[Array, list[str] | None]:
    clock = [] if spec.time is None else [spec.time]
    if spec.columns == [] or not all(type(column) in (str, int) for column in (spec.columns or []) + clock):
        raise ValueError("columns and time must be column names, or positions counted from 1")
    table = Table(
        folder / str(spec.file),
        (spec.columns or []) + clock,
        decimal=spec.decimal,
        encoding=spec.encoding,
        sheet=spec.sheet,
    )
    if clock:
        check_spacing(table, table.times(spec.time, unit), dt)
    rate = table.cells.attrs.get("rate")
    if rate is not None and abs(rate * dt * SECONDS[unit or "s"] - 1) > 0.01:
        raise ValueError(
            f"{table.path} is sampled at {rate} Hz, but dt is {dt:g} {unit or 's'}. Change dt, or resample it"
        )
    frame = table.numbers(spec.columns or table.others(clock), interpolate=spec.interpolate)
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
