"""Prices and Greeks found without the solver, and seeded trades that have them. The tests use them too."""

from typing import NamedTuple

import numpy as np
from known_surfaces import square_root_call
from scipy import signal, special

import parabolax as px


class Known(NamedTuple):
    value: float
    delta: np.ndarray | None
    gamma: np.ndarray | None
    vega: np.ndarray | None


def one_asset(option: px.Option, spot: float, volatility: float, rate: float, dividend: float) -> np.ndarray:
    """The price and its first two derivatives by the log of the spot, by Gaussian convolution on a grid."""
    if option.exercise != "american":
        dates = [option.maturity] if option.dates is None else option.exercise_dates
        return _convolved(option, np.asarray(dates), spot, volatility, rate, dividend)
    fine, middle, coarse = (
        _convolved(option, option.maturity * np.linspace(0, 1, count + 1) ** 1.5, spot, volatility, rate, dividend)
        for count in (512, 256, 128)
    )
    first, second = (2**0.5, 2) if "digital" in option.payoff else (2, 2**1.5)
    near, far = fine + (fine - middle) / (first - 1), middle + (middle - coarse) / (first - 1)
    return near + (near - far) / (second - 1)


def _convolved(
    option: px.Option, dates: np.ndarray, spot: float, volatility: float, rate: float, dividend: float
) -> np.ndarray:
    drift, count = rate - dividend - volatility**2 / 2, 8192
    step = (8 * volatility * option.maturity**0.5 + abs(drift) * option.maturity) / count
    x = np.log(spot / option.strike) + step * np.arange(-count, count + 1)
    side = 1 if "call" in option.payoff else -1
    digital = np.clip(side * x / step + 0.5, 0, 1)
    value = payoff = digital if "digital" in option.payoff else option.strike * np.maximum(side * np.expm1(x), 0)
    times = np.union1d(0, dates)
    for t, length in zip(times[-2::-1], np.diff(times)[::-1], strict=True):
        spread = volatility * length**0.5
        reach = int((8 * spread + abs(drift) * length) / step) + 2
        weights = np.exp(-(((step * np.arange(reach, -reach - 1, -1) - drift * length) / spread) ** 2) / 2)
        held = signal.fftconvolve(np.pad(value, reach, "edge"), weights / weights.sum(), "valid") * np.exp(
            -rate * length
        )
        # A digital's node at the strike stands for a cell that is exercised in part.
        best = held + digital * np.maximum(1 - held, 0) if "digital" in option.payoff else np.maximum(held, payoff)
        value = best if t in dates else held
    low, middle, high = value[count - 4 : count + 5 : 4]
    return np.array([middle, (high - low) / (8 * step), (high - 2 * middle + low) / (4 * step) ** 2])


def geometric(option: px.Option, model: px.BlackScholes) -> Known:
    """For constant coefficients, and one correlation. A geometric mean of lognormal assets is one such asset."""
    spots, d = model.spots, len(model.spots)
    correlation = np.where(np.eye(d), 1, model.correlation)

    def reduced(volatilities: np.ndarray) -> tuple[float, float]:
        variance = volatilities @ correlation @ volatilities / d**2
        return variance**0.5, np.mean(model.dividend + volatilities**2 / 2) - variance / 2

    def price(volatility: float, dividend: float) -> np.ndarray:
        return one_asset(option, np.exp(np.log(spots).mean()), volatility, model.rate, dividend)

    volatilities = model.volatility * np.ones(d)
    base = np.array(reduced(volatilities))
    value, slope, bend = price(*base)
    nudges = base[0] * 0.01 * np.eye(2)
    partials = np.array([(price(*base + nudge)[0] - price(*base - nudge)[0]) / (0.02 * base[0]) for nudge in nudges])
    vega = np.array([partials @ (reduced(volatilities + nudge) - base) / 1e-7 for nudge in 1e-7 * np.eye(d)])
    return Known(value, slope / d / spots, (bend / d**2 - slope / d) / spots**2, vega)


def lifted_call(model: px.LiftedHeston, strike: float, maturity: float, steps: int = 4000) -> float:
    """At zero rates, from the model's Riccati equations and Lewis's Fourier integral."""
    a, r, n, i = model.hurst + 0.5, model.ratio, model.factors, np.arange(1, model.factors + 1)
    c = (r ** (1 - a) - 1) * r ** ((a - 1) * (1 + n / 2) + (1 - a) * i) / special.gamma(a) / special.gamma(2 - a)
    x = (1 - a) / (2 - a) * (r ** (2 - a) - 1) / (r ** (1 - a) - 1) * r ** (i - 1 - n / 2)
    nodes, weights = np.polynomial.legendre.leggauss(300)
    limit, h = 25 / (model.v0 * maturity) ** 0.5, maturity / steps
    w = limit * ((nodes + 1) / 2) ** 2
    u, psi, exponent = 0.5 + 1j * w, np.zeros((len(w), n), complex), 0
    memory, linear = -np.expm1(-x * h) / x, model.rho * model.xi * u - model.kappa
    for t in maturity - h * (np.arange(steps) + 0.5):
        # Implicit in the sum of the factors, at the middle of the step: a quadratic equation.
        known, k = (psi * (1 + np.exp(-x * h)) / 2) @ c, c @ memory / 2
        b, constant = 1 - k * linear, known + k * (u**2 - u) / 2
        total = 2 * constant / (b + np.sqrt(b**2 - 2 * k * model.xi**2 * constant))
        force = (total - known) / k
        psi = psi * np.exp(-x * h) + force[:, None] * memory
        exponent += h * force * (model.v0 + model.kappa * model.theta * c @ (-np.expm1(-x * t) / x))
    integrand = np.exp(1j * w * np.log(model.spot / strike) + exponent).real / (w**2 + 0.25)
    return model.spot - (model.spot * strike) ** 0.5 / np.pi * (weights * limit * (nodes + 1) / 2) @ integrand


Drawn = tuple[px.Option, px.BlackScholes | px.Heston, Known]


def _on_geometric_mean(random: np.random.Generator, d: int, exercise: str) -> Drawn:
    payoff = str(random.choice(["put", "call", "digital-put", "digital-call"], p=[0.45, 0.25, 0.15, 0.15]))
    maturity, scale = 10 ** random.uniform(-1.3, 0.6), 10 ** random.uniform(-3, 4)
    model = px.BlackScholes(
        spot=scale * random.uniform(0.9, 1.1, d),
        volatility=random.uniform(0.1, 0.6, d),
        rate=random.uniform(-0.01, 0.1),
        dividend=random.uniform(0, 0.08),
        correlation=random.uniform(0, 0.9),
    )
    dates = np.sort(random.uniform(0, maturity, random.integers(1, 25))) if exercise == "bermudan" else None
    moneyness = random.uniform(0.3, 1.2) if "digital" in payoff else random.uniform(-0.8, 1.2)
    strike = np.exp(np.log(model.spots).mean() + (1 if "call" in payoff else -1) * moneyness * 0.25 * maturity**0.5)
    option = px.Option(payoff, on="geometric-mean", strike=strike, maturity=maturity, exercise=exercise, dates=dates)
    return option, model, geometric(option, model)


def european(random: np.random.Generator, d: int) -> Drawn:
    return _on_geometric_mean(random, d, "european")


def bermudan(random: np.random.Generator, d: int) -> Drawn:
    return _on_geometric_mean(random, d, "bermudan")


def american(random: np.random.Generator, d: int) -> Drawn:
    return _on_geometric_mean(random, d, "american")


def heston(random: np.random.Generator, d: int) -> Drawn:
    """A call, often against Feller's condition. With no dividend, the right to exercise early is worth nothing."""
    spot, maturity, (v0, theta) = 10 ** random.uniform(-3, 4), random.uniform(0.3, 3), random.uniform(0.03, 0.15, 2)
    kappa, xi, rho = 10 ** random.uniform(-0.3, 0.8), random.uniform(0.1, 0.9), random.uniform(-0.9, 0.3)
    model = px.Heston(spot=spot, rate=random.uniform(0, 0.08), v0=v0, kappa=kappa, theta=theta, xi=xi, rho=rho)
    strike = spot * np.exp(random.uniform(-0.2, 0.3) * maturity**0.5)
    early = {"exercise": "bermudan", "dates": int(random.integers(2, 6))} if random.uniform() < 0.6 else {}
    states = np.column_stack([spot * np.array([0.998, 1, 1.002]), np.full(3, v0)])
    low, value, high = square_root_call(model, strike, maturity, 0, states)
    delta, gamma = (high - low) / (0.004 * spot), (high - 2 * value + low) / (0.002 * spot) ** 2
    known = Known(value, np.array([delta]), np.array([gamma]), None)
    return px.Option("call", strike=strike, maturity=maturity, **early), model, known


def tail(random: np.random.Generator, d: int) -> Drawn:
    """A call of large variance on one asset, and a digital far out on another, or on the same, worth about as much."""
    spots, spreads = 10 ** random.uniform(-3, 4) * random.uniform(0.9, 1.1, d), random.uniform(0.2, 2.9, d)
    maturity, depth, side = random.uniform(1, 10), random.uniform(3, 8), random.choice([-1, 1])
    model = px.BlackScholes(spot=spots, volatility=spreads, rate=0, correlation=random.uniform(0, 0.9))
    spreads = spreads * maturity**0.5
    level = spots[-1] * np.exp(side * depth * spreads[-1] - spreads[-1] ** 2 / 2)
    pays = spots[0] * random.uniform(-0.05, 1) / special.ndtr(-depth)
    payoff = f"max(S[0] - {spots[0]}, 0) + {pays} * (S[{d - 1}] {'>' if side > 0 else '<'} {level})"
    value = spots[0] * (2 * special.ndtr(spreads[0] / 2) - 1) + pays * special.ndtr(-depth)
    delta = np.zeros(d)
    delta[0] = special.ndtr(spreads[0] / 2)
    delta[-1] += side * pays * np.exp(-(depth**2) / 2) / (2 * np.pi) ** 0.5 / spreads[-1] / spots[-1]
    return px.Option(payoff, maturity=maturity), model, Known(value, delta, None, None)


# Each family, with the numbers of assets that it is drawn with.
FAMILIES = {
    european: (1, 3, 10, 30, 100),
    bermudan: (1, 3, 10, 30, 100),
    american: (1, 1, 3, 10, 30),
    heston: (1,),
    tail: (1, 3, 10, 30),
}
