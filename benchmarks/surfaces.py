"""Worst and at-the-money errors of price surfaces, as shares of the strike, and the time of a whole process.

python benchmarks/surfaces.py [--methods flow tdgf dgm] [--models heston ...] [--extrapolate]
"""

import json
import tempfile
from itertools import product
from pathlib import Path

import cyclopts
import numpy as np
from known_surfaces import black_scholes_call, square_root_call
from timing import PARABOLAX, heading, measure, row

import parabolax as px

HESTON = {"type": "heston", "rate": 0.05, "v0": 0.04, "kappa": 2.0, "theta": 0.04, "xi": 0.3, "rho": -0.7}
LIFTED = {"type": "lifted-heston", "rate": 0.0, "v0": 0.02, "kappa": 0.3, "theta": 0.02, "xi": 0.3, "rho": -0.7}
# With the tolerance of `flow`.
MODELS = {
    "black-scholes": ({"type": "black-scholes", "rate": 0.05, "volatility": 0.25}, 2e-5),
    "heston": (HESTON, 1e-4),
    "feller-violated": (HESTON | {"kappa": 0.5, "xi": 1.0}, 5e-4),
    **{f"lifted-{n}": (LIFTED | {"factors": n, "hurst": 0.1, "ratio": 2.5}, 1e-3) for n in (1, 5, 20)},
}


def errors(quote: px.Quote) -> np.ndarray:
    """At t = 0 and 0.5, for spots from 0.7 to 1.3; under Heston with half, one and two times today's variance."""
    model, spots = quote.trade.model, np.linspace(0.7, 1.3, 13)[:, None]
    if isinstance(model, px.BlackScholes):
        return np.array([quote(t, spots) - black_scholes_call(spots[:, 0], 1, 0.25, 0.05, 1 - t) for t in (0, 0.5)])
    lifted = isinstance(model, px.LiftedHeston)
    rest = np.zeros((1, model.factors)) if lifted else model.v0 * np.array([[0.5], [1], [2]])
    states = np.array([np.append(*each) for each in product(spots, rest)])
    return np.array([quote.evaluate(t, states).value - square_root_call(model, 1, 1 - t, t, states) for t in (0, 0.5)])


def benchmark(*, methods: list[str] | None = None, models: list[str] | None = None, extrapolate: bool = False) -> None:
    """Print a Markdown table, with a row for each run."""
    heading("model", "method", "worst", "at the money", "reported", "seconds", "peak MB")
    for name, method in product(models or MODELS, methods or ["flow", "tdgf", "dgm"]):
        model, atol = MODELS[name]
        lines = ["[option]", 'payoff = "call"', "strike = 1", "maturity = 1", "[model]", "spot = 1"]
        with tempfile.TemporaryDirectory() as folder:
            trade, saved = Path(folder) / "trade.toml", Path(folder) / "quote.npz"
            trade.write_text("\n".join(lines + [f"{key} = {json.dumps(value)}" for key, value in model.items()]))
            options = ["--method", method, "--json", "--save", str(saved), *["--atol", str(atol)] * (method == "flow")]
            run, cells = measure(*PARABOLAX, "price", trade, *options), ["failed", "", ""]
            for _, result in run.results():
                found = abs(errors(px.load(saved)))
                cells = [
                    f"{each:.1e}" if each else ""
                    for each in (found.max(), found[0, found.shape[1] // 2], result["error"])
                ]
        row([name, method, *cells, f"{run.seconds:.1f}", f"{run.megabytes:.0f}"])

    if extrapolate:
        print(f"tdgf on Heston at the published budget: {published_seconds():.0f} s, extrapolated")


def published_seconds() -> float:
    """For 100 steps of 2,000 iterations on 1,200 points, from the time that 1,000 of those iterations take."""
    model = px.Heston(spot=1, **{key: value for key, value in HESTON.items() if key != "type"})
    methods = (px.TDGF(1, batch=1200, first=1, iterations=count) for count in (1, 1, 1001))
    _, short, long = (px.price(px.Option("call", strike=1, maturity=1), model, each).seconds for each in methods)
    return 200 * (long - short)


if __name__ == "__main__":
    cyclopts.App(default_command=benchmark, default_parameter=cyclopts.Parameter(consume_multiple=True))()
