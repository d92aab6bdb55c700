"""Time stamps, as programs spell them, in seconds."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from scream._checks import Array
from scream.files.cells import as_text
from scream.files.reading import SECONDS, Reading

_HOUR, _DAY = SECONDS["h"], SECONDS["d"]
_STAMP = re.compile(
    r"^(?P<before>.*?)T?(?P<sign>^-)?(?P<hours>\d+):(?P<minutes>\d\d)(?::(?P<seconds>\d\d))?(?:[.,:](?P<fraction>\d+))?"
    r"\s*(?:(?P<half>[AaPp])\.?[Mm]\.?)?\s*(?:Z\b|(?:UTC|GMT)?(?P<east>[-+]\d\d?):?(?P<east_minutes>\d\d)?\b)?(?P<after>.*)$"
)
_ZONE = re.compile(r"\b(?!OCT|SAT|SEPT)([A-Z]{1,4}T|MES?Z|MSK|UTC)\b")
_SUMMER = re.compile(r"[A-Z]+DT|(CE|EE|ME|WE|B)ST|MESZ")  # an hour ahead of the same place's other name
_HAS_OFFSET = re.compile(r"\d:\d\d.*(Z|[-+]\d\d?(:?\d\d)?)\b")


class Elapsed(NamedTuple):
    seconds: Array  # NaN where a stamp cannot be read
    is_local: bool = False  # by a wall clock of no known zone, which may have been changed


class Unplaced(Exception):
    """Stamps that their time zone does not have, or has twice."""


def elapsed(stamps: "pd.Series[Any]", reading: Reading) -> Elapsed:
    """Dates, times of day or durations, as seconds since the first of them."""
    found = _seconds(stamps, reading)
    known = found.seconds[~np.isnan(found.seconds)]
    return found._replace(seconds=found.seconds - known[0]) if len(known) else found


def _seconds(stamps: "pd.Series[Any]", reading: Reading) -> Elapsed:
    if stamps.dtype.kind == "m":
        return Elapsed(_in_seconds(stamps))
    if stamps.dtype.kind == "M":
        return _from_dates(stamps, reading, is_local=stamps.dt.tz is None)
    if reading.time_format is not None:
        return _formatted(as_text(stamps).str.removesuffix("" if "%f" in reading.time_format else ".0"), reading)
    text = as_text(stamps)
    example = next(filter(None, text), "")
    if re.match(r"\d{4}-\d\d-\d\d", example):
        dates = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
        if dates.notna().all():
            return _from_dates(dates, reading, is_local=not _HAS_OFFSET.search(example))
    days = text.str.replace(r"^(\d+)\.(\d+:\d\d:)", r"\1 days \2", regex=True)  # as .NET writes a duration
    if re.search("[A-Za-z]", "".join(days.iloc[[0, -1]])) and not _ZONE.search(example):
        durations = pd.to_timedelta(days.iloc[[0, -1]], errors="coerce")
        if durations.notna().all() and not re.search(r"(?i)\d\s*[ap]\.?m\b", example):
            return Elapsed(_in_seconds(pd.to_timedelta(days, errors="coerce")))
    return _in_parts(text, reading)


def _formatted(text: "pd.Series[str]", reading: Reading) -> Elapsed:
    spelling = str(reading.time_format)
    dates = pd.to_datetime(text, format=spelling, errors="coerce", utc=True)
    if re.search("%[djm]", spelling):
        return _from_dates(dates, reading, is_local="%z" not in spelling.lower())
    return Elapsed(_unwrapped(_in_seconds(dates - dates.min()), _DAY if re.search("%[HI]", spelling) else _HOUR))


def _in_parts(text: "pd.Series[str]", reading: Reading) -> Elapsed:
    """Reads the date, the time of day and the zone apart, since pandas takes neither 24:00 nor a zone's name."""
    found = pd.Series(text.to_numpy(object), dtype=object).str.extract(_STAMP)
    part = found[["hours", "minutes", "seconds", "east", "east_minutes"]].astype(float).fillna(0.0)
    fraction = ("0." + found["fraction"].fillna("0")).astype(float)
    hours = part["hours"].where(found["half"].isna(), part["hours"] % 12 + 12 * found["half"].isin(["p", "P"]))
    clock = (_HOUR * hours + 60 * part["minutes"] + part["seconds"] + fraction).to_numpy(float, copy=True)
    clock[((part["minutes"] >= 60) | (part["seconds"] > 60)).to_numpy()] = np.nan
    rest = (found["before"] + " " + found["after"]).where(found["hours"].notna(), text.to_numpy(object)).astype(object)
    codes, distinct = pd.factorize(rest)  # a long log has few dates
    zones = pd.Series(distinct.str.extract(_ZONE, expand=False)[codes])
    days = pd.Series(distinct.str.replace(_ZONE, "", regex=True).str.strip(" ,_-")[codes])
    if (days == "").mean() > 0.5:
        cycle = _DAY
        if found["seconds"].isna().all() and found["fraction"].notna().any():  # minutes and seconds, as in 59:59.9
            clock, cycle = (60 * part["hours"] + part["minutes"] + fraction).to_numpy(float), _HOUR
        clock = np.where(found["sign"].notna(), -clock, clock)
        return Elapsed(_unwrapped(np.where(found["hours"].notna() & (days == ""), clock, np.nan), cycle))
    east = _HOUR * part["east"] + 60 * part["east_minutes"] * np.where(found["east"].fillna("").str[:1] == "-", -1, 1)
    clock = clock - east.to_numpy() - _summer_time(zones)
    has_zone = zones.notna().any() or bool(_HAS_OFFSET.search(text.iloc[0]))
    return _from_dates(_dates(days, pd.to_timedelta(clock, unit="s")), reading, is_local=not has_zone)


def _summer_time(zones: "pd.Series[Any]") -> Array:
    """How far each stamp's zone is ahead of standard time. Only differences matter, so the place need not be known."""
    names = sorted(zones.dropna().unique())
    summer = [name for name in names if _SUMMER.fullmatch(name)]
    if len(summer) > 1 or len(names) - len(summer) > 1 or (summer and "UTC" in names):
        raise Unplaced(f"its time zones are {', '.join(names)}; write each as an offset, such as +01:00")
    return np.where(zones.isin(summer), _HOUR, 0.0)


def _dates(days: "pd.Series[str]", clock: pd.TimedeltaIndex) -> "pd.Series[Any]":
    """Of the readings of 01/02/24, the right one is the one whose steps are most even."""
    codes, distinct = pd.factorize(days)
    year = "2000" if distinct.str.fullmatch(r"0?2/29|29/0?2").any() else "2001"  # for a simulation, which has none
    spelt = distinct.str.replace(r"^(\d\d?/\d\d?)$", rf"\1/{year}", regex=True)
    ways: list[dict[str, Any]] = [{}, {"dayfirst": True}, {"yearfirst": True}]
    readings = [
        pd.Series(pd.to_datetime(spelt, format="mixed", errors="coerce", utc=True, **way)[codes] + clock)
        for way in ways
    ]

    def unevenness(dates: "pd.Series[Any]") -> tuple[int, float]:
        steps = _in_seconds(dates.dropna().diff())[1:]
        return int(dates.isna().sum()), float(abs(steps).sum())

    return min(readings, key=unevenness)


def _from_dates(dates: "pd.Series[Any]", reading: Reading, *, is_local: bool) -> Elapsed:
    if is_local and reading.timezone is not None:
        wall = dates.dt.tz_localize(None)
        # An hour that comes twice is in summer time until the clock steps back.
        back = (wall.diff() <= pd.Timedelta(0)).groupby(wall.dt.normalize().to_numpy(), dropna=False).cummax()
        dates = wall.dt.tz_localize(reading.timezone, ambiguous=~back.to_numpy(bool), nonexistent="NaT")
        if (skipped := dates.isna().to_numpy() & wall.notna().to_numpy()).any():
            raise Unplaced(
                f"clocks in {reading.timezone} skip {wall[skipped].iloc[0]}, so the stamps are not its local time. "
                "Name their zone, or none if their clock never changes"
            )
    return Elapsed(_in_seconds(dates - dates.min()), is_local and reading.timezone is None)


def _unwrapped(clock: Array, cycle: float) -> Array:
    """Times of day, counted on past midnight."""
    known = ~np.isnan(clock)
    turns = np.zeros(len(clock))
    turns[known] = np.cumsum(np.diff(clock[known], prepend=clock[known][:1]) < -cycle / 2)
    return clock + cycle * turns if (clock[known] <= cycle).all() else clock


def _in_seconds(durations: "pd.Series[Any]") -> Array:
    return np.asarray(durations.to_numpy() / np.timedelta64(1, "s"), float)
