"""Checkpoints: a .npz file of arrays and one JSON header, never a pickle. docs/formats.md has the layout."""

import json
import zipfile
import zlib
from typing import Any

import numpy as np

import scream
from scream._state import leaves
from scream._stateful import Described, Stateful
from scream.errors import warn
from scream.files.atomic import PathLike, replacing

FORMAT, VERSION = "scream-checkpoint", 1
_MAX_BYTES = 8 * 2**30


def save(learner: Stateful, path: PathLike) -> None:
    """Writes a learner or a controller to `path`. If this is interrupted, the old file stays whole.

    Python functions are not stored: a ConvexCost or a CustomDomain is given to `load` again.
    """
    if not isinstance(learner, Stateful):
        raise TypeError(f"save takes a built-in learner or controller, then a path; got {type(learner).__name__}")
    arrays = {f"state/{name}": part for name, part in leaves(learner._state)}
    arrays |= {f"portable/{name}": part for name, part in learner._portable().items()}
    header = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": scream.__version__,
        "revision": learner._REVISION,
        "object": _encode(learner, "options", arrays),
    }
    with replacing(path) as file:
        np.savez(file, allow_pickle=False, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)


def load(path: PathLike, *, cost: Any = None, domain: Any = None) -> Any:
    """The learner or controller saved at `path`, which carries on exactly as it would have.

    Args:
        cost, domain: the ConvexCost or CustomDomain that it was made with, if it had one.
    """
    header, arrays = _read(path)
    given = {name: value for name, value in (("cost", cost), ("domain", domain)) if value is not None}
    try:
        learner = _decode(header["object"], arrays, given)
        if given:
            raise _Refused(f"it holds its own {', '.join(given)}; leave that argument out")
        if header["revision"] == learner._REVISION:
            _restore(learner, arrays)
        elif header["revision"] < learner._REVISION:
            learner._carry_on(_under("portable/", arrays))
            warn(f"{path} is from an earlier form of this algorithm; it carries on from the stored history")
        else:
            raise _Refused(_newer(header))
    except _Refused as error:
        raise ValueError(f"cannot load {path}: {error}") from None
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise ValueError(f"{path} is a damaged checkpoint ({error!r}); restore an earlier copy") from None
    return learner


class _Refused(Exception):
    """The file is sound, but cannot be loaded as asked."""


def _read(path: PathLike) -> tuple[dict[str, Any], dict[str, Any]]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MAX_BYTES:
                raise ValueError
        with np.load(path, allow_pickle=False) as stored:
            arrays = dict(stored) if "header" in stored else {}
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError):
        raise ValueError(
            f"{path} is truncated, damaged or not a checkpoint; expected a file from scream.save"
        ) from None
    try:
        header = json.loads(arrays["header"].tobytes())
        ours, newer = header["format"] == FORMAT, header["version"] > VERSION
    except (KeyError, TypeError, ValueError):
        ours = False
    if not ours:
        raise ValueError(f"{path} is not a checkpoint; expected a file from scream.save")
    if newer:
        raise ValueError(f"cannot load {path}: {_newer(header)}")
    return header, arrays


def _newer(header: dict[str, Any]) -> str:
    return f"a newer scream-control ({header.get('written_by')}) wrote it, and this is {scream.__version__}. Upgrade"


def _encode(value: Any, key: str, arrays: dict[str, Any]) -> Any:
    if isinstance(value, np.ndarray):
        arrays[key] = value
        return {"array": key}
    if not isinstance(value, Described):
        return value
    name, options = type(value).__name__, value._options()
    if any(map(callable, options.values())):
        return {"supplied": name}
    if getattr(scream, name, None) is not type(value):
        raise TypeError(f"save cannot store your own class {name}; use pickle for that")
    return {"class": name, "options": {part: _encode(each, f"{key}/{part}", arrays) for part, each in options.items()}}


def _decode(value: Any, arrays: dict[str, Any], given: dict[str, Any], name: str = "") -> Any:
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return arrays[value["array"]]
    if "supplied" in value:
        if name not in given:
            raise _Refused(f"its {value['supplied']} holds functions, which are not stored; pass {name}=... to load")
        return given.pop(name)
    kind = getattr(scream, value["class"], None)
    if not (isinstance(kind, type) and issubclass(kind, Described)):
        raise _Refused(f"it holds a {value['class']}, which this version does not have. Upgrade")
    return kind(**{part: _decode(each, arrays, given, part) for part, each in value["options"].items()})


def _restore(learner: Stateful, arrays: dict[str, Any]) -> None:
    """Takes the stored arrays as they are: a gain solved again on another machine could differ in its last bit."""
    stored = _under("state/", arrays)
    for name, part in leaves(learner._state):
        found = stored[name]
        if found.shape != part.shape or found.dtype != part.dtype or np.isnan(found).any():
            raise ValueError(f"{name} does not fit the stored options")
        part[...] = found


def _under(prefix: str, arrays: dict[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(prefix): part for name, part in arrays.items() if name.startswith(prefix)}
