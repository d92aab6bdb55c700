"""A file's cells, before they are read as numbers: finds the header, and leaves the parsing to pandas."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from scream._checks import MAX_ROWS
from scream.errors import import_extra

MAX_BYTES = 1_000_000_000
MAX_COLUMNS = 5000
_HEADER_WITHIN = 200  # rows
_SEPARATORS = (";", "\t", "|", ",", " ")
_NUMBER = re.compile(r"\s*[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?\s*")
MISSING = r"nan|n/a|null|#[a-z/0]+[!?]?"  # in any letter case
_DATE_OR_GAP = re.compile(rf"(?i)\d+[-/:]\d[-+/:.\d TZ]*|{MISSING}")
_NO_UNIT = re.compile(r"(?i)\d\d|inf|err|fail|over|none|missing|^na$")

Column = str | int  # a name, or a position counted from 1


def fold(name: object) -> str:
    """A column's name without what people vary: letter case, accents, spaces and underscores."""
    letters = unicodedata.normalize("NFKD", str(name)).casefold()
    return "".join(c for c in letters if not (unicodedata.combining(c) or c.isspace() or c in "_\ufeff"))


def check_file(path: Path) -> None:
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}; check its name and folder")
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} has {path.stat().st_size:,} bytes; the limit is {MAX_BYTES:,}. Split it")


def text_cells(path: Path, wanted: Sequence[Column], encoding: str, decimal: str | None) -> pd.DataFrame:
    """The cells of a delimited text file, indexed by line number. `attrs` holds the separator."""
    try:
        text = path.read_text(encoding, errors="replace").lstrip("\ufeff")
    except LookupError:
        raise ValueError(f"encoding = {encoding!r} is unknown; try utf-8, cp1252 or utf-16") from None
    if "\x00" in text:
        raise ValueError(
            f'{path} is not {encoding} text; if it is UTF-16 (Excel\'s "Unicode text"), set encoding to utf-16'
        )
    _check_rows(path, text.count("\n") - _HEADER_WITHIN)
    lines = {number: line for number, line in enumerate(text.split("\n"), 1) if line.strip()}
    numbers = list(lines)
    top = [re.sub(r"^[#%] ", "", lines[number]) for number in numbers[:_HEADER_WITHIN]]
    separators = [each for each in _SEPARATORS if each != decimal or len(wanted) > 1 or _named(wanted)]
    readings = {separator: [_split(line, separator) for line in top] for separator in separators}
    found = {separator: at for separator, rows in readings.items() if (at := _header_row(rows, wanted)) is not None}
    if not found:
        rows = max(readings.values(), key=lambda rows: _closeness(rows, wanted))
        raise _no_header(path, rows, wanted)
    # The separator is the first that splits the header; a space only if it splits the last row alike.
    widths = {each: _filled(readings[each][at]) for each, at in found.items()}
    splitting = [
        each for each, width in widths.items() if width > 1 and (each != " " or _filled(readings[each][-1]) > 1)
    ]
    separator = (splitting or list(found))[0]
    at, header = found[separator], readings[separator][found[separator]]
    first = at + (not _is_data(header) or bool(_named(wanted)))
    body = io.StringIO(
        "\n".join([separator.join(["x"] * (len(header) + 1)), *(lines[number] for number in numbers[first:])])
    )
    try:
        cells = pd.read_csv(
            body,
            sep=r"\s+" if separator == " " else separator,
            header=None,
            dtype=object,
            na_filter=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        line = re.search(r"in line (\d+)", str(error))
        raise _ragged(path, numbers[first + int(line[1]) - 2] if line else None) from None
    cells = cells.iloc[1:]
    cells.index = pd.Index(numbers[first : first + len(cells)])
    cells, overflow = cells.iloc[:, :-1], (cells.iloc[:, -1].str.strip() != "").to_numpy()
    if overflow.any():
        raise _ragged(path, cells.index[int(overflow.argmax())])
    if separator == " " and (short := (cells.iloc[:, -1] == "").to_numpy()).any():
        row = cells.index[int(short.argmax())]
        raise ValueError(f"{path}, row {row}: a cell is missing, and spaces do not say which. Write NaN in its place")
    if not wanted and header == [str(i) for i in range(max(len(header), 2))] and "." in text[:1000]:
        raise ValueError(f"{path}: its first row could be a header or data; set columns to names, or to positions")
    cells = _labelled(path, cells, header if first > at else None)
    cells.attrs["separator"] = separator
    return cells


def excel_cells(path: Path, wanted: Sequence[Column], sheet: str | None) -> pd.DataFrame:
    """The cells of the one sheet that has the wanted columns, indexed by row number."""
    calamine = import_extra("python_calamine", "excel", "Reading a spreadsheet")
    try:
        book = calamine.CalamineWorkbook.from_path(str(path))
        if sheet is not None and sheet not in book.sheet_names:
            raise ValueError(f"{path} has no sheet {sheet!r}; it has: {', '.join(book.sheet_names)}")
        names = book.sheet_names if sheet is None else [sheet]
        sheets = {name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in names}
    except calamine.CalamineError as error:
        raise ValueError(f"{path} cannot be read as a spreadsheet ({error}); save it again") from None
    tops = {name: [[str(cell) for cell in row] for row in rows[:_HEADER_WITHIN]] for name, rows in sheets.items()}
    found = {name: at for name, rows in tops.items() if (at := _header_row(rows, wanted)) is not None}
    if not found:
        raise _no_header(path, max(tops.values(), key=lambda rows: _closeness(rows, wanted)), wanted)
    if len(found) > 1:
        raise ValueError(f"{path} has these columns on several sheets ({', '.join(found)}); set sheet to one of them")
    ((name, at),) = found.items()
    first = at + (not _is_data(tops[name][at]) or bool(_named(wanted)))
    cells = pd.DataFrame(sheets[name], index=range(1, len(sheets[name]) + 1), dtype=object).iloc[first:]
    return _labelled(path, cells, tops[name][at] if first > at else None)


def parquet_cells(path: Path) -> pd.DataFrame:
    parquet = import_extra("pyarrow.parquet", "parquet", "Reading Parquet")
    try:
        rows = parquet.read_metadata(path).num_rows
    except (ValueError, OSError) as error:
        raise ValueError(f"{path} cannot be read as Parquet ({error}); write it again") from None
    _check_rows(path, rows)
    cells = pd.read_parquet(path)
    cells = cells.reset_index(drop=cells.index.name is None)
    return cells.set_axis(range(1, len(cells) + 1))


def _check_rows(path: Path, rows: int) -> None:
    if rows > MAX_ROWS:
        raise ValueError(f"{path} has over {rows:,} rows; the limit is {MAX_ROWS:,}. Split it")


def _split(line: str, separator: str) -> list[str]:
    line = line.replace("\t", " ").strip() if separator == " " else line
    return next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True), [])


def _named(wanted: Sequence[Column]) -> set[str]:
    return {fold(name) for name in wanted if isinstance(name, str)}


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _is_data(row: Iterable[str]) -> bool:
    return any(_NUMBER.fullmatch(cell) or _DATE_OR_GAP.fullmatch(cell.strip()) for cell in row)


def _is_units(row: Sequence[str]) -> bool:
    """Several short words, none of which could be a reading, a date or a logger's word for a failed one."""
    words = _filled(row) > 1 and not _is_data(row) and any(map(str.isalpha, "".join(row)))
    return words and not any(len(cell) > 16 or _NO_UNIT.search(cell) for cell in row)


def _header_row(rows: list[list[str]], wanted: Sequence[Column]) -> int | None:
    """The row that names the wanted columns. If none is named: the row above the data, or the data's first."""
    names = _named(wanted)
    used = [i for i, row in enumerate(rows) if _filled(row)]
    if names:  # a title may repeat a column's name, but no data follows it
        naming = [k for k, i in enumerate(used) if names <= set(map(fold, rows[i]))]
        if _is_data(names):  # a name such as 11 may turn up among the data, but a header is wider than all above it
            naming = [k for k in naming if all(_filled(rows[i]) < _filled(rows[used[k]]) for i in used[:k])]
        followed = [k for k in naming if any(_is_data(rows[i]) for i in used[k + 1 : k + 2])]
        return used[(followed or naming)[0]] if naming else None
    data = [k for k, i in enumerate(used) if _is_data(rows[i])]
    if not data:
        return None
    last, widest = rows[used[data[-1]]], max(range(len(used)), key=lambda k: _filled(rows[used[k]]))
    if widest not in data and widest < data[-1] and _filled(rows[used[widest]]) <= len(last):
        data = [k for k in data if k > widest]  # it is the header, so all above it are titles
    first = next(k for k in data if 2 * len(rows[used[k]]) > len(last))  # a title may hold a number too
    above = rows[used[first - 1]] if first else last
    if len(above) == 1 and len(last) == 2 and _NUMBER.fullmatch(",".join(last)):
        return None  # one column with decimal commas
    return used[first - 1] if first and 2 * _filled(above) > _filled(last) else used[first]


def _closeness(rows: list[list[str]], wanted: Sequence[Column]) -> tuple[int, int]:
    names = _named(wanted)
    matches = max((len(names & set(map(fold, row))) for row in rows if not _is_data(row)), default=0)
    return matches, len(rows[-1]) if rows and _is_data(rows[-1]) else 0


def _no_header(path: Path, rows: list[list[str]], wanted: Sequence[Column]) -> ValueError:
    names = _named(wanted)
    if not rows or not names:
        return ValueError(f"{path} holds no rows of numbers; expected a header, then one row a step")
    headers = [row for row in rows if not _is_data(row)]
    likeliest = max(headers or rows[:1], key=lambda row: (len(names & set(map(fold, row))), _filled(row)))
    return missing_columns(path, [name for name in wanted if isinstance(name, str)], likeliest)


def missing_columns(path: Path, wanted: Sequence[Column], present: Iterable[Any]) -> ValueError:
    have = [str(name).strip() for name in present]
    lacking = ", ".join(repr(name) for name in wanted if fold(name) not in set(map(fold, have)))
    garbled = ". It is not UTF-8, so set encoding, for example to cp1252" if "\ufffd" in "".join(have) else ""
    return ValueError(f"{path} has no column {lacking}; its columns seem to be: {', '.join(have[:30])}{garbled}")


def _ragged(path: Path, line: int | None) -> ValueError:
    if line is None:
        return ValueError(f"{path} has a quotation mark that is never closed; remove it")
    return ValueError(
        f"{path}, row {line}: more cells than the header has. If numbers have commas in them, save the file "
        "with semicolons between the cells"
    )


def _labelled(path: Path, cells: pd.DataFrame, header: list[str] | None) -> pd.DataFrame:
    """Names the columns, and drops units and empty rows. In a single column, an inner empty cell is a missing value."""
    if cells.shape[1] > MAX_COLUMNS:
        raise ValueError(
            f"{path} has {cells.shape[1]:,} columns; the limit is {MAX_COLUMNS:,}. Time runs down the rows"
        )
    cells.columns = pd.Index(
        [name.strip() for name in header] if header else [str(i + 1) for i in range(cells.shape[1])]
    )
    if header and len(cells) and _is_units([str(cell).strip() for cell in cells.iloc[0]]):
        cells = cells.iloc[1:]
    empty = (cells.to_numpy() == "").all(axis=1)
    inside = np.logical_or.accumulate(~empty) & np.logical_or.accumulate(~empty[::-1])[::-1]
    return cells[inside if cells.shape[1] == 1 else ~empty]
