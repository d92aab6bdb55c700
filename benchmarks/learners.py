"""The learners: AutoScream beside naive rules and tuned descent, and every learner's speed beside PyNOL's."""

import importlib
import importlib.util
import sys
import time

import numpy as np
import pandas as pd
from common import SHARED, show
from scipy.signal import lfilter

import scream
from scream.studies import streams
from scream.studies.learners import facts, make_learner

NAIVE_MARGIN = 1.02
TUNED_MARGIN = 1.15
SPEED_UP = 100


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


def _pynol(path):
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(f"pynol.{module}"), name)


def _counterparts(dim, T, G, L, C):
    """PyNOL's learner for each of ours. Where it has none, the nearest in kind: marked with a star."""
    ball, models = _pynol("environment.domain.Ball")(dim), "learner.models."
    given = {"prior": np.zeros(dim)}
    scream_ = (models + "dynamic.scream.Scream", T, G, 1.0)
    recipes = {
        "gd": ("learner.base.OGD", 0.01),
        "ader": (models + "dynamic.ader.Ader", T, G),
        "scream": scream_,
        "lazy*": scream_,
        "anytime": scream_,
        "doubling*": scream_,
        "sword": (models + "dynamic.sword.SwordVariation", T, G, L),
        "sword-small-loss": (models + "dynamic.sword.SwordSmallLoss", T, G, L),
        "sword++": (models + "dynamic.swordpp.SwordPP", T, G, L),
        "saol": (models + "adaptive.saol.SAOL", T),
        "newton*": scream_,
        "bandit-1": (models + "dynamic.pbgd.PBGDOnePoint", T, C),
        "bandit-2": (models + "dynamic.pbgd.PBGDTwoPoint", T, G),
        "auto*": scream_,
    }
    return {name: lambda how=how: _pynol(how[0])(ball, *how[1:], **given) for name, how in recipes.items()}


def _microseconds(job, rounds):
    start = time.process_time()
    job()
    return (time.process_time() - start) / rounds * 1e6


def speed():
    """A round of `play` beside one of PyNOL, which must be importable, on regression in 10 dimensions."""
    if importlib.util.find_spec("pynol") is None:
        print("Skipped: needs PyNOL (github.com/li-lf/PyNOL) on the path.")
        return
    rng, T, dim, sample = np.random.default_rng(0), 100_000, 10, 300
    X = rng.normal(size=(T, dim)) / 4
    y = X @ rng.normal(size=dim) / 4 + 0.1 * rng.normal(size=T)
    loss, domain, Environment = (
        scream.SquaredLoss(X, y),
        scream.Ball(dim, 1),
        _pynol("environment.environment.Environment"),
    )
    known, rows = facts(loss, domain, 1.0), []

    def theirs(make, name, by_hand):
        learner = make()

        def job():
            for row, target in zip(X[:sample], y, strict=False):
                slope = {"grad_func": lambda w, x=row, y=target: (w @ x - y) * x} if by_hand else {}
                round_ = Environment(func=lambda w, x=row, y=target: (w @ x - y) ** 2 / 2, **slope)
                round_.full_info = "bandit" not in name
                learner.opt(round_)

        return _microseconds(job, sample)

    for name, make in _counterparts(dim, T, known["gradient_bound"], known["smoothness"], known["loss_bound"]).items():
        learners = [make_learner(name.rstrip("*"), domain, known) for _ in range(3)]
        ours = min(_microseconds(lambda each=each: scream.play(each, loss), T) for each in learners)
        usual, by_hand = (min(theirs(make, name, each) for _ in range(3)) for each in (False, True))
        rows.append([name, ours, usual / ours, by_hand / ours])
    show(["learner", "us a round", "times faster than PyNOL", "the same, if PyNOL is given the gradient"], rows)
    if slow := [row[0] for row in rows if row[2] < SPEED_UP]:
        sys.exit(f"Less than {SPEED_UP} times faster than PyNOL: {', '.join(slow)}")
