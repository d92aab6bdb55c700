"""The learners beside PyNOL's, which must be importable: their decisions, and their speed."""

import importlib
import importlib.util
import sys
import time

import numpy as np
from common import show

import scream
from scream.studies.learners import facts, make_learner

SPEED_UP = 100
SAME = 1e-9  # the largest gap between two decisions in the unit ball that counts as round-off


def _pynol(path):
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(f"pynol.{module}"), name)


def _counterparts(dim, T, G, L, C, radius=1.0):
    """PyNOL's learner for each of ours. Where it has none, the nearest in kind: marked with a star."""
    ball, models = _pynol("environment.domain.Ball")(dim, radius), "learner.models."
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
    """A round of `play` beside one of PyNOL, on regression in 10 dimensions."""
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


def _twin(name, theirs, ball, rate):
    """Ours with the constants of `theirs`, whose meta rate is held at `rate`, as each lets it fall its own way."""
    if name == "gd":
        return scream.GradientDescent(ball, step_size=theirs.step_size)
    if name == "saol":
        return scream.StronglyAdaptive(ball, gradient_bound=1)
    steps = [base.step_size for base in theirs.schedule.bases]
    if name.startswith("sword"):
        given = {"step_sizes": steps, "meta_rate": rate}
        theirs.meta.lr = rate
        if name == "sword++":
            return scream.SwordPlusPlus(ball, **given, correction=2)
        return scream.Sword(ball, **given, small_loss="small" in name)
    theirs.meta = type(theirs.meta)(prob=theirs.meta.prob, lr=rate)
    if name.startswith("bandit"):
        reach = theirs.perturbation.scale_perturb
        return scream.BanditDescent(ball, step_sizes=steps, meta_rate=rate, exploration=reach, points=int(name[-1]))
    return scream.Scream(ball, step_sizes=steps, meta_rate=rate, switching_weight=float(name == "scream"))


def trajectories():
    """The largest gap between our decisions and PyNOL's, over 1,000 rounds of regression whose model jumps."""
    rng, T, dim, rows = np.random.default_rng(1), 1000, 5, []
    X = rng.normal(size=(T, dim))
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    y = (X * rng.normal(size=(4, dim)).repeat(T // 4, axis=0)).sum(axis=1) / 2 + 0.1 * rng.normal(size=T)
    for name in ("gd", "ader", "scream", "sword", "sword-small-loss", "sword++", "saol", "bandit-1", "bandit-2"):
        # Our SAOL weighs its members by the linearised loss, which is PyNOL's loss only if that is linear.
        radius, loss = (0.5, scream.LinearLoss(X)) if name == "saol" else (1.0, scream.SquaredLoss(X, y))
        theirs = _counterparts(dim, T, 3.0, 1.0, 5.0, radius)[name]()
        run, gap = scream.play(_twin(name, theirs, scream.Ball(dim, radius), 0.03), loss, record=True), 0.0
        for t, centre in enumerate(np.einsum("ti,tij->tj", run.record.weights, run.record.points)):
            round_ = _pynol("environment.environment.Environment")(
                func=lambda w, t=t, loss=loss: loss.value(t, w), grad_func=lambda w, t=t, loss=loss: loss.gradient(t, w)
            )
            if name.startswith("bandit"):  # both must explore in the same direction
                direction = (run.decisions[t] - centre) / theirs.perturbation.scale_perturb
                round_.full_info, theirs.perturbation.domain.unit_vec = False, direction.copy
            if name == "sword" and t:  # else PyNOL forms Hedge's hint before its members move, and so from stale ones
                theirs.optimism_meta.is_external = True
            gap = max(gap, np.linalg.norm(theirs.opt(round_)[0] - centre))
        rows.append([name, gap])
    show(["learner", "largest gap from PyNOL's decisions"], rows)
    if apart := [name for name, gap in rows if not gap <= SAME]:
        sys.exit(f"These leave PyNOL's trajectory: {', '.join(apart)}")


def main():
    if importlib.util.find_spec("pynol") is None:
        print("Skipped: needs PyNOL (github.com/li-lf/PyNOL) on the path.")
        return
    trajectories()
    speed()
