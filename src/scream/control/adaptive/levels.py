"""How large things have lately been, in units of cost. These levels make the pool free of units."""

import math

from scream._compile import kernel
from scream._linalg import flushed
from scream._state import Scalars, scalars

PEAK_DECAY = 0.998
_FIRST_SAMPLES = 3  # one wild reading spoils two disturbances, so the least of three is sound


def levels() -> Scalars:
    return scalars(
        peak=0.0,  # of the disturbance's cost-to-go, with outliers cut down
        peak_lately=0.0,
        fade=1.0,  # below 1 while the disturbance is dying down
        heard=0,
        least=0.0,
        outliers=0,  # in a row
        sudden=0,  # whether they began with a jump that cannot be our own doing
        paid=0.0,  # the peak of what LQR pays in a step: the unit of losses, and the bound on offsets
        paid_lately=0.0,
        reach=0.0,  # the peak of the real state's cost-to-go
        reach_lately=0.0,
    )


@kernel
def admit(level: Scalars, energy: float, own_energy: float) -> float:
    """The factor that cuts a disturbance far above the recent peak. If it persists, the peak soon catches up."""
    now, shrink = level[0], 1.0
    if now["peak"] == 0.0:  # out of silence, there is nothing yet to judge a sample by
        if energy > 0.0:
            now["least"] = min(now["least"], energy) if now["heard"] else energy
            now["heard"] += 1
        if now["heard"] < _FIRST_SAMPLES:
            return 0.0
        now["peak"], now["heard"] = now["least"], 0
    allowed = now["peak"] * 9.0 ** (1 + now["outliers"] // 2)
    if energy > allowed:
        if now["outliers"] == 0:
            now["sudden"] = energy > 30.0 * own_energy
        now["outliers"] += 1
        energy, shrink = allowed / 3.0, math.sqrt(allowed / energy)
    else:
        now["outliers"] = now["sudden"] = 0
    # When the disturbance dies down, what was learnt at its height must not outweigh what comes after.
    now["peak_lately"] = flushed(max(0.97 * now["peak_lately"], energy))
    now["fade"] = 0.95 if now["peak"] > 100.0 * now["peak_lately"] else 1.0
    now["peak"] = flushed(max(PEAK_DECAY * now["fade"] * now["peak"], energy))
    return shrink


@kernel
def follow(level: Scalars, paid: float, reach: float) -> None:
    now = level[0]
    now["paid"], now["paid_lately"] = _recent_peak(now["fade"] * now["paid"], now["paid_lately"], paid)
    now["reach"], now["reach_lately"] = _recent_peak(now["fade"] * now["reach"], now["reach_lately"], reach)


@kernel
def _recent_peak(peak: float, lately: float, value: float) -> tuple[float, float]:
    """A slowly fading peak, which a wild transient cannot hold up for long."""
    lately = flushed(max(0.8 * lately, value))
    return flushed(max(min(PEAK_DECAY * peak, 1e6 * lately), value)), lately
