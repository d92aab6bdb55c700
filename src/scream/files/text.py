"""The cells of text files. pandas parses them, once the separator and the first sample are known."""

import csv
import io
import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from scream.errors import warn
from scream.files import cells, layout
from scream.files.cells import Cells
from scream.files.layout import Layout, Row
from scream.files.reading import Column, Reading

_SEPARATORS = (";", "\t", "|", ",", " ")
# Before version 3.1, pandas' default parser misses the last digit.
_EXACT: dict[str, Any] = {"float_precision": "round_trip"} if np.lib.NumpyVersion(pd.__version__) < "3.1.0" else {}
_CHUNK = 1 << 20  # characters
_LINES_OF_A_NAME = 5  # within quotes
_DECIMAL_COMMAS = re.compile(r"(?:[-+]?\d+(?:,\d+)?(?:[eE][-+]?\d+)?(?: +|$))+")
_PEER = re.compile(r"NPTS\s*=\s*(\d+)\W+DT\s*=\s*(\d*\.?\d+)|(\d+)\s+(\d*\.?\d+)\s+NPTS", re.IGNORECASE)
_PEER_LINES = 10  # that may come before its count of points


def text_cells(path: Path, wanted: Sequence[Column], reading: Reading) -> Cells:
    """The cells of a delimited file, or of a series that is wrapped several to a line."""
    top, lines = survey(path, reading)
    peer = _PEER.search("".join(top[:_PEER_LINES]))
    if reading.wrapped or (peer and reading.wrapped is None):
        return _wrapped(path, top, lines, peer, reading)
    readings = {each: split_lines(top, each) for each in _separators(wanted, reading)}
    layouts = {each: found for each, rows in readings.items() if (found := cells.locate(rows, wanted, reading))}
    if not layouts:
        raise cells.no_header(path, list(readings.values()), wanted, reading)
    splitting = next((each for each in layouts if _splits(each, readings[each], layouts[each], top)), None)
    separator = splitting or next(iter(layouts))
    rows, found = readings[separator], layouts[separator]
    found = found._replace(first=next((i for i in range(found.first, len(rows)) if rows[i]), len(rows)))
    cells.check_size(path, reading, lines - found.first)
    names = cells.header_names(path, rows, found, wanted, reading)
    frame = parse(path, rows, found, names, separator, reading)
    if names is None and reading.wrapped is None and _looks_wrapped(frame):
        warn(
            f"{path} is read as {frame.shape[1]} columns, but its numbers run on from line to line like one series. If "
            f"they are one, {reading.advice('wrapped', True)}; if not, {reading.advice('wrapped', False)}"
        )
    return Cells(frame, splitting)


def survey(path: Path, reading: Reading) -> tuple[list[str], int]:
    """The lines at a file's top, and how many it has in all. It takes little memory, however long the file is."""
    with _open(path, reading) as file:
        top = list(itertools.islice(file, cells.top_rows(reading)))
        lines, last, has_nul = len(top), "\n", any("\x00" in line for line in top)
        while chunk := file.read(_CHUNK):
            lines, last, has_nul = lines + chunk.count("\n"), chunk[-1], has_nul or "\x00" in chunk
    if has_nul:
        raise ValueError(
            f"{path} has NUL bytes, so it is damaged or not {reading.encoding} text. If it is UTF-16 "
            f'(Excel\'s "Unicode text"), {reading.advice("encoding", "utf-16")}'
        )
    return [line.lstrip("\ufeff") for line in top], lines + (last != "\n")


def split_lines(lines: Sequence[str], separator: str) -> list[Row]:
    """Each line's cells. A row with a line break in quotes stands at its first line, and leaves the others empty."""
    if separator == " ":
        lines = [re.sub(r"^([#%]) +(.*\S)", r'"\1 "\2', line.replace("\t", " ").strip()) + "\n" for line in lines]
    lines = [line[: csv.field_size_limit() // _LINES_OF_A_NAME] if '"' in line else line for line in lines]
    rows: list[Row] = []
    while (at := len(rows)) < len(lines):
        reader = csv.reader(lines[at : at + _LINES_OF_A_NAME], delimiter=separator, skipinitialspace=True, strict=True)
        try:
            rows += [next(reader), *[[]] * (reader.line_num - 1)]
        except csv.Error:  # a stray quotation mark, as titles have
            line = lines[at][: csv.field_size_limit()].rstrip("\n")
            rows.append(next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
    return rows


def parse(
    path: Path, rows: Sequence[Row], found: Layout, names: list[str] | None, separator: str, reading: Reading
) -> pd.DataFrame:
    """The samples. Columns that leave no doubt are numbers already, and the others are text."""
    body, numbers, blank = _body(path, found.first, separator, reading)
    shown = [row for row in rows[found.first :] if row and not row[0].startswith(("# ", "% "))]
    width = (
        len(names) if names else max((i + 1 for row in shown for i, cell in enumerate(row) if cell.strip()), default=1)
    )
    if not names and shown:
        width = min(width, len(shown[0]))  # so that a longer row is refused
    room = max([width, *map(len, shown)]) + 1  # for trailing separators
    cells.check_size(path, reading, len(numbers), width)
    has_commas = "," in body and (separator != "," or '"' in body)
    may_group = separator == ";" and width > 1 and "." in body
    typed = not (has_commas or may_group or reading.decimal == "," or reading.time_format)
    try:
        frame = pd.read_csv(
            io.BytesIO(body.encode()),
            sep=r"\s+" if separator == " " else separator,
            header=None,
            names=range(room),
            dtype=None if typed else object,
            na_filter=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
            **_EXACT,
        )
    except pd.errors.ParserError as error:
        line = re.search(r"in line (\d+)", str(error))
        raise _ragged(path, int(numbers[int(line[1]) - 1]) if line else None) from None
    except pd.errors.EmptyDataError:
        return pd.DataFrame()
    if len(frame) < len(numbers):  # line breaks in quotes
        breaks = sum(frame[column].astype(str).str.count("\n").to_numpy(int) for column in frame)
        numbers = numbers[np.arange(len(frame)) + np.cumsum(breaks) - breaks]
    frame.index = pd.Index(numbers)
    for column in frame.columns[width:]:
        if (overflow := cells.as_text(frame[column][frame[column] != ""]) != "").any():
            raise _ragged(path, overflow.index[overflow][0])
    frame = cells.samples(path, frame.iloc[:, :width], names, found, reading, blank)
    if separator == " " and width > 1 and (short := (frame.iloc[:, -1] == "").to_numpy()).any():
        wrapped = f", or {reading.advice('wrapped', True)} if the file is one series" * (names is None)
        raise ValueError(
            f"{path}, row {frame.index[int(short.argmax())]}: a cell is missing, and spaces do not say which. "
            f"Write NaN in its place{wrapped}"
        )
    return frame


def _open(path: Path, reading: Reading) -> io.TextIOWrapper:
    try:
        return path.open(encoding=reading.encoding, errors="replace")
    except LookupError:
        raise ValueError(f"the encoding {reading.encoding!r} is unknown; try utf-8, cp1252 or utf-16") from None


def _body(path: Path, first: int, separator: str, reading: Reading) -> tuple[str, np.ndarray, list[int]]:
    """The text from line `first` on, less blank lines and comments; its lines' numbers; and those of the blank."""
    with _open(path, reading) as file:
        for _ in itertools.islice(file, first):
            pass
        text = file.read().lstrip("\ufeff").rstrip("\n\x1a")
    numbers = np.arange(first + 1, first + 2 + text.count("\n"))
    spaces = " " if separator == "\t" else " \t"
    if not re.search(rf"\n(?:[{spaces}]*\n|[#%] )", f"\n{text}\n"):
        return text, numbers, []
    lines = text.split("\n")
    blank = np.array([not line.strip(spaces) for line in lines])
    kept = ~blank & np.array([not line.startswith(("# ", "% ")) for line in lines])
    return "\n".join(itertools.compress(lines, kept)), numbers[kept], numbers[blank].tolist()


def _separators(wanted: Sequence[Column], reading: Reading) -> list[str]:
    if reading.separator is not None:
        return [reading.separator]
    several = len(wanted) > 1 or any(isinstance(name, str) for name in wanted)
    return [each for each in _SEPARATORS if each != reading.decimal or several]


def _splits(separator: str, rows: Sequence[Row], found: Layout, lines: Sequence[str]) -> bool:
    """Whether a separator splits the header and most samples, and is not their decimal mark."""
    body = [i for i in range(found.first, len(rows)) if rows[i]]
    if found.header is not None:
        return len(rows[found.header]) > 1 and (separator != " " or 2 * sum(len(rows[i]) > 1 for i in body) > len(body))
    if separator == "," and all(_DECIMAL_COMMAS.fullmatch(lines[i].strip()) for i in body):
        has_title = any(rows[: found.first])
        if has_title or any(" " in lines[i].strip() for i in body) or len({len(rows[i]) for i in body}) > 1:
            return False
    return 2 * sum(len(rows[i]) > 1 for i in body) > len(body)


def _ragged(path: Path, line: int | None) -> ValueError:
    if line is None:
        return ValueError(f"{path} has a quotation mark that is never closed; remove it")
    return ValueError(
        f"{path}, row {line}: more cells than the header has. If numbers have commas in them, save the file "
        "with semicolons between the cells"
    )


def _looks_wrapped(frame: pd.DataFrame) -> bool:
    """Whether each line starts much nearer to where the last one ended than to where it started."""
    if min(frame.shape) < 3 or len(frame) < 20 or any(kind.kind not in "if" for kind in frame.dtypes):
        return False
    top = frame.iloc[:1000].to_numpy(float)
    with np.errstate(invalid="ignore"):
        return bool(abs(top[1:, 0] - top[:-1, -1]).mean() < 0.6 * abs(top[1:, 0] - top[:-1, 0]).mean())


def _wrapped(path: Path, top: list[str], lines: int, peer: re.Match[str] | None, reading: Reading) -> Cells:
    """One column, of every number beneath the titles. A PEER record's header says how many, and how far apart."""
    between = "[\\s;]+" if reading.decimal == "," else "[\\s;,]+"

    def numbers(line: str) -> list[str]:
        return [cell for cell in re.split(rf"{between}|(?<=\d)(?=-)", line) if cell]  # Fortran's fields may touch

    first = reading.skip_rows
    if first is None:
        kinds = ({layout.kind(cell) for cell in numbers(line)} for line in top)
        first = next((i for i, found in enumerate(kinds) if "value" in found and "word" not in found), lines)
    cells.check_size(path, reading, (lines - first - 1) * len(numbers("".join(top[first : first + 1]))))
    body, rows, _ = _body(path, first, " ", reading)
    parts = [numbers(line) for line in body.split("\n")] if body else []
    values = list(itertools.chain.from_iterable(parts))
    frame = pd.DataFrame({"1": values}, np.repeat(rows, [len(part) for part in parts]), dtype=object)
    if peer is None:
        return Cells(frame)
    count, period = (float(each) for each in peer.groups() if each)
    if len(frame) < count:
        raise ValueError(f"{path} has {len(frame):,} numbers, but its header promises {count:,.0f}; fetch it again")
    return Cells(frame.iloc[: int(count)], period=period)  # some records pad their last line
