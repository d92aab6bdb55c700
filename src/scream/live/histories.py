"""Reads a runner's record, or a historian's export, for a report."""

import collections
import dataclasses
import io
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from scream._checks import Array
from scream._labels import fold
from scream.errors import warn
from scream.files.reading import Reading
from scream.files.tables import Table
from scream.live import evidence, record
from scream.live.events import Event
from scream.live.evidence import History
from scream.live.journal import parts_of

_EPOCH = pd.Timestamp(0, tz="UTC")


class Layout(NamedTuple):
    """Which columns hold what, and which values of the mode mean which controller."""

    outputs: Sequence[str]
    setpoints: Sequence[str]  # columns, or numbers
    inputs: Sequence[str]
    mode: str
    ours: Sequence[str]
    base: Sequence[str]  # none means all but ours


def read_export(path: Path, layout: Layout, reading: Reading) -> History:
    held = [*(text for text in layout.setpoints if not _is_numbers(text)), *layout.inputs, layout.mode]
    table = Table(path, [*layout.outputs, *held], reading, held)
    if not table.time_has_unit:
        raise ValueError(f"{path}: a report needs the samples' times; pass --time{'-unit' * bool(reading.time)}")
    readings, actions = (table.numbers(names, gaps=True) for names in (layout.outputs, layout.inputs))
    setpoints = np.hstack(
        [
            np.tile([*map(float, text.split(","))], (len(readings), 1))
            if _is_numbers(text)
            else table.numbers([text], gaps=True).to_numpy()
            for text in layout.setpoints
        ]
    )
    if setpoints.shape != readings.shape:
        raise ValueError(
            f"--setpoints has {setpoints.shape[1]}; expected one for each of: {', '.join(readings.columns)}"
        )
    codes, spelt = pd.factorize(table.labels(layout.mode, gaps=True))
    first = {fold(each): each for each in reversed(spelt)}
    modes = np.array([first[fold(each)] for each in spelt], object)[codes]
    for flag, words in (("--ours", layout.ours), ("--base", layout.base)):
        if words and not _among(modes, words).any():
            found = ", ".join(map(str, pd.unique(modes)[:10])) or "only empty cells"
            raise ValueError(f"{flag} {','.join(words)}: {path} has no such {layout.mode}; it has {found}")
    arms, blocks = _arms(modes, layout.ours, layout.base), np.full(len(modes), math.nan)
    return _history(np.asarray(table.times("s")), modes, arms, blocks, readings, setpoints, actions)


def read_record(path: Path) -> History:
    """With its older parts, as far back as they have its columns."""
    frames: list[pd.DataFrame] = []
    for part in reversed(parts_of(path)):
        content = part.read_bytes()
        if not (content := content[: content.rfind(b"\n") + 1]):  # the runner may be writing the rest
            continue
        if not record.is_record(part):
            raise ValueError(
                f"{part} is not a record as `scream live` wrote it. To read it as an export, name its columns with "
                "--time, --outputs, --setpoints, --inputs, --mode and --ours"
            )
        try:
            frame = pd.read_csv(
                io.BytesIO(content), dtype=collections.defaultdict(lambda: float, time=str, mode="category")
            )
            frame["time"] = (pd.to_datetime(frame["time"], format="ISO8601", utc=True) - _EPOCH).dt.total_seconds()
        except ValueError as error:
            raise ValueError(f"{part} is damaged ({str(error).splitlines()[0]}); correct it, or move it away") from None
        if frames and list(frame) != list(frames[0]):
            warn(f"{part.name} and the parts before it have other columns, and are left out")
            break
        frames.insert(0, frame.dropna(subset=["time", "mode"]))
    if not sum(map(len, frames)):
        raise FileNotFoundError(f"there is no record in {path}; `scream live` writes it")
    rows = pd.concat(frames)
    p, m = (sum(name.endswith(ending) for name in rows.columns) for ending in (record.SETPOINT, record.PROPOSED))
    readings, setpoints, actions = (
        rows.iloc[:, 3 + first :].iloc[:, :size] for first, size in ((0, p), (p, p), (2 * p, m))
    )
    modes, blocks = rows["mode"].to_numpy(object), rows["block"].to_numpy()
    arms = _arms(modes, (record.DRIVE, record.FALLBACK), (record.BASE, "auto", "cascade"))
    return _history(rows["time"].to_numpy(), modes, arms, blocks, readings, setpoints.to_numpy(), actions)


def latest(history: History, seconds: float) -> History:
    kept = history.seconds >= history.seconds[-1] - seconds
    rows: dict[str, Any] = {name: each[kept] for name, each in vars(history).items() if isinstance(each, np.ndarray)}
    return dataclasses.replace(history, **rows)


def read_events(path: Path) -> list[Event]:
    """A line that a power cut has spoilt is passed over."""
    found = []
    for part in parts_of(record.events_of(path)):
        for line in part.read_bytes().splitlines():
            try:
                found.append(Event(**json.loads(line)))
            except (ValueError, TypeError):
                continue
    return found


def _history(
    seconds: Array,
    modes: Any,
    arms: Any,
    blocks: Array,
    readings: pd.DataFrame,
    setpoints: Array,
    actions: pd.DataFrame,
) -> History:
    values = readings.to_numpy() - setpoints, readings.to_numpy(), actions.to_numpy()
    return History(seconds, modes, arms, blocks, *values, list(readings.columns), list(actions.columns))


def _arms(modes: Any, ours: Sequence[str], base: Sequence[str]) -> Any:
    theirs = _among(modes, base) if base else modes != ""
    return np.select([_among(modes, ours), theirs], [evidence.OURS, evidence.BASE], evidence.NEITHER)


def _among(modes: Any, words: Sequence[str]) -> Any:
    codes, distinct = pd.factorize(modes)
    return np.isin([fold(each) for each in distinct], [fold(word) for word in words])[codes]


def _is_numbers(text: str) -> bool:
    try:
        return math.isfinite(sum(map(float, text.split(","))))
    except ValueError:
        return False
