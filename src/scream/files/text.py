"""The cells of delimited text. pandas parses them, once the separator and the table's edges are known."""

import csv
import io
import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from scream.files import layout
from scream.files.layout import COMMENTS, Layout, Row
from scream.files.numerals import kind
from scream.files.source import Cells, Series, Source, as_text

_SEPARATORS = (";", "\t", "|", ",", " ")
# Before version 3.1, pandas' default parser misses the last digit.
_PLAINLY: dict[str, Any] = {"float_precision": "round_trip"} if np.lib.NumpyVersion(pd.__version__) < "3.1.0" else {}
_PLAINLY |= {"na_filter": False, "skipinitialspace": True, "skip_blank_lines": False, "low_memory": False}
_LONGEST_LINE = 1 << 20  # characters
_LINES_OF_A_NAME = 5  # within quotes
_DECIMAL_COMMAS = re.compile(r"(?:[-+]?\d+(?:,\d+)?(?:[eE][-+]?\d+)?(?: +|$))+")


def opened(source: Source) -> io.TextIOWrapper:
    try:
        return source.path.open(encoding=source.reading.encoding, errors="replace")
    except LookupError:
        raise source.error(f"the encoding {source.reading.encoding!r} is unknown; try cp1252 or utf-16") from None


def survey(source: Source) -> tuple[list[str], int]:
    """The lines at a file's top, and how many it has in all. It takes little memory, however long the file is."""
    top: list[str] = []
    with opened(source) as file:
        while len(top) < layout.top_rows(source) and (line := file.readline(_LONGEST_LINE)):
            if len(line) == _LONGEST_LINE and not source.reading.wrapped:
                raise source.error(f"it has a line of over {_LONGEST_LINE:,} characters; expected a row a step")
            top.append(line.lstrip("\ufeff"))
        lines, last, has_nul = len(top), "\n", any("\x00" in line for line in top)
        while chunk := file.read(_LONGEST_LINE):
            lines, last, has_nul = lines + chunk.count("\n"), chunk[-1], has_nul or "\x00" in chunk
    if has_nul and not source.reading.pattern:
        raise source.error('it has NUL bytes, so it is damaged; or, if it is "Unicode text", `encoding="utf-16"`')
    return top, lines + (last != "\n")


def body(source: Source, first: int, spaces: str = " \t") -> tuple[list[str], np.ndarray, list[int]]:
    """The lines from `first` on, less blank ones and comments; their numbers; and those of the blank."""
    with opened(source) as file:
        lines = [line.lstrip("\ufeff") for line in itertools.islice(file, first, None)]
    blank = np.array([not line.strip(spaces + "\n\x1a") for line in lines], bool)
    kept = ~blank & np.array([not line.startswith(COMMENTS) for line in lines], bool)
    return list(itertools.compress(lines, kept)), np.flatnonzero(kept) + first + 1, [*np.flatnonzero(blank) + first + 1]


def delimited_cells(source: Source, top: list[str], lines: int) -> Cells:
    _, wanted, reading = source
    several = len(wanted) > 1 or any(isinstance(name, str) for name in wanted)
    tried = [reading.separator] if reading.separator else [s for s in _SEPARATORS if s != reading.decimal or several]
    source.check_size(0, max("".join(top[-1:]).count(each) for each in ";\t|,"))
    tops = {each: split_lines(top, each) for each in tried}
    layouts = layout.locate(source, tops)
    splitting = next((each for each in layouts if _splits(each, tops[each], layouts[each], top)), None)
    separator = splitting or next(iter(layouts))
    rows, found = tops[separator], layouts[separator]
    found = found._replace(first=(first := next((i for i in range(found.first, len(rows)) if rows[i]), found.first)))
    header = layout.header_names(source, rows, found)
    if header and _has_row_names(source, rows[first:], "".join(top[first:]).strip(), header, separator):
        header = ["", *header]
    return Cells(parse(source, rows, found, header, separator, lines), splitting)


def split_lines(lines: Sequence[str], separator: str) -> list[Row]:
    """Each line's cells. A row with a line break in quotes stands at its first line, and leaves the others empty."""
    if separator == " ":
        lines = [re.sub(r"^([#%]) +(.*\S)", r'"\1 "\2', line.replace("\t", " ").strip()) + "\n" for line in lines]
    lines = [line[: csv.field_size_limit() // (_LINES_OF_A_NAME if '"' in line else 1)] for line in lines]
    rows: list[Row] = []
    while (at := len(rows)) < len(lines):
        reader = csv.reader(lines[at : at + _LINES_OF_A_NAME], delimiter=separator, skipinitialspace=True, strict=True)
        try:
            rows += [next(reader), *[[]] * (reader.line_num - 1)]
        except csv.Error:  # a stray quotation mark, as titles have
            rows.append(next(csv.reader([lines[at].rstrip("\n")], delimiter=separator, skipinitialspace=True)))
    return rows


def parse(
    source: Source, rows: list[Row], found: Layout, header: Row | None, separator: str, count: int
) -> list[Series]:
    """The samples among `count` lines. Columns that leave no doubt are numbers already, and the others are text."""
    shown = [row for row in rows[found.first :] if row and not row[0].startswith(COMMENTS)] or [[""]]
    filled = max((i + 1 for row in shown for i, cell in enumerate(row) if cell.strip()), default=1)
    width = len(header) if header else min(filled, len(shown[0]))  # so that a longer row is refused
    room = max(width, *map(len, shown)) + 1  # for trailing separators
    source.check_size(count - found.first, room - 1)
    lines, numbers, blank = body(source, found.first, " " if separator == "\t" else " \t")
    tail = split_lines(lines[1:][-layout.REMARKS :], separator)
    is_cut = len(tail) > 1 and not lines[-1].endswith("\n") and 0 < len(tail[-1]) < min(map(len, tail[:-1]))
    end = len(lines) - (layout.footer(tail, found, len(shown[0])) or is_cut)
    source.warn_of(numbers[end:], f"left out, as a footer or a cut line: {''.join(lines[end:][:1]).strip()[:40]!r}")
    text, numbers = ("0" + separator) * (room - 1) + "0\n" + "".join(lines[:end]).rstrip("\x1a"), numbers[:end]
    del lines
    has_commas, may_group = "," in text and (separator != "," or '"' in text), separator == ";" and "." in text
    is_text = has_commas or (may_group and width > 1) or source.reading.decimal == "," or source.reading.time_format
    commas = " If its numbers have commas in them, save the file with semicolons between the cells." * (
        separator == ","
    )
    ragged = f"more cells than the header has.{commas} If it is a remark, start it with '# ', or `pattern`"
    try:
        between = r"\s+" if separator == " " else separator
        frame = pd.read_csv(io.BytesIO(text.encode()), sep=between, dtype=object if is_text else None, **_PLAINLY)
    except pd.errors.ParserError as error:
        if line := re.search(r"in line (\d+)", str(error)):
            raise source.error(ragged, numbers[int(line[1]) - 2]) from None
        raise source.error("a quotation mark is never closed; remove it") from None
    if len(frame) < len(numbers):  # line breaks in quotes
        breaks = sum(column.astype(str).str.count("\n").to_numpy(int) for _, column in frame.items())
        numbers = numbers[np.arange(len(frame)) + np.cumsum(breaks) - breaks]
    frame.index = pd.Index(numbers)
    for _, column in frame.iloc[:, width:].items():
        if (overflow := as_text(column[column != ""]) != "").any():
            raise source.error(ragged, overflow.idxmax())
    frame = frame.iloc[:, :width].set_axis(header or [str(i + 1) for i in range(width)], axis=1)
    columns = layout.samples(source, frame, found, blank)
    if separator == " " and width > 1 and (short := columns[-1] == "").any():
        remedy = "Write NaN in its place" + ", or `wrapped=true` if the file is one series" * (header is None)
        raise source.error(f"a cell is missing, and spaces do not say which. {remedy}", short.idxmax())
    return columns


def _splits(separator: str, rows: Sequence[Row], found: Layout, lines: Sequence[str]) -> bool:
    """Whether a separator splits the header and most samples, and is not their decimal mark."""
    samples = {i: lines[i].strip() for i in range(found.first, len(rows)) if rows[i]}
    most = 2 * sum(len(rows[i]) > 1 for i in samples) > len(samples)
    if found.header is not None:
        return len(rows[found.header]) > 1 and (separator != " " or most)
    is_odd = any(rows[: found.first]) or " " in "".join(samples.values()) or len({len(rows[i]) for i in samples}) > 1
    return most and not (separator == "," and is_odd and all(map(_DECIMAL_COMMAS.fullmatch, samples.values())))


def _has_row_names(source: Source, rows: Sequence[Row], text: str, header: Row, separator: str) -> bool:
    """Whether each row starts with a name of its own that the header leaves out, as R's write.table has it."""
    rows = [row for row in rows if "".join(row).strip() and kind(row[-1]) != "word"][: layout.BODY] or rows[:1]
    is_quoted, last = re.match(r'"\d+".*[,;\s][-.\d]', text), -1 if header[-1] else -2  # before a trailing separator
    leads = [*dict.fromkeys(row[0] for row in rows if len(row) == len(header) + 1 and (is_quoted or row[last].strip()))]
    if not leads or len(leads) < len(rows):
        return False
    if kind(leads[0]) == "word" or is_quoted:
        return True
    if counts := (separator != "," or "." in text) and leads == [str(i + 1) for i in range(len(leads))]:
        source.warn("the header is a cell short, so the first column is taken for R's row numbers")
    return counts
