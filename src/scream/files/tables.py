"""Recordings, as numbers. What is missing or ambiguous is refused with its file, row and column."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from scream._checks import LARGEST, Array
from scream.files import arrays, cells
from scream.files.atomic import PathLike
from scream.files.cells import Column, fold

SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
_MISSING = f"(?i)|{cells.MISSING}"


class Table:
    """A file of any supported kind, which must have the `wanted` columns."""

    def __init__(
        self,
        path: PathLike,
        wanted: Sequence[Column] = (),
        *,
        decimal: str | None = None,
        encoding: str = "utf-8",
        sheet: str | None = None,
    ) -> None:
        self.path, self.decimal = Path(path), decimal
        if decimal not in (None, ".", ","):
            raise ValueError(f'decimal must be "." or ","; got {decimal!r}')
        cells.check_file(self.path)
        suffix = self.path.suffix.lower()
        if suffix in (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"):
            self.cells = cells.excel_cells(self.path, wanted, sheet)
        elif suffix in (".parquet", ".pq"):
            self.cells = cells.parquet_cells(self.path)
        elif suffix in (".npy", ".npz", ".mat"):
            self.cells = arrays.array_cells(self.path, [fold(name).partition("[")[0] for name in wanted])
        elif suffix == ".wav":
            self.cells = arrays.wav_cells(self.path)
        else:
            self.cells = cells.text_cells(self.path, wanted, encoding, decimal)
        if self.cells.empty:
            raise ValueError(f"{self.path} holds no rows of numbers; expected one row a step")
        self.names = [str(name) for name in self.cells.columns]

    def positions(self, columns: Sequence[Column]) -> list[int]:
        """Where the columns are. The name of a matrix stands for all its columns."""
        found: list[int] = []
        for column in columns:
            if isinstance(column, int):
                if not 1 <= column <= len(self.names):
                    raise ValueError(f"{self.path} has columns 1 to {len(self.names)}; there is no column {column}")
                found.append(column - 1)
                continue
            exact = [i for i, name in enumerate(self.names) if name == column]
            matches = exact or [i for i, name in enumerate(self.names) if fold(name) == fold(column)]
            if len(matches) > 1:
                raise ValueError(f"{self.path} has {len(matches)} columns named {column!r}; rename all but one")
            matches = matches or [i for i, name in enumerate(self.names) if fold(name).startswith(fold(column) + "[")]
            if not matches:
                raise cells.missing_columns(self.path, [column], self.names)
            found += matches
        return found

    def others(self, columns: Sequence[Column]) -> list[Column]:
        """The positions of all named columns but these."""
        taken = self.positions(columns)
        return [i + 1 for i, name in enumerate(self.names) if i not in taken and name]

    def numbers(self, columns: Sequence[Column], *, interpolate: bool = False) -> pd.DataFrame:
        """The columns as finite floats, under the file's own names and row numbers."""
        if not columns:
            raise ValueError(f"{self.path} has no other column of numbers; name the columns to use")
        chosen = self.cells.iloc[:, self.positions(columns)]
        texts = {i: _as_text(chosen.iloc[:, i]) for i in range(chosen.shape[1]) if not _is_numeric(chosen.iloc[:, i])}
        decimal = self.decimal or self._decimal_mark(list(texts.values()))
        values = [self._column(chosen.iloc[:, i], texts.get(i), decimal, interpolate) for i in range(chosen.shape[1])]
        return pd.DataFrame(np.column_stack(values), index=chosen.index, columns=[str(name) for name in chosen.columns])

    def text(self, column: Column) -> "pd.Series[str]":
        return _as_text(self.cells.iloc[:, self.positions([column])[0]])

    def labels(self, column: Column) -> "pd.Series[str]":
        """A column of classes, none of them missing."""
        text = self.text(column)
        absent = text.str.fullmatch(_MISSING).to_numpy(bool)
        if absent.any():
            raise self._refusal(text, int(absent.argmax()), "a class")
        return self.numbers([column]).iloc[:, 0].map("{:g}".format) if self.is_numeric(column) else text

    def is_numeric(self, column: Column) -> bool:
        """Whether most of a column's first cells are numbers, and not dates or words."""
        first = _as_text(self.cells.iloc[:100, self.positions([column])[0]])
        return bool(first.str.fullmatch(rf"{_MISSING}|[-+]?[\d ]*([.,]\d{{3}})*[.,]?\d*(e[-+]?\d+)?").mean() > 0.5)

    def times(self, column: Column, unit: str | None) -> Array:
        """A column of numbers as it is, or one of dates or clock times as elapsed time in `unit`."""
        if self.is_numeric(column):
            return self.numbers([column]).to_numpy()[:, 0]
        text = self.text(column)
        if unit is None:
            raise ValueError(f"{self.path}: column {text.name!r} holds dates, so set time_unit, the unit of dt")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about the format, which is inferred
            ways: list[dict[str, Any]] = [{"format": "ISO8601"}, {"dayfirst": False}, {"dayfirst": True}]
            readings = [pd.to_datetime(text, errors="coerce", utc=True, **way) for way in ways]
        # Of the readings of 01/02/2024, the right one is the one whose steps are even.
        elapsed = [np.asarray((stamps - stamps.min()).dt.total_seconds()) / SECONDS[unit] for stamps in readings]
        best = min(elapsed, key=lambda t: (np.isnan(t).sum(), np.ptp(np.diff(np.nan_to_num(t))) if len(t) > 1 else 0))
        if np.isnan(best).any():
            raise self._refusal(text, int(np.isnan(best).argmax()), "a time, spelt like the others")
        return np.asarray(best)

    def _decimal_mark(self, texts: list["pd.Series[str]"]) -> str:
        commas, points = ([text[text.str.contains(mark, regex=False)] for text in texts] for mark in ",.")
        semicolons = self.cells.attrs.get("separator") == ";"
        has_commas, has_points = any(map(len, commas)), any(map(len, points))
        for text in commas:
            for cell in text[text.str.contains(".", regex=False)].iloc[:1]:  # of two marks, the later is decimal
                return "," if cell.rfind(",") > cell.rfind(".") else "."
        # The mark that the separator does not suggest may as well group thousands, as in 1,234.
        foreign = points if semicolons else commas
        grouped = all(text.str.fullmatch(r"[-+]?[1-9]\d{0,2}([.,]\d{3})+").all() for text in foreign)
        if (has_commas and has_points) or (any(map(len, foreign)) and grouped):
            if all(text.str.fullmatch(r"[-+\d.,eE]+").all() for text in commas + points):
                example = next(text for text in foreign if len(text))
                raise ValueError(
                    f"{self.path}, row {example.index[0]}, column {example.name!r}: {example.iloc[0]!r} is ambiguous, "
                    'since its mark could be decimal or group thousands. Set decimal to "." or ","'
                )
            return "," if semicolons else "."
        return "," if has_commas else "."

    def _column(
        self, column: "pd.Series[Any]", text: "pd.Series[str] | None", decimal: str, interpolate: bool
    ) -> Array:
        if text is None:
            values = column.to_numpy(float, na_value=np.nan, copy=True)
            absent = np.isnan(values)
        else:
            absent, values = text.str.fullmatch(_MISSING).to_numpy(bool), _parse(text, decimal)
        bad = ~(abs(values) <= LARGEST) & ~(absent & interpolate)
        if bad.any() or absent.all():
            at = int(bad.argmax())
            hint = " (a scenario's interpolate = true fills it)" * bool(absent[at] and not interpolate)
            hint += ", or delete the row if it holds units" * bool(at == 0 and not absent[at])
            raise self._refusal(column, at, "a finite number", hint)
        values[absent] = np.interp(np.flatnonzero(absent), np.flatnonzero(~absent), values[~absent])
        return values

    def _refusal(self, column: "pd.Series[Any]", at: int, expected: str, hint: str = "") -> ValueError:
        found = str(column.iloc[at]).strip()[:60]
        return ValueError(
            f"{self.path}, row {column.index[at]}, column {column.name!r}: expected {expected}, but found "
            f"{repr(found) if found else 'an empty cell'}. Correct it{hint}"
        )


def split_names(options: Sequence[str]) -> list[Column]:
    """Column names from a command line, where they are separated by commas."""
    return [name.strip() for option in options for name in option.split(",") if name.strip()]


def check_spacing(table: Table, times: Array, dt: float) -> None:
    """Refuses time stamps that do not advance by `dt`, give or take some jitter."""
    steps = np.diff(times) / dt
    regular = steps[abs(steps - np.median(steps)) <= 0.3 * abs(np.median(steps))] if len(steps) else steps
    if len(regular) and regular.mean() > 0 and abs(regular.mean() - 1) > 0.01 + 0.1 / len(regular):
        raise ValueError(
            f"{table.path} has a row every {regular.mean() * dt:.6g}, but the plant's dt is {dt:g}. Change dt, or "
            "resample the recording"
        )
    if (abs(steps - 1) > 0.3).any():
        at = int((abs(steps - 1) > 0.3).argmax())
        fault = "has a gap" if steps[at] > 1 else "goes backwards" if steps[at] < 0 else "repeats"
        raise ValueError(
            f"{table.path}, row {table.cells.index[at + 1]}: time {fault}, moving by {steps[at] * dt:.6g} where dt is "
            f"{dt:g}. Give every step one row, in order"
        )


def _is_numeric(column: "pd.Series[Any]") -> bool:
    return column.dtype.kind in "biuf"


def _as_text(column: "pd.Series[Any]") -> "pd.Series[str]":
    return column.astype(str).fillna("").str.strip().str.replace("\u2212", "-", regex=False)


def _parse(text: "pd.Series[str]", decimal: str) -> Array:
    """NaN where a cell is no number."""
    grouping = "[ \u00a0\u202f'" + ("," if decimal == "." else ".") + "]"
    grouped = text.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}({grouping}\d{{3}})+(\{decimal}\d*)?")
    plain = text.where(~grouped, text[grouped].str.replace(grouping, "", regex=True))
    valid = plain.str.fullmatch(rf"[-+]?([0-9]+\{decimal}?[0-9]*|\{decimal}[0-9]+)([eE][-+]?[0-9]+)?")
    return plain.where(valid, "nan").str.replace(",", ".", regex=False).to_numpy(object).astype(float)
