"""A table of trades, one a row."""

import difflib
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from parabolax.book.cells import Cells
from parabolax.book.market import Market
from parabolax.errors import InputError
from parabolax.files.numerals import as_number
from parabolax.files.table import key
from parabolax.finance import inputs
from parabolax.finance.models import BlackScholes
from parabolax.finance.option import Option

_NEEDED = "id", "underlyings", "payoff", "maturity", "exercise"
_OPTIONAL = "strike", "on", "weights", "dates", "quantity", "rate"
_NUMBERS = "strike", "maturity", "quantity", "rate"
_BOUGHT, _SOLD = ("buy", "bought", "long", "b", "l"), ("sell", "sold", "short", "s")
_ALIASES = {"trade id": "id", "underlying": "underlyings", "style": "exercise", "qty": "quantity", "weight": "weights"}


class Row(NamedTuple):
    id: str
    line: int
    underlyings: list[str]
    quantity: float | None = None
    terms: tuple[Option, BlackScholes] | None = None
    fault: str = ""  # why there are no terms


def read_trades(path: Path, market: Market, rate: float | None) -> list[Row]:
    """`rate` is for the rows that have none."""
    cells = Cells(path, _NEEDED, _NUMBERS, _ALIASES, _OPTIONAL)
    _check_header(cells)
    if rate is not None:
        inputs.curve("rate", inputs.number("rate", rate), inputs.MAX_RATE, by_asset=False)
    elif not cells.table.has("rate"):
        raise InputError(f"{path} has no column rate, and no rate is given for the whole book")
    rows, lines, sales = [], {}, _sales(cells)
    for k, line in enumerate(cells.table.lines):
        row = Row(cells.text(k, "id"), line, _underlyings(cells.text(k, "underlyings"), market))
        try:
            cells.require_whole(k)
            with cells.blaming(k, "id"):
                if not row.id or lines.setdefault(row.id, line) != line:
                    raise InputError(f"{row.id!r:.40} is on line {lines[row.id]} too" if row.id else "it is empty")
            terms = _terms(cells, k, row.underlyings, market, rate)
            quantity = cells.number(k, "quantity") if cells.table.has("quantity") else 1.0
            if k in sales and quantity > 0:
                raise InputError(f"{cells.table.where(k, sales[k])}: a short position needs a negative quantity")
            rows.append(row._replace(quantity=quantity, terms=terms))
        except InputError as error:
            rows.append(row._replace(fault=str(error)))
    return rows


def _check_header(cells: Cells) -> None:
    """Other columns are ignored, so one that was meant for us would change the results in silence."""
    found = cells.table
    absent = [name for name in _OPTIONAL if not found.has(name)]
    for title, written in _other_columns(cells):
        meant = difflib.get_close_matches(re.sub(r"\(.*\)", "", written), absent, n=1, cutoff=0.8)
        if meant and written != "date":
            raise InputError(f"{found.path} has a column {title!r:.40}; name it '{meant[0]}', or something unlike that")
        filled = [cell for cell in found.column(written) if cell.strip()]
        if "quantity" in absent and written and 2 * np.isfinite([*map(as_number, filled)]).sum() > len(filled):
            raise InputError(
                f"{found.path} has numbers under {title!r:.40}, and no column quantity; "
                "name that one 'quantity' if it is the number of units held, or else add one"
            )


def _other_columns(cells: Cells) -> list[tuple[str, str]]:
    """Each title as written, and as compared."""
    titles = zip(cells.table.header, cells.table.keys, strict=True)
    return [(title, written) for title, written in titles if written not in (*_NEEDED, *_OPTIONAL)]


def _sales(cells: Cells) -> dict[int, str]:
    """The rows that a column of buys and sells marks as sold, each with that column."""
    sales = {}
    for _, name in _other_columns(cells):
        words = [*map(key, cells.table.column(name))]
        if {*words} <= {"", *_BOUGHT, *_SOLD}:
            sales |= {k: name for k, word in enumerate(words) if word in _SOLD}
    return sales


def _underlyings(text: str, market: Market) -> list[str]:
    """A name may itself hold a separator, as "Beta Co" and "EUR/USD" do."""

    def parts(name: str, separator: str) -> list[str]:
        found = [part.strip() for part in re.split(separator, name) if part.strip()]
        return (
            found if not market.knows(name) and any(map(market.knows, re.split(r"[;|,+/\s]", name) + found)) else [name]
        )

    names = [text] if text else []
    for separator in r"[;|,+]", r"/", r"\s":
        names = [part for name in names for part in parts(name, separator)]
    return [*map(market.spelling, names)]


def _terms(cells: Cells, k: int, names: list[str], market: Market, rate: float | None) -> tuple[Option, BlackScholes]:
    with cells.blaming(k, "payoff", (*_NEEDED, *_OPTIONAL)):
        dates = cells.numbers(k, "dates")
        option = Option(
            cells.text(k, "payoff"),
            maturity=cells.number(k, "maturity"),
            strike=cells.number(k, "strike") if cells.text(k, "strike") else None,
            on=cells.text(k, "on") or None,
            weights=cells.numbers(k, "weights") or None,
            exercise=cells.text(k, "exercise") or "european",
            dates=(dates[0] if len(dates) == 1 and dates[0].is_integer() else dates) or None,
        )
    with cells.blaming(k, "rate"):
        inputs.curve("rate", rate := cells.number(k, "rate", rate), inputs.MAX_RATE, by_asset=False)
    with cells.blaming(k, "underlyings"):
        if not names or len({*map(key, names)}) < len(names):
            raise InputError("expected the names of one or more different assets")
        model = market.model(names, rate)
    with cells.blaming(k, "payoff", ("on", "weights")):
        option.function(len(names))
    return option, model
