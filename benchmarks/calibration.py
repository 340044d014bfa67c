"""How often the error bars cover known answers, on drawn problems and trades.

python benchmarks/calibration.py [--count 208] [--families riccati ...] [--method flow --most 3]
"""

import warnings
from typing import NamedTuple
from unittest.mock import patch

import cyclopts
import jax
import known_answers
import known_prices
import numpy as np
from timing import heading, row

import parabolax as px
from parabolax.core.workers import Lost, run_tasks
from parabolax.estimation import calibration
from parabolax.estimation.refine import Estimator
from parabolax.methods.catalogue import METHODS
from parabolax.methods.request import Request

FAMILIES = {
    family.__name__: (family, sizes) for family, sizes in (known_answers.FAMILIES | known_prices.FAMILIES).items()
}

# The value at which each fitted constant has no effect.
SWITCHED_OFF = {
    "MAX_GAIN_AT_SECOND_ORDER": np.inf,
    "MAX_GAIN_AT_LOWER_ORDER": np.inf,
    "NEXT_TERM_MARGIN": 1,
    "MAX_SLOWDOWN": 0,
    "USUAL_DISCREPANCY": 0,
    "UNEVEN_MARGIN": 0,
    "HIGHER_ORDER_MARGIN": 0,
    "SOBOL_GRAIN": 0,
    "SURFACE_QUANTILE": 0,
    "MAX_BASIS_GAIN": np.inf,
    "SECOND_ORDER_SHARE": 1 / 3,
}


class Outcome(NamedTuple):
    family: str
    dimension: int
    steps: int
    seconds: float
    converged: bool
    error: float  # this and the miss are shares of the tolerance
    miss: float
    derivatives: dict[str, tuple[float, float]]  # the true and the reported error of each, against its length
    savings: dict[str, float]  # the share of the error that goes when a constant is switched off

    def line(self) -> str:
        derivatives = (f"{name} {off:.2%} ({reported:.2%})" for name, (off, reported) in self.derivatives.items())
        return (
            f"{self.family:18}{self.dimension:4}{self.steps:6}{self.seconds:8.1f}{self.error:7.2f}"
            f"{self.miss / self.error:7.2f}  {', '.join(derivatives)}"
        )


def attempt(number: int, name: str, most: int, method: str | None, max_seconds: float) -> Outcome | Lost:
    """One drawn case, at the default tolerance."""
    warnings.simplefilter("ignore", px.ToleranceWarning)
    if number % 25 == 0:
        jax.clear_caches()
    (family, sizes), random = FAMILIES[name], np.random.default_rng(number)
    d = int(random.choice([size for size in sizes if size <= most]))
    options = {"method": method and METHODS[method](), "seed": number, "max_seconds": max_seconds}
    try:
        with (
            patch.object(Request, "refine", autospec=True, side_effect=Request.refine) as refine,
            patch.object(px.FiniteDifference, "suits", return_value=False),  # it has mesh_calibration.py
        ):
            if family in known_answers.FAMILIES:
                known = family(random, d)
                result = px.solve(known.problem, **options)
            else:
                option, model, known = family(random, d)
                result = px.price(option, model, **options)
    except (px.InputError, px.SolverError) as failure:
        return Lost(failure)
    derivatives = {}
    for kind in "gradient", "delta", "gamma", "vega":
        if (exact := getattr(known, kind, None)) is not None and (found := getattr(result, kind)) is not None:
            errors = np.linalg.norm([found - exact, getattr(result, f"{kind}_error")], axis=1)
            derivatives[kind] = tuple(errors / (np.linalg.norm(exact) + 1e-9))
    error = result.error + 1e-6 * abs(known.value)  # the reference has an error too
    shares = error / result.tolerance, (result.value - known.value) / result.tolerance
    savings = {name: saved / error for name, saved in ablation(refine.call_args.args[1]).items()}
    return Outcome(name, d, result.steps, result.seconds, result.converged, *shares, derivatives, savings)


def ablation(estimator: Estimator) -> dict[str, float]:
    """By how much the final error falls without each constant. The work stays as it was."""
    whole, saved = estimator.estimate().error, {}
    for name, value in SWITCHED_OFF.items():
        with patch.object(calibration, name, value):
            saved[name] = whole - estimator.estimate().error
    return saved


def summary(name: str, outcomes: list[Outcome]) -> tuple[str, ...]:
    """Scales differ, so each miss is in units of its own error bar."""
    seconds, converged, errors, misses = np.array([each[3:7] for each in outcomes]).T
    return (
        name,
        f"{np.sum(abs(misses) <= errors)} of {len(outcomes)}",
        f"{abs(misses / errors).max():.2f}",
        f"{np.mean((misses / errors) ** 2) ** -0.5:.1f}",
        f"{converged.sum():.0f}",
        f"{np.median(seconds):.0f}",
    )


def calibrate(
    *,
    count: int = 208,
    first: int = 100,
    families: list[str] | None = None,
    most: int = 100,
    method: str | None = None,
    max_seconds: float = 15,
    workers: int | None = None,
) -> None:
    """Solve `count` cases of at most `most` dimensions, from the families in turn. Print each, then three tables."""
    names = families or list(FAMILIES)
    tasks = [(k, names[k % len(names)], most, method, max_seconds) for k in range(first, first + count)]
    print(f"{'':5}{'family':18}{'d':>4}{'steps':>6}{'seconds':>8}{'error':>7}{'miss':>7}  true (reported) errors")
    outcomes = []
    for k, outcome in run_tasks(attempt, tasks, workers):
        lost = isinstance(outcome, Lost)
        print(f"{first + k:<5}{f'{tasks[k][1]}: {outcome}' if lost else outcome.line()}", flush=True)
        outcomes += [] if lost else [outcome]

    heading("family", "covered", "worst miss", "bar / RMS miss", "converged", "median seconds")
    for name in names:
        if own := [each for each in outcomes if each.family == name]:
            row(summary(name, own))
    row(summary("all", outcomes))
    print(f"\n{count - len(outcomes)} gave no result")
    heading("switched off", "bars it narrows", "median narrowing", "covered", "worst miss", "in")
    for name in SWITCHED_OFF:
        if own := [each for each in outcomes if each.savings[name] > 0.01]:
            misses = np.array([abs(each.miss) / each.error / (1 - each.savings[name]) for each in outcomes])
            narrowing, where = np.median([each.savings[name] for each in own]), sorted({each.family for each in own})
            row([name, len(own), f"{narrowing:.0%}", np.sum(misses <= 1), f"{misses.max():.2f}", ", ".join(where)])
    heading("derivative", "median error", "within 1%", "within its reported error")
    for kind in "gradient", "delta", "gamma", "vega":
        if found := [each.derivatives[kind] for each in outcomes if kind in each.derivatives]:
            off, reported = np.transpose(found)
            covered = np.sum(off <= reported + 1e-3)  # the references are differences, good to about that
            row([kind, f"{np.median(off):.2%}", f"{np.sum(off <= 0.01)} of {len(off)}", covered])


if __name__ == "__main__":
    cyclopts.App(default_command=calibrate, default_parameter=cyclopts.Parameter(consume_multiple=True))()
