"""Sensing on a nonlinear plant: one extended Kalman filter gives the state and the last disturbance.

If the whole state is read, the filter fits d to each step by least squares. Where a channel has less than its usual
effect, that would magnify an error of the model, so there the surprise is kept as a plain push on the state instead.
Behind sensors the disturbance that is learnt is the innovation, as it is on a linear plant.
"""

from typing import Any, NamedTuple

import numpy as np

from scream._checks import LARGEST, Array
from scream._compile import call, kernel
from scream._linalg import add_product, add_rows, add_scaled, assign, clear, dot, flushed, in_range, product
from scream._sparse import multiply
from scream._state import ByPrecision, Constant, Indices, Scalars, Scratch, scalars
from scream.control import gaps, screening
from scream.control.loop import Loop
from scream.control.screening import SOUND
from scream.control.sensing import MISSING, PRESENT, nearest_turn
from scream.learning import cholesky
from scream.models.estimation import scaled_inverse
from scream.models.model import Model
from scream.models.nonlinear import Inverse, differentiate, face, inverse, move
from scream.models.plant import sensors
from scream.models.tape import DISTURBANCE_SLOPES, READING, READING_SLOPES, SLOPES, STEP

FAINT = 1e-3  # of a channel's usual squared effect: the variance of what the channels leave out
WEAK, SPILL_DECAY = 0.4, 0.9  # with less of that effect, part of a surprise spills into a push, which fades so
USUAL_DECAY, USUAL_GROWTH = 0.999, 1.2  # one wild state must not make a channel seem weak for long
BIAS_BANDWIDTH = 0.05  # of the estimate of what the channels leave out
MISFIT, MISFIT_MEMORY = 0.01, 0.99  # that much of the disturbance's energy, left out, shows that the model is wrong
UNSEEN = 100.0  # times the steady covariance: that of the state before the first reading
VAGUEST = ByPrecision(1e10, 1e4)  # times that: past this, an unstable plant's would overflow


class Estimator(NamedTuple):
    """States are less their operating point. Behind sensors, costs are judged at the state plus `shift`."""

    x_op: Constant
    spread: Constant  # of d, behind sensors
    noise: Constant
    first: Constant  # the covariance at the start
    C: Constant  # (state, reading); empty if the readings are nonlinear
    agreeing: Inverse  # what makes the estimate agree with the sensors
    state: Array
    unread: Array  # the state, before the last reading
    covariance: Array
    shift: Array
    kick: Array  # (state, reading): from an innovation to the next state, and then to the shift
    lean: Array
    usual: Array  # (channel): its squared effect, at its recent peak
    bias: Array
    spill: Array
    d: Array  # the model's last argument
    leftover: Array  # what the model then left unexplained
    guessed: Array  # the sum of the guesses since the last reading
    argument: Scratch
    predicted: Scratch
    slopes: Scratch  # (state, input or channel; next state)
    sensed: Scratch  # (state, reading)
    carried: Scratch
    cross: Scratch  # (state, reading)
    gain: Scratch
    factor: Scratch
    miss: Scratch
    now: Scalars


def estimator(model: Model, *, curved: bool) -> Estimator:
    plant, steady, C = model.plant, model.filter, sensors(model.plant)
    (p, n), m, c, q = C.shape, len(plant.u_op), plant.E.shape[1], 0 if plant.C is None else len(C)
    spread, noise = np.zeros((0, 0)), np.diag(FAINT / model.scales**2)
    first = noise / FAINT
    if q:
        unit = np.linalg.pinv(plant.E * model.scales[:, None]) * model.scales
        spread, noise, first = unit @ steady.process @ unit.T, steady.sensor, UNSEEN * steady.covariance
    agreeing = (steady.J @ model.spread @ scaled_inverse(steady.sensor))[:, :q]
    return Estimator(
        x_op=plant.x_op.copy(),
        spread=np.array(spread, order="C"),
        noise=np.array(noise, order="C"),
        first=np.array(first, order="C"),
        C=np.array(C.T[: 0 if curved else n], order="C"),
        agreeing=inverse(agreeing, np.sqrt(np.diag(model.spread))[:q]),
        state=np.zeros(n),
        unread=np.zeros(n),
        covariance=np.array(first, order="C"),
        shift=np.zeros(n),
        kick=np.array(steady.L[:, :q], order="C"),
        lean=np.array(steady.J[:, :q], order="C"),
        usual=((plant.E * model.scales[:, None]) ** 2).sum(axis=0),
        bias=np.zeros(n),
        spill=np.zeros(n),
        d=np.zeros(c),
        leftover=np.zeros(n),
        guessed=np.zeros(len(model.channels[0])),
        argument=np.zeros(n + m + c),
        predicted=np.zeros(n),
        slopes=np.zeros((n + m + c, n)),
        sensed=np.zeros((n, p)),
        carried=np.zeros((max(n, c), n)),
        cross=np.zeros((n, p)),
        gain=np.zeros((n, p)),
        factor=np.zeros((p, p)),
        miss=np.zeros(p),
        now=scalars(failed=0, felt=0.0, left=0.0),
    )


@kernel
def estimate(ekf: Estimator, loop: Loop, model: Any, measured: Array) -> None:
    """Takes the place of `sense`, and leaves the loop's sensing as that would."""
    sensing, n, direct = loop.sensing, len(ekf.state), len(ekf.spread) == 0
    now, span, guess = sensing.now[0], sensing.bridge.now[0], sensing.bridge.expected
    gaps.guess(sensing.bridge, guess)
    add_scaled(ekf.guessed, 1.0, guess)
    if now["doubting"]:  # wild or not, that reading is not built on: the filter starts again from before it
        assign(ekf.state, ekf.unread)
        now["begun"] = 0
    if not _predict(ekf, loop, model):
        now["begun"] = 0
    present = _read(ekf, loop, model, measured)
    whole = gaps.count(sensing.bridge, present == 0)
    now["measured"] = present > 0 and now["begun"] and whole and not now["doubting"]
    assign(ekf.unread, ekf.predicted)
    _weigh(ekf, sensing.gaps)
    if direct:
        _recover(ekf, loop, model)
    else:
        _filter(ekf, loop, present == len(sensing.gaps) and span["gap"] == 0)
    if not (in_range(ekf.state) and in_range(ekf.shift) and in_range(sensing.d) and in_range(ekf.leftover)):
        _start_again(ekf, loop)
    _bridge(ekf, loop, present == 0)
    multiply(sensing.innovation, sensing.from_channels, sensing.d)
    now["begun"] |= present > 0
    size, m = len(loop.B), len(loop.action)
    assign(sensing.point[:n], ekf.state)
    add_scaled(sensing.point[:n], 1.0, ekf.shift)
    assign(sensing.point[n : loop.queue], sensing.innovation)
    assign(sensing.point[loop.queue : size], sensing.point[size : size + m])


@kernel
def _bridge(ekf: Estimator, loop: Loop, lost: bool) -> None:
    """Without evidence the disturbance is the guess. After a gap it is the steady one that the reading stands for."""
    sensing, span, exact = loop.sensing, loop.sensing.bridge, loop.sensing.kalman
    gap, measured = span.now[0]["gap"], sensing.now[0]["measured"]
    if measured and gap > 0:
        for at, i in enumerate(exact.uncertain):
            exact.correction[at] = ekf.state[i] - ekf.unread[i] - dot(ekf.kick[i], span.expected)
        gaps.gathered(span, exact.correction, sensing.d)
        add_scaled(sensing.d, 1.0 / (gap + 1), ekf.guessed)
    if measured:
        gaps.note(span, sensing.d)
    else:
        assign(sensing.d, span.expected)
    span.now[0]["gap"] = gap + 1 if lost else 0
    clear(ekf.guessed[: 0 if lost else len(ekf.guessed)])


@kernel
def foresee(ekf: Estimator, loop: Loop, model: Any, readings: Array) -> None:
    """Writes the next readings, if the last disturbance came again. It changes only scratch."""
    _step(ekf, loop, model)
    if len(ekf.spread) == 0:
        assign(readings, ekf.predicted)
        add_scaled(readings, 1.0, ekf.leftover)
        return
    if len(ekf.C) == 0:
        call(model, READING, ekf.predicted, readings)
    else:
        assign(readings, loop.sensing.y_op)
        add_scaled(ekf.predicted, -1.0, ekf.x_op)
        add_rows(readings, 1.0, ekf.predicted, ekf.C)
    add_scaled(readings, 1.0, loop.sensing.d)


@kernel
def _step(ekf: Estimator, loop: Loop, model: Any) -> None:
    """Sets `predicted` to the model's next state, with its operating point."""
    n, m = len(ekf.state), len(loop.action)
    assign(ekf.argument[n : n + m], loop.action)
    assign(ekf.argument[n + m :], ekf.d)
    for i in range(n):
        ekf.argument[i] = ekf.x_op[i] + ekf.state[i]
    call(model, STEP, ekf.argument, ekf.predicted)


@kernel
def _predict(ekf: Estimator, loop: Loop, model: Any) -> bool:
    """Sets `predicted` and its covariance. With no past the state stays. A filter whose model fails starts again."""
    n, m, P, direct = len(ekf.state), len(loop.action), ekf.covariance, len(ekf.spread) == 0
    if direct:
        assign(ekf.d, loop.sensing.bridge.expected)
    _step(ekf, loop, model)
    differentiate(model, SLOPES, ekf.argument, ekf.slopes[: n + m].ravel())
    differentiate(model, DISTURBANCE_SLOPES, ekf.argument, ekf.slopes[n + m :].ravel())
    for i in range(n):
        ekf.spill[i] = flushed(SPILL_DECAY * ekf.spill[i])
        ekf.predicted[i] += ekf.spill[i] - ekf.x_op[i]
    ekf.now[0]["failed"] = not in_range(ekf.predicted)
    if ekf.now[0]["failed"] or not loop.sensing.now[0]["begun"]:
        assign(ekf.predicted, ekf.state)
        clear(ekf.predicted[: n if ekf.now[0]["failed"] and not direct else 0])
        assign(P.ravel(), ekf.first.ravel())
        return False
    E, vague = ekf.slopes[n + m :], False
    for i in range(n):
        clear(ekf.carried[i])
        add_rows(ekf.carried[i], 1.0, P[i], ekf.slopes)
    clear(P.ravel())
    _add_outer(P, ekf.slopes[:n], ekf.carried)
    for c in range(len(E)):
        clear(ekf.carried[c])
        if direct:
            most = USUAL_GROWTH * ekf.usual[c] if ekf.usual[c] > 0.0 else LARGEST
            ekf.usual[c] = flushed(max(USUAL_DECAY * ekf.usual[c], min(_effect(ekf, E[c]), most)))
            add_scaled(ekf.carried[c], 1.0 / ekf.usual[c] if ekf.usual[c] > 0.0 else 0.0, E[c])
        else:
            add_rows(ekf.carried[c], 1.0, ekf.spread[c], E)
    _add_outer(P, E, ekf.carried)
    for i in range(n):
        vague |= not P[i, i] <= VAGUEST * ekf.first[i, i] and (ekf.first[i, i] > 0.0 or not in_range(P[i]))
    if vague:
        assign(P.ravel(), ekf.first.ravel())
    return True


@kernel
def _effect(ekf: Estimator, slopes: Array) -> float:
    total = 0.0
    for i in range(len(slopes)):
        total += slopes[i] ** 2 / ekf.first[i, i]
    return total


@kernel
def _add_outer(out: Array, left: Array, right: Array) -> None:
    """out += left' right."""
    for j in range(len(left)):
        for i in range(len(out)):
            if left[j, i] != 0.0:
                add_scaled(out[i], left[j, i], right[j])


@kernel
def _read(ekf: Estimator, loop: Loop, model: Any, measured: Array) -> int:
    """Screens the readings, sets how far those that are used `miss` the prediction, and counts them."""
    sensing, n, present = loop.sensing, len(ekf.state), 0
    now, screen, expected = sensing.now[0], sensing.screen, sensing.innovation
    if len(ekf.C) > 0:
        assign(ekf.sensed.ravel(), ekf.C.ravel())
        clear(expected)
        add_rows(expected, 1.0, ekf.predicted, ekf.C)
    else:
        for i in range(n):
            ekf.carried[0, i] = ekf.x_op[i] + ekf.predicted[i]
        call(model, READING, ekf.carried[0], expected)
        differentiate(model, READING_SLOPES, ekf.carried[0], ekf.sensed.ravel())
        add_scaled(expected, -1.0, sensing.y_op)
    sound = in_range(expected)
    ekf.now[0]["failed"] |= not sound
    now["faulty"] = now["news"] = now["doubting"] = 0
    screen.news[:] = SOUND
    for i in range(len(expected)):
        sensing.gaps[i], ekf.miss[i] = MISSING, 0.0
        if sound and len(measured) > 0 and loop.given.absent[i] == 0:
            reading = nearest_turn(measured[i] - sensing.y_op[i], expected[i], sensing.wraps[i])
            if screening.usable(screen, i, loop.now[0]["steps"], measured[i], reading, reading - expected[i]):
                sensing.gaps[i], sensing.readings[i], ekf.miss[i] = PRESENT, reading, reading - expected[i]
                present += 1
        now["doubting"] |= screen.sensors[i]["doubted"] > 0
        now["faulty"] += screen.faults[i] != SOUND
        now["news"] += screen.news[i] != SOUND
    return present


@kernel
def _weigh(ekf: Estimator, came: Indices) -> None:
    """Sets the gain on the readings that came, and takes what they tell from the covariance."""
    P, S = ekf.covariance, ekf.factor
    for i in range(len(P)):
        clear(ekf.cross[i])
        add_rows(ekf.cross[i], 1.0, P[i], ekf.sensed)
    assign(S.ravel(), ekf.noise.ravel())
    _add_outer(S, ekf.sensed, ekf.cross)
    for j in range(len(came)):
        if came[j] == MISSING:
            for i in range(len(came)):
                S[i, j] = S[j, i] = 1.0 if i == j else 0.0
            for i in range(len(P)):
                ekf.cross[i, j] = 0.0
    cholesky.factorise(S, S, 0.0)
    for i in range(len(P)):
        assign(ekf.gain[i], ekf.cross[i])
        cholesky.solve(S, ekf.gain[i])
        for j in range(i + 1):
            P[i, j] = P[j, i] = flushed(P[i, j] - dot(ekf.gain[i], ekf.cross[j]))


@kernel
def _recover(ekf: Estimator, loop: Loop, model: Any) -> None:
    """A state that is read is known, even where the model says that nothing could have moved it there."""
    sensing, n, first = loop.sensing, len(ekf.state), len(ekf.argument) - len(ekf.d)
    measured = sensing.now[0]["measured"] != 0 and sensing.bridge.now[0]["gap"] == 0
    product(ekf.state, ekf.gain, ekf.miss)
    cholesky.solve(ekf.factor, ekf.miss)
    for c in range(len(ekf.d) if measured else 0):
        if ekf.usual[c] > 0.0:
            E = ekf.slopes[first + c]
            surprise, share = dot(E, ekf.miss) / ekf.usual[c], min(_effect(ekf, E) / (WEAK * ekf.usual[c]), 1.0)
            ekf.d[c] += share * surprise
            add_scaled(ekf.spill, (1.0 - share) * surprise, E)
    assign(sensing.d, ekf.d)
    assign(ekf.argument[first:], ekf.d)
    call(model, STEP, ekf.argument, ekf.leftover)
    for i in range(n):
        read = sensing.gaps[i] == PRESENT
        ekf.state[i] = sensing.readings[i] if read else ekf.state[i] + ekf.predicted[i] + ekf.bias[i]
        ekf.leftover[i] = ekf.state[i] + ekf.x_op[i] - ekf.leftover[i] if sensing.now[0]["begun"] else 0.0
        for j in range(n if read else 0):
            ekf.covariance[i, j] = ekf.covariance[j, i] = 0.0
    if measured and in_range(ekf.leftover):
        _note_misfit(ekf)


@kernel
def _note_misfit(ekf: Estimator) -> None:
    now, left = ekf.now[0], ekf.predicted
    for i in range(len(left)):
        left[i] = ekf.leftover[i] - ekf.spill[i]
        ekf.bias[i] = flushed(ekf.bias[i] + BIAS_BANDWIDTH * (left[i] - ekf.bias[i]))
    now["left"], now["felt"] = (
        flushed(MISFIT_MEMORY * now["left"] + _effect(ekf, left)),
        flushed(MISFIT_MEMORY * now["felt"]),
    )
    for c in range(len(ekf.d)):
        now["felt"] += ekf.usual[c] * ekf.d[c] ** 2


@kernel
def misfit(ekf: Estimator) -> float:
    """From 0 to 1, how plainly the plant has lately moved as no disturbance could move the model."""
    now = ekf.now[0]
    return float(now["left"] / max(MISFIT * now["felt"], now["left"])) if now["left"] > 0.0 else 0.0


@kernel
def _filter(ekf: Estimator, loop: Loop, regular: bool) -> None:
    """The forecast stands in for the innovation of a reading that did not come."""
    sensing, n, guess = loop.sensing, len(ekf.state), loop.sensing.bridge.expected
    if regular:
        assign(ekf.kick.ravel(), ekf.gain.ravel())
        _agree(ekf, sensing.innovation)
    for j in range(len(guess)):
        sensing.d[j] = guess[j] if sensing.gaps[j] == MISSING else ekf.miss[j]
        ekf.miss[j] = sensing.d[j] - guess[j]
    product(ekf.leftover, ekf.kick, guess)
    add_product(ekf.leftover, 1.0, ekf.gain, ekf.miss)
    product(ekf.shift, ekf.lean, sensing.d if sensing.now[0]["measured"] else guess)
    for i in range(n):
        ekf.state[i] = flushed(ekf.predicted[i] + ekf.leftover[i])


@kernel
def _agree(ekf: Estimator, left: Array) -> None:
    """Sets `lean`: for each innovation, the shift that makes up for what the gain leaves of it."""
    face(ekf.agreeing, ekf.sensed)
    for j in range(len(left)):
        clear(left)
        left[j] = 1.0
        for i in range(len(ekf.state)):
            add_scaled(left, -ekf.gain[i, j], ekf.sensed[i])
        clear(ekf.shift)
        move(ekf.agreeing, left, ekf.shift)
        for i in range(len(ekf.state)):
            ekf.lean[i, j] = ekf.shift[i]


@kernel
def _start_again(ekf: Estimator, loop: Loop) -> None:
    """After an overflow, only the state's finite entries are kept."""
    loop.sensing.now[0]["measured"], ekf.now[0]["failed"] = 0, 1
    for i in range(len(ekf.state)):
        ekf.state[i] = ekf.state[i] if in_range(ekf.state[i : i + 1]) else 0.0
    assign(ekf.covariance.ravel(), ekf.first.ravel())
    clear(ekf.shift)
    clear(ekf.leftover)
    clear(ekf.d)
    clear(ekf.spill)
    clear(ekf.kick.ravel())
    clear(ekf.lean.ravel())
