"""The entry point."""

import math
import warnings
from numbers import Integral

import numpy as np

from parabolax.accuracy.correction import Estimate
from parabolax.accuracy.refinement import Outcome, Progress, Tolerance, refine
from parabolax.equation.functions import numbers
from parabolax.equation.problem import Problem
from parabolax.errors import InputError, ToleranceWarning
from parabolax.methods.backward import Backward
from parabolax.runtime import Budget, Seed
from parabolax.solution import Solution
from parabolax.surface import Surface

_WORK = 4e10  # about three minutes of two cores


def solve(
    problem: Problem,
    method: Backward | None = None,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
    max_seconds: float | None = None,
    progress: Progress | None = None,
) -> Solution:
    """Solve until `error <= max(atol, rtol * |value|)`.

    Giving one tolerance sets the other to zero. With neither, `rtol` is 1e-3 and `atol` is 1e-4 of the
    solution's mean size along paths. If the work limit, or `max_seconds` in its place, comes first, the solution
    has its true, larger error and a `ToleranceWarning` is issued. `progress(stage, share_done)` is called as
    work goes on.
    """
    method = Backward() if method is None else method
    if not isinstance(problem, Problem):
        raise InputError(f"expected a Problem; got {problem!r:.60}. To read a file, use read_problem(path)")
    if not isinstance(method, Backward):
        raise InputError(f"method must be a method such as Backward(); got {method!r:.60}")
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"seed must be a whole number, zero or more; got {seed!r}")
    tolerance = _tolerance(rtol, atol)
    budget = Budget(_WORK, None if max_seconds is None else _amount("max_seconds", max_seconds))

    equation = problem.equation
    if problem.horizon == 0:
        surface = Surface(equation, None, 0.0, np.zeros(problem.dimension))
        outcome = _at_the_horizon(surface, problem.start)
    else:
        steps = method.steps and 4 * math.ceil(method.steps / 4)
        outcome = refine(equation, steps, tolerance, budget, Seed((int(seed),)), progress or (lambda stage, done: None))
        assert outcome.fit is not None
        surface = Surface.through(equation, outcome.fit, outcome.estimate.value, outcome.gradient)

    error_parts, stretch = outcome.estimate._asdict(), equation.process.from_state(problem.start)[1]
    solution = Solution(
        value=error_parts.pop("value"),
        error=outcome.estimate.error,
        gradient=outcome.gradient * stretch,
        gradient_error=outcome.gradient_error * stretch,
        error_parts=error_parts,
        tolerance=float(outcome.goal),
        method=method.name,
        steps=len(surface.fit.times) - 1 if surface.fit else 0,
        seconds=budget.elapsed,
        history=np.reshape(outcome.history, (-1, 3)),
        problem=problem,
        surface=surface,
    )
    if not solution.converged:
        warnings.warn(solution.shortfall(), ToleranceWarning, stacklevel=2)
    return solution


def _amount(name: str, given: float) -> float:
    value = numbers(name, given)
    if value.ndim or value < 0:
        raise InputError(f"{name} must be one number, zero or more; got {given}")
    return float(value)


def _tolerance(rtol: float | None, atol: float | None) -> Tolerance:
    if rtol is None and atol is None:
        return Tolerance(1e-3, None)
    tolerance = Tolerance(_amount("rtol", rtol or 0), _amount("atol", atol or 0))
    if not any(tolerance):
        raise InputError("rtol or atol must be above zero")
    return tolerance


def _at_the_horizon(surface: Surface, start: np.ndarray) -> Outcome:
    value, gradient, _ = surface(np.zeros(1), start[None])
    if not np.isfinite(value[0]):
        raise InputError(f"terminal gave {value[0]} at x = start; expected a finite number")
    gradient = gradient[0] / surface.equation.process.from_state(start)[1]
    return Outcome(Estimate(float(value[0]), 0.0, 0.0, 0.0, 0.0), 0.0, gradient, 0 * gradient, None, [])
