"""The linear model of what is controlled."""

import itertools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import MAX_DIMENSION, Array, frozen
from scream._stateful import Described, replaced

MAX_VARIANTS = 200
UNKNOWN_ORDER = 4  # the most states for each reading that are learnt of an unknown plant
_INSTANT = "{} lets u reach the very reading that u is computed from, so the loop is not well posed. {}"


class Plant(Described):
    """x' - x_op = A (x - x_op) + B (u - u_op) + E d, sampled every `dt`.

    Args:
        E: how the disturbance enters; by default, one channel for each state.
        C: the sensors measure y = y_op + C (x - x_op), and controllers estimate the state with a Kalman
            filter. By default the whole state is measured.
        D: a direct feedthrough. A reading is taken just before the new action is applied, so it holds D times the
            input that was acting then. That input becomes further states, so weigh y with `QuadraticCost.on_outputs`.
        delay: an action takes effect this many whole steps late.
        x_op, u_op, y_op: the operating point, in your own units. They default to 0, 0 and C x_op.
        disturbance_covariance, sensor_covariance: for the Kalman filter; a vector gives the diagonal.
            With neither, every channel of d is taken to disturb the sensors equally, and the noise to be a tenth
            of that effect, whatever the units. With only `sensor_covariance`, d has variance 1 in its own units.
        sensor_min, sensor_max: the valid range of each reading. One outside it is ignored, with a warning.
        sensor_wrap: the full turn of each reading that is an angle, such as 360, and 0 for any other. A reference is
            then reached the shortest way round.
        states, inputs, disturbances, outputs: names, for tables and plots.
        known: False in `Plant.unknown`, whose matrices mean nothing.

    >>> Plant([[1, 1], [0, 1]], [0, 1])
    Plant(2 states, 1 input, 2 disturbances, dt=1)
    """

    def __init__(
        self,
        A: ArrayLike,
        B: ArrayLike,
        E: ArrayLike | None = None,
        dt: float = 1.0,
        *,
        C: ArrayLike | None = None,
        D: ArrayLike | None = None,
        delay: int = 0,
        x_op: ArrayLike = 0.0,
        u_op: ArrayLike = 0.0,
        y_op: ArrayLike | None = None,
        disturbance_covariance: ArrayLike | None = None,
        sensor_covariance: ArrayLike | None = None,
        sensor_min: ArrayLike = -np.inf,
        sensor_max: ArrayLike = np.inf,
        sensor_wrap: ArrayLike | None = None,
        states: Sequence[str] | None = None,
        inputs: Sequence[str] | None = None,
        disturbances: Sequence[str] | None = None,
        outputs: Sequence[str] | None = None,
        known: bool = True,
    ) -> None:
        self.known = bool(known)
        self.A, self.B, self.E = map(frozen, _matrices(A, B, E))
        n, m = self.B.shape
        self.dt = _checks.number("dt", dt)
        self.delay = _checks.count("delay", delay, least=0, most=MAX_DIMENSION // m)
        self.C = None if C is None else frozen(_checks.matrix("C", C, None, n))
        p = n if self.C is None else _checks.count("the number of rows of C", len(self.C), most=MAX_DIMENSION)
        for_sensors = {"y_op": y_op, "sensor_covariance": sensor_covariance, "outputs": outputs}
        for name, value in (for_sensors | {"disturbance_covariance": disturbance_covariance}).items():
            if self.C is None and value is not None:
                raise ValueError(f"{name} belongs to a plant with sensors; give C too (the identity, for all states)")
        self.x_op = frozen(_checks.vector("x_op", x_op, n, fill=True))
        self.u_op = frozen(_checks.vector("u_op", u_op, m, fill=True))
        seen = self.x_op if self.C is None else self.C @ self.x_op
        self.y_op = frozen(_checks.vector("y_op", seen if y_op is None else y_op, p, fill=True))
        self.disturbance_covariance = _covariance("disturbance_covariance", disturbance_covariance, self.E.shape[1])
        self.sensor_covariance = _covariance("sensor_covariance", sensor_covariance, p)
        self.states = _names("states", states, "x", n)
        self.inputs = _names("inputs", inputs, "u", m)
        self.disturbances = _names("disturbances", disturbances, "d", self.E.shape[1])
        self.outputs = self.states if self.C is None else _names("outputs", outputs, "y", p)
        self.sensor_min = frozen(_checks.vector("sensor_min", sensor_min, p, fill=True, infinite=True))
        self.sensor_max = frozen(_checks.vector("sensor_max", sensor_max, p, fill=True, infinite=True))
        if not (self.sensor_min < self.sensor_max).all():
            raise ValueError(f"sensor_min = {self.sensor_min} must be below sensor_max = {self.sensor_max}")
        self.sensor_wrap = (
            None if sensor_wrap is None else frozen(_checks.vector("sensor_wrap", sensor_wrap, p, fill=True))
        )
        if self.sensor_wrap is not None and (self.sensor_wrap < 0).any():
            raise ValueError(f"sensor_wrap = {self.sensor_wrap} must be a full turn, such as 360, or 0 for no wrap")
        if D is not None and (direct := _checks.matrix("D", D, p, m)).any():
            self._hold_inputs(direct)

    def _hold_inputs(self, D: Array) -> None:
        if self.C is None:
            raise ValueError("D belongs to a plant with sensors; give C too")
        (n, m), A, B = self.B.shape, self.A, self.B
        if self.delay:  # the last step of the delay is the new state, which makes y = C x + D u exact
            A, B, self.delay = np.hstack([A, B]), 0 * B, self.delay - 1
        self.A = frozen(np.pad(A, ((0, m), (0, n + m - A.shape[1]))))
        self.B, self.E = frozen(np.vstack([B, np.eye(m)])), frozen(np.pad(self.E, ((0, m), (0, 0))))
        self.C, self.x_op = frozen(np.hstack([self.C, D])), frozen(np.append(self.x_op, self.u_op))
        self.states += tuple(f"held {name}" for name in self.inputs)

    @classmethod
    def from_continuous(
        cls, A: ArrayLike, B: ArrayLike, E: ArrayLike | None = None, *, dt: float, **options: Any
    ) -> Self:
        """Samples dx/dt = A x + B u + E d with a zero-order hold on both u and d. `options` go to `Plant`."""
        from scipy.linalg import expm

        drift, inputs, disturbances = _matrices(A, B, E)
        n, m = inputs.shape
        top = np.hstack([drift, inputs, disturbances]) * _checks.number("dt", dt)
        with np.errstate(all="ignore"):
            held = expm(np.vstack([top, np.zeros((top.shape[1] - n, top.shape[1]))]))[:n]
        if not (abs(held) <= _checks.LARGEST).all():
            raise ValueError(f"the plant overflows within one step of dt = {dt}; check A's time unit, or shorten dt")
        return cls(held[:, :n], held[:, n : n + m], held[:, n + m :], dt, **options)

    @classmethod
    def from_transfer_function(
        cls,
        numerator: Any,
        denominator: Any,
        *,
        dt: float,
        dead_time: ArrayLike = 0.0,
        discrete: bool = False,
        **options: Any,
    ) -> Self:
        """y = G u + a disturbance, for G = numerator / denominator, highest power first. `options` go to `Plant`.

        G is in s, and is sampled with a zero-order hold; with `discrete` it is in z. Several inputs or outputs take
        nested lists, by output and then by input. The disturbance is a load on each input, unless you give `E`.

        Args:
            dead_time: in units of time. It need not be a whole number of steps, unless G is discrete.

        >>> Plant.from_transfer_function([2], [30, 1], dt=1, dead_time=4)
        Plant(1 state, 1 input, 1 disturbance, 1 output, dt=1, delay=4)
        """
        from scream.models.conversions import realise

        A, B, C, D, delay = realise(numerator, denominator, dt=dt, dead_time=dead_time, discrete=discrete)
        if discrete and D.any():
            raise ValueError(_INSTANT.format("G", "Give a dead_time of one step, or a numerator of lower degree"))
        if not len(A):  # a constant gain is its held input
            A, B, C, D = np.zeros((D.shape[1],) * 2), np.eye(D.shape[1]), D, 0 * D
        found: dict[str, Any] = {"E": B, "C": C, "D": D, "delay": delay}
        return cls(A, B, dt=dt, **found | options)

    @classmethod
    def from_impulse_response(cls, taps: ArrayLike, *, dt: float = 1.0, **options: Any) -> Self:
        """y_t = sum of taps[k] u_{t-k} + d_t, with y measured. `options` go to `Plant`.

        `taps` has the shape (taps,), or (taps, outputs, inputs). A step takes time in proportion to their number.
        Row t of a simulation's disturbance is heard at step t + 1.

        >>> Plant.from_impulse_response([0, 0, 0.5, 0.2])
        Plant(3 states, 1 input, 1 disturbance, 1 output, dt=1)
        """
        response = _checks.array("taps", taps)
        if response.ndim not in (1, 3) or not response.any():
            raise ValueError(f"taps has shape {response.shape}; expected (taps,) or (taps, outputs, inputs), not all 0")
        if response.ndim == 1:
            response = response[:, None, None]
        if response[0].any():
            raise ValueError(_INSTANT.format("taps[0]", "Put a 0 first, for the step that computing u takes"))
        p, m = response.shape[1:]
        B = response[1 : 1 + np.flatnonzero(response.any(axis=(1, 2)))[-1]].reshape(-1, m)
        n = _checks.count("the number of taps, times that of outputs,", len(B), most=MAX_DIMENSION)
        return cls(np.eye(n, k=p), B, np.eye(n, p), dt, C=np.eye(p, n), **options)

    @classmethod
    def unknown(
        cls, inputs: int | Sequence[str] = 1, outputs: int | Sequence[str] = 1, dt: float = 1.0, **options: Any
    ) -> Self:
        """A plant with no model, for an AutoScreamControl with a `base`. It starts as that base, and learns the plant.

        Weigh its readings with `QuadraticCost.on_outputs`. `options`, such as `u_op` and `y_op`, go to `Plant`.

        Args:
            inputs, outputs: how many there are, or their names.

        >>> Plant.unknown(inputs=["valve"], outputs=["level"], dt=2.0)
        Plant.unknown(inputs=1, outputs=1, dt=2)
        """
        given = {"inputs": inputs, "outputs": outputs}
        names: dict[str, Any] = {
            name: (each,) if isinstance(each, str) else tuple(each) for name, each in given.items() if np.iterable(each)
        }
        m, p = (
            _checks.count(name, len(names[name]) if name in names else each, most=6) for name, each in given.items()
        )
        lag = np.eye(UNKNOWN_ORDER, k=1) + 0.9 * np.eye(UNKNOWN_ORDER, 1) * np.eye(1, UNKNOWN_ORDER)
        C = np.kron(np.eye(p), np.eye(1, UNKNOWN_ORDER))
        return cls(np.kron(np.eye(p), lag), C.T @ np.eye(p, m), C.T, dt, C=C, known=False, **names | options)

    def variants(self, *, gain: ArrayLike = 1.0, delay: ArrayLike = 0, resonance: ArrayLike = 1.0) -> list["Plant"]:
        """This plant with every combination of these doubts, for a controller's `possible_plants`.

        Args:
            gain: factors on the effect of all inputs.
            delay: further whole steps of delay, or fewer if negative.
            resonance: factors on the frequencies of all modes: resonances move, and time constants shrink.

        >>> len(Plant(0.9, 1).variants(gain=[0.5, 2], delay=[0, 1]))
        5
        """
        gains = {1.0, *_checks.vector("gain", gain)}
        delays = {0, *(_checks.count("each delay", each, least=-self.delay) for each in np.ravel(delay))}
        factors = {1.0, *(_checks.number("each resonance", each) for each in np.ravel(resonance))}
        _checks.count("the number of variants", len(gains) * len(delays) * len(factors) - 1, least=0, most=MAX_VARIANTS)
        return [
            replaced(self, A=retuned(self.A, factor), B=scale * self.B, delay=self.delay + late)
            for factor, late, scale in itertools.product(sorted(factors), sorted(delays), sorted(gains))
            if (factor, late, scale) != (1, 0, 1)
        ]

    def _options(self) -> dict[str, Any]:
        options = {name: value for name, value in vars(self).items() if not _unbounded(name, value)}
        return options if self.C is not None else options | {"y_op": None, "outputs": None}

    def __repr__(self) -> str:
        if not self.known:
            return f"Plant.unknown(inputs={len(self.inputs)}, outputs={len(self.outputs)}, dt={self.dt:g})"
        counts = {"state": len(self.A), "input": len(self.inputs), "disturbance": len(self.disturbances)}
        counts |= {} if self.C is None else {"output": len(self.C)}
        sizes = ", ".join(f"{size} {name}{'s' * (size != 1)}" for name, size in counts.items())
        return f"Plant({sizes}, dt={self.dt:g}{f', delay={self.delay}' if self.delay else ''})"


def is_linear(plant: Plant) -> bool:
    return not hasattr(plant, "linearised")


def check_plant(plant: Plant, *, nonlinear: bool = False) -> None:
    """A plant's matrices stand for it only if it is linear, so a `nonlinear` one must be asked for."""
    _checks.instance("plant", plant, Plant, "scream.Plant(A, B) or scream.interop.to_plant(system)")
    if not (nonlinear or is_linear(plant)):
        raise ValueError(
            "plant is nonlinear, and this needs a linear one; use NonlinearScreamControl, or plant.linearised"
        )


def sensors(plant: Plant) -> Array:
    """The map from the state to what is measured."""
    return np.eye(len(plant.A)) if plant.C is None else plant.C


def retuned(A: Array, factor: float) -> Array:
    """A with the frequencies of its resonances, and the rates of its other modes, times `factor`."""
    if factor == 1:
        return A
    modes, shapes = np.linalg.eig(A)
    size, angle = abs(modes), np.angle(modes)
    ringing = abs(modes.imag) > 1e-3 * size
    moved = np.where(ringing, size * np.exp(1j * factor * angle), np.sign(modes.real) * size**factor)
    shift = np.where(abs(moved - modes) > 1e-6, moved - modes, 0)
    change = ((shapes * shift) @ np.linalg.pinv(shapes, rcond=1e-14)).real
    return np.asarray(A + np.where(abs(change) > 1e-14 * abs(change).max(), change, 0))


def _unbounded(name: str, value: Any) -> bool:
    return name in ("sensor_min", "sensor_max") and bool(np.isinf(value).all())


def _matrices(A: ArrayLike, B: ArrayLike, E: ArrayLike | None) -> tuple[Array, Array, Array]:
    drift = _checks.square("A", A)
    inputs = _checks.matrix("B", B, len(drift))
    disturbances = np.eye(len(drift)) if E is None else _checks.matrix("E", E, len(drift))
    for name, matrix in (("B", inputs), ("E", disturbances)):
        _checks.count(f"the number of columns of {name}", matrix.shape[1], most=MAX_DIMENSION)
    return drift, inputs, disturbances


def _covariance(name: str, value: ArrayLike | None, size: int) -> Array | None:
    return None if value is None else _checks.full_or_diagonal(name, value, size)


def _names(name: str, given: Sequence[str] | None, letter: str, size: int) -> tuple[str, ...]:
    if given is None:
        return tuple(f"{letter}{i + 1}" for i in range(size))
    names = (given,) if isinstance(given, str) else tuple(map(str, given))
    if len(names) != size or len(set(names)) != size:
        raise ValueError(f"{name} must be {size} different names; got {list(names)}")
    return names
