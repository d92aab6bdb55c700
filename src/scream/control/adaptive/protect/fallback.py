"""When the base drives alone, and when the plant is probed: for the diagnosis, a runaway or a review."""

from typing import NamedTuple

from scream._compile import kernel
from scream._linalg import flushed
from scream._state import Scalars, scalars
from scream.control.adaptive.protect.diagnosis import Diagnosis, diagnose, diagnosis
from scream.control.adaptive.protect.ledger import Ledger
from scream.control.adaptive.protect.probe import Probe, draw, is_saturated, probe
from scream.control.adaptive.protect.residuals import BETTER, ResidualTest, readmit
from scream.control.adaptive.protect.runaway import FADED, LINGERING, STEEPEST, Runaway, runaway, watch
from scream.control.loop import Loop
from scream.models.model import Model

SURGE, CALMING = 4.0, 0.02  # times our usual cost; and how fast that follows the real one, in a window


class Fallback(NamedTuple):
    """A review sets `asked` (steps of probing), `base_suspect` and `discredited`, and reads the three after those."""

    probe: Probe
    diagnosis: Diagnosis
    runaway: Runaway
    now: Scalars
    unknown: int  # whether there is no model yet


def fallback(model: Model, lag: float, probing: float) -> Fallback:
    flags = dict.fromkeys(("asked", "base_suspect", "discredited", "alarmed", "hinted", "base_failed", "alone"), 0)
    now = scalars(**flags, usual=0.0, cost=0.0, rises=0.0)
    parts = probe(model, lag, probing), diagnosis(len(model.K)), runaway(model)
    return Fallback(*parts, now, int(not model.plant.known))


@kernel
def reconsider(guard: Fallback, test: ResidualTest, page: Ledger, loop: Loop, spliced: bool) -> bool:
    """Whether the base is to drive alone. Sets the probe, too."""
    now, faults, growth, paid = guard.now[0], guard.diagnosis.now[0], guard.runaway.now[0], page.now[0]["recent"]
    if guard.unknown:  # with no model to size it by, the probe pauses now and then, for the cost to be seen without it
        pausing = loop.now[0]["steps"] % int(8.0 * page.window) < 2.0 * page.window
        now["usual"], faults["down"] = paid if pausing else now["usual"], 1
        draw(guard.probe, loop, min(paid, now["usual"]) / page.window, not pausing)
        return True
    now["discredited"] &= not faults["down"]  # a failed actuator explains the misfit
    discredited = now["discredited"] != 0 or growth["ours"] != 0
    watch(guard.runaway, page, loop, discredited)
    if growth["rises"] >= STEEPEST or discredited:
        readmit(test, discredited)
    unsettled = loop.now[0]["steps"] < 4.0 * page.window or spliced or loop.override[0]["active"] > 0
    surged = paid > SURGE * now["usual"] and not unsettled
    if guard.probe.applied[0] == 0.0 or paid < now["usual"]:  # a probe that is sized by its own cost could run away
        now["usual"] = flushed(now["usual"] + (paid - now["usual"]) * (1.0 if unsettled else CALMING) / page.window)
    if diagnose(guard.diagnosis, test, page, surged, unsettled):
        now["usual"] = max(now["usual"], paid)
    now["asked"], now["alarmed"] = max(now["asked"] - 1, 0), surged or growth["stopped"] == 1
    now["hinted"] = faults["down"] or faults["sound"] < BETTER or growth["stopped"] > 0
    asked = now["asked"] > 0 and not spliced and not 0 < growth["stopped"] < FADED * page.window
    quiet = min(min(paid, page.now[0]["latest"]), SURGE * now["usual"])  # a transient that is over pays for no probe
    level = faults["level"] if faults["testing"] > 0 else quiet
    draw(guard.probe, loop, level / page.window, faults["testing"] > 0 or faults["down"] != 0 or asked)
    alone = bool(faults["down"] or faults["withdrawn"] or growth["stopped"] or (asked and now["base_suspect"]))
    _watch_base(guard, page, loop, alone, surged or now["base_suspect"] != 0)
    return alone


@kernel
def _watch_base(guard: Fallback, page: Ledger, loop: Loop, alone: bool, troubled: bool) -> None:
    """The base has failed if it has driven alone, and the cost has not faded while the swings grow or it saturates."""
    now, paid, rises = guard.now[0], page.now[0]["recent"], guard.runaway.now[0]["rises"]
    now["alone"] = now["alone"] + 1 if alone else 0
    if now["alone"] == int(LINGERING * page.window):
        now["cost"], now["rises"] = paid, rises
    now["rises"] = min(now["rises"], rises)
    losing = rises - now["rises"] > STEEPEST or is_saturated(loop)
    if now["alone"] > 2.0 * page.window and troubled and losing and paid > BETTER * now["cost"]:
        now["base_failed"] = loop.now[0]["steps"]
