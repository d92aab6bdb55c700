"""What has been learnt of the plant, and how a checkpoint holds it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from scream._checks import Array
from scream._stateful import replaced
from scream.models.plant import Plant, sensors

MOST_CHANGES = 64  # that are remembered


@dataclass(frozen=True)
class Belief:
    plant: Plant  # that the controller is designed for
    rivals: tuple[Plant, ...] = ()  # that the data allow too
    changes: tuple[tuple[int, Plant], ...] = ()  # each plant that was taken up, and the step from which it fitted
    gains: tuple[tuple[float, float], ...] = ()  # for each input, an interval for its effect over the declared one
    suspected: int = 0  # the step at which a probe was asked for, or 0
    base_suspect: bool = False  # whether the best fit says that the base would not hold the plant
    discredited: bool = False  # whether the last review found a gross misfit, and no plant to take its place
    tolerated: float = 0.0  # the misfit in each row that a probe has shown to be no fault of the plant's
    misfit: float = 0.0  # the harmless misfit that raised the suspicion. It is tolerated if the probe ends it

    @property
    def since(self) -> int:
        return self.changes[-1][0] if self.changes else 0

    def taking(self, plant: Plant, rivals: Sequence[Plant], since: int) -> "Belief":
        earlier = self.changes if since > self.since else self.changes[:-1]
        changes = (*earlier, (max(since, self.since), plant))[-MOST_CHANGES:]
        return replace(
            self, plant=plant, rivals=tuple(rivals), base_suspect=False, discredited=False, misfit=0.0, changes=changes
        )


def stored(belief: Belief) -> dict[str, Array]:
    plants = [plant for _, plant in belief.changes] + list(belief.rivals)
    return {
        **{
            f"learnt/{name}": np.array([getattr(plant, name) for plant in plants], float)
            for name in ("A", "B", "E", "delay")
        },
        "learnt/steps": np.array([step for step, _ in belief.changes], float),
        "learnt/gains": np.array(belief.gains, float),
        "learnt/suspicion": np.array(
            [belief.suspected, belief.base_suspect, belief.discredited, belief.tolerated, belief.misfit]
        ),
    }


def restored(declared: Plant, arrays: Mapping[str, Array]) -> Belief:
    if "learnt/steps" not in arrays:
        return Belief(declared)
    names = declared.disturbances if declared.known else None
    parts = zip(*(arrays[f"learnt/{name}"] for name in ("A", "B", "E", "delay")), strict=True)
    plants = [
        replaced(declared, A=A, B=B, E=E, delay=int(delay), disturbances=names, known=True) for A, B, E, delay in parts
    ]
    changes = tuple(zip(map(int, arrays["learnt/steps"]), plants, strict=False))
    gains, (suspected, *rest) = tuple(map(tuple, arrays["learnt/gains"].tolist())), arrays["learnt/suspicion"].tolist()
    plant, rivals = changes[-1][1] if changes else declared, tuple(plants[len(changes) :])
    return Belief(plant, rivals, changes, gains, int(suspected), bool(rest[0]), bool(rest[1]), *rest[2:])


def relative_gains(A: Array, B: Array, other: Plant, steps: int) -> Array:
    """Each input's step response over that in `other`, by least squares over so many steps. Delays aside."""
    pair, responses, C = np.array([A, other.A]), np.array([B, other.B]), sensors(other)
    first, overlap, energy = responses, np.zeros(B.shape[1]), np.full(B.shape[1], 1e-300)
    for _ in range(steps):
        ours, theirs = C @ responses
        overlap, energy = overlap + (ours * theirs).sum(axis=0), energy + (theirs * theirs).sum(axis=0)
        responses = pair @ responses + first
    return np.asarray(overlap / energy)
