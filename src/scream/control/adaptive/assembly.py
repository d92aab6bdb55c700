"""Builds the default controller's stages for a model."""

from collections.abc import Sequence

import numpy as np

from scream.control.adaptive.certified.stage import certified
from scream.control.adaptive.plan.planner import planner
from scream.control.adaptive.predict.motion import motion
from scream.control.adaptive.predict.pool import pool
from scream.control.adaptive.predict.trust import offset_trust, path_trust
from scream.control.adaptive.protect.budget import budget
from scream.control.adaptive.protect.evidence import evidence
from scream.control.adaptive.protect.fallback import fallback
from scream.control.adaptive.protect.ledger import ledger
from scream.control.adaptive.protect.worlds import World, default_worlds, entry_worlds, world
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
        return [own, *default_worlds(model, law), *entry_worlds(model, own)]
    found = [world(model, law, plant) for plant in plants]
    if lost := [i for i, each in enumerate(found) if each is None]:
        warn(
            f"{'K' if base is None else 'base'} does not stabilise possible_plants{lost}, so nothing is promised for "
            "them. If they really are possible, lower the gain (raise R) or improve the model"
        )
    return [own, *(each._replace(declared=True) for each in found if each), *entry_worlds(model, own)]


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
    probing: float,
) -> Stages:
    members, plans, K = pool(model, forecasts, order), planner(model, limits, soft, lookahead), model.optimum[0]
    m, steps = len(K), plans.paths.shape[1]
    book = budget(model, worlds, share, members.lag)
    return Stages(
        pool=members,
        certified=certified(model, certified_memory),
        motion=motion(model),
        tracker=tracker(model, lookahead, K),
        offset_trust=offset_trust(model, members.labels.pending.shape[1] if lookahead else 0),
        path_trust=path_trust(model, steps if lookahead else 0),
        base=base_law(base, model.plant, len(worlds)),
        evidence=evidence(model, worlds),
        fallback=fallback(model, members.lag, probing),
        budget=book,
        ledger=ledger(book, members.lag),
        planner=plans,
        per_reference=np.ascontiguousarray(model.steady_offsets(K)[0] @ model.targets),
        bias=np.zeros(len(model.plant.y_op)),
        told=np.zeros(len(model.plant.y_op)),
        residue=np.zeros(m),
        feedforward=np.zeros(m),
        previewed=np.zeros(m),
        ideal=np.zeros(m),
        wanted=np.zeros(m),
        offset=np.zeros(m),
        now=counters(),
        forecasting=int(forecasting),
    )
