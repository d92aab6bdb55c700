"""Scream with nothing to set."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array
from scream._compile import bind
from scream.learning.domains import Domain, geometry
from scream.learning.learner import CompiledLearner, Round
from scream.learning.pool import FINE, Members
from scream.learning.projections import region
from scream.learning.tuned import pool
from scream.learning.tuned.migration import from_revision_1


class AutoScream(CompiledLearner):
    """A self-tuning Scream: it needs no horizon and no gradient bound, and runs for ever.

    It minimises the loss plus `switching_weight` times the distance that the decision moves. Its pool holds
    descent members, members that follow the curvature, and optimistic ones that act on a forecast of the next
    gradient. docs/learning.md has the rest.

    >>> from scream import Box
    >>> learner = AutoScream(Box([0], [10]), switching_weight=1.0)
    >>> for _ in range(500):
    ...     learner.update(learner.decision - 7)
    >>> learner.decision.round(1)
    array([7.])
    """

    _REVISION = 3

    def __init__(self, domain: Domain, *, switching_weight: float = 0.0, start: ArrayLike | None = None) -> None:
        self._begin_at(domain, start)
        self.switching_weight = _checks.number("switching_weight", switching_weight, zero=True, most=_checks.LARGEST)
        shape = region(geometry(domain))
        self._start(domain, pool.self_tuned(shape, domain.diameter, self._first, self.switching_weight))

    def _view(self) -> Members:
        return Members(self._state.decision, self._state.hedge.meta.weights, self._state.points, self._state.now)

    def _whole(self) -> Round:
        return bind(pool.learn, self._state, self._first)

    def _in_stages(self) -> Round:
        propose, adopt = bind(pool.propose, self._state, self._first), bind(pool.adopt, self._state)

        def staged(gradient: Array) -> int:
            propose(gradient)
            self._project(self._state.proposals)
            adopt()
            return FINE

        return staged

    def _migrate(self, revision: int, stored: dict[str, Any], portable: dict[str, Array]) -> None:
        if revision == 1:
            from_revision_1(self._state, stored)
        else:
            super()._migrate(revision, stored, portable)

    def _portable(self) -> dict[str, Array]:
        return {"decision": self.decision, "rounds": np.array([float(self.rounds)])}

    def _carry_on(self, portable: dict[str, Array]) -> None:
        self._state.points[...] = self._state.decision[...] = portable["decision"]
        self._state.now["rounds"] = portable["rounds"]
