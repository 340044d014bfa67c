"""Tables with a header, as people and spreadsheets save them."""

import csv
import math
import re
from array import array
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path

import numpy as np

from parabolax.errors import InputError
from parabolax.files.numerals import Numerals, as_number, usual_marks
from parabolax.files.sheets import Sheet, sheets

_HEADER_WITHIN = 100  # rows
_FORMULA_START = ("=", "+", "-", "@", "\t", "\r")


@dataclass(frozen=True)
class Table:
    path: Path
    separator: str
    header: list[str]  # as written
    keys: list[str]  # as compared
    cells: list[str]  # row after row
    lines: Sequence[int]  # of each row in the file
    overlong: dict[int, str]  # what is wrong with each row that has more cells than the header

    def has(self, name: str) -> bool:
        return key(name) in self.keys

    def place(self, name: str) -> int:
        return self.keys.index(key(name))

    def column(self, name: str) -> list[str]:
        """Empty cells, if there is none of that name."""
        return self.cells[self.place(name) :: len(self.keys)] if self.has(name) else [""] * len(self.lines)

    def where(self, row: int, name: str | None = None) -> str:
        title = self.header[self.place(name)] if name and self.has(name) else name
        return f"{self.path}, line {self.lines[row]}" + (f", column {title}" if title else "")

    def numbers(self, names: Sequence[str]) -> np.ndarray:
        """These columns of every row, as finite numbers."""
        for row, why in self.overlong.items():
            raise InputError(f"{self.where(row)}: {why}")
        columns = [self.column(name) for name in names]
        with suppress(ValueError):  # plain numbers, at NumPy's pace
            if self.separator != ";" and np.isfinite(plain := np.array(columns, dtype=float).T).all():
                return plain
        numerals = Numerals((cell for column in columns for cell in column), usual_marks(self.separator))
        values = np.empty((len(self.lines), len(names)))
        for row, k in product(*map(range, values.shape)):
            try:
                values[row, k] = numerals(columns[k][row])
            except InputError as error:
                raise InputError(f"{self.where(row, names[k])}: {error}") from None
        return values


def read(
    path: Path, names: Sequence[str], aliases: Mapping[str, str] | None = None, optional: Sequence[str] = ()
) -> Table:
    """The table whose header has these names, in any order or letter case, and perhaps others."""
    known = {key(alias): key(name) for alias, name in (aliases or {}).items()}

    def keys_of(row: list[str]) -> list[str]:
        written = [*map(key, row)]
        return [each if known.get(each) in written else known.get(each, each) for each in written]

    sheet, skipped, header = _find_header(path, names, keys_of)
    keys, width = keys_of(header), len(header)
    if twice := [name for name in (*names, *optional) if keys.count(key(name)) > 1]:
        raise InputError(f"{path} has two columns named {twice[0]}")
    cells, lines, overlong = [], array("q"), {}
    try:
        for line, row in islice(sheet.rows(), skipped + 1, None):
            if len(row) != width:
                if "".join(row[width:]).strip():
                    overlong[len(lines)] = f"{len(row)} cells under a header of {width}"
                row = (row + [""] * width)[:width]
            if row[0].strip() or "".join(row).strip() or len(lines) in overlong:
                cells += row
                lines.append(line)
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as a table: {error}") from None
    return Table(path, sheet.separator, [title.strip() for title in header], keys, cells, lines, overlong)


def key(title: str) -> str:
    """What is compared of a header or a label."""
    return re.sub(r"[\s_]", "", title).casefold()


def as_text(cell: str) -> str:
    """A user's cell, written so that a spreadsheet does not run it as a formula."""
    return f"'{cell}" if cell.lstrip(" ").startswith(_FORMULA_START) and math.isnan(as_number(cell)) else cell


def _find_header(path: Path, names: Sequence[str], keys_of: Callable) -> tuple[Sheet, int, list[str]]:
    """The sheet and the row that leave the fewest names missing."""
    missing = list(names)
    for sheet in sheets(path):
        with suppress(csv.Error):  # the wrong separator can make one cell of a long line
            for skipped, (_, row) in enumerate(islice(sheet.rows(), _HEADER_WITHIN)):
                keys = set(keys_of(row))
                missing = min(missing, [name for name in names if key(name) not in keys], key=len)
                if not missing:
                    return sheet, skipped, row
    expected = ", ".join(names) if len(names) < 6 else f"{names[0]}, {names[1]} … {names[-1]}"
    raise InputError(f"{path} has no column {missing[0]}; expected a header row with {expected}")
