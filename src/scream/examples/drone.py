"""The model that drone.toml names: a quadrotor in a vertical plane, with drag against the wind."""

from typing import Any

from casadi import cos, sin, sqrt


def rates(x: Any, u: Any, d: Any, mass: float = 1.0) -> list[Any]:
    """x is the position, the tilt and their rates; u the two thrusts; d the wind's velocity."""
    lift, air = u[0] + u[1], (d[0] - x[3], d[1] - x[4])
    drag = 0.1 * sqrt(air[0] ** 2 + air[1] ** 2 + 4.0)
    forces = drag * air[0] - lift * sin(x[2]), drag * air[1] + lift * cos(x[2])
    return [x[3], x[4], x[5], forces[0] / mass, forces[1] / mass - 9.81, 12 * (u[0] - u[1])]
