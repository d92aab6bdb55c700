"""How well the self-tuning controller does, on cases that its design did not see."""

import resource
import warnings

import numpy as np
from common import SHARED, require, show
from generated import DISTURBANCES, scenario, structure, tight_limits, wrong_models

import scream

LOST = 100  # times the cost of LQR with no limits: a controller that pays more has lost the plant
UNSEEN = range(169, 336, 2)
BANDWIDTHS = (1.0, 0.3, 0.1, 0.03, 0.01, 0.003)


def outcome(true, controller, disturbance, **given):
    """The total cost, infinite if the loop diverged, and the number of warnings."""
    with warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always")
        try:
            return scream.simulate(true, controller, disturbance, **given).total_cost, len(raised)
        except scream.DivergenceError:
            return np.inf, len(raised)


def mean(ratios):
    return np.exp(np.log(ratios).mean())


def shares(problem, rows=("auto", "observer", "gpc")):
    """Costs as shares of LQR's."""
    comparison = scream.compare(problem, ["observer", "gpc", "auto"], hindsight="best_fixed_policy" in rows)
    return comparison.to_frame()["share_of_lqr"][list(rows)].tolist()


def spread(name, values, labels):
    return name, np.median(values), mean(values), max(values), labels[np.argmax(values)]


def recordings():
    if not SHARED.is_dir():
        print("The recordings are skipped: they need ../shared")
        return
    names, rows = ["auto", "observer", "gpc", "scream", "best_fixed_policy", "clairvoyant"], []
    for path in sorted(SHARED.glob("scenarios/*.toml")):
        found = scream.compare(scream.load_scenario(path), names[:4]).to_frame()["share_of_lqr"]
        rows.append((path.stem, *found[names], found["auto"] / found[["lqr", "observer", "gpc"]].min()))
    show(["scenario", *names, "auto / best rival"], rows)
    ratios = [row[-1] for row in rows]
    print(f"The last column's geometric mean is {mean(ratios):.3f}.")
    require(ahead_of_the_rivals=mean(ratios) < 0.92, never_far_behind=max(ratios) < 1.03)


def sensors():
    """The shipped examples with only their first state measured, through noise of a tenth of its spread under LQR."""
    rows = []
    for name in ("building", "regime-flips", "white-noise"):
        full = scream.load_scenario(name)
        plant, cost, d = full.plant, full.cost, full.disturbance
        std = 0.1 * full.simulate(scream.LQR(plant, cost)).states[:, 0].std()
        noise = std * np.random.default_rng(0).normal(size=(len(d), 1))
        filtering = {"disturbance_covariance": (d**2).mean(axis=0), "sensor_covariance": std**2}
        sensed = scream.Plant(plant.A, plant.B, plant.E, C=np.eye(1, len(plant.A)), **filtering)
        rows.append((name, *shares(scream.Scenario(sensed, cost, d, sensor_noise=noise))))
    show(["share of LQG's cost", "auto", "observer", "gpc"], rows)
    require(level_with_the_rivals=all(row[1] < 1.02 * min(row[2:]) for row in rows))


def generalisation():
    cases = [scenario(seed) for seed in UNSEEN]
    names, labels = ("auto", "observer", "gpc", "best_fixed_policy"), [case[0] for case in cases]
    found = np.array([shares(scream.Scenario(*case[1:]), names) for case in cases])
    rival = np.minimum(1, found[:, 1:3].min(axis=1))
    against_rival = found[:, 0] / rival
    rows = [spread("LQR", found[:, 0], labels), spread("the best tuned rival", against_rival, labels)]
    rows.append(spread("the best fixed policy in hindsight", found[:, 0] / found[:, 3], labels))
    show([f"auto's cost over {len(cases)} scenarios, against", "median", "geometric mean", "worst", "which"], rows)
    kinds = [mean(against_rival[[f", {kind}," in label for label in labels]]) for kind in DISTURBANCES]
    show(DISTURBANCES, [kinds])
    print(
        "Over 3% behind:", [f"{r:.2f} on {label}" for r, label in zip(against_rival, labels, strict=True) if r > 1.03]
    )
    require(ahead_of_the_rivals=mean(against_rival) < 0.98, never_far_behind_LQR=found[:, 0].max() < 1.05)


def alarms():
    cases = [*map(scenario, UNSEEN), *map(structure, range(1, 32, 2))]
    raised = [name for name, plant, cost, d in cases if outcome(plant, scream.AutoScreamControl(plant, cost), d)[1]]
    print(f"Of {len(cases)} exact models, these raised an alarm: {raised}")
    require(no_alarm=not raised)


def wrong():
    labels, found = [], []
    for name, model, true, cost, d in wrong_models(1000, seed=71_001):
        ours, lqr = (outcome(true, kind(model, cost), d)[0] for kind in (scream.AutoScreamControl, scream.LQR))
        labels.append(name)
        found.append(ours / lqr)
    header = [f"auto's cost over {len(found)} wrong models, against", "median", "geometric mean", "worst", "which"]
    show(header, [spread("LQR", found, labels)])
    over = {label: round(share, 3) for label, share in zip(labels, found, strict=True) if share > 1.25}
    print(f"Lost: {sum(share > LOST for share in found)}. Above 1.05: {sum(share > 1.05 for share in found)}.")
    print(f"Above 1.25: {over}.")
    require(within_the_budget=not over)


def margins():
    """The phase margin is read halfway between two audits."""

    def outcomes(plant, cost, d, floor):
        controller, short = scream.AutoScreamControl(plant, cost, phase_margin=floor), []
        least = min(30, controller.margins(adapted=False).phase) - 0.5

        def look(_):
            if controller.steps % 200 == 150:
                short.append(controller.margins().phase < least)

        return scream.simulate(plant, controller, d[:2000], recorder=look).total_cost, np.mean(short)

    found = np.array([[outcomes(*scenario(seed)[1:], floor) for floor in (None, 30)] for seed in UNSEEN[:42]])
    price, (free, floored) = found[:, 1, 0] / found[:, 0, 0], found[:, :, 1].mean(axis=0)
    header = ["time under 30 degrees", "with the floor", "its cost: median", "geometric mean", "worst"]
    show(header, [(free, floored, np.median(price), mean(price), price.max())])
    require(seldom_under_the_floor=floored < 0.05)


def limits():
    found, lost = {}, []
    for name, plant, cost, d, given in map(tight_limits, range(11_001, 11_481, 2)):
        mpc = min(outcome(plant, scream.OffsetFreeMPC(plant, cost, bandwidth=b, **given), d)[0] for b in BANDWIDTHS)
        if mpc < (most := LOST * outcome(plant, scream.LQR(plant, cost), d)[0]):
            ours = outcome(plant, scream.AutoScreamControl(plant, cost, **given), d)[0]
            if ours < max(most, 10 * mpc):
                found.setdefault(name.split()[-1], {})[name] = ours / mpc
            else:
                lost.append(name)
    rows = [spread(f"{kind}, {len(cases)} cases", [*cases.values()], [*cases]) for kind, cases in found.items()]
    show(["auto's cost against tuned MPC", "median", "geometric mean", "worst", "which"], rows)
    ratios = np.array([share for cases in found.values() for share in cases.values()])
    print(f"Lost: {lost}. Of the rest, above 1.05: {(ratios > 1.05).sum()}; above 1.25: {(ratios > 1.25).sum()}.")
    require(none_lost=not lost, ahead_of_MPC=mean(ratios) < 1)


def soak():
    """Ten million steps of changing tones, silence and bursts, at sizes from 1e-3 to 1e3."""
    plant, cost = scream.Plant([[1, 1], [0, 1]], [0, 1], [1, 0.5]), scream.QuadraticCost(np.eye(2), 1)
    rng = np.random.default_rng(0)
    controllers = [kind(plant, cost) for kind in (scream.AutoScreamControl, scream.LQR)]
    states, totals, rows, t = [None, None], np.zeros(2), [], np.arange(50_000)
    for piece in range(1, 201):
        tone = np.sin(rng.uniform(0.01, 1) * t) + 0.2 * rng.normal(size=len(t))
        regimes = [tone, 0 * t, tone * (t % 5000 < 300), rng.standard_t(2, len(t)), tone]
        d = regimes[piece % 5] * 10 ** rng.uniform(-3, 3)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", scream.ScreamWarning)
            runs = [
                scream.simulate(plant, each, d, initial_state=x) for each, x in zip(controllers, states, strict=True)
            ]
        assert np.isfinite(runs[0].actions).all()
        states = [run.final_state for run in runs]
        if piece % 5 in (0, 4):
            totals += [runs[0].costs[2000:].sum() / runs[1].costs[2000:].sum(), 1]
        if piece % 50 == 0:
            rows.append(
                (
                    f"{piece * len(t):,}",
                    totals[0] / totals[1],
                    resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
                )
            )
            totals[:] = 0
    show(
        [
            "steps, all finite",
            "mean share of LQR's cost on a tone, from 2,000 steps after its start",
            "peak resident MB",
        ],
        rows,
    )
    require(no_drift=rows[-1][1] < 1.1 * rows[0][1], no_growth=rows[-1][2] < 1.05 * rows[0][2])
