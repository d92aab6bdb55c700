"""Cells as numbers. One that the file has typed is taken as it is, and only text is parsed."""

import decimal
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from scream._checks import Array
from scream.files.cells import as_text

_NUMERAL = "[-+0-9.,' \u00a0\u202f]+([eE][-+]?[0-9]+)?"
_TRUTH = {"true": "1", "false": "0"}


class Parts(NamedTuple):
    """A column's typed numbers, with NaN for its other cells; and the text of those."""

    typed: Array
    text: "pd.Series[str]"
    is_text: np.ndarray


def parts(column: "pd.Series[Any]") -> Parts:
    if column.dtype.kind in "biuf":
        typed = column.to_numpy(float, na_value=np.nan, copy=True)
        return Parts(typed, as_text(column.iloc[:0]), np.zeros(len(column), bool))
    cells, typed = column.to_numpy(object), np.full(len(column), np.nan)
    is_text = np.ones(len(cells), bool)
    if pd.api.types.infer_dtype(cells) != "string":
        is_text = np.array([not isinstance(cell, numbers.Real | decimal.Decimal) for cell in cells], bool)
        typed[~is_text] = cells[~is_text]
    return Parts(typed, as_text(column[is_text]).str.replace("\u2212", "-", regex=False), is_text)


def parse(column: Parts, mark: str) -> Array:
    """The numbers, with `mark` for the decimal mark. NaN where a cell is no number."""
    values, text = column.typed.copy(), column.text
    grouping = "[ \u00a0\u202f'" + ("," if mark == "." else ".") + "]"
    grouped = text.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}({grouping}\d{{3}})+(\{mark}\d*)?").to_numpy(bool)
    plain = text.str.lower().replace(_TRUTH)
    if grouped.any():
        plain[grouped] = plain[grouped].str.replace(grouping, "", regex=True).to_numpy()
    valid = plain.str.fullmatch(rf"[-+]?([0-9]+\{mark}?[0-9]*|\{mark}[0-9]+)([ed][-+]?[0-9]+)?").to_numpy(bool)
    plain = plain.where(valid, "nan").str.replace(",", ".", regex=False).str.replace("d", "e", regex=False)
    values[column.is_text] = plain.to_numpy(object).astype(float)
    return values


class Ambiguous(Exception):
    """A mark that could be decimal or group thousands. Its argument is a series that starts with an example."""


def decimal_mark(texts: Sequence["pd.Series[str]"], separator: str | None) -> str:
    """The mark that these columns of text use."""
    texts = [text[text.str.fullmatch(_NUMERAL).to_numpy(bool)] for text in texts]
    commas, points = ([text[text.str.contains(mark, regex=False).to_numpy(bool)] for text in texts] for mark in ",.")
    for text in commas:
        for cell in text[text.str.contains(".", regex=False).to_numpy(bool)].iloc[:1]:  # of two, the later is decimal
            return "," if cell.rfind(",") > cell.rfind(".") else "."
    has_commas, has_points = any(map(len, commas)), any(map(len, points))
    # The mark that the separator does not suggest may as well group thousands, as in 1,234.
    foreign = [text for text in (points if separator == ";" else commas) if len(text)]
    grouped = all(text.str.fullmatch(r"[-+]?[1-9]\d{0,2}([.,]\d{3})+").all() for text in foreign)
    if (has_commas and has_points) or (foreign and grouped):
        raise Ambiguous(foreign[0])
    return "," if has_commas else "."
