"""The protocol of Section 3, over a whole stream."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from scream import _checks
from scream._checks import Array
from scream._compile import bind, call, kernel
from scream._linalg import assign
from scream.learning.learner import Engine, Learner, check_learner, engine, queries
from scream.learning.losses import Loss, OutcomeLoss, as_stream, check_fits, is_built_in_loss, movement
from scream.learning.pool import FINE, REFUSED, Members
from scream.learning.screening import all_in_range
from scream.learning.stream import Stream, gradient_at

if TYPE_CHECKING:
    import pandas as pd

_WORK_BETWEEN_INTERRUPTS = 5_000_000  # compiled code cannot be interrupted, so it runs in pieces


class Record(NamedTuple):
    """What the pool did in each round."""

    gradients: Array  # (rounds, dim)
    weights: Array  # (rounds, members)
    points: Array  # (rounds, members, dim)


@dataclass(frozen=True, repr=False)
class Run:
    """A learner's `decisions`, of shape (rounds, dim), on the stream `loss`."""

    decisions: Array
    loss: Loss
    record: Record | None = None

    @cached_property
    def losses(self) -> Array:
        """f_t(w_{t-m}, ..., w_t) in every round: memory and any switching cost are included."""
        return self.loss.values(self.decisions)

    @cached_property
    def unary_losses(self) -> Array:
        """f_t(w_t, ..., w_t) in every round."""
        return self.loss.unary_values(self.decisions)

    @cached_property
    def movement(self) -> Array:
        """|w_t - w_{t-1}| in every round."""
        return movement(self.decisions)

    @property
    def total_loss(self) -> float:
        return float(self.losses.sum())

    def to_frame(self) -> "pd.DataFrame":
        """One row a round: the decision's entries, the loss, the unary loss and the movement."""
        import pandas as pd

        names = getattr(self.loss, "feature_names", None) or [f"w{i + 1}" for i in range(self.decisions.shape[1])]
        table = np.column_stack([self.decisions, self.losses, self.unary_losses, self.movement])
        return pd.DataFrame(table, columns=[*names, "loss", "unary_loss", "movement"]).rename_axis("round")

    def __repr__(self) -> str:
        return (
            f"Run({len(self.decisions):,} rounds, total_loss={self.total_loss:.6g}, movement={self.movement.sum():.6g})"
        )


def play(learner: Learner, loss: Loss, *, record: bool = False) -> Run:
    """Runs `learner` through every round of `loss`, exactly as calling `update` by hand would.

    It runs in compiled code, unless the learner, its domain or the loss has a method of your own. With `record`,
    the run also keeps each round's gradient, weights and members, which `scream.bounds.decompose` needs.

    >>> from scream import AutoScream, Ball, SquaredLoss
    >>> features = np.random.default_rng(0).normal(size=(2000, 2))
    >>> run = play(AutoScream(Ball(2, 1.0)), SquaredLoss(features, features @ [0.3, -0.4]))
    >>> run.decisions[-1].round(2)
    array([ 0.3, -0.4])
    """
    check_learner("learner", learner)
    _checks.instance("loss", loss, Loss, "scream.SquaredLoss(features, targets)")
    if isinstance(loss, OutcomeLoss):
        check_fits(loss, learner.domain)
    inside, rounds, kept = engine(learner), loss.rounds, loss.rounds if record else 0
    members, dim = len(inside.members.points) if inside else 1, learner.domain.dim
    _checks.affordable("the run", max(rounds * dim, kept * members * dim), "Play fewer rounds at a time")
    decisions = np.empty((rounds, dim))
    log = Record(np.empty((kept, dim)), np.empty((kept, members)), np.empty((kept, members, dim)))
    stream = as_stream(loss) if is_built_in_loss(loss) else None
    done = _play_compiled(inside, stream, log, decisions) if inside and stream else 0
    gradient_of = _gradient_function(loss, stream)
    for t in range(done, rounds):  # after a refusal in compiled code, this finds the words for it
        decisions[t] = _checks.signal("the learner's decision", learner.decision, (dim,))
        told: Any
        if learner.feedback == "values":
            told = _checks.vector(f"the loss of round {t}", [loss.value(t, point) for point in queries(learner)])
        else:
            told = partial(gradient_of, t) if learner.feedback == "oracle" else gradient_of(t, decisions[t])
        if record:
            log.gradients[t] = told if learner.feedback == "gradient" else gradient_of(t, decisions[t])
            log.weights[t], log.points[t] = (learner.weights, inside.members.points) if inside else (1, decisions[t])
        learner.update(told)
    return Run(decisions, loss, log if record else None)


def _gradient_function(loss: Loss, stream: Stream | None) -> Callable[[int, Array], Array]:
    """`loss.gradient`, checked. A built-in loss gives it from its kernel, which is several times quicker."""

    def checked(t: int, point: Array) -> Array:
        return _checks.vector(f"the gradient of round {t}", loss.gradient(t, point))

    if stream is None:
        return checked
    fill, shape = bind(gradient_at, stream, 0, stream.gradient, stream.gradient), stream.gradient.shape

    def quick(t: int, point: Array) -> Array:
        gradient = np.empty(shape)
        fill(t, _checks.signal("decision", point, shape), gradient)
        return gradient if all_in_range(gradient) else checked(t, point)

    return quick


def _play_compiled(inside: Engine, stream: Stream, log: Record, decisions: Array) -> int:
    """Returns the number of rounds played: up to the first that is refused, or none if Python must take part."""
    take = inside.on_stream(stream)
    if take is None:
        return 0
    run = bind(_play_rounds, inside.members, stream, log, take, decisions, 0, 0)
    points = inside.members.points
    t, piece = 0, 1 + _WORK_BETWEEN_INTERRUPTS // (points.size + points.shape[1] ** 2)
    while t < len(decisions):
        t, status = run(decisions, t, min(t + piece, len(decisions)))
        if status == REFUSED:
            return int(t) - 1
        if status:
            inside.report()
    return len(decisions)


@kernel
def _play_rounds(
    members: Members, stream: Stream, log: Record, take: Any, decisions: Array, start: int, stop: int
) -> tuple[int, int]:
    for t in range(start, stop):
        assign(decisions[t], members.decision)
        if len(log.gradients):
            gradient_at(stream, t, members.decision, log.gradients[t])
            assign(log.weights[t], members.weights)
            for i in range(len(members.points)):
                assign(log.points[t, i], members.points[i])
        status = call(take, t)
        if status != FINE:
            return t + 1, status
    return stop, FINE
