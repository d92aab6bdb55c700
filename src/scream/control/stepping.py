"""The loop's kernels, bound to one controller's state: a whole step, its two halves, or a step with Python in it."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import bind
from scream._state import leaves
from scream.control import arguments, loop
from scream.control.queries import price

NO_READING = np.zeros(0)
Kernel = Callable[..., int]


class ControllerState(NamedTuple):
    loop: loop.Loop
    policy: Any


class Kernels:
    """`halves` are the policy's kernels for `loop.act` and `loop.prepare`, if it has them."""

    def __init__(self, state: ControllerState, respond: Kernel, halves: Sequence[Kernel], *, by_hand: bool) -> None:
        self._state, self._halves, frame = state, () if by_hand else halves, state.loop
        self._respond = bind(respond, *state)
        self.step = bind(loop.step, frame, self._respond, NO_READING)
        self.price = bind(price, frame.queries, frame.no_weights)
        if by_hand:
            self._begin, self._finish = bind(loop.begin, frame, NO_READING), bind(loop.finish, frame)
            self._undo = [(part, part.copy()) for _, part in leaves(frame, "persistent")]

    @cached_property
    def halves(self) -> tuple[Kernel, Kernel]:
        """Those of `act` and `prepare`. With nothing to put off, the first is the whole step."""
        frame, respond = self._state.loop, self._respond
        if not self._halves:
            return self.step, bind(loop.catch_up, frame, respond)
        react, get_ready = (bind(each, *self._state) for each in self._halves)
        return bind(loop.act, frame, respond, react, NO_READING), bind(loop.prepare, frame, respond, get_ready)

    def step_around(self, interject: Callable[[], None], measured: Array) -> int:
        """A step in which `interject` runs between sensing and the policy. If it raises, the step is undone."""
        for part, saved in self._undo:
            saved[...] = part
        status: int = self._begin(measured)
        if status == loop.REFUSED:
            return status
        try:
            interject()
        except BaseException:
            for part, saved in self._undo:
                part[...] = saved
            arguments.withdraw(self._state.loop)
            raise
        status = max(status, self._respond())
        self._finish()
        return status
