"""Numbers in text: read as people write them, without guessing, and written as JSON."""

import json
import math
import re
from collections.abc import Iterable
from typing import Any

from parabolax.errors import InputError

_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")  # 1,250 may be a thousand and more, or one and a quarter
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(?P<group>[.,'\s])\d{3}(?:(?P=group)\d{3})*(?:(?!(?P=group))[.,]\d+)?")
_DECIMAL = re.compile(r"[+-]?\d*([.,])\d+(?:[eE][+-]?\d+)?\s*%?")


class Numerals:
    """A table's other numbers show whether a point or a comma is its decimal mark.

    Where none does, the `usual` marks are.
    """

    def __init__(self, cells: Iterable[str], usual: set[str]) -> None:
        shown = (_DECIMAL.fullmatch(text) for text in map(_plain, cells) if not _EITHER.fullmatch(text))
        self.marks = {match[1] for match in shown if match} or usual

    def __call__(self, cell: str) -> float:
        if (either := _EITHER.fullmatch(_plain(cell))) and self.marks != {either[1]}:
            raise InputError(
                f"{cell.strip()!r} is ambiguous: '{either[1]}' may mark decimals or thousands; add a 0 or drop the mark"
            )
        if not math.isfinite(value := as_number(cell)):
            raise InputError(f"{cell.strip()!r:.40} is not a finite number" if cell.strip() else "a number is missing")
        return value


def usual_marks(separator: str) -> set[str]:
    """Semicolons between the cells hint at decimal commas, but do not prove them."""
    return set() if separator == ";" else {"."}


def as_number(cell: str) -> float:
    """NaN for text. A lone mark is taken as the decimal one."""
    text = _plain(cell)
    if (grouped := _GROUPED.fullmatch(text)) and not _EITHER.fullmatch(text):
        text = text.replace(grouped["group"], "")
    text = text.replace(",", ".")
    try:
        return float(text[:-1].strip() + "e-2") if text.endswith("%") else float(text)
    except ValueError:
        return math.nan


def to_json(value: Any) -> str:
    """Arrays, and all that NumPy takes for one, become lists."""
    import numpy as np  # which `parabolax --help` must not wait for

    return json.dumps(value, default=lambda array: np.asarray(array).tolist())


def _plain(cell: str) -> str:
    return cell.strip().replace("\N{MINUS SIGN}", "-")
