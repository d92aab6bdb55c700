"""docs/regret.md, lemma by lemma. `Page` is its algorithm written out with plain sums, in its symbols."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from cases import COST, GENERATED, PLANT, random_problem, rollout, tones, total_cost
from numpy.linalg import matrix_power, norm
from scipy.linalg import solve_discrete_are
from scipy.special import logsumexp

import scream
from scream._compile import bind
from scream._stateful import state_of
from scream.control.adaptive.certified.stage import mix

T, H = 160, 3
MU, PRIOR = 0.5 ** np.arange(1, 21), np.append(np.full(20, 1 / 40), 0.5)
ROUND_OFF = 1e-9


class Page:
    def __init__(self, plant, cost, d, pooled, D, R):
        self.plant, self.cost, self.d, self.w, self.D, self.R = plant, cost, d, d @ plant.E.T, D, R
        A, B = plant.A, plant.B
        self.P = P = solve_discrete_are(A, B, cost.Q, cost.R, s=cost.N)
        S = cost.R + B.T @ P @ B
        self.K, self.root = np.linalg.solve(S, B.T @ P @ A + cost.N.T), np.linalg.cholesky(S).T
        G = np.array([(matrix_power(A - B @ self.K, j) @ B @ np.linalg.inv(self.root)).T @ P for j in range(T)])
        self.Gw = np.einsum("jkn,tn->tjk", G, self.w)
        Y = norm(self.Gw, axis=2).max(axis=0)
        self.Y, self.L = Y.sum(), np.arange(T) @ Y
        padded = np.vstack([np.zeros((H, len(D))), d * D])
        self.phi = np.array([padded[t : t + H][::-1].ravel() for t in range(T + 1)])
        felt = np.append(0, norm(self.Gw[:, 0], axis=1))
        self.Phi = np.maximum.accumulate(np.maximum(norm(self.phi, axis=1), felt) ** 2)
        self.X = R * self.Phi[-1] ** 0.5 + self.Y
        self.Z = np.array([self.Gw[t, : t + 1].T @ self.phi[t::-1] for t in range(T)])
        self.M, self.last, self.Gamma, self.rho = map(np.array, zip(*map(self.rung, MU), strict=True))
        pooled = pooled @ self.root.T
        cut = np.minimum(1, R * self.Phi[:T] ** 0.5 / np.maximum(norm(pooled, axis=1), 1e-300))
        self.experts = np.array([*map(self.offsets, self.M), pooled * cut[:, None]])
        self.losses = np.array([self.f(a) for a in self.experts])
        self.Lambda = np.array([self.lateness(M) for M in self.M])
        self.a, self.Delta, self.mixing = self.mixture()

    def offsets(self, M):
        return np.einsum("tkf,tf->tk", M, self.phi[:T])

    def loss(self, a, t):
        return a[t] @ a[t] + 2 * np.sum(self.Gw[t, : t + 1] * a[t::-1])

    def f(self, a):
        return np.array([self.loss(a, t) for t in range(T)])

    def F(self, M):
        return np.sum(self.offsets(M) ** 2) + 2 * np.sum(self.Z * M)

    def lateness(self, M):
        return self.f(self.offsets(M)).sum() - self.F(M)

    def rung(self, mu):
        M, Gamma, rho = np.zeros((T + 1, *self.Z[0].shape)), 0.0, 0.0
        for t in np.flatnonzero(self.Phi[:T]):
            eta, g = mu / self.Phi[t], 2 * (np.outer(M[t] @ self.phi[t], self.phi[t]) + self.Z[t])
            N = M[t] - eta * g
            N *= self.R / max(self.R, norm(N))
            M[t + 1], Gamma, rho = N * self.Phi[t] / self.Phi[t + 1], Gamma + eta * norm(g) ** 2 / 2, max(rho, norm(N))
        return M[:T], M[T], Gamma, rho

    def mixture(self):
        a, log_p, Delta, gap = np.zeros(self.experts[0].shape), np.log(PRIOR), 0.0, 0.0
        for t, f in enumerate(self.losses.T):
            a[t], m = np.exp(log_p) @ self.experts[:, t], f.min()
            if Delta:
                m = -Delta * logsumexp(log_p - f / Delta)
                log_p = log_p + (m - f) / Delta
            gap += self.loss(a, t) - m
            if gap > Delta:
                log_p, Delta = np.log(Delta / gap * np.exp(log_p) + (1 - Delta / gap) * PRIOR), gap
        return a, Delta, gap + Delta * (log_p - np.log(PRIOR))

    def run(self, a):
        """The total cost of these offsets in a plain loop, and x_T' P x_T."""
        x, u = rollout(self.plant, lambda t, x: np.linalg.solve(self.root, a[t]) - self.K @ x, self.d)
        last = self.plant.A @ x[-1] + self.plant.B @ u[-1] + self.w[-1]
        return total_cost(x, u, self.cost), last @ self.P @ last

    def regret(self, U):
        return self.run(self.a)[0] - self.run(self.offsets(U))[0]

    def descent(self, U):
        """Lemma 3's right side."""
        distance = norm(U[-1]) ** 2 - norm(self.last - U[-1], axis=(1, 2)) ** 2
        curvature = np.sum((self.experts[:-1] - self.offsets(U)) ** 2, axis=(1, 2))
        return self.Gamma + self.Phi[-1] * (distance + 2 * self.rho * moves(U).sum()) / (2 * MU) - curvature

    def theorem_1(self, U):
        V, late = self.run(self.offsets(U))[1], 2 * self.L * self.Phi[-1] ** 0.5 * moves(U).sum()
        return (self.mixing[:-1] + self.Lambda + self.descent(U) + late + V).min()

    def comparators(self):
        """The best held one, the best for each half and for each round, a wandering one, a rung's own, and none."""
        ideal = -np.array([sum(self.Gw[t + j, j] for j in range(T - t)) for t in range(T)])

        def best(parts):
            pieces = zip(np.split(self.phi[:T], parts), np.split(ideal, parts), strict=True)
            return np.repeat([np.linalg.lstsq(*piece, rcond=1e-9)[0].T for piece in pieces], T // parts, axis=0)

        wandering = best(1) + 0.02 * np.random.default_rng(0).normal(size=self.Z.shape).cumsum(axis=0)
        for U in (best(1), best(2), best(T), wandering, self.M[1], 0 * self.Z):
            yield U * (0.999 * self.R / np.maximum(self.R, norm(U, axis=(1, 2))))[:, None, None]


def moves(M):
    return norm(np.diff(M, axis=0), axis=(1, 2))


def record(kind):
    time, noise = np.arange(T)[:, None], tones(T, noise=1.0) - tones(T, noise=0.0)
    return {
        "tones": tones(T),
        "noise": noise,
        "bursts": (time > 5) * np.where(time % 70 > 60, 1.0, 1e-4) * tones(T),
        "growing": 1.1**time * tones(T),
        "flips": np.sign(np.sin(time / 13 + 0.1)) ** time * np.ones(2) + 0.1 * noise,
    }[kind]


def problem(seed):
    rng = np.random.default_rng(seed)
    plant, cost = random_problem(rng)
    return scream.Plant(1.25 * plant.A, plant.B, rng.normal(size=(3, 2))), cost


def certified(plant, cost, **options):
    return scream.AutoScreamControl(plant, cost, **{"certified_memory": H, "budget": None} | options)


KINDS = ["tones", "noise", "bursts", "growing", "flips"]


@pytest.fixture(scope="module", params=[(kind, R) for kind in KINDS for R in (0.3, 20.0)], ids=str)
def both(request):
    """The page's run and the kernel's, beside a pool that is right at first, and then wild."""
    kind, R = request.param
    (plant, cost), d = problem(KINDS.index(kind)), record(kind)
    loop, line = state_of(certified(plant, cost))
    stage = line.certified._replace(ladder=line.certified.ladder._replace(radius=R))
    pooled = scream.hindsight.clairvoyant(plant, cost, d)
    pooled = pooled.actions + pooled.states @ loop.K.T
    pooled[T // 2 :] *= -50
    offsets, step = np.vstack([pooled, pooled[:1]]), bind(mix, stage, loop, True, np.zeros(2))
    for t, last in enumerate([np.zeros(2), *d]):
        loop.sensing.d[:], loop.sensing.w[:] = last, plant.E @ last
        step(t > 0, offsets[t])
    return Page(plant, cost, d, pooled, stage.scales, R), stage, offsets[:T]


@pytest.fixture
def page(both):
    return both[0]


def test_the_kernel_is_the_algorithm_of_the_page(both):
    page, stage, offsets = both
    np.testing.assert_allclose(offsets @ page.root.T, page.a, atol=1e-7 * abs(page.a).max(), rtol=1e-6)
    np.testing.assert_allclose(stage.ladder.gradients, page.Gamma, rtol=1e-8)
    np.testing.assert_allclose(stage.ladder.lateness, page.Lambda, rtol=1e-6)
    np.testing.assert_allclose(stage.ladder.reach, page.rho, rtol=1e-8)
    assert stage.ladder.now["peak"][0] == pytest.approx(page.Phi[-1])
    assert stage.hedge.now["widest"][0] == pytest.approx(page.Delta)
    assert page.R > 1 or page.rho.max() == pytest.approx(page.R)


def test_lemma_1_the_identity(page):
    for a in (page.a, page.experts[0], page.experts[-1]):
        assert sum(page.run(a)) - sum(page.run(0 * a)) == pytest.approx(page.f(a).sum(), rel=1e-7)


def test_lemma_2_lateness(page):
    for M in (*page.comparators(), *page.M[::4]):
        allowed = 2 * page.L * page.Phi[: T - 1] ** 0.5 @ moves(M)
        assert abs(page.lateness(M)) <= allowed + ROUND_OFF * abs(page.F(M))


def test_lemma_3_descent(page):
    for U in page.comparators():
        regrets = np.array([page.F(M) for M in page.M]) - page.F(U)
        round_off = 1e-14 * page.Phi[-1] * norm(U[-1]) ** 2 / MU  # the lemma is an equality while no rung is shrunk
        assert (regrets <= page.descent(U) + round_off + 1e-12 * abs(regrets)).all()


def test_lemma_4_mixing(page):
    assert (page.f(page.a).sum() - page.losses.sum(axis=1) <= page.mixing).all()
    assert (page.mixing <= (1 - np.log(PRIOR)) * page.Delta).all()


def test_lemma_5_the_sums_of_a_rung(page):
    assert (page.Gamma <= 2 * MU * page.X**2 * T).all()
    assert (page.Lambda <= 4 * page.L * page.X * (MU * T + 1)).all()
    roots = page.Phi[:T] ** 0.5
    for mu, M in zip(MU, page.M, strict=True):
        assert (roots[:-1] * moves(M) <= 2 * mu * page.X + 2 * page.R * np.diff(roots)).all()


def test_lemma_6_the_sum_of_the_mixture(page):
    r = page.R * page.Phi[-1] ** 0.5
    assert norm(page.experts, axis=2).max() <= r * (1 + ROUND_OFF)
    assert -2 * page.Y * r <= page.losses.min() <= page.losses.max() <= r**2 + 2 * page.Y * r
    assert 0 < page.Delta <= 9 * page.X * (page.X + 4 * page.L) * T**0.5


def test_theorems_1_and_2(page):
    for U in page.comparators():
        rate, V = (T * (1 + 2 * moves(U).sum() / page.R)) ** 0.5, page.run(page.offsets(U))[1]
        assert page.regret(U) <= page.theorem_1(U) <= 46 * page.X * (page.X + 4 * page.L) * rate + V
    assert page.run(page.a)[0] <= sum(page.run(page.experts[-1])) + (1 + np.log(2)) * page.Delta


def offsets_of(run, K):
    return run.actions + run.states @ K.T


def test_certify_prints_theorem_1_for_the_controller_that_users_get():
    (plant, cost), d = problem(0), record("tones")
    controller, found = certified(plant, cost), scream.certify(plant, cost, d, certified_memory=H).certified
    stage, K = state_of(controller).policy.certified, controller.K
    pooled = offsets_of(scream.simulate(plant, certified(plant, cost, certified_memory=0), d), K)
    page = Page(plant, cost, d, pooled, stage.scales, stage.ladder.radius)
    np.testing.assert_allclose(offsets_of(scream.simulate(plant, controller, d), K) @ page.root.T, page.a, atol=1e-7)

    def on_w(U):
        blocks = np.linalg.solve(page.root, U).reshape(T, 2, H, 2).transpose(0, 2, 1, 3)
        return (blocks * page.D) @ np.linalg.pinv(plant.E)

    best, *others = page.comparators()
    best = best / 0.999
    assert (found.bound, found.regret) == pytest.approx((page.theorem_1(best), page.regret(best)), rel=0.02)
    assert found.bound_against(on_w(best)[0]) == pytest.approx(page.theorem_1(best))
    for U in others:  # L is bounded from above there
        late = 2 * page.L * page.Phi[-1] ** 0.5 * moves(U).sum()
        assert -1e-6 <= found.bound_against(on_w(U)) - page.theorem_1(U) <= late + 1e-6


@pytest.mark.parametrize(("imitated", "says"), [("jump", None), ("dead", "actuator"), ("pinned", "stuck")])
def test_no_safeguard_steps_in_when_a_disturbance_imitates_a_fault(imitated, says):
    """A jump looks like a wild sensor; a disturbance can also cancel the actuator, or pin x."""
    controller, d = certified(PLANT, COST), tones(1500)
    stage, proposed = state_of(controller).policy.certified, []

    def adversary(t, x, u):
        proposed.append(stage.inverse_root @ stage.offsets[-1])
        if t < 700 or imitated == "jump":
            return d[t] * (1e5 if t == 700 else 1)
        return (x if imitated == "pinned" else d[t]) - PLANT.A @ x - PLANT.B @ u

    run = scream.simulate(PLANT, controller, adversary, steps=len(d))
    np.testing.assert_allclose(offsets_of(run, controller.K), proposed, atol=1e-6, rtol=1e-9)
    guarded = certified(PLANT, COST, budget=0.25)
    if says:
        with pytest.warns(scream.ScreamWarning, match=says):
            scream.simulate(PLANT, guarded, adversary, steps=len(d))
    else:  # the jump is doubted for a step, so the base answers it alone
        offsets = offsets_of(scream.simulate(PLANT, guarded, adversary, steps=702), guarded.K)
        assert abs(offsets[701]) < 1e-6 * abs(offsets[700])


def test_theorem_3_a_budget_for_a_late_actuator_leaves_linear_regret():
    """Every controller either overspends on the late plant, or has the regret of the theorem on the model."""
    steps, delay, budget = 600, 2, 0.25
    plant, late, cost = scream.Plant(0, 1), scream.Plant(0, 1, delay=delay), scream.QuadraticCost(1, 1)
    w = (-1.0) ** (np.arange(steps) // delay)
    halving = scream.DisturbanceActionPolicy(plant, 0, [[[0.0]], [[0.5]]])
    least, kept = (steps - 1 - (1 + budget) * delay) / (2 + 4 * budget) - delay / 2 - 1 / 4, []

    def scaled(share):
        actions = iter(-share * w / 2)
        return lambda x: next(actions)

    makers = [partial(scaled, share) for share in np.linspace(0, 1, 21)]
    makers += [partial(scream.GPC, plant, cost, memory=2, step_size=0.05), partial(certified, plant, cost)]
    for make in makers:
        run = scream.simulate(plant, make(), w, cost=cost)
        u = run.actions[:, 0]
        twin = w + u - np.append(np.zeros(delay), u[:-delay])
        there = scream.simulate(late, make(), twin, cost=cost) if make.func is scaled else run
        np.testing.assert_allclose(there.states, run.states, atol=1e-12)
        base = scream.simulate(late, lambda x: 0.0, twin, cost=cost)
        kept.append(there.total_cost <= (1 + budget) * base.total_cost)
        assert not kept[-1] or scream.control_regret(run, halving)[-1] >= least
    assert kept[0]
    assert not any(kept[-3:])


@pytest.mark.parametrize("unit", [1e-4, 1.0, 1e4])
def test_the_radius_holds_the_policies_of_assumption_6(unit):
    plant, cost = problem(1)
    plant = scream.Plant(plant.A, unit * plant.B, plant.E / unit)
    found, rng = scream.certify(plant, cost, record("tones"), certified_memory=H), np.random.default_rng(0)
    blocks = np.linalg.qr(rng.normal(size=(H, 3, 2)))[0].transpose(0, 2, 1)
    M, run = (
        blocks * found.constants.radii[:H, None, None],
        scream.simulate(plant, certified(plant, cost), record("tones")),
    )
    regret = scream.control_regret(run, scream.DisturbanceActionPolicy(plant, scream.lqr(plant, cost)[0], M))[-1]
    assert regret <= found.certified.bound_against(M)
    with pytest.raises(ValueError, match="largest policy"):
        found.certified.bound_against(1e60 * blocks)


@pytest.mark.parametrize(
    ("plant", "cost"),
    [
        (scream.Plant(PLANT.A, PLANT.B, delay=2), COST),
        (PLANT, scream.QuadraticCost(np.eye(2), 0, moves=1)),
        (scream.Plant(PLANT.A, PLANT.B, [[1, 2], [1, 2]]), COST),
        (scream.Plant(0.5 * np.eye(2), [1, 0]), COST),
    ],
    ids=["delay", "moves", "twin channels", "a channel that no input answers"],
)
def test_the_bound_covers_other_plants_and_changing_comparators(plant, cost):
    d = tones(1200)
    d[600:] = tones(600, (1.5, 2.0))
    found = scream.certify(plant, cost, d, certified_memory=H).certified
    held, changing = (
        scream.hindsight.best_policy(plant, cost, d, memory=H, breaks=breaks, acts_on="w") for breaks in ([], [600])
    )
    assert found.regret == pytest.approx(found.total_cost - held.total_cost, abs=1e-6 * held.total_cost)
    assert found.regret <= found.bound
    assert found.total_cost - changing.total_cost <= found.bound_against(np.repeat(changing.M, 600, axis=0))
    with pytest.raises(ValueError, match="M has shape"):
        found.bound_against(changing.M)


def test_on_the_shared_scenarios_the_bound_says_something_and_the_mode_costs_little(shared):
    runs = [
        scream.certify(scenario.plant, scenario.cost, scenario.disturbance)
        for scenario in map(scream.load_scenario, sorted(shared.glob("scenarios/*.toml")))
    ]
    assert sum(not run.certified.vacuous for run in runs) >= 7
    for run in runs:
        assert run.certified.regret <= run.certified.bound <= run.certified.regret + 0.2 * run.certified.lqr_regret
        assert run.certified.total_cost <= 1.05 * run.certified.default_cost
        assert 0 < run.regret < run.bound < np.inf
        assert run.vacuous
        assert all(run.assumptions.values())


@pytest.mark.parametrize(
    ("difference", "broken"),
    [
        ({"true_plant": PLANT, "sensor_noise": np.zeros((50, 2)), "limits": {"u_max": np.inf}}, None),
        ({"true_plant": scream.Plant(PLANT.A, [0, 2])}, "true plant"),
        ({"sensor_noise": tones(50)}, "noise"),
        ({"limits": {"du_max": 1}}, "limits"),
        ({"reference": [1, 0]}, "reference"),
        ({"preview": scream.Preview(price=[1.0])}, "reference"),
    ],
)
def test_certify_says_which_assumption_a_loop_breaks(difference, broken):
    failed = [
        text for text, holds in scream.certify(PLANT, COST, tones(50), **difference).assumptions.items() if not holds
    ]
    assert [broken in text for text in failed] == [True] * (broken is not None)


def test_the_command_prints_the_bound_and_its_terms(cli):
    Path("s.toml").write_text(GENERATED)
    assert "certified_memory=4, budget=None" in cli("certify", "s.toml", "--certified-memory", 4)[1]
    found = json.loads(cli("certify", "s.toml", "--json")[1])["certified"]
    assert found["regret"] < found["bound"] == pytest.approx(sum(found["terms"].values()))


def test_the_mode_resumes_from_a_checkpoint(tmp_path):
    controller = certified(PLANT, COST)
    scream.simulate(PLANT, controller, tones(100))
    scream.save(controller, tmp_path / "state.npz")
    twin = scream.load(tmp_path / "state.npz")
    for x in tones(20, seed=1):
        assert np.array_equal(controller.step(x), twin.step(x))


@pytest.mark.parametrize("unit", [1e-60, 1e40])
def test_the_mode_does_not_depend_on_the_size_of_the_disturbance(unit):
    costs = [
        scream.simulate(PLANT, certified(PLANT, COST), size * tones(300)).total_cost / size**2 for size in (1, unit)
    ]
    assert costs[1] == pytest.approx(costs[0], rel=1e-6)


def test_the_mode_still_meets_a_disturbance_that_the_model_leaves_out():
    model, d = scream.Plant(PLANT.A, PLANT.B, [1, 0]), np.tile([0.0, 1.0], (500, 1))
    on, off = (scream.simulate(PLANT, certified(model, COST, certified_memory=h), d).total_cost for h in (H, 0))
    assert on <= 1.05 * off


def test_the_mode_refuses_what_it_cannot_cover():
    with pytest.raises(ValueError, match="certified_memory"):
        certified(PLANT, COST, certified_memory=-1)
    with pytest.raises(ValueError, match="limits has no entry 'umax'"):
        scream.certify(PLANT, COST, tones(50), limits={"umax": 1})
