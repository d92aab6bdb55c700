"""The paper's reduction, around any learner."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array
from scream._compile import bind, call, kernel
from scream._linalg import assign
from scream._stateful import Snapshot, resume, revisions_of, snapshot, state_of
from scream.control import loop as loops
from scream.control.controller import Controller
from scream.control.loop import FINE, NEWS, Loop
from scream.control.paper.gradient import warn_of_overflow
from scream.control.paper.reduction import Reduction, follow, gradient_at, linearised, reduction
from scream.control.stepping import NO_READING, ControllerState
from scream.learning.domains import PolicySet
from scream.learning.learner import Learner, check_learner, compiled_round, engine, queries
from scream.models.costs import ConvexCost, Cost, QuadraticCost, gradients_at, values_at
from scream.models.plant import Plant

_INSIDE = "policy/pool/learner/"


class Nothing(NamedTuple):
    pass


class Held(NamedTuple):
    decision: Array
    learner: Any = Nothing()  # its very state, so that checkpoints and exports hold that too


@kernel
def _respond_with(loop: Loop, policy: Reduction, chosen: Held, learn: Any) -> int:
    status = FINE
    if loop.now[0]["steps"] > 0:
        gradient_at(policy, loop, 0)
        status = NEWS if call(learn, policy.gradient) else FINE
    assign(policy.pool.decision, chosen.decision.ravel())
    follow(loop, policy)
    return status


class LearnerControl(Controller):
    """Any learner as a controller: its decision is M in u_t = -K x_t + sum of M[i] w_{t-1-i}.

    Each round's loss is the truncated loss of a held policy (Definition 2), and the learner gets the `feedback` that
    it asks for. With `Scream` this is `ScreamControl`, and with `GradientDescent` it is `GPC`, to the last bit.

    Args:
        learner: a class or a function that makes one from its domain, the `PolicySet` of `memory` and `radii`. Or a
            learner itself, on any domain of memory * inputs * states entries. The controller advances it.
        truncated: if False, the loss is a held policy's exact cost and M acts on d, as for `GPC`.

    `Controller` describes the other arguments.

    >>> from scream import AutoScream, QuadraticCost, simulate
    >>> plant, cost = Plant(0.0, 1.0), QuadraticCost(1, 1)
    >>> controller = LearnerControl(plant, cost, AutoScream, memory=1, radii=2.0)
    >>> _ = simulate(plant, controller, np.ones(500))
    >>> controller.policy.round(2)
    array([[[-0.5]]])
    """

    _RESPOND = follow

    def __init__(
        self,
        plant: Plant,
        cost: Cost,
        learner: Learner | Callable[[PolicySet], Learner],
        *,
        memory: int | None = None,
        radii: ArrayLike | None = None,
        truncated: bool = True,
        K: ArrayLike | None = None,
        u_min: ArrayLike | None = None,
        u_max: ArrayLike | None = None,
        du_max: ArrayLike | None = None,
    ) -> None:
        self._given = {"radii": None}  # the learner's domain holds them from here on
        model, self.truncated = self._prepare(plant, cost, K, u_min, u_max, du_max), bool(truncated)
        block = model.B.shape[1], model.size if truncated else len(model.channels[0])
        self.learner, self.memory = _fitted(learner, memory, radii, *block)
        entries = 2 * self.memory * model.B.size * max(block[1], model.size)
        _checks.affordable(f"a policy of memory {self.memory}", entries, "Lower memory")
        self._overflowed, self._last_cost = False, cost
        held = Held(_checks.vector("the learner's decision", self.learner.decision, self.learner.domain.dim))
        self._start(model, reduction(model, held, self.memory, truncated=self.truncated), queried=1)

    @property
    def policy(self) -> Array:
        """M, of shape (memory, inputs, channels). M[0] acts on the latest disturbance."""
        return np.array(self._state.policy.pool.decision).reshape(self.memory, len(self.plant.u_op), -1)

    def _bind(self) -> None:
        inside, learn = engine(self.learner), compiled_round(self.learner)
        self._by_hand = learn is None
        frame, policy = self._state
        policy = policy._replace(pool=Held(policy.pool.decision, state_of(self.learner) if inside else Nothing()))
        self._state = ControllerState(frame, policy)
        super()._bind()
        self._kernel_gradient = bind(gradient_at, policy, frame, 0)
        if inside and learn:
            respond = bind(_respond_with, frame, policy, Held(_whole(inside.members.decision)), learn)
            self._kernel = self._kernels.step = bind(loops.step, frame, respond, NO_READING)

    def _price(self, cost: Cost) -> bool:
        self._last_cost = cost
        return super()._price(cost)

    def _interject(self) -> None:
        learner, (frame, policy) = self.learner, self._state
        if self.steps:
            self._kernel_gradient(0)
            if not (abs(policy.gradient) <= _checks.LARGEST).all():
                self._overflowed = warn_of_overflow(self._overflowed)
            elif learner.feedback == "gradient":
                learner.update(policy.gradient.copy())
            else:
                loss = _UnaryLoss(self._last_cost if frame.now["priced"][0] else self.cost, frame, policy)
                learner.update(loss.gradient if learner.feedback == "oracle" else loss.values(queries(learner)))
        policy.pool.decision[:] = _checks.vector("the learner's decision", learner.decision, len(policy.gradient))

    def _report(self) -> None:
        if not (abs(self._state.policy.gradient) <= _checks.LARGEST).all():
            self._overflowed = warn_of_overflow(self._overflowed)
        elif not self._by_hand and (inside := engine(self.learner)):
            inside.report()

    def _revisions(self) -> dict[str, int]:
        ours = super()._revisions()
        return ours | {"learner": revisions_of(self.learner)["algorithm"]} if "learner" in vars(self) else ours

    def _portable(self) -> dict[str, Array]:
        return snapshot(self.learner).portable if engine(self.learner) else {}

    def _resume(self, stored: Snapshot) -> None:
        """The learner takes up its own part, which may be of an earlier revision."""
        own = {name.removeprefix(_INSIDE): part for name, part in stored.arrays.items() if name.startswith(_INSIDE)}
        resume(self.learner, Snapshot({"algorithm": stored.revisions["learner"]}, own, stored.portable))
        taken = {_INSIDE + name: part for name, part in snapshot(self.learner).arrays.items()}
        super()._resume(stored._replace(arrays=stored.arrays | taken))


def _whole(decision: Array) -> Array:
    """A learner's decision may be a view of its one member, and an export knows only the state's own arrays."""
    return decision.base if isinstance(decision.base, np.ndarray) and decision.base.size == decision.size else decision


def _fitted(given: Any, memory: int | None, radii: ArrayLike | None, inputs: int, channels: int) -> tuple[Learner, int]:
    """The learner, and the memory that its domain has room for."""
    if not isinstance(given, Learner) and callable(given):
        if memory is None or radii is None:
            raise ValueError("memory and radii are needed to make the learner's domain, as in memory=8, radii=1.0")
        length = _checks.count("memory", memory, most=_checks.MAX_MEMORY)
        given = given(PolicySet(_checks.vector("radii", radii, length, fill=True), inputs, channels))
    elif radii is not None:
        raise ValueError("radii go with a function that makes the learner; a learner brings its own domain")
    check_learner("learner", given)
    domain = given.domain
    length = max(1, domain.dim // (inputs * channels)) if memory is None else _checks.count("memory", memory)
    turned = isinstance(domain, PolicySet) and (domain.rows, domain.columns) != (inputs, channels)
    if turned or domain.dim != length * inputs * channels:
        raise ValueError(
            f"the learner's domain has {domain.dim} entries; expected {length} blocks of {inputs} by {channels}, as in "
            f"PolicySet([1.0] * {length}, {inputs}, {channels})"
        )
    return given, length


class _UnaryLoss:
    """The last round's loss, at any policy: a quadratic form in the query point, plus any cost that is not one."""

    def __init__(self, cost: Cost, frame: Loop, policy: Reduction) -> None:
        self.origin, self.slopes = linearised(policy, frame)
        self.n, self.both, moves = len(frame.reference), len(frame.reference) + len(frame.action), frame.queries.moves
        self.form, self.convex = np.zeros((len(self.origin),) * 2), cost if isinstance(cost, ConvexCost) else None
        if isinstance(cost, QuadraticCost):
            self.form[: self.both, : self.both] = cost.joint
        if len(moves):
            self.form[self.n :, self.n :] += np.kron([[1, -1], [-1, 1]], moves)

    def values(self, policies: Array) -> Array:
        points = self.origin + policies @ self.slopes.T
        rest = values_at(self.convex, points[:, : self.both], self.n) if self.convex else 0.0
        return np.asarray((points @ self.form * points).sum(axis=1) + rest)

    def gradient(self, policy: Array) -> Array:
        point = self.origin + self.slopes @ policy
        slope = 2 * self.form @ point
        if self.convex:
            slope[: self.both] += gradients_at(self.convex, point[None, : self.both], self.n)[0]
        return np.asarray(slope @ self.slopes)
