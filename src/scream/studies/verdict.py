"""Judges a comparison, in words."""

import numpy as np

from scream.control.adaptive.controller import AutoScreamControl
from scream.control.adaptive.health import Health
from scream.files.problem import state_weights
from scream.models.laws import PID
from scream.studies.outcomes import Outcomes, headline, named, runs

_WORTH_SAYING = 0.02  # a smaller difference in cost is a tie


def verdict(results: Outcomes) -> str:
    """What the headline controller saves against what runs today, and how it stands among the rivals."""
    name, costs = headline(results), {each: run.total_cost for each, run in runs(results).items()}
    base = "your PID" if isinstance(results.scenario.base, PID) else "your controller"
    yardsticks = dict.fromkeys(named(results, "base"), base) | dict.fromkeys(named(results, "lqr"), "LQR")
    if name not in costs:
        failed = " and ".join(each for each in {**yardsticks, name: ""} if each not in costs)
        return f"{failed} did not finish, so there is nothing to compare. {results.controllers[name].notes[0]}"
    yardsticks.pop(name, None)
    if not yardsticks:
        return f"{'LQR' if name in named(results, 'lqr') else name} costs {costs[name]:.6g}."
    first, *others = yardsticks
    if name in named(results, "base") and first in costs:
        return f"{base[0].upper()}{base[1:]} costs {_gap(costs[name], costs[first])} LQR."
    others *= bool(state_weights(results.scenario).any())  # or else LQR has nothing to regulate
    words = [_saving(name, costs[name], yardsticks[first], costs.get(first))]
    if first in named(results, "base") and first in costs:
        ours, theirs = (abs(np.diff(runs(results)[each].actions, axis=0)).sum(axis=0) for each in (name, first))
        if theirs.all():
            most = "" if len(ours) == 1 else "up to "
            words.append(
                f"The actuator{'s travel' if most else ' travels'} {most}{max(ours / theirs):.2g} times as far."
            )
    words += [f"It costs {_gap(costs[name], costs[each])} {yardsticks[each]}." for each in others if each in costs]
    if rivals := [each for each in named(results, "rival") if each in costs and each != name]:
        rival = min(rivals, key=costs.__getitem__)
        tuned = ", which was tuned in hindsight" * results.controllers[rival].tuned
        words.append(f"It costs {_gap(costs[name], costs[rival])} the best rival, {rival}{tuned}.")
    if isinstance(own := results.controllers[name].controller, AutoScreamControl) and (changes := own.learnt.changes):
        times = f" {len(changes)} times, the last" * (len(changes) > 1)
        words.append(f"It learnt the plant anew{times} from step {changes[-1].step:,} on.")
    for each in named(results, "yours"):
        if each != name:
            words.append(
                f"{each} costs {_gap(costs[each], costs[name])} {name}." if each in costs else f"{each} failed."
            )
    return " ".join(words)


def _saving(name: str, cost: float, other: str, theirs: float | None) -> str:
    if theirs is None:
        return f"{name} costs {cost:.6g}, where {other} did not finish."
    if theirs <= 0 or cost < 0:
        return f"{name} costs {cost:.6g}, and {other} {theirs:.6g}."
    if cost < (1 - _WORTH_SAYING) * theirs:
        return f"{name} saves {_percent(1 - cost / theirs)} of {other}'s cost."
    return f"Adapting does not help here: {name} costs {cost / theirs:.1%} of what {other} does."


def _gap(cost: float, theirs: float) -> str:
    side = "more" if cost > theirs else "less"
    if abs(cost - theirs) <= _WORTH_SAYING * abs(theirs):
        return "about the same as"
    if theirs <= 0 or cost < 0:
        return f"{abs(cost - theirs):.6g} {side} than"
    if cost >= 2 * theirs:
        return f"{cost / theirs:.3g} times as much as"
    return f"{_percent(abs(cost / theirs - 1))} {side} than"


def _percent(share: float) -> str:
    return "over 99.9%" if 0.999 < share < 1 else f"{share:.1%}"


def condition(health: Health) -> str:
    """The default controller's account of itself at the end of a run."""
    fit = {True: "The model fits", False: "The model is refuted", None: "Nothing speaks against the model"}
    words = [fit[health.model_fits] + (f": {'; '.join(health.suspected)}" if health.suspected else "")]
    if health.authority < 0.995:
        words.append(f"At the end it applied {health.authority:.0%} of what it had learnt")
    if health.limits_binding >= 0.005:
        words.append(f"Limits changed its plan in {health.limits_binding:.0%} of the last steps")
    if health.preview_trust is not None:
        words.append(f"It gives the forecast a weight of {health.preview_trust:.2f}")
    return ". ".join(words) + "."
