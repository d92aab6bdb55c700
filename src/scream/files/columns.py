"""A file's columns, found by name and typed: as readings, classes or times."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from scream._checks import LARGEST, Array
from scream._printable import printable
from scream.files import layout, names, numerals
from scream.files.reading import Column
from scream.files.source import Cells, Series, Source, as_text
from scream.files.times import Elapsed, elapsed

_WORD = re.compile(r"[-?*]+|(?i:(?!inf))[\[(#]?[^\W\d](?!.*\d[.,]\d).*")  # in place of a reading, and with none in it


class Columns:
    """Whatever is missing or ambiguous is refused with its file, row and column."""

    def __init__(self, source: Source, found: Cells) -> None:
        if not any(map(len, found.columns)):
            raise source.error("it holds no rows of numbers; expected one row a step")
        self.source, self.columns, self._separator = source, found.columns, found.separator
        self.names = [printable(str(column.name)) for column in found.columns]

    def positions(self, columns: Sequence[Column]) -> list[int]:
        """Where the columns are, from 0."""
        return [at for column in names.parts(columns, self.names) for at in self._places(column)]

    def is_numeric(self, column: Column) -> bool:
        return numerals.is_numeric(self.columns[self.positions([column])[0]])

    def readings(self, chosen: Sequence[int], *, gaps: bool) -> list[Array]:
        """NaN stands for a missing reading. Unless there may be `gaps`, or they are to be filled, it is refused."""
        columns, reading = [self.columns[at] for at in chosen], self.source.reading
        for column, values in zip(
            columns, found := numerals.parsed(self.source, columns, self._separator), strict=True
        ):
            absent, worded, unread = np.isin(values, reading.missing), np.zeros(len(values), bool), np.isnan(values)
            spelt = as_text(column[unread])
            absent[unread] = spelt.str.fullmatch(f"|{numerals.MISSING}").to_numpy(bool)
            worded[unread] = ~absent[unread] & np.array([bool(_WORD.fullmatch(cell)) for cell in spelt], bool)
            absent |= worded
            bad = np.where(absent, not (gaps or reading.interpolate) or absent.all(), ~(abs(values) <= LARGEST))
            for row in np.flatnonzero(bad)[:1].tolist():
                hint = ", or `interpolate=true` to fill it" * bool(absent[row])
                if worded[0] and column.index[0] < layout.REMARKS:
                    hint += f", or `skip_rows={column.index[0]}` if the row is no sample"
                raise self._refusal(column, row, "a reading", ", or choose other columns" if absent.all() else hint)
            words = ", ".join(repr(word[:30]) for word in spelt[worded[unread]].unique()[:3])
            self.source.warn_of(column.index[worded], f"taken as missing, for {words}", column.name)
            values[absent] = np.nan
        return found

    def classes(self, at: int, *, gaps: bool) -> "pd.Series[str]":
        column, spelt = self.columns[at], as_text(self.columns[at])
        absent = (spelt.str.fullmatch(f"|{numerals.MISSING}") & (spelt != "NA")).to_numpy(bool)
        if absent.any() and not gaps:
            raise self._refusal(spelt, int(absent.argmax()), "a class")
        if column.dtype.kind not in "iu" and numerals.is_numeric(column):  # so that 1 and 1.0 are one class
            exact = pd.Series(numerals.parsed(self.source, [column], self._separator)[0], spelt.index)
            spelt = spelt.where(exact.isna(), exact.map(repr).str.removesuffix(".0"))
        return spelt.where(~absent, "")

    def stamps(self, clock: Sequence[int]) -> Series:
        """A date and a time of day may have a column each."""
        stamps = self.columns[clock[0]]
        for at in clock[1:]:
            stamps = as_text(stamps).str.removesuffix(" 00:00:00") + " " + as_text(self.columns[at])
        return stamps.rename(self.names[clock[-1]])

    def elapsed(self, *stamps: Series) -> Elapsed:
        return elapsed(self.source, pd.concat(stamps).rename(str(stamps[-1].name)), self._separator)

    def _places(self, column: Column) -> list[int]:
        places, listed = names.find(column, self.names), ", ".join(name[:60] for name in self.names[:30])
        found = [self.names[at] for at in places]
        if len(found) > 1 and (len({name.rpartition("[")[0] or name for name in found}) > 1 or found[0] == found[1]):
            raise self.source.error(f"it has {len(found)} columns named {column!r} ({', '.join(found[:9])}); say which")
        if places:
            return places
        if isinstance(column, int):
            raise self.source.error(f"it has columns 1 to {len(self.names)}; there is no column {column}")
        if self.names == [str(i + 1) for i in range(len(self.names))]:
            raise self.source.error(f"no column {column!r}, and no header; give positions from 1, or `header_row`")
        garbled = '. It is not UTF-8, so `encoding="cp1252"` or whichever it is' * ("\ufffd" in listed)
        raise self.source.error(f"it has no column {column!r}; its columns seem to be: {listed}{garbled}")

    def _refusal(self, column: Series, row: int, expected: str, hint: str = "") -> ValueError:
        cell = as_text(column.iloc[[row]]).iloc[0][:60]
        fault = f"expected {expected}, but found {repr(cell) if cell else 'it empty or marked as missing'}"
        return self.source.error(f"{fault}. Correct it{hint}", column.index[row], column.name)
