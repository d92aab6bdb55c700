"""A file that is being read: what is wanted of it, its limits, and how its faults are told."""

import contextlib
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from scream._checks import MAX_ENTRIES
from scream.errors import warn
from scream.files.reading import Column, Reading

Series: TypeAlias = "pd.Series[Any]"
Mask = NDArray[np.bool_]

MAX_BYTES, MAX_COLUMNS = 1_000_000_000, 5000
_KEY = re.compile(rf"`({'|'.join(Reading.model_fields)})(?:=([^`]+))?`")


class Cells(NamedTuple):
    """What each kind of file gives. A column is indexed by the file's row numbers, and is not yet typed."""

    columns: list[Series]
    separator: str | None = None
    period: float | None = None  # in seconds, if the file states it
    only_by_name: int = 0  # how many of the last columns are no part of "all columns"


class Source(NamedTuple):
    """In a message, `key` or `key=value` becomes the advice to set it, as a scenario's key or as a flag."""

    path: Path
    wanted: Sequence[Column] = ()
    reading: Reading = Reading()

    def error(self, fault: str, row: object = None, column: object = None) -> ValueError:
        place = f", row {row}" * (row is not None) + f", column {column!r}" * (column is not None)
        return ValueError(f"{self.path}{place}: {_KEY.sub(lambda key: self.reading.advice(key[1], key[2]), fault)}")

    def warn(self, doubt: str, column: object = None) -> None:
        warn(str(self.error(doubt, None, column)))

    def warn_of(self, rows: Any, doubt: str, column: object = None) -> None:
        """If there are any such rows."""
        if len(rows):
            which = f"row {rows[0]} is" if len(rows) == 1 else f"{len(rows):,} rows, from row {rows[0]} on, are"
            self.warn(f"{which} {doubt}", column)

    def check_size(self, rows: int = 0, columns: int = 1) -> None:
        if not self.path.is_file():
            raise FileNotFoundError(f"there is no file {self.path}; check its name and folder")
        sizes = {"bytes": self.path.stat().st_size, "rows": rows, "columns": columns, "cells": rows * columns}
        for what, most in zip(sizes, (MAX_BYTES, self.reading.MOST_ROWS, MAX_COLUMNS, MAX_ENTRIES), strict=True):
            if sizes[what] > most:
                raise self.error(f"it has {sizes[what]:,} {what}; the limit is {most:,}. Split it")

    @contextlib.contextmanager
    def decoding(self) -> Iterator[None]:
        """Libraries raise errors of every kind for a damaged file, and warn of the metadata that they skip."""
        try:
            with warnings.catch_warnings(action="ignore"):
                yield
        except ImportError:
            raise
        except Exception as error:
            raise ValueError(f"{self.path} cannot be read as {self.path.suffix} ({error}); write it again") from None


def as_text(column: Series) -> "pd.Series[str]":
    """Cells as text, and empty where they are null."""
    return column.astype(str).where(column.notna().to_numpy(), "").str.strip()


def are_empty(*columns: Series) -> Mask:
    """For each row, whether all of these columns are empty in it."""
    empty = np.ones(len(columns[0]) if columns else 0, bool)
    for column in sorted(columns, key=lambda column: column.dtype.kind == "O"):  # text is slow, so it comes last
        if len(rest := column[empty]):
            empty[empty] = (as_text(rest) == "" if rest.dtype.kind == "O" else rest.isna()).to_numpy(bool)
    return empty
