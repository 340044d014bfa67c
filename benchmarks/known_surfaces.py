"""Price surfaces from independent methods: closed forms, Fourier integrals and QuantLib's finite differences."""

import numpy as np
from scipy.integrate import solve_ivp
from scipy.special import ndtr

import parabolax as px


def black_scholes_call(spot: np.ndarray, strike: float, volatility: float, rate: float, left: float) -> np.ndarray:
    spread = volatility * np.sqrt(left)
    d = (np.log(spot / strike) + rate * left) / spread + spread / 2
    return spot * ndtr(d) - strike * np.exp(-rate * left) * ndtr(d - spread)


def square_root_call(model: "px.Heston", strike: float, left: float, t: float, states: np.ndarray) -> np.ndarray:
    """By Lewis's integral over the model's Riccati equations. Heston's model is one factor of weight 1 and rate 0."""
    lifted = isinstance(model, px.LiftedHeston)
    process = model.dynamics(1.0, stepped=False).process
    weights, rates = (process.weights, process.rates) if lifted else (np.ones(1), np.zeros(1))
    nodes, masses = np.polynomial.legendre.leggauss(400)
    k, masses = 300 * ((nodes + 1) / 2) ** 2, 300 * masses * (nodes + 1) / 2
    w = 0.5 + 1j * k

    def slopes(s: float, y: np.ndarray) -> np.ndarray:
        psi = y.reshape(-1, len(k))[1:]
        total, elapsed = weights @ psi, t + left - s
        f = (w**2 - w) / 2 + (model.rho * model.xi * w - model.kappa) * total + model.xi**2 / 2 * total**2
        rise = weights @ (-np.expm1(-rates * elapsed) / rates) if lifted else elapsed
        return np.vstack([f * (model.v0 + model.kappa * model.theta * rise), f - rates[:, None] * psi]).ravel()

    start = np.zeros(len(k) * (1 + len(rates)), complex)
    level, *psi = solve_ivp(slopes, (0, left), start, t_eval=[left], rtol=1e-9, atol=1e-11).y.reshape(-1, len(k))
    factors = states[:, 1:] - (0 if lifted else model.v0 + model.kappa * model.theta * t)
    forward = states[:, 0] * np.exp(model.rate * left)
    moments = np.exp(level + weights * factors @ np.array(psi) + 1j * np.outer(np.log(forward / strike), k))
    integral = moments.real @ (masses / (k**2 + 0.25))
    return np.exp(-model.rate * left) * (forward - np.sqrt(forward * strike) * integral / np.pi)


def heston_american_put(
    model: "px.Heston", strike: float, left: float, states: np.ndarray, grid: int = 100
) -> np.ndarray:
    import QuantLib as ql

    today = ql.Settings.instance().evaluationDate
    rate, dividend = (
        ql.YieldTermStructureHandle(ql.FlatForward(today, each, ql.Actual360()))
        for each in (model.rate, model.dividend)
    )

    def price(level: float, variance: float) -> float:
        spot = ql.QuoteHandle(ql.SimpleQuote(level))
        process = ql.HestonProcess(rate, dividend, spot, variance, model.kappa, model.theta, model.xi, model.rho)
        exercise = ql.AmericanExercise(today, today + round(360 * left))
        option = ql.VanillaOption(ql.PlainVanillaPayoff(ql.Option.Put, strike), exercise)
        option.setPricingEngine(ql.FdHestonVanillaEngine(ql.HestonModel(process), 2 * grid, 2 * grid, grid // 2))
        return option.NPV()

    return np.array([price(*state) for state in states.tolist()])
