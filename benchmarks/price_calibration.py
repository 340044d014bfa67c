"""How often a quote's errors cover known prices and Greeks: python benchmarks/price_calibration.py [--count 30]."""

import warnings

import cyclopts
import numpy as np
from known_prices import draw

import parabolax as px

GREEKS = ("delta", "gamma", "vega")


def calibrate(*, count: int = 30, first: int = 0, stride: int = 1, max_seconds: float = 40) -> None:
    """Price drawn trades at the default tolerance. Each Greek shows its true and its reported relative error."""
    warnings.simplefilter("ignore", px.ToleranceWarning)
    print(
        f"{'':4}{'trade':22}{'d':>3}{'steps':>6}{'seconds':>8}{'error/value':>12}{'miss/error':>11}",
        *(f"{name:>13}" for name in GREEKS),
    )
    rows = []
    for number in range(first, first + count * stride, stride):
        option, model, reference = draw(number)
        quote, known = px.price(option, model, seed=number, max_seconds=max_seconds), reference()
        miss = (quote.value - known.value) / (quote.error + 1e-6 * known.value)  # the reference has an error too
        greeks = [
            np.linalg.norm([getattr(quote, name) - exact, getattr(quote, f"{name}_error")], axis=1)
            / (np.linalg.norm(exact) + 1e-9)
            for name, exact in zip(GREEKS, known[1:], strict=True)
        ]
        rows.append((miss, quote.seconds, quote.converged, *np.ravel(greeks)))
        print(
            f"{number:<4}{f'{option.exercise} {option.payoff}':22}{len(model.spots):3}{quote.steps:6}"
            f"{quote.seconds:8.1f}{quote.error / known.value:12.1e}{miss:11.2f}",
            *(f"{off:6.1%} {reported:6.1%}" for off, reported in greeks),
            flush=True,
        )
    misses, seconds, converged, *greeks = np.array(rows).T
    print(f"covered {np.sum(abs(misses) <= 1)} of {count}; worst miss {abs(misses).max():.2f} errors")
    print(f"{converged.sum():.0f} converged; seconds: median {np.median(seconds):.1f}, most {seconds.max():.1f}")
    for name, off, reported in zip(GREEKS, greeks[::2], greeks[1::2], strict=True):
        print(f"{name}: median {np.median(off):.2%}, worst {off.max():.2%}, {np.sum(off <= reported + 1e-3)} covered")


if __name__ == "__main__":
    cyclopts.run(calibrate)
