"""A scenario's nonlinear plant, which a Python file defines. Reading it runs that file."""

import contextlib
import functools
import importlib
import runpy
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from scream.errors import import_extra
from scream.models.nonlinear import NonlinearPlant


def nonlinear_plant(parts: dict[str, Any], folder: Path, *, continuous: bool, **options: Any) -> NonlinearPlant:
    """`parts` are the keys of the section, and `options` go to the constructor."""
    import_extra("casadi", "nonlinear", "a nonlinear plant")
    if not parts.get("file", "").endswith(".py") or "function" not in parts:
        raise ValueError('a nonlinear plant needs file = "NAME.py", and function = the name of a function in it')
    if not (path := folder / parts["file"]).is_file():
        raise ValueError(f"there is no file {path}; check its name and folder")
    with _importable(path.parent):
        return _plant(path, parts, options, continuous=continuous)


@contextlib.contextmanager
def _importable(folder: Path) -> Iterator[None]:
    """As for a script. Its siblings are then forgotten, since they may change, or another folder's have their names."""
    place, known = str(folder.resolve()), set(sys.modules)
    sys.path.insert(0, place)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(place)
        for name in sys.modules.keys() - known:
            if PathFinder.find_spec(name.partition(".")[0], [place]):
                del sys.modules[name]


def _plant(path: Path, parts: dict[str, Any], options: dict[str, Any], *, continuous: bool) -> NonlinearPlant:
    try:
        defined = runpy.run_path(str(path))
    except Exception as error:
        raise ValueError(f"{path} failed as it was run: {type(error).__name__}: {error}") from error
    for key in ("function", "sensors"):
        if key in parts and not callable(defined.get(parts[key])):
            raise ValueError(f"{key} = {parts[key]!r}, but {parts['file']} defines no such function")
    function = defined[parts["function"]]
    function = functools.partial(function, **parts["parameters"]) if parts.get("parameters") else function
    options |= {"sensors": defined.get(parts.get("sensors", "")), "C": parts.get("C")}
    if continuous:
        return NonlinearPlant.from_continuous(function, substeps=parts.get("substeps"), **options)
    if "substeps" in parts:
        raise ValueError('substeps belongs to a plant with time = "continuous"')
    return NonlinearPlant(function, **options)
