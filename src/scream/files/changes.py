"""A scenario's [[change]] tables: the true plant and the cost, as they change suddenly or by degrees."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from scipy.linalg import null_space, pinv

from scream import _checks
from scream._checks import Array
from scream._stateful import replaced
from scream.files.plants import MATRICES, Plants, Written
from scream.files.schema import ChangeSection
from scream.models.costs import QuadraticCost
from scream.models.plant import Plant
from scream.simulation.varying import VaryingPlant, check_alike

STAGES = 200  # of a gradual change, at most

T = TypeVar("T")


def timeline(
    first: T, changes: Sequence[tuple[ChangeSection, T]], blend: Callable[[T, T, float], T]
) -> Iterator[tuple[int, T]]:
    """What holds from each step on. A change takes `over` steps, the first of which is `at`."""
    held, free = {0: first}, 0
    for change, after in changes:
        if change.at < free:
            raise ValueError(f"at = {change.at} is before the last such change is over; expected at least {free}")
        count, free = min(change.over, STAGES), change.at + change.over
        for stage in range(1, count + 1):
            start = change.at + (stage - 1) * (change.over - 1) // max(count - 1, 1)
            held[start] = after if stage == count else blend(first, after, stage / count)
        first = after
    return iter(held.items())


def true_plant(plants: Plants, first: Written, changes: Sequence[tuple[ChangeSection, Written]]) -> Plant:
    _checks.affordable(
        "the changing plant",
        2 * plants.model.A.size * sum(min(change.over, STAGES) for change, _ in changes),
        "Lower over",
    )
    starts, written = zip(*timeline(first, changes, plants.between), strict=True)
    made = [plants.true(each) for each in written]
    widest = max(made, key=lambda plant: len(plant.A))
    held = {start: _widened(plant, widest, made[0]) for start, plant in zip(starts, made, strict=True)}
    for start, plant in held.items():
        check_alike(held[0], plant, start)
    if plants.form != MATRICES:
        stages = list(held.values())
        for i, start in enumerate(starts[1:]):
            if {written[i].form, written[i + 1].form} != {MATRICES}:
                held[start - 1] = _leading_into(stages[i], stages[i + 1])
    return VaryingPlant([held[t] for t in sorted(held)], sorted(held)) if len(held) > 1 else held[0]


def costs(
    first: QuadraticCost, changes: Sequence[tuple[ChangeSection, QuadraticCost]], steps: int
) -> tuple[QuadraticCost, ...]:
    """One for each step."""

    def blend(a: QuadraticCost, b: QuadraticCost, share: float) -> QuadraticCost:
        return replaced(a, **{name: (1 - share) * getattr(a, name) + share * getattr(b, name) for name in "QRN"})

    starts, stages = zip(*timeline(first, changes, blend), strict=True)
    return tuple(stages[i] for i in np.searchsorted(starts, np.arange(steps), "right") - 1)


def _widened(plant: Plant, widest: Plant, first: Plant) -> Plant:
    """With idle states, up to as many as any stage has."""
    spare = len(widest.A) - len(plant.A)
    parts: dict[str, Any] = {name: np.pad(getattr(plant, name), ((0, spare), (0, 0))) for name in "BE"}
    if plant.C is not None:
        parts |= {"C": np.pad(plant.C, ((0, 0), (0, spare))), "y_op": first.y_op}
    return replaced(plant, A=np.pad(plant.A, (0, spare)), **parts, x_op=widest.x_op, states=widest.states)


def _leading_into(before: Plant, after: Plant) -> Plant:
    """The last step of `before`, which leaves its state in the coordinates of `after`.

    A transfer function's states have no meaning. So the outputs are kept, and as far as can be the course that they
    would take next if the input and the load were held. An equilibrium of both plants then stays one.
    """
    assert after.C is not None
    hidden, (n, m) = null_space(after.C), after.B.shape
    if np.array_equal(before.A, after.A) or not hidden.size:
        return before
    old, new = _course(before), _course(after)
    step = np.hstack([before.A, before.B, before.E])
    gap = (old - new) @ np.vstack([step, np.eye(step.shape[1])[n:]])
    step += hidden @ pinv(new[:, :n] @ hidden, atol=1e-10 * np.linalg.norm(new[:, :n])) @ gap
    return replaced(before, A=step[:, :n], B=step[:, n : n + m], E=step[:, n + m :])


def _course(plant: Plant) -> Array:
    """From [x; u; d] to the next outputs, while u and d are held."""
    assert plant.C is not None
    n, step = len(plant.A), np.hstack([plant.A, plant.B, plant.E])
    rows = [np.pad(plant.C, ((0, 0), (0, step.shape[1] - n)))]
    for _ in range(-(-n // len(plant.C)) - 1):
        rows.append(rows[-1][:, :n] @ step + np.pad(rows[-1][:, n:], ((0, 0), (n, 0))))
    return np.vstack(rows)
