"""Scream with nothing to set."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array
from scream._state import leaves
from scream.learning.domains import Domain
from scream.learning.ensemble import SELF_TUNED, ensemble
from scream.learning.learner import Learner, starting_point

_MEMBERS = 21


class AutoScream(Learner):
    """A self-tuning Scream: it needs no horizon and no gradient bound, and runs for ever.

    It minimises the loss plus `switching_weight` times the distance that the decision moves. The members'
    steps are fractions of the domain's diameter, from 1 down to 2^-20; docs/self-tuning.md has the rest.

    >>> from scream import Box
    >>> learner = AutoScream(Box([0], [10]), switching_weight=1.0)
    >>> for _ in range(500):
    ...     learner.update(learner.decision - 7)
    >>> learner.decision.round(1)
    array([7.])
    """

    def __init__(self, domain: Domain, *, switching_weight: float = 0.0, start: ArrayLike | None = None) -> None:
        self._first = starting_point(domain, start)
        self.switching_weight = _checks.number("switching_weight", switching_weight, zero=True, most=_checks.LARGEST)
        lengths = domain.diameter * 2.0 ** np.arange(1 - _MEMBERS, 1)
        state = ensemble(
            domain._region(), self._first, lengths, switching_weight=self.switching_weight, schedule=SELF_TUNED
        )
        self._start(domain, state)

    def _options(self) -> dict[str, Any]:
        return {"domain": self.domain, "switching_weight": self.switching_weight, "start": self._first}

    def _widened(self, domain: Domain) -> "AutoScream":
        """This learner on a domain with further entries, which start at zero."""
        wider = AutoScream(domain, switching_weight=self.switching_weight)
        for (name, old), (_, new) in zip(leaves(self._state), leaves(wider._state), strict=True):
            if not name.startswith("domain/"):
                new[tuple(map(slice, old.shape))] = old
        return wider

    def _portable(self) -> dict[str, Array]:
        return {"decision": self.decision, "rounds": np.array([float(self.rounds)])}

    def _carry_on(self, portable: dict[str, Array]) -> None:
        self._state.points[...] = self._state.decision[...] = portable["decision"]
        self._state.now["rounds"] = portable["rounds"]
