"""What learners and controllers share: their kernels' state, and how it is copied."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

from scream._checks import Array


class Described(ABC):
    """An object that can be made again from its class and its arguments."""

    @abstractmethod
    def _options(self) -> dict[str, Any]:
        """The constructor's keyword arguments."""


class Stateful(Described):
    """An object whose progress is a named tuple of arrays, `_state`."""

    # Raise this when the meaning or layout of `_state` changes. Older checkpoints then resume
    # from what `_portable` stored.
    _REVISION: ClassVar[int] = 1

    _state: Any
    _kernel: Callable[..., int]

    @abstractmethod
    def _bind(self) -> None:
        """Sets `_kernel`, compiling it if need be."""

    def _portable(self) -> dict[str, Array]:
        """What a later algorithm needs to carry on. The paper's algorithms never change, and need none."""
        return {}

    def _carry_on(self, portable: dict[str, Array]) -> None:
        """Warm-starts a new object from what an earlier algorithm's `_portable` gave."""
        raise ValueError(f"{type(self).__name__} cannot resume from another revision of its state")

    def __copy__(self) -> Self:
        return copy.deepcopy(self)  # two objects must never step the same arrays

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_kernel"}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        self.__dict__.update(attributes)
        self._bind()
