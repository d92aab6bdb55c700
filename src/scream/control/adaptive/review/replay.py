"""Brings the stages of a new model up to date, by running them over the record as if they had driven."""

from typing import Any

import numpy as np

from scream._checks import Array
from scream._compile import bind, call, kernel
from scream._linalg import assign
from scream._state import leaves
from scream.control.adaptive.protect.ledger import Ledger
from scream.control.adaptive.review.record import PRESENCE, READINGS, REFERENCES, TOLD, Log
from scream.control.adaptive.stages import Stages
from scream.control.loop import Loop
from scream.control.preview import REFERENCE

PIECE = 100  # steps in one call: the loop's own thread cannot run meanwhile


def replay(loop: Loop, step: Any, log: Log, first: int, stop: int) -> None:
    """Steps `first` to `stop`."""
    run, reading, start = (
        bind(_run, loop, step, log, loop.targets, 0, 0),
        loop.sensing.y_op.copy(),
        log.stop - len(log.probes),
    )
    loop.now["steps"] = first
    for row in range(first - start, stop - start, PIECE):
        run(reading, row, min(row + PIECE, stop - start))


@kernel
def _run(loop: Loop, step: Any, log: Log, reading: Array, first: int, stop: int) -> None:
    view, y_op = loop.preview, loop.sensing.y_op
    for t in range(first, stop):
        for k in range(len(loop.action)):
            loop.action[k] = loop.actuator.rest[k] + log.actions[t, k]
            if len(loop.shaping.stems) > 0:  # the record holds positions
                loop.shaping.stems[0, k]["position"] = loop.action[k]
        for i in range(len(reading)):
            reading[i], loop.given.absent[i] = y_op[i] + log.sensed[t, READINGS, i], log.sensed[t, PRESENCE, i] == 0.0
            view.incoming[view.firsts[REFERENCE] + i, 0] = y_op[i] + log.sensed[t, REFERENCES, i]
        view.columns[REFERENCE] = 1
        assign(loop.forecast, log.signals[t])
        call(step, reading)


def take_over_from(old: tuple[Loop, Stages], new: tuple[Loop, Stages]) -> None:
    """What the record does not hold comes from the stages that really ran."""
    (was, before), (loop, line) = old, new
    for source, target in (
        (was.preview, loop.preview),
        (was.shaping, loop.shaping),
        (was.sensing.screen, loop.sensing.screen),
        (before.offset_trust, line.offset_trust),
        (before.path_trust, line.path_trust),
    ):
        kept = dict(leaves(source, "persistent"))
        for name, part in leaves(target, "persistent"):
            if kept[name].shape == part.shape:
                part[...] = kept[name]
    for name in ("action", "shortfall", "bump", "override", "now"):
        getattr(loop, name)[...] = getattr(was, name)
    loop.now["aimed"] = 0
    if line.base.signals.shape[1] == before.base.signals.shape[1]:
        line.base.signals[0], line.base.asked[0] = before.base.signals[0], before.base.asked[0]
    # A debt was run up on another model. As after another driver, the base's shadows then start from the real state.
    line.budget.now["ignored"] |= (line.budget.accounts < 0).any()
    line.record.probes[:], line.record.sensed[:, TOLD] = before.record.probes, before.record.sensed[:, TOLD]
    line.budget.accounts[:], line.now["splice"] = np.maximum(line.budget.accounts, 0.0), before.now["splice"]
    line.now["ceiling"] = before.now["ceiling"]
    _carry_totals(before.ledger, line.ledger, int(before.residuals.ratios[: len(before.residuals.possible)].argmin()))
    line.record.now["hurried"], guard = 0, line.fallback
    guard.diagnosis.failed[:], guard.diagnosis.now[0], guard.runaway.now[0], guard.now["base_failed"] = 0, 0, 0, 0
    guard.probe.wanted[:], guard.probe.now[0] = 0.0, before.fallback.probe.now[0]
    guard.diagnosis.now["hushed"] = before.fallback.diagnosis.now["hushed"]


def _carry_totals(old: Ledger, new: Ledger, candidate: int) -> None:
    new.totals[:], new.pending[:] = old.totals[:, candidate, None], 0.0
