"""The option that a row of trades describes."""

import re
from dataclasses import replace

from parabolax.book.cells import Cells
from parabolax.core.errors import InputError
from parabolax.finance import inputs
from parabolax.finance.option import EXERCISES, Option

_PAYOFFS = {"c": "call", "p": "put"}


def read_option(cells: Cells, k: int, assets: int) -> Option:
    """Built one term at a time, so that each fault is put down to its column."""
    with cells.blaming(k, "maturity"):
        option = Option("S[0]", maturity=cells.number(k, "maturity"))
    with cells.blaming(k, "exercise"):
        text = cells.text(k, "exercise")
        exercise = next((each for each in EXERCISES if each.startswith(text.lower())), text)
        exercise = inputs.choice("exercise", exercise, EXERCISES)
    with cells.blaming(k, "dates"):
        option = replace(option, exercise=exercise, dates=_dates(cells, k, option.maturity))
    with cells.blaming(k, "payoff"):
        if not (payoff := cells.text(k, "payoff")):
            raise InputError("it is empty")
        strike = cells.number(k, "strike") if cells.text(k, "strike") else None
        option = replace(option, payoff=_PAYOFFS.get(payoff.lower(), payoff), strike=strike)
        if strike is None:
            option.function(assets)
    for name, term in ("on", cells.text(k, "on")), ("weights", cells.numbers(k, "weights", percentage=True)):
        with cells.blaming(k, name):
            option = replace(option, **{name: term}) if term else option
            if term or assets > 1:
                option.function(assets)
    return option


def _dates(cells: Cells, k: int, maturity: float) -> float | list[float] | None:
    """One whole number is a count."""
    text = cells.text(k, "dates")
    if pair := re.fullmatch(r"\[?(\d+),(\d+)\]?", text):
        one, two = ".".join(pair.groups()), " ".join(pair.groups())
        raise InputError(f"{text!r:.40} is ambiguous: write {two!r:.40} for two dates, or {one!r:.40} for one")
    dates = cells.numbers(k, "dates")
    if len(dates) != 1 or not dates[0].is_integer() or text.startswith("["):
        return dates or None
    if not text.isdigit() and 0 < dates[0] < maturity:
        raise InputError(f"{text!r:.40} is ambiguous: write {dates[0]:g} for a count, or [{dates[0]:g}] for a time")
    return dates[0]
