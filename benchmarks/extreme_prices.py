"""Seeded trades on one asset, far outside the usual ranges, with prices found without the solver."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import QuantLib as ql
from known_prices import Drawn, Known, one_asset
from scipy import special

import parabolax as px


class Market(NamedTuple):
    spot: float
    strike: float
    volatility: float
    rate: float
    dividend: float
    maturity: float

    @staticmethod
    def draw(random: np.random.Generator, least_volatility: float = 1e-3) -> "Market":
        """Volatilities up to 5, an hour to 170 years, rates and yields of either sign, and spots from 1e-6 to 1e4."""
        volatility = np.exp(random.uniform(np.log(least_volatility), np.log(5))) if random.uniform() < 0.4 else None
        volatility = volatility or random.uniform(0.05, 1)
        maturity, spot = np.exp(random.uniform(np.log(1 / 8760), np.log(170))), 10 ** random.uniform(-6, 4)
        maturity = random.choice([maturity, random.uniform(0.1, 30)])
        strike = spot * np.exp(random.uniform(-1.5, 1.5) * min(volatility * maturity**0.5, 1))
        return Market(spot, strike, volatility, *random.uniform(-0.04, 0.12, 2), maturity)

    def trade(self, payoff: str, exercise: str) -> tuple[px.Option, px.BlackScholes]:
        model = px.BlackScholes(
            spot=self.spot, volatility=f"{100 * self.volatility}%", rate=self.rate, dividend=self.dividend
        )
        return px.Option(payoff, strike=self.strike, maturity=self.maturity, exercise=exercise), model


def black_scholes(market: Market, payoff: str) -> float:
    spot, strike, volatility, rate, dividend, maturity = market
    forward, spread = spot * np.exp((rate - dividend) * maturity), volatility * maturity**0.5 + 1e-300
    side, depth = 1 if "call" in payoff else -1, np.log(forward / strike) / spread - spread / 2
    chance = special.ndtr(side * depth)
    mean = chance if "digital" in payoff else side * (forward * special.ndtr(side * (depth + spread)) - strike * chance)
    return np.exp(-rate * maturity) * mean


def quantlib_process(spot: float, volatility: float, rate: float, dividend: float) -> ql.BlackScholesMertonProcess:
    today, days = ql.Settings.instance().evaluationDate, ql.Actual365Fixed()
    curves = (ql.YieldTermStructureHandle(ql.FlatForward(today, each, days)) for each in (dividend, rate))
    surface = ql.BlackVolTermStructureHandle(ql.BlackConstantVol(today, ql.NullCalendar(), volatility, days))
    return ql.BlackScholesMertonProcess(ql.makeQuoteHandle(spot), *curves, surface)


def for_a_year() -> ql.AmericanExercise:
    today = ql.Settings.instance().evaluationDate
    return ql.AmericanExercise(today, today + 365)


def quantlib_put(market: Market, engine: Callable[[ql.BlackScholesMertonProcess], ql.PricingEngine]) -> float:
    """An American put. Time is counted in maturities, since QuantLib has whole days."""
    spot, strike, volatility, rate, dividend, maturity = market
    option = ql.VanillaOption(ql.PlainVanillaPayoff(ql.Option.Put, 1), for_a_year())
    process = quantlib_process(spot / strike, volatility * maturity**0.5, rate * maturity, dividend * maturity)
    option.setPricingEngine(engine(process))
    return strike * option.NPV()


def american(market: Market, payoff: str) -> float:
    """From the integral equation for the exercise boundary, in QuantLib. It is NaN if two settings disagree."""
    spot, strike, volatility, rate, dividend, maturity = market
    if payoff == "call":  # by the symmetry of McDonald and Schroder
        spot, strike, rate, dividend = strike, spot, dividend, rate
    if volatility == 0:
        t = np.linspace(0, maturity, 200_001)
        return max(np.max(strike * np.exp(-rate * t) - spot * np.exp(-dividend * t)), 0)
    if rate <= 0 and dividend >= rate:  # early exercise is worth nothing
        return black_scholes(market, payoff)
    if rate <= 0:  # two boundaries, which that equation does not cover
        is_tame = 0.02 < volatility * maturity**0.5 < 2 and abs(dividend) * maturity < 0.5
        put = px.Option("put", strike=1, maturity=maturity, exercise="american")
        return strike * one_asset(put, spot / strike, volatility, rate, dividend)[0] if is_tame else np.nan
    put, found = Market(spot, strike, volatility, rate, dividend, maturity), []
    for iterations, nodes in (16, 40), (32, 80):
        scheme = ql.QdFpTanhSinhIterationScheme(iterations, nodes, 1e-10)
        try:
            found.append(quantlib_put(put, lambda process, scheme=scheme: ql.QdFpAmericanEngine(process, scheme)))
        except RuntimeError:
            return np.nan
    return found[1] if np.isclose(*found, rtol=1e-6, atol=0) else np.nan


def extreme_european(random: np.random.Generator, d: int) -> Drawn:
    market, payoff = Market.draw(random), str(random.choice(["call", "put", "digital-call", "digital-put"]))
    market = market._replace(volatility=market.volatility * (random.uniform() > 0.1))
    return *market.trade(payoff, "european"), Known(black_scholes(market, payoff), None, None, None)


def extreme_american(random: np.random.Generator, d: int) -> Drawn:
    """A market is drawn again if there is no independent price for it."""
    market, payoff = Market.draw(random), str(random.choice(["call", "put"]))
    market = market._replace(volatility=market.volatility * (random.uniform() > 0.1))
    if np.isnan(value := american(market, payoff)):
        return extreme_american(random, d)
    return *market.trade(payoff, "american"), Known(value, None, None, None)


def one_touch(random: np.random.Generator, d: int) -> Drawn:
    """An American digital. With a rate above zero it is exercised as soon as it pays."""
    market = Market.draw(random, 1e-2)
    spot, strike, volatility, rate, dividend, maturity = market = market._replace(rate=abs(market.rate))
    way, spread = abs(np.log(strike / spot)), volatility * maturity**0.5
    towards = np.sign(strike - spot) * ((rate - dividend) / volatility**2 - 0.5)
    root = (towards**2 + 2 * rate / volatility**2) ** 0.5
    terms = (way * (towards - side * root) + special.log_ndtr(side * root * spread - way / spread) for side in (1, -1))
    payoff = "digital-call" if strike > spot else "digital-put"
    return *market.trade(payoff, "american"), Known(sum(map(np.exp, terms)), None, None, None)


FAMILIES = {extreme_european: (1,), extreme_american: (1,), one_touch: (1,)}
