"""The five-asset Bermudan max-call by QuantLib's least-squares Monte Carlo of order 3: PATHS --seed SEED."""

import json
import sys

import numpy as np
import QuantLib as ql

paths, seed = map(int, sys.argv[1::2])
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
        requiredSamples=paths,
        seed=1 + seed,
        nCalibrationSamples=paths // 5,
        polynomOrder=3,
    )
)
print(json.dumps({"value": option.NPV()}))
