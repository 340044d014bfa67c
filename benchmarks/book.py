"""Whole-process time and peak memory of a book of drawn trades, with an empty compilation cache.

python benchmarks/book.py [--count 100] [--exercise bermudan] [--assets 5] [--atol A] [--workers 2]
"""

import tempfile
from pathlib import Path

import cyclopts
import numpy as np
from timing import EXAMPLES, PARABOLAX, measure

from parabolax.files import table


def benchmark(
    *, count: int = 100, exercise: str = "bermudan", assets: int = 5, atol: float | None = None, workers: int = 2
) -> None:
    """The trades are best-of calls, worst-of puts and basket puts on the example's market."""
    example, random = EXAMPLES / "book", np.random.default_rng(0)
    market = table.read(example / "market.csv", ["name", "spot"])
    names, spots = np.array(market.column("name")), market.numbers(["spot"])[:, 0]
    rows = ["id,underlyings,payoff,on,weights,strike,maturity,exercise,dates"]
    for k in range(count):
        kind, chosen = ["call,max", "put,min", "put,mean"][k % 3], random.choice(len(names), assets, replace=False)
        weights = " ".join(f"{each:.5f}" for each in (100 / assets if kind.endswith("mean") else 100) / spots[chosen])
        dates = random.choice([4, 9, 12]) if exercise == "bermudan" else ""
        strike, maturity = random.integers(90, 111), random.integers(1, 4) if assets > 1 else random.uniform(0.08, 3)
        terms = f"{strike},{maturity:.2f},{exercise},{dates}"
        rows.append(f"T{k},{' '.join(names[chosen])},{kind},{weights},{terms}")
    with tempfile.TemporaryDirectory() as folder:
        (trades := Path(folder) / "trades.csv").write_text("\n".join(rows), encoding="utf-8")
        inputs = trades, example / "market.csv", example / "correlation.csv"
        options = "--rate", 0.04, "--out", Path(folder) / "out", "--workers", workers, *["--atol", atol] * bool(atol)
        run = measure(*PARABOLAX, "book", *inputs, *options)
    print(f"{run.lines[-2][1]}: {run.seconds:.0f} s, and {run.megabytes:.0f} MB in the largest process")


if __name__ == "__main__":
    cyclopts.run(benchmark)
