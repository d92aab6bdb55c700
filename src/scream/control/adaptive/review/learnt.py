"""What the default controller has learnt of the plant, for its user."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

from scream.control.adaptive.assembly import Blueprint
from scream.control.adaptive.review.belief import Belief
from scream.control.adaptive.review.record import Log
from scream.control.adaptive.review.tuning import best_pid
from scream.models.laws import PID
from scream.models.plant import Plant


class Change(NamedTuple):
    step: int  # from which the record fits this plant
    plant: Plant


@dataclass(frozen=True)
class Learnt:
    """The plant as the record shows it.

    Attributes:
        plant: the one that the controller is designed for: yours, until the record has refuted it. None while a
            `Plant.unknown` is still unknown. Its readings and inputs are yours; its hidden states need not be.
        possible_plants: of the plants within two standard deviations, those that the loop holds least well.
        gains: for each input, an interval of two standard deviations for its effect over the one that you declared, on
            the loop's own time scale. Empty until a fit has been called for.
        changes: the last 64 plants that were taken up, each with its `step` and its `plant`.
    """

    plant: Plant | None
    possible_plants: tuple[Plant, ...]
    gains: tuple[tuple[float, float], ...]
    changes: tuple[Change, ...]
    _tuning: Callable[[], PID | None] = field(repr=False, compare=False)

    @classmethod
    def of(cls, belief: Belief, blueprint: Blueprint, log: Log | None) -> Self:
        plant, changes = belief.plant if belief.plant.known else None, tuple(map(Change._make, belief.changes))

        def tuning() -> PID | None:
            base = blueprint.base
            return (
                best_pid(blueprint.model(plant), base, log, belief.since)
                if plant and log and isinstance(base, PID)
                else None
            )

        return cls(plant, belief.rivals, belief.gains, changes, tuning)

    @cached_property
    def pid(self) -> PID | None:
        """The gains that would have cost least on that plant under the recorded loads and set points, with a peak
        sensitivity of at most 1.7. None if the base is not a PID, or the record is too short."""
        return self._tuning()
