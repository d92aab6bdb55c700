"""Checkpoints: a .npz file of arrays and one JSON header, never a pickle. docs/formats.md has the layout."""

import io
import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

import scream
from scream._stateful import Described, Snapshot, Stateful, options_of, resume, revisions_of, snapshot
from scream.files.atomic import PathLike, replacing

FORMAT, VERSION = "scream-checkpoint", 3
_MAX_BYTES = 8 * 2**30


def save(learner: Stateful, path: PathLike) -> None:
    """Writes a learner or a controller to `path`. If this is interrupted, the old file stays whole.

    Python functions are not stored: a ConvexCost, a CustomDomain or a forecaster is given to `load` again.
    """
    if not isinstance(learner, Stateful):
        raise TypeError(f"save takes a built-in learner or controller, then a path; got {type(learner).__name__}")
    stored = snapshot(learner)
    arrays = {f"state/{name}": part for name, part in stored.arrays.items()}
    arrays |= {f"portable/{name}": part for name, part in stored.portable.items()}
    header = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": scream.__version__,
        "revisions": stored.revisions,
        "object": _encode(learner, "options", arrays),
    }
    with replacing(path) as file:
        np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)


def load(path: PathLike, *, cost: Any = None, domain: Any = None, mirror: Any = None, forecaster: Any = None) -> Any:
    """The learner or controller saved at `path`, which carries on exactly as it would have.

    Args:
        cost, domain, mirror, forecaster: the ConvexCost, CustomDomain, CustomMirror or function that it was made
            with, if it had one.
    """
    header, arrays = _read(path)
    supplied = {"cost": cost, "domain": domain, "mirror": mirror, "forecaster": forecaster}
    given = {name: value for name, value in supplied.items() if value is not None}
    try:
        if header["version"] == 1:
            _from_version_1(header)
        learner = _decode(header["object"], arrays, given)
        if given:
            raise _Refused(f"it holds its own {', '.join(given)}; leave that argument out")
        if any(header["revisions"][part] > revision for part, revision in revisions_of(learner).items()):
            raise _Refused(_newer(header))
        resume(learner, Snapshot(header["revisions"], _under("state/", arrays), _under("portable/", arrays)))
    except _Refused as error:
        raise ValueError(f"cannot load {path}: {error}") from None
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise ValueError(f"{path} is a damaged checkpoint ({error!r}); restore an earlier copy") from None
    return learner


class _Refused(Exception):
    """The file is sound, but cannot be loaded as asked."""


def _from_version_1(header: dict[str, Any]) -> None:
    """It had one revision for the whole state, and its default covariance of the disturbance was the identity."""
    header["revisions"] = {"algorithm": header["revision"], "loop": 1}
    plant = header["object"]["options"].get("plant", {}).get("options", {})
    if plant.get("C") is not None and plant["disturbance_covariance"] is None:
        plant["disturbance_covariance"] = 1.0


def _read(path: PathLike) -> tuple[dict[str, Any], dict[str, Any]]:
    content = io.BytesIO(Path(path).read_bytes()) if Path(path).stat().st_size <= _MAX_BYTES else io.BytesIO()
    try:
        with zipfile.ZipFile(content) as archive:
            # NumPy stops reading where an array's own header says, so it would miss a checksum that fails.
            if sum(member.file_size for member in archive.infolist()) > _MAX_BYTES or archive.testzip():
                raise ValueError
        content.seek(0)
        with np.load(content, allow_pickle=False) as stored:
            arrays = dict(stored) if "header" in stored else {}
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OSError, OverflowError):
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
    if isinstance(value, list | tuple):
        return [_encode(each, f"{key}/{i}", arrays) for i, each in enumerate(value)]
    if not isinstance(value, Described):
        return {"supplied": "function"} if callable(value) else value
    name = type(value).__name__
    if not isinstance(value, Stateful) and any(map(callable, options_of(value).values())):
        return {"supplied": name}
    if getattr(scream, name, None) is not type(value):
        raise TypeError(f"save cannot store your own class {name}; use pickle for that")
    options = options_of(value)
    return {"class": name, "options": {part: _encode(each, f"{key}/{part}", arrays) for part, each in options.items()}}


def _decode(value: Any, arrays: dict[str, Any], given: dict[str, Any], name: str = "") -> Any:
    if isinstance(value, list):
        return [_decode(each, arrays, given) for each in value]
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return arrays[value["array"]]
    if "supplied" in value:
        if name not in given:
            raise _Refused(f"its {name} is or holds a function, and those are not stored; pass {name}=... to load")
        return given.pop(name)
    kind = getattr(scream, value["class"], None)
    if not (isinstance(kind, type) and issubclass(kind, Described)):
        raise _Refused(f"it holds a {value['class']}, which this version does not have. Upgrade")
    return kind(**{part: _decode(each, arrays, given, part) for part, each in value["options"].items()})


def _under(prefix: str, arrays: dict[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(prefix): part for name, part in arrays.items() if name.startswith(prefix)}
