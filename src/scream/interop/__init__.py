"""Bridges to other libraries. Each library is imported only when its bridge is used."""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

from scream.interop.systems import to_io_system, to_plant

if TYPE_CHECKING:
    from scream.interop.environment import ScenarioEnv
    from scream.interop.estimators import ScreamClassifier, ScreamRegressor

__all__ = ["ScenarioEnv", "ScreamClassifier", "ScreamRegressor", "to_io_system", "to_plant"]

# These classes derive from the other library's, so their modules cannot load without it.
_HOMES = {
    "ScenarioEnv": ("environment", "gymnasium"),
    "ScreamClassifier": ("estimators", "river"),
    "ScreamRegressor": ("estimators", "river"),
}
for _name, (_, _library) in _HOMES.items():
    if importlib.util.find_spec(_library) is None:
        __all__.remove(_name)  # so that `import *` gives what can be had


def __getattr__(name: str) -> Any:
    from scream.errors import import_extra

    if name not in _HOMES:
        raise AttributeError(f"module 'scream.interop' has no attribute {name!r}")
    module, library = _HOMES[name]
    import_extra(library, library, name)
    return getattr(importlib.import_module(f"scream.interop.{module}"), name)
