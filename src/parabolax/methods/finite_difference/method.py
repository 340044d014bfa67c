"""Finite differences for up to three states, refined to a tolerance."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest

from parabolax.core.errors import Diverged, InputError, SolverError
from parabolax.core.runtime import precision
from parabolax.estimation.estimate import Tolerance
from parabolax.estimation.refine import refine, refinements
from parabolax.methods.base import Method, Outcome, Supports
from parabolax.methods.finite_difference.estimator import DerivativeEstimator, ValueEstimator
from parabolax.methods.finite_difference.exercise import exercise_probabilities
from parabolax.methods.finite_difference.layout import Layout
from parabolax.methods.finite_difference.refinement import MeshEstimator, solve_planned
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
            value = self._estimator(request)
            estimate, partition = request.refine(value), request.partition
            if value.is_too_large and math.isinf(estimate.error):
                raise SolverError("finite-difference needs a first mesh that would not fit in memory; use backward")
            if value.failures and not request.tolerance.is_near(estimate, value.layout.domain.size):
                raise SolverError(
                    "finite-difference does not converge: the solution may blow up, or the data may not be finite "
                    "everywhere on the mesh; use backward"
                )
            refine(derivatives := DerivativeEstimator(value), request.budget)
        outcome = _outcome(value, derivatives)
        # The bar must hold over the surface too. That is refined to it, which is affordable if it is not too narrow.
        wanted = min(each.target(estimate.value, outcome.size) for each in (request.tolerance, Tolerance())) / 2
        estimate = estimate._replace(surface=max(wanted - estimate.error, 0))
        surface = partial(fit_surface, request.problem, request.unit, partition, value.layout.rotates, estimate)
        probabilities = partial(exercise_probabilities, request.problem)
        return outcome._replace(estimate=estimate, surface=surface, exercise_probabilities=probabilities)

    def solve_batch(self, requests: Sequence[Request]) -> list[Outcome | None]:
        """Their starts alone, together. One that fails or falls short is None, and is best solved by itself."""
        values: dict[int, ValueEstimator] = {}
        with precision(double=True):
            for k, request in enumerate(requests):
                with suppress(InputError, SolverError):
                    values[k] = self._estimator(request)
            _refine_together([*values.values()])
            met = [k for k, each in values.items() if each.latest.error <= each.target(each.latest)]
            derivatives = {k: DerivativeEstimator(values[k]) for k in met}
            _refine_together([*derivatives.values()])
        return [_outcome(values[k], derivatives[k]) if k in derivatives else None for k in range(len(requests))]

    def _estimator(self, request: Request) -> ValueEstimator:
        """A rotation takes out a correlation, but may turn the data's kinks across the cells. A first round decides."""

        def estimator(rotates: bool) -> ValueEstimator:
            layout = Layout.of(request.problem, request.partition, request.tolerance.negligible, rotates, self.steps)
            return ValueEstimator(request, layout)

        try:
            rotated = estimator(rotates=True)
        except Diverged as failure:
            raise SolverError(str(failure)) from None
        if not rotated.layout.rotates:
            return rotated
        return min(rotated, estimator(rotates=False), key=ValueEstimator.predicted_work)


def _refine_together(estimators: Sequence[MeshEstimator]) -> None:
    solve_planned(estimators)
    for _ in zip_longest(*(refinements(each, each.request.budget) for each in estimators)):
        solve_planned(estimators)


def _outcome(value: ValueEstimator, derivatives: DerivativeEstimator) -> Outcome:
    size, is_at_boundary = value.layout.domain.size, value.found.is_at_boundary
    return Outcome(value.latest, derivatives.sensitivities(), value.steps, size=size, is_at_boundary=is_at_boundary)
