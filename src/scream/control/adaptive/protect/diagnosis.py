"""Active diagnosis of the actuators.

A dead input and a load that is being cancelled leave the same record. So what is seen in passing only starts a test, in
which a probe settles it.
"""

import math
from typing import NamedTuple

import numpy as np

from scream._compile import kernel
from scream._state import Indices, Scalars, scalars
from scream.control.adaptive.protect.ledger import Ledger
from scream.control.adaptive.protect.residuals import BETTER, FORGETTING, REFUTED, ResidualTest, is_hearing, mirrors
from scream.control.screening import REPEAT_AFTER

VERDICT = round(1 / (1 - FORGETTING))  # steps of probing, after which the misfits are those of the probe
RISING = 1.5  # a test's probe starts from our own cost, and grows so in each step, up to the base's
FAILED = 0.25  # of the model's misfit
SOUND, DEAD, REVERSED = range(3)


class Diagnosis(NamedTuple):
    """In `now`, `testing` counts a test's steps, and `probed` those whose probe was heard. `down` is for any input."""

    failed: Indices  # for each input: SOUND, DEAD or REVERSED
    now: Scalars


def diagnosis(inputs: int) -> Diagnosis:
    now = scalars(testing=0, probed=0, withdrawn=0, down=0, news=0, hushed=0, sound=1.0, level=0.0, ceiling=0.0)
    return Diagnosis(np.zeros(inputs, np.int64), now)


@kernel
def diagnose(faults: Diagnosis, test: ResidualTest, page: Ledger, surged: bool, unsettled: bool) -> bool:
    """Returns whether a test has just begun."""
    now, failing, paid = faults.now[0], math.inf, page.now[0]["recent"]
    now["sound"] = test.ratios[-1]  # the best misfit of a plant whose actuators work
    for j in range(len(test.possible)):
        now["sound"] = min(now["sound"], test.ratios[j])
    for j in range(len(test.possible), len(test.ratios) - 1):
        failing = min(failing, test.ratios[j])
    likely = failing < min(FAILED, now["sound"])
    suspect = (surged and (likely or mirrors(test))) or (likely and now["probed"] >= VERDICT and not now["down"])
    begun = now["testing"] == 0 and suspect and is_hearing(test)
    if begun:
        now["testing"], now["probed"], now["level"], now["ceiling"] = 1, 0, paid, max(paid, page.now[0]["plain"])
    # In a direction that holds no disturbance, the data need no help.
    conclusive = REFUTED * test.now[0]["parity"] < 1.0
    _judge(faults, test, conclusive or (now["withdrawn"] != 0 and now["probed"] >= VERDICT))
    if now["testing"] > 0:
        over = now["sound"] < BETTER * failing or (now["probed"] >= VERDICT and not likely)
        now["testing"] = 0 if over or now["down"] or unsettled or now["testing"] > 4 * VERDICT else now["testing"] + 1
    if now["testing"] > 0 and likely and not now["withdrawn"]:  # offsets can hide a load; the base cannot
        now["withdrawn"], now["probed"] = 1, 0
    now["withdrawn"] &= now["testing"] > 0
    now["level"] = min(RISING * now["level"], now["ceiling"])
    return bool(begun)


@kernel
def _judge(faults: Diagnosis, test: ResidualTest, settled: bool) -> None:
    """An actuator that has failed is sound again once the model, or a plant like it, fits clearly better."""
    now, first = faults.now[0], len(test.possible)
    each = (len(test.ratios) - first) // 2
    now["news"] = now["down"] = 0
    for k in range(len(faults.failed)):
        dead, turned = test.ratios[first + min(k, each - 1)], test.ratios[first + each + min(k, each - 1)]
        if now["sound"] < BETTER * min(dead, turned):
            faults.failed[k] = SOUND
        elif settled and min(dead, turned) < min(FAILED, now["sound"]):
            now["news"] |= faults.failed[k] == SOUND and now["hushed"] == 0
            faults.failed[k] = DEAD if dead < turned else REVERSED
        now["down"] |= faults.failed[k] != SOUND
    now["hushed"] = REPEAT_AFTER if now["down"] else max(now["hushed"] - 1, 0)


@kernel
def count(faults: Diagnosis, test: ResidualTest, felt: bool) -> None:
    """A step counts if its probe was `felt` by the plant, and the residual test hears the answer."""
    now = faults.now[0]
    now["probed"] = min(now["probed"] + is_hearing(test), 2 * VERDICT) if felt else max(now["probed"] - 1, 0)
