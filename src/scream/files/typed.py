"""The cells of spreadsheets and Parquet files, which keep the types that they were saved with."""

from typing import Any

import pandas as pd

from scream.errors import import_extra
from scream.files import layout
from scream.files.source import Cells, Source


def spreadsheet_cells(source: Source) -> Cells:
    """The cells of the one sheet that has the wanted columns. Those with an error in them arrive empty."""
    calamine, chosen = import_extra("python_calamine", "excel", "Reading a spreadsheet"), source.reading.sheet
    with source.decoding():
        book = calamine.CalamineWorkbook.from_path(str(source.path))
        sheets = {title: book.get_sheet_by_name(title) for title in book.sheet_names if chosen in (None, title)}
    if not sheets:
        raise source.error(f"it has no sheet {chosen!r}; it has: {', '.join(book.sheet_names)}")
    tops = {title: _shown(sheet.to_python(False, layout.top_rows(source))) for title, sheet in sheets.items()}
    (title, found), *others = layout.locate(source, tops).items()
    if others:
        raise source.error(f"these columns may be on several sheets ({', '.join([title, *dict(others)])}); `sheet`")
    source.check_size(sheets[title].height - found.first, width := len(tops[title][0]))
    rows = sheets[title].to_python(skip_empty_area=False)[found.first :]
    header = layout.header_names(source, tops[title], found) or [str(i + 1) for i in range(width)]
    frame = pd.DataFrame(rows, range(found.first + 1, found.first + len(rows) + 1), header, dtype=object)
    end = len(rows) - layout.footer(_shown(rows[1:][-layout.REMARKS :]), found, width)
    source.warn_of(frame.index[end:], "left out, as a footer")
    return Cells(layout.samples(source, frame.iloc[:end], found))


def parquet_cells(source: Source) -> Cells:
    """An index with one name is the first column. The levels of any other come last, and are read only by name."""
    parquet = import_extra("pyarrow.parquet", "parquet", "Reading Parquet")
    with source.decoding():
        about = parquet.read_metadata(source.path)
    source.check_size(about.num_rows, about.num_columns)
    with source.decoding():
        frame = pd.read_parquet(source.path)
    if frame.columns.nlevels > 1:
        frame.columns = pd.Index([" ".join(map(str, levels)).strip() for levels in frame.columns])
    is_counted, is_named = isinstance(frame.index, pd.RangeIndex), frame.index.name is not None
    extra = 0 if is_named or is_counted else frame.index.nlevels
    frame = frame.reset_index(drop=is_counted and not is_named, allow_duplicates=True)
    columns = [column for _, column in frame.set_axis(range(1, len(frame) + 1)).items()]
    return Cells(columns[extra:] + columns[:extra], only_by_name=extra)


def _shown(rows: list[list[Any]]) -> list[layout.Row]:
    """Cells as the sheet shows them: 101, and not 101.0."""
    return [[str(cell).removesuffix(".0" * isinstance(cell, float)) for cell in row] for row in rows]
