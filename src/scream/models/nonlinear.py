"""The nonlinear model of what is controlled."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array, frozen
from scream._compile import bind, call, kernel
from scream._linalg import EPSILON, add_rows, assign, clear, dot, in_range
from scream._state import ByPrecision, Constant, Scratch
from scream._stateful import options_of, replaced
from scream.errors import warn
from scream.learning import cholesky
from scream.models import tape
from scream.models.costs import Cost, nominal_cost
from scream.models.estimation import FilterError
from scream.models.model import Model, target_states
from scream.models.plant import Plant, sensors
from scream.models.riccati import RiccatiError, spectral_radius
from scream.models.symbols import Function, Traced
from scream.models.tape import DISTURBANCE_SLOPES, READING, READING_SLOPES, SLOPES, STEP

MOST_STATES, MOST_SUBSTEPS = 100, 64
SUBSTEP = 0.5  # of the fastest time constant at the operating point
NEWTON_STEPS = 6  # from one reference's state to the next's
DISCOUNT = 0.95  # the spectral radius that A is shrunk to, at most, where it has no gains
PROBES = 200  # points at which an input is looked for, from a thousandth of the operating point away to far beyond it
RIDGE = ByPrecision(1e-10, 1e-5)
_LINEAR_ONLY = ("A", "B", "E", "D", "delay", "y_op", "known")


def _linear_only(name: str, remedy: str) -> Any:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        """It is for linear plants only."""
        raise TypeError(f"{name} is for linear plants, not for a NonlinearPlant; use {remedy}.{name}")

    return staticmethod(refuse)


class NonlinearPlant(Plant):
    """x' = step(x, u, d), sampled every `dt`. It needs the extra `nonlinear`.

    The model and its derivatives are compiled, and no C compiler is needed. `A`, `B`, `E` and `C` are those of
    `linearised`, the plant's first-order terms at the operating point.

    Args:
        step: a casadi.Function, or a Python function of CasADi's symbols. If it takes only (x, u), a disturbance is
            added to each state.
        x_op, u_op: the set point until a reference is given, and the action that costs nothing.
        disturbances: the number of entries of d, or their names. By default, those that `step` uses.
        sensors: a function of x that gives the readings. For readings that are linear in x give `C`. With either,
            the state is estimated by an extended Kalman filter.
        options: names, covariances, and the sensors' ranges and wraps, as for `Plant`.

    >>> plant = NonlinearPlant(lambda x, u, d: x - 0.1 * x**3 + u + d, x_op=[1.0], u_op=[0.1])
    >>> plant.step([2.0], [0.0]), plant.A
    (array([1.2]), array([[0.7]]))
    """

    def __init__(
        self,
        step: Function,
        dt: float = 1.0,
        *,
        x_op: ArrayLike,
        u_op: ArrayLike,
        disturbances: int | Sequence[str] | None = None,
        sensors: Function | None = None,
        **options: Any,
    ) -> None:
        if given := options.keys() & _LINEAR_ONLY:
            raise TypeError(f"NonlinearPlant takes no {min(given)}; write it into step, with further states if need be")
        if sensors is not None and options.get("C") is not None:
            raise ValueError("sensors takes C's place; give one or the other")
        recorded: Any = step  # as a checkpoint holds it
        if not isinstance(recorded, np.ndarray):
            recorded = Traced("step", step, x_op, u_op, _count(disturbances)).tape(sensors)
        self._tape = frozen(np.array(recorded, float))
        tape.check(self._tape, 3 * MOST_STATES)
        n, planned, disturbed, p, sensed = tape.lengths(self._tape)
        m, c = planned // _checks.count("the number of states", n, most=MOST_STATES) - n, disturbed // n
        tape.check(self._tape, n + m + c if (planned, disturbed, sensed) == (n * (n + m), n * c, n * p) else 0)
        x_op, u_op = _checks.vector("x_op", x_op, n, fill=True), _checks.vector("u_op", u_op, m, fill=True)
        point = np.concatenate([x_op, u_op, np.zeros(c)])
        parts = [evaluated(self, part, point) for part in (SLOPES, DISTURBANCE_SLOPES, READING_SLOPES, READING, STEP)]
        if not all(map(in_range, parts)):
            raise ValueError(f"the model is not finite at x_op = {x_op}, u_op = {u_op}; move them")
        A, B = np.split(parts[0].reshape(-1, n).T, [n], axis=1)
        if p:
            options |= {"C": parts[2].reshape(n, p).T, "y_op": parts[3]}
        names: Any = disturbances if np.iterable(disturbances) else None
        E = parts[1].reshape(c, n).T
        self.linearised = Plant(A, B, E, dt, x_op=x_op, u_op=u_op, disturbances=names, **options)
        vars(self).update(vars(self.linearised))
        self._curved = p > 0

    @classmethod
    def from_continuous(  # type: ignore[override]
        cls,
        rates: Function,
        *,
        dt: float,
        x_op: ArrayLike,
        u_op: ArrayLike,
        substeps: int | None = None,
        **options: Any,
    ) -> Self:
        """Samples dx/dt = rates(x, u, d) by the classical Runge-Kutta rule, with u and d held.

        Args:
            substeps: of that rule in a step. By default none is longer than half the fastest time constant at the
                operating point; give more if the plant is faster elsewhere.
        """
        traced, dt = Traced("rates", rates, x_op, u_op, _count(options.get("disturbances"))), _checks.number("dt", dt)
        slope, x = traced.function(traced.value), traced.x
        if substeps is None:
            point = (
                _checks.vector("x_op", x_op, x.numel(), fill=True),
                _checks.vector("u_op", u_op, traced.u.numel(), fill=True),
            )
            drift = traced.function(traced.casadi.jacobian(traced.value, x))(*point, 0).full()
            substeps = max(math.ceil(spectral_radius(drift) * dt / SUBSTEP), 1) if np.isfinite(drift).all() else 1
            if substeps > MOST_SUBSTEPS:
                raise ValueError(
                    f"rates is too stiff for dt = {dt:g}: shorten dt, or take its fastest states as settled"
                )
        h = dt / _checks.count("substeps", substeps, most=MOST_SUBSTEPS)
        for _ in range(substeps):
            k = [slope(x, traced.u, traced.d)]
            for part in (0.5, 0.5, 1.0):
                k.append(slope(x + part * h * k[-1], traced.u, traced.d))
            x = x + h / 6 * (k[0] + 2 * k[1] + 2 * k[2] + k[3])
        return cls(traced.function(x), dt, x_op=x_op, u_op=u_op, **options)

    from_transfer_function = _linear_only("from_transfer_function", "Plant")
    from_impulse_response = _linear_only("from_impulse_response", "Plant")
    unknown = _linear_only("unknown", "Plant")
    variants = _linear_only("variants", "plant.linearised")

    def step(self, x: ArrayLike, u: ArrayLike, d: ArrayLike = 0.0) -> Array:
        """The next state."""
        given = zip("xud", (x, u, d), (self.states, self.inputs, self.disturbances), strict=True)
        point = [_checks.vector(name, value, len(names), fill=True, names=names) for name, value, names in given]
        return evaluated(self, STEP, np.concatenate(point))

    def _options(self) -> dict[str, Any]:
        dropped = (*_LINEAR_ONLY, *["C"] * self._curved)
        return {"step": self._tape} | {
            name: each for name, each in options_of(self.linearised).items() if name not in dropped
        }

    def __repr__(self) -> str:
        return f"Nonlinear{self.linearised!r}"


def _count(disturbances: Any) -> int | None:
    if disturbances is None:
        return None
    count = np.size(np.asarray(disturbances)) if np.iterable(disturbances) else disturbances
    return _checks.count("disturbances", count, most=MOST_STATES)


def _tape_of(plant: Plant) -> Array:
    return np.asarray(vars(plant).get("_tape", np.zeros((0, 3))))


def model_of(plant: Plant) -> Callable[[int, Array, Array], None]:
    """The kernel that `tape.compiled` describes. For a linear plant it does nothing."""
    return tape.compiled(_tape_of(plant))


def evaluated(plant: Plant, part: int, point: Array) -> Array:
    out = np.zeros(tape.lengths(_tape_of(plant))[part])
    model = model_of(plant)
    (model if part in (STEP, READING) else bind(differentiate, model, part, point, out))(part, point.copy(), out)
    return out


@kernel
def differentiate(model: Any, part: int, point: Array, out: Array) -> None:
    """Where a slope is not finite, as that of a norm at 0, `point` is moved on a hair. Failing that, it is 0."""
    call(model, part, point, out)
    if in_range(out):
        return
    for i in range(len(point)):
        point[i] += math.sqrt(EPSILON) * (1.0 + abs(point[i])) / (1.0 + i)
    call(model, part, point, out)
    for i in range(len(out)):
        out[i] = out[i] if abs(out[i]) <= _checks.LARGEST else 0.0


def is_curved(plant: Plant) -> bool:
    """Whether its readings are a nonlinear function of the state."""
    return bool(vars(plant).get("_curved"))


def reading(plant: Plant, x: Array) -> Array:
    """What the sensors give for a state less its operating point."""
    return evaluated(plant, READING, plant.x_op + x) if is_curved(plant) else plant.y_op + sensors(plant) @ x


def stand_in(plant: Plant, cost: Cost, watched: Array) -> Plant:
    """The linear plant on which gains are designed, and the pool is priced.

    A channel with no effect at the operating point has the one that it has nearby. A wheeled robot at rest has no LQR,
    but it has one for a future that counts less; that is warned of.
    """
    if not isinstance(plant, NonlinearPlant):
        return plant
    A, E, point = plant.A, plant.E, np.concatenate([plant.x_op, plant.u_op, np.zeros(plant.E.shape[1])])
    point += 0.1 * np.maximum(abs(point), 1.0) * np.cos(np.arange(len(point))) ** 2
    near = evaluated(plant, DISTURBANCE_SLOPES, point).reshape(-1, len(A)).T
    vanishes = (abs(E) <= 1e-9 * abs(near)).all(axis=0) & np.isfinite(near).all(axis=0)
    linear = replaced(plant.linearised, E=np.where(vanishes, near, E))
    try:
        return Model(linear, cost, None, watched).plant
    except RiccatiError as error:
        if isinstance(error, FilterError) and error.cause == "unseen":
            raise ValueError(f"{error}: that is, a further entry of d") from None
        _check_movable(plant, nominal_cost(cost, *plant.B.shape).Q + watched)
        discounted = replaced(linear, A=DISCOUNT / max(spectral_radius(A), 1.0) * A)
        try:
            Model(discounted, cost, None, watched)
        except RiccatiError:
            raise error from None
        warn(
            f"at x_op, {error}. If that holds only there, as for a wheeled robot at rest, ignore this: the gains are "
            "designed for a future that counts less"
        )
        return discounted


def _check_movable(plant: Plant, weights: Array) -> None:
    """Refuses a mode that grows, or lasts and is costed, if no chain of slopes, near or far, leads an input to it."""
    (n, m), origin = plant.B.shape, np.append(plant.x_op, plant.u_op)
    linked, slopes, model = np.hstack([plant.A, plant.B]).T != 0, np.zeros((n + m, n)), model_of(plant)
    offsets = np.logspace(-3, 4, PROBES)[:, None] * np.random.default_rng(0).uniform(-1, 1, (PROBES, n + m))
    points = np.pad(origin + offsets * np.maximum(abs(origin), 1.0), ((0, 0), (0, plant.E.shape[1])))
    slopes_at = bind(differentiate, model, SLOPES, points[0], slopes.ravel())
    for point in points:
        slopes_at(SLOPES, point, slopes.ravel())
        linked |= slopes != 0
    moved = linked[n:].any(axis=0)
    for _ in range(n):
        moved = moved | linked[:n][moved].any(axis=0)
    fixed = np.flatnonzero(~moved)
    modes, shapes = np.linalg.eig(plant.A[np.ix_(fixed, fixed)])
    for mode, shape in zip(modes, abs(shapes.T) > 1e-9, strict=True):
        if abs(mode) > (1 - 1e-7 if weights[fixed[shape]].any() else 1 + 1e-7):
            raise ValueError(
                f"the plant cannot be stabilised: no input moves {', '.join(plant.states[i] for i in fixed[shape])}, "
                "at x_op or away from it. Check the model; its third argument is the disturbance d, which is 0 there"
            ) from None


class Inverse(NamedTuple):
    """Finds how far the state must move, within some `directions`, to change its readings by a given amount."""

    directions: Constant  # (reading, state); at the operating point, each changes its own reading by 1
    weights: Constant  # which make the readings free of their units
    effects: Scratch  # (direction, reading), weighed
    gram: Scratch
    lengths: Scratch


def inverse(directions: Array, scales: Array) -> Inverse:
    """`directions` is (state, reading), and `scales` are the readings' usual sizes."""
    p = len(scales)
    return Inverse(np.array(directions.T, order="C"), 1 / scales, np.zeros((p, p)), np.zeros((p, p)), np.zeros(p))


@kernel
def face(way: Inverse, slopes: Array) -> None:
    """Takes the readings' slopes, as (state, reading)."""
    for j in range(len(way.gram)):
        clear(way.effects[j])
        add_rows(way.effects[j], 1.0 / way.weights[j], way.directions[j], slopes)
        for i in range(len(way.gram)):
            way.effects[j, i] *= way.weights[i]
        for i in range(j + 1):
            way.gram[j, i] = dot(way.effects[j], way.effects[i])
    cholesky.factorise(way.gram, way.gram, RIDGE)


@kernel
def move(way: Inverse, change: Array, state: Array) -> None:
    """Adds to `state` what comes nearest to that change of the readings. Spoils `change`."""
    for i in range(len(change)):
        change[i] *= way.weights[i]
    for j in range(len(change)):
        way.lengths[j] = dot(way.effects[j], change)
    cholesky.solve(way.gram, way.lengths)
    for j in range(len(change)):
        way.lengths[j] /= way.weights[j]
    add_rows(state, 1.0, way.lengths, way.directions)


class Aiming(NamedTuple):
    """For nonlinear sensors: the state, among those that the linearised plant would aim at, that gives a reading."""

    way: Inverse
    x_op: Constant
    y_op: Constant
    point: Scratch
    slopes: Scratch
    miss: Scratch


def aiming(plant: Plant) -> Aiming:
    """It is empty unless the sensors are nonlinear."""
    C = plant.C if plant.C is not None and is_curved(plant) else np.zeros((0, 0))
    (p, n), sizes = C.shape, np.linalg.norm(C, axis=1)
    way = inverse(target_states(plant, C) if p else C, np.where(sizes > 0, sizes, 1.0))
    return Aiming(way, plant.x_op[:n].copy(), plant.y_op[:p].copy(), np.zeros(n), np.zeros((n, p)), np.zeros(p))


@kernel
def aim_at(aim: Aiming, model: Any, reading: Array, state: Array) -> None:
    """Newton's method, from `state`. Both are less their operating points. Where it fails, `state` stays."""
    for i in range(len(state)):
        aim.point[i] = aim.x_op[i] + state[i]
    for _ in range(NEWTON_STEPS):
        call(model, READING, aim.point, aim.miss)
        differentiate(model, READING_SLOPES, aim.point, aim.slopes.ravel())
        for i in range(len(reading)):
            aim.miss[i] = aim.y_op[i] + reading[i] - aim.miss[i]
        face(aim.way, aim.slopes)
        move(aim.way, aim.miss, aim.point)
    for i in range(len(state) if in_range(aim.point) else 0):
        state[i] = aim.point[i] - aim.x_op[i]


@kernel
def _aim_rows(aim: Aiming, model: Any, readings: Array, states: Array) -> None:
    for t in range(len(readings)):
        assign(states[t], states[max(t - 1, 0)])
        aim_at(aim, model, readings[t], states[t])


def states_for(plant: Plant, references: Array) -> Array:
    """Rows of references for nonlinear sensors, as references for the state less its operating point."""
    rows, states = np.ascontiguousarray(references - plant.y_op), np.zeros((len(references), len(plant.A)))
    bind(_aim_rows, aiming(plant), model_of(plant), rows, states)(rows, states)
    return states
