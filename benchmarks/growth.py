"""How time and memory grow with the dimension, the steps and the tolerance, on the optimal control example."""

from pathlib import Path

import numpy as np
from scipy import stats
from timing import PARABOLAX, example, heading, measure, row

# The dimension and the options. A tolerance of 1 is met at once, and so shows the cost of one fit and its error.
_RUNS = [
    *((d, "--atol 7e-4") for d in (10, 100, 1000, 10_000)),
    *((100, f"--atol 1 --steps {steps}") for steps in (16, 64, 256)),
    *((100, f"--atol {atol}") for atol in ("1e-4", "3e-5")),
]


def hjb_value(d: int) -> float:
    """By the Cole-Hopf transform, and an integral over the squared radius."""
    radius = stats.chi2(d)
    return -np.log(radius.expect(lambda squared: 2 / (1 + 2 * squared), lb=radius.ppf(1e-14), ub=radius.isf(1e-14)))


def benchmark(folder: Path) -> None:
    heading("d", "options", "steps", "true error", "reported", "seconds", "peak MB")
    for d, options in _RUNS:
        run = measure(*PARABOLAX, *example("hjb", d, folder), "--json", *options.split())
        seconds, result = run.results()[-1]
        errors = (f"{error:.1e}" for error in (abs(result["value"] - hjb_value(d)), result["error"]))
        row([f"{d:,}", f"`{options}`", result["steps"], *errors, f"{seconds:.1f}", f"{run.megabytes:.0f}"])
