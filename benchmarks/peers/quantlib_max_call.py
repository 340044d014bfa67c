"""The five-asset Bermudan max-call by QuantLib's least-squares Monte Carlo: order 3, 100,000 antithetic paths."""

import numpy as np
import QuantLib as ql

today, days = ql.Settings.instance().evaluationDate, ql.Actual360()
rate, dividend = (ql.YieldTermStructureHandle(ql.FlatForward(today, each, days)) for each in (0.05, 0.1))
volatility = ql.BlackVolTermStructureHandle(ql.BlackConstantVol(today, ql.NullCalendar(), 0.2, days))
asset = ql.BlackScholesMertonProcess(ql.QuoteHandle(ql.SimpleQuote(100)), dividend, rate, volatility)
option = ql.BasketOption(
    ql.MaxBasketPayoff(ql.PlainVanillaPayoff(ql.Option.Call, 100)),
    ql.BermudanExercise([today + 120 * k for k in range(1, 10)]),
)
option.setPricingEngine(
    ql.MCAmericanBasketEngine(
        ql.StochasticProcessArray([asset] * 5, np.eye(5).tolist()),
        "pseudorandom",
        timeSteps=9,
        antitheticVariate=True,
        requiredSamples=100_000,
        seed=1,
        nCalibrationSamples=20_000,
        polynomOrder=3,
    )
)
print(f"{option.NPV():.4f} ± {1.96 * option.errorEstimate():.4f}")
