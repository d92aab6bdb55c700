"""How large the disturbance has lately been. This makes the pool free of units, and proof against wild values."""

import math

from scream._compile import kernel
from scream._linalg import flushed
from scream._state import Scalars, scalars

PEAK_DECAY = 0.998  # slow enough to span the gaps between a heavy tail's large samples
LATELY_DECAY = 0.97  # quick enough to see the end of a burst within some tens of steps
DIED_DOWN, FADE = 100.0, 0.95  # once the energy is so many times below its peak, old lessons fade at this rate
OUTLIER = 100.0  # times the recent peak of the energy; the allowance grows as much every two steps that it is passed
_FIRST_SAMPLES = 3  # one wild reading spoils two disturbances, so the least of three is sound


def levels() -> Scalars:
    return scalars(peak=0.0, peak_lately=0.0, fade=1.0, heard=0, least=0.0, outliers=0)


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
    # When the disturbance dies down, what was learnt at its height must not outweigh what comes after.
    now["peak_lately"] = flushed(max(LATELY_DECAY * now["peak_lately"], energy))
    now["fade"] = FADE if now["peak"] > DIED_DOWN * now["peak_lately"] else 1.0
    now["peak"] = flushed(max(PEAK_DECAY * now["fade"] * now["peak"], energy))
    return shrink
