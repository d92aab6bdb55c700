"""Upgrades the stored state of the loop, which every controller has, from each earlier revision."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from scream._state import leaves
from scream.control.loop import Loop
from scream.control.outlook import REFERENCE
from scream.control.sensing import MISSING, PRESENT

_KEPT = ("K", "reference", "feedforward", "forecast", "offset", "action", "bump")
_COUNTERS = ("now/steps", "now/handover", "now/handover_left")


def loop_from_1(stored: Mapping[str, Any], new: Loop) -> dict[str, Any]:
    """The arrays of a revision-1 loop, under today's names. `new` was made from the same options."""
    old = {name.removeprefix("loop/"): part for name, part in stored.items() if name.startswith("loop/")}
    arrays = {name: part.copy() for name, part in leaves(new, "constant", "persistent")}
    arrays |= {name: old[name] for name in (*_KEPT, *_COUNTERS)}
    arrays |= {f"sensing/{name}": old[name] for name in ("innovation", "expected", "w", "d")}
    if old["probes/points"].shape == new.probes.points.shape:
        arrays["probes/points"] = old["probes/points"]
    target = old["C"] @ old["reference"] if old["C"].size else old["reference"]
    arrays["targets"] = np.tile(target, 2)
    arrays["outlook/ahead"][slice(*new.outlook.firsts[REFERENCE : REFERENCE + 2])] = target[:, None]
    arrays["outlook/known"][REFERENCE] = 1
    arrays["sensing/point"] = np.append(old["state"], np.zeros(len(new.action)))
    arrays["sensing/gaps"][:] = MISSING if old["now/blind"][0] else PRESENT
    return {f"loop/{name}": part for name, part in arrays.items()}
