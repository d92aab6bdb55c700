"""What a cell holds, and cells as numbers. One that the file has typed is taken as it is, and only text is parsed."""

import decimal
import functools
import numbers
import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd

from scream._checks import Array
from scream.files.source import Series, Source, as_text

MISSING = r"(?i:nan|n/a|null|#[a-z/0]+[!?]|#n/[av]|#nv)|NA"
NO_NAME = re.compile(rf"{MISSING}|(?i:[-+]?inf(inity)?)|(?:.*[ (<>])?[-+]?\d+[.,]\d+\)?")  # or as in "about 0.5"
_NUMBER = r"[-+\u2212]?(?:(?:\d{1,3}(?:[,.' \u00a0\u202f]\d{3})+|\d+)(?:[.,]\d*)?|[.,]\d+)(?:[eEdD][-+\u2212]?\d+)?"
_VALUE = re.compile(rf"{_NUMBER}|-?\d+[-/:.]\d[-+/:.,\d TZ]*(?:[AP]M|[A-Z]{{3,4}})?|(?i:true|false)")
# Only these words keep a row that has no number from being taken for units.
_FAILURE = re.compile(r"(?i)none|na|.*\b(bad|err|fail|fault|invalid|missing|no data|off\b|over|timeout|un[ak]).*")
_SHOWN = 100  # cells, which tell what a column holds; and characters, which tell what a cell does


@functools.lru_cache(4096)
def kind(cell: str) -> str:
    """One of "empty", "value", "status" for what stands in for a reading, and "word"."""
    if not (text := cell.strip()[:_SHOWN]) or _VALUE.fullmatch(text):
        return "value" if text else "empty"
    return "status" if _FAILURE.fullmatch(text) or NO_NAME.fullmatch(unicodedata.normalize("NFKC", text)) else "word"


def is_numeric(column: Series) -> bool:
    """Whether most of a column's first cells are numbers, and not dates or words."""
    if column.dtype.kind != "O":
        return column.dtype.kind in "iuf"
    spelt = [cell for cell in as_text(column[column != ""].dropna().iloc[:_SHOWN]) if not re.fullmatch(MISSING, cell)]
    return 2 * sum(bool(re.fullmatch(_NUMBER, cell)) for cell in spelt) > len(spelt)


def parsed(source: Source, columns: Sequence[Series], separator: str | None) -> list[Array]:
    """The columns' numbers, with NaN where a cell is none. All have one decimal mark."""
    found, texts = [np.full(len(column), np.nan) for column in columns], []
    for column, values in zip(columns, found, strict=True):
        is_typed = np.full(len(column), column.dtype.kind in "biuf")
        if column.dtype.kind == "O" and pd.api.types.infer_dtype(column) != "string":
            is_typed = np.array([isinstance(cell, numbers.Real | decimal.Decimal) for cell in column], bool)
        values[is_typed] = column[is_typed].to_numpy(float, na_value=np.nan) if is_typed.any() else ()
        texts.append((~is_typed, as_text(column[~is_typed]).str.replace("\u2212", "-", regex=False)))
    mark = source.reading.decimal or _decimal_mark(source, [text for _, text in texts if len(text)], separator)
    grouping = "[ \u00a0\u202f'" + ("," if mark == "." else ".") + "]"
    for values, (is_text, text) in zip(found, texts, strict=True):
        grouped = text.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}({grouping}\d{{3}})+(\{mark}\d*)?").to_numpy(bool)
        plain = text.str.lower().replace({"true": "1", "false": "0"})
        plain[grouped] = plain[grouped].str.replace(grouping, "", regex=True).to_numpy()
        valid = plain.str.fullmatch(rf"[-+]?([0-9]+\{mark}?[0-9]*|\{mark}[0-9]+)([ed][-+]?[0-9]+)?").to_numpy(bool)
        values[is_text] = plain.where(valid, "nan").str.replace(",", ".").str.replace("d", "e").to_numpy(object)
    return found


def _decimal_mark(source: Source, texts: Sequence["pd.Series[str]"], separator: str | None) -> str:
    texts = [text[text.str.fullmatch("[-+0-9.,' \u00a0\u202f]+([eE][-+]?[0-9]+)?").to_numpy(bool)] for text in texts]
    commas, points = ([text[text.str.contains(mark, regex=False).to_numpy(bool)] for text in texts] for mark in ",.")
    for cell in (cell for text in commas for cell in text[text.str.contains(".", regex=False).to_numpy(bool)].iloc[:1]):
        return "," if cell.rfind(",") > cell.rfind(".") else "."  # of two marks, the later is decimal
    # The mark that the separator does not suggest may as well group thousands, as in 1,234.
    foreign = [text for text in (points if separator == ";" else commas) if len(text)]
    grouped = all(text.str.fullmatch(r"[-+]?[1-9]\d{0,2}([.,]\d{3})+").all() for text in foreign)
    if foreign and (grouped or (any(map(len, commas)) and any(map(len, points)))):
        doubt = 'is ambiguous, since its mark could be decimal or group thousands; `decimal="."` or ","'
        raise source.error(f"{foreign[0].iloc[0]!r} {doubt}", foreign[0].index[0], foreign[0].name)
    return "," if any(map(len, commas)) else "."
