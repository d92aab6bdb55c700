"""Runs the reviews beside the loop, and builds the stages for a plant that they find.

A review that begins after one step takes effect `LATENCY` steps later, so that a simulation repeats exactly.
"""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from scream._compile import bind
from scream.control import loop
from scream.control.adaptive.assembly import Blueprint, Built
from scream.control.adaptive.protect.residuals import BETTER
from scream.control.adaptive.review import record
from scream.control.adaptive.review.belief import Belief
from scream.control.adaptive.review.beside import beside
from scream.control.adaptive.review.judging import CONFOUNDED, Review
from scream.control.adaptive.review.record import LENGTH, PERIOD, Log
from scream.control.adaptive.review.replay import replay, take_over_from
from scream.control.adaptive.stages import Stages, respond
from scream.models.plant import Plant

LATENCY, PUT_OFF = 20, 5  # steps
CALM = (3, 1500)  # while nothing is suspected, reviews are this part of the plant's age apart, and at most this far
CONFIRMED = 1e6  # times the model's misfit: with every doubt so far off, there is nothing to look for
REPLAY_LEAD = 100  # steps from before the change, for the filters and the effects to settle


class Finding(NamedTuple):
    belief: Belief
    built: Built | None = None  # for a new plant, run up to the step at which the review began
    error: BaseException | None = None


class Reviewer:
    """For one design. It holds nothing that a copy or a checkpoint needs: a lost review is simply made again."""

    def __init__(self, blueprint: Blueprint, plant: Plant, line: Stages) -> None:
        self.blueprint, self.plant, self.line = blueprint, plant, line
        self._pending: Future[Finding] | None = None

    @cached_property
    def _review(self) -> Review:
        return Review(self.blueprint, self.plant, round(self.line.ledger.window / 2))

    def tend(self, belief: Belief, steps: int, *, wait: bool) -> Finding | None:
        """Call it when the record is due. It begins a review, or ends one."""
        now, test = self.line.record.now, self.line.residuals
        if not now["begun"][0]:
            doubts = test.ratios[1 : len(test.possible)]
            if len(doubts) and doubts.min() > CONFIRMED and not belief.suspected:
                self.schedule(belief, steps)
                return None
            now["begun"], now["due"] = steps, steps + LATENCY
            now["hurried"] = now["hurried"][0] or belief.suspected > 0
            now["base_failed"], self._pending = self.line.fallback.now["base_failed"], None
        if self._pending is None and now["first"][0] > now["begun"][0]:
            return Finding(belief)
        if self._pending is None:
            log, hurried = record.log(self.line.record, int(now["begun"][0]), LENGTH - PERIOD), bool(now["hurried"][0])
            self._pending = beside(
                partial(self._find, belief, log, hurried, (int(now["alarmed"][0]), int(now["base_failed"][0])))
            )
        if steps < now["due"][0]:
            return None
        if not wait and not self._pending.done():
            now["due"] = steps + PUT_OFF
            return None
        done, self._pending = self._pending, None
        if (error := done.exception()) is not None:  # control must go on
            return Finding(belief, error=error)
        finding = done.result()
        # A learnt plant has less credit than the user's: if another of the set predicts better, a probe must decide.
        beaten = belief.changes and test.ratios[: len(test.possible)].min() < BETTER
        if beaten and finding.built is None and not finding.belief.suspected and not finding.belief.tolerated:
            finding = Finding(replace(finding.belief, suspected=steps, misfit=CONFOUNDED))
        return finding if max(steps - LENGTH, now["first"][0]) <= now["begun"][0] else Finding(belief)

    def schedule(self, belief: Belief, steps: int) -> None:
        now, calm = self.line.record.now, min((steps - belief.since) // CALM[0], CALM[1])
        wait = PERIOD - LATENCY if belief.suspected or not belief.plant.known else max(calm, 2 * PERIOD)
        now["patience"] = min(now["patience"][0] * (1 + now["hurried"][0]), CALM[1])
        now["due"], now["reviewed"], now["begun"], now["hurried"] = steps + wait, steps - LATENCY, 0, 0
        self.line.fallback.now["asked"] = (wait + 2 * LATENCY) * (belief.suspected > 0)
        self.line.fallback.now["base_suspect"] = belief.base_suspect
        self.line.fallback.now["discredited"] = belief.discredited

    def _find(self, belief: Belief, log: Log, hurried: bool, troubles: tuple[int, int]) -> Finding:
        try:
            with np.errstate(all="ignore"):
                found = self._review(belief, log, hurried=hurried, alarmed=troubles[0], base_failed=troubles[1])
                if found.plant is belief.plant:
                    return Finding(found)
                built = self.blueprint.learnt(found)
        except ValueError:  # a fit for which no controller can be designed is not one to act on
            return Finding(belief)
        first = max(found.since - REPLAY_LEAD, log.stop - len(log.probes))
        built.line.record.now["first"], built.line.budget.plain_actions[:] = first, built.loop.actuator.rest
        possible = built.line.residuals.possible.copy()
        replay(built.loop, stepper(built), log, first, log.stop)
        built.line.residuals.possible[:] &= possible  # the steps before the change refute this plant
        return Finding(found, built)


def stepper(built: Built) -> Callable[..., Any]:
    return bind(loop.step, built.loop, bind(respond, built.loop, built.line), np.zeros(0))


def catch_up(built: Built, frame: loop.Loop, line: Stages) -> None:
    """Runs the new stages through the steps that were taken meanwhile, and makes them ready to drive."""
    first, stop = int(line.record.now["begun"][0]), int(frame.now["steps"][0])
    replay(built.loop, stepper(built), record.log(line.record, stop, stop - first), first, stop)
    take_over_from((frame, line), (built.loop, built.line))
