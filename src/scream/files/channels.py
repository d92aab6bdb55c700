"""Which times belong to which column, where a file has several clocks or a row for each tag."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from scream._checks import Array
from scream.files import names
from scream.files.columns import Columns
from scream.files.numerals import is_numeric, kind
from scream.files.reading import Column, listed
from scream.files.source import Series, are_empty, as_text

Clock = tuple[int, ...]  # the positions of the time stamps: one, or a date's and a time's

_TIME = re.compile(r"(?<![A-Za-z])(?:t(?![A-Za-z])|(?i:time|zeit))")


def likely_clock(table: Columns, taken: Sequence[int]) -> Clock:
    """The first other column that has dates, or a time's name, for a log whose times were not named."""
    for at, column in enumerate(table.columns):
        is_date = kind(str(column.iloc[0])) == "value" and column.dtype.kind in "OM" and not is_numeric(column)
        if at not in taken and (is_date or _TIME.search(table.names[at])):
            return (at,)
    return ()


def pivot(table: Columns, wanted: Sequence[Column]) -> tuple[Clock, range] | None:
    """If the table is in long form, adds a column for each tag. Returns the clock, and where the new columns are."""
    absent = [str(name) for name in names.parts(wanted, table.names) if not names.find(name, table.names)]
    chosen, width = table.positions(listed(table.source.reading.pivot)), len(table.names)
    numeric = [at for at in range(width) if (chosen or absent) and table.is_numeric(at + 1)]
    worded = {at: as_text(table.columns[at]) for at in range(width) if (chosen or absent) and at not in numeric}
    found = (at for at, column in worded.items() if len(names.lacking(absent, [*column.unique()])) < len(absent))
    if (tag := chosen[0] if chosen else next(found, None)) is None:
        return None
    clock = tuple(table.positions(listed(table.source.reading.time))) or likely_clock(table, [tag, *chosen])
    numeric = [at for at in numeric if at not in (tag, *clock)]
    values = chosen[1:] or [at for at in numeric if re.fullmatch("(?i)_?val(ue)?", table.names[at])] or numeric
    if len(values) != 1 or not clock:
        remedy = f'`pivot="{table.names[tag]},VALUE"` to name the column of readings' if clock else "`time`"
        raise table.source.error(f"it is in long form, with its tags in column {table.names[tag]!r}; {remedy}")
    cells = table.columns[values[0]]
    for quality in (worded[at] for at in worded if re.search("(?i)quality|status", table.names[at]) and at != tag):
        cells = cells.astype(object).mask(quality.str.match("(?i)bad").to_numpy(bool), quality.to_numpy())
    groups = cells.groupby(as_text(table.columns[tag]).to_numpy(object), sort=False)
    table.source.check_size(0, groups.ngroups)
    table.names += names.in_header([str(label) for label, _ in groups], wanted)
    table.columns += [group.rename(label) for label, group in groups]
    return clock, range(width, len(table.names))


def tag_column(table: Columns, times: Array, taken: Sequence[int]) -> str | None:
    """The name of a column whose tags each have a series of their own, in rows that were to be read as steps."""
    is_shared = 3 * (np.diff(times) == 0).sum() > len(times) or (np.diff(times) < -np.ptp(times) / 2).any()
    for at, column in enumerate(table.columns) if is_shared else ():
        if at not in taken and column.dtype.kind != "f" and len(column) == len(times):
            series = pd.Series(times).groupby(as_text(column).to_numpy(object))
            if series.ngroups > 1 and (series.max() - series.min()).min() > np.ptp(times) / 2:
                return None if (series.diff() <= 0).any() else table.names[at]
    return None


def own_clocks(table: Columns, named: Clock, signals: Sequence[int]) -> dict[int, Clock]:
    """The clock of each signal: one that ends where it does, and of those the nearest on its left.

    Named columns that are spelt alike are a clock each. Beside one clock, another is a column that rises over the same
    span, and that has a name like it or ends with a signal in another row.
    """
    if len(named) != 1 and (table.source.reading.time_format or len({_spelling(table, at) for at in named}) != 1):
        return dict.fromkeys(signals, named)
    ends, clocks = [_end(column) for column in table.columns], list(named)
    stems = ["time" if _TIME.search(name) else name.rstrip("0123456789") or name for name in table.names]
    for at in sorted({*range(len(ends))} - {*signals, *named}) if len(named) == 1 and ends[named[0]] else ():
        is_twin = stems[at] == stems[named[0]] and at - 1 not in clocks
        ends_apart = ends[at] != ends[named[0]] and ends[at] in [ends[i] for i in signals]
        if (is_twin or ends_apart) and ends[at] and _spelling(table, at) == _spelling(table, named[0]):
            clocks += [at] * _rises_beside(table, *(table.columns[i].iloc[: ends[i]] for i in (at, named[0])))

    def distance(signal: int, clock: int) -> tuple[bool, bool, bool, int]:
        parents = {table.names[at].rpartition(".")[0] for at in (signal, clock)}  # a struct's fields go together
        return ends[signal] != ends[clock], len(parents) > 1, clock > signal, abs(signal - clock)

    return {at: (min((distance(at, clock), clock) for clock in clocks)[1],) for at in signals}


def _rises_beside(table: Columns, column: Series, clock: Series) -> bool:
    try:
        start, end, *stamps = table.elapsed(clock.iloc[[0, -1]], column).seconds
    except ValueError:
        return False
    overlap = min(end, stamps[-1]) - max(start, stamps[0])
    return bool((np.diff(stamps) > 0).all() and overlap > max(end - start, stamps[-1] - stamps[0]) / 10)


def _spelling(table: Columns, at: int) -> tuple[bool, bool, bool]:
    first = str(table.columns[at].iloc[0])
    return table.is_numeric(at + 1), ":" in first, bool(re.search(r"\d[-/.]\w+[-/.]\d", first))


def _end(column: Series) -> int:
    """How many rows there are, up to the last filled one."""
    return len(np.trim_zeros(~are_empty(column), "b")) if are_empty(column.iloc[-1:]).all() else len(column)
