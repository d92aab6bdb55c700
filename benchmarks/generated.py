"""Seeded scenarios and wrong models. The design used even seeds, and the reports use odd ones."""

import numpy as np
from scipy.linalg import block_diag
from scipy.signal import lfilter

import scream

PLANTS = ("stable", "unstable", "lightly damped", "delayed", "non-minimum-phase", "multi-input")
DISTURBANCES = ("steps", "chirp", "bursts", "coloured", "heavy-tailed", "tones", "switching")
FAULTS = ("gain", "resonance", "delay", "mode", "gain and delay")


def matrices(kind, rng):
    """A, B, E and Q."""
    if kind == "lightly damped":
        n = 2 * rng.integers(1, 4)
        A = np.zeros((n, n))
        for i in range(0, n, 2):
            angle = rng.uniform(0.08, 1.2)
            A[i : i + 2, i : i + 2] = rotation(angle, damping=rng.uniform(0.005, 0.05))
        output = rng.normal(size=n)
        return A, 0.3 * rng.normal(size=(n, 1)), rng.normal(size=(n, 1)), np.outer(output, output)
    if kind == "delayed":
        n = 1 + rng.integers(1, 7)
        A = np.eye(n, k=1)
        A[0, 0] = rng.uniform(0.8, 1.02)
        return A, np.eye(n)[:, -1:], np.eye(n, 1), np.diag(np.eye(n)[0])
    if kind == "non-minimum-phase":
        A = np.eye(3, k=-1)
        A[0] = -np.poly(rng.uniform(0.3, 0.95, 3))[1:]
        output = np.array([0, 1, -rng.uniform(1.1, 2.5)])
        return A, np.eye(3, 1), rng.normal(size=(3, 1)), np.outer(output, output)
    n, m = (rng.integers(4, 9), rng.integers(2, 4)) if kind == "multi-input" else (rng.integers(2, 6), 1)
    A = rng.normal(size=(n, n))
    A *= (rng.uniform(1.02, 1.3) if kind == "unstable" else rng.uniform(0.6, 0.98)) / abs(np.linalg.eigvals(A)).max()
    return A, rng.normal(size=(n, m)), rng.normal(size=(n, rng.integers(1, min(n, 4) + 1))), np.eye(n)


def rotation(angle, damping):
    cosine, sine = np.cos(angle), np.sin(angle)
    return np.exp(-damping * angle) * np.array([[cosine, sine], [-sine, cosine]])


def coloured(rng, steps):
    radius, angle = rng.uniform(0.6, 0.98), rng.uniform(0, 1.2)
    poles = [1, -2 * radius * np.cos(angle), radius**2] if rng.random() < 0.6 else [1, -radius]
    noise = lfilter([1], poles, rng.normal(size=steps))
    return noise / noise.std()


def channel(kind, rng, steps):
    noise = rng.normal(size=steps) * 10 ** rng.uniform(-1.5, 0)
    if kind == "steps":
        return rng.normal(size=steps)[np.cumsum(rng.random(steps) < 1 / rng.uniform(30, 500))] + noise
    if kind == "chirp":
        return np.sin(np.cumsum(np.linspace(*rng.uniform(0.02, 1, 2), steps))) + noise / 2
    if kind == "bursts":
        fading = [1, -1 + 1 / rng.uniform(20, 150)]
        envelope = lfilter([1], fading, (rng.random(steps) < 5 / steps) * rng.lognormal(size=steps))
        return coloured(rng, steps) * (envelope + 0.02)
    if kind == "coloured":
        return coloured(rng, steps)
    if kind == "heavy-tailed":
        return lfilter([1], [1, -rng.uniform(0, 0.95)], rng.standard_t(rng.uniform(1.8, 3), steps))
    if kind == "tones":
        t, count = np.arange(steps), rng.integers(1, 5)
        tones = (rng.uniform(0.3, 1) * np.sin(rng.uniform(0.02, 1.5) * t + rng.uniform(0, 7)) for _ in range(count))
        return sum(tones) + noise / 2
    return np.concatenate([coloured(rng, steps // 4 + 1) for _ in range(4)])[:steps]


def scenario(seed):
    """Its name, plant, cost and disturbance. Each run of 84 seeds holds every pair of kinds, even and odd."""
    rng = np.random.default_rng(seed)
    plant_kind, disturbance_kind = PLANTS[seed // 2 % 6], DISTURBANCES[seed // 2 % 7]
    A, B, E, Q = matrices(plant_kind, rng)
    steps = int(rng.choice([1000, 2000, 4000, 8000]))
    disturbance = np.column_stack([channel(disturbance_kind, rng, steps) for _ in E.T])
    cost = scream.QuadraticCost(Q, np.eye(B.shape[1]) * 10 ** rng.uniform(-2, 1))
    return f"{seed}: {plant_kind}, {disturbance_kind}, {steps} steps", scream.Plant(A, B, E), cost, disturbance


def wrong_plant(plant, fault, rng):
    """A true plant of which `plant` is a wrong model."""
    A, B, E, (n, m) = plant.A, plant.B, plant.E, plant.B.shape
    if "gain" in fault:
        B = B * 2 ** rng.uniform(-1, 1, m)
    if fault == "resonance":  # frequencies are off by 20%; so are the time constants of a plant that has none
        modes, shapes = np.linalg.eig(A + 1e-6 * np.diag(np.arange(n)))
        factor, ringing = rng.choice([0.8, 1.2]), abs(modes.imag) > 1e-9
        moved = np.where(
            ringing, abs(modes) * np.exp(1j * factor * np.angle(modes)), np.sign(modes.real) * abs(modes) ** factor
        )
        A = (
            ((shapes * moved) @ np.linalg.inv(shapes)).real
            if np.linalg.cond(shapes) < 1e5
            else A * abs(modes).max() ** (factor - 1)
        )
    if fault == "mode":
        return with_mode(plant, rotation(rng.uniform(0.5, 2.5), damping=rng.uniform(0.03, 0.2)), rng.uniform(0.2, 0.6))
    return scream.Plant(A, B, E, delay=int("delay" in fault))


def with_mode(plant, ring, strength):
    """The first input also rings a resonance, which adds to its effect."""
    (n, m), share = plant.B.shape, strength * (1 - abs(np.linalg.eigvals(ring)).max()) * 4
    A = np.block([[plant.A, share * np.outer(plant.B[:, 0], [1, 0])], [np.zeros((2, n)), ring]])
    return scream.Plant(A, np.vstack([plant.B, np.zeros(m), np.eye(1, m)]), np.pad(plant.E, ((0, 2), (0, 0))))


def lqr_is_stable(true, K):
    m, gain = len(K), np.pad(K, ((0, 0), (0, len(true.A) - K.shape[1])))
    loop = np.block([[true.A, true.B], [-gain, np.zeros((m, m))]]) if true.delay else true.A - true.B @ gain
    return abs(np.linalg.eigvals(loop)).max() < 1


def wrong_models(count, seed):
    """Yields `count` cases of (name, model, true plant, cost, disturbance) on which LQR is stable, from `seed` on."""
    while count:
        name, plant, cost, disturbance = scenario(seed)
        fault = FAULTS[seed // 2 % 5]
        true = wrong_plant(plant, fault, np.random.default_rng([seed, 1]))
        if lqr_is_stable(true, scream.lqr(plant, cost)[0]):
            # In a third of the cases the user does not know E, so nothing shows that the model is wrong.
            model = scream.Plant(plant.A, plant.B) if seed // 12 % 3 == 0 else plant
            yield f"{name}, wrong {fault}", model, true, cost, disturbance
            count -= 1
        seed += 2


def missing_modes(seeds, steps=12_000):
    """Yields cases like those of `wrong_models`: a strong mode that the model lacks, under a tone near it."""
    for seed in seeds:
        (name, plant, cost, d), rng = scenario(seed), np.random.default_rng([seed, 5])
        angle = rng.uniform(0.3, 2)
        true = with_mode(plant, rotation(angle, rng.uniform(0.03, 0.2)), rng.choice([-1, 1]) * rng.uniform(0.5, 1.5))
        if lqr_is_stable(true, scream.lqr(plant, cost)[0]):
            tone = np.sin(angle * rng.uniform(0.9, 1.1) * np.arange(steps))
            yield name.split(",")[0], plant, true, cost, tone[:, None] + 0.05 * rng.normal(size=(steps, d.shape[1]))


def tight_limits(seed):
    """A scenario with limits: on the magnitude, the rate, both, or a state.

    Each lies between 0.5 and 4 times the root mean square that LQR would reach, and that of a state between 0.5 and 2.
    """
    name, plant, cost, disturbance = scenario(seed)
    rng, kind = np.random.default_rng([seed, 2]), ("rate", "magnitude", "state", "both", "rate")[seed // 2 % 5]
    free = scream.simulate(plant, scream.LQR(plant, cost), disturbance)
    largest, fastest = (
        2 ** rng.uniform(-1, 2) * np.sqrt((signal**2).mean(axis=0))
        for signal in (free.actions, np.diff(free.actions, axis=0))
    )
    limits = {"u_min": -largest, "u_max": largest} if kind in ("magnitude", "both") else {}
    limits |= {"du_max": fastest} if kind in ("rate", "both") else {}
    if kind == "state":
        spread = np.sqrt((free.states[:, 0] ** 2).mean())
        bound = np.append(2 ** rng.uniform(-1, 1) * spread, np.full(len(plant.A) - 1, np.inf))
        limits = {"x_min": -bound, "x_max": bound, "violation_cost": 100 * free.costs.mean() / spread**2}
    return f"{name}, limited {kind}", plant, cost, disturbance, limits


def structure(seed):
    """A name, a lightly damped plant of 50 states, its cost, and bursts. In odd pairs of seeds, one sensor sees it."""
    rng = np.random.default_rng(seed)
    A = block_diag(*(rotation(angle, rng.uniform(0.005, 0.03)) for angle in rng.uniform(0.05, 2.5, 25)))
    (B, E, output), sensed = 0.2 * rng.normal(size=(3, 50)), seed // 2 % 2
    plant = scream.Plant(A, B, B if seed // 4 % 2 else E, C=output if sensed else None)
    cost = scream.QuadraticCost(np.outer(output, output), 10 ** rng.uniform(-2, 0))
    return f"{seed}: 50 states, bursts", plant, cost, channel("bursts", rng, 4000)
