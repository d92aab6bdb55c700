"""Matches the labels of users' tables and rows to a plant's names."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

from scream.errors import warn


def fold(name: object) -> str:
    """A name without what people vary: letter case, accents, spaces and underscores."""
    letters = unicodedata.normalize("NFKD", str(name)).casefold()
    return "".join(c for c in letters if not (unicodedata.combining(c) or c.isspace() or c in "_\ufeff"))


def _without_unit(name: object) -> str:
    return re.sub(r"(\[[^\[\]]*\]|\([^()]*\))$", "", fold(name))


_SPELLINGS: tuple[Callable[[object], str], ...] = (str, fold)  # the stricter first, since T and t may both be names


def by_name(value: Any, names: Sequence[str], what: str = "the table") -> Any:
    """A frame's columns, or a labelled row's entries, in the order of `names`. Anything else is left as it is."""
    if not names:
        return value
    if isinstance(value, list | tuple):
        return [by_name(row, names, what) for row in value] if value and hasattr(value[0], "iloc") else value
    if hasattr(value, "columns"):
        labels = list(value.columns)
        if (chosen := order(labels, names, what)) is not None:
            return value[[labels[i] for i in chosen]]
    is_row = hasattr(value, "iloc") and value.size == len(value) and value.index.dtype.kind == "O"
    if is_row and (chosen := order(list(value.index), names, what)) is not None:
        return value.iloc[chosen]
    return value


def order(labels: Sequence[object], names: Sequence[str], what: str) -> list[int] | None:
    """Where each name is among `labels`, or None if they are to be taken in the order that they have.

    Labels that match only in part are refused if their order contradicts the match, and else warned of.
    """
    found = matches(labels, names, what)
    if len(found) == len(names):
        return [found[i] for i in range(len(names))]
    if found:
        lacking = ", ".join(repr(name) for i, name in enumerate(names) if i not in found)
        fault = f"{what} is labelled {', '.join(map(str, labels[:30]))}, with no {lacking}"
        if len(labels) != len(names) or any(i != at for i, at in found.items()):
            raise ValueError(f"{fault}; expected {', '.join(names)}. Rename them, or pass plain numbers in that order")
        warn(f"{fault}, so it is read in order, as {', '.join(names)}. Rename them to say that this is right")
    return None


def matches(labels: Sequence[object], names: Sequence[str], what: str) -> dict[int, int]:
    """The position among `labels` of each name that is there, by the name's own position."""
    found: dict[int, int] = {}
    for spell in _SPELLINGS:
        spelt = [None if at in found.values() else spell(label) for at, label in enumerate(labels)]
        for i, name in enumerate(map(spell, names)):
            if i not in found and name in spelt:
                if spelt.count(name) > 1:
                    raise ValueError(f"{what} has {spelt.count(name)} labels {names[i]!r}; rename all but one")
                found[i] = spelt.index(name)
                spelt[found[i]] = None
        if len(found) == len(names):
            return found
    # "room" stands for "room [K]", but "room [F]" does not.
    spare = [(at, fold(label), _without_unit(label)) for at, label in enumerate(labels) if at not in found.values()]
    for i, (whole, bare) in enumerate(zip(map(fold, names), map(_without_unit, names), strict=True)):
        alike = [at for at, label, bare_label in spare if label == bare or bare_label == whole]
        if i not in found and len(alike) == 1 and alike[0] not in found.values():
            found[i] = alike[0]
    return found
