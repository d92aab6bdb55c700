"""Mixes the pool's offset with those of the ladder, on the losses of Lemma 1.

Offsets are held as S^(1/2) a, so that every norm is the plain one.
"""

import math
from typing import NamedTuple

import numpy as np

from scream import _checks
from scream._checks import Array
from scream._compile import kernel
from scream._linalg import add_rows, add_scaled, assign, clear, dot, flushed, product
from scream._sparse import Sparse, row_dot, sparse
from scream._state import Constant, Scalars, Scratch, scalars
from scream.control.adaptive.certified.ladder import RUNGS, Ladder, descend, ladder, raise_peak, scale
from scream.control.adaptive.certified.weights import Weights, reweigh, weights
from scream.control.loop import Loop
from scream.control.paper.constants import control_constants
from scream.models.anticipation import Anticipation
from scream.models.model import Model

POOL, MIXED = RUNGS, RUNGS + 1  # the rows that follow the rungs'
POOL_PRIOR = 0.5
LEAST_RADIUS = 1e3  # the ideal offset's own response has size 1, so no useful offset is cut in any units


class Certified(NamedTuple):
    """Every array is empty if the mode is off."""

    ladder: Ladder
    hedge: Weights
    closed_loop: Sparse
    P: Constant
    levers: Constant  # (input, state): B', for offsets as they are held
    root: Constant  # S^(1/2)
    inverse_root: Constant
    scales: Constant  # of the channels
    features: Array  # phi: the last scaled disturbances, newest first
    offsets: Array  # (expert, input)
    effects: Array  # (expert, state): what its offsets alone would have done to the state
    echoes: Array  # (age, input, channel, state): a ring of the effects of feeding one channel to one input
    pull: Scratch  # Z
    losses: Scratch
    weighed: Scratch  # P w
    following: Scratch
    now: Scalars


def certified(model: Model, memory: int) -> Certified:
    """The stage for policies of this memory, or for 0 an empty one."""
    rungs, (n, m), channels = (RUNGS, model.B.shape, len(model.channels[0])) if memory else (0, (0, 0), 0)
    _checks.affordable("the certified mode", memory * m * channels * max(n, rungs), "Lower certified_memory")
    nothing: Array = np.zeros((0, 0))
    closed_loop = P = levers = root = nothing
    prior, scales, radius, experts = np.zeros(0), np.zeros(0), 0.0, 0
    if memory:
        (K, P), root = model.optimum, np.asarray(np.linalg.cholesky(model.curvature).T, float)
        closed_loop, scales = model.A - model.B @ K, _scales(model, root)
        levers = np.asarray(np.linalg.solve(root.T, model.B.T), float)
        prior, experts = np.append(np.full(rungs, (1 - POOL_PRIOR) / rungs), POOL_PRIOR), MIXED + 1
        radius = _radius(model, root, scales)
    P, levers, root, inverse = (np.array(each, float, order="C") for each in (P, levers, root, np.linalg.inv(root)))
    return Certified(
        ladder(rungs, m, memory * channels, radius),
        weights(prior),
        sparse(closed_loop),
        *(P, levers, root, inverse, scales),
        features=np.zeros(memory * channels),
        offsets=np.zeros((experts, m)),
        effects=np.zeros((experts, n)),
        echoes=np.zeros((memory, m, channels, n)),
        pull=np.zeros((m, memory * channels)),
        losses=np.zeros(experts),
        weighed=np.zeros(n),
        following=np.zeros(n),
        now=scalars(newest=0),
    )


def _scales(model: Model, root: Array) -> Array:
    """The size of the ideal offset's response to each channel. The theorem needs only that they are positive."""
    response = Anticipation(model, model.G @ model.channels[1]).whole() @ root.T
    sizes = np.linalg.norm(response, axis=(1, 2))
    return np.where(sizes > 0, sizes, 1.0)


def _radius(model: Model, root: Array, scales: Array) -> float:
    """Enough for the paper's whole set of policies around LQR's gain, at any memory."""
    paper = control_constants(Model(model.plant, model.nominal, watched=model.watched), True, 1, 1.0, None, None)
    stretch = np.linalg.norm(root, 2) * np.linalg.norm(model.G @ model.channels[1] / scales, 2)
    return max(LEAST_RADIUS, float(stretch * paper.diameter / 2))


@kernel
def mix(stage: Certified, loop: Loop, learning: bool, offset: Array) -> None:
    """Learns from the last round if `learning`, and replaces the pool's `offset` by the mixture's."""
    product(stage.weighed, stage.P, loop.sensing.w)
    if learning:
        _learn(stage)
    _listen(stage, loop.sensing.d, learning)
    _propose(stage, offset)
    _follow(stage)
    product(offset, stage.inverse_root, stage.offsets[MIXED])


@kernel
def _learn(stage: Certified) -> None:
    for i in range(len(stage.losses)):
        stage.losses[i] = dot(stage.offsets[i], stage.offsets[i]) + 2.0 * dot(stage.weighed, stage.effects[i])
    memory, channels = len(stage.echoes), len(stage.scales)
    for age in range(memory):
        echoes = stage.echoes[(stage.now[0]["newest"] + age) % memory]
        for k in range(len(echoes)):
            for c in range(channels):
                stage.pull[k, age * channels + c] = dot(stage.weighed, echoes[k, c])
    descend(stage.ladder, stage.features, stage.pull, stage.offsets, stage.losses)
    reweigh(stage.hedge, stage.losses, stage.losses[MIXED])


@kernel
def _listen(stage: Certified, d: Array, learning: bool) -> None:
    features, last = stage.features, len(stage.features) - 1
    for j in range(len(features) - len(d)):
        features[last - j] = features[last - j - len(d)]
    for c in range(len(d)):
        features[c] = flushed(stage.scales[c] * d[c])
    felt = 0.0  # counts a disturbance that E leaves out, so that the pool's answer to it is not cut
    for k in range(len(stage.levers)):
        felt += dot(stage.levers[k], stage.weighed) ** 2
    raise_peak(stage.ladder, max(dot(features, features), felt), learning)


@kernel
def _propose(stage: Certified, pooled: Array) -> None:
    offsets, rungs = stage.offsets, stage.ladder
    for i in range(POOL):
        product(offsets[i], rungs.policies[i], stage.features)
    product(offsets[POOL], stage.root, pooled)
    size, most = math.sqrt(dot(offsets[POOL], offsets[POOL])), rungs.radius * math.sqrt(rungs.now[0]["peak"])
    if size > most:
        scale(offsets[POOL], most / size)
    clear(offsets[MIXED])
    add_rows(offsets[MIXED], 1.0, stage.hedge.values, offsets)


@kernel
def _follow(stage: Certified) -> None:
    for i in range(len(stage.effects)):
        _advance(stage, stage.effects[i], stage.effects[i])
        add_rows(stage.effects[i], 1.0, stage.offsets[i], stage.levers)
    last = stage.now[0]["newest"]
    newest = stage.now[0]["newest"] = (last + len(stage.echoes) - 1) % len(stage.echoes)
    for k in range(len(stage.levers)):
        for c in range(len(stage.scales)):
            _advance(stage, stage.echoes[newest, k, c], stage.echoes[last, k, c])
            add_scaled(stage.echoes[newest, k, c], stage.features[c], stage.levers[k])


@kernel
def _advance(stage: Certified, out: Array, effect: Array) -> None:
    for i in range(len(effect)):
        stage.following[i] = flushed(row_dot(stage.closed_loop, i, effect))
    assign(out, stage.following)
