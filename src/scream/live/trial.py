"""Who drives when, in a randomised trial against the base."""

import hashlib


def is_ours(loop: str, block: int) -> bool:
    """Of each pair of blocks one is ours, and a coin says which.

    The coin is a hash of the pair's number, which comes from the clock, so a restart keeps to the same schedule.
    """
    return hashlib.sha256(f"{loop} {block // 2}".encode()).digest()[0] % 2 == block % 2
