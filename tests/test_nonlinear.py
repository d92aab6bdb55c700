"""Nonlinear plants, and their controller, against CasADi, IPOPT and the linear default."""

import copy
import json
import pickle
import subprocess
import sys
from pathlib import Path

import casadi
import numpy as np
import plcs
import pytest
import targets
from nonlinear_plants import (
    FAMILIES,
    arm,
    cart,
    disguised,
    draw,
    drone,
    flight,
    plant,
    reactor,
    swing_up,
    tanks,
    write_flight,
)
from scipy.integrate import solve_ivp
from scipy.linalg import block_diag, solve_discrete_are

import scream
from scream import NonlinearPlant, NonlinearScreamControl, Preview, QuadraticCost, simulate
from scream._stateful import options_of, replaced, revisions_of
from scream.control.nonlinear.controller import HeldEstimateMPC
from scream.errors import collecting
from scream.live.loops import read_loops
from scream.live.runner import Runner
from scream.live.simulator import CASCADE, SimulatedPlc
from scream.models.nonlinear import evaluated, reading
from scream.models.tape import SLOPES

T = np.arange(1200)
TONES = np.column_stack([np.sin(0.2 * T), np.sin(0.07 * T)]) + 0.1 * np.random.default_rng(1).normal(size=(1200, 2))
COST = QuadraticCost(1, 0.1)
LINEAR = scream.Plant([[1.0, 0.1], [-0.05, 0.95]], [0.005, 0.1], 0.05 * np.eye(2))


def cubic(**options):
    return NonlinearPlant(lambda x, u, d: x - 0.1 * x**3 + u + d, x_op=[0], u_op=[0], **options)


def pair(step, Q):
    return NonlinearScreamControl(NonlinearPlant(step, x_op=[0, 0], u_op=[0]), QuadraticCost(Q, 0.1))


def drive(controller, model, x, d, **given):
    """Returns the actions, and the last state."""
    actions = []
    for each in d:
        actions.append(controller.step(reading(model, np.asarray(x) - model.x_op), **given))
        x = model.step(x, actions[-1], each)
    return np.array(actions), x


def test_every_operation_gives_what_casadi_does():
    one = "sqrt exp expm1 log log1p erf sin cos tan asin acos atan sinh cosh tanh asinh atanh fabs sign floor ceil"
    two = "power hypot atan2 copysign fmod fmin fmax lt le eq ne logic_and logic_or"
    x, u = casadi.SX.sym("x", 40), casadi.SX.sym("u")
    a, b = x[0], x[1]
    rows = [getattr(casadi, name)(a) for name in one.split()] + [getattr(casadi, name)(a, b) for name in two.split()]
    rows += [a**2.5, 1 / b, -(b**2), casadi.if_else(a < b, 2 * a, b), casadi.floor(9 * b), u * casadi.fmod(7 * b, a)]
    value = casadi.vertcat(*rows)
    model = NonlinearPlant(casadi.Function("f", [x, u], [value]), x_op=0.5, u_op=0.0)
    judge = casadi.Function("judge", [x, u], [value, casadi.jacobian(value, casadi.vertcat(x, u))])
    for point in np.random.default_rng(0).uniform([0.1, *[-1] * 40], 0.9, (20, 41)):
        step, slopes = (each.full() for each in judge(point[:40], point[40]))
        np.testing.assert_allclose(model.step(point[:40], point[40]), step.ravel(), rtol=1e-12)
        np.testing.assert_allclose(evaluated(model, SLOPES, np.pad(point, (0, 40))), slopes.T.ravel(), rtol=1e-12)


def test_continuous_rates_are_sampled_as_scipy_integrates_them():
    def rates(x, u, d):
        return [x[1], -400 * np.sin(x[0]) - x[1] + u[0] + d[0]]

    model = NonlinearPlant.from_continuous(rates, dt=0.1, x_op=[0, 0], u_op=[0])
    exact = solve_ivp(lambda _, x: rates(x, [3], [1]), (0, 0.1), [1.5, 0], rtol=1e-10, atol=1e-10).y[:, -1]
    np.testing.assert_allclose(model.step([1.5, 0], 3, 1), exact, atol=2e-3)
    assert model.disturbances == ("d1",)


def test_a_norm_at_rest_has_slopes():
    model = NonlinearPlant(lambda x, u: 0.9 * x - 0.1 * x * casadi.norm_2(x) + u[0], x_op=[0, 0], u_op=[0])
    np.testing.assert_allclose(model.A, 0.9 * np.eye(2), atol=1e-7)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: NonlinearPlant(lambda x, u: x if x > 0 else u, x_op=[0], u_op=[0]), "if_else"),
        (lambda: NonlinearPlant.from_continuous(lambda x, u: [*x], dt=1, x_op=[0, 0], u_op=[0]), r"x\[0\], x\[1\]"),
        (lambda: NonlinearPlant(lambda x, u, d: [x[0], u[0]], x_op=[0], u_op=[0]), "gives 2 numbers; expected 1"),
        (lambda: NonlinearPlant(lambda x, u: casadi.log(x) + u, x_op=[0], u_op=[0]), "not finite at x_op"),
        (lambda: NonlinearPlant(lambda x, u: casadi.erfinv(x) + u, x_op=[0], u_op=[0]), "'erfinv'"),
        (lambda: NonlinearPlant.from_continuous(lambda x, u: u - 1e6 * x, dt=1, x_op=[0], u_op=[0]), "too stiff"),
        (lambda: cubic(delay=1), "takes no delay"),
        (lambda: replaced(cubic(), step=options_of(cubic())["step"][::-1]), "not a recorded one"),
        (lambda: scream.AutoScreamControl(cubic(), QuadraticCost(1, 1)), "NonlinearScreamControl, or plant.linearised"),
        (lambda: scream.hindsight.clairvoyant(cubic(), QuadraticCost(1, 1), T), "plant is nonlinear"),
        (lambda: NonlinearScreamControl(LINEAR, QuadraticCost(1, 1)), "NonlinearPlant"),
        (lambda: NonlinearScreamControl(cubic(), QuadraticCost(1, 1), horizon=10**6), "from 1 to 400"),
        (lambda: draw(cart, 1).controller(model=plant(cart, C=((1, 0, 0, 0), (0, 1, 0, 0)))), "further entry of d"),
        (lambda: pair(lambda x, u, d: [1.1 * x[0] + d[0], x[1] + u[0]], [0, 1]), "no input moves x1,"),
        (lambda: pair(lambda x, u, d: [x[0] + d[0], x[1] + u[0]], [1, 1]), "no input moves x1,"),
        (lambda: pair(lambda x, u, dt: x + dt * u, [1, 1]), "third argument is the disturbance"),
        (lambda: pair(lambda x, u: x + u, [1, 1, 1]), "cost"),
        (lambda: pair(lambda x, u: x + u[1], [1, 1]), "x of size 2, u of size 1.*sizes of x_op and u_op"),
        (lambda: cubic().variants(gain=[2]), "use plant.linearised.variants"),
        (lambda: NonlinearPlant.unknown(1, 1), "use Plant.unknown"),
        (lambda: NonlinearPlant.from_transfer_function([1], [1, 1], dt=1), "use Plant.from_transfer_function"),
        (lambda: NonlinearPlant.from_impulse_response([0, 1]), "use Plant.from_impulse_response"),
        (lambda: NonlinearScreamControl(cubic(), COST).step([1], last_cost="junk"), "last_cost"),
        (lambda: NonlinearScreamControl(cubic(), COST).step([1], forecast=[1]), "if made with forecasts="),
        (lambda: scream.Scenario(cubic(), COST, T, options={"K": 0.5}), "K is for a linear plant"),
        (lambda: scream.Scenario(cubic(), COST, T, phase_margin=60), "phase_margin is for a linear plant"),
        (lambda: scream.Scenario(LINEAR, COST, T, planning={"horizon": 5}), "horizon is for a nonlinear plant"),
    ],
)
def test_what_cannot_work_is_refused_with_its_remedy(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


@pytest.mark.parametrize(
    ("step", "Q"),
    [
        (lambda x, u: [x[0] + casadi.fmax(u[0] - 30, 0), 0.5 * x[1]], [1, 1]),  # a dead zone
        (lambda x, u: [0.9 * x[0] + u[0] + casadi.sin(x[1]), x[1] + 0.1], [1, 0]),  # a clock
    ],
)
def test_a_plant_that_only_has_no_lqr_is_taken_with_a_warning(step, Q):
    with pytest.warns(scream.ScreamWarning, match="no input in B reaches the mode of A at 1.*counts less"):
        pair(step, Q)


def riccati(model, cost):
    """With the last action as further states."""
    (n, m), moves = model.B.shape, cost.moves
    A, B, N = np.pad(model.A, (0, m)), np.vstack([model.B, np.eye(m)]), np.vstack([np.zeros((n, m)), -moves])
    P = solve_discrete_are(A, B, block_diag(cost.Q, moves), cost.R + moves, s=N)
    return P, np.linalg.solve(cost.R + moves + B.T @ P @ B, B.T @ P @ A + N.T)


@pytest.mark.parametrize(
    ("family", "start", "options"),
    [
        (drone, [0.7, -0.4, 0.3, 0, 0, 0], {}),
        (reactor, [0.6, 343, 310], {"du_max": 8}),
        (arm, [1.5, 0, 0], {"x_min": [-np.inf, -2, -np.inf], "violation_cost": 30}),
    ],
)
def test_the_plan_converges_to_ipopts(family, start, options):
    case = draw(family, 1)
    model, cost, (lowest, highest) = case.plant, replaced(case.cost, moves=0.002), FAMILIES[family][5:7]
    ours = NonlinearScreamControl(model, cost, lowest, highest, horizon=20, iterations=500, **options)
    ours.step(start)
    (n, m), problem = model.B.shape, casadi.Opti()
    X, U = problem.variable(n, 21), problem.variable(m, 20)
    moves, total = casadi.diff(casadi.horzcat(model.u_op, U), 1, 1), 0

    def rates(x, u):
        return casadi.vertcat(*family(x, u, [0, 0], [1, 1, 1]))

    def step(x, u):
        k = [0 * x]
        for part in (0, 0.5, 0.5, 1):
            k.append(rates(x + part * model.dt * k[-1], u))
        return x + model.dt / 6 * (k[1] + 2 * k[2] + 2 * k[3] + k[4])

    for k in range(20):
        problem.subject_to(X[:, k + 1] == step(X[:, k], U[:, k]))
        total += casadi.bilin(cost.joint, casadi.vertcat(X[:, k] - model.x_op, U[:, k] - model.u_op))
        total += 0.002 * casadi.sumsqr(moves[:, k]) + 30 * ("x_min" in options) * casadi.fmin(X[1, k + 1] + 2, 0) ** 2
    # Past the horizon LQR takes over, against the drift that x_op has.
    P, K = riccati(model, cost)
    decay = (np.pad(model.A, (0, m)) - np.vstack([model.B, np.eye(m)]) @ K).T
    slope = np.linalg.solve(np.eye(n + m) - decay, decay @ P[:, :n] @ (model.step(model.x_op, model.u_op) - model.x_op))
    end = casadi.vertcat(X[:, -1] - model.x_op, U[:, -1] - model.u_op)
    problem.minimize(total + casadi.bilin(P, end) + 2 * casadi.dot(slope, end))
    problem.subject_to([X[:, 0] == start, problem.bounded(lowest, casadi.vec(U), highest)])
    problem.subject_to(problem.bounded(-options.get("du_max", 1e3), casadi.vec(moves), options.get("du_max", 1e3)))
    problem.set_initial(X, np.linspace(start, model.x_op, 21).T)
    problem.set_initial(U, np.tile(model.u_op, (20, 1)).T)
    problem.solver("ipopt", {"print_time": False, "expand": True}, {"print_level": 0, "sb": "yes", "tol": 1e-10})
    assert ours.health.planner == "solved"
    np.testing.assert_allclose(ours.plan[1], np.reshape(problem.solve().value(U), (m, 20)).T, atol=1e-3)


PRICES = Preview(
    price=0.05 * np.sign(np.sin(0.1 * T)), x_max=np.column_stack([0.2 + 0.1 * np.sin(0.03 * T), 9 + 0 * T])
)
STEPS = np.outer(T // 150 % 2, [1, 0])


@pytest.mark.parametrize(
    ("sensors", "options", "signals"),
    [
        ({}, {}, {}),
        ({}, {}, {"reference": STEPS}),
        ({}, {"lookahead": 20}, {"preview": Preview(reference=STEPS)}),
        ({}, {"lookahead": 20}, {"preview": Preview(disturbance=TONES)}),
        ({}, {"lookahead": 20, "violation_cost": [50, 0]}, {"preview": PRICES}),
        ({}, {"u_min": -0.8, "u_max": 0.8, "du_max": 0.2}, {}),
        ({}, {"forecasts": 2}, {"forecast": TONES}),
        ({}, {}, {"missing": np.random.default_rng(1).random((1200, 2)) < 0.1}),
        ({}, {}, {"missing": T % 3 > 0}),
        ({"C": [1, 0]}, {}, {"missing": T % 3 > 0}),
        ({"C": [1, 0]}, {}, {"sensor_noise": 0.003 * np.random.default_rng(1).normal(size=1200)}),
    ],
)
def test_on_a_linear_plant_it_costs_what_the_default_does(sensors, options, signals):
    linear, cost = replaced(LINEAR, **sensors), QuadraticCost([1, 0], 0.01, moves=0.01)
    both = NonlinearScreamControl(disguised(LINEAR, **sensors), cost, budget=None, **options)
    both = both, scream.AutoScreamControl(linear, cost, budget=None, learn_plant=False, **options)
    ours, theirs = (simulate(each.plant, each, TONES, **signals).total_cost for each in both)
    assert ours - theirs <= 0.02 * abs(theirs)


@pytest.mark.parametrize(
    ("family", "wrong", "most"), [(drone, 0, 0.7), (tanks, 0.2, 0.8), (arm, 0.2, 1.2), (cart, 0.2, 1.2)]
)
def test_it_stands_against_a_held_estimate_that_is_tuned_in_hindsight(family, wrong, most):
    for case in (draw(family, seed, 800, wrong) for seed in (1, 3)):
        tuned = min(case.run(case.controller(HeldEstimateMPC, bandwidth=b)).total_cost for b in (1, 0.1, 0.01))
        assert case.run(case.controller()).total_cost < most * tuned


def test_gymnasiums_pendulum_is_swung_up_and_held():
    for seed in (3, 5, 7):
        angles, _ = swing_up(seed, steps=300)
        assert abs(angles).max() > 2
        assert abs(angles[200:]).max() < 0.01


def test_a_wheeled_robot_that_has_no_lqr_follows_a_circle_by_two_ranges():
    def rates(x, u, d):
        return [u[0] * casadi.cos(x[2]) + d[0], u[0] * casadi.sin(x[2]) + d[1], u[1] + d[2]]

    def ranges(x):
        return [np.hypot(x[0] + 4, x[1] + 4), np.hypot(x[0] - 4, x[1] + 4)]

    noise = {"disturbance_covariance": 0.01, "sensor_covariance": 1e-6}
    robot = NonlinearPlant.from_continuous(rates, dt=0.1, x_op=[0, 0, 0], u_op=[0, 0], sensors=ranges, **noise)
    circle = np.array([2 * np.sin(0.03 * T), 2 - 2 * np.cos(0.03 * T)])
    with pytest.warns(scream.ScreamWarning, match="at x_op, the state cannot be estimated"):
        controller = NonlinearScreamControl(robot, QuadraticCost([1, 1, 0], [1e-3, 1e-3]), -2, 2, lookahead=21)
    path = Preview(reference=np.transpose(ranges(circle)))
    run = simulate(robot, controller, 0.1 * np.pad(TONES[:600], ((0, 0), (0, 1))), preview=path)
    errors = run.states[:, :2] - circle.T[:600]
    assert abs(errors[300:]).max() < 0.03
    assert run.total_cost == pytest.approx((errors**2).sum() + 1e-3 * (run.actions**2).sum())
    np.testing.assert_allclose(controller.state[:2], run.states[-1, :2], atol=0.005)


@pytest.mark.parametrize("base", [None, scream.PID(0.5, 0.1)])
def test_the_saving_is_what_a_run_of_the_base_shows_whoever_drives(base):
    model, cost, d = cubic(), QuadraticCost(1, 0.1), TONES[:, :1]

    plain = HeldEstimateMPC(model, cost, bandwidth=0, iterations=1)
    ours, watching = (NonlinearScreamControl(model, cost, base=base) for _ in range(2))
    theirs = simulate(model, scream.Baseline(model.linearised, cost, base=base) if base else plain, d)
    saving = 1 - simulate(model, ours, d).total_cost / theirs.total_cost
    for t, x in enumerate(theirs.states):
        watching.step(x, last_action=theirs.actions[t - 1] if t else None)
    assert ours.saving == pytest.approx(saving, abs=0.01)
    assert watching.saving == pytest.approx(saving, abs=0.03)
    assert saving > 0.3


def test_the_base_takes_over_while_the_forecast_does_harm_and_then_hands_back():
    """Under tight limits the first forecasts are dear. Once they are good, it costs what the default does."""
    model, cost, limits = disguised(LINEAR), QuadraticCost([1, 0], 0.01, moves=0.01), (-0.8, 0.8)
    ours, authorities = NonlinearScreamControl(model, cost, *limits, du_max=0.2), []
    run = simulate(model, ours, TONES, recorder=lambda _: authorities.append(ours.authority))
    base = HeldEstimateMPC(model, cost, *limits, du_max=0.2, bandwidth=0)
    asked = np.array([base.step(run.states[t], last_action=run.actions[t - 1] if t else None) for t in range(300)])
    alone = np.flatnonzero(np.array(authorities) == 0)
    assert len(alone) > 20
    np.testing.assert_allclose(run.actions[alone], asked[alone], atol=1e-3)
    default = simulate(LINEAR, scream.AutoScreamControl(LINEAR, cost, *limits, du_max=0.2), TONES)
    assert run.costs[300:].sum() < 1.02 * default.costs[300:].sum()


@pytest.mark.parametrize("base", [None, scream.PID(0.5, outputs=1)])
def test_where_the_model_is_not_finite_the_action_is_safe_and_named(base, tmp_path):
    case = draw(tanks, 1, 200)
    controller = case.controller(base=base)
    case.run(controller)
    with pytest.warns(scream.ScreamWarning, match="the model is not finite") as caught:
        actions = [controller.step([-1.0, 0.2], reference=[1, 1]) for _ in range(5)]
    assert len(caught) == 1
    assert (controller.health.planner, controller.health.model_fits) == ("model failed", False)
    assert actions[-1] == pytest.approx(1.4 if base else 3.0)  # the PID's, or LQR's at its limit
    scream.save(controller, tmp_path / "failed.npz")
    again = scream.load(tmp_path / "failed.npz")
    assert case.run(again).costs[50:].sum() < 2 * case.run(case.controller()).costs[50:].sum()
    assert again.health.suspected == ()


@pytest.mark.parametrize("size", [1e3, 1e12])
def test_a_wild_reading_leaves_no_lasting_harm(size):
    case, noise = draw(reactor, 1, 600), np.zeros((600, 3))
    noise[200, 1] = size
    sound, struck = (case.run(case.controller(), sensor_noise=each).costs[400:].sum() for each in (None, noise))
    assert struck < 1.1 * sound


def test_a_plan_that_would_leave_the_models_range_is_shortened():
    model = NonlinearPlant(lambda x, u, d: x - 0.1 + 0.01 * u * casadi.sqrt(x) + d, x_op=[2], u_op=[0])
    controller = NonlinearScreamControl(model, QuadraticCost(1, 1e-6), -1, 1)
    assert controller.step([0.55]) == pytest.approx(1.0)
    assert controller.health.planner == "shortened"


def test_copies_and_checkpoints_carry_on_exactly_and_need_no_casadi(tmp_path):
    case = draw(drone, 1, 150)
    controller, path = case.controller(du_max=3), tmp_path / "drone.npz"
    x = case.run(controller).final_state
    scream.save(controller, path)
    twins = [scream.load(path), copy.deepcopy(controller), pickle.loads(pickle.dumps(controller))]
    with pytest.raises(ValueError, match="finite"):
        controller.step(np.full(6, np.nan))
    script = f"""import sys, scream
scream.NonlinearScreamControl, scream.NonlinearPlant
assert 'casadi' not in sys.modules
sys.modules['casadi'] = None
print(scream.load({str(path)!r}).step({x.tolist()}).tolist())
scream.NonlinearPlant(lambda x, u: x + u, x_op=[0], u_op=[0])"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert "[nonlinear]" in done.stderr
    assert json.loads(done.stdout) == copy.deepcopy(controller).step(x).tolist()
    runs = [case.run(each, initial_state=x).actions for each in (controller, *twins)]
    assert all(np.array_equal(each, runs[0]) for each in runs)


@pytest.mark.parametrize("changes", [{"horizon": 9}, {"order": 32}, {"cost": QuadraticCost(1, 0.1, moves=1e-3)}])
def test_an_update_keeps_what_was_learnt(changes):
    kept, changed = (NonlinearScreamControl(cubic(), QuadraticCost(1, 0.1), -2, 2) for _ in range(2))
    x, _ = (simulate(cubic(), each, np.sin(0.3 * T[:600])).final_state for each in (kept, changed))
    changed.update(**changes)
    costs = [simulate(cubic(), each, np.sin(0.3 * T[600:640]), initial_state=x).total_cost for each in (kept, changed)]
    assert costs[1] < 1.05 * costs[0]


PENDULUM = NonlinearPlant.from_continuous(
    lambda x, u, d: [x[1], 15 * casadi.sin(x[0]) + 3 * (u[0] + d[0])], dt=0.05, x_op=[0, 0], u_op=[0]
)
FAR_AWAY = {  # plants that are held far from their operating points
    "pendulum": (PENDULUM, [3, 0]),
    "angle": (replaced(PENDULUM, C=[1, 0]), [3, 0]),
    "square": (
        NonlinearPlant(lambda x, u, d: 0.9 * x + 0.1 * (u + d), x_op=1, u_op=1, sensors=lambda x: x**2),
        [3],
    ),
}


def held(name):
    model, x = FAR_AWAY[name]
    controller = NonlinearScreamControl(model, QuadraticCost([1, 0.1][: len(x)], 1e-3), -10, 10)
    actions, x = drive(controller, model, x, 0.05 * np.sin(0.3 * T[:300]), reference=reading(model, x - model.x_op))
    return controller, model, x, actions[-1]


@pytest.mark.parametrize("name", FAR_AWAY)
def test_an_update_fades_in_far_from_the_operating_point(name):
    kept, model, x, _ = held(name)
    changed = copy.deepcopy(kept)
    changed.update(cost=replaced(kept.cost, R=0.1))
    before, after = (drive(each, model, x, [0])[0] for each in (kept, changed))
    assert abs(after - before) < 0.005


@pytest.mark.parametrize("name", FAR_AWAY)
@pytest.mark.parametrize("moved", ["plant", "plant, after a gap", "actuator", "nothing"])
def test_only_a_stale_checkpoint_fades_in_from_the_action_in_force(name, moved, tmp_path):
    running, model, x, last = held(name)
    scream.save(running, tmp_path / "old.npz")
    loaded = scream.load(tmp_path / "old.npz")
    last = loaded.step(None) if "gap" in moved else last + 2.0 * (moved == "actuator")
    y = reading(model, x - 0.9 * ("plant" in moved) - model.x_op)
    assert loaded.step(y, last_action=last) == pytest.approx(running.step(y) if moved == "nothing" else last, abs=1e-12)


def test_a_later_revision_carries_on_from_the_history(tmp_path, monkeypatch):
    controller, d = NonlinearScreamControl(cubic(), COST), np.sin(0.3 * T)
    x = simulate(cubic(), controller, d[:1000]).final_state
    scream.save(controller, tmp_path / "old.npz")
    assert revisions_of(controller) == revisions_of(scream.AutoScreamControl(cubic().linearised, COST))
    monkeypatch.setattr(NonlinearScreamControl, "_REVISION", 99)
    with pytest.warns(scream.ScreamWarning, match="earlier form"):
        later = scream.load(tmp_path / "old.npz")
    assert later.steps == 1000
    ours, exact = (simulate(cubic(), each, d[1000:], initial_state=x).total_cost for each in (later, controller))
    assert ours == pytest.approx(exact, rel=0.03)


@pytest.mark.parametrize("base", [None, scream.PID(0.5)])
@pytest.mark.parametrize("failure", [[99.0], None])
def test_without_readings_it_stops_playing_its_forecast(base, failure):
    model, d = cubic(sensor_max=5), np.sin(0.3 * T)
    controller = NonlinearScreamControl(model, COST, -2, 2, base=base)
    _, x = drive(controller, model, [0], d[:600])
    with collecting() as warnings:
        actions = np.array([controller.step(failure) for _ in range(200)])
    assert np.ptp(actions[100:]) < 0.01
    if failure:
        assert (len(warnings), controller.authority, controller.health.authority) == (1, 0, 0)
        assert base is None or np.ptp(actions) < 1e-12  # the PID holds its last reading
    assert simulate(model, controller, d[800:], initial_state=x).costs[200:].mean() < 0.06
    assert controller.authority == 1


SCENARIO = """[plant]
file = "tank.py"
function = "rates"
time = "continuous"
dt = 0.02
time_unit = "s"
x_op = [1]
u_op = [1]
[true_plant]
parameters = { outlet = 1.1 }
[cost]
Q = 1
R = 1e-3
[controller]
u_min = 0
u_max = 3
horizon = 8
[base]
kp = 1
ki = 2
[disturbance]
steps = 500
generate = [{ kind = "tone", frequency = 2, amplitude = 0.5 }]
"""
MODEL = "def rates(x, u, d, outlet=1):\n    return 10 * (u + d - outlet * x**0.5)\n"


@pytest.fixture
def tank(cli):
    Path("tank.py").write_text(MODEL)
    Path("plant.toml").write_text(SCENARIO)
    return cli


def test_a_scenario_is_run_reported_and_swept(tank):
    status, out, errors = tank("run", "plant.toml", "--json", "--report", "tank.html")
    assert status == 0, errors
    costs = {name: each["total_cost"] for name, each in json.loads(out)["controllers"].items()}
    assert list(costs) == ["lqr", "base", "mpc", "auto"]
    assert costs["auto"] < costs["mpc"] < costs["base"]
    assert "Health" in Path("tank.html").read_text()
    Path("plan.toml").write_text(
        'scenarios = ["plant.toml"]\n[[controllers]]\nname = "auto"\ngrid = { horizon = [8, 1] }'
    )
    assert tank("sweep", "plan.toml", "--out", "swept", "--workers", 1)[0] == 0
    swept = np.genfromtxt("swept/results.csv", delimiter=",", names=True, usecols="total_cost", encoding="utf-8-sig")
    assert swept["total_cost"][0] == pytest.approx(costs["auto"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"rates"', '"rate"', "defines no such function"),
        ("tank.py", "tank.txt", 'file = "NAME.py"'),
        ("outlet", "inlet", "inlet"),
        ("x_op = [1]", "", "needs x_op"),
        ("[base]", "[doubt]\ngain = [2]\n[base]", "takes no \\[doubt"),
        ("parameters = { outlet = 1.1 }", "gain = 2", "takes no gain"),
        *(
            ("horizon = 8", line, f"controller.: {line.split()[0]} is for a linear plant")
            for line in ("phase_margin = 60", "peak_sensitivity = 2", "learn_plant = true", "probing = 0.1", "K = 0.5")
        ),
    ],
)
def test_a_wrong_scenario_is_explained(tank, old, new, message):
    Path("plant.toml").write_text(SCENARIO.replace(old, new))
    with pytest.raises(ValueError, match=message):
        scream.load_scenario("plant.toml")


def test_a_model_file_imports_its_own_siblings(tmp_path):
    path = sys.path.copy()
    for gain in (1, 2):
        (folder := tmp_path / str(gain)).mkdir()
        (folder / "pump.py").write_text(f"GAIN = {gain}")
        (folder / "tank.py").write_text("import pump\n" + MODEL.replace("(u", "(pump.GAIN * u"))
        (folder / "plant.toml").write_text(SCENARIO)
        lag = (1 - np.exp(-0.1)) / 5
        assert pytest.approx(10 * gain * lag, rel=0.01) == scream.load_scenario(folder / "plant.toml").plant.B
    assert sys.path == path


class Link:
    plc, command, beat = None, 0.0, 0

    def read(self):
        shown = {name: values[:1].sum() for name, values in self.plc.shown.items()}
        return {"heat": shown["readings"], "valve": shown["applied"], "setpoint": 1.0, "mode": CASCADE}

    def write(self, values):
        Link.command, Link.beat = values["command"], values["beat"]


def test_it_drives_a_plc_and_resumes(tank, monkeypatch):
    plcs.files(plcs.Direct.FILE.replace("plcs:Direct", "test_nonlinear:Link"), SCENARIO)
    Link.plc, errors = SimulatedPlc(scream.load_scenario("plant.toml")), []

    def scan(_):
        Link.plc.scan([Link.command], Link.beat, CASCADE)
        errors.append(Link.plc.shown["readings"][0] - 1)

    plcs.lock_step(monkeypatch, scan)
    for drive in (False, True):
        Runner(read_loops("loop.toml"), drive=drive).run(300)
    assert {"resumed"} == {event["code"] for event in plcs.events()} & {"resumed", "loop-failed", "settings-changed"}
    assert np.std(errors[-200:]) < 0.1 * np.std(errors[100:300])
    assert tank("report", "loop.toml")[0] == 0


def test_the_export_flies_as_python_does(tmp_path):
    scenario, _, true = flight(200)
    export = scream.export_c(scenario.controller(order=8, horizon=10), tmp_path, precision="single")
    write_flight(tmp_path, scenario, true, export.controller)
    found = targets.on_arm(tmp_path, "cortex-m4") if targets.HAS_ARM else targets.on_host(tmp_path)
    assert found["costs"][0] == pytest.approx(scenario.simulate(export.controller).total_cost, rel=1e-3)
    assert found["ram"] == export.ram
    targets.run(tmp_path, "cc", *targets.STRICT, "ctl.c", "examples/ctl_selftest.c", "-lm", "-o", "selftest")
    assert targets.run(tmp_path, "./selftest").startswith("passed")
