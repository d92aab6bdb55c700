"""What the default controller prepares, so that it can act on the next reading before it has learnt from it."""

from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._state import Scalars, Scratch, scalars
from scream.control.adaptive.predict.affine import AffineLaw, affine_law
from scream.control.adaptive.predict.pool import Pool
from scream.control.adaptive.protect.budget import Budget
from scream.control.base_law import BaseLaw
from scream.models.model import Model


class Preparation(NamedTuple):
    pool: AffineLaw
    room: Array  # (candidate): the slack that the next step will have at the least
    cash: Array  # (candidate): what its account will hold before that step earns
    slopes: Array  # (candidate, input): the part of the budget's that the next reading does not change
    effect: Scratch
    signals: Scratch  # the base's, kept aside, and then its action
    now: Scalars
    possible: int  # whether the budget's slopes are the same function of the reading in every candidate


def preparation(model: Model, pool: Pool, book: Budget, base: BaseLaw, signals: int) -> Preparation:
    candidates, m = book.slopes.shape
    crossed = len(book.filters) > 0 and model.joint[model.size :, : len(model.plant.A)].any()
    return Preparation(
        pool=affine_law(model, pool, signals),
        room=np.zeros(candidates),
        cash=np.zeros(candidates),
        slopes=np.zeros((candidates, m)),
        effect=np.zeros(book.effects.shape[1]),
        signals=np.zeros(base.signals.shape[1] + m),
        now=scalars(ready_for=-1),
        possible=int(not crossed),
    )
