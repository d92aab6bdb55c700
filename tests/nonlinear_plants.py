"""Generated nonlinear cases. Benchmarks use them too; the design used even seeds.

Each family's rates take `k`, factors on its physical parameters. The true plant reads those from further channels of
its disturbance, so one compiled model serves every case.
"""

import functools
import runpy
from dataclasses import dataclass, replace

import casadi
import numpy as np
import targets
from casadi import cos, exp, sin, sqrt
from scipy.signal import lfilter

import scream

ROWS, FACTORS = 21, 3


def drone(x, u, d, k):
    """A planar quadrotor: position, tilt and their rates. The factors are on mass, inertia and drag."""
    lift, drag = (u[0] + u[1]) / k[0], 0.15 * k[2]
    pushed = d[0] - lift * sin(x[2]) - drag * x[3], d[1] + lift * cos(x[2]) - 9.81 - drag * x[4]
    return [x[3], x[4], x[5], *pushed, 14 * (u[0] - u[1]) / k[1]]


def reactor(x, u, d, k):
    """An exothermic tank: concentration, temperature and its jacket's. They are on rate, heat and cooling."""
    rate = k[0] * exp(25 - 8750 / x[1]) * x[0]
    return [
        1 + d[0] - x[0] - rate,
        350 + d[1] - x[1] + 209 * k[1] * rate + 2.1 * k[2] * (x[2] - x[1]),
        7 * (u[0] - x[2]),
    ]


def arm(x, u, d, k):
    """A link on a heaving deck: angle, rate and the motor's torque. They are on gravity, inertia and lag."""
    return [x[1], (x[2] - 9 * k[0] * sin(x[0]) - 0.3 * x[1] + d[0] * cos(x[0])) / k[1], 6 * (u[0] - x[2]) / k[2]]


def tanks(x, u, d, k):
    """Two tanks in series, with a draw on the lower one. They are on the two outlets and the pump."""
    return [k[2] * u[0] - k[0] * sqrt(x[0]), k[0] * sqrt(x[0]) - k[1] * sqrt(x[1]) + d[0]]


def cart(x, u, d, k):
    """A pole on a cart, in gusts: position, angle and their rates. They are on length, drive and drag."""
    pushed = k[1] * u[0] - 0.2 * k[2] * x[2]
    return [x[2], x[3], pushed, (9.81 * sin(x[1]) + (d[0] - pushed) * cos(x[1])) / (0.8 * k[0])]


# dt, x_op, u_op, Q, R, u_min, u_max, and the size of each disturbance
FAMILIES = {
    drone: (0.05, [0] * 6, [4.905] * 2, [25, 25, 0.01, 1, 1, 0.001], [0.01] * 2, 0, 12, [2, 2]),
    reactor: (0.03, [0.5, 350, 300], [300], [0, 1, 0], [1e-3], 250, 345, [0.03, 5]),
    arm: (0.05, [0] * 3, [0], [80, 1, 0], [1e-3], -17, 17, [3]),
    tanks: (0.25, [1, 1], [1], [0, 10], [0.02], 0, 3, [0.15]),
    cart: (0.04, [0] * 4, [0], [10, 5, 0.5, 0.1], [0.01], -12, 12, [1]),
}


@functools.cache
def plant(family, true=False, **options):
    dt, x_op, u_op, *_, sizes = FAMILIES[family]

    def rates(x, u, d):
        return family(x, u, d, d[len(sizes) :] if true else [1] * FACTORS)

    def shifted(x, u, d):  # a channel of 0 is a factor of 1
        return rates(x, u, d + casadi.DM([0] * len(sizes) + [1] * FACTORS * true))

    options |= {"x_op": x_op, "u_op": u_op, "disturbances": len(sizes) + FACTORS * true}
    return scream.NonlinearPlant.from_continuous(shifted, dt=dt, substeps=1, **options)


@dataclass
class Case:
    family: object
    reference: np.ndarray
    disturbance: np.ndarray
    errors: np.ndarray  # of the parameters, as shares

    @property
    def plant(self):
        return plant(self.family)

    @property
    def cost(self):
        return scream.QuadraticCost(*FAMILIES[self.family][3:5])

    def controller(self, kind=scream.NonlinearScreamControl, model=None, **options):
        limits = dict(zip(("u_min", "u_max"), FAMILIES[self.family][5:7], strict=True))
        return kind(model or self.plant, self.cost, **limits | {"lookahead": ROWS} | options)

    def run(self, controller, **options):
        record = np.hstack([self.disturbance, np.tile(self.errors, (len(self.disturbance), 1))])
        options = {"initial_state": self.reference[0], "preview": scream.Preview(reference=self.reference)} | options
        return scream.simulate(plant(self.family, true=True), controller, record, cost=self.cost, **options)


def draw(family, seed, steps=1500, wrong=0.0):
    """Each parameter is too high or too low by the share `wrong`. The disturbance cycles and drifts."""
    random, (dt, x_op, *_, sizes) = np.random.default_rng(seed), FAMILIES[family]
    t, pace = dt * np.arange(steps + ROWS), random.uniform(0.8, 1.2)
    reference = np.tile(np.array(x_op, float), (len(t), 1))
    levels = lfilter([0.04], [1, -0.96], random.uniform(-1, 1, len(t))[np.arange(len(t)) // 250])
    for position, rate, size, w in {
        drone: [(0, 3, 3.0, pace), (1, 4, 0.7, 2 * pace)],
        arm: [(0, 1, 2.2, 0.45 * pace)],
        cart: [(0, 2, 2.0, pace)],
    }.get(family, []):
        reference[:, position], reference[:, rate] = size * np.sin(w * t), size * w * np.cos(w * t)
    reference[:, 1] += {reactor: 11 * levels - 4, tanks: 0.8 * levels + 0.2}.get(family, 0)
    paces = np.repeat(random.uniform(0.08, 0.4, (2, len(sizes))), -(-steps // 2), axis=0)[:steps]
    drift = lfilter([0.05], [1, -0.99], random.normal(size=paces.shape), axis=0)
    disturbance = (np.sin(paces.cumsum(axis=0)) + drift) * sizes
    return Case(family, reference, disturbance, wrong * random.choice([-1, 1], FACTORS))


def disguised(linear, **options):
    """A linear plant, as a NonlinearPlant."""
    A, B, E = linear.A, linear.B, linear.E
    return scream.NonlinearPlant(
        lambda x, u, d: A @ x + B @ u + E @ d, x_op=0 * A[0], u_op=0 * B[0], disturbances=E.shape[1], **options
    )


def swing_up(seed, kind=scream.NonlinearScreamControl, steps=600, **options):
    """Gymnasium's pendulum, with a periodic torque added at its hinge. Returns its angles and the rewards."""
    import gymnasium

    def step(x, u, d):
        rate = x[1] + 0.05 * (15 * sin(x[0]) + 3 * (u[0] + d[0]))
        return [x[0] + 0.05 * rate, rate]

    model = scream.NonlinearPlant(step, 0.05, x_op=[0, 0], u_op=[0], sensor_wrap=[2 * np.pi, 0])
    controller = kind(model, scream.QuadraticCost([1, 0.1], 0.001), -2, 2, **options)
    world, pace = gymnasium.make("Pendulum-v1").unwrapped, np.random.default_rng(seed).uniform(0.15, 0.4)
    world.max_torque = np.inf  # the controller keeps the limit of 2, and the load must not be clipped with it
    seen, rows = world.reset(seed=seed)[0], []
    for t in range(steps):
        angle = np.arctan2(seen[1], seen[0])
        seen, reward, *_ = world.step(controller.step([angle, seen[2]]) + 0.7 * np.sin(pace * t))
        rows.append((angle, reward))
    return np.array(rows).T


def symbolic(path, dt, n, m, c, **parameters):
    """The step of a Python file's `rates`, as a casadi.Function that owes nothing to the package."""
    rates, (x, u, d) = runpy.run_path(path)["rates"], map(casadi.SX.sym, "xud", (n, m, c))
    k = [0 * x]
    for part in (0, 0.5, 0.5, 1):
        k.append(casadi.vertcat(*rates(x + part * dt * k[-1], u, d, **parameters)))
    return casadi.Function("step", [x, u, d], [x + dt / 6 * (k[1] + 2 * k[2] + 2 * k[3] + k[4])])


def flight(steps):
    """The start of the example `drone`, and the steps of its model and of its true plant."""
    whole = scream.load_scenario("drone")
    short = replace(whole, disturbance=whole.disturbance[:steps])
    return short, *(symbolic(whole.files[1], 0.05, 6, 2, 2, mass=mass) for mass in (1.0, 1.1))


def write_flight(folder, scenario, true, controller):
    """What targets/loop.c needs to fly it. CasADi writes the true plant's C."""
    steps, path, cost = len(scenario.disturbance), scenario.preview.reference, scenario.cost
    x, u, d = map(casadi.SX.sym, "xud", (6, 2, 8))
    paid = casadi.bilin(cost.joint, casadi.vertcat(x - d[2:], u - scenario.plant.u_op))
    writer = casadi.CodeGenerator("truth")
    writer.add(casadi.Function("truth", [x, u, d], [true(x, u, d[:2]), paid]))
    targets.write_plant(folder, controller, np.hstack([scenario.disturbance, path[:steps]]))
    text = (folder / "plant.h").read_text().replace("CHANNELS 2", "CHANNELS 8").replace("double E[]", "double E[48]")
    (folder / "plant.h").write_text(f"""{text}{writer.dump()}
#include <string.h>
static const ctl_real PATH[] = {{{str(path[: steps + ROWS].ravel().tolist())[1:-1]}}};
#define BRIEF(controller, t) ctl_preview_reference(controller, PATH + 6 * t, {ROWS})
static double move(double *x, const double *u, const double *d) {{
    double next[6], cost, *out[] = {{next, &cost}};
    truth((const double *[]){{x, u, d}}, out, 0, 0, 0);
    memcpy(x, next, sizeof next);
    return cost;
}}
#define MOVE move
""")
