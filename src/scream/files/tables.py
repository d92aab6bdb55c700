"""Recordings of every kind, as one row a sample."""

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from scream._checks import Array
from scream._labels import fold
from scream.errors import warn
from scream.files import arrays, cells, layout, sampling, text, typed, weather
from scream.files.atomic import PathLike
from scream.files.cells import Cells, as_text
from scream.files.columns import Columns
from scream.files.reading import SECONDS, Column, Reading, listed
from scream.files.sampling import Mask
from scream.files.times import Elapsed, Unplaced, elapsed


def read_cells(path: Path, wanted: Sequence[Column], reading: Reading) -> Cells:
    cells.check_file(path)
    match path.suffix.lower():
        case ".xlsx" | ".xlsm" | ".xlsb" | ".xls" | ".ods":
            return typed.spreadsheet_cells(path, wanted, reading)
        case ".parquet" | ".pq":
            return typed.parquet_cells(path, reading)
        case ".npy" | ".npz" | ".mat":
            return arrays.array_cells(path, wanted)
        case ".wav":
            return arrays.wav_cells(path)
        case ".epw":
            return weather.weather_cells(path, reading)
    return text.text_cells(path, wanted, reading)


class Table(Columns):
    """The samples in a file of any supported kind, which must have the `wanted` columns."""

    def __init__(self, path: PathLike, wanted: Sequence[Column] = (), reading: Reading | None = None) -> None:
        reading = reading or Reading()
        super().__init__(Path(path), read_cells(Path(path), [*wanted, *listed(reading.time)], reading), reading)
        self.period = self._cells.period  # in seconds, if the file's format states it
        self._clock = self.positions(listed(self.reading.time))
        signals = [i for i in self.positions(wanted or self.others([])) if i not in self._clock]
        self._times = self._read_times(self._clock) if self._clock else None
        self._check_wide_form(signals)
        self._drop_events(signals)

    def others(self, columns: Sequence[Column]) -> list[Column]:
        """The positions of all named columns but these and the time."""
        taken, names = (
            {*self.positions(columns), *self._clock},
            self.names[: len(self.names) - self._cells.only_by_name],
        )
        return [i + 1 for i, name in enumerate(names) if i not in taken and name]

    @functools.cached_property
    def time_has_unit(self) -> bool:
        """Whether the time stamps are dates or durations, or numbers of a stated unit."""
        return bool(self._clock) and (self.reading.time_unit is not None or not self._counts_time(self._clock))

    def times(self, unit: str = "s") -> Array | None:
        """The time stamps, if any: as time elapsed in `unit`, or as they are if their own unit is not known."""
        if self._times is None:
            return None
        stamps = self._times.seconds
        if self._times.is_local:
            step = sampling.usual_step(stamps)
            fault = sampling.first_fault(stamps, step)
            if (
                fault
                and abs(abs(stamps[fault[0]] - stamps[fault[0] - 1] - step) - SECONDS["h"]) <= sampling.JITTER * step
            ):
                raise self._irregular(stamps / SECONDS[unit], step / SECONDS[unit], changed=True)
        return stamps / SECONDS[unit] if self.time_has_unit else stamps

    def check_spacing(self, dt: float, unit: str) -> None:
        """Refuses time stamps that do not advance by `dt`, give or take some jitter."""
        stamps = self.times(unit)
        if stamps is None:
            return
        step = sampling.usual_step(stamps)
        if abs(step / dt - 1) > 0.01 + 0.1 / len(stamps):  # the jitter of the first and last stamps adds to the 1%
            stated = "" if self.time_has_unit else f", or {self.reading.advice('time_unit')} if the stamps have another"
            raise ValueError(
                f"{self.path} has a row every {step:.6g}, but the plant's dt is {dt:g}. Change dt, or resample the "
                f"recording{stated}"
            )
        if sampling.first_fault(stamps, dt):
            raise self._irregular(stamps, dt, changed=False)

    def _irregular(self, stamps: Array, dt: float, *, changed: bool) -> ValueError:
        at, fault = sampling.first_fault(stamps, dt) or (0, "")
        remedy = "Give every step one row, in order"
        if changed:
            remedy += (
                f"; or, if the clocks were changed, {self.reading.advice('timezone', 'Europe/Berlin')} or the like"
            )
        elif stamps[at] == stamps[at - 1] and self._counts_time(self._clock) and not self.reading.interpolate:
            remedy += f"; or, if this is a simulator's event, {self.reading.advice('interpolate', True)}"
        return ValueError(f"{self.path}, row {self._frame.index[at]}: {fault}. {remedy}")

    def _counts_time(self, clock: Sequence[int]) -> bool:
        return len(clock) == 1 and self.reading.time_format is None and self.is_numeric(clock[0] + 1)

    def _read_times(self, clock: Sequence[int]) -> Elapsed:
        """In seconds, if their unit is known. A date and a time of day may have a column each."""
        if self._counts_time(clock):
            (counts,) = self._parsed(clock)
            if (
                self._column(clock[0]).dtype.kind == "i" and self.reading.time_unit
            ):  # nanoseconds overflow a float's digits
                counts = (self._column(clock[0]) - self._column(clock[0]).iloc[0]).to_numpy(float, na_value=np.nan)
            unit = self.reading.time_unit
            found = Elapsed(counts if unit is None else (counts - counts[0]) * SECONDS[unit])
            unread = ~np.isfinite(counts)
        else:
            stamps = self._column(clock[0])
            for at in clock[1:]:
                stamps = as_text(stamps).str.removesuffix(" 00:00:00") + " " + as_text(self._column(at))
            try:
                found = elapsed(stamps, self.reading)
            except Unplaced as error:
                raise ValueError(f"{self.path}, column {self.names[clock[0]]!r}: {error}") from None
            unread = np.isnan(found.seconds)
        if unread.any():
            hint = f", or {self.reading.advice('time_format')} to say how it is spelt" * bool(unread[0])
            raise self._refusal(clock[-1], int(unread.argmax()), "a time, spelt like the others", hint)
        return found

    def check_unnamed_times(self, signals: Sequence[Column]) -> None:
        """For rows that are taken as a unit of time apart. Warns if a column says otherwise."""
        stamps = None if self._clock else self._unnamed_times(self.positions(signals))
        if stamps is not None and len(stamps) > 1 and abs((step := sampling.usual_step(stamps)) - 1) > 0.01:
            warn(
                f"{self.path.name} seems to have a row every {step:.6g}, but its times were not named. So dt is 1, and "
                f"all times, a PID's too, count rows; {self.reading.advice('time')}"
            )

    def _unnamed_times(self, signals: Sequence[int]) -> Array | None:
        """The times in the first other column that has any, for a log whose time column was not named."""
        for at in range(len(self.names)):
            first = str(self._column(at).iloc[0])
            is_date = layout.kind(first) == "value" and not layout.is_number(first)
            if at not in signals and (is_date or fold(self.names[at]).startswith("time") or self.names[at] == "t"):
                try:
                    return self._read_times([at]).seconds
                except ValueError:
                    continue
        return None

    def _check_wide_form(self, signals: Sequence[int]) -> None:
        """Refuses several signals that share a column. Without named times, that is only a suspicion."""
        others = [at for at in range(len(self.names)) if at not in signals and at not in self._clock]
        labels = [at for at in others if self._column(at).dtype.kind != "f" and self._is_label(at)]
        stamps = self._times.seconds if self._times else self._unnamed_times(signals) if labels else None
        for at in labels if stamps is not None else ():
            if stamps is not None and sampling.is_long_form(stamps, as_text(self._column(at))):
                if self._times:
                    raise ValueError(f"{self.path}: {cells.long_form(self.names[at])}")
                warn(f"{self.path}: its rows are read as steps, but it seems that {cells.long_form(self.names[at])}")
                return

    def _is_label(self, at: int) -> bool:
        spread = self._column(at).iloc[:: max(1, len(self._frame) // 997)]
        return spread.astype(str).nunique() <= len(spread) / 2 and (bool(self._clock) or not self.is_numeric(at + 1))

    def _drop_events(self, signals: Sequence[int]) -> None:
        """Leaves out the rows that a logger or a simulator wrote between its samples."""
        hollow = self._empty_in(signals)
        if hollow.any() and not hollow.all():
            stamps = self._times.seconds if self._times else self._times_of_events(signals, hollow)
            if stamps is not None:
                self._keep(~sampling.logger_events(stamps, ~hollow))
        if self._times and self._counts_time(self._clock):
            events = sampling.solver_events(self._times.seconds, any_repeat=self.reading.interpolate)
            if events.any():
                warn(
                    f"{self.path}: {cells.rows_from(self._frame.index[events].tolist())} left out, as a simulator's "
                    "events. Each step has the last row of its own time"
                )
                self._keep(~events)

    def _times_of_events(self, signals: Sequence[int], hollow: Mask) -> Array | None:
        """Times to judge the rows without readings by, if one of them has a remark that no sample has."""
        for at in range(len(self.names)):
            remarks = ~self._empty_in([at])
            if remarks.any() and not remarks[~hollow].any():
                if (stamps := self._unnamed_times(signals)) is None:
                    raise ValueError(
                        f"{self.path}, row {self._frame.index[int(remarks.argmax())]} has a remark and no readings, so "
                        f"it may be an event or a missing sample; {self.reading.advice('time')} to tell them apart, or "
                        "delete the row or its remark"
                    )
                return stamps
        return None

    def _keep(self, rows: Mask) -> None:
        self._frame = self._frame[rows]
        if self._times:
            self._times = self._times._replace(seconds=self._times.seconds[rows])
