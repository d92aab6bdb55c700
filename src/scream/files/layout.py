"""Finds a table's header and its first sample among the rows at its top. Nothing here touches a file.

The last rows show which columns hold values. Samples are the rows that have values there, and the header is the
row of words above them.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from scream._labels import fold
from scream.files.reading import Column

Row = Sequence[str]

MISSING = r"(?i:nan|n/a|null|#[a-z/0]+[!?]|#n/[av]|#nv)"
_NUMBER = r"[-+\u2212]?(?:(?:\d{1,3}(?:[,.' \u00a0\u202f]\d{3})+|\d+)(?:[.,]\d*)?|[.,]\d+)(?:[eEdD][-+\u2212]?\d+)?"
_VALUE = re.compile(rf"{_NUMBER}|\d+[-/:.]\d[-+/:.,\d TZ]*(?:[AP]M|[A-Z]{{3,4}})?|(?i:true|false)")
# Only these words keep a row that has no number from being taken for units.
_STATUS = re.compile(
    rf"{MISSING}|(?i:[-+]?inf(inity)?|na|none"
    r"|.*\b(bad|err|fail|fault|invalid|missing|no data|off\b|over|timeout|un[ak]).*)"
)
_SPOILT = re.compile(r"(?:.*[ (<>])?[-+]?\d+[.,]\d+\)?")  # as in "about 0.5"
_UNIT = re.compile(r".{1,3}|.*[/\[(°%^].*")
_COMMENT = re.compile(r"[#%](?: |(?=[A-Za-z]))")
_BODY_ROWS = 5  # that vote on which columns hold values: enough to outvote a footer


class Layout(NamedTuple):
    """Rows are counted from 0."""

    header: int | None
    first: int  # sample
    values: tuple[int, ...] = ()  # the columns that hold numbers or dates
    doubtful: int | None = None  # a row that is taken for part of the header, but could be a sample


def kind(cell: str) -> str:
    """One of "empty", "value", "status" for what stands in for a reading, and "word"."""
    text = cell.strip()
    if not text or _VALUE.fullmatch(text):
        return "value" if text else "empty"
    return "status" if _STATUS.fullmatch(text) or _SPOILT.fullmatch(unicodedata.normalize("NFKC", text)) else "word"


def is_number(cell: str) -> bool:
    return re.fullmatch(_NUMBER, cell) is not None


def find_layout(rows: Sequence[Row], wanted: Sequence[Column] = (), header: int | None = None) -> Layout | None:
    """Where the header and the samples are, or None if no row has the `wanted` names, or there are no samples.

    `header` is the header's row, if that is known.
    """
    names = [name for name in wanted if isinstance(name, str)]
    if header is None and names:
        return _by_names(rows, wanted, names)
    if header is None:
        return _by_shape(rows, wanted)
    return _beneath(rows, header, wanted) if header < len(rows) else None


def names_in(row: Row, wanted: Sequence[Column] = ()) -> list[str]:
    """A header's names, on one line each and without the mark of a comment."""
    names = [" ".join(cell.split()) for cell in row]
    if names and _COMMENT.match(names[0]) and not any(fold(names[0]) in fold(name) for name in wanted):
        names[0] = names[0][1:].strip()
    return names


def split(option: str, present: Iterable[str]) -> list[str]:
    """The names in a comma-separated list. A comma within one of the names `present` separates nothing."""
    parts, known, found = option.split(","), set(map(fold, present)), []
    while parts:
        size = next((size for size in range(len(parts), 1, -1) if fold(",".join(parts[:size])) in known), 1)
        found.append(",".join(parts[:size]).strip())
        parts = parts[size:]
    return [name for name in found if name] or [option]


def lacking(wanted: Sequence[Column], present: Sequence[str]) -> list[str]:
    """The wanted names that are not present."""
    known = set(map(fold, present))
    return [
        name for each in wanted if isinstance(each, str) for name in split(each, present) if fold(name) not in known
    ]


def is_numbered(row: Row, beneath: Sequence[Row]) -> bool:
    """Whether a row counts the columns, as pandas' default header does, above rows that are not whole numbers."""
    cells = [cell.strip() for cell in row[bool(row and not row[0]) :]]
    counts = any(cells == [str(start + i) for i in range(max(len(cells), 2))] for start in (0, 1))
    return counts and any("." in cell for each in beneath for cell in each)


def _by_names(rows: Sequence[Row], wanted: Sequence[Column], names: list[str]) -> Layout | None:
    shape = _by_shape(rows, wanted)
    naming = [i for i, row in enumerate(rows) if not lacking(names, names_in(row, names))]
    if shape is None:
        return _beneath(rows, naming[0], wanted) if naming else None
    if above := [i for i in naming if i < shape.first]:  # a title may repeat a name, so the nearest counts
        return _beneath(rows, above[-1], wanted)
    width = max(map(len, rows[shape.first :]))
    absent = lacking(names, [] if shape.header is None else names_in(rows[shape.header], names))
    are_positions = all(name.isdecimal() and 1 <= int(name) <= width for name in absent)
    for i in naming:
        if any(kind(name) == "word" for name in absent):  # but not a sample that has the name for a label
            is_header = not _values(rows[i]) & set(shape.values) or i == shape.first == len(rows) - 1
            is_header = is_header or any(kind(rows[i][at]) == "word" for at in shape.values if at < len(rows[i]))
        else:  # names that are numbers
            is_header = i == shape.first and shape.header is None
            is_header = is_header and (not are_positions or is_numbered(rows[i], rows[i + 1 :]))
        if is_header:
            return _beneath(rows, i, wanted)
    return shape if are_positions else None


def _by_shape(rows: Sequence[Row], wanted: Sequence[Column]) -> Layout | None:
    values = _value_columns(rows)
    if not values:
        return None
    kinds = [_kinds(row, values) for row in rows]
    full = (i for i, row in enumerate(kinds) if "word" not in row and 2 * row.count("value") > len(values))
    first = next(full, None)
    if first is None:
        return None
    for i in reversed(range(first)):
        row, words = kinds[i], kinds[i].count("word")
        if not _filled(rows[i]):
            continue
        if 2 * len(rows[i]) <= len(rows[first]) or (words and 2 * _filled(rows[i]) <= len(values)):
            break  # a title
        if words and row[0] != "value" and ("value" not in row or not _is_wanted(values[0], wanted, ())):
            return _beneath(rows, _top_of_header(rows, i), wanted)._replace(doubtful=None)
        is_topmost = not any("value" not in above and "word" in above for above in kinds[:i])
        if is_topmost and (row[0] == "word" or all(_could_be_name(rows[i], at) for at in values)):
            return _beneath(rows, i, wanted)  # a header with numbers among its names, or with names such as "error"
        first = i
    return Layout(None, first, values)


def _could_be_name(row: Row, at: int) -> bool:
    text = row[at].strip() if at < len(row) else ""
    return (
        text[:1].isalpha()
        and kind(text) == "status"
        and not re.fullmatch(f"{MISSING}|(?i:inf|na)|{_SPOILT.pattern}", text)
    )


def _top_of_header(rows: Sequence[Row], row: int) -> int:
    """Climbs from a row of units to the names: the row above is as full, and has no number."""
    while row and _filled(rows[row - 1]) >= _filled(rows[row]) > 1 and not _values(rows[row - 1]):
        if any(len(cell) > 16 for cell in rows[row]) or len(rows[row - 1]) < len(rows[row]):
            break
        row -= 1
    return row


def _beneath(rows: Sequence[Row], header: int, wanted: Sequence[Column]) -> Layout:
    """Passes over the rows of units between a header and the samples."""
    values, first, doubtful = _value_columns(rows[header + 1 :]), header + 1, None
    for i in range(header + 1, len(rows)):
        row = _kinds(rows[i], values)
        if not _filled(rows[i]):
            continue
        words = [
            rows[i][at].strip() for at, each in zip(values, row, strict=True) if each == "word" and at < len(rows[i])
        ]
        if not _is_comment(rows[i]):
            if "status" in row or not words or ("value" in row and not any(word.strip("-?*") for word in words)):
                break
            if "value" in row and (row[0] != "word" or _is_wanted(values[0], wanted, names_in(rows[header], wanted))):
                break
            if len(values) == _filled(rows[i]) == 1 and not _UNIT.fullmatch(words[0]):
                break
        is_doubtful = not _is_comment(rows[i]) and ("value" in row or not any(word.strip("-?*") for word in words))
        first, doubtful = i + 1, i if is_doubtful else doubtful
    return Layout(header, first, values, doubtful)


def _value_columns(rows: Sequence[Row]) -> tuple[int, ...]:
    shapes = [tuple(sorted(shape)) for row in rows if not _is_comment(row) and (shape := _values(row))]
    votes = Counter(shapes[-_BODY_ROWS:])
    return max(reversed(votes), key=lambda shape: votes[shape] * len(shape), default=())


def _values(row: Row) -> frozenset[int]:
    return frozenset(i for i, cell in enumerate(row) if _VALUE.fullmatch(cell.strip()))


def _kinds(row: Row, columns: Sequence[int]) -> list[str]:
    return ["empty" if i >= len(row) else "word" if _is_comment(row) else kind(row[i]) for i in columns]


def _is_comment(row: Row) -> bool:
    return bool(row) and row[0].startswith(("# ", "% "))


def _is_wanted(column: int, wanted: Sequence[Column], names: Row) -> bool:
    asked = {fold(name) for each in wanted for name in split(str(each), names)}
    return not wanted or bool(asked & {str(column + 1), *map(fold, names[column : column + 1])})


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)
