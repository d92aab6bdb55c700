"""The cells of spreadsheets and Parquet files, which keep the types that they were saved with."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from scream.errors import import_extra
from scream.files import cells
from scream.files.cells import Cells
from scream.files.reading import Column, Reading


def spreadsheet_cells(path: Path, wanted: Sequence[Column], reading: Reading) -> Cells:
    """The cells of the one sheet that has the wanted columns. Those with an error in them arrive empty."""
    calamine = import_extra("python_calamine", "excel", "Reading a spreadsheet")
    try:
        book = calamine.CalamineWorkbook.from_path(str(path))
        if reading.sheet is not None and reading.sheet not in book.sheet_names:
            raise ValueError(f"{path} has no sheet {reading.sheet!r}; it has: {', '.join(book.sheet_names)}")
        titles = book.sheet_names if reading.sheet is None else [reading.sheet]
        sheets = {title: book.get_sheet_by_name(title).to_python(skip_empty_area=False) for title in titles}
    except calamine.CalamineError as error:
        raise ValueError(f"{path} cannot be read as a spreadsheet ({error}); save it again") from None
    tops = {
        title: [list(map(_shown, row)) for row in rows[: cells.top_rows(reading)]] for title, rows in sheets.items()
    }
    layouts = {title: found for title, rows in tops.items() if (found := cells.locate(rows, wanted, reading))}
    if not layouts:
        raise cells.no_header(path, list(tops.values()), wanted, reading)
    if len(layouts) > 1:
        raise ValueError(
            f"{path} has these columns on several sheets ({', '.join(layouts)}); {reading.advice('sheet')} to say which"
        )
    ((title, found),) = layouts.items()
    frame = pd.DataFrame(sheets[title], index=range(1, len(sheets[title]) + 1), dtype=object).iloc[found.first :]
    cells.check_size(path, reading, *frame.shape)
    names = cells.header_names(path, tops[title], found, wanted, reading)
    return Cells(cells.samples(path, frame, names, found, reading))


def parquet_cells(path: Path, reading: Reading) -> Cells:
    """An index with one name is the first column. The levels of any other come last, and are read only by name."""
    parquet = import_extra("pyarrow.parquet", "parquet", "Reading Parquet")
    arrow = import_extra("pyarrow", "parquet", "Reading Parquet")
    try:
        about = parquet.read_metadata(path)
        cells.check_size(path, reading, about.num_rows, about.num_columns)
        frame = pd.read_parquet(path)
    except (arrow.ArrowException, OSError) as error:
        raise ValueError(f"{path} cannot be read as Parquet ({error}); write it again") from None
    if frame.columns.nlevels > 1:
        frame.columns = pd.Index([" ".join(map(str, levels)).strip() for levels in frame.columns])
    extra = 0
    if frame.index.name is not None:
        frame = frame.reset_index(allow_duplicates=True)
    elif not isinstance(frame.index, pd.RangeIndex):
        extra, frame = frame.index.nlevels, frame.reset_index(allow_duplicates=True)
        frame = frame.iloc[:, [*range(extra, frame.shape[1]), *range(extra)]]
    return Cells(frame.set_axis(range(1, len(frame) + 1)), only_by_name=extra)


def _shown(cell: Any) -> str:
    """A cell as the sheet shows it: 101, and not 101.0."""
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)
