"""The offset that would have been ideal some steps ago. Learning is regression on this label."""

from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import add_scaled, assign
from scream._state import Constant, ConstantIndices, Scratch
from scream.models.anticipation import Anticipation
from scream.models.model import Model

LONGEST_WAIT = 256  # steps: a later label teaches too slowly, and each step of waiting takes memory
LEFT_OUT = 0.01  # of the response's energy: a label is then within a tenth of the true one, and comes soon
_ALL_STATES = 64  # past this many, another cost than the nominal one is felt only where the nominal one has weight


class Labels(NamedTuple):
    from_innovation: Constant  # (input, reading, step ahead)
    from_gradient: Constant  # (input, entry, step ahead): for the part of the cost's gradient that is not nominal
    entries: ConstantIndices  # of a query point
    pending: Array  # (input, age): column j gathers the label of j + 1 steps ago
    ripe: Scratch  # the oldest one
    shifted: Scratch


def labels(model: Model) -> Labels:
    (n, m), ideal = model.plant.B.shape, Anticipation(model, model.G)
    entries = np.flatnonzero((n <= _ALL_STATES) | (np.diag(model.nominal.joint) > 0) | (np.arange(n + m) >= n))
    pulled = Anticipation(
        model, np.zeros((model.size, len(entries))), np.eye(len(model.joint))[:, model.costed[entries]] / 2
    )
    wait = min(LONGEST_WAIT, ideal.span(ideal.whole(), LEFT_OUT) + 1)
    tables = _table(ideal, wait), _table(pulled, wait)
    return Labels(*tables, entries.astype(np.int64), np.zeros((m, wait)), np.zeros(m), np.zeros(wait))


def _table(anticipation: Anticipation, wait: int) -> Array:
    """What is cut off is spread over the later half, so that a constant's label is exact and noise averages out."""
    response = anticipation.response(wait + 1)
    later = response[:, wait // 2 : wait]
    later += anticipation.tails(response)[:, wait:] / later.shape[1]
    return np.ascontiguousarray(response[:, :wait].transpose(2, 0, 1))


@kernel
def gather(book: Labels, innovation: Array, gradient: Array) -> None:
    """Takes the last step's innovation, and what its cost's gradient had beyond the nominal one (or nothing)."""
    for k in range(len(book.pending)):
        pending = book.shifted
        pending[0] = 0.0
        assign(pending[1:], book.pending[k])
        for i in range(len(innovation)):
            add_scaled(pending, innovation[i], book.from_innovation[k, i])
        for i in range(len(book.entries) if len(gradient) > 0 else 0):
            add_scaled(pending, gradient[book.entries[i]], book.from_gradient[k, i])
        assign(book.pending[k], pending)
        book.ripe[k] = pending[-1]
