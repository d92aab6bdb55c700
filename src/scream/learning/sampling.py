"""Seeded random directions for kernels. The generator is part of the state, so a copy carries on exactly."""

import math
from typing import NamedTuple

import numpy as np

from scream import _checks
from scream._checks import Array
from scream._compile import kernel
from scream._linalg import dot
from scream._state import Indices

# L'Ecuyer's MRG32k3a, whose products all fit in 64 signed bits.
FIRST_MODULUS, SECOND_MODULUS = 4294967087, 4294944443
TURN = 2 * math.pi


class Generator(NamedTuple):
    words: Indices


def generator(seed: int) -> Generator:
    seeded = np.random.SeedSequence(_checks.count("seed", seed, least=0)).generate_state(6)
    return Generator(1 + seeded.astype(np.int64) % (SECOND_MODULUS - 1))


@kernel
def uniform(source: Generator) -> float:
    """A number above 0, and at most 1."""
    words = source.words
    first = (1403580 * words[1] + 810728 * (FIRST_MODULUS - words[0])) % FIRST_MODULUS
    second = (527612 * words[5] + 1370589 * (SECOND_MODULUS - words[3])) % SECOND_MODULUS
    words[0], words[1], words[2] = words[1], words[2], first
    words[3], words[4], words[5] = words[4], words[5], second
    return float((first - second + FIRST_MODULUS) % FIRST_MODULUS + 1) / float(FIRST_MODULUS + 1)


@kernel
def draw_direction(source: Generator, out: Array, level: bool) -> None:
    """A point drawn uniformly from the unit sphere or, if `level`, from its part whose entries sum to zero."""
    total = 0.0
    for pair in range((len(out) + 1) // 2):  # Box and Muller's pairs of Gaussians
        radius = math.sqrt(-2.0 * math.log(uniform(source)))
        angle = TURN * uniform(source)
        out[2 * pair] = radius * math.cos(angle)
        if 2 * pair + 1 < len(out):
            out[2 * pair + 1] = radius * math.sin(angle)
    if level:
        for value in out:
            total += value
        for j in range(len(out)):
            out[j] -= total / len(out)
    size = math.sqrt(dot(out, out))
    if size > 0.0:  # in single precision, a draw can round to the origin
        for j in range(len(out)):
            out[j] /= size
