"""`finite-difference` beside QuantLib, once compiled: time against true error, for American options.

python benchmarks/meshes.py [--count 64]
"""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import cyclopts
import numpy as np
import QuantLib as ql
from extreme_prices import Market, american, for_a_year, quantlib_process, quantlib_put
from timing import heading, row

import parabolax as px
from parabolax.finance.pricing import price_batch
from parabolax.finance.trade import Trade
from parabolax.methods.request import Request

Runs = dict[str, Callable[[], Any]]


def compare(title: str, exact: Any, theirs: Runs, ours: Runs, others: Runs | None = None) -> None:
    """QuantLib's time at our error is read from the line through its two nearest runs, in logarithms."""

    def measured(run: Callable[[], Any]) -> tuple[float, float]:
        started = time.perf_counter()
        error = np.sqrt(np.mean((np.array(run()) - exact) ** 2))
        return error, 1e3 * (time.perf_counter() - started) / np.size(exact)

    heading(title, "error", "ms a trade", "times as fast")
    curve = np.array([measured(run) for run in theirs.values()])
    for name, (error, milliseconds) in zip(theirs, curve, strict=True):
        row([f"QuantLib's finite differences, {name}", f"{error:.1e}", f"{milliseconds:.3g}", ""])
    for name, run in (others or {}).items():
        row([name, *(f"{each:{form}}" for each, form in zip(measured(run), (".1e", ".3g"), strict=True)), ""])
    for name, run in ours.items():
        run()
        error, milliseconds = measured(run)
        nearest = np.log(curve[np.argsort(abs(np.log(curve[:, 0] / error)))[:2]])
        ratio = np.exp(np.polyval(np.polyfit(*nearest.T, 1), np.log(error))) / milliseconds
        row([f"Ours, {name}", f"{error:.1e}", f"{milliseconds:.3g}", f"{ratio:.3g}" + "*" * bool(error < curve[-1, 0])])


def one_asset(count: int) -> None:
    random = np.random.default_rng(0)
    spans = (80, 120), (0.15, 0.5), (0.01, 0.08), (0, 0.04), (0.1, 3)
    markets = [Market(100, *(random.uniform(*span) for span in spans)) for _ in range(count)]

    def ours(atol: float) -> list[float]:
        trades = [Trade(*each.trade("put", "american")) for each in markets]
        requests = [replace(Request.of(each.problem, atol=atol), derivative_work=0) for each in trades]
        return [each.value for each in price_batch(trades, requests)]

    def by(engine: Callable, *settings: Any) -> Callable[[], list[float]]:
        return lambda: [quantlib_put(each, lambda process: engine(process, *settings)) for each in markets]

    grids = (100, 100), (400, 1600), (1200, 12800)
    compare(
        "A batch of puts on one asset",
        np.array([american(each, "put") for each in markets]),
        {f"{nodes} by {steps}": by(ql.FdBlackScholesVanillaEngine, steps, nodes) for nodes, steps in grids},
        {f"atol {atol:g}": partial(ours, atol) for atol in (1e-2, 1e-3, 1e-4)},
        {"QuantLib's integral equation": by(ql.QdFpAmericanEngine, ql.QdFpAmericanEngine.accurateScheme())},
    )


def heston() -> None:
    """The put of Ikonen and Toivanen, whose price they give to within 1.5e-5. Time is counted in maturities."""
    model = px.Heston(spot=10, rate=0.1, v0=0.0625, kappa=5, theta=0.16, xi=0.9, rho=0.1)
    plain = quantlib_process(10, 0, 0.1 / 4, 0)
    curves = plain.riskFreeRate(), plain.dividendYield(), plain.stateVariable()
    process = ql.HestonProcess(*curves, 0.0625 / 4, 5 / 4, 0.16 / 4, 0.9 / 4, 0.1)

    def theirs(*grid: int) -> float:
        option = ql.VanillaOption(ql.PlainVanillaPayoff(ql.Option.Put, 10), for_a_year())
        option.setPricingEngine(ql.FdHestonVanillaEngine(ql.HestonModel(process), *grid))
        return option.NPV()

    grids = (50, 100, 25), (200, 200, 50), (800, 400, 50)
    option = px.Option("put", strike=10, maturity=0.25, exercise="american")
    compare("A put under Heston", 0.520038, _by_grid(theirs, grids), _by_tolerance(option, model, (1e-3,)))


def two_assets() -> None:
    """The option to exchange one asset for another, which is a put in units of the second."""
    model = px.BlackScholes(spot=[100, 95], volatility=[0.3, 0.2], dividend=[0.08, 0.02], rate=0.04, correlation=0.4)
    processes = quantlib_process(100, 0.3, 0.04, 0.08), quantlib_process(95, 0.2, 0.04, 0.02)

    def theirs(steps: int, *nodes: int) -> float:
        option = ql.BasketOption(ql.SpreadBasketPayoff(ql.PlainVanillaPayoff(ql.Option.Call, 0)), for_a_year())
        option.setPricingEngine(ql.Fd2dBlackScholesVanillaEngine(*processes, 0.4, *nodes, steps))
        return option.NPV()

    exact = american(Market(100, 95, (0.09 + 0.04 - 2 * 0.4 * 0.06) ** 0.5, 0.02, 0.08, 1), "call")
    option = px.Option("max(S[0] - S[1], 0)", maturity=1, exercise="american")
    grids = (50, 50, 50), (200, 100, 100), (800, 200, 200)
    compare("An exchange of two assets", exact, _by_grid(theirs, grids), _by_tolerance(option, model, (1e-2, 2e-3)))


def _by_grid(price: Callable[..., float], grids: Any) -> Runs:
    return {" by ".join(map(str, [*grid[1:], grid[0]])): partial(price, *grid) for grid in grids}


def _by_tolerance(option: px.Option, model: Any, tolerances: Any) -> Runs:
    return {
        f"atol {atol:g}": lambda atol=atol: px.price(option, model, atol=atol, greeks=False).value
        for atol in tolerances
    }


def benchmark(*, count: int = 64) -> None:
    """Grids are nodes by steps. A star marks a ratio for which QuantLib's time is extrapolated."""
    one_asset(count)
    heston()
    two_assets()


if __name__ == "__main__":
    cyclopts.run(benchmark)
