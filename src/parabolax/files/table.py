"""Tables of text, as people and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from charset_normalizer import from_path

from parabolax.errors import InputError
from parabolax.limits import MAX_TABLE_BYTES

_SEPARATORS = ",;\t| "
_HEADER_WITHIN = 100  # rows
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # 1,250 may be a thousand and more, or one and a quarter
_FORMULA_START = ("=", "+", "-", "@", "\t", "\r")


@dataclass(frozen=True)
class Table:
    path: Path
    separator: str
    header: list[str]
    rows: list[list[str]]
    lines: list[int]  # of each row in the file
    fractions: bool = False  # no number is above 1, so a mark cannot group thousands

    def has(self, name: str) -> bool:
        return _key(name) in map(_key, self.header)

    def column(self, name: str) -> int:
        return [_key(title) for title in self.header].index(_key(name))

    def numbers(self, names: Sequence[str]) -> np.ndarray:
        """These columns as finite numbers."""
        return self.numbers_at([self.column(name) for name in names])

    def numbers_at(self, places: Sequence[int]) -> np.ndarray:
        names = [self.header[place] for place in places]
        cells = [row[place] for row in self.rows for place in places]

        def refuse(k: int, why: str) -> InputError:
            line, name = self.lines[k // len(names)], names[k % len(names)]
            return InputError(f"{self.path}, line {line}, column {name}: {cells[k].strip()!r:.40} {why}")

        # A comma is suspect anywhere. A point is suspect where semicolons hint at a decimal comma.
        marks = {mark for mark in ",." if any(mark in cell for cell in cells)}
        if len(marks) == 2:
            first = next(k for k, cell in enumerate(cells) if "," in cell)
            raise refuse(first, "has a comma, and the table also has decimal points; use one mark and no digit groups")
        for mark in marks & {",", "." if self.separator == ";" else ","}:
            marked = [k for k, cell in enumerate(cells) if mark in cell]
            if not self.fractions and all(_GROUPED.fullmatch(cells[k].strip()) for k in marked):
                raise refuse(
                    marked[0], f"is ambiguous: '{mark}' may mark decimals or thousands; add a 0 or drop the mark"
                )
        try:
            values = np.array(cells, dtype=float)
        except ValueError:
            values = np.array([_number(cell) for cell in cells])
        if not np.isfinite(values).all():
            raise refuse(int(np.argmin(np.isfinite(values))), "is not a finite number")
        return values.reshape(-1, len(names))


def read(path: Path, names: Sequence[str]) -> Table:
    """The table whose header has these names, in any order or letter case, and perhaps others."""
    text = _text(path)
    try:
        separator, skipped = _find_header(path, text, names)
        reader = _reader(text, separator)
        header = [title.strip() for title in next(islice(reader, skipped, None))]
        rows, lines = [], []
        for row in reader:
            if "".join(row[len(header) :]).strip():
                raise InputError(f"{path}, line {reader.line_num}: {len(row)} cells under a header of {len(header)}")
            if "".join(row).strip():
                rows.append(row if len(row) == len(header) else (row + [""] * len(header))[: len(header)])
                lines.append(reader.line_num)
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as a table: {error}") from None
    keys = [_key(title) for title in header]
    if twice := [name for name in names if keys.count(_key(name)) > 1]:
        raise InputError(f"{path} has two columns named {twice[0]}")
    return Table(path, separator, header, rows, lines)


def read_matrix(path: Path) -> np.ndarray:
    """A symmetric matrix with ones on its diagonal, or its lower triangle, with or without labels."""
    text = _text(path)
    for separator in _SEPARATORS:
        with suppress(csv.Error):
            reader = _reader(text, separator)
            lines = {line: row for line, row in enumerate(reader, 1) if "".join(row).strip()}
            if (matrix := _matrix(path, separator, lines)) is not None:
                return matrix
    raise InputError(f"{path} does not hold a square table of correlations with 1 on its diagonal")


def _matrix(path: Path, separator: str, lines: dict[int, list[str]]) -> np.ndarray | None:
    """The last row shows the size, and whether a column of labels comes first."""
    last = [cell for cell in next(reversed(lines.values()), []) if cell.strip()]
    for skipped in (0, 1):
        size = len(last) - skipped
        rows = [(row[skipped:] + [""] * size)[:size] for row in list(lines.values())[-size:]]
        if size < 1 or len(rows) < size or any(_number(row[k]) != 1 for k, row in enumerate(rows)):
            continue
        rows = [[cell if cell.strip() else rows[j][i] for j, cell in enumerate(row)] for i, row in enumerate(rows)]
        labels = [_key(row[0]) for row in lines.values()][-size:]
        above = [_key(cell) for cell in ([[], *lines.values()])[-size - 1] if cell.strip()][-size:]
        if skipped and sorted(above) == sorted(labels) and above != labels:
            raise InputError(f"{path} lists its rows and its columns in different orders")
        header = [str(k + 1 + skipped) for k in range(size)]
        return Table(path, separator, header, rows, list(lines)[-size:], fractions=True).numbers_at(range(size))
    return None


def as_text(cell: str) -> str:
    """A user's cell, written so that a spreadsheet does not run it as a formula."""
    return f"'{cell}" if cell.lstrip(" ").startswith(_FORMULA_START) and np.isnan(_number(cell)) else cell


def _text(path: Path) -> str:
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_TABLE_BYTES:,} bytes for a table")
    return str(from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best() or "")


def _find_header(path: Path, text: str, names: Sequence[str]) -> tuple[str, int]:
    """The separator and row that leave the fewest names missing."""
    missing = list(names)
    for separator in _SEPARATORS:
        with suppress(csv.Error):  # the wrong separator can make one cell of a long line
            for skipped, row in enumerate(islice(_reader(text, separator), _HEADER_WITHIN)):
                keys = set(map(_key, row))
                missing = min(missing, [name for name in names if _key(name) not in keys], key=len)
                if not missing:
                    return separator, skipped
    expected = ", ".join(names) if len(names) < 6 else f"{names[0]}, {names[1]} … {names[-1]}"
    raise InputError(f"{path} has no column {missing[0]}; expected a header row with {expected}")


def _reader(text: str, separator: str) -> Any:
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)


def _key(title: str) -> str:
    return re.sub(r"[\s_]", "", title).casefold()


def _number(cell: str) -> float:
    text = cell.strip().replace(",", ".").replace("\N{MINUS SIGN}", "-")
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        return np.nan
