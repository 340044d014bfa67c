"""Prices, Greeks and surfaces, against QuantLib's integral equation, closed forms and convolutions."""

from dataclasses import replace

import extreme_prices
import known_prices
import numpy as np
import pytest
from extreme_prices import Market, american, black_scholes

import parabolax as px
from parabolax.finance.pricing import price_batch
from parabolax.finance.trade import Trade
from parabolax.methods.request import Request

PUT = Market(spot=100, strike=100, volatility=0.25, rate=0.05, dividend=0, maturity=1)
METHOD = px.FiniteDifference()


def own_error(quote):
    return quote.error - quote.error_parts.get("surface", 0)


@pytest.mark.parametrize("family", extreme_prices.FAMILIES, ids=lambda family: family.__name__)
def test_the_bars_cover_extreme_trades(family):
    misses = []
    for seed in range(12):
        option, model, known = family(np.random.default_rng(seed), 1)
        unit = 1 if "digital" in option.payoff else model.spots[0]
        quote = px.price(option, model, METHOD, rtol=1e-4, atol=1e-8 * unit)
        misses.append(abs(quote.value - known.value) / (own_error(quote) + 2e-6 * known.value + 1e-11 * unit))
    assert sorted(misses)[-2] < 1
    assert max(misses) < 3


def test_a_boundary_that_hardly_moves_is_placed_within_its_cell():
    """Whatever its distance from the nodes, on which all three levels would otherwise put it alike."""
    for strike in np.linspace(100, 104, 5):
        market = PUT._replace(strike=strike, maturity=170, rate=0.08)
        power = 2 * market.rate / market.volatility**2  # of the perpetual put, which is no different by then
        boundary = strike * power / (1 + power)
        quote = px.price(*market.trade("put", "american"), METHOD, atol=1e-3)
        assert abs(quote.value - (strike - boundary) * (100 / boundary) ** -power) < own_error(quote) + 1e-6


@pytest.mark.parametrize("spot", [70, 76, 100])
def test_the_greeks_of_an_american_put_even_beside_its_boundary(spot):
    market = PUT._replace(spot=spot)
    quote = px.price(*market.trade("put", "american"), METHOD, atol=1e-4)
    low, value, high = (american(market._replace(spot=spot + each), "put") for each in (-0.1, 0, 0.1))
    calm, wild = (american(market._replace(volatility=0.25 + each), "put") for each in (-1e-3, 1e-3))
    assert abs(quote.value - value) <= own_error(quote) + 1e-9
    greeks = {"delta": (high - low) / 0.2, "gamma": (high - 2 * value + low) / 0.01, "vega": (wild - calm) / 2e-3}
    for name, exact in greeks.items():
        found, error = getattr(quote, name)[0], getattr(quote, f"{name}_error")[0]
        assert abs(found - exact) <= 1.6 * error + 1e-3 * abs(exact) + 1e-5, name
        assert error <= 0.02 * abs(exact)


def test_the_price_does_not_depend_on_the_greeks():
    terms = PUT._replace(spot=75).trade("put", "american")
    assert px.price(*terms, METHOD).value == px.price(*terms, METHOD, greeks=False).value


def test_a_bermudan_on_two_correlated_assets():
    model = px.BlackScholes(spot=[95, 105], volatility=[0.2, 0.4], rate=0.06, dividend=0.01, correlation=0.6)
    option = px.Option("put", on="geometric-mean", strike=100, maturity=1, exercise="bermudan", dates=[0.2, 0.7])
    quote, known = px.price(option, model, METHOD, atol=2e-3), known_prices.geometric(option, model)
    assert abs(quote.value - known.value) < own_error(quote)
    for name in "delta", "gamma", "vega":
        assert (abs(getattr(quote, name) - getattr(known, name)) < getattr(quote, f"{name}_error")).all(), name


def test_heston_against_fellers_condition():
    model = px.Heston(spot=100, rate=0.02, v0=0.04, kappa=0.5, theta=0.04, xi=1, rho=-0.7)
    quote = px.price(px.Option("call", strike=105, maturity=2), model, METHOD, atol=5e-3)
    assert abs(quote.value - known_prices.square_root_call(model, 105, 2, 0, np.array([[100, 0.04]]))[0]) < quote.error


def test_the_error_covers_the_stored_surface_up_to_maturity(tmp_path):
    px.price(*PUT.trade("put", "american"), METHOD, atol=1e-3).save(tmp_path / "put.npz")
    quote, random = px.load(tmp_path / "put.npz"), np.random.default_rng(0)
    left = 10 ** random.uniform(-5, 0, 40)
    spots = 100 * np.exp(0.25 * left**0.5 * random.uniform(-2.5, 1.5, 40))
    exact = np.array(
        [american(PUT._replace(spot=spot, maturity=t), "put") for spot, t in zip(spots, left, strict=True)]
    )
    assert np.isfinite(exact).sum() > 30
    assert np.nanmax(abs(quote(1 - left, spots) - exact)) < quote.error
    assert quote(0, 100) == pytest.approx(quote.value, abs=1e-12)
    assert quote.exercise(0, [74, 76]).tolist() == [True, False]  # the boundary is at 74.9
    assert not quote.evaluate(0, 1e5).inside


def test_a_point_that_the_mesh_cannot_resolve_is_not_inside():
    quote = px.price(*PUT.trade("digital-call", "european"), METHOD, atol=1e-4)
    left, spots = np.meshgrid(10.0 ** np.arange(-5, 0), [99, 99.99, 100.001, 102])
    found = quote.evaluate(1 - left, spots[..., None])
    misses = abs(found.value - black_scholes(PUT._replace(spot=spots, maturity=left), "digital-call"))
    assert misses[found.inside].max() < quote.error
    assert found.inside[:, 2:].all()


def test_the_error_of_a_late_scenario_is_in_the_money_of_its_time():
    market = PUT._replace(rate=0.15, dividend=0.15, maturity=30)
    quote, spots = px.price(*market.trade("put", "european"), METHOD, atol=1e-4), np.linspace(80, 120, 41)
    exact = black_scholes(market._replace(spot=spots, maturity=0.5), "put")
    assert abs(quote(29.5, spots) - exact).max() < quote.error


def test_the_chances_of_exercise_of_a_bermudan_digital():
    option, model = PUT._replace(strike=110).trade("digital-call", "european")
    dates, chances = px.price(replace(option, exercise="bermudan", dates=2), model, METHOD).exercise_probabilities()
    first = black_scholes(PUT._replace(strike=110, maturity=0.5), "digital-call") * np.exp(0.025)
    assert (dates.tolist(), chances[0]) == ([0.5, 1], pytest.approx(first, abs=0.003))
    assert 0.1 < chances[1] < 0.2


def test_no_trade_of_a_batch_depends_on_its_neighbours():
    def priced(markets):
        trades = [Trade(*each.trade("put", "american")) for each in markets]
        quotes = price_batch(trades, [Request.of(each.problem, atol=2e-3) for each in trades])
        return [(each.value, each.error, *each.delta, *each.gamma, *each.vega) for each in quotes]

    markets = [PUT._replace(strike=strike, dividend=q) for strike in (90, 100, 120) for q in (0, 0.1)]
    markets.insert(2, PUT._replace(volatility=0.01))  # whose drift dominates
    together = priced(markets)
    assert together == [priced([each])[0] for each in markets] == priced(markets[::-1])[::-1]
    assert abs(together[0][0] - american(markets[0], "put")) < together[0][1]


def test_other_numbers_compile_nothing(compilations):
    px.price(*PUT.trade("put", "american"), METHOD)
    compilations.clear()
    px.price(*Market(3, 2.5, 0.9, -0.01, -0.04, 7).trade("put", "american"), METHOD, rtol=1e-5)
    assert compilations == []
