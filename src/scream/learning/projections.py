"""Exact projections onto the built-in domains, in place."""

import math
from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import distance, dot

FREE, BALL, BOX, SIMPLEX, BLOCKS = range(5)


class Region(NamedTuple):
    """A domain as kernels see it."""

    kind: int
    anchor: Array  # the centre of a ball, or lower bounds
    extent: Array  # radii, or upper bounds
    rows: int  # of one block
    gram: Array  # scratch for one block, as is the one below
    basis: Array


def region(
    kind: int, anchor: Array | None = None, extent: Array | None = None, block: tuple[int, int] = (1, 1)
) -> Region:
    rank = min(block)
    anchor, extent = (np.zeros(0) if part is None else part.copy() for part in (anchor, extent))
    return Region(kind, anchor, extent, block[0], np.zeros((rank, rank)), np.zeros((rank, rank)))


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
            _onto_simplex(point, domain.anchor[0])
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
    while True:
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
    while True:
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
    size = math.sqrt(dot(block, block))
    if size <= radius:
        return
    if len(domain.gram) == 1 or radius == 0.0:
        for i in range(len(block)):
            block[i] *= radius / size
        return
    # A Gram matrix blurs singular values far below the largest, so a long way down is taken in stages.
    while size > radius:
        size = max(radius, size / 100.0)
        _clip_singular_values(domain, block, size)


@kernel
def _clip_singular_values(domain: Region, block: Array, radius: float) -> None:
    gram, basis = domain.gram, domain.basis
    rank = len(gram)
    length = len(block) // rank
    # Entry (i, j) of the block, or of its transpose if that is the wide one.
    down, across = (length, 1) if domain.rows == rank else (1, rank)
    bound = 0.0
    for i in range(rank):
        for k in range(i + 1):
            total = 0.0
            for j in range(length):
                total += block[np.uint64(i * down + j * across)] * block[np.uint64(k * down + j * across)]
            gram[i, k] = gram[k, i] = total
    for i in range(rank):
        total = 0.0
        for k in range(rank):
            total += abs(gram[i, k])
        bound = max(bound, total)
    if bound <= radius * radius:  # Gershgorin's bound spares the decomposition
        return
    _diagonalise(gram, basis)
    for k in range(rank):
        if gram[k, k] > radius * radius:
            excess = 1.0 - radius / math.sqrt(gram[k, k])
            for j in range(length):
                along = 0.0
                for i in range(rank):
                    along += basis[k, i] * block[np.uint64(i * down + j * across)]
                for i in range(rank):
                    block[np.uint64(i * down + j * across)] -= excess * along * basis[k, i]


@kernel
def _diagonalise(matrix: Array, basis: Array) -> None:
    """Jacobi's method: leaves eigenvalues on the diagonal, and eigenvectors in the rows of `basis`."""
    size = len(matrix)
    trace = 0.0
    for i in range(size):
        trace += matrix[i, i]
        for j in range(size):
            basis[i, j] = 1.0 if i == j else 0.0
    rotated = True
    while rotated:  # each rotation removes a fixed part of what is off the diagonal, so this ends
        rotated = False
        for p in range(size):
            for q in range(p):
                off = matrix[p, q]
                if not abs(off) > 1e-16 * trace:
                    continue
                rotated = True
                half = (matrix[q, q] - matrix[p, p]) / 2.0
                tangent = off / (half + math.copysign(math.sqrt(half * half + off * off), half))
                cosine = 1.0 / math.sqrt(1.0 + tangent * tangent)
                sine = tangent * cosine
                first, second = matrix[p, p] - tangent * off, matrix[q, q] + tangent * off
                for k in range(size):
                    a, b = matrix[p, k], matrix[q, k]
                    matrix[p, k], matrix[q, k] = cosine * a - sine * b, sine * a + cosine * b
                    a, b = basis[p, k], basis[q, k]
                    basis[p, k], basis[q, k] = cosine * a - sine * b, sine * a + cosine * b
                matrix[p, p], matrix[q, q], matrix[p, q], matrix[q, p] = first, second, 0.0, 0.0
                for k in range(size):
                    matrix[k, p], matrix[k, q] = matrix[p, k], matrix[q, k]
