"""How a recording is read: one set of options, for a scenario's signals and for the command line."""

import re
import zoneinfo
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, Field

from scream._checks import MAX_ROWS
from scream.files.sections import Section, Step

Column = str | int  # a name, or a position counted from 1
TimeUnit = Literal["ns", "us", "ms", "s", "min", "h", "d"]
SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0}


def listed(columns: Any) -> list[Column]:
    """One column or several, as a list."""
    return [] if columns is None else columns if isinstance(columns, list) else [columns]


def _columns(value: Any) -> Any:
    if value == [] or not all(type(column) in (str, int) for column in listed(value)):
        raise ValueError("expected column names in quotes, or positions counted from 1")
    return value


def _zone(name: str) -> str:
    try:
        zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError("expected the name of a time zone, such as Europe/Berlin or America/New_York") from None
    return name


def _pattern(text: str) -> str:
    text = re.sub(r"\(\?<(?=\w)", "(?P<", text)  # as other languages name a group
    try:
        named = re.compile(text).groupindex
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"expected a regular expression, but: {error}") from None
    if not named:
        raise ValueError(r"expected a named group for each column, as in T:(?P<temperature>[-\d.]+)")
    return text


Columns = Annotated[Any, AfterValidator(_columns)]


class Reading(Section):
    """What a file leaves open. docs/formats.md describes each key, and cli/reading.py gives it a flag."""

    MOST_ROWS: ClassVar[int] = MAX_ROWS

    time: Columns = None
    time_unit: TimeUnit | None = None
    time_format: str | None = None
    timezone: Annotated[str, AfterValidator(_zone)] | None = None
    interpolate: bool = False
    missing: list[float] = Field(default_factory=list)
    header_row: Step | None = None
    skip_rows: Step | None = None
    wrapped: bool | None = None
    pattern: Annotated[str, AfterValidator(_pattern)] | None = None
    pivot: Columns = None
    separator: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str = "utf-8"
    sheet: str | None = None

    def advice(self, key: str, value: str | None = None) -> str:
        """How to set a key to a value, which is spelt as in TOML."""
        return f"set {key}" if value is None else f"set {key} = {value}"


class Flags(Reading):
    """The same, from a command line."""

    def advice(self, key: str, value: str | None = None) -> str:
        flag = "pass --" + "no-" * (value == "false") + key.replace("_", "-")
        return flag if value in (None, "true", "false") else f"{flag} {value}"
