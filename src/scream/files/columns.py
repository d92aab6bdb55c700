"""A file's columns, found by name and read as numbers or classes."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from scream._checks import LARGEST, Array
from scream._labels import fold
from scream.errors import warn
from scream.files import cells, layout, numerals
from scream.files.cells import Cells, as_text
from scream.files.reading import Column, Reading
from scream.files.sampling import Mask

_ABSENT = f"|{layout.MISSING}"
_WORD = re.compile(r"[-?*]+|(?i:(?!inf))[\[(#]?[^\W\d](?!.*\d[.,]\d).*")  # in place of a reading, and with none in it
_SHOWN = 100  # cells, which tell what a column holds


class Columns:
    """A column is given by its name, or by its position from 1. One string may list several, with commas between.

    What is missing or ambiguous is refused with its file, row and column.
    """

    def __init__(self, path: Path, found: Cells, reading: Reading) -> None:
        if found.frame.empty:
            raise ValueError(f"{path} holds no rows of numbers; expected one row a step")
        self.path, self.reading, self.names = path, reading, [str(name) for name in found.frame.columns]
        self._cells, self._frame = found, found.frame

    def positions(self, columns: Sequence[Column]) -> list[int]:
        """Where the columns are, from 0. The name of a matrix stands for all its columns."""
        asked = [each for column in columns for each in self._split(column)]
        return [position for column in asked for position in self._find(column)]

    def numbers(self, columns: Sequence[Column]) -> pd.DataFrame:
        """The columns as finite floats, under the file's own names and row numbers."""
        if not columns:
            raise ValueError(f"{self.path} has no other column of numbers; name the columns to use")
        chosen = self.positions(columns)
        values = [self._filled(i, column) for i, column in zip(chosen, self._parsed(chosen), strict=True)]
        return pd.DataFrame(np.column_stack(values), self._frame.index, [self.names[i] for i in chosen], copy=False)

    def labels(self, column: Column) -> "pd.Series[str]":
        """A column of classes, none of them missing."""
        at = self.positions([column])[0]
        spelt = as_text(self._column(at))
        if (absent := spelt.str.fullmatch(_ABSENT).to_numpy(bool)).any():
            raise self._refusal(at, int(absent.argmax()), "a class")
        if self._column(at).dtype.kind in "iu" or not self.is_numeric(column):
            return spelt
        (values,) = self._parsed([at])  # so that 1 and 1.0 are one class
        exact = [
            name if np.isnan(value) else repr(value).removesuffix(".0")
            for name, value in zip(spelt, values.tolist(), strict=True)
        ]
        return pd.Series(exact, spelt.index, name=spelt.name)

    def is_numeric(self, column: Column) -> bool:
        """Whether most of a column's first cells are numbers, and not dates or words."""
        found = self._column(self.positions([column])[0])
        if found.dtype.kind != "O":
            return found.dtype.kind in "iuf"
        spelt = as_text(found[found != ""].dropna().iloc[:_SHOWN])
        spelt = spelt[~spelt.str.fullmatch(_ABSENT).to_numpy(bool)]
        return 2 * sum(map(layout.is_number, spelt)) > len(spelt)

    def _column(self, at: int) -> "pd.Series[Any]":
        return self._frame.iloc[:, at]

    def _split(self, column: Column) -> Sequence[Column]:
        return layout.split(column, self.names) if isinstance(column, str) else [column]

    def _find(self, column: Column) -> list[int]:
        if isinstance(column, str):
            folded = [fold(name) for name in self.names]
            found = [i for i, name in enumerate(self.names) if name == column]
            found = found or [i for i, name in enumerate(folded) if name == fold(column)]
            if len(found) > 1:
                raise ValueError(
                    f"{self.path} has {len(found)} columns named {column!r}; give its position, or rename the others"
                )
            if found := found or [i for i, name in enumerate(folded) if name.startswith(fold(column) + "[")]:
                return found
            if not (column.isdecimal() and 1 <= int(column) <= len(self.names)):
                raise cells.missing_columns(self.path, [column], self._frame, self.names, self.reading)
        if not 1 <= int(column) <= len(self.names):
            raise ValueError(f"{self.path} has columns 1 to {len(self.names)}; there is no column {column}")
        return [int(column) - 1]

    def _parsed(self, chosen: Sequence[int]) -> list[Array]:
        """NaN where a cell is no number."""
        columns = [numerals.parts(self._column(at)) for at in chosen]
        try:
            mark = self.reading.decimal or numerals.decimal_mark([each.text for each in columns], self._cells.separator)
        except numerals.Ambiguous as doubt:
            (found,) = doubt.args
            raise ValueError(
                f"{self.path}, row {found.index[0]}, column {found.name!r}: {found.iloc[0]!r} is ambiguous, since its "
                f'mark could be decimal or group thousands; {self.reading.advice("decimal", ".")} or ","'
            ) from None
        return [numerals.parse(column, mark) for column in columns]

    def _filled(self, at: int, values: Array) -> Array:
        """A column's values, with those that are missing filled or refused."""
        markers = [*self.reading.missing, self._cells.markers.get(self.names[at], np.nan)]
        absent, worded, unread = np.isin(values, markers), np.zeros(len(values), bool), np.isnan(values)
        spelt = as_text(self._column(at)[unread])
        absent[unread] = spelt.str.fullmatch(_ABSENT).to_numpy(bool)
        worded[unread] = [bool(_WORD.fullmatch(cell)) for cell in spelt]
        worded &= ~absent
        absent |= worded
        bad = np.where(absent, not self.reading.interpolate or absent.all(), ~(abs(values) <= LARGEST))
        if bad.any():
            row, hint = int(bad.argmax()), ""
            if absent.all():
                hint = ", or choose other columns: this one has no number"
            elif absent[row]:
                hint = f", or {self.reading.advice('interpolate', True)} to fill it"
            if worded[0] and not absent.all() and self._frame.index[0] < cells.TOP_ROWS:
                hint += f", or {self.reading.advice('skip_rows', int(self._frame.index[0]))} if the row is no sample"
            raise self._refusal(at, row, "a reading" if values[row] in markers else "a finite number", hint)
        if worded.any():
            words = as_text(self._column(at)[worded])
            warn(
                f"{self.path}, column {self.names[at]!r}: {cells.rows_from(words.index.tolist())} filled by "
                f"interpolation, in place of {', '.join(repr(word[:30]) for word in words.unique()[:3])}"
            )
        if absent.any():
            values[absent] = np.interp(np.flatnonzero(absent), np.flatnonzero(~absent), values[~absent])
        return values

    def _refusal(self, at: int, row: int, expected: str, hint: str = "") -> ValueError:
        found = as_text(self._column(at).iloc[row : row + 1]).iloc[0][:60]
        return ValueError(
            f"{self.path}, row {self._frame.index[row]}, column {self.names[at]!r}: expected {expected}, but found "
            f"{repr(found) if found else 'an empty cell'}. Correct it{hint}"
        )

    def _empty_in(self, columns: Sequence[int]) -> Mask:
        empty = np.full(len(self._frame), bool(columns))
        for column in map(self._column, columns):
            rest = column[empty]
            empty[empty] = (as_text(rest) == "" if rest.dtype.kind == "O" else rest.isna()).to_numpy(bool)
        return empty
