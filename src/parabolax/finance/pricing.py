"""The entry point for prices."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from parabolax.api import answer, answer_batch
from parabolax.estimation.sensitivities import Sensitivities
from parabolax.finance.models import Model
from parabolax.finance.option import Option
from parabolax.finance.quote import GREEKS, Quote
from parabolax.finance.trade import Trade
from parabolax.methods.base import Method
from parabolax.methods.request import Progress, Request
from parabolax.solution.solution import Solution


def price(
    option: Option,
    model: Model,
    method: Method | None = None,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    spread: float = 0.0,
    greeks: bool = True,
    seed: int = 0,
    max_seconds: float | None = None,
    verify: bool = False,
    progress: Progress | None = None,
) -> Quote:
    """Price until `error <= max(atol, rtol * |value|)`. The options are those of `solve`.

    `spread` widens the region that is solved: 0.3 covers today's spots moved by up to 30%. Without `greeks`, the price
    is the same and comes sooner.
    """
    trade = Trade(option, model, spread)
    request = replace(Request.of(trade.problem, rtol, atol, seed, max_seconds, progress), derivative_work=float(greeks))
    quote = price_trade(trade, request, method, verify=verify)
    quote.warn_if_short()
    return quote


def price_trade(trade: Trade, request: Request, method: Method | None = None, *, verify: bool = False) -> Quote:
    """With Greeks if the request has work for derivatives."""
    return _quote(trade, request, *answer(_for_price(trade, request), method, verify=verify))


def price_batch(trades: Sequence[Trade], requests: Sequence[Request]) -> list[Quote | None]:
    """Those that are found sooner together, with errors that are for today's prices alone. The others are None."""
    answers = zip(trades, requests, answer_batch([*map(_for_price, trades, requests)]), strict=True)
    return [found and _quote(trade, request, *found) for trade, request, found in answers]


def _for_price(trade: Trade, request: Request) -> Request:
    return replace(request, greeks=request.derivative_work > 0, start_only=True, unit=trade.discount)


def _quote(trade: Trade, request: Request, solution: Solution, found: Sensitivities) -> Quote:
    return Quote(
        **solution.result_fields(),
        **_greeks(trade, found if request.derivative_work > 0 else Sensitivities()),
        trade=trade,
        solution=solution,
    )


def _greeks(trade: Trade, found: Sensitivities) -> dict[str, Any]:
    """A method without second derivatives gives no vega either."""
    vega = trade.model.vega(found) if found.curvature else None
    greeks: dict[str, Any] = dict.fromkeys(GREEKS)
    for name, each in {"delta": found.gradient, "gamma": found.curvature, "vega": vega}.items():
        if each is not None:  # the assets come first in the state
            greeks[name] = each.value[: trade.assets]
            greeks[f"{name}_error"] = None if each.error is None else each.error[: trade.assets]
    return greeks
