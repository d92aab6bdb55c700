"""A plant of which only the numbers of inputs and readings are known."""

import numpy as np

from scream._stateful import replaced
from scream.control.adaptive.protect.uncertainty import candidate
from scream.control.adaptive.review.likelihood import MOST_PARAMETERS, Family, Form
from scream.models.costs import Cost
from scream.models.laws import Base, realised
from scream.models.model import Model
from scream.models.plant import UNKNOWN_ORDER, Plant, sensors

DELAYS = range(20)  # steps
LOOP_GAINS = (0.2, 0.05, 0.01)
SPREADS = (3.0, 10.0)  # of a coefficient before the data: of the denominator, and of the numerator over the stand-in's


def stand_in(plant: Plant, cost: Cost, base: Base | None) -> Plant:
    """A lag of the gain that the base seems tuned for. It sizes the probe and the filter; no offset rests on it."""
    if base is None:
        raise ValueError("Plant.unknown needs the controller that runs today; give base=scream.PID(kp, ki)")
    law, p = realised(base, plant), len(plant.outputs)
    direct = -law.output[:, len(law.dynamics) :][:, :p]
    for gain in LOOP_GAINS:
        B = sensors(plant).T @ np.linalg.pinv(direct) * gain
        if B.any(axis=0).all() and candidate(Model(guess := with_inputs(plant, plant.A, B, 0), cost), law, guess):
            return replaced(guess, known=False)
    raise ValueError(f"base must have a proportional part for each input, and be stable, to start from {plant!r}")


def with_inputs(plant: Plant, A: np.ndarray, B: np.ndarray, delay: int) -> Plant:
    """The disturbance is taken for a load on the inputs, and a drift of the readings that they cannot move."""
    E = np.hstack([B, sensors(plant).T])
    return replaced(plant, A=A, B=B, E=E, delay=delay, disturbances=None, known=True)


def families(form: Form) -> list[Family]:
    """Each order, with as many states for each reading. The states are those of the observer's canonical form."""
    plant, found = form.model.plant, []
    (p, n), m = sensors(plant).shape, len(plant.inputs)
    centre = np.append(-plant.A[:, ::UNKNOWN_ORDER], np.zeros(n * m))
    readings = np.linalg.norm(sensors(plant) / form.model.scales, axis=1)
    own = np.repeat(readings, UNKNOWN_ORDER)
    pushes = np.linalg.norm(plant.B / own[:, None], axis=0)
    for order in range(1, UNKNOWN_ORDER + 1):
        used = own * (np.arange(n) % UNKNOWN_ORDER < order)
        sizes = np.append(SPREADS[0] * np.outer(used, 1 / readings), SPREADS[1] * np.outer(used, pushes))
        if order == 1 or order * p * (p + m) <= MOST_PARAMETERS:
            found.append(Family(centre, np.diag(sizes)[:, sizes > 0]))
    return found
