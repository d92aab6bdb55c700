"""The uncertainty set: plants that may be the true one, each in a loop with the base controller.

In such a candidate, offsets have an effect e on the loop, and the run less e is what the base alone would have done
there. e stacks the effects on z, on the action and on the base's state, and then on whatever else that candidate needs.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from scream._checks import Array
from scream._stateful import replaced
from scream.control.adaptive.protect.cost_to_go import DENSE, coupling
from scream.models.estimation import steady_filter
from scream.models.laws import Realised
from scream.models.model import Model
from scream.models.plant import Plant, retuned, sensors
from scream.models.riccati import spectral_radius

# The default uncertainty set.
GAINS_AND_DELAYS = ((0.5, 0), (2.0, 0), (1.0, 2))  # the actuator's gain, and further steps of delay
TUNINGS = (0.8, 1.2)  # factors on the modes' frequencies
LATE_GAINS = (0.5, 0.7, 1.0, 1.4, 2.0)  # each with a step more of delay, which harms most
UNEVEN = (1.4, 0.7)  # the gain of one input and of the others, a step late
EDGE = 0.995  # the slowest pole of a candidate near the edge of stability
EDGE_LEEWAY = (
    4.0  # times the budget: any offset rings that candidate for long, and the usual one would slow the learning
)
FEW_INPUTS = 4  # past this many, the inputs are perturbed only together
MOST_ENTRIES = 8  # past this many channels, they are perturbed in groups
FACTORED = 12  # states that each reading corrects, over the readings: below that the further states cost more
_BISECTIONS = 8  # find its gain to a thousandth
_FAINT = 1e-6  # of a channel's variance: enough for a filter to exist


class Candidate(NamedTuple):
    plant: Plant
    dynamics: Array  # from e to the next e, whose action is the base's own response
    coupling: Array  # the action's rows of the quadratic form that gives what e goes on to cost from the next step
    leeway: float = 1.0  # times the budget
    declared: bool = False  # whether the user listed it
    estimate: Array | None = None  # how its estimate of the state differs from the model's; see `entry_candidates`


def default_candidates(model: Model, base: Realised | None) -> list[Candidate]:
    """The base is taken to hold the true plant, so a candidate that it does not hold is not the true one.

    Between a gain that it holds and one that it does not, offsets ring the loop far more than at either. So a candidate
    is put there too.
    """
    plant, m = model.plant, len(model.K)

    def perturbed(gain: float | Array, delay: int = 1, A: Array = plant.A) -> Plant:
        return replaced(plant, A=A, B=gain * plant.B, delay=plant.delay + delay)

    def settles(gain: float) -> bool:
        return spectral_radius(closed_loop(model, base, perturbed(gain))) < EDGE

    late = {gain: candidate(model, base, perturbed(gain)) for gain in LATE_GAINS}
    others = [perturbed(gain, delay) for gain, delay in GAINS_AND_DELAYS]
    others += [perturbed(np.where(row, *UNEVEN)) for row in np.eye(m if 1 < m <= FEW_INPUTS else 0)]
    edges = []
    if len(plant.A) <= DENSE:
        others += [perturbed(1.0, 0, A) for each in TUNINGS if not np.array_equal(A := retuned(plant.A, each), plant.A)]
        for held, lost in (*pairwise(LATE_GAINS), *pairwise(LATE_GAINS[::-1])):
            if late[held] and not late[lost] and settles(held):
                edges.append(candidate(model, base, perturbed(_last(settles, held, lost))))
    found = filter(None, (*late.values(), *(candidate(model, base, each) for each in others)))
    return [*found, *(each._replace(leeway=EDGE_LEEWAY) for each in edges if each)]


def most_sensitive(model: Model, candidates: list[Candidate], count: int) -> list[Candidate]:
    """The `count` in which an offset's cost-to-go costs most, or with 0 all."""
    harms = [np.trace(each.coupling[:, model.size :]) / each.leeway for each in candidates]
    return [candidates[i] for i in sorted(np.argsort(harms)[-count:])]


def _last(holds: Callable[[float], bool], inside: float, outside: float) -> float:
    for _ in range(_BISECTIONS):
        middle = (inside + outside) / 2
        inside, outside = (middle, outside) if holds(middle) else (inside, middle)
    return inside


def entry_candidates(model: Model, own: Candidate) -> list[Candidate]:
    """The model again, for each channel that the whole disturbance may come through, if the readings cannot tell which.

    That matters only if the cost weighs what is not read. With f the gap between that plant's filter and the model's,
    and e the innovation, `estimate @ [f; e]` gives the next f, and then the gap between the states that are costed.
    """
    plant, C, channels = model.plant, model.plant.C, model.plant.E.shape[1]
    if C is None or channels <= len(C) or len(plant.A) > DENSE:
        return []
    weights = model.nominal.Q + model.watched
    if np.allclose(weights @ np.linalg.pinv(C) @ C, weights, rtol=0, atol=1e-9 * abs(weights).max()):
        return []
    found = []
    for group in np.array_split(np.arange(channels), min(channels, MOST_ENTRIES)):
        other = steady_filter(plant, np.where(np.isin(np.arange(channels), group), 1.0, _FAINT))
        innovation = np.hstack([-C @ plant.A, np.eye(len(C))])
        filtered = np.hstack([plant.A, -model.filter.L]) + other.L @ innovation
        costed = filtered + other.J @ innovation - np.hstack([0 * plant.A, model.filter.J])
        found.append(own._replace(estimate=np.vstack([filtered, costed])))
    return found


def check_plants(plant: Plant, others: Sequence[Plant]) -> None:
    for i, other in enumerate(others):
        if not isinstance(other, Plant):
            raise TypeError(f"possible_plants[{i}] must be a Plant; got {type(other).__name__}. See Plant.variants")
        same_readings = len(other.y_op) == len(plant.y_op) or (other.C is None and len(other.y_op) > len(plant.y_op))
        if len(other.inputs) != len(plant.inputs) or not same_readings or not np.isclose(other.dt, plant.dt):
            raise ValueError(f"possible_plants[{i}] is {other!r}; it needs the inputs, readings and dt of {plant!r}")


def candidate(model: Model, base: Realised | None, plant: Plant) -> Candidate | None:
    """None if the base does not hold this plant."""
    dynamics = closed_loop(model, base, plant)
    weights = np.pad(model.joint, (0, len(dynamics) - len(model.joint)))
    rows = coupling(dynamics, weights, slice(model.size, len(model.joint)))
    return None if rows is None else Candidate(plant, dynamics, rows)


def closed_loop(model: Model, base: Realised | None, true: Plant) -> Array:
    """The dynamics of an effect, when the model's filter and the base run on the `true` plant."""
    believed, (size, m), order = model.plant, model.B.shape, len(true.A)
    n, p = len(believed.A), len(believed.y_op)
    shared = n if believed.C is None and true.C is None else 0  # measured states stand in z already
    queued = (size - model.queue) // m
    counts = size, m, 0 if base is None else len(base.dynamics), order - shared, max(true.delay - queued, 0) * m
    z, u, s, hidden, older = np.split(np.eye(sum(counts)), np.cumsum(counts)[:-1])
    actions = np.vstack([older, z[model.queue :], u])  # oldest first
    acting = actions[len(actions) - (true.delay + 1) * m :][:m]
    x = _times(true.A, np.vstack([z[:shared], hidden])) + true.B @ acting
    following = _times(np.hstack([model.A, model.B]), np.vstack([z, u]))
    reading = _times(sensors(true)[:p], x)
    innovation = reading - _times(sensors(believed), following[:n])
    following += _times(model.G, innovation)
    if shared:
        following[:n] = reading
    if base is None:
        response, moved = -model.K @ following, s
    else:
        signals = np.vstack([s, _times(sensors(believed), z[:n]), np.zeros((p, z.shape[1]))])
        moved = base.dynamics @ signals + base.tracking @ (u - base.output @ signals)
        response = base.output[:, : len(s) + p] @ np.vstack([moved, _times(sensors(believed), following[:n])])
    dynamics = np.vstack([following, response, moved, x[shared:], actions[m : m + len(older)]])
    if not is_worth_factoring(model.G):
        return dynamics
    innovation[:, size : size + m] = 0.0  # the action is set from outside, between the steps
    ahead, dynamics = innovation @ dynamics, np.pad(dynamics, ((0, 0), (0, p)))
    dynamics[:size, :-p] -= model.G @ innovation
    dynamics[:size, -p:] = model.G
    return np.vstack([dynamics, np.pad(ahead, ((0, 0), (0, p)))])


def is_worth_factoring(gain: Array) -> bool:
    """A filter's correction makes a sparse plant dense, unless the few sums that it acts on are carried as states."""
    return bool(np.count_nonzero(gain) > FACTORED * gain.shape[1] ** 2)


def _times(matrix: Array, rows: Array) -> Array:
    return np.asarray((sparse.csr_array(matrix) if len(rows) > DENSE else matrix) @ rows)
