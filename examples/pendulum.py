"""Holds Gymnasium's pendulum upright under a drifting torque, with a controller made for its linearisation."""

import gymnasium
import numpy as np

import scream

DT, TORQUE_LIMIT = 0.05, 2.0
# Gymnasium updates the speed first, by (15 sin(angle) + 3 torque) dt, and then the angle with the new speed.
PLANT = scream.Plant([[1 + 15 * DT**2, DT], [15 * DT, 1]], [3 * DT**2, 3 * DT], E=[3 * DT**2, 3 * DT], dt=DT)
COST = scream.QuadraticCost(np.diag([1.0, 0.1]), 0.001)  # Gymnasium's own


def hold_upright(kind, steps=4000):
    """The total cost, the largest angle and the largest torque."""
    controller = kind(PLANT, COST, u_min=-TORQUE_LIMIT, u_max=TORQUE_LIMIT)
    pendulum = gymnasium.make("Pendulum-v1").unwrapped
    (cosine, sine, speed), _ = pendulum.reset(seed=0, options={"x_init": 0.1, "y_init": 0.1})
    pendulum.max_torque = np.inf  # the limit is on the motor, which the controller respects, not on the wind
    total, angles, torques = 0.0, [], []
    for t in range(steps):
        state = np.array([np.arctan2(sine, cosine), speed])
        torque = controller.step(state)
        wind = 0.8 * np.sin(0.002 * t) + 0.5 * np.sin(0.05 * t + 1e-5 * t**2)
        (cosine, sine, speed), *_ = pendulum.step(torque + wind)
        total += COST.value(state, torque)
        angles.append(abs(state[0]))
        torques.append(abs(torque[0]))
    return total, max(angles), max(torques)


if __name__ == "__main__":
    for kind in (scream.LQR, scream.AutoScreamControl):
        print(
            "{:18} cost {:.2f}, largest angle {:.3f} rad, largest torque {:.2f}".format(
                kind.__name__, *hold_upright(kind)
            )
        )
