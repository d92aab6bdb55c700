"""The linear model of what is controlled."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import MAX_DIMENSION, Array, frozen
from scream._stateful import Described


class Plant(Described):
    """x' - x_op = A (x - x_op) + B (u - u_op) + E d, sampled every `dt`.

    Args:
        E: how the disturbance enters; by default, one channel for each state.
        C: the sensors measure y = y_op + C (x - x_op), and controllers estimate the state with a Kalman
            filter. By default the whole state is measured.
        delay: an action takes effect this many whole steps late.
        x_op, u_op, y_op: the operating point, in your own units. They default to 0, 0 and C x_op.
        disturbance_covariance, sensor_covariance: for the Kalman filter; a vector gives the diagonal.
            The defaults are the identity, and noise a tenth the size of the disturbance's effect on y.
        states, inputs, disturbances, outputs: names, for tables and plots.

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
        delay: int = 0,
        x_op: ArrayLike = 0.0,
        u_op: ArrayLike = 0.0,
        y_op: ArrayLike | None = None,
        disturbance_covariance: ArrayLike | None = None,
        sensor_covariance: ArrayLike | None = None,
        states: Sequence[str] | None = None,
        inputs: Sequence[str] | None = None,
        disturbances: Sequence[str] | None = None,
        outputs: Sequence[str] | None = None,
    ) -> None:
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

    def _options(self) -> dict[str, Any]:
        options = dict(vars(self))
        return options if self.C is not None else options | {"y_op": None, "outputs": None}

    def _replace(self, **changes: Any) -> "Plant":
        return Plant(**self._options() | changes)

    def __repr__(self) -> str:
        counts = {"state": len(self.A), "input": len(self.inputs), "disturbance": len(self.disturbances)}
        counts |= {} if self.C is None else {"output": len(self.C)}
        sizes = ", ".join(f"{size} {name}{'s' * (size != 1)}" for name, size in counts.items())
        return f"Plant({sizes}, dt={self.dt:g}{f', delay={self.delay}' if self.delay else ''})"


def check_plant(plant: Plant) -> None:
    _checks.instance("plant", plant, Plant, "scream.Plant(A, B) or scream.interop.to_plant(system)")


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
