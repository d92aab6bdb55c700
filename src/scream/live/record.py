"""A loop's record: a CSV file with a row for each period, and its events beside it. docs/cli.md has the format."""

import csv
import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from scream.files.atomic import check_target
from scream.live.events import stamp
from scream.live.journal import Journal
from scream.live.loops import LoopPlan

LEADING = ("time", "mode", "block")
SETPOINT, PROPOSED = " setpoint", " proposed"
DRIVE, FALLBACK, BASE, UNKNOWN = "drive", "fallback", "base", "unknown"  # the other modes are the PLC's own
EVENTS_SHARE = 0.1  # of the disk limit


class Row(NamedTuple):
    """One period. NaN is a missing value."""

    time: float
    mode: str
    block: int | None
    readings: Sequence[float]
    setpoints: Sequence[float]
    actions: Sequence[float]  # as the PLC applied them after these readings
    proposed: Sequence[float]
    disturbances: Sequence[float]

    def line(self) -> str:
        numbers = (*self.readings, *self.setpoints, *self.actions, *self.proposed, *self.disturbances)
        cells = ",".join(["" if math.isnan(each) else f"{each:.9g}" for each in numbers])
        return f"{stamp(self.time)},{self.mode},{'' if self.block is None else self.block},{cells}\n"


def columns(plan: LoopPlan) -> list[str]:
    # A spreadsheet would take a name that starts with one of these signs for a formula.
    outputs, inputs = (
        ["'" * (name[:1] in "=+-@") + " ".join(name.split()) for name in names]
        for names in (plan.scenario.plant.outputs, plan.scenario.plant.inputs)
    )
    measured = [f"disturbance {i + 1}" for i in range(plan.count("disturbances"))]
    setpoints, proposed = [name + SETPOINT for name in outputs], [name + PROPOSED for name in inputs]
    return [*LEADING, *outputs, *setpoints, *inputs, *proposed, *measured]


def events_of(record: Path) -> Path:
    return record.with_name(f"{record.stem.removesuffix('-record')}-events.jsonl")


def is_record(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(20).startswith(",".join(LEADING).encode() + b",")


def journals(plan: LoopPlan) -> tuple[Journal, Journal]:
    """Of the rows, and of the events."""
    if check_target(plan.record).is_file() and plan.record.stat().st_size and not is_record(plan.record):
        with plan.record.open("rb") as file:
            if file.read(4096).strip(b"\0") not in ",".join(LEADING).encode():  # as a power cut may leave a new file
                raise FileExistsError(
                    f"{plan.record} exists, and is not a record; move it, or set record = another name"
                )
    header, for_events = io.StringIO(), round(EVENTS_SHARE * plan.disk_limit)
    csv.writer(header, lineterminator="\n").writerow(columns(plan))
    return (
        Journal(plan.record, header.getvalue(), plan.disk_limit - for_events),
        Journal(events_of(plan.record), "", for_events),
    )
