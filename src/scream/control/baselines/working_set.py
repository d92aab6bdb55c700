"""Experts that start at every round, of which only a logarithmic number are alive (Hazan and Seshadhri, 2009).

Expert s = odd * 2^k lives for 4 * 2^k births. So each level k has two slots, and a newborn takes the elder's.
"""

from scream._compile import kernel


def slots(births: int) -> int:
    """Enough that the rule holds for this many births. After them, the top level's slots are filled in turn."""
    return 2 * births.bit_length()


@kernel
def slot_of(birth: int, count: int) -> int:
    """For the `birth`th expert, counted from 1, among `count` slots."""
    for level in range(count // 2 - 1):
        if birth % 2 == 1:
            return 2 * level + birth // 2 % 2
        birth //= 2
    return count - 1 - birth % 2
