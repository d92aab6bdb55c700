"""What learners and controllers share: their kernels' state, and how it is copied, stored and restored.

Methods with a leading underscore are for subclasses to fill in. The rest of the package reaches them through the
functions below, which keeps them off the public surface.
"""

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cache
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np

from scream._checks import Array
from scream._state import leaves, roles
from scream.errors import warn

D = TypeVar("D", bound="Described")


class Described:
    """An object that can be made again from its class and its arguments.

    Each of the constructor's arguments is the attribute of its name, or else is in `_given`.
    """

    _given: Mapping[str, Any] = MappingProxyType({})

    def _options(self) -> dict[str, Any]:
        names = _arguments(built_in(type(self)))
        return {name: self._given[name] if name in self._given else getattr(self, name) for name in names}


class Snapshot(NamedTuple):
    """All that an object has learnt."""

    revisions: dict[str, int]  # of each part of the state
    arrays: dict[str, Any]
    portable: dict[str, Array]


class Stateful(Described, ABC):
    """An object whose progress is a named tuple of arrays, `_state`."""

    # Raise this when the meaning or layout of the algorithm's state changes. Older checkpoints then go to `_migrate`.
    _REVISION: ClassVar[int] = 1

    _state: Any
    _kernel: Callable[..., int]
    _kernels: Any  # the others, where they are gathered in one object

    @abstractmethod
    def _bind(self) -> None:
        """Sets `_kernel`, compiling it if need be."""

    def _is_compiled(self) -> bool:
        """Whether `_kernel` runs no Python of the user's."""
        return True

    def _tell(self) -> None:
        """Issues the warnings for which `_kernel` returned news."""

    def _revisions(self) -> dict[str, int]:
        return {"algorithm": self._REVISION}

    def _resume(self, stored: Snapshot) -> None:
        if stored.revisions["algorithm"] == self._REVISION:
            restore(self._state, stored.arrays)
        else:
            self._migrate(stored.revisions["algorithm"], stored.arrays, stored.portable)

    def _migrate(self, revision: int, stored: dict[str, Any], portable: dict[str, Array]) -> None:
        """Takes over the state of an earlier revision."""
        self._carry_on(portable)
        warn("the checkpoint is from an earlier form of this algorithm; it carries on from the stored history")

    def _portable(self) -> dict[str, Array]:
        """What a later algorithm needs to carry on. The paper's algorithms never change, and need none."""
        return {}

    def _carry_on(self, portable: dict[str, Array]) -> None:
        """Warm-starts a new object from what an earlier algorithm's `_portable` gave."""
        raise ValueError(f"{type(self).__name__} cannot resume from another revision of its state")

    def __copy__(self) -> Self:
        return copy.deepcopy(self)  # two objects must never step the same arrays

    def __getstate__(self) -> dict[str, Any]:
        kept = {name: value for name, value in vars(self).items() if not name.startswith("_kernel")}
        return kept | {"_state": _copied(self._state)}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes, _state=_copied(attributes["_state"]))  # the pickle's buffers may be read-only
        self._bind()


def built_in(kind: type) -> Any:
    """The package's own class that `kind` is or extends: a user's subclass may take other arguments."""
    return next(each for each in kind.__mro__ if each.__module__.startswith("scream."))


@cache
def _arguments(kind: type) -> tuple[str, ...]:
    return tuple(inspect.signature(kind).parameters)


def options_of(thing: Described) -> dict[str, Any]:
    return thing._options()


def replaced(thing: D, **changes: Any) -> D:
    """A new object, made with some of the arguments changed."""
    return type(thing)(**options_of(thing) | changes)


def same(first: Any, second: Any) -> bool:
    """Whether two arguments of a constructor say the same."""
    if isinstance(first, Described) and type(first) is type(second):
        return all(map(same, options_of(first).values(), options_of(second).values()))
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(same, first, second))
    return first is second or (not callable(first) and np.array_equal(first, second))


def state_of(thing: Stateful) -> Any:
    return thing._state


def kernel_of(thing: Stateful) -> Callable[..., int]:
    return thing._kernel


def kernels_of(thing: Stateful) -> Any:
    return thing._kernels


def runs_compiled(thing: Stateful) -> bool:
    return thing._is_compiled()


def tell_news(thing: Stateful) -> None:
    thing._tell()


def revisions_of(thing: Stateful) -> dict[str, int]:
    return thing._revisions()


def snapshot(thing: Stateful) -> Snapshot:
    return Snapshot(thing._revisions(), dict(leaves(thing._state, "constant", "persistent")), thing._portable())


def resume(thing: Stateful, stored: Snapshot) -> None:
    thing._resume(stored)


def restore(state: Any, stored: Mapping[str, Any], prefix: str = "") -> None:
    """Takes the stored arrays as they are: a gain solved again on another machine could differ in its last bit."""
    constants = dict(leaves(state, "constant"))
    for name, part in leaves(state, "constant", "persistent"):
        found = stored[prefix + name]
        fits = found.shape == part.shape and found.dtype == part.dtype and not np.isnan(found).any()
        if not fits or (name in constants and part.dtype.kind == "i" and not np.array_equal(found, part)):
            raise ValueError(f"{prefix}{name} does not fit the stored options")
        part[...] = found


def _copied(state: Any) -> Any:
    """A writable copy, with its scratch cleared."""

    def copied(part: Any, role: str) -> Any:
        if not isinstance(part, np.ndarray):
            return _copied(part) if isinstance(part, tuple) else part
        twin = np.zeros(part.shape, part.dtype)  # also clears a record's padding
        if role != "scratch":
            twin[...] = part
        return twin

    return type(state)(*map(copied, state, roles(state.__class__).values()))
