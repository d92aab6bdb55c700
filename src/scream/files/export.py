"""Tables for spreadsheets."""

import pandas as pd

from scream.files.atomic import PathLike, replacing


def write_csv(path: PathLike, frame: pd.DataFrame) -> None:
    """Writes `frame` without its index. Text that a spreadsheet would run as a formula is quoted with '."""
    safe = frame.copy(deep=False)
    for i, dtype in enumerate(frame.dtypes):
        if dtype.kind not in "biuf":
            safe.isetitem(i, frame.iloc[:, i].map(_as_text).to_numpy())
    with replacing(path) as file:
        safe.to_csv(file, index=False, header=[str(_as_text(name)) for name in frame.columns], encoding="utf-8")


def _as_text(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
