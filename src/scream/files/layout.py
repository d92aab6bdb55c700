"""Finds the table among the rows of a text file or a sheet: its header, its samples and its footer.

The body shows which columns hold values. Samples have values there, and the header is the row of words above them.
"""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from scream.files import names
from scream.files.numerals import NO_NAME, kind
from scream.files.reading import Column, Reading, listed
from scream.files.source import Series, Source, are_empty

Row = Sequence[str]

REMARKS, BODY = 200, 50  # rows of titles, or of a footer; and those that vote on which columns hold values
COMMENTS = ("# ", "% ")
_UNIT = re.compile(r".{1,3}|.*[/\[(°%^].*|[-=_]+")


class Layout(NamedTuple):
    """Rows are counted from 0."""

    header: int | None
    first: int  # sample
    values: tuple[int, ...] = ()  # the columns that hold numbers or dates
    doubtful: bool = False  # whether the header's last row could be a sample


def top_rows(source: Source) -> int:
    return max(source.reading.skip_rows or 0, source.reading.header_row or 0) + REMARKS + BODY


def locate(source: Source, tops: dict[str, list[Row]]) -> dict[str, Layout]:
    """Of several ways to read a file's top, those that hold a table with the most of the wanted names."""
    ranked: dict[int, dict[str, Layout]] = {}
    for way, rows in tops.items():
        if found := find_layout(rows, source.wanted, source.reading):
            absent = names.lacking(source.wanted, () if found.header is None else rows[found.header])
            ranked.setdefault(sum(not name.isdecimal() for name in absent), {})[way] = found
    if not ranked:
        remedies = f"If over {REMARKS} rows come first, `skip_rows`; if the numbers stand among words, `pattern`"
        raise source.error(f"no rows of numbers are near its top; expected a header, then a row a step. {remedies}")
    return ranked[min(ranked)]


def find_layout(rows: Sequence[Row], wanted: Sequence[Column], reading: Reading) -> Layout | None:
    """Where the header and the samples are, or None if there are neither. The reading keys settle what they say."""
    header_row, skip_rows = reading.header_row, reading.skip_rows
    shape = _by_shape([() if i < max(skip_rows or 0, header_row or 0) else row for i, row in enumerate(rows)])
    header = _by_names(rows, wanted, shape) if header_row is None else header_row - 1
    if header is None or not 0 <= header < len(rows):
        first = skip_rows if header_row == 0 and skip_rows is not None else shape.first
        return Layout(None, first, shape.values) if first < len(rows) and not header_row else None
    if header < (skip_rows or 0):
        return Layout(header, skip_rows or 0, shape.values)
    present = names.in_header(rows[header], wanted)
    signals = names.parts([each for each in wanted if each not in listed(reading.time)], present)
    return _beneath(rows, header, {at for name in signals for at in names.find(name, present)})


def header_names(source: Source, rows: Sequence[Row], found: Layout) -> list[str] | None:
    """The columns' names, if they have any. Says so if the header's end is in doubt."""
    if found.doubtful:
        source.warn(f"row {found.first} could be a sample, but is left out. To settle it, `header_row` and `skip_rows`")
    if found.header is None and source.reading.header_row is None and _is_numbered(rows[found.first :]):
        doubt = f"row {found.first + 1} could be a header or data; `header_row={found.first + 1}`, or `header_row=0`"
        if not source.wanted:
            raise source.error(doubt)
        source.warn(f"{doubt}. It is taken for data")
    return None if found.header is None else names.in_header(rows[found.header], source.wanted)


def footer(tail: Sequence[Row], found: Layout, width: int) -> int:
    """How many of the last rows are remarks: they start with a word, or with no value and in another shape."""
    count = 0
    for i, row in enumerate(reversed(tail), 1) if found.values else ():
        kinds, lead = _kinds(row, found.values), "".join(row[found.values[0] :][:1]).strip()
        is_word = kinds[0] == "word" and (kinds.count("word") > 1 or re.match(r"[^-+?*.,(\d]|[-*]{4}", lead))
        is_prose = len(row) != width and kinds[0] != "value" and kind("".join(row[:1])) in ("word", "status")
        if is_word or (is_prose and not NO_NAME.fullmatch(row[0])):
            count = i
        elif _filled(row):
            break
    return count


def samples(source: Source, frame: pd.DataFrame, found: Layout, blank: Sequence[int] = ()) -> list[Series]:
    """The columns, less empty rows and repeats of the header. The `blank` lines are not in `frame`."""
    for lead in (frame.iloc[:, at] for at in found.values[:1] if at < frame.shape[1]):
        if kind(str(lead.name)) == "word" and (repeats := (lead == lead.name).to_numpy()).any():
            source.warn_of(frame.index[repeats], "left out, as a repeat of the header")
            frame = frame[~repeats]
    empty = are_empty(*(column for _, column in frame.items()))
    hollow, frame = frame.index[empty].tolist(), frame[~empty] if empty.any() else frame
    if len(frame) and source.reading.time is None:  # else the time stamps show what is missing
        (start, end), fills, is_single = frame.index[[0, -1]], source.reading.interpolate, frame.shape[1] == 1
        blank = () if len(frame) > 2 and np.ptp(np.diff(frame.index)) == 0 else blank  # double spacing
        leading, told = [row for row in hollow if row < start], "empty, or all errors, and"
        hollow, blank = ([row for row in rows if start < row < end] for rows in (hollow, blank))
        lost = hollow * (fills or is_single) + blank * (fills and is_single)
        remedy = "write NaN in them" if fills else "`interpolate=true`"
        source.warn_of(leading, f"{told} left out. If the samples start later, `skip_rows={start - 1}`")
        source.warn_of(lost * (not is_single), f"{told} filled. If no sample is missing there, delete it")
        source.warn_of(sorted({*hollow, *blank} - {*lost}), f"{told} left out. If samples are missing there, {remedy}")
        frame = frame.reindex(frame.index.union(pd.Index(lost))) if lost else frame
    return [column for _, column in frame.items()]


def _by_shape(rows: Sequence[Row]) -> Layout:
    """Climbs from the first row that is full of values, through those with faults, to a row of words or a title."""
    values = _value_columns(rows)
    kinds = [_kinds(row, values) for row in rows]
    full = top = next((i for i, row in enumerate(kinds) if "word" not in row and 2 * row.count("value") > len(row)), -1)
    if full < 0:
        return Layout(None, len(rows))
    for i in (i for i in reversed(range(full)) if _filled(rows[i])):
        if 2 * len(rows[i]) <= len(rows[full]) or ("word" in kinds[i] and 2 * _filled(rows[i]) <= len(values)):
            break
        if "word" in kinds[i] and "value" not in kinds[i]:
            while i and _is_units(rows[i], rows[i - 1]):
                i -= 1
            return Layout(i, full, values)
        top = i
    # Some of a header's names may be numbers, or all may sound like failures, as "error" does.
    sounds_bad = {*kinds[top]} == {"status"} and not any(NO_NAME.fullmatch(cell.strip()) for cell in rows[top])
    return Layout(top, full, values) if kinds[top][0] == "word" or sounds_bad else Layout(None, top, values)


def _by_names(rows: Sequence[Row], wanted: Sequence[Column], shape: Layout) -> int | None:
    """The row that has the wanted names, or else the header of `shape`."""
    asked = [str(name) for name in names.parts([each for each in wanted if isinstance(each, str)], ())]
    spared = set() if all(map(str.isdecimal, asked)) else {*filter(str.isdecimal, asked)}  # which may be positions
    naming = [i for i, row in enumerate(rows) if asked and {*names.lacking(wanted, row)} <= spared]
    if above := [i for i in naming if i < shape.first]:  # a title may repeat a name, so the nearest counts
        return above[-1 if shape.values else 0]
    for i in naming:
        if any(kind(name) != "value" for name in asked):  # but not a sample that has the name for a tag
            is_header = {*_kinds(rows[i], shape.values)} - {"value"} or i == shape.first == len(rows) - 1
        else:
            are_positions = all(names.find(name, [""] * len(rows[i])) for name in asked)
            is_header = (None, i) == shape[:2] and (not are_positions or _is_numbered(rows[i:]))
        if is_header:
            return i
    return shape.header


def _beneath(rows: Sequence[Row], header: int, asked: set[int]) -> Layout:
    """Passes over the rows of units, dashes or settings between a header and the samples."""
    values, first, doubtful = _value_columns(rows[header + 1 :]), header + 1, False
    for i in (i for i in range(header + 1, len(rows)) if _filled(rows[i])):
        kinds, text = _kinds(rows[i], values), "".join(rows[i])
        is_setting = kinds[:1] == ["word"] and asked and values[0] not in asked
        is_lone_word = len(values) == _filled(rows[i]) == 1 and not _UNIT.fullmatch(text.strip())
        is_sample = "status" in kinds or "word" not in kinds or is_lone_word or ("value" in kinds and not is_setting)
        if is_sample and not text.startswith(COMMENTS):
            break
        first, doubtful = i + 1, "value" in kinds
    return Layout(header, first, values, doubtful)


def _is_units(row: Row, above: Row) -> bool:
    is_as_full = _filled(above) >= _filled(row) > 1 and len(above) >= len(row)
    return is_as_full and max(map(len, row)) <= 16 and "value" not in map(kind, above)


def _is_numbered(rows: Sequence[Row]) -> bool:
    """Whether the first row counts the columns, as pandas' default header does, above some that are not whole."""
    cells = [cell.strip() for cell in rows[0][bool(rows[0] and not rows[0][0]) :]]
    counts = any(cells == [str(start + i) for i in range(max(len(cells), 2))] for start in (0, 1))
    return counts and any("." in cell for row in rows for cell in row)


def _value_columns(rows: Sequence[Row]) -> tuple[int, ...]:
    shapes = (tuple(np.flatnonzero(np.array(_kinds(row, range(len(row))), str) == "value").tolist()) for row in rows)
    votes = Counter([shape for shape in shapes if shape][-BODY:])
    return max(reversed(votes), key=lambda shape: votes[shape] * len(shape) ** 2, default=())


def _kinds(row: Row, columns: Sequence[int]) -> list[str]:
    return ["empty" if i >= len(row) else "word" if row[0].startswith(COMMENTS) else kind(row[i]) for i in columns]


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)
