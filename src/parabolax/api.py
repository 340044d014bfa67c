"""The entry point: check a request, choose a method, run it, and build the solution."""

import math
import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from parabolax.core.arrays import HostVector
from parabolax.core.errors import DoublesUnavailable, InputError, SolverError
from parabolax.core.runtime import Seed, one_blas_thread, precision
from parabolax.equation.problem import Problem
from parabolax.estimation.estimate import Estimate, Tolerance
from parabolax.estimation.sensitivities import Sensitivities
from parabolax.methods.backward.method import Backward
from parabolax.methods.base import Method, Outcome
from parabolax.methods.catalogue import choose, defaults, is_default, require_support
from parabolax.methods.request import Progress, Request
from parabolax.solution.solution import Solution
from parabolax.solution.surface import Surface

_SURFACE_METHOD = Backward(32)  # for the surface of a method that has none of its own


def solve(
    problem: Problem,
    method: Method | None = None,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
    max_seconds: float | None = None,
    verify: bool = False,
    progress: Progress | None = None,
) -> Solution:
    """Solve until `error <= max(atol, rtol * |value|)`.

    Giving one tolerance sets the other to zero. With neither, `rtol` is 1e-3 and `atol` is 1e-4 of the
    solution's mean size along paths. If the work limit, or `max_seconds` in its place, comes first, the solution
    has its true, larger error and a `ToleranceWarning` is issued. `progress(stage, share_done)` is called as
    work goes on.

    A published scheme gives its own value and no error. With `verify`, its error, or that of `Flow`, is
    measured against the default method's corrected value, which meets the tolerance.
    """
    if not isinstance(problem, Problem):
        raise InputError(f"expected a Problem; got {problem!r:.60}. To read a file, use read_problem(path)")
    solution, _ = answer(Request.of(problem, rtol, atol, seed, max_seconds, progress), method, verify=verify)
    solution.warn_if_short()
    return solution


def answer(request: Request, method: Method | None = None, *, verify: bool = False) -> tuple[Solution, Sensitivities]:
    """The solution, and its derivatives at the start."""
    problem = request.problem
    if method is not None:
        if not isinstance(method, Method):
            raise InputError(f"method must be a method such as Backward() or DBDP1(); got {method!r:.60}")
        require_support(method, problem, tolerance=request.tolerance != Tolerance() and not verify)
    with one_blas_thread(), precision(problem.equation.double):
        method, outcome = (method, _outcome(request, method)) if method else _by_default(request)
    if not method.supports.tolerance and (gradient := outcome.sensitivities.gradient):
        outcome = outcome._replace(sensitivities=Sensitivities(gradient._replace(error=None)))
    solution = _solution(request, method, outcome)
    return _verified(solution, request) if verify and not is_default(method) else solution, outcome.sensitivities


def answer_batch(requests: Sequence[Request]) -> list[tuple[Solution, Sensitivities] | None]:
    """The starts of those that their default method solves together, and None for the others."""
    groups, found = defaultdict(list), {}
    for k, request in enumerate(requests):
        groups[choose(request)].append(k)
    with one_blas_thread():
        for method, places in groups.items():
            for k, outcome in zip(places, method.solve_batch([requests[k] for k in places]), strict=True):
                if outcome is not None:
                    outcome = _or_at_once(outcome, requests[k])
                    found[k] = _solution(requests[k], method, outcome), outcome.sensitivities
    return [found.get(k) for k in range(len(requests))]


def _by_default(request: Request) -> tuple[Method, Outcome]:
    """A method that hands over still gives the answer, if the next does no better."""
    method, found = choose(request), []
    if not method.may_hand_over:
        return method, _outcome(request, method)
    with suppress(SolverError, DoublesUnavailable):
        found.append((method, outcome := _outcome(request, method)))
        is_late = request.budget.elapsed > (request.budget.seconds or math.inf) / 4  # the next would overrun its limit
        if is_late or request.tolerance.is_near(outcome.estimate, outcome.size):
            return method, outcome
    method = next(islice(defaults(request), 1, None))
    try:
        found.append((method, _outcome(request, method)))
    except SolverError:
        if not found:
            raise
    return min(found, key=lambda each: each[1].estimate.error)


def _outcome(request: Request, method: Method) -> Outcome:
    problem, intrinsic = request.problem, request.intrinsic
    if problem.horizon == 0:
        return Outcome(Estimate(intrinsic.value), intrinsic.sensitivities, 0, Surface.of(problem, None))
    outcome = method.solve(request)
    return _or_at_once(outcome if outcome.is_confirmed else _confirmed(outcome, request), request)


def _or_at_once(outcome: Outcome, request: Request) -> Outcome:
    """With the payoff's derivatives, if it is better to stop at once."""
    if outcome.estimate.value <= request.intrinsic.value and not outcome.is_at_boundary:
        return outcome._replace(sensitivities=request.intrinsic.sensitivities)
    return outcome


def _solution(request: Request, method: Method, outcome: Outcome) -> Solution:
    problem, estimate, has_error = request.problem, outcome.estimate, method.supports.tolerance
    least = max(request.intrinsic.value, problem.lower_bound if has_error else -math.inf)
    estimate = estimate.moved_to(least) if estimate.value < least else estimate
    gradient, gradient_error = outcome.sensitivities.gradient or (None, None)
    return Solution(
        value=estimate.value,
        error=estimate.error if has_error else None,
        lower=max(estimate.value - estimate.error, least) if has_error else None,
        error_parts=estimate.parts if has_error else {},
        tolerance=float(request.tolerance.target(estimate.value, outcome.size)) if has_error else None,
        method=method.name,
        steps=outcome.steps,
        seconds=request.budget.elapsed,
        history=np.reshape(request.history, (-1, 3)),
        gradient=gradient,
        gradient_error=gradient_error,
        problem=problem,
        fit_surface=outcome.surface or partial(_fit_surface, problem, request.seed, estimate.value, gradient),
        has_surface=method.supports.surface or problem.horizon == 0,
        find_exercise_probabilities=outcome.exercise_probabilities,
    )


def _fit_surface(problem: Problem, seed: Seed, value: float, gradient: HostVector | None) -> Surface:
    """The first fit will do, since the value at the start is known."""
    request = Request.of(problem, atol=sys.float_info.max).auxiliary(seed=seed)
    return answer(request, _SURFACE_METHOD)[0].surface.corrected(problem.start, value, gradient)


def _confirmed(outcome: Outcome, request: Request) -> Outcome:
    """If the default method, which samples the rare paths, disagrees: with a larger error, and its derivatives."""
    estimate = outcome.estimate
    tolerance = Tolerance(0, max(estimate.error, request.tolerance.target(estimate.value, 0)))
    reference, _ = answer(request.auxiliary(tolerance=tolerance, start_only=True))
    distance, error = abs(estimate.value - reference.value), sum(reference.error_parts.values())
    if distance <= math.hypot(estimate.error, error):
        return outcome
    _, sensitivities = answer(replace(request, tolerance=tolerance, start_only=True, history=[]))
    estimate = estimate._replace(network=max(estimate.network, distance + error))
    return outcome._replace(estimate=estimate, sensitivities=sensitivities)


def _verified(solution: Solution, request: Request) -> Solution:
    """With the distance from the default method's value as its error."""
    reference, _ = answer(request.auxiliary(start_only=True))
    parts = {"scheme": abs(solution.value - reference.value)} | reference.error_parts
    error = sum(parts.values())
    found = {"error": error, "lower": solution.value - error, "error_parts": parts, "tolerance": None}
    return replace(solution, **found, seconds=request.budget.elapsed)
