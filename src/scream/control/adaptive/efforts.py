"""What the default controller leaves out when a step must be cheap. Exports choose from these to fit a board."""

from typing import NamedTuple


class Effort(NamedTuple):
    """A limit of 0 is no limit."""

    order: int  # of the longest autoregression, over all channels: the least that this effort is worth having with
    horizon: int = 0  # the steps of a plan
    iterations: int = 0  # of a solver whose cost is fixed, in the exact one's place
    lean: bool = False  # the blend of two autoregressions stands for the whole pool, and a reference is no path
    plants: int = 0  # how many of the default possible plants are kept


EFFORTS = (
    Effort(2, 4, 2, lean=True, plants=1),
    Effort(8, 6, 3, lean=True, plants=1),
    Effort(16, 6, 3, lean=True, plants=2),
    Effort(32, 8, 3, lean=True, plants=2),
    Effort(48, 8, 4, lean=True, plants=3),
    Effort(48, 12, 4, lean=True, plants=3),
    Effort(64, 12, 4, lean=True, plants=4),
    Effort(64, 12, 6, lean=True),
    Effort(128, 24, 8, lean=True),
    Effort(128, 24, 20),
    Effort(48),
)
FULL = len(EFFORTS) - 1
