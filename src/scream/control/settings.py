"""A constructor's arguments as attributes, which may be assigned to while running."""

import difflib
from abc import abstractmethod
from typing import Any

from scream._stateful import Stateful, built_in, same
from scream.models import limits

# Assigning to one of these is an error where a class does not take it, since it would silently do nothing.
_COMMON = {"plant", "cost", "K", "base", "lookahead", "budget", "possible_plants", *limits.HARD, *limits.SOFT}
_COMMON |= {"phase_margin", "peak_sensitivity"}


class Settable(Stateful):
    @abstractmethod
    def update(self, **changes: Any) -> None: ...

    def _differing(self, changes: dict[str, Any]) -> dict[str, Any]:
        options = self._options()
        if unknown := changes.keys() - options.keys():
            raise TypeError(f"{type(self).__name__} has no setting {min(unknown)!r}; choose from: {', '.join(options)}")
        return {name: value for name, value in changes.items() if not same(value, options[name])}

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_") and "_state" in vars(self):
            if name in _COMMON or name in self._options():
                return self.update(**{name: value})
            ours = name not in vars(self) and type(self) is built_in(type(self))
            if ours and (near := difflib.get_close_matches(name, self._options(), 1, 0.8)):
                raise AttributeError(f"{type(self).__name__} has no setting {name!r}; did you mean {near[0]!r}?")
        return super().__setattr__(name, value)
