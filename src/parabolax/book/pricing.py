"""The entry point for books."""

import hashlib
import time
from collections.abc import Callable, Collection
from contextlib import nullcontext
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from parabolax.book.folder import Outcome, TradeJournal, open_folder
from parabolax.book.market import Market
from parabolax.book.results import Book, Priced
from parabolax.book.trades import Row, Terms, read_trades
from parabolax.core.errors import InputError, SolverError
from parabolax.core.json import to_json
from parabolax.core.workers import Lost, Workers
from parabolax.finance.pricing import price_batch, price_trade
from parabolax.finance.quote import GREEKS, Quote
from parabolax.finance.trade import Trade, as_tables
from parabolax.methods.request import Request, checked_options

_VERSION = version("parabolax")
_GREEK_WORK = 1 / 3  # of what a lone price gives them; their noise averages out in a book's totals
_BATCH = 250  # trades: enough to share the cost of a step, and only seconds of work
_FEWEST_BATCHES = 8  # so that a small book is shared between the workers too
_FORMULAS = 24  # whose compiled code a worker holds at once
_formulas_met: set[Any] = set()


class _Settings(NamedTuple):
    rtol: float | None
    atol: float | None
    seed: int
    max_seconds: float | None


def price_book(
    trades: str | Path,
    market: str | Path,
    correlation: str | Path | None = None,
    *,
    rate: float | str | None = None,
    ignore: str | Collection[str] = (),
    out: str | Path | None = None,
    workers: Workers = None,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
    max_seconds: float | None = None,
    report: Callable[[Priced, int, int], None] | None = None,
) -> Book:
    """Price every row of `trades`. A row that is bad, or that fails, has that status and stops no other.

    A column that is neither read nor a plain label is refused, unless `ignore` lists it.
    With a folder `out`, results are kept as they finish, and only new or changed rows are priced. `workers` is an
    executor, or a number of local processes. The tolerances and `max_seconds` are for each trade.
    `report(priced, done, count)` is called for each bad row and each new result.
    """
    settings = _Settings(rtol, atol, seed, max_seconds)
    checked_options(*settings)
    ignored = [ignore] if isinstance(ignore, str) else ignore
    assets = Market(Path(market), Path(correlation) if correlation else None, ignored)
    rows = read_trades(Path(trades), assets, rate, ignored)
    valid = sorted((k for k, row in enumerate(rows) if row.terms), key=lambda k: _priority(rows[k]))
    places = {_digest(rows[k], settings): k for k in valid}

    inputs = [Path(each) for each in (trades, market, correlation) if each]
    with nullcontext() if out is None else open_folder(Path(out), inputs) as folder:
        journal = folder.journal if folder else TradeJournal(None)
        prices = {k: _entry(rows[k], journal.results[key]) for key, k in places.items() if key in journal.results}
        if folder:
            folder.begin([prices[k] for k in sorted(prices)], rows[0].labels if rows else ())

        def add(k: int, outcome: Outcome | Lost) -> None:
            prices[k] = _entry(rows[k], outcome)
            if folder:
                folder.add(prices[k])
            if report:
                report(prices[k], len(prices), len(rows))

        for k, row in enumerate(rows):
            if row.fault:
                add(k, {"status": "bad", "message": row.fault})
        tasks = {key: (rows[k].id, terms, settings) for key, k in places.items() if (terms := rows[k].terms)}
        sizes = {key: _batch_size(rows[k], settings, len(places)) for key, k in places.items()}
        journal.run_missing(_price, tasks, workers, lambda key, outcome: add(places[key], outcome), sizes.__getitem__)
        book = Book([prices[k] for k in range(len(rows))])
        if folder:
            folder.end(book)
    return book


def _entry(row: Row, outcome: Outcome | Lost) -> Priced:
    if isinstance(outcome, Lost):
        outcome = {"status": "failed", "message": str(outcome)}
    position = {"multiplier": row.multiplier, "currency": row.currency, "labels": row.labels}
    return Priced(row.id, row.line, row.underlyings, row.quantity, **position, **outcome)


def _priority(row: Row) -> tuple:
    """The slowest kinds first, so that no worker is left with one at the end; and like shapes together."""
    assert row.terms is not None
    option = row.terms.option
    return option.exercise, -len(row.underlyings), str(option.payoff), str(option.on), row.line


def _digest(row: Row, settings: _Settings) -> str:
    """Of all that a result depends on."""
    assert row.terms is not None
    described = _VERSION, row.id, as_tables(*row.terms), settings
    return hashlib.sha256(to_json(described).encode()).hexdigest()


def _batch_size(row: Row, settings: _Settings, count: int) -> int:
    """A trade goes alone if it may be slow, has code of its own to compile, or has its own time limit."""
    assert row.terms is not None
    is_quick = len(row.underlyings) == 1 and row.terms.option.strike is not None
    return min(_BATCH, -(-count // _FEWEST_BATCHES)) if is_quick and settings.max_seconds is None else 1


def _price(tasks: list[tuple[str, Terms, _Settings]]) -> list[Outcome]:
    """On a worker."""
    _formulas_met.update(terms.option.payoff for _, terms, _ in tasks if terms.option.strike is None)
    if len(_formulas_met) > _FORMULAS:
        jax.clear_caches()
        _formulas_met.clear()
    try:
        started, trades = time.perf_counter(), [Trade(*terms) for _, terms, _ in tasks]
        quotes = price_batch(trades, [*map(_request, trades, tasks)])
        seconds = (time.perf_counter() - started) / len(tasks)
        quotes = [each and replace(each, seconds=seconds) for each in quotes]
        found = zip(quotes, trades, tasks, strict=True)
        return [_outcome(quote or price_trade(trade, _request(trade, task))) for quote, trade, task in found]
    except (InputError, SolverError) as error:
        if len(tasks) > 1:
            return [outcome for task in tasks for outcome in _price([task])]
        return [{"status": "failed" if isinstance(error, SolverError) else "bad", "message": str(error)}]


def _request(trade: Trade, task: tuple[str, Terms, _Settings]) -> Request:
    name, _, settings = task
    request = Request.of(trade.problem, *settings)
    return replace(request, seed=request.seed / name, derivative_work=_GREEK_WORK)


def _outcome(quote: Quote) -> Outcome:
    status = {"status": "ok"} if quote.converged else {"status": "limit", "message": quote.shortfall()}
    figures = {"price": quote.value} | {name: getattr(quote, name) for name in ("error", "lower", "upper", *GREEKS)}
    figures = {name: np.asarray(each, float).tolist() for name, each in figures.items()}
    return status | figures | {"seconds": float(f"{quote.seconds:.2g}")}
