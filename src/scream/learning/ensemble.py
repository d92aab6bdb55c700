"""The paper's meta-base structure, over any learners."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from scream import _checks
from scream._checks import Array
from scream._compile import bind, kernel
from scream._linalg import assign, in_range
from scream._state import Scalars, scalars
from scream.learning.ageing import Ageing, ageing, reweigh_with_age
from scream.learning.domains import Simplex
from scream.learning.hedge import centre_losses
from scream.learning.learner import CompiledLearner, Learner, Round, check_learner
from scream.learning.pool import FINE, REFUSED, Members
from scream.learning.screening import all_in_range
from scream.learning.tuning import MAX_MEMBERS


class _Mixture(NamedTuple):
    decision: Array
    weights: Array
    points: Array
    now: Scalars
    moves: Array


class Ensemble(Learner):
    """Algorithm 1's structure, with parts of your choice: the decision is the weighted mean of the `members`'.

    Every member is given the gradient at that mean. The weights are the decision of `meta`, a learner on
    `Simplex(len(members))`, whose gradient is the surrogate loss (7):
    gradient . w_i + switching_weight * |w_i's last move|. By default it is a Hedge that sets its own rate.

    The ensemble advances the learners that it is given, from Python. Store it with pickle.

    >>> from scream import Ball, GradientDescent
    >>> learner = Ensemble([GradientDescent(Ball(1, 1.0), step_size=step) for step in (0.1, 0.5)])
    >>> learner.update([1.0])
    >>> learner.decision
    array([-0.3])
    """

    def __init__(
        self, members: Iterable[Learner], meta: Learner | None = None, *, switching_weight: float = 0.0
    ) -> None:
        self.members = tuple(members)
        count = _checks.count("the number of members", len(self.members), least=2, most=MAX_MEMBERS)
        self.meta = _AgeingHedge(count) if meta is None else meta
        self.switching_weight = _checks.number("switching_weight", switching_weight, zero=True, most=_checks.LARGEST)
        _check_parts(self.members, self.meta)
        dim = self.members[0].domain.dim
        state = _Mixture(np.zeros(dim), np.zeros(count), np.zeros((count, dim)), scalars(rounds=0), np.zeros(count))
        self._start(self.members[0].domain, state)
        self._gather()

    def _options(self) -> dict[str, Any]:
        raise TypeError("save cannot store an Ensemble, whose parts are in Python; use pickle for that")

    def _view(self) -> Members:
        return Members(*self._state[:4])

    def _round(self) -> Round:
        return self._teach

    def _teach(self, gradient: Array) -> int:
        if not all_in_range(gradient):
            return REFUSED
        state, before = self._state, self._state.points.copy()
        self.meta.update(_checks.vector("gradient . w_i", before @ gradient + self.switching_weight * state.moves))
        for member in self.members:
            member.update(gradient.copy())
        self._gather()
        state.moves[...] = np.linalg.norm(state.points - before, axis=1)
        state.now["rounds"] += 1
        return FINE

    def _gather(self) -> None:
        state = self._state
        state.weights[...], state.points[...] = self.meta.decision, [member.decision for member in self.members]
        state.decision[...] = state.weights @ state.points


def _check_parts(members: tuple[Learner, ...], meta: Learner) -> None:
    parts = {f"members[{i}]": member for i, member in enumerate(members)} | {"meta": meta}
    for name, part in parts.items():
        check_learner(name, part)
        if part.feedback != "gradient":
            raise ValueError(f"{name} takes {part.feedback!r} as feedback, but an ensemble hands out one gradient")
    if len(set(map(id, parts.values()))) < len(parts):
        raise ValueError("one learner is given twice, and would be updated twice a round; make one for each place")
    for i, member in enumerate(members):
        if not _same(member.domain, members[0].domain):
            raise ValueError(f"members[{i}] has another domain than members[0]; give them all the same one")
    if not isinstance(meta.domain, Simplex) or meta.domain.dim != len(members):
        raise ValueError(f"meta decides the members' weights, so its domain must be a Simplex({len(members)})")


def _same(first: Any, second: Any) -> bool:
    ours, theirs = first.__getstate__(), second.__getstate__()
    return first is second or (
        type(first) is type(second) and all(np.array_equal(ours[name], theirs.get(name)) for name in ours)
    )


class _Weighing(NamedTuple):
    hedge: Ageing
    now: Scalars


class _AgeingHedge(CompiledLearner):
    """AutoScream's meta-learner, on its own."""

    def __init__(self, count: int) -> None:
        self._start(Simplex(count), _Weighing(ageing(np.ones(count)), scalars(rounds=0)))

    def _view(self) -> Members:
        weights = self._state.hedge.meta.weights
        return Members(weights, np.ones(1), weights[None], self._state.now)

    def _whole(self) -> Round:
        return bind(_weigh, self._state, self._state.hedge.meta.losses)


@kernel
def _weigh(state: _Weighing, losses: Array) -> int:
    if not in_range(losses):
        return REFUSED
    state.now[0]["rounds"] += 1
    assign(state.hedge.meta.losses, losses)
    centre_losses(state.hedge.meta)
    reweigh_with_age(state.hedge, 0.0)
    return FINE
