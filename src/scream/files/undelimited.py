"""Text that is no table with a header: a console's lines, a wrapped series, and EnergyPlus weather."""

import itertools
import re

import numpy as np
import pandas as pd

from scream.files import text
from scream.files.layout import Layout
from scream.files.numerals import kind
from scream.files.source import Cells, Source

_PEER = re.compile(r"NPTS\s*=\s*(\d+)\W+DT\s*=\s*(\d*\.?\d+)|(\d+)\s+(\d*\.?\d+)\s+NPTS", re.IGNORECASE)
# Each field's name, and the number that marks it as missing.
_WEATHER = """year, month, day, hour, minute, source flags, dry bulb temperature=99.9, dew point temperature=99.9,
relative humidity=999, atmospheric station pressure=999999, extraterrestrial horizontal radiation=9999,
extraterrestrial direct normal radiation=9999, horizontal infrared radiation intensity=9999,
global horizontal radiation=9999, direct normal radiation=9999, diffuse horizontal radiation=9999,
global horizontal illuminance=999999, direct normal illuminance=999999, diffuse horizontal illuminance=999999,
zenith luminance=9999, wind direction=999, wind speed=999, total sky cover=99, opaque sky cover=99, visibility=9999,
ceiling height=99999, present weather observation, present weather codes, precipitable water=999,
aerosol optical depth=0.999, snow depth=999, days since last snowfall=99, albedo=999, liquid precipitation depth=999,
liquid precipitation quantity=99"""


def text_cells(source: Source) -> Cells:
    """The cells of any text file."""
    (top, lines), wrapped = text.survey(source), source.reading.wrapped
    peer = _PEER.search("".join(line[:200] for line in top[:10]))
    if source.reading.pattern:
        return _matched(source, re.compile(source.reading.pattern), lines)
    if source.path.suffix.lower() == ".epw":
        return _weather(source, top, lines)
    if wrapped or (peer and wrapped is None):
        return _wrapped(source, top, lines, peer)
    found = text.delimited_cells(source, top, lines)
    is_bare = all(str(column.name).isdecimal() and column.dtype.kind in "if" for column in found.columns)
    if wrapped is None and is_bare and len(found.columns) > 2 and len(found.columns[0]) >= 20:
        start, end = (found.columns[i].iloc[:1000].to_numpy(float).clip(-1e300, 1e300) for i in (0, -1))
        if abs(start[1:] - end[:-1]).mean() < 0.6 * abs(np.diff(start)).mean():
            source.warn(
                "its numbers run on from line to line. If they are one series, `wrapped=true`; else `wrapped=false`"
            )
    return found


def _matched(source: Source, pattern: re.Pattern[str], lines: int) -> Cells:
    """A row for each line in which the pattern is found, and a column for each of its named groups."""
    first, groups = source.reading.skip_rows or 0, list(pattern.groupindex)
    source.check_size(lines - first, len(groups))
    with text.opened(source) as file:
        matches = enumerate(map(pattern.search, itertools.islice(file, first, None)), first + 1)
        rows = {row: tuple(match[name] or "" for name in groups) for row, match in matches if match}
    if not rows:
        raise source.error(f"no line has {pattern.pattern} in it; check the pattern")
    source.warn_of([row for row in range(first + 1, lines + 1) if row not in rows], "left out, for lack of the pattern")
    return Cells([column for _, column in pd.DataFrame([*rows.values()], [*rows], groups, dtype=object).items()])


def _wrapped(source: Source, top: list[str], lines: int, peer: re.Match[str] | None) -> Cells:
    """One column, of every number beneath the titles. A PEER record's header says how many, and how far apart."""
    between = r"\s;" + "," * (source.reading.decimal != ",")
    numbers = re.compile(rf"[^{between}](?:[^-{between}]|(?<!\d)-)*").findall  # Fortran's fields may touch
    if (first := source.reading.skip_rows) is None:
        kinds = ({kind(cell) for cell in numbers(line)} for line in top)
        first = next((i for i, found in enumerate(kinds) if "value" in found and "word" not in found), lines)
    source.check_size((lines - first - 1) * len(numbers("".join(top[first : first + 1]))))
    body, rows, _ = text.body(source, first)
    column = pd.Series([numbers(line) for line in body], rows, dtype=object, name="1").explode().dropna()
    count, period = (float(each) for each in peer.groups() if each) if peer else (len(column), 0)
    if len(column) < count:
        raise source.error(f"it has {len(column):,} numbers, but its header promises {count:,.0f}; fetch it again")
    return Cells([column.iloc[: int(count)]], period=period or None)  # some records pad their last line


def _weather(source: Source, top: list[str], lines: int) -> Cells:
    rows, fields = text.split_lines(top, ","), [field.strip().partition("=") for field in _WEATHER.split(",")]
    last = next((i for i, row in enumerate(rows[:-1]) if len(row) > 2 and row[0].upper() == "DATA PERIODS"), None)
    if last is None or not re.fullmatch(r"[1-9]\d?", rows[last][2].strip()):
        raise source.error("expected EnergyPlus weather: a line DATA PERIODS, and then the samples")
    fields = (fields + [(str(i + 1), "", "") for i in range(len(fields), 99)])[: max(map(len, rows[last + 1 :]))]
    columns = text.parse(source, rows, Layout(None, last + 1), [name for name, _, _ in fields], ",", lines)
    marks = (
        pd.to_numeric(each, "coerce") == float(mark or "nan") for each, (*_, mark) in zip(columns, fields, strict=False)
    )
    return Cells([each.mask(mark) for each, mark in zip(columns, marks, strict=False)], ",", 3600 / int(rows[last][2]))
