"""How large the disturbance has lately been. This makes the pool free of units, and proof against wild values."""

import math

from scream._compile import kernel
from scream._linalg import flushed
from scream._state import Scalars, scalars

PEAK_DECAY = 0.998  # slow enough to span the gaps between a heavy tail's large samples
OUTLIER = 100.0  # times the recent peak energy, which heavy tails stay below. Every two steps past it, it grows as much
_FIRST_SAMPLES = 3  # one wild reading spoils two disturbances, so the least of three is sound


def levels() -> Scalars:
    return scalars(peak=0.0, heard=0, least=0.0, outliers=0)


@kernel
def admit(level: Scalars, energy: float) -> float:
    """The factor that cuts a disturbance far above the recent peak. If it persists, the peak soon catches up."""
    now, shrink = level[0], 1.0
    if now["peak"] == 0.0:  # out of silence, there is nothing yet to judge a sample by
        if energy > 0.0:
            now["least"] = min(now["least"], energy) if now["heard"] else energy
            now["heard"] += 1
        if now["heard"] < _FIRST_SAMPLES:
            return 0.0
        now["peak"], now["heard"] = now["least"], 0
    allowed = now["peak"] * OUTLIER ** (1 + now["outliers"] // 2)
    now["outliers"] = now["outliers"] + 1 if energy > allowed else 0
    if energy > allowed:
        energy, shrink = allowed / 3.0, math.sqrt(allowed / energy)
    now["peak"] = flushed(max(PEAK_DECAY * now["peak"], energy))
    return shrink
