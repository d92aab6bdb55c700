"""Builds the default controller's state, for the declared plant or for one that was learnt."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream.control.adaptive.certified.stage import certified
from scream.control.adaptive.efforts import Effort
from scream.control.adaptive.plan.planner import planner
from scream.control.adaptive.predict.motion import motion
from scream.control.adaptive.predict.pool import pool
from scream.control.adaptive.predict.trust import offset_trust, path_trust
from scream.control.adaptive.preparation import preparation
from scream.control.adaptive.protect.budget import budget
from scream.control.adaptive.protect.fallback import fallback
from scream.control.adaptive.protect.ledger import ledger
from scream.control.adaptive.protect.residuals import residual_test
from scream.control.adaptive.protect.uncertainty import (
    Candidate,
    candidate,
    default_candidates,
    entry_candidates,
    most_sensitive,
)
from scream.control.adaptive.review.belief import Belief
from scream.control.adaptive.review.record import record
from scream.control.adaptive.stages import Stages, counters
from scream.control.adaptive.suppression import move_suppression
from scream.control.base_law import base_law
from scream.control.loop import Loop, loop
from scream.control.preview import preview_buffer
from scream.control.queries import queries
from scream.control.sensing import sensing
from scream.control.shaping import shaping
from scream.control.tracker import tracker
from scream.errors import warn
from scream.models.actuators import Actuators, mechanics
from scream.models.costs import Cost
from scream.models.laws import Base, Realised, observer_law, realised
from scream.models.limits import Actuator, Band, watched
from scream.models.model import Model
from scream.models.plant import Plant


class Built(NamedTuple):
    loop: Loop
    line: Stages
    plants: tuple[Plant, ...]  # of the candidates; the first is the one that it was built for
    base_holds: bool  # if not, that plant's LQR has taken the base's place


@dataclass(frozen=True)
class Blueprint:
    """The constructor's arguments, checked."""

    plant: Plant
    cost: Cost
    K: Array | None
    base: Base | None
    possible_plants: Sequence[Plant] | None
    limits: Actuator
    soft: tuple[Band, Band]
    budget: float | None
    probing: float
    lookahead: int
    forecasts: int
    order: int
    effort: Effort
    certified_memory: int
    forecasting: bool
    learn_plant: bool
    actuators: Actuators
    audited: bool

    def model(self, plant: Plant, K: Array | None = None) -> Model:
        return Model(plant, self.cost, K, watched(plant, self.soft))

    def declared(self, model: Model) -> Built:
        law = None if self.base is None else realised(self.base, model.plant)
        if (own := candidate(model, law, model.plant)) is None:
            raise ValueError(
                "base does not stabilise the plant. Check its sign (it acts on reference - reading), its units of "
                "time, and the model"
                if self.base
                else "the loop settles too slowly for its cost to be bounded; raise Q, or lengthen dt"
            )
        listed = [candidate(model, law, plant) for plant in self.possible_plants or ()]
        if lost := [i for i, each in enumerate(listed) if each is None]:
            warn(
                f"{'base' if law else 'K'} does not stabilise possible_plants{lost}, so nothing is promised for "
                "them. If they really are possible, lower the gain (raise R) or improve the model"
            )
        doubts = self._doubts(model, law) if self.possible_plants is None and self.plant.known else []
        return self._built(model, law, [own, *doubts, *_declared(listed)], holds=True)

    @cached_property
    def law(self) -> Realised:
        """The base stays what it was when the plant is relearnt: K goes on with the declared plant's filter."""
        return realised(self.base, self.plant) if self.base else observer_law(self.model(self.plant, self.K))

    def holds(self, model: Model) -> bool:
        """Whether the base holds the model's plant."""
        return candidate(model, self.law, model.plant) is not None

    def learnt(self, belief: Belief) -> Built:
        model = self.model(belief.plant)
        law = self.law if (holds := self.holds(model)) else None
        earlier = [plant for _, plant in belief.changes[-2:-1]] + [self.plant] * self.plant.known
        own, *rivals = (candidate(model, law, plant) for plant in (belief.plant, *belief.rivals, *earlier))
        if own is None:
            raise ValueError("the loop settles too slowly for its cost to be bounded")
        listed = _declared([candidate(model, law, plant) for plant in self.possible_plants or ()])
        allowed = [own, *filter(None, rivals[: len(belief.rivals)]), *listed]
        doubts = [*filter(None, rivals[len(belief.rivals) :]), *self._doubts(model, law)]
        built = self._built(model, law, allowed + doubts, holds=holds)
        built.line.residuals.possible[len(allowed) :][: len(doubts)] = 0  # until the plant changes again
        return built

    def _doubts(self, model: Model, law: Realised | None) -> list[Candidate]:
        return most_sensitive(model, default_candidates(model, law), self.effort.plants)

    def _built(self, model: Model, law: Realised | None, candidates: list[Candidate], *, holds: bool) -> Built:
        candidates = [*candidates, *entry_candidates(model, candidates[0])]
        vigilant = not self.certified_memory or self.budget is not None  # the regret theorem needs it to look away
        senses = sensing(model, vigilant=vigilant, guesses=True, lean=self.effort.lean)
        parts = senses, preview_buffer(model.plant, self.lookahead, self.soft)
        limits = Actuator(*(each.copy() for each in self.limits))
        frame = loop(
            model,
            limits,
            (*parts, queries(model, 2)),
            self.forecasts,
            reprices=False,
            lags=False,
            actuators=self.actuators,
        )
        line = self._stages(model, law, candidates, reviewing=vigilant and self.learn_plant)
        return Built(frame, line, tuple(each.plant for each in candidates), holds)

    def _stages(self, model: Model, law: Realised | None, candidates: list[Candidate], *, reviewing: bool) -> Stages:
        K, previewing, lean = model.optimum[0], self.lookahead > 0, self.effort.lean
        members = pool(model, self.forecasts, self.order, lean=lean, previews=previewing)
        plans = planner(model, self.limits, self.soft, self.lookahead, self.effort)
        parts, m, p = mechanics(model.plant, self.limits, self.actuators), len(K), len(model.plant.y_op)
        book = budget(model, candidates, self.budget, members.lag, shaping(parts, self.limits, len(candidates)))
        sparing = self.base is not None and self.actuators is not None and not self.certified_memory
        base = base_law(law, model.plant, len(candidates))
        return Stages(
            pool=members,
            certified=certified(model, self.certified_memory),
            motion=motion(model),
            tracker=tracker(model, self.lookahead, K),
            offset_trust=offset_trust(model, members.labels.pending.shape[1] * previewing),
            path_trust=path_trust(model, plans.paths.shape[1] * previewing),
            base=base,
            residuals=residual_test(model, candidates, lean=lean),
            fallback=fallback(model, members.lag, self.probing),
            budget=book,
            ledger=ledger(book, members.lag),
            planner=plans,
            suppression=move_suppression(model, self.limits, parts, has_base=sparing),
            prepared=preparation(model, members, book, base, self.forecasts),
            record=record(p, m, self.forecasts, wanted=reviewing),
            per_reference=np.ascontiguousarray(model.steady_offsets(K)[0] @ model.targets),
            bias=np.zeros(p),
            residue=np.zeros(m),
            bump=np.zeros(m),
            told=np.zeros(p),
            feedforward=np.zeros(m),
            previewed=np.zeros(m),
            ideal=np.zeros(m),
            wanted=np.zeros(m),
            offset=np.zeros(m),
            now=counters(),
            forecasting=int(self.forecasting),
            lean=int(lean),
            audited=int(self.audited),
        )


def _declared(candidates: Sequence[Candidate | None]) -> list[Candidate]:
    return [each._replace(declared=True) for each in candidates if each]
