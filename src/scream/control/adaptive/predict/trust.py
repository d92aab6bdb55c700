"""How far to trust a previewed disturbance. A rough forecast is best used in part, so it is weighed, not chosen.

The weight, within [0, 1], is the least-squares one: of what the pool missed, on the gap from the pool to the preview.
"""

from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import assign, dot, flushed
from scream._sparse import Sparse, row_dot, sparse
from scream._state import Constant, Scalars, Scratch, scalars
from scream.control.preview import PreviewBuffer
from scream.control.tracker import Tracker, carry_error
from scream.models.model import Model
from scream.models.plant import sensors

FORGETTING = 0.998  # long enough to average out the labels' noise, and short enough to see a forecast go bad
LEADS = 32  # that are judged apart, since the ring grows with their square; later ones are trusted as the last is


class OffsetTrust(NamedTuple):
    """One weight for the offset, judged by the late labels."""

    curvature: Constant
    past: Array  # (step, gap or the pool's own, input): a ring, for the labels that are pending
    now: Scalars


class PathTrust(NamedTuple):
    """For the predictions that a plan rests on: a weight for each channel and each step ahead."""

    to_channels: Sparse  # from an error of the predicted state
    own: Array  # (step, channel, lead): a ring of the pool's predictions, by the step that they are for
    gaps: Array  # the preview's less those
    agreement: Array  # (channel, lead), as is the next
    spread: Array
    error: Scratch


def offset_trust(model: Model, wait: int) -> OffsetTrust:
    now = scalars(agreement=0.0, spread=0.0, weight=1.0, heard=0)
    return OffsetTrust(model.curvature.copy(), np.zeros((wait, 2, len(model.K))), now)


def path_trust(model: Model, steps: int) -> PathTrust:
    to_channels, leads = model.channels[0] @ sensors(model.plant), min(steps, LEADS)
    ring, sums = np.zeros((leads, len(to_channels), leads)), np.zeros((len(to_channels), leads))
    return PathTrust(
        sparse(to_channels), ring, ring.copy(), sums, sums.copy(), np.zeros(len(model.plant.A) * (steps > 0))
    )


@kernel
def _weight(agreement: float, spread: float) -> float:
    """A preview is trusted until it has been seen to miss."""
    return min(max(agreement / spread, 0.0), 1.0) if spread > 0.0 else 1.0


@kernel
def weigh(trust: OffsetTrust, step: int, label: Array, previewed: Array, offset: Array) -> None:
    """Learns from `label` unless it is empty. Turns the pool's `offset` toward the preview's."""
    now, gap, own = trust.now[0], trust.past[step % len(trust.past), 0], trust.past[step % len(trust.past), 1]
    if len(label) > 0 and now["heard"] == len(trust.past):
        now["agreement"], now["spread"] = flushed(FORGETTING * now["agreement"]), flushed(FORGETTING * now["spread"])
        for k in range(len(label)):
            weighed = dot(trust.curvature[k], gap)
            now["agreement"] += weighed * (label[k] - own[k])
            now["spread"] += weighed * gap[k]
    now["heard"], now["weight"] = min(now["heard"] + 1, len(trust.past)), _weight(now["agreement"], now["spread"])
    for k in range(len(own)):
        gap[k], own[k] = previewed[k] - offset[k], offset[k]
        offset[k] += now["weight"] * gap[k]


@kernel
def merge(trust: PathTrust, track: Tracker, view: PreviewBuffer, step: int, d: Array, paths: Array) -> None:
    """Learns from `d` unless it is empty. Turns the pool's `paths` toward the preview's."""
    leads = len(trust.own)
    for c in range(len(d)):
        own, gaps = trust.own[step % leads, c], trust.gaps[step % leads, c]
        for lead in range(leads):
            trust.agreement[c, lead] = flushed(FORGETTING * trust.agreement[c, lead] + gaps[lead] * (d[c] - own[lead]))
            trust.spread[c, lead] = flushed(FORGETTING * trust.spread[c, lead] + gaps[lead] ** 2)
    assign(trust.error, track.error)
    for ahead in range(paths.shape[1]):
        lead = min(ahead, leads - 1)
        for c in range(len(paths)):
            previewed = row_dot(trust.to_channels, c, trust.error)
            if ahead < leads:
                slot = (step + 1 + ahead) % leads
                trust.own[slot, c, lead], trust.gaps[slot, c, lead] = paths[c, ahead], previewed - paths[c, ahead]
            weight = _weight(trust.agreement[c, lead], trust.spread[c, lead])
            paths[c, ahead] = weight * previewed + (1.0 - weight) * paths[c, ahead]
        carry_error(track, view, ahead + 1, trust.error)
