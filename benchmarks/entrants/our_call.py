"""The call curve by one of our methods."""

import json

import cyclopts
from curve import RATE, SPOTS, VOLATILITY

import parabolax as px
from parabolax.methods.catalogue import METHODS


def solve(method: str, *, seed: int = 0, atol: float | None = None) -> None:
    option, model = px.Option("call", strike=1, maturity=1), px.BlackScholes(spot=1, volatility=VOLATILITY, rate=RATE)
    quote = px.price(option, model, METHODS[method](), atol=atol, seed=seed)
    print(json.dumps({"value": quote(0, SPOTS).tolist()}))


cyclopts.run(solve)
