"""How far to trust a previewed disturbance. A rough forecast is best used in part, so it is weighed, not chosen."""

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
LEADS = 32  # that are judged apart; later ones are trusted as the last is


class OffsetTrust(NamedTuple):
    """Least squares of the late labels on the pool's offset and the preview's, with both weights within [0, 1].

    The two are often alike, so the sums are kept for the preview's offset and for the gap between them.
    """

    curvature: Constant
    past: Array  # (step, gap or preview, input): a ring, for the labels that are pending
    now: Scalars


class PathTrust(NamedTuple):
    """The same for the predictions that a plan rests on: a weight for each channel and each step ahead."""

    to_channels: Sparse  # from an error of the predicted state
    own: Array  # (step, channel, lead): a ring of the pool's predictions, by the step that they are for
    gaps: Array  # the preview's less those
    agreement: Array  # (channel, lead), as is the next
    spread: Array
    error: Scratch


def offset_trust(model: Model, wait: int) -> OffsetTrust:
    now = scalars(pool=0.0, preview=1.0, gap_gap=0.0, gap_own=0.0, own_own=0.0, gap_miss=0.0, own_miss=0.0, heard=0)
    return OffsetTrust(model.curvature.copy(), np.zeros((wait, 2, len(model.K))), now)


def path_trust(model: Model, steps: int) -> PathTrust:
    to_channels, leads = model.channels[0] @ sensors(model.plant), min(steps, LEADS)
    ring, sums = np.zeros((leads, len(to_channels), leads)), np.zeros((len(to_channels), leads))
    return PathTrust(
        sparse(to_channels), ring, ring.copy(), sums, sums.copy(), np.zeros(len(model.plant.A) * (steps > 0))
    )


@kernel
def weigh(trust: OffsetTrust, step: int, label: Array, pooled: Array, previewed: Array) -> None:
    """Learns from `label` unless it is empty, and remembers this step's two offsets."""
    now, gap, own = trust.now[0], trust.past[step % len(trust.past), 0], trust.past[step % len(trust.past), 1]
    if len(label) > 0 and now["heard"] == len(trust.past):
        gap_gap = gap_own = own_own = gap_miss = own_miss = 0.0
        for k in range(len(label)):
            by_gap, by_own, miss = dot(trust.curvature[k], gap), dot(trust.curvature[k], own), label[k] - own[k]
            gap_gap, gap_own, own_own = gap_gap + by_gap * gap[k], gap_own + by_gap * own[k], own_own + by_own * own[k]
            gap_miss, own_miss = gap_miss + by_gap * miss, own_miss + by_own * miss
        now["gap_gap"] = flushed(FORGETTING * now["gap_gap"] + gap_gap)
        now["gap_own"] = flushed(FORGETTING * now["gap_own"] + gap_own)
        now["own_own"] = flushed(FORGETTING * now["own_own"] + own_own)
        now["gap_miss"] = flushed(FORGETTING * now["gap_miss"] + gap_miss)
        now["own_miss"] = flushed(FORGETTING * now["own_miss"] + own_miss)
        _search(trust.now, 1.0, -1.0)
        _search(trust.now, 0.0, 1.0)
        _search(trust.now, 1.0, 0.0)
    now["heard"] = min(now["heard"] + 1, len(trust.past))
    for k in range(len(own)):
        gap[k], own[k] = pooled[k] - previewed[k], previewed[k]


@kernel
def _search(sums: Scalars, pool: float, preview: float) -> None:
    """Moves the weights to their best along a direction."""
    now, both = sums[0], pool + preview
    excess = now["pool"] + now["preview"] - 1.0
    by_gap = now["gap_miss"] - now["pool"] * now["gap_gap"] - excess * now["gap_own"]
    by_own = now["own_miss"] - now["pool"] * now["gap_own"] - excess * now["own_own"]
    bend = pool * pool * now["gap_gap"] + 2.0 * pool * both * now["gap_own"] + both * both * now["own_own"]
    if bend > 0.0:
        length = (pool * by_gap + both * by_own) / bend
        if pool != 0.0:
            length = min(max(length, -now["pool"]), 1.0 - now["pool"])
        if preview != 0.0:
            length = preview * min(max(preview * length, -now["preview"]), 1.0 - now["preview"])
        now["pool"], now["preview"] = now["pool"] + pool * length, now["preview"] + preview * length


@kernel
def merge(
    trust: PathTrust, track: Tracker, view: PreviewBuffer, step: int, d: Array, share: float, paths: Array
) -> None:
    """Learns from `d` unless it is empty. Turns the pool's `paths`, of which `share` is used, toward the preview's."""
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
            previewed, spread = row_dot(trust.to_channels, c, trust.error), trust.spread[c, lead]
            if ahead < leads:
                slot = (step + 1 + ahead) % leads
                trust.own[slot, c, lead], trust.gaps[slot, c, lead] = paths[c, ahead], previewed - paths[c, ahead]
            weight = min(max(trust.agreement[c, lead] / spread, 0.0), 1.0) if spread > 0.0 else 1.0
            paths[c, ahead] = weight * previewed + (1.0 - weight) * share * paths[c, ahead]
        carry_error(track, view, ahead + 1, trust.error)
