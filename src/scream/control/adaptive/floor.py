"""A floor under the stability margins, kept by a ceiling on the authority.

The margins of the frozen loop come from kicking a copy of it, which takes as long as thousands of steps. So they are
audited now and then, and not at each step.
"""

from typing import Any

from scream._stateful import state_of
from scream.control.adaptive.linear import margins

CEILINGS = (1.0, 0.85, 0.7, 0.55, 0.4, 0.3, 0.2, 0.1, 0.05, 0.02)  # one of 1 - c forgoes about c^2 of the saving


def audit(controller: Any) -> None:
    """Sets the highest ceiling that keeps the floors, or the base's margins if worse. It rises a rung at a time."""
    if controller.learnt.plant is None:
        return
    now, base = state_of(controller).policy.now, margins(controller, False)
    phase = min(controller.phase_margin or 0.0, base.phase)
    peak = max(controller.peak_sensitivity or float("inf"), base.peak_sensitivity)

    def keeps(ceiling: float) -> bool:
        now["ceiling"] = ceiling
        found = margins(controller, True)
        return found.phase >= phase and found.peak_sensitivity <= peak

    higher = sum(each > now["ceiling"][0] for each in CEILINGS)
    now["ceiling"] = next(filter(keeps, CEILINGS[max(higher - 1, 0) :]), 0.0)
