"""One loop's step: read, learn, decide who drives, write, and record.

The heartbeat changes only with a fresh action. So whatever goes wrong here, the remedy is to send nothing, and the
PLC's own controller takes over.
"""

import collections
import math
from collections.abc import Callable, Sequence

import numpy as np

from scream.control.nonlinear.controller import SelfTuning
from scream.errors import collecting
from scream.live import trial
from scream.live.events import Events
from scream.live.links.base import Late, Link, LinkError
from scream.live.loops import LoopPlan
from scream.live.record import BASE, DRIVE, FALLBACK, Row
from scream.live.samples import Sample, Sampler, check_plausible
from scream.live.tags import check_room, raw_of, value_of

WARM_UP = 20  # sound samples before driving, after a start or a gap: the controller must first find the plant's state
COAST = 5  # steps for which it drives on its model while a value is missing
ECHO = 3  # steps within which a command shows in `applied`
ASTRAY = 0.02  # of the actuator's range: a greater difference means that someone else moves it
TREND = 600  # rows


class Pilot:
    """`keep` is given each row of the record, once its period is over."""

    def __init__(
        self,
        plan: LoopPlan,
        link: Link,
        controller: SelfTuning,
        events: Events,
        keep: Callable[[str], None],
        *,
        alternate: bool = False,
    ) -> None:
        self.plan, self.link, self.controller, self.events, self._keep = plan, link, controller, events, keep
        self._alternate, self._sampler = alternate, Sampler(plan)
        _, self._lowest, self._highest, _ = plan.limits
        self._ranges = list(zip(self._lowest.tolist(), self._highest.tolist(), strict=True))
        self._tolerance = ASTRAY * (self._highest - self._lowest)
        self.steps = self.late = self.missing = self.commands = 0
        self.last_late = -math.inf  # the step
        self.trend: collections.deque[Row] = collections.deque(maxlen=TREND)
        self.row: Row | None = None  # of the period that is running
        self._sound = self._blind = self._astray = 0
        self._unsent, self._status = ECHO, ""
        self._sent: collections.deque[list[float]] = collections.deque(maxlen=ECHO)
        self.applied: list[float] | None = None  # the last that is known
        self._proposed: list[float] | None = None
        self._setpoints: list[float] | None = None

    def check(self) -> None:
        """Tries every tag, and writes none."""
        check_plausible(self.plan, self.link.check())
        for point, bounds in zip(self.link.writes, self._ranges, strict=False):
            check_room(point, *bounds)  # the link may have found out the type only now

    def decide(self, raw: Sequence[float] | LinkError, tick: int, when: float) -> list[float] | None:
        """Returns the raw values to write, if any. `tick` counts periods on the wall clock, which shows `when`."""
        sample = self._sample(raw)
        self.finish_row(sample.applied)
        self.steps, self.missing = self.steps + 1, self.missing + (sample.missing is not None)
        self._note(sound=sample.missing is None)
        block = tick // self.plan.block if self._alternate and sample.permitted else None
        mode = sample.mode
        if self.link.writes and sample.permitted:
            mode = BASE if block is not None and not trial.is_ours(self.plan.name, block) else FALLBACK
        driving = mode == FALLBACK and self._may_drive(sample)
        if not self._is_followed(sample) and driving:
            self.controller.take_over()
        proposed = self._learn(sample)
        unknown, self._unsent = [math.nan] * len(proposed), self._unsent + 1
        self.row = Row(when, mode, block, sample.readings, sample.setpoints, unknown, proposed, sample.disturbances)
        if not driving:
            self._announce(mode)
            return None
        *tags, heartbeat = (point.tag for point in self.link.writes)
        raw = [raw_of(tag, action, *bounds) for tag, action, bounds in zip(tags, proposed, self._ranges, strict=True)]
        return [*raw, self.commands % 2 if heartbeat.type == "bool" else self.commands % 32767 + 1]

    def conclude(self, command: Sequence[float], failure: LinkError | None) -> None:
        """Takes what became of the command that `decide` gave."""
        if isinstance(failure, Late):
            self._was_late("a command was ready after its period had ended, and was dropped")
        else:
            self.events.state("write-failed", None if failure is None else str(failure))
        if failure is None and self.row is not None:
            self.row, self._unsent, self.commands = self.row._replace(mode=DRIVE), 0, self.commands + 1
            self._sent.append(
                [value_of(point.tag, raw) for point, raw in zip(self.link.writes[:-1], command, strict=False)]
            )
        self._announce(FALLBACK if failure else DRIVE)

    def skip(self, steps: int) -> None:
        """Lets the controller's time pass, for periods in which the runner did not get to run."""
        self.finish_row()
        self.late, self.last_late, self._unsent = self.late + steps, self.steps, self._unsent + steps
        self.events.tell("late", f"the runner was held up, and missed {steps:,} of its steps")
        for _ in range(min(steps, 100)):
            self._note(sound=False)
            self._learn(self._sampler.sample(None))

    def stand_down(self) -> None:
        """Makes the next command wait for a new warm-up, and start from where the actuator is."""
        self._sound, self._unsent, self._proposed, self._setpoints = 0, ECHO, None, None

    def finish_row(self, applied: Sequence[float] | None = None) -> None:
        if self.row is not None:
            row, self.row = self.row if applied is None else self.row._replace(actions=applied), None
            self.trend.append(row)
            self._keep(row.line())

    def _sample(self, raw: Sequence[float] | LinkError) -> Sample:
        if isinstance(raw, Late):
            self._was_late("a reading came after its period had ended, and was dropped")
        else:
            self.events.state("link-lost", str(raw) if isinstance(raw, LinkError) else None)
        if isinstance(raw, LinkError):
            return self._sampler.sample(None)
        sample = self._sampler.sample(raw)
        self.events.state("value-missing", sample.missing)
        return sample

    def _note(self, *, sound: bool) -> None:
        self._blind = 0 if sound else self._blind + 1
        self._sound = 0 if self._blind > COAST else self._sound + sound

    def _may_drive(self, sample: Sample) -> bool:
        if self._sound < WARM_UP:
            return False
        if self._unsent < ECHO:
            return True
        applied = np.array(sample.applied)  # to take over without a bump, we must be able to ask for just that
        outside = (applied < self._lowest - self._tolerance) | (applied > self._highest + self._tolerance)
        trouble = f"the PLC applies {sample.applied}, outside u_min and u_max, so taking over would be a bump"
        self.events.state("outside-limits", trouble if outside.any() else None)
        return sample.missing is None and not outside.any()

    def _is_followed(self, sample: Sample) -> bool:
        """Whether the actuator is ours. If not, the next command must start from where it is."""
        if self._unsent >= ECHO:
            self._sent.clear()
            self._astray = 0
            self.events.state("not-followed", None)
            return False
        inputs = zip(sample.applied, self._tolerance.tolist(), *self._sent, strict=True)
        astray = any(all(abs(got - each) > tolerance for each in sent) for got, tolerance, *sent in inputs)
        self._astray = self._astray + 1 if astray else 0
        if self._astray < ECHO:
            return True
        self.events.tell("not-followed", f"the PLC applies {sample.applied}, not {self._sent[-1]}; check its mode")
        return False

    def _learn(self, sample: Sample) -> list[float]:
        """Steps the controller with what is known, and returns what it would do."""
        readings = sample.readings
        if _whole(sample.applied):  # a command that comes back as a float32 is still that command
            pairs = zip(sample.applied, self._proposed or sample.applied, strict=True)
            self.applied = [ours if math.isclose(got, ours, rel_tol=1e-7) else got for got, ours in pairs]
        elif self._unsent == 0:
            self.applied = self._sent[-1]
        else:  # the effect of an unknown action must not be learnt as a disturbance
            readings = [math.nan] * len(readings)
        # A step is quicker if it is told only what is new.
        aiming = _whole(sample.setpoints) and sample.setpoints != self._setpoints
        self._setpoints = sample.setpoints if aiming else self._setpoints
        with collecting() as warnings:
            action = self.controller.step(
                np.array(readings) if _whole(readings) else [None if math.isnan(each) else each for each in readings],
                last_action=None if self.applied == self._proposed else self.applied,
                reference=sample.setpoints if aiming else None,
                forecast=sample.disturbances if sample.disturbances and _whole(sample.disturbances) else None,
            )
        for warning in warnings:
            self.events.tell("controller", warning, always=True)
        if not _whole(proposed := list(action.tolist())):
            raise ArithmeticError(f"the controller's action is {proposed}")
        self._proposed = proposed
        return proposed

    def _was_late(self, message: str) -> None:
        self.late, self.last_late = self.late + 1, self.steps
        self.events.tell("late", message)

    def _announce(self, status: str) -> None:
        """A single lost sample or dropped command changes no mode."""
        passing = 0 < self._blind < ECHO or (status == FALLBACK and self._unsent < ECHO)
        if status != self._status and not passing:
            self.events.tell("mode-changed", f"{self._status} -> {status}" if self._status else status)
            self._status = status


def _whole(values: Sequence[float]) -> bool:
    return math.isfinite(sum(values))
