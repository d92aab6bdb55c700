"""Columns by name, or by position from 1. One string may list several, with commas between."""

import re
from collections.abc import Sequence

from scream._labels import fold
from scream._printable import printable
from scream.files.reading import Column


def in_header(row: Sequence[str], wanted: Sequence[Column] = ()) -> list[str]:
    """A header's names, on one line each and without the mark of a comment."""
    names = [" ".join(printable(cell).split()) for cell in row]
    if names and re.match("[#%][ A-Za-z]", names[0]) and not any(fold(names[0]) in fold(name) for name in wanted):
        names[0] = names[0][1:].strip()
    return names


def parts(columns: Sequence[Column], present: Sequence[str]) -> list[Column]:
    """One entry for each column. A comma within one of the names `present` separates nothing."""
    known, found = {fold(name) for name in present if "," in name}, list[Column]()
    for column in columns:
        rest = printable(column).strip(",").split(",") if isinstance(column, str) else []
        found += [] if rest else [column]
        while rest:
            size = next((size for size in range(len(rest), 1, -1) if fold(",".join(rest[:size])) in known), 1)
            found, rest = [*found, ",".join(rest[:size]).strip()], rest[size:]
    return found


def find(column: Column, present: Sequence[str]) -> list[int]:
    """Every place, from 0, that a column may mean. A matrix means its columns, and a field needs no struct's name."""
    if isinstance(column, str):
        if exact := [i for i, name in enumerate(present) if name == column]:
            return exact
        folded, asked = [fold(name) for name in present], re.escape(fold(column))
        for spelling in (asked, rf"{asked}\[.*", rf"[a-z][\w.\[\]]*\.(?=[a-z]){asked}(\[\d+\])?"):
            if found := [i for i, name in enumerate(folded) if re.fullmatch(spelling, name)]:
                return found
    return [int(column) - 1] if re.fullmatch(r"\d{1,9}", str(column)) and 1 <= int(column) <= len(present) else []


def lacking(wanted: Sequence[Column], header: Sequence[str]) -> list[str]:
    """The wanted names that a row lacks, whether or not they could be positions."""
    known = {fold(name) for name in in_header(header, wanted)}
    return [name for name in parts(wanted, header) if isinstance(name, str) and fold(name) not in known]
