"""A true plant that changes during a run. Controllers are not told."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from scream import _checks
from scream.models.plant import Plant, check_plant

PlantInTime: TypeAlias = Plant | Sequence[Plant] | Callable[[int], Plant]


class VaryingPlant(Plant):
    """`plants[i]` moves the state from step `starts[i]` on. Call it with t for the plant of that step.

    Its own matrices, sizes and names are those of step 0. It is known up to step `end`, or for ever.
    """

    def __init__(self, plants: Sequence[Plant], starts: Sequence[int], end: int | None = None) -> None:
        _checks.affordable("the changing plant", len(plants) * plants[0].A.size, "Let it change less often")
        for plant, start in zip(plants, starts, strict=True):
            check_alike(plants[0], plant, start)
        vars(self).update(vars(plants[0]))
        self.plants, self.starts, self.end = tuple(plants), np.array(starts, np.int64), end

    def __call__(self, t: int) -> Plant:
        return self.plants[int(np.searchsorted(self.starts, t, "right")) - 1]

    def _options(self) -> dict[str, Any]:
        return {"plants": self.plants, "starts": self.starts, "end": self.end}

    def __repr__(self) -> str:
        return f"{self.plants[0]!r}, which changes from step {self.starts[1]:,} on"


def in_time(name: str, plant: PlantInTime, steps: int) -> Plant:
    """A plant as it is; or a function of t, or one plant for each step, as one object."""
    if isinstance(plant, Plant):
        return plant
    if isinstance(plant, Sequence) and len(plant) != steps:
        raise ValueError(f"{name} has {len(plant):,} entries; expected a Plant, or one for each of the {steps:,} steps")
    if not (callable(plant) or isinstance(plant, Sequence)):
        check_plant(plant)
    return gathered(map(plant, range(steps)) if callable(plant) else plant)


def gathered(each_step: Iterable[Plant]) -> Plant:
    """If none of them differs from the first, that one."""
    plants: list[Plant] = []
    starts = []
    for t, plant in enumerate(each_step):
        check_plant(plant)
        if not (plants and is_same(plants[-1], plant)):
            plants.append(plant)
            starts.append(t)
    return VaryingPlant(plants, starts, t + 1) if len(plants) > 1 else plants[0]


def stages(plant: Plant, steps: int) -> tuple[tuple[Plant, ...], NDArray[np.int64]]:
    """The distinct plants, and which of them each step has."""
    if not isinstance(plant, VaryingPlant):
        return (plant,), np.zeros(steps, np.int64)
    if plant.end is not None and steps > plant.end:
        raise ValueError(f"the changing plant is known for {plant.end:,} steps, not {steps:,}; give its function again")
    return plant.plants, np.searchsorted(plant.starts, np.arange(steps), "right").astype(np.int64) - 1


def each_changed(plant: Plant, change: Callable[[Plant], Plant]) -> Plant:
    """`change(plant)`, at every step."""
    if not isinstance(plant, VaryingPlant):
        return change(plant)
    return VaryingPlant([change(each) for each in plant.plants], plant.starts.tolist(), plant.end)


def felt(plant: Plant, d: _checks.Array) -> _checks.Array:
    """w = E d, with the E of each step."""
    plants, at = stages(plant, len(d))
    edges = np.searchsorted(at, np.arange(1, len(plants)))
    return np.vstack([rows @ each.E.T for each, rows in zip(plants, np.split(d, edges), strict=True)])


def is_same(plant: Plant, other: Plant) -> bool:
    parts = ("A", "B", "E", "C", "delay", "x_op", "u_op", "y_op")
    varies = isinstance(plant, VaryingPlant) or isinstance(other, VaryingPlant)
    return plant is other or (not varies and all(np.array_equal(getattr(plant, k), getattr(other, k)) for k in parts))


def check_alike(first: Plant, plant: Plant, t: int) -> None:
    check_plant(plant)
    same = (plant.B.shape, plant.E.shape, plant.C is None) == (first.B.shape, first.E.shape, first.C is None)
    if not (same and all(np.array_equal(getattr(plant, k), getattr(first, k)) for k in ("x_op", "u_op", "y_op"))):
        raise ValueError(
            f"every plant must have the sizes and the operating point of {first!r}; at step {t:,} it is {plant!r}"
        )
