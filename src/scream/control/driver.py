"""Whether the actions that are reported as applied come from our commands, or from another driver.

A relay, a dead band or a coarse converter applies something else too, but it only ever moves toward the command. An
operator or another controller moves away from it, or rests for far longer than the actuator ever has.
"""

from scream._checks import Array
from scream._compile import kernel
from scream._state import Scalars, scalars
from scream.models.limits import Actuator

ANOTHER_DRIVES = 200  # steps, after a move away from the command
PATIENCE = (40, 2)  # an actuator may rest for this many steps, plus this many times its longest rest so far


def driver() -> Scalars:
    """`ignored` is above 0 while another drives."""
    return scalars(ignored=0, resting=0, longest=0)


@kernel
def watch(state: Scalars, limits: Actuator, before: Array, command: Array, applied: Array) -> None:
    """`before` is the action before those, less the operating point. `applied` is empty if the command was."""
    now, obeyed, moved, away = state[0], True, False, False
    for k in range(len(applied)):
        last = limits.rest[k] + before[k]
        move = 0.0 if applied[k] - limits.rest[k] == before[k] else applied[k] - last
        obeyed &= applied[k] == command[k]
        moved |= move != 0.0
        if move != 0.0 and applied[k] != command[k] and limits.lowest[k] < command[k] < limits.highest[k]:
            away |= move * (command[k] - last) <= 0.0
    if obeyed:
        now["ignored"] = now["resting"] = 0
    elif moved:
        now["longest"], now["resting"] = now["longest"] if away else max(now["longest"], now["resting"]), 0
        now["ignored"] = ANOTHER_DRIVES if away else max(now["ignored"] - 1, 0)
    else:
        now["resting"] += 1
        now["ignored"] = max(now["ignored"] - 1, now["resting"] > PATIENCE[0] + PATIENCE[1] * now["longest"])
