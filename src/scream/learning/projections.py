"""Exact projections onto the built-in domains, in place."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import clear, distance, dot
from scream._state import ByPrecision, Constant, Scratch

FREE, BALL, BOX, SIMPLEX, BLOCKS = range(5)

# Of Jacobi's method. It converges quadratically, and takes some ten sweeps on the largest blocks.
MOST_SWEEPS = 60
ROUND_OFF = ByPrecision(1e-16, 1e-7)
ORTHOGONAL = ByPrecision(1e-28, 1e-12)  # the squared cosine below which two rows are left alone
UNDERFLOW = ByPrecision(1e-300, 1e-36)


@dataclass(frozen=True)
class Geometry:
    """A domain as numbers, with the fields of a `Region`, and two balls about `centre`: one inside, one around."""

    kind: int = FREE
    anchor: Array = field(default_factory=lambda: np.zeros(0))
    extent: Array = field(default_factory=lambda: np.zeros(0))
    floor: float = 0.0
    block: tuple[int, int] = (1, 1)
    centre: Array = field(default_factory=lambda: np.zeros(0))
    inner_radius: float = 0.0  # for a simplex, within its plane
    outer_radius: float = math.inf


class Region(NamedTuple):
    """A domain as kernels see it."""

    kind: int
    anchor: Constant  # the centre of a ball, or a box's lower bounds
    extent: Constant  # radii, or a box's upper bounds
    floor: float  # under a simplex's entries
    rows: int  # of one block
    wide: Scratch  # one block, transposed if that makes it wide
    basis: Scratch


def region(shape: Geometry) -> Region:
    rank = min(shape.block)
    scratch = np.zeros((rank, max(shape.block))), np.zeros((rank, rank))
    return Region(shape.kind, shape.anchor.copy(), shape.extent.copy(), shape.floor, shape.block[0], *scratch)


@kernel
def project(domain: Region, points: Array) -> None:
    """Replaces each row of `points` with the nearest point of the domain."""
    for row in range(len(points)):
        point = points[row]
        if domain.kind == BALL:
            length = distance(point, domain.anchor)
            if length > domain.extent[0]:
                shrink = domain.extent[0] / length
                for i in range(len(point)):
                    point[i] = domain.anchor[i] + shrink * (point[i] - domain.anchor[i])
        elif domain.kind == BOX:
            for i in range(len(point)):
                point[i] = min(max(point[i], domain.anchor[i]), domain.extent[i])
        elif domain.kind == SIMPLEX:
            _onto_simplex(point, domain.floor)
        elif domain.kind == BLOCKS:
            size = len(point) // len(domain.extent)
            for i in range(len(domain.extent)):
                _clip_block(domain, point[i * size : (i + 1) * size], domain.extent[i])


@kernel
def _onto_simplex(point: Array, floor: float) -> None:
    """Finds the shift with sum(max(point - shift, floor)) = 1. Each pass drops entries, so it is exact."""
    top = point[0]
    for value in point:
        top = max(top, value)
    for i in range(len(point)):
        point[i] -= top  # a large common part would swamp the differences that decide the answer
    shift, free = -math.inf, len(point) + 1
    for _ in range(len(point) + 1):
        total, still_free = 0.0, 0
        for value in point:
            if value - shift > floor:
                total += value
                still_free += 1
        if still_free >= free or still_free == 0:
            break
        free = still_free
        shift = (total + floor * (len(point) - free) - 1.0) / free
    for i in range(len(point)):
        point[i] = max(point[i] - shift, floor)


@kernel
def rescale_above_floor(point: Array, floor: float) -> None:
    """The entropic projection of a distribution onto those with entries of at least `floor`."""
    scale, free = 1.0, len(point) + 1
    for _ in range(len(point) + 1):
        total, still_free = 0.0, 0
        for value in point:
            if value * scale > floor:
                total += value
                still_free += 1
        if still_free >= free or still_free == 0:
            break
        free = still_free
        scale = (1.0 - floor * (len(point) - free)) / total
    for i in range(len(point)):
        point[i] = max(point[i] * scale, floor)


@kernel
def _clip_block(domain: Region, block: Array, radius: float) -> None:
    """Clips a block's singular values at `radius`."""
    size, wide, basis = math.sqrt(dot(block, block)), domain.wide, domain.basis
    if size <= radius:
        return
    rank, length = wide.shape
    if rank == 1 or radius == 0.0:
        for i in range(len(block)):
            block[i] *= radius / size
        return
    down, across = (length, 1) if domain.rows == rank else (1, rank)
    shrink, bound = 1.0 / size, 0.0
    for i in range(rank):
        for j in range(length):
            wide[i, j] = shrink * block[np.uint64(i * down + j * across)]
    for i in range(rank):
        total = 0.0
        for k in range(rank):
            total += abs(dot(wide[i], wide[k]))
            basis[i, k] = 1.0 if i == k else 0.0
        bound = max(bound, total)
    if size * math.sqrt(bound) <= radius:  # Gershgorin's bound spares the decomposition
        return
    _orthogonalise(wide, basis, (ROUND_OFF * radius / size) ** 2)
    clear(block)
    for k in range(rank):
        scale = min(size, radius / math.sqrt(dot(wide[k], wide[k])))
        for i in range(rank):
            weight = scale * basis[k, i]
            for j in range(length):
                block[np.uint64(i * down + j * across)] += weight * wide[k, j]


@kernel
def _orthogonalise(wide: Array, basis: Array, negligible: float) -> None:
    """One-sided Jacobi: rotates pairs of rows, in both matrices, until those of `wide` are orthogonal.

    Their lengths are then the singular values, and unlike a Gram matrix's the small ones are accurate too.
    A row whose squared length is `negligible` is left as it is.
    """
    rank = len(wide)
    for _ in range(MOST_SWEEPS):
        rotated = False
        # Pairs with the same p ^ q share no row, so the processor can work on several at once.
        for mask in range(2 * rank - 1, 0, -1):
            for p in range(rank):
                q = p ^ mask
                if q >= p:
                    continue
                first, second, off = _products(wide[p], wide[q])
                if off * off > ORTHOGONAL * first * second + UNDERFLOW and min(first, second) > negligible:
                    rotated, half = True, (second - first) / 2.0
                    side = half + math.copysign(math.sqrt(half * half + off * off), half)
                    shrink = math.copysign(1.0, side) / math.sqrt(side * side + off * off)
                    _rotate(wide[p], wide[q], shrink * side, shrink * off)
                    _rotate(basis[p], basis[q], shrink * side, shrink * off)
        if not rotated:
            break


@kernel
def _products(a: Array, b: Array) -> tuple[float, float, float]:
    first = second = off = 0.0
    for j in range(len(a)):
        first, second, off = first + a[j] * a[j], second + b[j] * b[j], off + a[j] * b[j]
    return first, second, off


@kernel
def _rotate(a: Array, b: Array, cosine: float, sine: float) -> None:
    for j in range(len(a)):
        a[j], b[j] = cosine * a[j] - sine * b[j], sine * a[j] + cosine * b[j]
