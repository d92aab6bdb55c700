"""Time stamps, as programs spell them, in seconds."""

import contextlib
import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from scream._checks import LARGEST, Array
from scream.files import numerals
from scream.files.reading import SECONDS
from scream.files.source import Series, Source, as_text

_HOUR, _DAY = SECONDS["h"], SECONDS["d"]
_STAMP = re.compile(
    r"^(?P<before>.*?)T?(?P<sign>^-)?(?P<hours>\d+):(?P<minutes>\d\d)(?::(?P<seconds>\d\d))?(?:[.,:](?P<fraction>\d+))?"
    r"\s*(?:(?P<half>[AaPp])\.?[Mm]\.?)?\s*(?:Z\b|(?:UTC|GMT)?(?P<east>[-+]\d\d?):?(?P<east_minutes>\d\d)?\b)?(?P<after>.*)$"
)
_ZONE = re.compile(r"\b(?!OCT|SAT|SEPT)([A-Z]{1,4}T|MES?Z|MSK|UTC)\b")
_SUMMER = re.compile(r"[A-Z]+DT|(CE|EE|ME|WE|B)ST|MESZ")  # an hour ahead of the same place's other name
_HAS_OFFSET = re.compile(r"\d:\d\d.*(Z|[-+]\d\d?(:?\d\d)?)\b")


class Elapsed(NamedTuple):
    seconds: Array  # or the stamps' own unit, if they have none that is known
    is_local: bool = False  # by a wall clock of no known zone, which may have been changed
    is_counted: bool = False  # by plain numbers


def elapsed(source: Source, stamps: Series, separator: str | None) -> Elapsed:
    """Numbers, dates, times of day or durations, since the first of them."""
    if source.reading.time_format is None and numerals.is_numeric(stamps):
        (counts,), whole = numerals.parsed(source, [stamps], separator), stamps.to_numpy()
        if not source.reading.time_unit and 3e4 < counts[0] < 6e4 and (counts != counts.round()).any():
            source.warn('it may hold a spreadsheet\'s dates; `time_unit="d"`, or whichever is right', stamps.name)
        if whole.dtype.kind == "O" and counts[0] > 2**53:  # nanoseconds have more digits than a float
            with contextlib.suppress(ValueError, OverflowError):
                whole = as_text(stamps).to_numpy(object).astype(np.uint64)
        counts = (
            np.asarray(whole.astype(np.int64) - whole[:1].astype(np.int64), float)
            if whole.dtype.kind in "iu"
            else counts
        )
        found = Elapsed(counts * SECONDS[source.reading.time_unit or "s"], is_counted=True)
    else:
        try:
            found = _spelt(stamps, source.reading.time_format, source.reading.timezone)
        except (ValueError, OverflowError, re.error) as error:
            raise source.error(str(error), column=stamps.name) from None
    for row in np.flatnonzero(~(abs(found.seconds) <= LARGEST))[:1]:
        fault = f"expected a time, spelt like the others, but found {as_text(stamps).iloc[row][:60]!r}. Correct it"
        raise source.error(fault + ", or `time_format`" * bool(row == 0), stamps.index[row], stamps.name)
    return found._replace(seconds=found.seconds - found.seconds[0])


def _spelt(stamps: Series, spelling: str | None, zone: str | None) -> Elapsed:
    if stamps.dtype.kind in "mM":
        return Elapsed(_in_seconds(stamps)) if stamps.dtype.kind == "m" else _dated(stamps, zone, stamps.dt.tz is None)
    text = as_text(stamps)
    if spelling is not None:
        dates = pd.to_datetime(
            text.str.removesuffix(".0" * ("%f" not in spelling)), "coerce", format=spelling, utc=True
        )
        if re.search("%[djm]", spelling):
            return _dated(dates, zone, "%z" not in spelling.lower())
        return Elapsed(_unwrapped(_in_seconds(dates - dates.min()), _DAY if re.search("%[HI]", spelling) else _HOUR))
    example = next(filter(None, text), "")
    is_iso = re.match(r"\d{4}-\d\d-\d\d", example)
    if is_iso and (dates := pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)).notna().all():
        return _dated(dates, zone, not _HAS_OFFSET.search(example))
    days = text.str.replace(r"^(\d+)\.(\d+:\d\d:)", r"\1 days \2", regex=True)  # as .NET writes a duration
    ends, is_clock = days.iloc[[0, -1]], _ZONE.search(example) or re.search(r"(?i)\d\s*[ap]\.?m\b", example)
    if re.search("[A-Za-z]", "".join(ends)) and not is_clock and pd.to_timedelta(ends, errors="coerce").notna().all():
        return Elapsed(_in_seconds(pd.to_timedelta(days, errors="coerce")))
    return _in_parts(text, zone)


def _in_parts(text: "pd.Series[str]", zone: str | None) -> Elapsed:
    """Reads the date, the time of day and the zone apart, since pandas takes neither 24:00 nor a zone's name."""
    found = pd.Series(text.to_numpy(object), dtype=object).str.extract(_STAMP)
    part = found[["hours", "minutes", "seconds", "east", "east_minutes"]].astype(float).fillna(0.0)
    fraction = ("0." + found["fraction"].fillna("0")).astype(float)
    hours = part["hours"].where(found["half"].isna(), part["hours"] % 12 + 12 * found["half"].isin(["p", "P"]))
    clock = (_HOUR * hours + 60 * part["minutes"] + part["seconds"] + fraction).to_numpy(float, copy=True)
    clock[((part["minutes"] >= 60) | (part["seconds"] > 60) | (hours > 1e6)).to_numpy()] = np.nan
    rest = (found["before"] + " " + found["after"]).where(found["hours"].notna(), text.to_numpy(object)).astype(object)
    codes, distinct = pd.factorize(rest)  # a long log has few dates
    zones, days = (
        distinct.str.extract(_ZONE, expand=False),
        distinct.str.replace(_ZONE, "", regex=True).str.strip(" ,_-"),
    )
    if (is_bare := (days == "")[codes]).mean() > 0.5:
        is_short = found["seconds"].isna().all() and found["fraction"].notna().any()  # minutes and seconds: 59:59.9
        clock = (60 * part["hours"] + part["minutes"] + fraction).to_numpy(float) if is_short else clock
        clock = np.where(found["hours"].notna() & is_bare, np.where(found["sign"].notna(), -clock, clock), np.nan)
        return Elapsed(_unwrapped(clock, _HOUR if is_short else _DAY))
    named = sorted(zones.dropna().unique())
    summer = [name for name in named if _SUMMER.fullmatch(name)]  # only differences matter, so not the place
    if len(summer) > 1 or len(named) - len(summer) > 1 or (summer and "UTC" in named):
        raise ValueError(f"its time zones are {', '.join(named)}; write each as an offset, such as +01:00")
    east = _HOUR * part["east"] + 60 * part["east_minutes"] * np.where(found["east"].fillna("").str[:1] == "-", -1, 1)
    since = pd.to_timedelta(clock - east.to_numpy() - _HOUR * zones.isin(summer)[codes], unit="s")
    year = "2000" if days.str.fullmatch(r"0?2/29|29/0?2").any() else "2001"  # for a simulation, which has none
    days = days.str.replace(r"^(\d\d?/\d\d?)$", rf"\1/{year}", regex=True)
    # Of the readings of 01/02/24, the right one is the one whose steps are most even.
    ways: list[dict[str, Any]] = [{}, {"dayfirst": True}, {"yearfirst": True}]
    readings = [
        pd.Series(pd.to_datetime(days, "coerce", format="mixed", utc=True, **way)[codes] + since) for way in ways
    ]
    dates = min(readings, key=lambda each: (each.isna().sum(), abs(_in_seconds(each.dropna().diff())[1:]).sum()))
    return _dated(dates, zone, not (named or _HAS_OFFSET.search(text.iloc[0])))


def _dated(dates: Series, zone: str | None, is_local: bool) -> Elapsed:
    if is_local and zone is not None:
        wall = dates.dt.tz_localize(None)
        # An hour that comes twice is in summer time until the clock steps back.
        twice = wall.dt.tz_localize(zone, ambiguous="NaT", nonexistent="NaT").isna()
        back = (twice & (wall.diff() <= pd.Timedelta(0))).groupby(wall.dt.normalize().to_numpy(), dropna=False).cummax()
        dates = wall.dt.tz_localize(zone, ambiguous=~back.to_numpy(bool), nonexistent="NaT")
        for skipped in wall[dates.isna().to_numpy() & wall.notna().to_numpy()].iloc[:1]:
            raise ValueError(
                f"clocks in {zone} skip {skipped}. Name the stamps' zone, or none if it has no summer time"
            )
    return Elapsed(_in_seconds(dates - dates.min()), is_local and zone is None)


def _unwrapped(clock: Array, cycle: float) -> Array:
    """Times of day, counted on past midnight."""
    return clock if (clock > cycle).any() else clock + cycle * np.cumsum(np.diff(clock, prepend=clock[0]) < -cycle / 2)


def _in_seconds(durations: Series) -> Array:
    return np.asarray(durations.to_numpy() / np.timedelta64(1, "s"), float)
