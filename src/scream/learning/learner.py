"""The contract of every learner: read `decision`, then call `update` with the round's feedback."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array
from scream._compile import bind
from scream._state import Scalars, leaves, scalars
from scream._stateful import Stateful, kernel_of
from scream.learning.domains import Domain, check_domain, is_built_in
from scream.learning.overriding import overrides
from scream.learning.pool import FINE, REFUSED, Members
from scream.learning.screening import all_in_range, screened
from scream.learning.stream import Stream, gradient_round

Round = Callable[[Array], int]  # takes the feedback, and returns a status of `pool`


class _Alone(NamedTuple):
    decision: Array
    now: Scalars


class Learner(Stateful):
    """An online learner on `domain`, and the base class for your own.

    Call `super().__init__(domain)`, and write `propose`. The base class checks each gradient before you see it,
    projects what you return, and counts the rounds. `scream.check` tests the result.

    >>> class Sign(Learner):
    ...     def propose(self, gradient):
    ...         return self.decision - np.sign(gradient) / np.sqrt(self.rounds + 1)
    >>> from scream import Box
    >>> learner = Sign(Box([-0.5], [2]))
    >>> learner.update([7.0])
    >>> learner.decision
    array([-0.5])

    A learner that needs other feedback sets `feedback`, which tells `play` what to give `update`:

    - "gradient": the gradient at `decision`;
    - "oracle": a function from any point to the gradient there;
    - "values": the loss at each row of the learner's attribute `queries`, or else at `decision` alone.
    """

    feedback: ClassVar[Literal["gradient", "oracle", "values"]] = "gradient"

    domain: Domain

    def __init__(self, domain: Domain | None = None, *, start: ArrayLike | None = None) -> None:
        if domain is not None:  # a subclass that keeps all of its own state needs none
            self._start(domain, _Alone(self._begin_at(domain, start).copy(), scalars(rounds=0)))

    @property
    def decision(self) -> Array:
        """The decision for this round, of shape (dim,)."""
        return self._members.decision.copy()

    @property
    def rounds(self) -> int:
        """How many updates there have been."""
        return int(self._members.now["rounds"][0])

    @property
    def weights(self) -> Array:
        """The meta-learner's weight on each member of the pool."""
        return self._members.weights.copy()

    def update(self, gradient: Any) -> None:
        """Ends the round, given the gradient of its unary loss at `decision`, or the learner's other `feedback`.

        A refusal changes nothing.
        """
        if self.feedback != "gradient":
            self._update_on(gradient)
        elif status := self._kernel(_checks.signal("gradient", gradient, self._shape)):
            if status == REFUSED:
                _checks.vector("gradient", gradient)
            self._report()

    def propose(self, gradient: Any) -> ArrayLike:
        """For your own learner: the next decision, before it is projected. The built-in learners do not call it."""
        raise NotImplementedError(f"{type(self).__name__} must define propose(gradient), the next decision")

    def _begin_at(self, domain: Domain, start: ArrayLike | None) -> Array:
        self._first = starting_point(domain, start)
        self._given = {"start": self._first}
        return self._first

    def _start(self, domain: Domain, state: Any) -> None:
        self.domain, self._state, self._shape = domain, state, (domain.dim,)
        self._bind()

    def _bind(self) -> None:
        if "_state" in vars(self):  # a subclass may keep all its state itself
            self._members = self._view()
            self._kernel = self._round()

    def _view(self) -> Members:
        decision, now = self._state.decision, self._state.now
        return Members(decision, np.ones(1), decision[None], now)

    def _round(self) -> Round:
        return self._take_proposal

    def _take_proposal(self, gradient: Array) -> int:
        return self._adopt(self.propose(gradient.copy())) if all_in_range(gradient) else REFUSED

    def _update_on(self, feedback: Any) -> None:
        """`update`, for feedback that is not one gradient."""
        oracle = checked_oracle(feedback, self.domain.dim) if self.feedback == "oracle" else None
        self._adopt(self.propose(oracle or _checks.vector("values", feedback, len(queries(self)))))

    def _adopt(self, proposal: ArrayLike) -> int:
        point = screened(f"the result of {type(self).__name__}.propose", proposal, self._shape)
        self._state.decision[...] = self.domain.project(point)
        self._state.now["rounds"][0] += 1
        return FINE

    def _report(self) -> None:
        """Warns of the assumption whose breach the kernel has just flagged."""

    def _on_stream(self, stream: Stream) -> Callable[[int], int] | None:
        """A bound kernel that takes round t of `stream`, if it would do exactly what `update` does."""
        return None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_members"}


class CompiledLearner(Learner):
    """A learner whose round is one kernel. Where the user's functions take part, Python runs it in stages."""

    def _whole(self) -> Round:
        """The round's kernel, bound to the state."""
        raise NotImplementedError

    def _in_stages(self) -> Round:
        """The same round, with the projections done by `_project`."""
        raise NotImplementedError

    def _is_compiled(self) -> bool:
        return is_built_in(self.domain)

    def _view(self) -> Members:
        state = self._state
        return Members(state.decision, state.meta.weights, state.points, state.now)

    def _round(self) -> Round:
        return self._whole() if self._is_compiled() else _all_or_nothing(self._state, self._in_stages())

    def _project(self, points: Array) -> None:
        points[...] = [self.domain.project(point) for point in points]

    def _on_stream(self, stream: Stream) -> Callable[[int], int] | None:
        return self._stream_round(stream) if self._is_plain() else None

    def _is_plain(self) -> bool:
        return self._is_compiled() and not overrides(self, "update", "decision", "weights", "queries")

    def _stream_round(self, stream: Stream) -> Callable[[int], int]:
        return bind(gradient_round, self._members, stream, self._kernel, 0)


def _all_or_nothing(state: Any, staged: Round) -> Round:
    parts = [part for _, part in leaves(state, "persistent")]

    def guarded(gradient: Array) -> int:
        if not all_in_range(gradient):
            return REFUSED
        before = [part.copy() for part in parts]
        try:
            return staged(gradient)
        except BaseException:
            for part, saved in zip(parts, before, strict=True):
                part[...] = saved
            raise

    return guarded


class Engine(NamedTuple):
    """What `play` and the analysis may use of a learner's insides."""

    members: Members
    on_stream: Callable[[Stream], Callable[[int], int] | None]
    report: Callable[[], None]


def engine(learner: Learner) -> Engine | None:
    """None for a subclass that keeps all its state itself."""
    if "_members" not in vars(learner):
        return None
    return Engine(learner._members, learner._on_stream, learner._report)  # noqa: SLF001


def compiled_round(learner: Learner) -> Round | None:
    """The bound kernel that takes a gradient, if it does exactly what `update` does."""
    plain = isinstance(learner, CompiledLearner) and learner.feedback == "gradient" and learner._is_plain()  # noqa: SLF001
    return kernel_of(learner) if plain else None


def check_learner(name: str, learner: Learner) -> None:
    _checks.instance(name, learner, Learner, "scream.AutoScream(domain)")
    if not isinstance(getattr(learner, "domain", None), Domain):
        raise TypeError(f"{name} has no domain; call super().__init__(domain) in {type(learner).__name__}.__init__")


def queries(learner: Learner) -> Array:
    """The points at which a learner with bandit feedback wants the loss."""
    return np.atleast_2d(getattr(learner, "queries", learner.decision))


def checked_oracle(oracle: Any, dim: int) -> Callable[[Array], Array]:
    if not callable(oracle):
        raise TypeError(
            "gradient must be a function from a point to this round's gradient there, since this learner asks at "
            f"several points; got {type(oracle).__name__}"
        )
    return lambda point: _checks.vector("gradient", oracle(np.array(point)), dim)


def starting_point(domain: Domain, start: ArrayLike | None) -> Array:
    """`start`, which must lie in the domain, or else the projection of the origin."""
    check_domain(domain)
    if start is None:
        return domain.project(np.zeros(domain.dim))
    point = _checks.vector("start", start, domain.dim)
    if np.linalg.norm(domain.project(point) - point) > 1e-6 * domain.diameter:
        raise ValueError("start lies outside the domain; pass domain.project(start)")
    return domain.project(point)
