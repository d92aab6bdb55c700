"""The protocol of Section 3, over a whole stream."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from scream import _checks
from scream._checks import Array
from scream._compile import bind, kernel
from scream._linalg import assign, dot
from scream._reference import call
from scream.learning import ensemble
from scream.learning.domains import CustomDomain
from scream.learning.ensemble import Ensemble
from scream.learning.learner import Learner
from scream.learning.links import link
from scream.learning.losses import Loss, OutcomeLoss, movement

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


class _Stream(NamedTuple):
    kind: int
    parameter: float
    gain: float
    features: Array
    targets: Array
    gradient: Array


def play(learner: Learner, loss: Loss, *, record: bool = False) -> Run:
    """Runs `learner` through every round of `loss`, exactly as calling `update` by hand would.

    Built-in losses on built-in domains run in compiled code. With `record`, the run also keeps each
    round's gradient, weights and members, which `scream.bounds.decompose` needs.

    >>> from scream import AutoScream, Ball, SquaredLoss
    >>> features = np.random.default_rng(0).normal(size=(2000, 2))
    >>> run = play(AutoScream(Ball(2, 1.0)), SquaredLoss(features, features @ [0.3, -0.4]))
    >>> run.decisions[-1].round(2)
    array([ 0.3, -0.4])
    """
    _checks.instance("learner", learner, Learner, "scream.AutoScream(domain)")
    _checks.instance("loss", loss, Loss, "scream.SquaredLoss(features, targets)")
    pool, rounds, kept = learner._state, loss.rounds, loss.rounds if record else 0
    members, dim = pool.points.shape
    _checks.affordable("the run", max(rounds * dim, kept * members * dim), "Play fewer rounds at a time")
    decisions = np.empty((rounds, dim))
    log = Record(np.empty((kept, dim)), np.empty((kept, members)), np.empty((kept, members, dim)))
    if isinstance(loss, OutcomeLoss):
        loss._check_fits(learner.domain)
    if isinstance(loss, OutcomeLoss) and not isinstance(learner.domain, CustomDomain):
        _play_compiled(learner, loss, decisions, log)
    else:
        for t in range(rounds):
            decisions[t] = pool.decision
            gradient = loss.gradient(t, decisions[t])
            if record:
                log.gradients[t], log.weights[t], log.points[t] = gradient, pool.meta.weights, pool.points
            learner.update(gradient)
    return Run(decisions, loss, log if record else None)


def _play_compiled(learner: Learner, loss: OutcomeLoss, decisions: Array, log: Record) -> None:
    pool = learner._state
    stream = _Stream(
        loss._kind, loss._parameter, float(loss.taps.sum()), loss.features, loss.targets, np.zeros(loss.dim)
    )
    run = bind(_play_rounds, pool, stream, log, learner._kernel, decisions, 0, 0)
    t, piece = 0, 1 + _WORK_BETWEEN_INTERRUPTS // pool.points.size
    while t < loss.rounds:
        t, status = run(decisions, t, min(t + piece, loss.rounds))
        if status == ensemble.REFUSED:
            _checks.vector(f"the gradient of round {t - 1}", loss.gradient(t - 1, decisions[t - 1]))
        elif status:
            ensemble.report_assumptions(pool)


@kernel
def _play_rounds(
    pool: Ensemble, stream: _Stream, log: Record, learn: Any, decisions: Array, start: int, stop: int
) -> tuple[int, int]:
    for t in range(start, stop):
        row = stream.features[t]
        assign(decisions[t], pool.decision)
        _, slope = link(stream.kind, stream.parameter, stream.gain * dot(row, pool.decision), stream.targets[t])
        for j in range(len(row)):
            stream.gradient[j] = slope * stream.gain * row[j]
        if len(log.gradients):
            assign(log.gradients[t], stream.gradient)
            assign(log.weights[t], pool.meta.weights)
            for i in range(len(pool.points)):
                assign(log.points[t, i], pool.points[i])
        status = call(learn, stream.gradient)
        if status != ensemble.FINE:
            return t + 1, status
    return stop, ensemble.FINE
