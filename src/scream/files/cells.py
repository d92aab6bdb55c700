"""A file's cells, before they are read as numbers, and what text files and spreadsheets have in common."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from scream._labels import fold
from scream.errors import warn
from scream.files import layout
from scream.files.layout import Layout, Row
from scream.files.reading import Column, Reading

MAX_BYTES = 1_000_000_000
MAX_COLUMNS = 5000
TOP_ROWS = 250  # in which the header is looked for: 200 for titles, and the rest to show the samples' shape
_FOOTER_ROWS = 20


@dataclass(frozen=True)
class Cells:
    frame: pd.DataFrame  # indexed by the file's row numbers
    separator: str | None = None
    period: float | None = None  # in seconds, if the file states it
    only_by_name: int = 0  # how many of the last columns are no part of "all columns"
    markers: dict[str, float] = field(default_factory=dict)  # by column, the format's number for a missing reading


def check_file(path: Path) -> None:
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}; check its name and folder")
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} has {path.stat().st_size:,} bytes; the limit is {MAX_BYTES:,}. Split it")


def check_size(path: Path, reading: Reading, rows: int, columns: int = 1) -> None:
    if rows > reading.MOST_ROWS:
        raise ValueError(f"{path} has {rows:,} rows; the limit is {reading.MOST_ROWS:,}. Split it")
    if columns > MAX_COLUMNS:
        raise ValueError(f"{path} has {columns:,} columns; the limit is {MAX_COLUMNS:,}. Time runs down the rows")


def top_rows(reading: Reading) -> int:
    """How many rows `locate` needs to see."""
    return max(reading.skip_rows or 0, reading.header_row or 0) + TOP_ROWS


def locate(rows: Sequence[Row], wanted: Sequence[Column], reading: Reading) -> Layout | None:
    """`find_layout`, under the keys that settle what it would otherwise find."""
    skipped, header = reading.skip_rows or 0, reading.header_row
    if header == 0:
        found = layout.find_layout(_without_top(rows, skipped))
        return found and Layout(None, found.first if reading.skip_rows is None else skipped, found.values)
    if header is not None:
        found = layout.find_layout(rows, wanted, header - 1)
        return found._replace(first=skipped, doubtful=None) if found and skipped >= header else found
    found = layout.find_layout(_without_top(rows, skipped), wanted)
    if found is None and skipped and (whole := layout.find_layout(rows, wanted)):  # the names are among those rows
        return whole._replace(first=max(whole.first, skipped), doubtful=None)
    return found


def _without_top(rows: Sequence[Row], count: int) -> list[Row]:
    return [() if i < count else row for i, row in enumerate(rows)]


def header_names(
    path: Path, rows: Sequence[Row], found: Layout, wanted: Sequence[Column], reading: Reading
) -> list[str] | None:
    """The columns' names, if they have any. Says so if the header's end is in doubt."""
    if found.doubtful is not None:
        warn(
            f"{path}: row {found.doubtful + 1} could be a sample, but is taken for part of the header. To say where "
            f"the samples start, {reading.advice('header_row')} and {reading.advice('skip_rows')}"
        )
    if found.header is not None:
        return layout.names_in(rows[found.header], wanted)
    if reading.header_row is None and layout.is_numbered(rows[found.first], rows[found.first + 1 :]):
        doubt = (
            f"{path}: row {found.first + 1} could be a header or data. If it is a header, "
            f"{reading.advice('header_row', found.first + 1)}; if not, {reading.advice('header_row', 0)}"
        )
        if not wanted:
            raise ValueError(doubt)
        warn(f"{doubt}. It is taken for data")
    return None


def no_header(path: Path, readings: Sequence[Sequence[Row]], wanted: Sequence[Column], reading: Reading) -> ValueError:
    """Explains why no layout was found, from the likeliest of several ways to read a file's top."""
    tables = [(rows, found) for rows in readings if (found := locate(rows, (), reading))]
    if not tables or not any(isinstance(name, str) for name in wanted):
        return ValueError(
            f"{path} holds no rows of numbers near its top; expected a header, then one row a step. If over 200 rows "
            f"come first, {reading.advice('skip_rows')}"
        )

    def closeness(row: Row) -> tuple[int, int]:
        return -len(layout.lacking(wanted, row)), sum(map(bool, row))

    rows, found = max(tables, key=lambda table: len(table[1].values))
    if found.header is None:
        return ValueError(
            f"{path} has no column {_quoted(layout.lacking(wanted, []))}, since it seems to have no header; give the "
            f"columns' positions, counted from 1, or {reading.advice('header_row')}"
        )
    names = layout.names_in(max([rows[found.header], *rows[found.header : found.first]], key=closeness))
    return missing_columns(
        path, wanted, pd.DataFrame([row[: len(names)] for row in rows[found.first :]]), names, reading
    )


def missing_columns(
    path: Path, wanted: Sequence[Column], samples: pd.DataFrame, names: Sequence[str], reading: Reading
) -> ValueError:
    absent = [name for name in layout.lacking(wanted, names) if not (name.isdecimal() and int(name) <= len(names))]
    fault = f"{path} has no column {_quoted(absent)}"
    for i in range(samples.shape[1]):
        labels = {fold(cell) for cell in samples.iloc[:TOP_ROWS, i] if layout.kind(str(cell)) == "word"}
        if labels & set(map(fold, absent)):
            return ValueError(f"{fault}: {long_form(names[i])}")
    garbled = f". It is not UTF-8, so {reading.advice('encoding', 'cp1252')} or whichever it is"
    return ValueError(
        f"{fault}; its columns seem to be: {', '.join(names[:30])}" + garbled * ("\ufffd" in "".join(names))
    )


def long_form(column: str) -> str:
    return (
        f"the table is in long form, with a row for each reading and its signal's name in column {column!r}. Pivot "
        "it, to one row a step and one column a signal"
    )


def _quoted(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names))


def as_text(column: "pd.Series[Any]") -> "pd.Series[str]":
    """Cells as text, and empty where they are null."""
    return column.astype(str).where(column.notna().to_numpy(), "").str.strip()


def samples(
    path: Path, frame: pd.DataFrame, names: list[str] | None, found: Layout, reading: Reading, blank: Sequence[int] = ()
) -> pd.DataFrame:
    """Names the columns, and leaves out the rows that are no samples. `blank` lines are not in `frame`."""
    frame.columns = pd.Index(names or [str(i + 1) for i in range(frame.shape[1])])
    empty = np.ones(len(frame), bool)
    for i in range(frame.shape[1]):
        if empty.any():
            column = frame.iloc[:, i]
            empty &= column.dtype.kind == "O" and (as_text(column) == "").to_numpy()
    filled = _without_remarks(path, frame[~empty] if empty.any() else frame, found)
    if filled.empty or reading.time is not None:  # the time stamps show what is missing
        return filled

    def amid(rows: Any) -> list[int]:
        return [int(row) for row in rows if filled.index[0] < row < filled.index[-1]]

    hollow, blank = amid(frame.index[empty]), amid(blank)
    if len(filled) > 2 and np.ptp(np.diff(filled.index)) == 0:  # double spacing
        blank = []
    if frame.shape[1] == 1:  # a row of one empty cell is a missing value; so may a blank line be
        lost, skipped = (hollow + blank, []) if reading.interpolate else (hollow, blank)
    else:
        lost, skipped = (hollow, blank) if reading.interpolate else ([], sorted(hollow + blank))
    if hollow and reading.interpolate and frame.shape[1] > 1:
        warn(
            f"{path}: {rows_from(hollow)} empty, or all errors, and filled. If no samples are missing there, delete it"
        )
    if leading := [int(row) for row in frame.index[empty] if row < filled.index[0]]:
        warn(
            f"{path}: {rows_from(leading)} empty, or all errors, and left out. If the samples start later, "
            f"{reading.advice('skip_rows', leading[-1])}; if the first is missing, write NaN in its place"
        )
    if skipped:
        remedy = reading.advice("interpolate", True) if hollow or frame.shape[1] == 1 else "write NaN in them"
        warn(
            f"{path}: {rows_from(skipped)} empty, or all errors, and left out, so the later samples come earlier. If "
            f"samples are missing there, {remedy}"
        )
    return filled.reindex(filled.index.union(pd.Index(lost))) if lost else filled


def rows_from(rows: Sequence[int]) -> str:
    """The start of a sentence about some rows."""
    return f"row {rows[0]} is" if len(rows) == 1 else f"{len(rows):,} rows, from row {rows[0]} on, are"


def _without_remarks(path: Path, frame: pd.DataFrame, found: Layout) -> pd.DataFrame:
    """Leaves out repeats of the header, and a footer: last rows that have a word in place of their first value."""
    if not found.values or frame.empty or frame.iloc[:, found.values[0]].dtype.kind != "O":
        return frame
    lead = as_text(frame.iloc[:, found.values[0]])
    remark = (lead == lead.name).to_numpy() & (layout.kind(str(lead.name)) == "word")
    for i in range(len(frame) - 1, max(len(frame) - _FOOTER_ROWS, 0), -1):
        if layout.kind(lead.iloc[i]) != "word" or not re.match(r"[^-+?*.,(\d]", lead.iloc[i]):
            break
        remark[i] = True
    if remark.any():
        warn(
            f"{path}: {rows_from(frame.index[remark].tolist())} left out, as a footer or a repeat of the header that "
            f"starts with {lead[remark].iloc[0][:40]!r}"
        )
    return frame[~remark]
