"""Recordings of every kind, as one row a sample: find the table, type its columns, and put them on one clock."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from scream._checks import Array
from scream.files import arrays, channels, sampling, typed, undelimited
from scream.files.atomic import PathLike
from scream.files.columns import Columns
from scream.files.reading import SECONDS, Column, Reading, listed
from scream.files.source import Mask, Source, are_empty
from scream.files.times import Elapsed

_READERS = {
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], typed.spreadsheet_cells),
    **dict.fromkeys([".parquet", ".pq"], typed.parquet_cells),
    **dict.fromkeys([".npy", ".npz", ".mat"], arrays.array_cells),
    ".wav": arrays.wav_cells,
}
_PADDED = 2  # rows at a column's end that are filled without a word


class Table(Columns):
    """The samples in a file of any supported kind, which must have the `wanted` columns.

    Columns with times of their own are read at those of the quickest: linearly, or as they last were if `held`.
    """

    def __init__(
        self, path: PathLike, wanted: Sequence[Column] = (), reading: Reading | None = None, held: Sequence[Column] = ()
    ) -> None:
        self.path, self.reading = Path(path), reading or Reading()
        source = Source(self.path, [*wanted, *listed(self.reading.time), *listed(self.reading.pivot)], self.reading)
        source.check_size()
        super().__init__(source, cells := _READERS.get(self.path.suffix.lower(), undelimited.text_cells)(source))
        self.period = cells.period  # in seconds, if the file's format states it
        long_form, named = channels.pivot(self, wanted), tuple(self.positions(listed(self.reading.time)))
        self._clock, self._all = long_form or (named, range(len(self.names) - cells.only_by_name))
        self._held, self._own, signals = (
            self.positions(held),
            dict[int, Array](),
            self.positions(wanted or self.others([])),
        )
        self._times: Elapsed | None = None
        self._likely = self._clock or channels.likely_clock(self, signals)
        clock = self._likely or (0,) * (0 not in signals)
        clocks = dict.fromkeys(signals, clock) if long_form else channels.own_clocks(self, clock, signals)
        if signals and (long_form or {*clocks.values()} != {clock}):
            self._join(clocks)
        else:
            self._in_rows(signals)

    def others(self, columns: Sequence[Column]) -> list[Column]:
        """The positions of all named columns but these and the time."""
        taken = self.positions([*columns, *listed(self.reading.time)])
        return [at + 1 for at in self._all if at not in taken and self.names[at]]

    @property
    def time_has_unit(self) -> bool:
        """Whether the time stamps are dates or durations, or numbers of a stated unit."""
        return self._times is not None and (self.reading.time_unit is not None or not self._times.is_counted)

    def numbers(self, columns: Sequence[Column], *, gaps: bool = False) -> pd.DataFrame:
        """The columns as floats, under the file's own names and row numbers. With `gaps`, the missing may be NaN."""
        if not (chosen := self.positions(columns)):
            raise self.source.error("it has no other column of numbers; name the columns to use")
        found = [self._on_clock(*each) for each in zip(chosen, self.readings(chosen, gaps=gaps), strict=True)]
        for at, values in zip(chosen, found, strict=True):
            lost, known = np.flatnonzero(np.isnan(values)), np.flatnonzero(~np.isnan(values))
            if len(lost) and self.reading.interpolate and len(known):
                values[lost] = np.interp(lost, known, values[known])
                if len(padded := lost[(lost < known[0]) | (lost > known[-1])]) > _PADDED:
                    self.source.warn_of(self.rows[padded], "beyond its readings, and given the nearest", self.names[at])
            elif len(lost) and not gaps:
                raise self.source.error(
                    "no reading at this time; `interpolate=true`", self.rows[lost[0]], self.names[at]
                )
        return pd.DataFrame(np.column_stack(found), self.rows, [self.names[at] for at in chosen], copy=False)

    def labels(self, column: Column, *, gaps: bool = False) -> "pd.Series[str]":
        """A column of classes. With `gaps`, the missing are empty."""
        codes, classes = pd.factorize(self.classes(at := self.positions([column])[0], gaps=gaps))
        codes = np.nan_to_num(self._on_clock(at, codes.astype(float), held=True), nan=-1).astype(int)
        return pd.Series(np.append(classes, "")[codes], self.rows, name=self.names[at])

    def times(self, unit: str = "s") -> Array | None:
        """The time since the first stamp, if there are any: in `unit`, or in their own if that is not known."""
        if self._times is None:
            return None
        stamps: Array = (self._times.seconds - self._times.seconds[0]) / (SECONDS[unit] if self.time_has_unit else 1)
        fault = sampling.first_fault(stamps, step := sampling.usual_step(stamps))
        if (
            self._times.is_local
            and fault
            and abs(abs(fault.jump - step) - 3600 / SECONDS[unit]) <= sampling.JITTER * step
        ):
            remedy = 'If the clocks were changed, `timezone="Europe/Berlin"` or the like; if not, `timezone="UTC"`'
            raise self.source.error(f"{fault.told}. {remedy}", self.rows[fault.row])
        return stamps

    def likely_times(self) -> Array | None:
        """Those of the named column, or else of one that looks like times."""
        with contextlib.suppress(ValueError):
            if not self._times and self._likely and len(stamps := self.stamps(self._likely)) == len(self.rows):
                return self.elapsed(stamps).seconds
        return self._times.seconds if self._times else None

    def check_spacing(self, dt: float, unit: str) -> None:
        """Refuses time stamps that do not advance by `dt`, give or take some jitter."""
        if self._times is None or (stamps := self.times(unit)) is None:
            return
        if abs((step := sampling.usual_step(stamps)) / dt - 1) > 0.01 + 0.1 / len(stamps):  # and the ends' jitter
            remedy = "Change dt, or resample it" + ", or `time_unit`" * (not self.time_has_unit)
            raise self.source.error(f"it has a row every {step:.6g}, but the plant's dt is {dt:g}. {remedy}")
        if fault := sampling.first_fault(stamps, dt):
            may_be_event = fault.jump == 0 and self._times.is_counted and not self.reading.interpolate
            remedy = "; or, if this is a simulator's event, `interpolate=true`" * may_be_event
            raise self.source.error(f"{fault.told}. Give every step one row, in order{remedy}", self.rows[fault.row])

    def _on_clock(self, at: int, values: Array, *, held: bool = False) -> Array:
        if self._own and at not in self._own:
            raise self.source.error("its columns have times of their own, so name each one that is to be used")
        if self._own and self._times:
            return sampling.resampled(self._own[at], values, self._times.seconds, held=held or at in self._held)
        return values

    def _join(self, clocks: dict[int, channels.Clock]) -> None:
        """Gives each signal its own times. The table's are those of the quickest, for as long as all were logged."""
        if not self._clock:
            raise self.source.error("it has columns with times of their own; `time`")
        whole = {clock: (stamps := self.stamps(clock))[~are_empty(stamps)] for clock in {*clocks.values()}}
        for at, clock in clocks.items():
            if (stamps := whole[clock][whole[clock].index.isin(self.columns[at].index)]).empty:
                raise self.source.error("it has no times; correct them", column=self.names[at])
            times = self.elapsed(next(iter(whole.values())).iloc[:1], stamps)  # all count from one stamp
            order = np.argsort(seconds := times.seconds[1:], kind="stable")
            order = order[np.diff(seconds[order], append=np.inf) > 0]  # of one instant's rows, the last holds
            self._own[at], self.columns[at] = seconds[order], self.columns[at].loc[stamps.index[order]]
        grid = self._own[lead := max(self._own, key=lambda at: (at not in self._held, len(self._own[at])))]
        kept = np.all([sampling.span(own, grid, held=at in self._held) for at, own in self._own.items()], axis=0)
        if not kept.any():
            raise self.source.error("the columns' times have no stretch in common; choose other columns")
        self._times, self.rows = times._replace(seconds=grid[kept]), self.columns[lead].index[kept]
        if other := ", ".join(self.names[at] for at, own in self._own.items() if not sampling.is_like(own, grid)):
            shared = f"{kept.sum():,} of the {len(grid):,} times of {self.names[lead]}"
            self.source.warn(f"{other} and {self.names[lead]} were logged at other times, and are read at {shared}")

    def _in_rows(self, signals: Sequence[int]) -> None:
        """For columns that share their rows. Leaves out those that a logger or a simulator wrote between samples."""
        used = [self.columns[at] for at in (*signals, *self._clock)] or self.columns[:1]
        if len(lengths := sorted({*map(len, used)})) > 1:
            raise self.source.error(f"the chosen variables have different lengths ({lengths}); name each one's `time`")
        self.rows = used[0].index
        if self._clock:
            self._keep(~(unused := are_empty(*used)) | unused.all())  # other columns may be longer
            self._times = self.elapsed(self.stamps(self._clock))
        has_text = any(
            self.columns[at].dtype.kind != "f" for at in {*range(len(self.names))} - {*signals, *self._likely}
        )
        stamps = self.likely_times() if self._times or has_text else None
        if stamps is not None and (tags := channels.tag_column(self, stamps, [*signals, *self._clock])):
            fault = f"it seems to be in long form, with tags in column {tags!r}. Ask for those as columns, or `pivot`"
            if self._times:
                raise self.source.error(fault)
            self.source.warn(f"{fault}. Its rows are read as steps")
        if (hollow := are_empty(*(self.columns[at] for at in signals))).any() and not hollow.all():
            remarks = (~are_empty(column) for column in self.columns if len(column) == len(hollow))
            remark = next((self.rows[rows][0] for rows in remarks if rows.any() and not rows[~hollow].any()), None)
            if stamps is None and remark is not None:
                raise self.source.error("a remark with no readings may be an event or a lost sample; `time`", remark)
            if stamps is not None and (self._times or remark is not None):
                self._keep(~sampling.logger_events(stamps, ~hollow))
        if self._times and self._times.is_counted:
            events = sampling.solver_events(self._times.seconds, any_repeat=self.reading.interpolate)
            self.source.warn_of(self.rows[events], "left out, as a simulator's events. A step has its last row")
            self._keep(~events)

    def _keep(self, rows: Mask) -> None:
        if not rows.all():
            self.columns = [column[rows] if len(column) == len(rows) else column for column in self.columns]
            self.rows, self._times = self.rows[rows], self._times and self._times._replace(seconds=self._times[0][rows])
