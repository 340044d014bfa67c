"""Finite differences for up to three states, refined to a tolerance."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest

import numpy as np

from parabolax.core.errors import Diverged, SolverError
from parabolax.core.runtime import precision
from parabolax.estimation.estimate import Estimate, Tolerance
from parabolax.estimation.refine import refine, refinements
from parabolax.estimation.sensitivities import from_working_coordinates
from parabolax.methods.base import Method, Outcome, Supports
from parabolax.methods.finite_difference.estimator import StartEstimator, solve_planned
from parabolax.methods.finite_difference.exercise import exercise_probabilities
from parabolax.methods.finite_difference.start import Start
from parabolax.methods.finite_difference.surface import fit_surface
from parabolax.methods.request import Request

_MOST_DATES = {1: math.inf, 2: math.inf, 3: 100}  # by states: past these, even a first mesh is slower than networks


@dataclass(frozen=True)
class FiniteDifference(Method):
    """`steps` fixes the number of time steps, rounded up to a multiple of four. By default the solver chooses it."""

    name = "finite-difference"
    supports = Supports(obstacle=True, tolerance=True, many_dimensions=False, over_three_dimensions=False)
    may_hand_over = True

    def suits(self, request: Request) -> bool:
        """A lone expectation over several states is found sooner by Sobol paths, unless those need steps in two."""
        problem, equation, d = request.problem, request.problem.equation, request.problem.dimension
        is_expectation = request.start_only and not equation.features
        if problem.horizon == 0 or (is_expectation and d > (1 if equation.is_exact_in_one_step else 2)):
            return False
        return len(problem.required_dates) <= _MOST_DATES[d]

    def solve(self, request: Request) -> Outcome:
        request.progress("compiling", 0)
        with precision(double=True):
            try:
                estimator = StartEstimator(request, self.steps)
            except Diverged as failure:
                raise SolverError(str(failure)) from None
            estimate, steps, partition = request.refine(estimator), estimator.steps, request.partition
            if estimator.failures and estimate.error > estimator.target(estimate):
                raise SolverError(
                    "finite-difference does not converge: the solution may blow up, or the data may not be finite "
                    "everywhere on the mesh; use backward"
                )
            estimator.turn_to_derivatives()
            refine(estimator, request.budget)
        outcome = _outcome(estimator, estimate, steps)
        # The bar must hold over the surface too. That is refined to it, which is affordable if it is not too narrow.
        wanted = min(each.target(estimate.value, outcome.size) for each in (request.tolerance, Tolerance())) / 2
        estimate = estimate._replace(surface=max(wanted - estimate.error, 0))
        return outcome._replace(
            estimate=estimate,
            surface=partial(fit_surface, request.problem, partition, estimate.value, estimate.error),
            exercise_probabilities=partial(exercise_probabilities, request.problem),
        )

    def solve_batch(self, requests: Sequence[Request]) -> list[Outcome | None]:
        """Their starts alone, together. One that fails or falls short is None, and is best solved by itself."""
        found: dict[int, StartEstimator] = {}
        with precision(double=True):
            for k, request in enumerate(requests):
                with suppress(Diverged, ValueError):
                    found[k] = StartEstimator(request, self.steps)
            _refine_together([*found.values()])
            found = {k: each for k, each in found.items() if each.latest.error <= each.target(each.latest)}
            values = {k: (each.latest, each.steps) for k, each in found.items()}
            for each in found.values():
                each.turn_to_derivatives()
            _refine_together([*found.values()])
        return [_outcome(found[k], *values[k]) if k in found else None for k in range(len(requests))]


def _refine_together(estimators: list[StartEstimator]) -> None:
    solve_planned(estimators)
    for _ in zip_longest(*(refinements(each, each.request.budget) for each in estimators)):
        solve_planned(estimators)


def _outcome(estimator: StartEstimator, estimate: Estimate, steps: int) -> Outcome:
    request, size = estimator.request, estimator.layout.domain.size
    _, gradient, *greeks = Start.unpack(np.stack([estimator.numbers, estimator.errors]), request.problem.dimension)
    sensitivities = from_working_coordinates(request.problem, gradient, *(greeks if request.greeks else []))
    return Outcome(estimate, sensitivities, steps, size=size, is_at_boundary=estimator.is_at_boundary)
