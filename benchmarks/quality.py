"""How well the self-tuning controller does, on cases that its design did not see."""

import resource
import warnings

import numpy as np
from common import SHARED, show
from generated import scenario, tight_limits, wrong_models

import scream


def shares(problem):
    """The costs of auto, the observer and GPC, as shares of LQR's."""
    return (
        scream.compare(problem, ["observer", "gpc", "auto"], hindsight=False)
        .to_frame()["share_of_lqr"][["auto", "observer", "gpc"]]
        .tolist()
    )


def spread(name, values, labels):
    return name, np.median(values), np.exp(np.log(values).mean()), max(values), labels[np.argmax(values)]


def recordings():
    if not SHARED.is_dir():
        print("The recordings are skipped: they need ../shared")
        return
    names, rows = ["auto", "observer", "gpc", "scream", "best_fixed_policy", "clairvoyant"], []
    for path in sorted(SHARED.glob("scenarios/*.toml")):
        found = scream.compare(scream.load_scenario(path)).to_frame()["share_of_lqr"]
        rows.append((path.stem, *found[names], found["auto"] / found[["lqr", "observer", "gpc"]].min()))
    show(["scenario", *names, "auto / best rival"], rows)
    print(f"The last column's geometric mean is {np.exp(np.log([row[-1] for row in rows]).mean()):.3f}.")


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


def generalisation():
    cases = [scenario(seed) for seed in range(169, 336, 2)]
    found, labels = np.array([shares(scream.Scenario(*case[1:])) for case in cases]), [case[0] for case in cases]
    against_rival = found[:, 0] / np.minimum(1, found[:, 1:].min(axis=1))
    rows = [spread("LQR", found[:, 0], labels), spread("the best tuned rival", against_rival, labels)]
    show([f"auto's cost over {len(cases)} scenarios, against", "median", "geometric mean", "worst", "which"], rows)
    print(f"{(against_rival > 1.05).sum()} cost over 5% more than the best tuned rival.")


def wrong():
    labels, found = [], []
    for name, model, true, cost, d in wrong_models(240, seed=7001):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", scream.ScreamWarning)
            ours, lqr = (
                scream.simulate(true, kind(model, cost), d).total_cost
                for kind in (scream.AutoScreamControl, scream.LQR)
            )
        labels.append(name)
        found.append(ours / lqr)
    show(
        [f"auto's cost over {len(found)} wrong models, against", "median", "geometric mean", "worst", "which"],
        [spread("LQR", found, labels)],
    )
    over = sorted(round(share, 2) for share in found if share > 1.25)
    print(f"None diverged. Above 1.05: {sum(share > 1.05 for share in found)}. Above 1.25: {over}.")


def limits():
    found = {}
    for name, plant, cost, d, options in tight_limits(240, seed=11_001):
        comparison = scream.compare(scream.Scenario(plant, cost, d, options=options), ["auto"], hindsight=False)
        share = comparison.to_dict()["controllers"]["auto"]["share_of_lqr"] or np.inf
        found.setdefault("rate" if "du_max" in options else "magnitude alone", {})[name] = share
    rows = [
        (f"{kind}, {len(cases)} cases", np.median([*cases.values()]), sum(share > 1.05 for share in cases.values()))
        for kind, cases in found.items()
    ]
    show(["limit", "auto's median cost against LQR", "above 1.05"], rows)
    for name, share in (found["rate"] | found["magnitude alone"]).items():
        if share > 1.25:
            print(f"{share:.3g} on {name}")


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
