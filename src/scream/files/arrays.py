"""Arrays in NumPy, MATLAB and WAV files."""

import struct
import tokenize
import warnings
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.io
from scipy.io import wavfile

from scream._checks import MAX_ENTRIES, MAX_ROWS
from scream._labels import fold
from scream.files.cells import MAX_COLUMNS, Cells, check_file
from scream.files.reading import Column

_UNREADABLE = (
    ValueError,
    EOFError,
    OSError,
    IndexError,
    TypeError,
    RuntimeError,
    SyntaxError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    scipy.io.matlab.MatReadError,
)


def variables(path: Path) -> dict[str, Any]:
    """The arrays of a .mat, .npz or .npy file, by name."""
    check_file(path)
    try:
        if path.suffix.lower() == ".mat":
            entries = sum(np.prod(shape, dtype=float) for _, shape, _ in scipy.io.whosmat(path))
            found = scipy.io.loadmat(path) if entries <= MAX_ENTRIES else {}
        elif path.suffix.lower() == ".npz":
            with zipfile.ZipFile(path) as archive:
                entries = sum(member.file_size for member in archive.infolist()) / 8
                # NumPy stops where an array's header says that it ends, and so may never reach the checksum.
                if entries <= MAX_ENTRIES and (damaged := archive.testzip()):
                    raise zipfile.BadZipFile(f"{damaged} fails its checksum")
            with np.load(path) as stored:
                found = dict(stored) if entries <= MAX_ENTRIES else {}
        else:
            entries, found = 0, {path.stem: np.load(path, mmap_mode="r")}
    except _UNREADABLE as error:
        if isinstance(error, NotImplementedError) and path.suffix.lower() == ".mat":
            raise ValueError(f"{path} is a MATLAB v7.3 file; save it again with save(..., '-v7')") from None
        raise ValueError(f"{path} cannot be read as plain {path.suffix} arrays ({error}); write it again") from None
    if entries > MAX_ENTRIES:
        raise ValueError(f"{path} holds over {MAX_ENTRIES:,} numbers, which is the limit; split it")
    return {
        name: part.toarray() if hasattr(part, "toarray") else part
        for name, part in found.items()
        if not name.startswith("__")
    }


def array_cells(path: Path, wanted: Sequence[Column]) -> Cells:
    """A vector is a column with its variable's name; a matrix `d` gives the columns d[1], d[2] and so on."""
    columns: dict[str, Any] = {}
    for name, part in variables(path).items():
        if part.dtype.names and part.ndim == 1:
            columns |= {field: part[field] for field in part.dtype.names}
        elif part.dtype.kind in "biuf" and part.ndim in (1, 2) and part.size > 1:
            table = part.reshape(-1, 1) if part.size == max(part.shape) else part
            _check_shape(path, table)
            columns |= {name if table.shape[1] == 1 else f"{name}[{i + 1}]": column for i, column in enumerate(table.T)}
    # Other variables of another length, such as the plant's matrices, are no part of the recording.
    asked = {fold(name).partition("[")[0] for each in wanted for name in str(each).split(",")}
    chosen = {len(column) for name, column in columns.items() if fold(name).partition("[")[0] in asked}
    if len(chosen) > 1:
        raise ValueError(
            f"{path}: the chosen variables have different lengths ({sorted(chosen)}); expected one row a step"
        )
    rows = max(chosen or map(len, columns.values()), default=0)
    kept = {name: _native(column) for name, column in columns.items() if len(column) == rows}
    return Cells(pd.DataFrame(kept, index=range(1, rows + 1)))


def _native(column: Any) -> Any:
    """A copy in this machine's byte order, which pandas needs."""
    return np.array(column, column.dtype.newbyteorder("="))


def wav_cells(path: Path) -> Cells:
    """Channels 1, 2 and so on, with full scale at 1."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", wavfile.WavFileWarning)  # about metadata that it skips
            warnings.filterwarnings("error", "Reached EOF")
            rate, samples = wavfile.read(path)
    except (*_UNREADABLE, Warning, UnboundLocalError) as error:
        raise ValueError(f"{path} cannot be read as a WAV file ({error}); export it again as PCM") from None
    table = samples[:, None] if samples.ndim == 1 else samples
    _check_shape(path, table)
    full = 1.0 if table.dtype.kind == "f" else 2.0 ** (8 * table.dtype.itemsize - 1)
    scaled = table / full - (table.dtype.kind == "u")
    frame = pd.DataFrame(scaled, index=range(1, len(table) + 1), columns=[str(i + 1) for i in range(table.shape[1])])
    return Cells(frame, period=1 / rate if rate else None)


def _check_shape(path: Path, table: Any) -> None:
    if len(table) > MAX_ROWS or table.shape[1] > MAX_COLUMNS:
        raise ValueError(
            f"{path} holds an array of shape {table.shape}; the limits are {MAX_ROWS:,} rows and {MAX_COLUMNS:,} "
            "columns. Time runs down the rows: transpose it, or split it"
        )
