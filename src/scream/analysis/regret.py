"""The paper's measures. Each is cumulative: entry t covers rounds 0 to t, and the last entry is the total."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array
from scream.analysis.hindsight.replay import Replay
from scream.control.paper.policies import DisturbanceActionPolicy
from scream.learning.losses import as_sequence, movement
from scream.learning.play import Run
from scream.simulation.account import Account, account
from scream.simulation.runs import Simulation
from scream.simulation.varying import VaryingPlant, felt, stages


def policy_regret(run: Run, comparator: ArrayLike) -> Array:
    """Static policy regret (1) against one decision, or dynamic policy regret (2) against one for each round.

    >>> from scream import Ball, GradientDescent, LinearLoss, play
    >>> run = play(GradientDescent(Ball(1, 1.0), step_size=0.5), LinearLoss([[1.0]] * 4))
    >>> policy_regret(run, [-1.0])
    array([1. , 1.5, 1.5, 1.5])
    """
    _checks.instance("run", run, Run, "the result of scream.play")
    return np.cumsum(run.losses - run.loss.values(as_sequence("comparator", comparator, *run.decisions.shape)))


def path_length(sequence: ArrayLike, *, norm: Literal[1, 2] = 2) -> Array:
    """P_t of a comparator sequence or, for a run's decisions, the switching cost. Policies are flattened.

    >>> path_length([[0, 0], [3, 4], [3, 4]])
    array([0., 5., 5.])
    """
    points = np.atleast_1d(_checks.array("sequence", sequence))
    if not points.size:
        raise ValueError("sequence is empty; expected one row a round")
    return np.cumsum(movement(points.reshape(len(points), -1), _checks.count("norm", norm, most=2)))


def control_regret(result: Simulation, comparator: Simulation | DisturbanceActionPolicy) -> Array:
    """Policy regret (10) against a held policy, or dynamic policy regret (11) against one that changes.

    The comparator has its own closed loop. A policy is simulated here, from rest and with no actuator limits, on the
    result's plant, disturbance and reference, and is charged as the result was: for moves, prices and violations too. A
    comparator from `scream.hindsight` has been simulated already.
    """
    _checks.instance("result", result, Simulation, "the result of scream.simulate")
    if isinstance(comparator, DisturbanceActionPolicy):
        comparator = closed_loop(comparator, result)
    _checks.instance("comparator", comparator, Simulation, "scream.hindsight.best_policy(...), or a policy")
    if len(comparator.costs) != len(result.costs):
        raise ValueError(
            f"comparator has {len(comparator.costs)} steps and result {len(result.costs)}; run both on one record"
        )
    ours, theirs = result.account, comparator.account
    if ours and theirs and not np.array_equal(_price(ours), _price(theirs)):
        raise ValueError("result and comparator paid different prices; give the comparator price=<the run's>")
    if any(isinstance(each.plant, VaryingPlant) for each in (result, comparator)) and not _move_alike(
        result, comparator
    ):
        raise ValueError("the plant changes in time, and not alike in the two runs; give the comparator result.plant")
    return np.cumsum(result.costs - comparator.costs)


def _move_alike(run: Simulation, other: Simulation) -> bool:
    (plants, at), (others, other_at) = (stages(each.plant, len(run.costs)) for each in (run, other))
    pairs = ((plants[i], others[j]) for i, j in set(zip(at.tolist(), other_at.tolist(), strict=True)))
    return all(np.array_equal(getattr(a, k), getattr(b, k)) for a, b in pairs for k in ("A", "B", "E", "delay"))


def _price(books: Account) -> Array:
    steps = len(books.cost_at)
    return books.signals.get("price", np.zeros((steps, len(books.plant.u_op))))[:steps]


def closed_loop(policy: DisturbanceActionPolicy, like: Simulation) -> Simulation:
    """The run of `policy` on the plant, the disturbance and the costs of another run."""
    w = felt(like.plant, like.disturbance)
    if policy.M.ndim == 4 and len(policy.M) != len(w):
        raise ValueError(f"comparator has a policy for {len(policy.M)} rounds; expected one for each of {len(w)}")
    books = like.account or account(like.plant, like.plant, len(w), like.cost, reference=like.reference)
    run = Replay(books, like.cost, like.disturbance, policy.K)
    M, offsets = np.broadcast_to(policy.M, (len(w), *policy.M.shape[-3:])), np.zeros((len(w), len(policy.K)))
    for lag in range(1, min(policy.memory + 1, len(w))):
        offsets[lag:] += np.einsum("tkj,tj->tk", M[lag:, lag - 1], w[:-lag])
    return run.under(offsets)
