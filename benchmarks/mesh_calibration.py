"""How often the bars of `finite-difference` cover known answers, on drawn problems and trades of up to three states.

python benchmarks/mesh_calibration.py [--count 300] [--families one_touch ...]

The bar that is judged is the start's own, as a book reports it, without the part that it gains for the surface.
"""

import warnings
from typing import NamedTuple

import cyclopts
import extreme_prices
import jax
import known_answers
import known_prices
import numpy as np
from timing import heading, row

import parabolax as px
from parabolax.core.workers import Lost, run_tasks

FAMILIES = known_answers.FAMILIES | known_prices.FAMILIES | extreme_prices.FAMILIES
NAMES = {family.__name__: family for family in FAMILIES}
# The relative error of the known answers. An American digital's is extrapolated from dates, at order one half.
REFERENCE, DIGITAL_REFERENCE = 2e-6, 1e-4


class Outcome(NamedTuple):
    family: str
    states: int
    seconds: float
    converged: bool
    miss: float  # in bars
    derivatives: dict[str, float]  # the miss of each, in its own bars


def attempt(number: int, name: str) -> Outcome | Lost:
    """One drawn case. The tolerance is drawn too, down to 1e-5 with one state and 3e-4 with three."""
    warnings.simplefilter("ignore", px.ToleranceWarning)
    if number % 50 == 0:
        jax.clear_caches()
    family, random = NAMES[name], np.random.default_rng(number)
    d = 1 if max(FAMILIES[family]) == 1 else int(random.choice([1, 2, 3], p=[0.5, 0.35, 0.15]))
    drawn = family(random, d)
    states = drawn.problem.dimension if family in known_answers.FAMILIES else len(drawn[1].columns)
    rtol = 10 ** random.uniform({1: -5, 2: -4, 3: -3.5}[states], -3)
    known = drawn if family in known_answers.FAMILIES else drawn[2]
    options = {"rtol": rtol, "max_seconds": 15, "method": px.FiniteDifference()}
    try:
        if family in known_answers.FAMILIES:
            result = px.solve(drawn.problem, atol=rtol / 10, **options)
        else:
            unit = 1 if "digital" in drawn[0].payoff else drawn[1].spots[0]
            result = px.price(*drawn[:2], atol=unit * rtol / 1e4, **options)
    except (px.InputError, px.SolverError) as failure:
        return Lost(failure)
    reference = DIGITAL_REFERENCE if name == "american" and "digital" in drawn[0].payoff else REFERENCE
    error = result.error - result.error_parts.get("surface", 0) + reference * abs(known.value) + result.tolerance / 1e3
    derivatives = {}
    for kind in "gradient", "delta", "gamma", "vega":
        if (exact := getattr(known, kind, None)) is not None:
            sizes = np.linalg.norm([getattr(result, kind) - exact, getattr(result, f"{kind}_error"), exact], axis=1)
            derivatives[kind] = sizes[0] / (sizes[1] + 1e-3 * sizes[2] + 1e-9)  # those references are differences
    return Outcome(name, states, result.seconds, result.converged, (result.value - known.value) / error, derivatives)


def calibrate(
    *, count: int = 300, first: int = 0, families: list[str] | None = None, workers: int | None = None
) -> None:
    """Solve `count` cases, from the families in turn. Print each, then two tables."""
    names = families or [*NAMES, *(each.__name__ for each in extreme_prices.FAMILIES), "extreme_american"]
    tasks, outcomes = [(k, names[k % len(names)]) for k in range(first, first + count)], []
    for k, outcome in run_tasks(attempt, tasks, workers):
        if isinstance(outcome, Lost):
            print(*tasks[k], "FAILED", outcome, flush=True)
            continue
        outcomes.append(outcome)
        marks = ["MISS"] * bool(abs(outcome.miss) > 1) + ["SHORT"] * (not outcome.converged)
        derivatives = (f"{kind} {miss:.2f}" for kind, miss in outcome.derivatives.items())
        print(
            *tasks[k], outcome.states, f"{outcome.seconds:.2f} s {outcome.miss:.2f}", *derivatives, *marks, flush=True
        )

    heading("family", "covered", "worst miss", "converged", "median seconds")
    for name in [*dict.fromkeys(names), "all"]:
        if own := [each for each in outcomes if name in (each.family, "all")]:
            seconds, converged, misses = abs(np.array([each[2:5] for each in own])).T
            covered = f"{np.sum(misses <= 1)} of {len(own)}"
            row([name, covered, f"{misses.max():.2f}", f"{converged.sum():.0f}", f"{np.median(seconds):.2f}"])
    print(f"\n{count - len(outcomes)} gave no result")
    heading("derivative", "covered", "worst miss")
    for kind in "gradient", "delta", "gamma", "vega":
        if found := [each.derivatives[kind] for each in outcomes if kind in each.derivatives]:
            row([kind, f"{np.sum(np.array(found) <= 1)} of {len(found)}", f"{max(found):.2f}"])


if __name__ == "__main__":
    cyclopts.App(default_command=calibrate, default_parameter=cyclopts.Parameter(consume_multiple=True))()
