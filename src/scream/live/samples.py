"""Turns what a link read into one step's sample, in the plant's units."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from scream.live.loops import LoopPlan
from scream.live.record import UNKNOWN
from scream.live.tags import READ, value_of

FROZEN_STEPS = 3  # for which the tag `alive` may repeat


class Sample(NamedTuple):
    """NaN is a missing value."""

    readings: list[float]
    applied: list[float]
    setpoints: list[float]
    disturbances: list[float]
    mode: str  # the PLC's
    permitted: bool  # whether it takes the runner's action in that mode
    missing: str | None  # names the first value that is missing


class Sampler:
    def __init__(self, plan: LoopPlan) -> None:
        self._plan, self._alive, self._repeats = plan, math.nan, 0
        self._at = {role: [i for i, point in enumerate(plan.reads) if point.role == role] for role in READ}
        self._modes = {float(getattr(plan.modes, name)): name for name in ("manual", "auto", "cascade")}
        plant = plan.scenario.plant
        self._ranges = list(zip(plant.sensor_min.tolist(), plant.sensor_max.tolist(), strict=True))

    def sample(self, raw: Sequence[float] | None) -> Sample:
        """`raw` is None if the link gave nothing."""
        plan, at, missing = self._plan, self._at, None
        values = [math.nan] * len(plan.reads)
        if raw is not None:
            values = [value_of(point.tag, each) for point, each in zip(plan.reads, raw, strict=True)]
            for i in at["alive"]:
                self._repeats, self._alive = (self._repeats + 1) * (values[i] == self._alive), values[i]
                if self._repeats >= FROZEN_STEPS:
                    values, missing = [math.nan] * len(values), f"{plan.reads[i]} stands still, so all values are stale"
            for i, flag in zip(at["readings"], at["quality"], strict=False):
                values[i] = values[i] if abs(values[flag]) > 0 else math.nan
            for i, (lowest, highest) in zip(at["readings"], self._ranges, strict=True):
                values[i] = values[i] if lowest <= values[i] <= highest else math.nan
        if missing is None and (gone := [i for i, each in enumerate(values) if math.isnan(each)]):
            missing = f"{plan.reads[gone[0]]} is stale, of bad quality or out of range"
        readings, applied, setpoints, disturbances = ([values[i] for i in at[role]] for role in READ[:4])
        if at["mode"]:
            mode = self._modes.get(values[at["mode"][0]], UNKNOWN)
            permitted = mode in plan.modes.drive_in
        else:
            permitted = not all(map(math.isnan, values))
            mode = "auto" if permitted else UNKNOWN
        setpoints = setpoints or plan.scenario.plant.y_op.tolist()
        return Sample(readings, applied, setpoints, disturbances, mode, permitted, missing)


def check_plausible(plan: LoopPlan, raw: Sequence[float]) -> None:
    """Refuses a first sample that only a wrong address, type, word order or scale explains."""
    _, lowest, highest, _ = plan.limits
    ranges = iter(zip(2 * lowest - highest, 2 * highest - lowest, strict=True))
    for point, each in zip(plan.reads, raw, strict=True):
        value = value_of(point.tag, each)
        least, most = next(ranges) if point.role == "applied" else (-math.inf, math.inf)
        if 0 < abs(each) < 1e-20 or 1e20 < abs(each) < math.inf or value < least or value > most:
            order = ", word_order" * (plan.protocol == "modbus")
            shown = each if math.isnan(value) else value
            raise ValueError(f"{point} reads {shown:g}, which it cannot be; check its address, type{order} and scale")
