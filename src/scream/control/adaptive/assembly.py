"""Builds the default controller's stages for a model."""

from collections.abc import Sequence

import numpy as np

from scream.control.adaptive.certified.stage import certified
from scream.control.adaptive.plan.planner import planner
from scream.control.adaptive.predict.motion import motion
from scream.control.adaptive.predict.pool import pool
from scream.control.adaptive.predict.trust import offset_trust, path_trust
from scream.control.adaptive.protect.actuators import actuators
from scream.control.adaptive.protect.budget import budget
from scream.control.adaptive.protect.growth import growth
from scream.control.adaptive.protect.ledger import ledger
from scream.control.adaptive.protect.retreat import retreat
from scream.control.adaptive.protect.trials import trials
from scream.control.adaptive.protect.witnesses import witnesses
from scream.control.adaptive.protect.worlds import World, default_worlds, world
from scream.control.adaptive.stages import Stages, counters
from scream.control.base_law import base_law
from scream.control.tracker import tracker
from scream.errors import warn
from scream.models.laws import Base, realised
from scream.models.limits import Actuator, Band
from scream.models.model import Model
from scream.models.plant import Plant


def possible_worlds(model: Model, base: Base | None, plants: Sequence[Plant] | None) -> list[World]:
    """The model's world is the first."""
    law = None if base is None else realised(base, model.plant)
    own = world(model, law, model.plant)
    if own is None:
        raise ValueError(
            "base does not stabilise the plant. Check its sign (it acts on reference - reading), its units of time, "
            "and the model"
            if base
            else "the loop settles too slowly for its cost to be bounded; raise Q, or lengthen dt"
        )
    if plants is None:
        return [own, *default_worlds(model, law)]
    found = [world(model, law, plant) for plant in plants]
    if lost := [i for i, each in enumerate(found) if each is None]:
        warn(
            f"{'K' if base is None else 'base'} does not stabilise possible_plants{lost}, so nothing is promised for "
            "them. If they really are possible, lower the gain (raise R) or improve the model"
        )
    return [own, *filter(None, found)]


def stages(
    model: Model,
    worlds: Sequence[World],
    limits: Actuator,
    soft: tuple[Band, Band],
    *,
    base: Base | None,
    share: float | None,
    lookahead: int,
    forecasts: int,
    order: int,
    certified_memory: int,
    forecasting: bool,
) -> Stages:
    members, plans, K = pool(model, forecasts, order), planner(model, limits, soft, lookahead), model.optimum[0]
    m, steps, watch = len(K), plans.paths.shape[1], actuators(model)
    book = budget(model, worlds, share, members.lag)
    return Stages(
        pool=members,
        certified=certified(model, certified_memory),
        motion=motion(model),
        tracker=tracker(model, lookahead, K),
        offset_trust=offset_trust(model, members.labels.pending.shape[1] if lookahead else 0),
        path_trust=path_trust(model, steps if lookahead else 0),
        base=base_law(base, model.plant),
        witnesses=witnesses(model, [each.plant for each in worlds]),
        actuators=watch,
        trials=trials(model, watch, book),
        growth=growth(model.G.shape[1]),
        retreat=retreat(),
        budget=book,
        ledger=ledger(len(worlds), m, members.lag),
        planner=plans,
        per_reference=np.ascontiguousarray(model.steady_offsets(K)[0] @ model.targets),
        bias=np.zeros(len(model.plant.y_op)),
        residue=np.zeros(m),
        feedforward=np.zeros(m),
        previewed=np.zeros(m),
        learnt=np.zeros(m),
        asked=np.zeros(m),
        now=counters(),
        preview_is_feedback=int(forecasting),
    )
