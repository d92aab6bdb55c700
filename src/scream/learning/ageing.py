"""A self-tuned Hedge whose memory grows with its age, so that its rate falls as 1 / sqrt(t) while nothing changes.

Clear evidence that some member now beats the mixture makes it young again.
"""

import math
from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import clear, dot, flushed
from scream._state import Scalars, scalars
from scream.learning.hedge import FORGETTING, Hedge, hedge, reweigh_by_variance

SHORTEST_SPAN = 1 / (1 - FORGETTING)
REMEMBERED = 0.25  # the part of its age that its memory spans
SHARE_PER_SPAN = 0.1  # of the weight, which returns to the prior in one span


class Ageing(NamedTuple):
    meta: Hedge
    energies: Array  # the recent mean square of each member's centred loss
    evidence: Array  # the log-likelihood that it has begun to gain one root mean square a round: Page's CUSUM
    now: Scalars


def ageing(prior: Array) -> Ageing:
    return Ageing(hedge(prior), np.zeros_like(prior), np.zeros_like(prior), scalars(span=SHORTEST_SPAN, age=0))


@kernel
def reweigh_with_age(state: Ageing, caution: float) -> None:
    """One round on centred losses."""
    now, losses, strongest = state.now[0], state.meta.losses, 0.0
    now["age"] += 1
    for i in range(len(losses)):
        state.energies[i] = flushed(FORGETTING * state.energies[i] + (1.0 - FORGETTING) * losses[i] ** 2)
    typical = dot(state.meta.prior, state.energies)  # a gain that is steady but tiny is no news
    for i in range(len(losses)):
        gain = -losses[i] / math.sqrt(state.energies[i] + typical) if typical > 0.0 else 0.0
        state.evidence[i] = max(0.0, state.evidence[i] + gain - 0.5)
        strongest = max(strongest, state.evidence[i])
    # Chance alone passes this with odds of about 1 / age^2 a round, which sum to little over any lifetime.
    if strongest > 2.0 * math.log(max(SHORTEST_SPAN, float(now["age"]))):
        state.meta.now[0]["variance"] *= SHORTEST_SPAN / now["span"]
        now["age"] = 0
        clear(state.evidence)
    span = now["span"] = max(SHORTEST_SPAN, REMEMBERED * now["age"])
    reweigh_by_variance(state.meta, 1.0, caution, SHARE_PER_SPAN / span, 1.0 - 1.0 / span)
