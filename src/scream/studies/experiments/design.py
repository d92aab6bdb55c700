"""What an experiment is made of."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Maker = Callable[..., Any]


@dataclass(frozen=True)
class Design:
    """`problem(rng, horizon)` makes one problem. With a third parameter, that is the setting which takes `values`.

    Attributes:
        usual: the methods that run if none is named.
        by_hand: controllers whose constants are set for this problem, in place of those that would be tuned.
        reduce: puts a learner through the reduction, likewise.
    """

    problem: Maker
    horizons: Sequence[int] = ()
    values: Sequence[Any] = ()
    usual: Sequence[str] = ()
    on_learners: bool = False
    by_hand: Mapping[str, Maker] = field(default_factory=dict)
    reduce: Callable[[Maker], Maker] | None = None

    def check(self) -> None:
        try:
            inspect.signature(self.problem).bind(*range(3 if self.values else 2))
        except TypeError as error:
            called = "(rng, horizon, value) for each of values" if self.values else "(rng, horizon), with no values"
            raise ValueError(f"the problem is called with {called}; but: {error}") from None

    @property
    def setting(self) -> str:
        return [*inspect.signature(self.problem).parameters][2].replace("_", " ") if self.values else "horizon"

    @property
    def description(self) -> str:
        return (
            inspect.cleandoc(self.problem.__doc__ or "").replace("\n\n", "\n")
            if inspect.isroutine(self.problem)
            else ""
        )


class Bounded(NamedTuple):
    """A problem, with what theory says of its regret."""

    problem: Any
    upper: Mapping[str, float] = {}  # by a controller's name; a learner's follows from its stream
    lower: float | None = None  # on the mean over seeds
