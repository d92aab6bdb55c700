"""Whether the actions that are reported as applied are our commands, or are overridden.

A relay, a dead band or a coarse converter applies something else too, but it only ever moves toward the command. An
operator or another controller moves away from it, or rests for far longer than the actuator ever has.
"""

from scream._checks import Array
from scream._compile import kernel
from scream._state import Scalars, scalars
from scream.models.limits import Actuator

HOLD = 200  # steps after a move away from the command: in between, another controller often moves our way by chance
ECHOED = (1e-6, 1e-3)  # of a command, and of its offset: what a trip through single precision may change
PATIENCE = (40, 2)  # an actuator may rest for this many steps, plus this many times its longest rest so far


def override() -> Scalars:
    """`active` is above 0 while an operator or another controller drives."""
    return scalars(active=0, resting=0, longest=0)


@kernel
def watch(state: Scalars, limits: Actuator, before: Array, command: Array, applied: Array) -> None:
    """`before` is the action before those, less the operating point. `applied` is empty if the command was."""
    now, obeyed, moved, away = state[0], True, False, False
    for k in range(len(applied)):
        last = limits.rest[k] + before[k]
        move = 0.0 if applied[k] - limits.rest[k] == before[k] else applied[k] - last
        obeyed &= applied[k] == command[k]
        moved |= move != 0.0
        rounded = ECHOED[0] * abs(command[k]) + ECHOED[1] * abs(command[k] - limits.rest[k])
        if move != 0.0 and abs(applied[k] - command[k]) > rounded and limits.lowest[k] < command[k] < limits.highest[k]:
            away |= move * (command[k] - last) <= 0.0
    if obeyed:
        now["active"] = now["resting"] = 0
    elif moved:
        now["longest"], now["resting"] = now["longest"] if away else max(now["longest"], now["resting"]), 0
        now["active"] = HOLD if away else max(now["active"] - 1, 0)
    else:
        now["resting"] += 1
        now["active"] = max(now["active"] - 1, now["resting"] > PATIENCE[0] + PATIENCE[1] * now["longest"])
