"""A table read one cell at a time, so that a bad cell spoils only its row."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from parabolax.errors import InputError
from parabolax.files import table
from parabolax.files.numerals import Numerals, usual_marks


class Located(InputError):
    """Its message says where."""


class Cells:
    def __init__(
        self,
        path: Path,
        needed: Sequence[str],
        numeric: Collection[str],
        aliases: Mapping[str, str],
        optional: Sequence[str] = (),
    ) -> None:
        self.table = table.read(path, needed, aliases, optional)
        columns = (self.table.column(name) for name in numeric)
        self._numerals = Numerals((cell for column in columns for cell in column), usual_marks(self.table.separator))

    def __len__(self) -> int:
        return len(self.table.lines)

    def text(self, row: int, name: str) -> str:
        found = self.table
        return found.cells[row * len(found.keys) + found.place(name)].strip() if found.has(name) else ""

    def number(self, row: int, name: str, default: float | None = None) -> float:
        with self.blaming(row, name):
            return self._numerals(text) if (text := self.text(row, name)) or default is None else default

    def numbers(self, row: int, name: str) -> list[float]:
        """A list. A comma separates only where it cannot be a decimal mark."""
        text = self.text(row, name).strip("[]")
        parts = re.split(r"[\s;|,]+" if "." in text else r",?[\s;|]+", re.sub(r"\s+%", "%", text))
        with self.blaming(row, name):
            return [*map(Numerals(parts, self._numerals.marks), filter(None, parts))]

    def require_whole(self, row: int) -> None:
        if row in self.table.overlong:
            raise Located(f"{self.table.where(row)}: {self.table.overlong[row]}")

    @contextmanager
    def blaming(self, row: int, name: str, others: Collection[str] = ()) -> Iterator[None]:
        """An error is put down to the first of `others` that its message names, or else to this column."""
        try:
            yield
        except Located:
            raise
        except InputError as error:
            named = [word for word in re.findall(r"\w+", str(error)) if word in others]
            raise Located(f"{self.table.where(row, [*named, name][0])}: {error}") from None
