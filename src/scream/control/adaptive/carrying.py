"""Carries what was learnt into stages that were made anew: after an update, or from an earlier checkpoint."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from scream._checks import Array
from scream._compile import bind
from scream._sparse import dense
from scream._state import leaves
from scream._stateful import kernel_of, state_of
from scream.control.adaptive.predict.lattices import refold
from scream.control.adaptive.review.record import PERIOD
from scream.control.adaptive.stages import Stages
from scream.control.controller import Controller
from scream.control.migrations import take_what_fits

REVISION = 3  # of the controllers that hold the pool


def hand_down(old: Stages, new: Stages, steps: int, *, new_plant: bool) -> None:
    """`new` has every array of `old` whose shape stayed. This mends the rest."""
    if not np.array_equal(new.pool.forecasts.lattices.response, old.pool.forecasts.lattices.response):
        for bank in (new.pool.forecasts.lattices, new.motion.forecasts.lattices):
            bind(refold, bank)()
    new.planner.solver.now["size"], new.now["ceiling"] = 0, old.now["ceiling"] if new.audited else 1.0
    if new.budget.effects.shape != old.budget.effects.shape or new.base.signals.shape != old.base.signals.shape:
        _reopen(new, old.budget.slacks.min(), old.ledger.totals[:, 0], old.base.signals[0], old.base.asked[0])
    if new.residuals.seen.shape != old.residuals.seen.shape:
        new.residuals.now["clean"] = 0
    if new_plant or new.record.signals.shape != old.record.signals.shape:
        restart_record(new, steps)


def restart_record(line: Stages, steps: int) -> None:
    line.record.now[0], line.record.now["patience"] = 0, PERIOD
    line.record.now["first"], line.record.now["reviewed"], line.record.now["due"] = steps, steps, steps + 2 * PERIOD


def from_revision_2(line: Stages, stored: Mapping[str, Any]) -> None:
    """It had this pool. With a user's base its candidates were laid out otherwise, and start from the least slack."""
    old = {name.removeprefix("policy/"): part for name, part in stored.items()}
    for bank in ("pool/forecasts/", "motion/forecasts/"):
        old[bank + "variances"], old[bank + "jumps/spread"] = old[bank + "levels"], old[bank + "jumps/doubt"]
    take_what_fits(line, old, "")
    trust, spread = line.offset_trust.now, old["offset_trust/now/gap_gap"]  # its ring held other terms
    trust["heard"], trust["spread"], trust["weight"] = 0, spread, old["offset_trust/now/preview"]
    trust["agreement"] = spread * trust["weight"]
    line.pool.peaks[:], line.planner.solver.now["size"] = abs(line.pool.history).max(axis=0), 0
    line.ledger.now["plain"] = old["ledger/recent"][0]
    line.fallback.now["usual"] = old["ledger/now/recent"]  # or any cost would be a surge, and start a probe
    totals = np.array([old["ledger/totals"][0], *old["ledger/now/total"].repeat(2)])
    if old["base/signals"].size or old["budget/effects"].shape != line.budget.effects.shape:
        _reopen(line, old["budget/slacks"].min(), totals, old["base/signals"], old["base/asked"])
    else:  # an account holds the slack, and also what is reserved for the effect: about the recent cost
        line.budget.accounts[:], line.ledger.totals[:] = line.budget.slacks + old["ledger/recent"], totals[:, None]
        line.budget.costs[:] = line.budget.plain_costs


def _reopen(line: Stages, slack: float, totals: Array, signals: Array, asked: Array) -> None:
    """Starts every candidate from here, with the base's shadows where the real loop is."""
    book = line.budget
    book.slacks[:] = book.accounts[:] = slack
    for part in (book.effects, book.slopes, book.marginals, book.costs, book.plain_costs, line.ledger.drift):
        part[:] = 0.0
    book.plain_actions[:], line.ledger.totals[:], line.base.asked[:] = book.reference_action, totals[:, None], asked
    if signals.shape == line.base.signals.shape[1:]:
        line.base.signals[:] = signals


def history(line: Stages, steps: int) -> Array:
    """The last disturbances, oldest first."""
    return np.roll(line.pool.history, -steps, axis=0)[-max(steps, 1) :]


def relearn(controller: Controller, disturbances: Array) -> None:
    """Learns from stored disturbances on the model, with the reference held, and leaves the loop where it was."""
    (frame, line), step = state_of(controller), kernel_of(controller)
    sensing, screen = frame.sensing, frame.sensing.screen
    kept = [
        (part, part.copy()) for part in (screen.lowest, screen.highest, *dict(leaves(frame, "persistent")).values())
    ]
    frame.now["steps"], frame.now["resumed"], screen.lowest[:], screen.highest[:] = 0, 0, -np.inf, np.inf
    seeing = dense(sensing.C, len(frame.B)) @ dense(sensing.dynamics, len(sensing.point))
    for innovation in disturbances @ line.pool.from_channels.T:
        step(
            sensing.y_op
            + seeing @ np.append(sensing.point[: len(frame.B)], frame.action - frame.actuator.rest)
            + innovation
        )
    for part, saved in kept:
        part[...] = saved
    for ring in (line.pool.history, line.pool.correctors.features):  # they are indexed by the step
        ring[...] = np.roll(ring, controller.steps - len(disturbances), axis=0)
    line.budget.reference_action[:], line.residuals.now["clean"] = frame.action, 0
    restart_record(line, controller.steps)
