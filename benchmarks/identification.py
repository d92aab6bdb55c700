"""How right the identified models are, and whether a wrong one comes with a warning."""

import itertools
import sys
import warnings

import numpy as np
import pandas as pd
from common import SHARED, show
from logs import loads, plant, response

import scream

SEEDS = range(1000, 1020)  # the method was designed on those below 1000
WRONG, RIGHT = 0.3, 0.1  # chordal errors: a gain that is off by a factor of 2 or 1.2, where the gain is 1
SILENT = 0.02  # at most, of all logs: a wrong model and no warning
LEAST_FIT = 85  # percent, on the recorded logs
FREQUENCIES = np.geomspace(2e-3, np.pi, 200)


def _switching(rng, steps, pace):
    return rng.choice([-1.0, 1.0], steps).repeat(round(pace))[:steps]


# Each gives, from the time in time constants: the test signal, and what it is applied to.
EXPERIMENTS = {
    "random switching": lambda t, rng: (_switching(rng, len(t), 1 / t[1]), "input"),
    "a step up and back, twice": lambda t, rng: (2.0 * ((t > 2) & ((t - 2) % 19 < 9.5)), "input"),
    "one step": lambda t, rng: (2.0 * (t[t < 12] > 1), "input"),
    "one step, cut short": lambda t, rng: (2.0 * (t[t < max(1.5, 60 * t[1])] > 0.2), "input"),
    "one sine": lambda t, rng: (1.4 * np.sin(rng.uniform(0.3, 2) * t), "input"),
    "PI, set point switched": lambda t, rng: (_switching(rng, len(t), 4 / t[1]), "set point"),
    "PI, set point held": lambda t, rng: (0 * t, "set point"),
}


def logged(experiment, seed, stiction=0.0):
    """A stable plant with a steady gain of 1, and its log. It starts at rest, and its sensor has noise and steps."""
    rng = np.random.default_rng(seed)
    A, B, C, delay, pace = plant(("lags", "lags", "resonant")[seed % 3], rng)
    C = C / (C @ np.linalg.solve(np.eye(len(A)) - A, B))
    test, where = EXPERIMENTS[experiment](np.arange(max(round(40 * pace), 500)) / pace, rng)
    load, noise = rng.uniform(0.01, 0.1) * loads(rng, len(test), 1, pace)[:, 0], rng.uniform(0.005, 0.05)
    kp, ki = (0.05, 0.04 / pace) if seed % 3 == 2 else (0.5, 0.4 / pace)
    x, u, y, integral = np.zeros(len(A)), np.zeros(len(test)), noise * rng.normal(size=len(test)), 0.0
    valve = np.zeros(len(test))
    for t in range(len(test)):
        y[t] = np.round(y[t] + C[0] @ x, 2)
        integral += ki * (test[t] - y[t])
        u[t] = test[t] if where == "input" else kp * (test[t] - y[t]) + integral
        valve[t] = u[t] if abs(u[t] - valve[t - 1]) > stiction else valve[t - 1]
        x = A @ x + B[:, 0] * ((valve[t - delay] if t >= delay else 0.0) + load[t])
    return (A, B, C, delay), u, y


def distance(true, model):
    """The largest chordal distance between two frequency responses."""
    z = np.exp(1j * FREQUENCIES)
    G, H = response(*true, z), response(model.A, model.B, np.eye(1, len(model.A)), model.delay, z)
    return (abs(G - H) / np.sqrt((1 + abs(G) ** 2) * (1 + abs(H) ** 2))).max()


def doubts():
    errors, warned = np.zeros((2, len(EXPERIMENTS), len(SEEDS)))
    for (i, experiment), (j, seed) in itertools.product(enumerate(EXPERIMENTS), enumerate(SEEDS)):
        true, u, y = logged(experiment, seed)
        with warnings.catch_warnings(action="ignore", category=scream.ScreamWarning):
            model = scream.identify(u, y)
        errors[i, j], warned[i, j] = distance(true, model.plant), bool(model.warnings)
    silent, needless = (errors > WRONG) * (1 - warned), (errors < RIGHT) * warned
    columns = np.median(errors, axis=1), *(each.sum(axis=1) for each in (errors > WRONG, warned, silent, needless))
    header = [
        f"{len(SEEDS)} plants each",
        "median error",
        "wrong",
        "warned of",
        "wrong in silence",
        "right, yet warned of",
    ]
    show(header, zip(EXPERIMENTS, *columns, strict=True))
    if silent.mean() > SILENT:
        sys.exit(f"{silent.mean():.1%} of the models are wrong with no warning; expected at most {SILENT:.0%}")


def _wild(seed, rng):
    true, u, y = logged("random switching", seed)
    rows = rng.choice(len(y), rng.integers(1, 6), replace=False)
    return true, u, np.where(np.isin(np.arange(len(y)), rows), rng.choice([-127, 85, 3]), y)


def _joined(seed, rng):
    """Five stretches of one log in another order, each with its own offset."""
    true, u, y = logged("random switching", seed)
    parts = np.array_split(np.arange(len(y)), 5)
    order = rng.permutation(5)
    return (
        true,
        np.concatenate([u[parts[i]] for i in order]),
        np.concatenate([y[parts[i]] + rng.normal() for i in order]),
    )


def _gaps(seed, rng):
    """One reading in twenty is lost, and so are three stretches."""
    true, u, y = logged("random switching", seed)
    outage = np.convolve(np.isin(np.arange(len(y)), rng.choice(len(y), 3)), np.ones(len(y) // 30), "same") > 0
    return true, u, np.where(outage | (rng.random(len(y)) < 0.05), np.nan, y)


FAULTS = {  # each makes a log, and the warning that it calls for starts so
    "none": (lambda seed, _: logged("random switching", seed), ("wild", "jumps", "gaps", "stiction")),
    "up to five wild readings": (_wild, "wild"),
    "five runs joined": (_joined, "jumps"),
    "gaps": (_gaps, "gaps"),
    "stiction, set point switched": (lambda seed, _: logged("PI, set point switched", seed, 0.3), "stiction"),
    "stiction, set point held": (lambda seed, _: logged("PI, set point held", seed, 0.3), "stiction"),
    "no stiction, set point switched": (lambda seed, _: logged("PI, set point switched", seed), "stiction"),
    "no stiction, set point held": (lambda seed, _: logged("PI, set point held", seed), "stiction"),
}


def faults():
    rows = []
    for fault, (make, sign) in FAULTS.items():
        found = []
        for seed in SEEDS:
            true, u, y = make(seed, np.random.default_rng([seed, 2]))
            with warnings.catch_warnings(action="ignore", category=scream.ScreamWarning):
                model = scream.identify(u, y)
            error, named = distance(true, model.plant), any(each.startswith(sign) for each in model.warnings)
            found.append((error, named, error > WRONG, error > WRONG and not model.warnings))
        errors, *counts = np.transpose(found)
        rows.append((fault, np.median(errors), *(int(each.sum()) for each in counts)))
    show([f"{len(SEEDS)} plants each", "median error", "a fault is named", "wrong", "wrong in silence"], rows)
    if sum(row[-1] for row in rows) > SILENT * len(rows) * len(SEEDS):
        sys.exit(f"Expected at most {SILENT:.0%} of the models to be wrong with no warning")


def recorded():
    """The logs on which docs/identification.md compares the fits with SIPPY's."""
    if not SHARED.is_dir():
        print("The recorded logs are skipped: they need ../shared")
        return
    sine, step, arm = (pd.read_csv(SHARED / f"data/{name}.csv") for name in ("tclab-sine", "tclab-step", "robot-arm"))
    with warnings.catch_warnings(action="ignore", category=scream.ScreamWarning):
        heater = scream.identify(sine.Q1_percent, sine.T1_degC)
        flexible = scream.identify(arm.u_torque_au, arm.y_accel_au)
    rows = [
        ("heater, sine test", len(heater.plant.A), heater.fit[0]),
        ("the same model on the step test", len(heater.plant.A), heater.validate(step.Q1_percent, step.T1_degC)[0][0]),
        ("flexible arm", len(flexible.plant.A), flexible.fit[0]),
    ]
    show(["log", "order", "fit"], rows)
    if poor := [row[0] for row in rows if row[2] < LEAST_FIT]:
        sys.exit(f"A fit below {LEAST_FIT}%: {', '.join(poor)}")
