"""A review: whether the record refutes the plant in use, and whether it pins down a better one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from scream._stateful import same
from scream.control.adaptive.assembly import Blueprint
from scream.control.adaptive.protect.uncertainty import closed_loop
from scream.control.adaptive.review import unknown
from scream.control.adaptive.review.belief import Belief, relative_gains
from scream.control.adaptive.review.fitting import ITERATIONS, Fit, deviance, fitted, search
from scream.control.adaptive.review.likelihood import Family, Form, Window, windows
from scream.control.adaptive.review.record import LENGTH, REFERENCES, Log
from scream.models.plant import Plant
from scream.models.riccati import spectral_radius

LENGTHS = (130, 300, 750, LENGTH)  # of the stretches that are fitted, back from now
REFUTED, REFINED = 55.0, 10.0  # in -2 log likelihood, beyond the price of the parameters
CONFOUNDED = 0.05  # the same for each row: what adapting alone can feign
GROSS = 1.0  # and what needs no probe, if it does harm
PROBED = 60  # rows with a probe, before a fit is believed
CORRELATED = 6.0  # standard deviations: how much of the probe must show in the residuals
PROBING = 600  # steps: the most that one suspicion is probed for
FADING = 0.9  # at each review, of a misfit that is tolerated
MOST_LEFT = 0.25  # of what a fit explains: if it leaves more, no plant of this order is the true one
SIGMAS = 2.0  # of the rivals, and of the intervals
DEAD, REMNANT = 0.05, 0.25  # of an input's declared effect
ROUGH = 1.5  # the upper end of an interval for a gain, over its lower end
VAGUE = 0.5  # of an input's effect: a wider interval pins nothing down


class Review:
    """Of the `plant` in use. Gains are compared over `steps`."""

    def __init__(self, blueprint: Blueprint, plant: Plant, steps: int) -> None:
        self.blueprint, self.declared, self.steps = blueprint, (declared := blueprint.plant), steps
        model = blueprint.model(plant)
        self.form = Form(model, None if declared.known else unknown.DELAYS)
        self.families = self.form.families() if declared.known else unknown.families(self.form)

    def __call__(self, belief: Belief, log: Log, *, hurried: bool, alarmed: int, base_failed: int) -> Belief:
        """Short stretches are looked at only if it is `hurried`.

        The loop's cost last surged at step `alarmed`, and last stayed so under the base alone at step `base_failed`.
        """
        stretches = list(windows(self.form, log, LENGTHS[0 if hurried else 2 :], belief.since))
        if not stretches:
            return belief
        if not belief.plant.known:
            return self._first(belief, stretches[-1], log)
        for i, window in enumerate(stretches):
            own, nearby = self._own(window), self._nearby(window)
            if i == 0:
                belief = replace(belief, discredited=own - nearby[0].criterion > max(REFUTED, GROSS * window.rows))
            if own - nearby[0].criterion > max(REFUTED, max(CONFOUNDED, belief.tolerated) * window.rows):
                failed, replaced = base_failed > window.start, not self.blueprint.holds(self.form.model)
                harmed = alarmed > window.start
                found = self._refuted(belief, stretches[i:], log.stop, harmed=harmed, lost=failed or replaced)
                if failed and replaced and found.plant is belief.plant:  # ours does no better than the user's did
                    return found.taking(self.declared, (), window.start)
                return found
        gains = relative_gains(belief.plant.A, belief.plant.B, self.declared, self.steps)
        current = all(low <= gain <= high for gain, (low, high) in zip(gains, belief.gains, strict=False))
        belief = replace(belief, tolerated=FADING * belief.tolerated, gains=belief.gains * current)
        # A longer probe pays if the plant may still be moving, or its order or its gain is known only roughly.
        rough = len(belief.changes) > self.declared.known or any(high > ROUGH * low for low, high in belief.gains)
        if belief.suspected and log.stop - belief.suspected >= (PROBING if rough else 3 * PROBED):
            belief = replace(belief, suspected=0, tolerated=max(belief.tolerated, 2 * belief.misfit), misfit=0.0)
        improved = belief.changes and own - nearby[0].criterion > REFINED
        if improved and self._correlation(window, nearby[0]) > CORRELATED / 2:
            fits = sorted((self._polished(window, fit) for fit in nearby), key=lambda fit: fit.criterion)
            if self._left(window, fits[0]) < REFUTED:
                return self._taking(belief, fits, belief.since, bold=not self.blueprint.holds(self.form.model))
        return belief

    def _left(self, window: Window, fit: Fit) -> float:
        """What the inputs explain and the fit does not. It is large if the plant has further modes."""
        return window.unexplained(window.regression(Family(fit.parameters, fit.family.basis), fit.delay)[0], fit.delay)

    def _is_back(self, window: Window, fit: Fit) -> bool:
        """Whether the declared plant, which needs no parameters, does as well as this fit."""
        parameters, delay = self.form.parameters(self.declared), self.declared.delay
        return delay in self.form.delays and deviance(window, parameters, delay) < fit.criterion + REFINED

    def _own(self, window: Window) -> float:
        return deviance(window, self.form.own, self.form.model.plant.delay)

    def _correlation(self, window: Window, fit: Fit) -> float:
        """Whether the probe shows in the residuals, in the way that `fit` says, or that a wrong gain would."""
        own = fitted(window, Family(self.form.own, self.families[0].basis), self.form.model.plant.delay, None, 0).score
        residuals = [
            window.regression(Family(parameters, fit.family.basis), delay)[0]
            for parameters, delay in ((self.form.own, self.form.model.plant.delay), (fit.parameters, fit.delay))
        ]
        gap = (residuals[0] - residuals[1]).reshape(len(residuals[0]), -1) @ own.whitening
        return window.correlation(own.errors, np.column_stack([own.jacobian, gap.ravel()]))

    def _nearby(self, window: Window) -> list[Fit]:
        """A step or two of Gauss-Newton from the plant in use, the best first."""
        delay, (first, *others) = self.form.model.plant.delay, self.families
        if not self.declared.known:
            first, *others = [family for family in self.families if self._start(family) is not None][:2]
        tried = [(first, each) for each in (delay - 1, delay, delay + 1) if each in self.form.delays]
        fits = [
            fitted(window, family, each, self._start(family), 2)
            for family, each in tried + [(each, delay) for each in others]
        ]
        return sorted(fits, key=lambda fit: fit.criterion)

    def _start(self, family: Family) -> np.ndarray | None:
        """The plant in use, if it is in the family."""
        found = np.linalg.lstsq(family.basis, self.form.own - family.centre)[0]
        return (
            found if np.allclose(family.centre + family.basis @ found, self.form.own, rtol=1e-9, atol=1e-12) else None
        )

    def _polished(self, window: Window, fit: Fit) -> Fit:
        return fitted(window, fit.family, fit.delay, fit.coordinates, ITERATIONS)

    def _first(self, belief: Belief, window: Window, log: Log) -> Belief:
        """With no probe and no change of set point, a cycling load and a sticking valve can feign any plant."""
        belief, stirred = replace(belief, suspected=log.stop), np.ptp(log.sensed[:, REFERENCES], axis=0).any()
        if window.probed < PROBED and (window.rows < LENGTHS[2] // 2 or not stirred):
            return belief
        return self._taking(belief, search(window, self.families), 0, bold=False)

    def _since_change(self, stretches: Sequence[Window]) -> tuple[Window, list[Fit]]:
        """The record is cut where a longer fit fails its later part, or does worse than the old plant on the rest."""
        window, fits = stretches[0], search(stretches[0], self.families)
        for longer in stretches[1:]:
            others = sorted((self._polished(longer, fit) for fit in _distinct(fits)), key=lambda fit: fit.criterion)
            lately = deviance(window, others[0].parameters, others[0].delay)
            earlier = others[0].score.deviance - lately - (self._own(longer) - self._own(window))
            if lately - fits[0].criterion > REFINED or earlier > REFINED:
                break
            window, fits = longer, others
        return window, fits

    def _refuted(self, belief: Belief, stretches: Sequence[Window], now: int, *, harmed: bool, lost: bool) -> Belief:
        """Goes back to the declared plant, or on to a fit that is confirmed, or else asks for a probe."""
        window, fits = self._since_change(stretches)
        gap, left = self._own(window) - fits[0].criterion, self._left(window, fits[0])
        misfit, strayed = gap / window.rows, self.declared.known and not same(belief.plant, self.declared)
        if strayed and self._is_back(window, fits[0]):
            return replace(belief.taking(self.declared, (), window.start), suspected=0, tolerated=0.0, gains=())
        if left > max(REFUTED, MOST_LEFT * gap):
            if harmed and strayed:
                belief = belief.taking(self.declared, (), window.start)  # the last fit was no better than this one
            return replace(belief, suspected=0, tolerated=2 * misfit)
        pressing = harmed and (misfit > GROSS or (lost and window.probed >= PROBED))
        if pressing or any(self._correlation(each, fits[0]) > CORRELATED for each in {stretches[0], window}):
            unchanged = window is stretches[-1] and belief.changes  # since the last fit, which this one only mends
            since, bold = belief.since if unchanged else window.start, lost and left < REFUTED
            found = self._taking_any(belief, fits, since, gap, bold=bold)
            if found.plant is not belief.plant:
                return replace(found, suspected=belief.suspected if unchanged else now, tolerated=0.0)
            belief = replace(found, suspected=now) if found.base_suspect > belief.base_suspect else found
        if not belief.suspected:
            return replace(belief, suspected=now, misfit=0.0 if harmed or misfit > GROSS else misfit)
        return replace(belief, suspected=0, tolerated=2 * misfit) if now - belief.suspected > PROBING else belief

    def _taking_any(self, belief: Belief, fits: Sequence[Fit], since: int, gap: float, *, bold: bool) -> Belief:
        """A load that enters with the input can bend a free fit, and leave it vague where a plain gain is not."""
        found, simplest = self._taking(belief, fits, since, bold=bold), min(fits, key=lambda fit: len(fit.coordinates))
        refused = found.plant is belief.plant and not found.base_suspect and self.declared.known
        if refused and simplest is not fits[0] and simplest.criterion - fits[0].criterion < MOST_LEFT * gap:
            plain = self._taking(belief, [simplest], since, bold=False)
            return found if plain.plant is belief.plant else plain
        return found

    def _taking(self, belief: Belief, fits: Sequence[Fit], since: int, *, bold: bool) -> Belief:
        """The best fit, if the data pin it down: its own design must hold every plant that they allow.

        The user's base is given up only if `bold`: if the fit explains all, and the base has been seen to fail.
        """
        best = fits[0]
        plant = self._plant(best.parameters, best.delay)
        around = [
            self._plant(best.parameters + sign * SIGMAS * axis, best.delay) for axis in best.spread for sign in (1, -1)
        ]
        gains = self._intervals(plant, around, self.declared) if self.declared.known else ()
        # A free fit that leaves so little of the user's model is standing in for modes that it lacks. And without a
        # probe, a load that is being cancelled leaves the same record as a weak input.
        weak = any(high < REMNANT for _, high in gains)
        if weak and (best.family is not self.families[0] or best.probed < PROBED):
            return belief
        vague = any(high - low > 2 * VAGUE for low, high in self._intervals(plant, around, plant))
        belief = replace(belief, gains=gains) if weak or not vague else belief
        if vague or any(max(-low, high) < DEAD for low, high in gains):  # there is nothing to design for
            return belief
        late = [fit for fit in _distinct(fits) if fit.delay != best.delay and fit.criterion < best.criterion + REFINED]
        allowed, model = around + [self._plant(fit.parameters, fit.delay) for fit in late], self.blueprint.model(plant)
        radii = [spectral_radius(closed_loop(model, None, each)) for each in allowed]
        if max(radii) >= 1:
            return belief
        if not (bold or self.blueprint.holds(model)):
            return replace(belief, base_suspect=belief.plant.known)
        return belief.taking(plant, [allowed[i] for i in np.argsort(radii)[-2:]], since)

    def _plant(self, parameters: np.ndarray, delay: int) -> Plant:
        plant = self.form.plant(parameters, delay)
        return plant if self.declared.known else unknown.with_inputs(plant, plant.A, plant.B, delay)

    def _intervals(self, plant: Plant, around: Sequence[Plant], other: Plant) -> tuple[tuple[float, float], ...]:
        middle, *ends = (relative_gains(each.A, each.B, other, self.steps) for each in (plant, *around))
        width = np.sqrt(np.square(ends - middle).sum(axis=0) / 2)
        return tuple(zip((middle - width).tolist(), (middle + width).tolist(), strict=True))


def _distinct(fits: Sequence[Fit]) -> Iterator[Fit]:
    """The best fit of each family and delay, among the best few."""
    seen: set[tuple[int, int]] = set()
    for fit in fits:
        if (key := (id(fit.family), fit.delay)) not in seen and (
            len(seen) < 3 or all(key[0] != each for each, _ in seen)
        ):
            seen.add(key)
            yield fit
