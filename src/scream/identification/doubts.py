"""Says what is wrong with a fit, and what experiment would put it right."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream.identification.logs import Names
from scream.identification.plants import steady_gain
from scream.models.laws import PID, realised
from scream.models.plant import Plant, sensors
from scream.models.riccati import spectral_radius

LOOSE = 0.1  # a chordal standard error: a fifth of the gain, where the gain is that usual in the log
_MOSTLY_FEEDBACK = 0.5  # of an input's surprises
_ONLY_FEEDBACK = 0.95  # beyond this the fit may have run off to where a standard error means nothing
POOR_FIT = 50.0  # percent: the error is half of what it would be with no model
_MISSED = 0.25  # of the errors' variance
_COLLAPSE = 3.0  # times the error in the fitted rows,
_SLIGHT = 0.05  # unless it is still below this share of the output's spread


class Evidence(NamedTuple):
    names: Names
    pace: float  # about how long the outputs take to move, in the units of dt
    spread: Array  # for each input, the standard error of the response to it
    feedback: Array  # and the share of its surprises that answer the outputs'
    fit: Array  # for each output, in the held-out rows
    errors: tuple[Array, Array]  # its RMS error in the fitted and in the held-out rows, over its spread in all
    missed: Array  # and the share of its one-step errors that the inputs explain, if no simulation was judged
    tested: bool  # whether any input moves in the held-out rows
    orders: tuple[int, int]  # that the model has, and that the logs support


def doubts(evidence: Evidence) -> tuple[str, ...]:
    return (*_of_the_inputs(evidence), *_of_the_fit(evidence), *_of_the_order(*evidence.orders))


def of_another_log(log: str, outputs: Sequence[str], fit: Array) -> Iterator[str]:
    if names := _listed(outputs, fit < POOR_FIT):
        yield (
            f"a poor fit on {log}: {fit.min():.0f}% for {names}. The operating point or the plant may differ between "
            "the logs. Fit them together, which gives each its own offset, or log a longer test that covers both"
        )


def of_valves(inputs: Sequence[str], dead_band: Array, stiction: Array) -> Iterator[str]:
    for name, band, slip in zip(inputs, dead_band, stiction, strict=True):
        if band or slip:
            yield (
                f"stiction: {name} seems to stay put until its command has turned back by {band + slip:.2g}, and then "
                f"to slip by {slip:.2g}. The model is of the plant behind that valve. Service it, or declare "
                f"dead_band = {band:.2g} and stiction = {slip:.2g} to the controller"
            )


def _of_the_inputs(evidence: Evidence) -> Iterator[str]:
    loose = (evidence.spread > LOOSE) | (evidence.feedback > _ONLY_FEEDBACK)
    answering = evidence.feedback > _MOSTLY_FEEDBACK
    test = (
        f"between two levels at random, holding each for one to five times {evidence.pace / 2:.2g} (in units of time)"
    )
    if names := _listed(evidence.names.inputs, loose & answering):
        yield (
            f"feedback in the log: the moves of {names} mostly answer the outputs, so the log shows the controller "
            f"and not the plant, and even the model's sign may be wrong. Log again with the loop open, or add to "
            f"{names} or to the set point a signal that switches {test}. If the loop was open, then the outputs answer "
            "within their own row: move them down by one row"
        )
    if names := _listed(evidence.names.inputs, loose & ~answering):
        yield (
            f"too little excitation: quite different responses to {names} would fit this log as well, however good "
            f"the fit looks. Log again for longer or with larger moves, and switch {names} {test}"
        )


def _of_the_fit(evidence: Evidence) -> Iterator[str]:
    fitted, held_out = evidence.errors
    collapsed = held_out > np.maximum(_COLLAPSE * fitted, _SLIGHT)
    poor = (evidence.fit < POOR_FIT) & ~collapsed
    if names := _listed(evidence.names.outputs, collapsed):
        yield (
            f"the fit collapses: the error in {names} is {(held_out / np.maximum(fitted, 1e-9))[collapsed].max():.2g} "
            "times as large in the held-out rows as in the fitted ones. The log may be shorter than the plant takes to "
            "settle, or the plant may have changed or left its linear range. Log for longer, about one operating point"
        )
    if names := _listed(evidence.names.outputs, evidence.missed > _MISSED):
        yield (
            f"a missed response: the errors in {names} still follow the inputs, so the model lacks something, and its "
            "instability may be false. Log a test of each input by itself, with moves small enough to be linear"
        )
    if names := _listed(evidence.names.outputs, poor):
        cause = (
            "Disturbances or noise drown the response, an input is missing, or the plant is not linear. Log again with "
            "larger moves of the inputs, and include every input that moves"
            if evidence.tested
            else "No input moves in those rows, so they cannot confirm the model. Step the inputs back too, and log "
            "until the outputs settle again"
        )
        yield f"a poor held-out fit: {evidence.fit[poor].min():.0f}% for {names}. {cause}"


def _of_the_order(order: int, supported: int) -> Iterator[str]:
    if order > supported:
        yield (
            f"too high an order: the log supports {supported} of the {order} states, and the rest are guesses, or have "
            "taken a hum or a drift for part of the plant. Lower the order, or log a test with larger and quicker moves"
        )


def _listed(names: Sequence[str], chosen: Array | np.ndarray) -> str:
    return " and ".join(name for name, wanted in zip(names, chosen, strict=True) if wanted)


def of_the_pid(pid: PID, plant: Plant) -> list[str]:
    """It is said to run today, so it should hold the model."""
    law, m = realised(pid, plant), len(plant.inputs)
    sizes = len(plant.A), len(law.dynamics), m * plant.delay
    x, s, queued = np.split(np.eye(sum(sizes)), np.cumsum(sizes)[:-1])
    reading = sensors(plant) @ x
    signals = np.vstack([s, reading, 0 * reading])
    actions = np.vstack([queued, law.output @ signals])  # oldest first
    if spectral_radius(np.vstack([plant.A @ x + plant.B @ actions[:m], law.dynamics @ signals, actions[m:]])) < 1:
        return []
    if (np.diag(steady_gain(plant)) * (pid.kp + pid.ki) > 0).all():
        return ["the PID does not stabilise the model. Check its gains, and its units of time"]
    return [
        "the PID does not stabilise the model, most likely because of its sign. It acts on set point less reading, so "
        "a plant of negative gain needs a negative kp and ki, and one of positive gain positive ones"
    ]
