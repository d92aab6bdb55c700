"""The residual test: how well each plant predicts the readings, beside the model.

A plant's residuals hold the disturbance, which is no fault of the plant's. So each is first whitened by an
autoregression of its own, and its misfit is the energy of errors that were made before the readings came. If the whole
state is read and E does not span it, some directions hold no disturbance, and the true plant fits them to round-off.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse as sparse_arrays
from scipy.linalg import null_space

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import TINY, assign, dot, flushed
from scream._sparse import Sparse, multiply, row_dot
from scream._state import ByPrecision, Constant, Indices, Scalars, Scratch, scalars
from scream._stateful import replaced
from scream.control.adaptive.protect.uncertainty import FEW_INPUTS, Candidate, is_worth_factoring
from scream.control.loop import Loop
from scream.control.sensing import PRESENT
from scream.models.estimation import steady_filter
from scream.models.model import Model
from scream.models.plant import Plant, sensors
from scream.models.riccati import gramian

ORDER, LEAN_ORDER = 8, 2  # of each autoregression: enough for a load and three tones, or for one tone
FITTING, FORGETTING = 0.99, 0.97  # of its coefficients, and of the misfits
SETTLING = 12  # steps with every reading, before errors count
REFUTED = 10.0  # times a plant's misfit: the model's, when it is refuted
RULED_OUT, DECLARED_OUT = 3.0, 1000.0  # times the model's misfit: for a default doubt, and for one of the user's
BETTER = 0.5  # of the model's misfit: a plant that fits so much better is possible again
FAILURES = (0.0, -0.7)  # the gains of an actuator that is dead, and reversed
SLUGGISH = (0.25,) * 4  # how an action is spread over the next steps by a lag that the model lacks
WHITENED = 1e-9  # of the model's residual: to leave less of a steady load is no merit of another plant's
LATER = 1e-3  # the weight of where an input goes on to, beside where it enters: it only breaks ties
ROUND_OFF = ByPrecision(1e-20, 1e-10)  # of the readings' energy


class ResidualTest(NamedTuple):
    """The plants are the candidates', the failures, and last the model with a further lag, which can look dead.

    A lane is one direction of one plant's residual.
    """

    predictors: Sparse  # from `seen` to the next of all plants' predictions
    predicted: Sparse  # from those to the lanes
    directions: Constant  # (direction, reading); the first `undisturbed` hold no disturbance
    bars: Constant  # (candidate): the ratio that rules it out
    seen: Array  # the predictions, the last readings, and the last actions, newest first
    backward: Array  # (stage, lane), as are the next two
    correlations: Array
    energies: Array
    misfits: Array  # (lane), as is the next
    agreements: Array  # with the preview
    told: Array  # (direction): the preview's energy
    ratios: Array  # (plant): its misfit over the model's
    possible: Indices  # (candidate)
    errors: Scratch
    delayed: Scratch
    following: Scratch
    now: Scalars
    undisturbed: int


def failures(plant: Plant) -> list[Plant]:
    """Each input dead, and then each reversed. Many inputs are doubted only together."""
    m = len(plant.inputs)
    each = np.eye(m, dtype=bool) if m <= FEW_INPUTS else np.ones((1, m), bool)
    return [replaced(plant, B=np.where(row, gain, 1.0) * plant.B) for gain in FAILURES for row in each]


def residual_test(model: Model, candidates: Sequence[Candidate], *, lean: bool) -> ResidualTest:
    plants, (directions, undisturbed) = [each.plant for each in candidates] + failures(model.plant), _directions(model)
    slots = max(model.plant.delay + len(SLUGGISH), *(1 + plant.delay for plant in plants))
    parts = [_predictor(model, plant, directions, slots, (1.0,)) for plant in plants]
    plants.append(model.plant)
    own, inputs, outputs = zip(*parts, _predictor(model, model.plant, directions, slots, SLUGGISH), strict=True)
    predictors = sparse_arrays.hstack([sparse_arrays.block_diag(own), sparse_arrays.csr_array(np.vstack(inputs))])
    lanes = len(plants) * len(directions)
    return ResidualTest(
        predictors=_sparse(predictors),
        predicted=_sparse(sparse_arrays.block_diag(outputs)),
        directions=directions,
        bars=np.array([DECLARED_OUT if each.declared else RULED_OUT for each in candidates]),
        seen=np.zeros(predictors.shape[1]),
        **{name: np.zeros((LEAN_ORDER if lean else ORDER, lanes)) for name in ("backward", "correlations", "energies")},
        **{name: np.zeros(lanes) for name in ("misfits", "agreements", "errors", "delayed")},
        told=np.zeros(len(directions)),
        ratios=np.ones(len(plants)),
        possible=np.ones(len(candidates), np.int64),
        following=np.zeros(predictors.shape[0]),
        now=scalars(floor=0.0, parity=1.0, clean=0, counted=0),
        undisturbed=undisturbed,
    )


def _sparse(matrix: Any) -> Sparse:
    rows = sparse_arrays.csr_array(matrix)
    rows.eliminate_zeros()
    rows.sort_indices()
    return Sparse(rows.indptr.astype(np.int64), rows.indices.astype(np.int64), rows.data.astype(float))


def _directions(model: Model) -> tuple[Array, int]:
    """The few combinations of readings that the inputs move most: among the undisturbed ones, and among the rest."""
    plant, C, m = model.plant, sensors(model.plant), len(model.K)
    scales = model.scales if plant.C is None else 1 / np.sqrt(np.diag(model.spread))
    pushes = plant.B / np.sqrt(np.diag(model.curvature))
    reach = scales[:, None] * (C @ gramian(plant.A.T, pushes @ pushes.T) @ C.T) * scales
    if plant.C is None:  # each step is then predicted from the last state, so an input shows only where it enters
        entry = scales[:, None] * (pushes @ pushes.T) * scales
        reach = entry / np.trace(entry) + LATER * reach / np.trace(reach)
    E = scales[:, None] * plant.E if plant.C is None else np.eye(len(C))
    free = null_space((E / np.maximum(np.linalg.norm(E, axis=0), 1e-300)).T, 1e-9)
    parts = [basis @ np.linalg.eigh(basis.T @ reach @ basis)[1][:, ::-1] for basis in (free, null_space(free.T))]
    return np.ascontiguousarray(np.hstack([parts[0][:, : m + 1], parts[1][:, :m]]).T * scales), min(
        free.shape[1], m + 1
    )


def _predictor(
    model: Model, plant: Plant, directions: Array, slots: int, taps: Sequence[float]
) -> tuple[Array, Array, Array]:
    """Its dynamics, its gain on the last readings and actions, and its output in the `directions`."""
    (n, m), p, C = plant.B.shape, len(model.plant.y_op), sensors(plant)
    L = np.eye(n, p)
    if plant.C is not None:
        same = plant.A.shape == model.plant.A.shape and np.array_equal(plant.A, model.plant.A)
        L = (model.filter if same and np.array_equal(C, sensors(model.plant)) else steady_filter(plant)).L
    gains = np.zeros((n, p + slots * m))
    gains[:, :p], gains[:, p + plant.delay * m :][:, : len(taps) * m] = plant.A @ L, np.kron(taps, plant.B)
    if plant.C is None and n == p:  # it has no memory, so only the directions need predicting
        return np.zeros((len(directions),) * 2), directions @ gains, np.eye(len(directions))
    if is_worth_factoring(L):
        lifted = np.vstack([np.eye(n), C[:p]])
        return lifted @ np.hstack([plant.A, -gains[:, :p]]), lifted @ gains, directions @ np.eye(p, n + p, n)
    return plant.A - gains[:, :p] @ C[:p], gains, directions @ C[:p]


@kernel
def weigh(test: ResidualTest, loop: Loop, previewed: Array, probed: bool, hurried: bool) -> None:
    """Updates each plant's ratio, and which candidates are possible.

    An action that knows the disturbance in advance hides it, and so makes a weaker plant fit better. So each plant may
    use the `previewed` innovation too. Measured signals tell of it in a way that only the pool knows: with those, only
    undisturbed directions are heard, unless the plant is being `probed`.
    """
    now, sensing, count = test.now[0], loop.sensing, len(test.directions)
    _predict(test, loop)
    complete, moved = sensing.now[0]["measured"] != 0 and not hurried, False
    for i in range(len(sensing.gaps)):
        complete &= sensing.gaps[i] == PRESENT
        moved |= sensing.screen.sensors[i]["resolution"] < math.inf  # until then, the rounding may be of any size
    complete &= moved
    now["clean"] = min(now["clean"] + 1, SETTLING) if complete else 0
    if not complete:
        return
    size = 0.0
    for i in range(count):
        value, told = dot(test.directions[i], sensing.readings), dot(test.directions[i], previewed)
        test.told[i] = flushed(FITTING * test.told[i] + told * told)
        for j in range(len(sensing.readings)):
            noise = ROUND_OFF * (sensing.readings[j] ** 2 + sensing.y_op[j] ** 2)
            size += test.directions[i, j] ** 2 * (noise + sensing.screen.sensors[j]["rounding"] ** 2 / 12.0)
        for lane in range(i, len(test.errors), count):
            test.errors[lane] = value - test.errors[lane]
        for lane in range(i, len(test.errors) if test.told[i] > 0.0 else 0, count):
            test.agreements[lane] = flushed(FITTING * test.agreements[lane] + told * test.errors[lane])
            test.errors[lane] -= told * test.agreements[lane] / test.told[i]
    _whiten(test)
    if now["clean"] < SETTLING:
        return
    now["floor"], now["counted"] = flushed(FORGETTING * now["floor"] + size), min(now["counted"] + 1, SETTLING)
    for lane in range(len(test.errors)):
        test.misfits[lane] = flushed(FORGETTING * test.misfits[lane] + test.errors[lane] ** 2)
    if now["counted"] == SETTLING:
        _judge(test, test.undisturbed if len(loop.forecast) > 0 and not probed else count)


@kernel
def _predict(test: ResidualTest, loop: Loop) -> None:
    """Sets `errors` to what each lane expects."""
    seen, first, p, m = test.seen, len(test.following), len(loop.sensing.readings), len(loop.action)
    for j in range(len(seen) - 1, first + p + m - 1, -1):
        seen[j] = seen[j - m]
    assign(seen[first + p : first + p + m], loop.sensing.point[len(loop.B) :])
    multiply(test.following, test.predictors, seen)
    for i in range(first):
        seen[i] = flushed(test.following[i])
    multiply(test.errors, test.predicted, seen)
    for i in range(p):
        seen[first + i] = 0.0 if loop.sensing.now[0]["doubting"] else row_dot(loop.sensing.C, i, loop.sensing.point)


@kernel
def _whiten(test: ResidualTest) -> None:
    """Burg's lattice, over all lanes at once."""
    errors, carried = test.errors, test.delayed
    assign(carried, errors)
    for s in range(len(test.backward)):
        backward, correlations, energies = test.backward[s], test.correlations[s], test.energies[s]
        for lane in range(len(errors)):
            forward, old, reflection = errors[lane], backward[lane], correlations[lane] / (energies[lane] + TINY)
            backward[lane] = carried[lane]
            errors[lane], carried[lane] = forward - reflection * old, old - reflection * forward
            correlations[lane] = flushed(FITTING * correlations[lane] + 2.0 * forward * old)
            energies[lane] = flushed(FITTING * energies[lane] + forward * forward + old * old)


@kernel
def _judge(test: ResidualTest, heard: int) -> None:
    now, count, floor = test.now[0], len(test.directions), test.now[0]["floor"] + TINY
    now["parity"], refuted = 1.0, False  # the least ratio in the parity space, which holds no disturbance
    for j in range(len(test.ratios)):
        ratio = 1.0
        for i in range(heard):
            least = floor + WHITENED * test.energies[0, i]
            ratio = min(max(ratio * ((test.misfits[j * count + i] + least) / (test.misfits[i] + least)), 1e-15), 1e15)
            now["parity"] = min(now["parity"], ratio) if i + 1 == test.undisturbed else now["parity"]
        test.ratios[j] = ratio
        refuted |= j < len(test.possible) and ratio < BETTER
    for j in range(len(test.possible)):
        # What the data have ruled out stays so while they say nothing, as they do in a settled loop.
        test.possible[j] = test.ratios[j] < test.bars[j] and (test.possible[j] != 0 or refuted)


@kernel
def is_hearing(test: ResidualTest) -> bool:
    """Whether this step has entered the ratios."""
    return bool(test.now[0]["clean"] == SETTLING)


@kernel
def readmit(test: ResidualTest, discredited: bool) -> None:
    """While the disturbance grows, the model may be the cause. A plant is then out only if it is far worse.

    To be worse than a model that is `discredited` rules nothing out.
    """
    for j in range(len(test.possible)):
        test.possible[j] |= discredited or test.ratios[j] < DECLARED_OUT


@kernel
def mirrors(test: ResidualTest) -> bool:
    """Whether the disturbance mostly mirrors an input, as it does if it is cancelled, or if that input is dead."""
    count, raw, found = len(test.directions), test.energies[0], False
    for j in range(len(test.possible), len(test.ratios) - 1):
        own = theirs = 0.0
        for i in range(count):
            own, theirs = own + raw[i], theirs + raw[j * count + i]
        found |= REFUTED * theirs < 2.0 * own
    return found
