"""The learners: AutoScream beside naive rules and tuned descent."""

import sys

import numpy as np
import pandas as pd
from common import SHARED, show
from scipy.signal import lfilter

import scream
from scream.studies import streams

NAIVE_MARGIN = 1.02
TUNED_MARGIN = 1.0
EXPONENT = 0.55


def naive():
    """AutoScream's total on public data, over that of the best naive rule."""
    if not SHARED.is_dir():
        print("Skipped: needs ../shared, whose data may not be redistributed.")
        return
    bikes = pd.read_csv(SHARED / "data/bike-sharing.csv").drop(columns="date")
    rentals = bikes.pop("rentals_per_h").to_numpy(float)
    tasks = {
        "bike rentals, regression": (streams.regression(bikes, rentals, 5.0), 0.1),
        "bike rentals, capacity": (streams.capacity(rentals, 3.0), 1.0),
        "Dow Jones stocks, portfolio": (streams.portfolio(pd.read_csv(SHARED / "data/djia.csv")), 0.005),
    }
    names, rows = ["gd", "ader", "scream", "sword++", "newton", "auto"], []
    for title, (task, price) in tasks.items():
        totals = streams.run_task(task, names, price)[0].set_index("method")["total"]
        best = totals[list(task.baselines)].idxmin()
        rows.append([title, price, best, *(f"{share:.3f}" for share in totals[names] / totals[best])])
    show(["task", "switching cost", "best naive rule", *names], rows)
    if any(float(row[-1]) > NAIVE_MARGIN for row in rows):
        sys.exit(f"AutoScream costs more than {NAIVE_MARGIN} times a naive rule")


def generated(rng, T=12_000):
    """Yields a family's name, a loss and its domain."""
    for every in (300, 3000, T):
        price, X = 10 ** rng.uniform(-2, 1), rng.normal(size=(T, 8)) / 3
        models = rng.uniform(-0.3, 0.3, (T // every, 8)).repeat(every, axis=0)
        for name, features in (("regression", X), ("ill-conditioned", 3 * X * np.logspace(0, -1.5, 8))):
            y = (features * models).sum(axis=1) + 0.05 * rng.normal(size=T)
            yield name, scream.SquaredLoss(features, y, switching_cost=price / 10), scream.Ball(8, 1)
        labels = (X * 20 * models).sum(axis=1) + rng.logistic(size=T) > 0
        yield "classification", scream.LogisticLoss(3 * X, labels, switching_cost=price), scream.Ball(8, 5)
        cycle = np.sin(2 * np.pi * np.arange(T) / rng.uniform(5, 60)) + 0.1 * rng.normal(size=T)
        wander = lfilter([1], [1, 30 / every - 1], rng.normal(size=T))
        for name, level in (("cyclic demand", cycle), ("wandering demand", 0.6 * wander / wander.std())):
            demand = np.exp(level)
            loss = scream.PinballLoss(np.ones(T), demand, quantile=0.75, switching_cost=min(price, 1) / 2)
            yield name, loss, scream.Box([0], [demand.max()])


def tuned():
    """AutoScream's total on generated streams, over that of descent with the best of 19 steps in hindsight."""
    shares = {}
    for seed in range(100, 104):
        for name, loss, domain in generated(np.random.default_rng(seed)):
            rivals = (scream.GradientDescent(domain, step_size=2.0**k) for k in range(-15, 4))
            ours = scream.play(scream.AutoScream(domain, switching_weight=loss.switching_cost), loss).total_loss
            shares.setdefault(name, []).append(ours / min(scream.play(each, loss).total_loss for each in rivals))
    means = {name: np.exp(np.log(found).mean()) for name, found in shares.items()}
    show(["streams", "geometric mean", "worst"], [[name, means[name], max(shares[name])] for name in shares])
    if max(means.values()) > TUNED_MARGIN:
        sys.exit(f"AutoScream costs more than {TUNED_MARGIN} times tuned descent on a family of streams")


def rate():
    """The exponent of AutoScream's regret in the horizon, up to a million rounds, beside Scream's."""
    result = scream.experiment("horizon", learners=["scream", "auto"])
    found = {measure: result.exponents(measure)["exponent"] for measure in result.measures}
    show(["exponent of the", "scream", "auto"], [[name, each["scream"], each["auto"]] for name, each in found.items()])
    if max(each["auto"] for each in found.values()) > EXPONENT:
        sys.exit(f"AutoScream's regret grows faster than T^{EXPONENT}")


def main():
    naive()
    tuned()
    rate()
