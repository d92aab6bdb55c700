"""Steps loops in real time. Those of one device and one period form a crew, with one thread and shared requests."""

import contextlib
import itertools
import math
import pickle
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from scream.live import record
from scream.live.events import LOGGER, Events
from scream.live.links.base import LONGEST_PAUSE, Late, Link, LinkError
from scream.live.loops import LoopPlan
from scream.live.pilot import Pilot
from scream.live.resuming import controller_for

LARGEST_CREW = 25  # loops. The first one's command waits for the last one's step
RESTART_SECONDS = 1.0


class RunningLoop:
    """One loop, and what it shows to other threads. While it is not `ready`, its crew leaves it alone."""

    def __init__(self, plan: LoopPlan, link: Link, share: float, *, alternate: bool) -> None:
        """`share`, from 0 to 1, spreads the loops' checkpoints over time."""
        self.plan, self.journals = plan, record.journals(plan)
        self.events = Events(plan.name, self.journals[1].add)
        controller = controller_for(plan, self.events)
        self.pilot = Pilot(plan, link, controller, self.events, self.journals[0].add, alternate=alternate)
        self.health, self.ready = controller.health, False
        self.tried = threading.Event()  # whether the tags have been tried once
        self.refusal: str | None = None  # why they failed, for as long as they do
        self.frozen: bytes | None = None  # the controller, waiting to be saved
        self._assessed, self._saved = -math.inf, time.monotonic() - 0.9 * share * plan.checkpoint_every

    def start(self, stop: threading.Event) -> None:
        """Tries the tags until they work."""
        while not self.ready and not stop.wait(LONGEST_PAUSE * self.tried.is_set()):
            try:
                self.pilot.check()
                self.refusal = None
            except Exception as error:
                self.refusal = str(error) if isinstance(error, ValueError | LinkError) else repr(error)
            self.events.state("loop-failed", self.refusal)
            if self.refusal is None:
                doing = "driving" if self.pilot.link.writes else "watching"
                self.events.tell("started", f"{doing} {self.pilot.link.endpoint} every {self.plan.period:g} s")
            self.ready = self.refusal is None
            self.tried.set()

    def fail(self, error: Exception, stop: threading.Event) -> None:
        """The heartbeat stops, so the PLC takes over. The controller's state may be the cause, so it is not kept."""

        def restart() -> None:
            while not self.ready and not stop.wait(RESTART_SECONDS):
                with contextlib.suppress(ValueError, OSError):
                    self.pilot.controller = controller_for(self.plan, self.events)
                    self.events.state("loop-failed", None)
                    self.ready = True

        self.ready = False
        self.events.state("loop-failed", f"{type(error).__name__}: {error}")
        LOGGER.debug("the traceback", exc_info=error)
        self.pilot.finish_row()
        self.pilot.stand_down()
        started(self.plan.name, restart)

    def attend(self, to_save: Callable[["RunningLoop"], None], *, last: bool = False) -> None:
        now = time.monotonic()
        if not self.ready:
            return
        if now - self._assessed >= 1.0 or last:
            self.health, self._assessed = self.pilot.controller.health, now
        if (now - self._saved >= self.plan.checkpoint_every and self.frozen is None) or last:
            self.frozen, self._saved = pickle.dumps(self.pilot.controller), now
            to_save(self)


class Crew:
    def __init__(self, loops: Sequence[RunningLoop], share: float) -> None:
        """`share`, from 0 to 1, spreads the crews' steps over their period."""
        self.loops, self._period = loops, loops[0].plan.period
        self._phase = share * min(self._period, 1.0)

    def run(self, stop: threading.Event, steps: int | None, to_save: Callable[[RunningLoop], None]) -> None:
        for loop in self.loops:
            started(loop.plan.name, loop.start, stop)
        while not all(loop.tried.is_set() for loop in self.loops) and not stop.wait(0.005):
            continue
        for timing in itertools.islice(self.ticks(stop), steps):
            if loops := [loop for loop in self.loops if loop.ready]:
                self._step(loops, *timing, stop)
            for loop in loops:
                try:
                    loop.attend(to_save)
                except Exception as error:
                    loop.fail(error, stop)
        for loop in self.loops:
            if loop.ready:
                loop.pilot.finish_row()
                loop.attend(to_save, last=True)
                loop.events.tell("stopped", f"after {loop.pilot.steps:,} steps, {loop.pilot.late:,} of them late")

    def _step(
        self, loops: Sequence[RunningLoop], missed: int, tick: int, when: float, deadline: float, stop: threading.Event
    ) -> None:
        links, commands = [loop.pilot.link for loop in loops], {}
        try:
            samples: Sequence[list[float] | LinkError] = links[0].read(links)
            samples = [Late()] * len(links) if time.monotonic() > deadline else samples
        except Exception as error:
            samples = [_as_link_error(error)] * len(links)
        for loop, raw in zip(loops, samples, strict=True):
            try:
                if missed:
                    loop.pilot.skip(missed)
                if (command := loop.pilot.decide(raw, tick, when)) is not None:
                    commands[loop.pilot.link] = command
            except Exception as error:
                loop.fail(error, stop)
        try:
            failures = links[0].write(commands, deadline) if commands else {}
        except Exception as error:
            failures = dict.fromkeys(commands, _as_link_error(error))
        for loop, link in zip(loops, links, strict=True):
            if link in commands:
                loop.pilot.conclude(commands[link], failures.get(link))

    def ticks(self, stop: threading.Event) -> Iterator[tuple[int, int, float, float]]:
        """Waits for each period. Yields how many were missed before it, its number, its time and its deadline.

        Periods are paced by the monotonic clock, and named by the wall clock, so that restarts keep to one grid.
        """
        period, phase, ahead = self._period, self._phase, time.time() - time.monotonic()
        tick = math.floor((time.monotonic() + ahead - phase) / period) + 1
        while not stop.wait(tick * period + phase - ahead - time.monotonic()):
            missed = max(math.floor((time.monotonic() + ahead - phase) / period) - tick, 0)
            jump = time.time() - time.monotonic() - ahead
            if abs(jump) > max(period, 2.0):
                for loop in self.loops:
                    loop.events.tell("clock-changed", f"the clock jumped by {jump:,.0f} s")
                    loop.pilot.stand_down()  # the machine may have slept
                ahead, tick = ahead + round(jump / period) * period, tick + round(jump / period)
            tick += missed + 1
            yield missed, tick - 1, (tick - 1) * period + phase, tick * period + phase - ahead


def started(name: str, work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, name=name, daemon=True)
    thread.start()
    return thread


def _as_link_error(error: Exception) -> LinkError:
    """A library may raise anything at a garbled reply, and the loops must outlive that."""
    return error.with_traceback(None) if isinstance(error, LinkError) else LinkError(repr(error))
