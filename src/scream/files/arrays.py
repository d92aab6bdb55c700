"""Arrays in NumPy, MATLAB and WAV files."""

import math
import struct
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.io
from scipy.io import wavfile

from scream._checks import MAX_ENTRIES
from scream.errors import import_extra
from scream.files import names
from scream.files.source import Cells, Series, Source

_DEEPEST = 8  # structs within structs
_SECONDS = {"nan": 1e-9, "mic": 1e-6, "mil": 1e-3, "ms": 1e-3, "min": 60, "hou": 3600, "h": 3600, "day": 86400}
_OBJECTS = "__function_workspace__"  # where SciPy leaves what it cannot decode


def variables(path: Path, *, objects: bool = False) -> dict[str, Any]:
    """The variables of a .mat, .npz or .npy file, by name. SciPy reads neither MATLAB's `objects` nor version 7.3."""
    Source(path).check_size()
    with Source(path).decoding():
        if path.suffix.lower() == ".npy":
            return {path.stem: np.load(path, mmap_mode="r")}
        version = scipy.io.matlab.matfile_version(path)[0] if path.suffix.lower() == ".mat" else None
        if sum(_unpacked_sizes(path, version)) > 8 * MAX_ENTRIES:
            raise ValueError(f"it holds over {MAX_ENTRIES:,} numbers, which is the limit")
        if version is None:
            with zipfile.ZipFile(path) as archive, np.load(path) as stored:
                # NumPy stops where an array's header says that it ends, and so may never reach the checksum.
                if damaged := archive.testzip():
                    raise ValueError(f"{damaged} fails its checksum")
                return dict(stored)
        found = _matlab("matio").load_from_mat(path) if objects or version == 2 else scipy.io.loadmat(path)
    small = {name: part for name, part in found.items() if math.prod(getattr(part, "shape", ())) <= MAX_ENTRIES}
    return {name: part.toarray() if hasattr(part, "toarray") else part for name, part in small.items()}


def array_cells(source: Source, *, objects: bool = False) -> Cells:
    stored = variables(source.path, objects=objects)
    with source.decoding():
        found = [each for name, part in stored.items() if name[:2] != "__" for each in _columns(name, part, _DEEPEST)]
    present = [name for name, _, _ in found]
    places = [names.find(name, present) for name in names.parts(source.wanted, present) if not str(name).isdecimal()]
    if _OBJECTS in stored and not objects and not (found and all(places)):
        return array_cells(source, objects=True)
    # Variables of another length, such as the plant's matrices, are no part of the recording.
    lengths = [len(column) for _, column, _ in found]
    chosen = [at for each in places for at in each or range(len(found))] or [int(np.argmax([*lengths, 0]))][
        : len(found)
    ]
    kept, periods = {lengths[at] for at in chosen}, {found[at][2] for at in chosen}
    source.check_size(max(kept, default=0), sum(length in kept for length in lengths))
    columns = [_series(name, column) for name, column, _ in found if len(column) in kept]
    return Cells(columns, period=periods.pop() if len(periods) == 1 else None)


def wav_cells(source: Source) -> Cells:
    """Channels 1, 2 and so on, with full scale at 1."""
    with source.decoding():
        warnings.filterwarnings("error", "Reached EOF")
        rate, samples = wavfile.read(source.path)
    table = samples[:, None] if samples.ndim == 1 else samples
    source.check_size(*table.shape)
    full = 1.0 if table.dtype.kind == "f" else 2.0 ** (8 * table.dtype.itemsize - 1)
    columns = [_series(str(i + 1), column / full - (table.dtype.kind == "u")) for i, column in enumerate(table.T)]
    return Cells(columns, period=1 / rate if rate else None)


def _matlab(module: str) -> Any:
    return import_extra(module, "matlab", "Reading MATLAB's objects, or its version 7.3,")


def _unpacked_sizes(path: Path, version: int | None) -> list[int]:
    """In bytes, from the headers alone. SciPy's whosmat sees into no struct, and fails on an object."""
    sizes: list[int] = []
    if version is None:
        with zipfile.ZipFile(path) as archive:
            return [member.file_size for member in archive.infolist()]
    if version == 2:
        with _matlab("h5py").File(path) as file:
            file.visititems(lambda _, part: sizes.append(getattr(part, "nbytes", 0)))
    with path.open("rb") as file:
        tag = "<II" if file.read(128).endswith(b"IM") else ">II"
        while version == 1 and len(head := file.read(1024)) >= 8:
            kind, size = struct.unpack_from(tag, head)
            is_packed = kind == 15
            sizes.append(struct.unpack(tag, zlib.decompressobj().decompress(head[8:], 8))[1] if is_packed else size)
            file.seek(8 + size - len(head), 1)
    return sizes


def _columns(name: str, part: Any, depth: int) -> Iterator[tuple[str, Any, float | None]]:
    """Each column within a variable: d[2] of a matrix or a cell, and s.d of a struct. With it, any stated period."""
    if isinstance(part, pd.DataFrame):
        frame = part.reset_index(drop=isinstance(part.index, pd.RangeIndex))
        yield from ((f"{name}.{field}", column.to_numpy(), None) for field, column in frame.items())
    elif isinstance(fields := getattr(part, "properties", None), dict) and depth:
        yield from (each for key in fields for each in _columns(f"{name}.{key.rstrip('_')}", fields[key], depth - 1))
    elif not (isinstance(part, np.ndarray) and part.size and depth):
        return
    elif getattr(part, "classname", None) == "iddata" and "OutputData" in (part.dtype.names or ()):
        yield from _experiments(name, part.flat[0])
    elif part.dtype.names and not part.dtype.hasobject:  # NumPy's records
        yield from ((field, part[field].ravel(), None) for field in part.dtype.names if part[field].size == part.size)
    elif part.dtype.hasobject and name != "None":
        for i, entry in enumerate(part.flat):
            own = name if part.size == 1 else f"{name}[{i + 1}]"
            inner = {f"{own}.{key}": entry[key] for key in part.dtype.names} if part.dtype.names else {own: entry}
            yield from (each for key, value in inner.items() for each in _columns(key, value, depth - 1))
    elif part.dtype.kind in "biufmM" and part.size > 1 and (part.ndim < 3 or part.shape[-1] == max(part.shape)):
        table = part.reshape(-1, part.shape[-1], order="F")  # Simulink puts time last
        rows, columns = table.shape
        is_along = part.ndim != 2 or columns >= 10 * rows or (columns > rows and (table[0, 1:] > table[0, :-1]).all())
        table = table if is_along or rows == 1 else table.T
        yield from ((name if len(table) == 1 else f"{name}[{i + 1}]", column, None) for i, column in enumerate(table))


def _experiments(name: str, data: Any) -> Iterator[tuple[str, Any, float | None]]:
    """The channels of the System Identification Toolbox's iddata, under their own names."""
    unit = _SECONDS.get("".join(np.ravel(data["TimeUnit"]))[:3].lower(), 1)
    for i in range(data["OutputData"].size):
        own, step = name if data["OutputData"].size == 1 else f"{name}[{i + 1}]", data["Ts"].flat[i]
        period = unit * float(step.item()) if step.size else None
        for side in ("Input", "Output"):
            labelled = zip(data[f"{side}Name"].flat, data[f"{side}Data"].flat[i].T, strict=False)
            yield from (
                (f"{own}.{label.item()}", column, period) for label, column in labelled if column.dtype != complex
            )
        yield from _columns(f"{own}.SamplingInstants", data["SamplingInstants"].flat[i], 1)


def _series(name: str, column: Any) -> Series:
    """A copy in this machine's byte order, which pandas needs."""
    return pd.Series(np.array(column, column.dtype.newbyteorder("=")), range(1, len(column) + 1), name=name)
