"""Controllers in hindsight, for quadratic costs. They know no limits, so under limits their costs are lower bounds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from scipy.linalg import orth

from scream import _checks
from scream._checks import Array
from scream.analysis.hindsight.backward import cheapest
from scream.analysis.hindsight.replay import Replay
from scream.analysis.hindsight.segments import Family
from scream.analysis.hindsight.solving import holds, segment_edges
from scream.learning.domains import PolicySet
from scream.models.costs import Cost
from scream.models.preview import Preview
from scream.simulation.account import account
from scream.simulation.closed_loop import disturbance_rows
from scream.simulation.runs import Simulation
from scream.simulation.varying import PlantInTime, in_time, stages

MAX_PARAMETERS = 5000
_OFFSETS_A_SEGMENT = 32  # of the clairvoyant: fewer would spend its time in Python, and more in solving


@dataclass(frozen=True, repr=False, kw_only=True)
class BestPolicy(Simulation):
    """A comparator's own closed loop. `M` has shape (segments, memory, inputs, channels), and acts on d or w."""

    M: Array

    @property
    def path_length(self) -> float:
        """The distance that `M` travels. With acts_on="w" this is P_T of Theorem 4."""
        return float(np.linalg.norm(np.diff(self.M, axis=0).reshape(len(self.M) - 1, self.M[0].size), axis=1).sum())


def best_policy(
    plant: PlantInTime,
    cost: Cost | Sequence[Cost],
    disturbance: ArrayLike,
    *,
    memory: int,
    breaks: Sequence[int] = (),
    K: ArrayLike | None = None,
    radii: ArrayLike | None = None,
    reference: ArrayLike | None = None,
    price: ArrayLike | None = None,
    acts_on: Literal["d", "w"] = "d",
) -> BestPolicy:
    """The best policy u_t = -K x_t + sum of M[i] d_{t-1-i}, held throughout or changing only at `breaks`.

    It sees the whole state, and pays for moves and at `price` as `simulate` charges them. It has no limits, hard or
    soft, so its cost is a lower bound on that of such a policy that keeps them. `radii` bound the spectral norms of
    M's blocks, which needs CVXPY if they bind. The plant and the cost may change, as in `simulate`.
    K is held, and by default is LQR's for step 0.

    The paper's policies act on w = E d, so pass acts_on="w" to check a theorem: `M`, `radii` and `path_length` then
    mean what they do in Assumption 6 and Theorem 4, whatever the units of d.

    >>> from scream import Plant, QuadraticCost
    >>> best_policy(Plant(0.0, 1.0), QuadraticCost(1, 0), np.ones(50), memory=1).M.round(6).ravel()
    array([-1.])
    """
    run = _replay(plant, cost, disturbance, K, reference, price)
    if acts_on not in ("d", "w"):
        raise ValueError(f'acts_on must be "d", the disturbance as given, or "w", which is E d; got {acts_on!r}')
    basis, signal = np.eye(run.d.shape[1]), run.d
    if acts_on == "w":  # orthonormal coordinates for all that E reaches keep every norm, and leave no idle parameter
        E = np.hstack([each.E for each in stages(run.books.plant, 0)[0]])
        basis = orth(E / np.where(E.any(axis=0), abs(E).max(axis=0), 1.0))
        basis = basis if basis.size else np.eye(len(E), 1)
        signal = run.w @ basis
    (steps, channels), m = signal.shape, len(run.K)
    memory = _checks.count("memory", memory, most=max(1, MAX_PARAMETERS // (m * channels)))
    lags = sliding_window_view(np.vstack([np.zeros((memory, channels)), signal]), memory, axis=0)[:, :, ::-1]

    def regressors(start: int, stop: int) -> Array:
        return np.asarray(np.einsum("kl,tci->tkilc", np.eye(m), lags[start:stop])).reshape(stop - start, m, -1)

    family = Family(run, segment_edges(breaks, steps), regressors, memory * m * channels)
    domain = None if radii is None else PolicySet(_checks.vector("radii", radii, memory, fill=True), m, channels)
    parameters = family.best()
    if domain is not None and not holds(domain, parameters):
        parameters = family.best_within(domain, parameters)
    return BestPolicy(**vars(family.under(parameters)), M=parameters.reshape(-1, memory, m, channels) @ basis.T)


def clairvoyant(
    plant: PlantInTime,
    cost: Cost | Sequence[Cost],
    disturbance: ArrayLike,
    *,
    reference: ArrayLike | None = None,
    price: ArrayLike | None = None,
) -> Simulation:
    """The cheapest run of all: every disturbance, and every change of the plant or the cost, is known in advance.

    It pays for moves and at `price`. It has no limits, so its cost is a lower bound on that of any run under limits.

    >>> from scream import Plant, QuadraticCost
    >>> round(clairvoyant(Plant(0.0, 1.0), QuadraticCost(1, 1), [2.0, 0.0]).total_cost, 6)
    2.0
    """
    run = _replay(plant, cost, disturbance, None, reference, price)
    if len(run.dynamics) > 1:
        return cheapest(run)
    steps, m = len(run.d), len(run.K)
    length = max(1, _OFFSETS_A_SEGMENT // m)
    free = np.eye(length * m).reshape(length, m, -1)  # each step of a segment has its own offset

    def regressors(start: int, stop: int) -> Array:
        return free[np.arange(start, stop) % length]

    family = Family(run, np.append(np.arange(0, steps, length), steps), regressors, length * m)
    return family.under(family.best())


def _replay(
    plant: PlantInTime,
    cost: Cost | Sequence[Cost],
    disturbance: ArrayLike,
    K: ArrayLike | None,
    reference: ArrayLike | None,
    price: ArrayLike | None,
) -> Replay:
    plant = in_time("plant", plant, _checks.rows("disturbance", disturbance))
    d = disturbance_rows(plant, disturbance)
    return Replay(account(plant, plant, len(d), cost, reference=reference, preview=Preview(price=price)), cost, d, K)
