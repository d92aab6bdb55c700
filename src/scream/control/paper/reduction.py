"""The kernel of the paper's reduction: a disturbance-action policy, learnt by the ensemble of `learning`.

For a held M, the state is linear in M: y = free + sensitivity @ M. Block i of the sensitivity is block 1
as it was i - 1 steps ago, so a step computes one new block, and its time is linear in the memory.
"""

from typing import Any, NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import add_product, add_rows, add_scaled, assign, clear, dot, flushed, product
from scream._state import Constant, Scalars, Scratch, scalars
from scream.control.loop import FINE, NEWS, Loop
from scream.learning import descents
from scream.models.model import Model


class Reduction(NamedTuple):
    pool: Any  # its `decision` is M
    closed_loop: Constant
    powers: Constant  # (state, state, j): C^j for j <= H; no j at all for the exact gradient
    impulses: Constant  # (state, input, j): C^j B
    # The two histories are rings, newest first, stored twice over so that any window is contiguous.
    history: Array  # (channel, 2 (H + 2))
    sensitivity: Array  # (state, 2 H blocks)
    block: Scratch  # (state, block)
    regressor: Array  # a point of the policy set with the past disturbances in each of its rows
    untruncated: Array  # the response to the reference, and for the exact gradient to the disturbance too
    y: Scratch
    gradient: Array
    now: Scalars
    memory: int


def reduction(model: Model, pool: Any, memory: int, *, truncated: bool) -> Reduction:
    size, m = model.B.shape
    channels = len(pool.decision) // (memory * m)
    powers = np.zeros((memory + 1 if truncated else 0, size, size))
    for j in range(len(powers)):
        powers[j] = model.closed_loop @ powers[j - 1] if j else np.eye(size)
    powers[abs(powers) < 1e-150] = 0.0  # subnormal products would slow every step
    return Reduction(
        pool=pool,
        closed_loop=np.ascontiguousarray(model.closed_loop),
        powers=np.ascontiguousarray(powers.transpose(1, 2, 0)),
        impulses=np.ascontiguousarray((powers @ model.B).transpose(1, 2, 0)),
        history=np.zeros((channels, 2 * (memory + 2))),
        sensitivity=np.zeros((size, 2 * len(pool.decision))),
        block=np.zeros((size, m * channels)),
        regressor=np.zeros(len(pool.decision)),
        untruncated=np.zeros(size),
        y=np.zeros(size),
        gradient=np.zeros(len(pool.decision)),
        now=scalars(newest=0, newest_block=0),
        memory=memory,
    )


@kernel
def respond(loop: Loop, policy: Reduction) -> int:
    status = descend(policy, loop) if loop.now[0]["steps"] > 0 else FINE
    follow(loop, policy)
    return status


@kernel
def follow(loop: Loop, policy: Reduction) -> int:
    """All of a step but the learning."""
    if loop.now[0]["steps"] > 0:
        hear(policy, loop)
    act(policy, loop)
    return FINE


@kernel
def descend(policy: Reduction, loop: Loop) -> int:
    gradient_at(policy, loop, 0)
    return NEWS if descents.learn(policy.pool, policy.gradient) else FINE


@kernel
def hear(policy: Reduction, loop: Loop) -> None:
    if policy.powers.shape[2]:
        advance(policy, loop, loop.sensing.w)
    else:
        advance(policy, loop, loop.sensing.d)
        add_scaled(policy.untruncated, 1.0, loop.sensing.w)


@kernel
def gradient_at(policy: Reduction, loop: Loop, query: int) -> None:
    """The gradient of the last round's unary loss, from the cost's gradient at that query point's (y, v)."""
    n, m, size = len(loop.reference), len(loop.action), len(policy.gradient)
    in_action, in_state = loop.queries.gradients[query, n : n + m], policy.y
    clear(in_state)
    assign(in_state[:n], loop.queries.gradients[query])
    assign(in_state[len(in_state) - len(loop.queries.moves) :], loop.queries.gradients[query, n + m :])
    add_rows(in_state, -1.0, in_action, loop.K)
    channels, at = len(policy.history), np.uint64(0)
    for _ in range(policy.memory):
        for k in range(m):
            for _ in range(channels):
                policy.gradient[at] = in_action[k] * policy.regressor[at]
                at += np.uint64(1)
    start = policy.now[0]["newest_block"]
    for i in range(len(in_state)):
        add_scaled(policy.gradient, in_state[i], policy.sensitivity[i, start : start + size])


@kernel
def advance(policy: Reduction, loop: Loop, signal: Array) -> None:
    """Takes in the new value of the signal that M acts on, and moves the sensitivity on by a step."""
    now, history, block = policy.now[0], policy.history, policy.block
    (size, m), channels, span = loop.B.shape, len(history), policy.powers.shape[2]
    length = policy.memory + 2
    newest = now["newest"] = (now["newest"] - 1) % length
    for c in range(channels):
        history[c, newest] = history[c, newest + length] = signal[c]

    width, ring = block.shape[1], len(policy.gradient)
    last = now["newest_block"]
    for i in range(size):
        for k in range(m):
            for c in range(channels):
                earlier = history[c, newest + 1 :]
                block[i, k * channels + c] = dot(policy.impulses[i, k], earlier) if span else loop.B[i, k] * earlier[0]
        if not span:
            for j in range(size):
                add_scaled(block[i], policy.closed_loop[i, j], policy.sensitivity[j, last:])
    first = now["newest_block"] = (last - width) % ring
    for i in range(size):
        for j in range(width):
            policy.sensitivity[i, first + j] = policy.sensitivity[i, first + ring + j] = flushed(block[i, j])


@kernel
def act(policy: Reduction, loop: Loop) -> None:
    """Sets the offset and the first query point, for the policy now held."""
    foresee(policy, loop, policy.pool.decision, 0)
    product(policy.y, policy.closed_loop, policy.untruncated)
    add_product(policy.y, 1.0, loop.B, loop.feedforward)
    for i in range(len(policy.y)):
        policy.untruncated[i] = flushed(policy.y[i])


@kernel
def foresee(policy: Reduction, loop: Loop, M: Array, query: int) -> None:
    """Sets the offset of M, and a query point to the (y, v) that Definition 2 gives it."""
    now, y, history = policy.now[0], policy.y, policy.history
    n, m, at = len(loop.reference), len(loop.action), np.uint64(0)
    clear(loop.offset)
    for lag in range(now["newest"], now["newest"] + policy.memory):
        for k in range(m):
            total = 0.0
            for c in range(len(history)):
                policy.regressor[at] = history[c, np.uint64(lag)]
                total += M[at] * policy.regressor[at]
                at += np.uint64(1)
            loop.offset[k] += total

    for i in range(len(y)):
        y[i] = policy.untruncated[i] + dot(M, policy.sensitivity[i, now["newest_block"] :])
        if policy.powers.shape[2]:
            for c in range(len(y)):
                y[i] += dot(policy.powers[i, c], history[c, now["newest"] :])
    point = loop.queries.points[query]
    for i in range(n):
        point[i] = y[i] - loop.reference[i]
    for k in range(m):
        point[n + k] = loop.feedforward[k] + loop.offset[k] - dot(loop.K[k], y)
    assign(point[n + m :], y[len(y) - len(loop.queries.moves) :])


def linearised(policy: Reduction, loop: Loop) -> tuple[Array, Array]:
    """The last round's query point for any M, as origin + slopes @ M."""
    n, m, start = len(loop.reference), len(loop.action), policy.now["newest_block"][0]
    states = policy.sensitivity[:, start : start + len(policy.gradient)]
    offsets = np.eye(m)[:, None, :, None] * policy.regressor.reshape(policy.memory, m, -1)
    actions = offsets.reshape(m, -1) - loop.K @ states
    slopes = np.vstack([states[:n], actions, states[len(states) - len(loop.queries.moves) :]])
    return loop.queries.points[0] - slopes @ policy.pool.decision, slopes
