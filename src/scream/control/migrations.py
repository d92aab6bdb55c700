"""Upgrades the stored state of the loop, which every controller has, from each earlier revision."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from scream._sparse import dense
from scream._state import leaves
from scream._stateful import Snapshot
from scream.control.loop import REVISION, Loop
from scream.control.preview import REFERENCE
from scream.control.sensing import MISSING, PRESENT

_KEPT = ("K", "reference", "feedforward", "forecast", "offset", "action", "bump")
_COUNTERS = ("now/steps", "now/handover", "now/handover_left")


def upgraded(stored: Snapshot, new: Loop) -> Snapshot:
    """With the arrays of an earlier loop under today's names. `new` was made from the same options."""
    if (revision := stored.revisions["loop"]) == REVISION:
        return stored
    old = {_renamed(name): part for name, part in stored.arrays.items() if name.startswith("loop/")}
    old = _from_1(old, new) if revision == 1 else old
    arrays = {name: part.copy() for name, part in leaves(new, "constant", "persistent")}
    arrays |= {name: old[name] for name in ("K", *dict(leaves(new, "persistent"))) if name in old}
    arrays["sensing/gaps"] = np.where(old["sensing/gaps"] == MISSING, MISSING, PRESENT)
    arrays["sensing/readings"] = dense(new.sensing.C, len(old["sensing/point"])) @ old["sensing/point"]
    arrays["sensing/now/begun"][:] = (arrays["sensing/gaps"] == PRESENT).any()
    arrays["sensing/screen/sensors/doubted"] = 0 * arrays["sensing/screen/sensors/doubted"]
    return stored._replace(arrays=stored.arrays | {f"loop/{name}": part for name, part in (old | arrays).items()})


def _renamed(name: str) -> str:
    return name.removeprefix("loop/").replace("outlook/", "preview/").replace("probes/", "queries/")


def _from_1(old: Mapping[str, Any], new: Loop) -> dict[str, Any]:
    """In the layout of revision 2."""
    arrays = {name: old[name] for name in (*_KEPT, *_COUNTERS)}
    arrays |= {f"sensing/{name}": old[name] for name in ("innovation", "expected", "w", "d")}
    if old["queries/points"].shape == new.queries.points.shape:
        arrays["queries/points"] = old["queries/points"]
    target = old["C"] @ old["reference"] if old["C"].size else old["reference"]
    arrays |= {"targets": np.tile(target, 2), "preview/ahead": new.preview.ahead.copy()}
    arrays["preview/ahead"][slice(*new.preview.firsts[REFERENCE : REFERENCE + 2])] = target[:, None]
    arrays["preview/known"] = (np.arange(len(new.preview.known)) == REFERENCE).astype(np.int64)
    arrays["sensing/point"] = np.append(old["state"], np.zeros(len(new.action)))
    arrays["sensing/gaps"] = np.full(len(target), MISSING if old["now/blind"][0] else PRESENT)
    return arrays


def take_what_fits(state: Any, stored: Mapping[str, Any], prefix: str) -> None:
    """Restores each persistent array that has kept its name and its shape. The constants stay as they are."""
    for name, part in leaves(state, "persistent"):
        found = stored.get(prefix + name)
        if found is not None and (found.shape, found.dtype) == (part.shape, part.dtype):
            if np.isnan(found).any():
                raise ValueError(f"{prefix}{name} holds NaN")
            part[...] = found
