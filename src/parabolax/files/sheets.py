"""The rows of a text file or a workbook, in each way that it might be read."""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from charset_normalizer import from_bytes
from python_calamine import CalamineError, CalamineWorkbook

from parabolax.errors import InputError
from parabolax.limits import MAX_TABLE_BYTES

_SEPARATORS = ",;\t| "
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")

Rows = Iterator[tuple[int, list[str]]]  # each with its line


class Sheet(NamedTuple):
    separator: str
    rows: Callable[[], Rows]  # it raises csv.Error where the separator does not fit


def sheets(path: Path) -> list[Sheet]:
    """A workbook's sheets, or a text under each separator."""
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_TABLE_BYTES:,} bytes for a table")
    if path.suffix.lower() not in _WORKBOOKS:
        readings = from_bytes(path.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1)
        # Text is not valid UTF-8 by chance, however odd its letters look.
        text = str(max(readings, key=lambda each: each.encoding == "utf_8", default=""))
        return [Sheet(separator, partial(_text_rows, text.encode(), separator)) for separator in _SEPARATORS]
    try:
        with CalamineWorkbook.from_path(path) as book:
            grids = [
                book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
                for name in book.sheet_names
            ]
    except CalamineError as error:
        raise InputError(f"{path} cannot be read as a workbook: {error}") from None
    return [Sheet(",", partial(_workbook_rows, grid)) for grid in grids]


def _text_rows(text: bytes, separator: str) -> Rows:
    lines = io.TextIOWrapper(io.BytesIO(text), "utf-8", newline="")  # a StringIO would take four times the memory
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return ((reader.line_num, row) for row in reader)


def _workbook_rows(grid: Sequence[Sequence[object]]) -> Rows:
    def text(cell: object) -> str:
        return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)

    return enumerate(([*map(text, row)] for row in grid), 1)
