"""From a log, or an experiment on a live plant, to a Plant."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import block_diag, null_space

from scream import _checks
from scream._checks import Array
from scream.errors import warn
from scream.identification.subspace import Fit, fit_order, with_constant
from scream.models.plant import Plant
from scream.models.response import response
from scream.models.riccati import solve_riccati, spectral_radius

MAX_ORDER, MAX_SIGNALS, MAX_LOG_ROWS = 30, 20, 2_000_000
_ORDERS_TRIED = 6
_FIT_WORTH_A_STATE = 1.5  # points of fit that a larger model must gain


@dataclass(frozen=True, repr=False)
class Identification:
    """A fitted `plant`, and how well it does on the rows from `split` on, which it was not fitted to.

    A fit is 100 (1 - |error| / |output - its mean|), one for each output. It is that of a free-running
    simulation, unless the plant is unstable (`simulated` is then false, and it predicts one step ahead).
    Replayed with the logged `inputs`, the `disturbance` makes the plant reproduce the logged `outputs`.
    """

    plant: Plant
    fit: Array
    training_fit: Array
    split: int
    simulated: bool
    inputs: Array
    outputs: Array
    predictions: Array
    disturbance: Array

    def validate(self, inputs: ArrayLike, outputs: ArrayLike, *, time: ArrayLike | None = None) -> tuple[Array, Array]:
        """The fit on another log, and the simulated outputs. Only the first state is estimated from it."""
        plant = self.plant
        inputs, outputs = _checks.by_name(inputs, plant.inputs), _checks.by_name(outputs, plant.outputs)
        u, y, _ = _log(inputs, outputs, time, plant.dt, (len(plant.u_op), len(plant.y_op)))
        C, drive = _sensors(plant), (u[:-1] - plant.u_op) @ plant.B.T
        if not self.simulated:
            predicted = np.vstack([y[0], plant.y_op + (y[:-1] - plant.y_op) @ plant.A.T + drive])
            return _fit(y, predicted), predicted
        forced = plant.y_op + response(plant.A, np.zeros(len(plant.A)), drive) @ C.T
        free = C @ response(plant.A, np.eye(len(plant.A)), np.zeros((len(drive), 1, 1)))
        spread = self.outputs.std(axis=0)
        start = np.linalg.lstsq((free / spread[:, None]).reshape(y.size, -1), ((y - forced) / spread).ravel())[0]
        return _fit(y, forced + free @ start), forced + free @ start

    def __repr__(self) -> str:
        return f"Identification({self.plant!r}, fit={self.fit.round(1).tolist()})"


def identify(
    inputs: ArrayLike,
    outputs: ArrayLike,
    *,
    dt: float | None = None,
    time: ArrayLike | None = None,
    order: int | None = None,
    full_state: bool = False,
    holdout: float = 0.3,
) -> Identification:
    """Fits a state-space model, with its operating point, to a log with one row a sample.

    Row t holds the output measured at t, and the input applied from t on. The model has no direct
    feedthrough. The log should be taken in open loop, or with an excitation added to the feedback.

    Args:
        dt, time: the sampling period (1 by default), or the time stamps, which may be slightly uneven.
        order: the number of states. By default, the least that fits about as well as any of the next five.
        full_state: the outputs are the whole state. This is the way to fit an unstable plant.
        holdout: the last part of the log, kept for judging the fit.

    >>> u = np.random.default_rng(0).normal(size=400)
    >>> model = identify(u, 20 + response(np.array([[0.8]]), np.zeros(1), 0.5 * u[:-1, None]))
    >>> model.plant.A.round(3), model.plant.B.round(3)
    (array([[0.8]]), array([[0.5]]))
    """
    u, y, dt = _log(inputs, outputs, time, dt, (None, None))
    m, p = u.shape[1], y.shape[1]
    split = round(len(u) * (1 - _checks.number("holdout", holdout, most=0.9)))
    names = {"inputs": _names(inputs, "u", m), "outputs": _names(outputs, "y", p)}
    if full_state and order not in (None, p):
        raise ValueError(f"order = {order} does not go with full_state, which makes it {p}; leave order out")
    orders = range(p, p + _ORDERS_TRIED) if order is None else [_checks.count("order", order, least=p, most=MAX_ORDER)]
    orders = [n for n in orders if 8 * (n + 1) * (m + p) <= split and len(u) - split >= 2]
    if not orders:
        raise ValueError(
            f"the log is too short: {split} rows to fit and {len(u) - split} to judge. Log for longer, or lower order"
        )
    _check_movement(u[:split], y[:split], names)

    means = [signal[:split].mean(axis=0) for signal in (u, y)]
    spreads = [signal[:split].std(axis=0) for signal in (u, y)]
    u_unit, y_unit = (u - means[0]) / spreads[0], (y - means[1]) / spreads[1]
    fit = (
        _one_step_fit(u_unit[:split], y_unit[:split])
        if full_state
        else _best_order(u_unit[:split], y_unit[:split], list(orders))
    )
    simulated = not full_state or spectral_radius(fit.A) <= 1
    if simulated:
        modelled = fit.states(u_unit) @ fit.C.T
    else:
        modelled = np.vstack([y_unit[0], y_unit[:-1] @ fit.A.T + with_constant(u_unit[:-1]) @ fit.B.T])
    predicted = means[1] + spreads[1] * modelled
    plant, residual = _physical_plant(fit, u_unit, y_unit, means, spreads, dt, names)
    held_out, fitted = _fit(y[split:], predicted[split:]), _fit(y[:split], predicted[:split])
    return Identification(plant, held_out, fitted, split, simulated, u, y, predicted, residual)


def excite(
    apply: Callable[[Array], ArrayLike],
    *,
    steps: int,
    amplitude: ArrayLike,
    u_op: ArrayLike = 0.0,
    hold: int = 1,
    feedback: Callable[[Array], ArrayLike] | None = None,
    seed: int = 0,
) -> tuple[Array, Array]:
    """Drives a live plant with a random binary signal, and returns the inputs and outputs for `identify`.

    Args:
        apply: applies an action for one step, and returns the measurement that follows.
        amplitude: for each input, how far it swings either side of `u_op`.
        hold: the steps for which each level is held; about a fifth of the plant's time constant.
        feedback: a function of the measurement, added to the action, if the plant needs stabilising.
    """
    swing = _checks.vector("amplitude", amplitude)
    centre = _checks.vector("u_op", u_op, len(swing), fill=True)
    steps, hold = _checks.count("steps", steps, most=MAX_LOG_ROWS), _checks.count("hold", hold, most=MAX_LOG_ROWS)
    levels = np.random.default_rng(seed).choice([-1.0, 1.0], (steps // hold + 1, len(swing)))
    inputs = centre + swing * levels[np.arange(steps) // hold]
    outputs = [_checks.vector("the first measurement", apply(centre.copy()))]
    for t, action in enumerate(inputs):
        if feedback is not None:
            action += _checks.vector("the feedback", feedback(outputs[-1].copy()), len(swing))
        outputs.append(_checks.vector(f"the measurement after step {t}", apply(action.copy()), len(outputs[0])))
    return inputs, np.array(outputs[:-1])


def _log(
    inputs: ArrayLike,
    outputs: ArrayLike,
    time: ArrayLike | None,
    dt: float | None,
    widths: tuple[int | None, int | None],
) -> tuple[Array, Array, float]:
    """The signals on an even grid, and its period."""
    u = _checks.series("inputs", inputs, widths[0])
    y = _checks.series("outputs", outputs, widths[1], len(u))
    _checks.count("the number of rows", len(u), least=2, most=MAX_LOG_ROWS)
    _checks.count("the number of inputs and outputs", u.shape[1] + y.shape[1], most=MAX_SIGNALS)
    if time is None:
        return u, y, 1.0 if dt is None else _checks.number("dt", dt)
    stamps = _checks.vector("time", time, len(u))
    gaps = np.diff(stamps)
    usual = float(np.median(gaps))
    odd = (gaps <= 0) | (gaps > 3.5 * usual)
    if odd.any():
        i = int(odd.argmax())
        raise ValueError(
            f"time goes from {stamps[i]:.10g} to {stamps[i + 1]:.10g} at sample {i + 2}, where the usual step is "
            f"{usual:.4g}; expected rising stamps with no gap. Keep the part of the log on one side of it"
        )
    mean = float(gaps[gaps < 1.5 * usual].mean())
    rounded = float(f"{mean:.3g}")  # most likely the intended period, unless the grid would drift off the stamps
    found = rounded if abs(rounded - mean) * len(gaps) < 0.05 * mean else mean
    period = found if dt is None else _checks.number("dt", dt)
    rows = _checks.count(
        "the log's length in steps of dt", int((stamps[-1] - stamps[0]) / period + 1.25), least=2, most=MAX_LOG_ROWS
    )
    grid = stamps[0] + period * np.arange(rows)
    held = np.searchsorted(stamps, grid + period / 2, side="right") - 1  # inputs are held, not ramped
    return u[held], np.column_stack([np.interp(grid, stamps, column) for column in y.T]), period


def _names(signal: Any, letter: str, size: int) -> list[str]:
    given = getattr(signal, "columns", [signal.name] if getattr(signal, "name", None) else None)
    return [f"{letter}{i + 1}" for i in range(size)] if given is None else [str(name) for name in given]


def _check_movement(u: Array, y: Array, names: dict[str, list[str]]) -> None:
    for kind, signal in (("inputs", u), ("outputs", y)):
        for name, column in zip(names[kind], signal.T, strict=True):
            if np.ptp(column) <= 1e-12 * abs(column).max():
                raise ValueError(
                    f"the {kind[:-1]} {name} never moves in the {len(column)} rows that are fitted (it stays at "
                    f"{column[0]:g}), so they say nothing of it. Leave it out, or log a test in which it varies"
                )
    _, strengths, directions = np.linalg.svd((u - u.mean(axis=0)) / u.std(axis=0), full_matrices=False)
    if strengths[-1] < 1e-6 * strengths[0]:
        together = " and ".join(
            name for name, part in zip(names["inputs"], directions[-1], strict=True) if abs(part) > 0.05
        )
        raise ValueError(
            f"the inputs {together} always move together, so their effects cannot be told apart. Leave one out"
        )


def _best_order(u: Array, y: Array, orders: list[int]) -> Fit:
    fits: list[tuple[float, Fit]] = []
    for order in orders:
        fit = fit_order(u, y, order)
        fits.append((float(_fit(y, fit.states(u) @ fit.C.T).mean()), fit))
        if fits[-1][0] > 100 - _FIT_WORTH_A_STATE:
            break
    plants = [(score, fit) for score, fit in fits if not fit.mimics_a_disturbance(u)]
    if not plants:
        warn(
            "the model has a lasting mode that the inputs hardly move, so it may have taken a hum or a drift for "
            "part of the plant. Lower the order, or log a test with larger changes of the inputs"
        )
    fits = plants or fits
    best = max(score for score, _ in fits)
    return next(fit for score, fit in fits if score >= best - _FIT_WORTH_A_STATE)


def _one_step_fit(u: Array, x: Array) -> Fit:
    both = np.asarray(np.linalg.lstsq(np.hstack([x[:-1], with_constant(u[:-1])]), x[1:])[0].T, float)
    return Fit(both[:, : x.shape[1]], both[:, x.shape[1] :], np.eye(x.shape[1]), x[0])


def _physical_plant(
    fit: Fit, u: Array, y: Array, means: list[Array], spreads: list[Array], dt: float, names: dict[str, list[str]]
) -> tuple[Plant, Array]:
    """The fit in the log's units, with the outputs as its first states, and the residual as its disturbance."""
    p, n = fit.C.shape
    if np.linalg.matrix_rank(fit.C, 1e-8) < p:
        raise ValueError("some outputs are copies of one another, so they cannot all be states. Leave one out")
    hidden = null_space(fit.C).T
    if n > p:
        hidden = hidden / np.maximum((fit.states(u) @ hidden.T).std(axis=0), 1e-12)[:, None]
    basis = np.vstack([fit.C, hidden])
    A, (B, c), C = basis @ fit.A @ np.linalg.inv(basis), np.split(basis @ fit.B, [-1], axis=1), np.eye(p, n)
    rest = np.linalg.lstsq(np.hstack([A - np.eye(n), B]), -c[:, 0])[0]  # the equilibrium nearest the log's mean

    # A filter that trusts the sensors fully: its gain E has C E = I, so its innovations reproduce the log.
    P = solve_riccati(A.T, C.T, block_diag(np.eye(n), np.zeros((p, p))))[1] if n > p else np.eye(n)
    E = P @ C.T @ np.linalg.inv(C @ P @ C.T)
    drive, kept = u[:-1] @ B.T + c.T, np.eye(n) - E @ C
    x = response(kept @ A, kept @ basis @ fit.start + E @ y[0], drive @ kept.T + y[1:] @ E.T)
    residual = (y[1:] - (x[:-1] @ A.T + drive) @ C.T) * spreads[1]

    scale, centre = np.pad(spreads[1], (0, n - p), constant_values=1.0), np.pad(means[1], (0, n - p))
    variance = np.maximum(residual.var(axis=0), 1e-12 * spreads[1] ** 2)
    sensors = {
        "C": C,
        "outputs": names["outputs"],
        "disturbance_covariance": variance,
        "sensor_covariance": 0.01 * variance,
    }
    plant = Plant(
        scale[:, None] * A / scale,
        scale[:, None] * B / spreads[0],
        scale[:, None] * E / spreads[1],
        dt,
        x_op=centre + scale * rest[:n],
        u_op=means[0] + spreads[0] * rest[n:],
        inputs=names["inputs"],
        states=[*names["outputs"], *(f"hidden{i + 1}" for i in range(n - p))],
        disturbances=[f"residual of {name}" for name in names["outputs"]],
        **(sensors if n > p else {}),
    )
    return plant, residual


def _sensors(plant: Plant) -> Array:
    return np.eye(len(plant.A)) if plant.C is None else plant.C


def _fit(measured: Array, predicted: Array) -> Array:
    spread = np.linalg.norm(measured - measured.mean(axis=0), axis=0)
    if not spread.all():
        raise ValueError("an output never moves in the rows that judge the fit; raise holdout, or use another log")
    return np.asarray(100 * (1 - np.linalg.norm(measured - predicted, axis=0) / spread))
