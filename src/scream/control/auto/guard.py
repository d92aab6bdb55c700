from typing import NamedTuple
from scream._compile import Scalars, kernel, scalars
class Guard(NamedTuple):
    now: Scalars
def guard(model, lag):
    return Guard(scalars(authority=1.0))
@kernel
def watch(g, loop, pool):
    return 0
