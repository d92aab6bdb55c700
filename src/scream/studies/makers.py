"""Makes an algorithm from its name on the command line: a built-in recipe, or the user's `module:name`."""

import inspect
import pkgutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
Recipes = Mapping[str, Callable[..., Any]]


def find(name: str, recipes: Recipes, kind: type) -> Callable[..., Any]:
    if name in recipes:
        return recipes[name]
    noun, here = kind.__name__.lower(), str(Path.cwd())
    if ":" not in name:
        raise ValueError(f"there is no {noun} {name!r}; choose from: {', '.join(recipes)}, or give module:name")
    if ".py:" in name:
        module, _, maker = name.rpartition(".py:")
        raise ValueError(f"{name} names a file; from its folder, give the module, as {Path(module).name}:{maker}")
    sys.path.insert(0, here)
    try:
        found: Callable[..., Any] = pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"cannot find the {noun} {name!r}: {error}") from None
    finally:
        sys.path.remove(here)
    if not callable(found):
        raise ValueError(f"{name} must be a {noun}'s class, or a function that makes one; got {type(found).__name__}")
    return found


def make(
    name: str | Callable[..., Any], recipes: Recipes, kind: type[T], given: dict[str, Any], known: dict[str, Any]
) -> T:
    """Calls the maker with what is `given`, in order, and with those of the `known` facts that it names."""
    maker = find(name, recipes, kind) if isinstance(name, str) else name
    name = name if isinstance(name, str) else getattr(maker, "__name__", "the maker")
    signature = inspect.signature(maker)
    asked = {fact: value for fact, value in known.items() if fact in signature.parameters}
    try:
        signature.bind(*given.values(), **asked)
    except TypeError as error:
        raise ValueError(
            f"{name} is called with ({', '.join(given)}), and with any of {', '.join(known)} that it names; but: "
            f"{error}. Give its other arguments defaults"
        ) from None
    made = maker(*given.values(), **asked)
    if not isinstance(made, kind):
        raise ValueError(f"{name} must return a scream.{kind.__name__}; got {type(made).__name__}")
    return made
