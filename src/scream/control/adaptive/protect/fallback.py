"""When to leave the base alone, and when to probe.

In closed loop an error of the model can pass for a disturbance. So what is seen in passing only raises a suspicion,
and a probe, which no disturbance can foresee, settles it. The base drives alone while an actuator seems to have failed,
and after the disturbance has kept growing, which is all that shows of a plant like none in the set.
"""

import math
from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import flushed
from scream._state import Constant, Indices, Scalars, scalars
from scream.control.adaptive.predict.levels import PEAK_DECAY
from scream.control.adaptive.protect.ledger import Ledger
from scream.control.adaptive.protect.residuals import (
    BETTER,
    FORGETTING,
    REFUTED,
    ResidualTest,
    is_hearing,
    mirrors,
    readmit,
)
from scream.control.loop import Loop
from scream.control.screening import REPEAT_AFTER
from scream.models.model import Model

VERDICT = round(1 / (1 - FORGETTING))  # steps of probing, after which the misfits are those of the probe
RISING = 1.5  # a trial's probe starts from our own cost, and grows so in each step, up to the base's
FAILED = 0.25  # of the model's misfit
SURGE, CALMING = 4.0, 0.02  # times our usual cost; and how fast that follows the real one, in a window
GROWTH, RISES = 1.5, 6  # a runaway's energy grows so much so many times over, with no such fall between
RELAPSE = 2  # the same, once a runaway has proved to be ours
STEEPEST = 1.5  # the most rises that one window counts for, since the onset of a burst is as steep
ECHO, HEARING = 0.5, 10.0  # windows after a runaway is stopped: growth between the two is not our doing
PATIENCE = 20.0  # the base drives until it has paid this many times the harm, so that trying again is cheap
SOUND, DEAD, REVERSED = range(3)


class Fallback(NamedTuple):
    loudness: Constant  # the energy of a unit of each innovation
    sizes: Constant  # of each input's probe, for a unit of cost in a step
    means: Array  # of the innovations: a loop that rings itself up swings, so a ramp is no sign of it
    probe: Array  # this step's
    felt: Array  # the same, as far as it was applied
    failed: Indices  # for each input: SOUND, DEAD or REVERSED
    growth: Scalars
    now: Scalars
    hold: int  # steps, for which a sign is kept
    unknown: int  # whether there is no model yet


def fallback(model: Model, lag: float, share: float) -> Fallback:
    """A probe adds `share` to the cost."""
    (n, m), p = model.plant.B.shape, len(model.plant.y_op)
    counts = dict.fromkeys(
        (
            "trial",
            "felt",
            "alarmed",
            "hinted",
            "withdrawn",
            "on_trial",
            "alone",
            "base_failed",
            "asked",
            "runaway",
            "down",
            "news",
            "hushed",
            "seed",
        ),
        0,
    )
    return Fallback(
        loudness=model.scales**2 @ model.G[:n] ** 2,
        sizes=np.sqrt(share / (m * np.diag(model.curvature))),
        means=np.zeros(p),
        probe=np.zeros(m),
        felt=np.zeros(m),
        failed=np.zeros(m, np.int64),
        growth=scalars(peak=0.0, level=0.0, clock=0.0, rises=0.0, before=0.0, harm=0.0, ours=0),
        now=scalars(**counts, usual=0.0, level=0.0, ceiling=0.0, handed=0.0, risen=0.0),
        unknown=int(not model.plant.known),
        hold=int(min(max(lag / 3, 1), 8)),
    )


@kernel
def reconsider(guard: Fallback, test: ResidualTest, page: Ledger, loop: Loop, spliced: bool) -> bool:
    """Whether the base is to drive alone. Sets the probe, too."""
    now, paid = guard.now[0], page.now[0]["recent"]
    if guard.unknown:  # with no model to size it by, the probe pauses now and then, for the cost to be seen without it
        pausing = loop.now[0]["steps"] % int(8.0 * page.window) < 2.0 * page.window
        now["usual"] = paid if pausing else now["usual"]
        now["level"], now["down"] = min(paid, now["usual"]), 1
        _draw(guard, loop, page, not pausing)
        return True
    _watch_growth(guard, page, loop)
    if guard.growth[0]["rises"] >= STEEPEST:
        readmit(test)
    starting = loop.now[0]["steps"] < 4.0 * page.window or spliced or loop.override[0]["active"] > 0
    surged = paid > SURGE * now["usual"] and not starting
    if guard.felt[0] == 0.0 or paid < now["usual"]:  # a probe that is sized by its own cost could run away
        now["usual"] = flushed(now["usual"] + (paid - now["usual"]) * (1.0 if starting else CALMING) / page.window)
    failing, sound = math.inf, test.ratios[-1]
    for j in range(len(test.possible)):
        sound = min(sound, test.ratios[j])
    for j in range(len(test.possible), len(test.ratios) - 1):
        failing = min(failing, test.ratios[j])
    damning = failing < min(FAILED, sound)
    suspect = (surged and (damning or mirrors(test))) or (damning and now["felt"] >= VERDICT and not now["down"])
    if now["trial"] == 0 and suspect and is_hearing(test):
        now["trial"], now["felt"], now["usual"], now["level"] = 1, 0, max(now["usual"], paid), paid
        now["ceiling"] = max(paid, page.now[0]["plain"])
    # In a direction that holds no disturbance, the data need no help.
    conclusive = REFUTED * test.now[0]["parity"] < 1.0
    down = _judge_actuators(guard, test, sound, conclusive or (now["withdrawn"] != 0 and now["felt"] >= VERDICT))
    if now["trial"] > 0:
        over = sound < BETTER * failing or (now["felt"] >= VERDICT and not damning)
        now["trial"] = 0 if over or down or starting or now["trial"] > 4 * VERDICT else now["trial"] + 1
    if now["trial"] > 0 and damning and not now["withdrawn"]:  # offsets can hide a load; the base cannot
        now["withdrawn"], now["felt"] = 1, 0
    now["withdrawn"] &= now["trial"] > 0
    quiet = min(min(paid, page.now[0]["latest"]), SURGE * now["usual"])  # a transient that is over pays for no probe
    now["level"] = min(RISING * now["level"], now["ceiling"]) if now["trial"] > 0 else quiet
    now["asked"], now["down"] = max(now["asked"] - 1, 0), down
    now["alarmed"], now["hinted"] = (
        surged or now["runaway"] == 1,
        down or sound < BETTER or now["runaway"] > 0,
    )
    asked = now["asked"] > 0 and not spliced and not 0 < now["runaway"] < HEARING * page.window
    _draw(guard, loop, page, now["trial"] > 0 or down or asked)
    alone = bool(down or now["runaway"] or now["withdrawn"] or (asked and now["on_trial"]))
    now["alone"] = now["alone"] + 1 if alone else 0
    if now["alone"] == int(ECHO * page.window):
        now["handed"], now["risen"] = paid, guard.growth[0]["rises"]
    now["risen"] = min(now["risen"], guard.growth[0]["rises"])
    losing = guard.growth[0]["rises"] - now["risen"] > STEEPEST  # more than the onset of a load can show
    for k in range(len(guard.probe)):
        losing |= not loop.actuator.lowest[k] < loop.action[k] < loop.actuator.highest[k]
    if now["alone"] > 2.0 * page.window and (surged or now["on_trial"]) and losing and paid > BETTER * now["handed"]:
        now["base_failed"] = loop.now[0]["steps"]  # it has driven alone, and the trouble has not faded
    return alone


@kernel
def note_probe(guard: Fallback, test: ResidualTest, loop: Loop, share: float) -> None:
    """A probe counts only if it reaches the plant, and the test hears the answer."""
    felt = guard.probe[0] != 0.0 and share > FAILED and not loop.override[0]["active"]
    for k in range(len(guard.probe)):
        felt &= abs(loop.shortfall[k]) < abs(guard.probe[k])
        felt &= loop.actuator.lowest[k] < loop.action[k] < loop.actuator.highest[k]
    now = guard.now[0]
    for k in range(len(guard.probe)):
        guard.felt[k] = share * guard.probe[k] if felt else 0.0
    now["felt"] = min(now["felt"] + is_hearing(test), 2 * VERDICT) if felt else max(now["felt"] - 1, 0)


@kernel
def _judge_actuators(guard: Fallback, test: ResidualTest, sound: float, settled: bool) -> bool:
    """Whether one has failed. One that has is sound again once the model, or a plant like it, fits clearly better."""
    now, first, down = guard.now[0], len(test.possible), False
    each = (len(test.ratios) - first) // 2
    now["news"] = 0
    for k in range(len(guard.failed)):
        dead, turned = test.ratios[first + min(k, each - 1)], test.ratios[first + each + min(k, each - 1)]
        if sound < BETTER * min(dead, turned):
            guard.failed[k] = SOUND
        elif settled and min(dead, turned) < min(FAILED, sound):
            now["news"] |= guard.failed[k] == SOUND and now["hushed"] == 0
            guard.failed[k] = DEAD if dead < turned else REVERSED
        down |= guard.failed[k] != SOUND
    now["hushed"] = REPEAT_AFTER if down else max(now["hushed"] - 1, 0)
    return down


@kernel
def _draw(guard: Fallback, loop: Loop, page: Ledger, probing: bool) -> None:
    now, sensed = guard.now[0], loop.sensing.now[0]
    for k in range(len(guard.probe)):
        if not probing or sensed["faulty"] or sensed["doubting"]:
            guard.probe[k] = 0.0
        elif guard.probe[k] == 0.0 or loop.now[0]["steps"] % guard.hold == 0:
            now["seed"] = (1103515245 * now["seed"] + 12345) & 0x7FFFFFFF
            size = guard.sizes[k] * math.sqrt(now["level"] / page.window)
            guard.probe[k] = size if now["seed"] & 0x40000000 else -size


@kernel
def _watch_growth(guard: Fallback, page: Ledger, loop: Loop) -> None:
    """Growth may be a runaway or a real load, and only stopping tells which: ours then fades.

    Whoever's it is, it has done no harm while we pay less than the base did before it began.
    """
    now, watch, paid, energy = guard.now[0], guard.growth[0], page.now[0]["recent"], 0.0
    for i in range(len(guard.means)):
        guard.means[i] = flushed(guard.means[i] + (loop.sensing.innovation[i] - guard.means[i]) / page.window)
        energy += guard.loudness[i] * (loop.sensing.innovation[i] - guard.means[i]) ** 2
    renewed, watch["peak"] = energy > PEAK_DECAY * watch["peak"], flushed(max(PEAK_DECAY * watch["peak"], energy))
    watch["clock"] += 1.0
    if watch["clock"] >= page.window:
        watch["clock"] = 0.0
        if watch["peak"] > GROWTH * watch["level"]:
            if watch["level"] > 0.0:
                watch["rises"] += min(math.log(watch["peak"] / watch["level"]) / math.log(GROWTH), STEEPEST)
            watch["level"] = watch["peak"]
        elif GROWTH * watch["peak"] < watch["level"]:
            watch["rises"], watch["level"] = 0.0, watch["peak"]
    if watch["rises"] == 0.0:
        watch["before"] = flushed(max(PEAK_DECAY * watch["before"], page.now[0]["plain"]))
    if now["runaway"]:
        now["runaway"], watch["harm"] = now["runaway"] + 1, max(watch["harm"], paid)  # it peaks after it is stopped
        if renewed and ECHO < now["runaway"] / page.window < HEARING:
            now["runaway"] = watch["ours"] = 0
        elif now["runaway"] * paid >= PATIENCE * page.window * watch["harm"]:
            now["runaway"], watch["ours"], watch["rises"] = 0, 1, 0.0
            watch["peak"] = energy  # or the next would have to pass this one's peak to be seen
    elif watch["rises"] >= (RELAPSE if watch["ours"] else RISES) and paid > watch["before"]:
        now["runaway"], watch["rises"], watch["harm"] = 1, 0.0, max(paid, watch["ours"] * watch["harm"])
