"""What a method is asked for, and what every method needs to know of the problem before it starts."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from parabolax.core.arrays import Times
from parabolax.core.checks import amount, whole_number
from parabolax.core.jit import T
from parabolax.core.runtime import Budget, Seed, is_double
from parabolax.equation.problem import Problem
from parabolax.estimation.estimate import Estimate, Tolerance
from parabolax.estimation.pathwise import Sampling, sample_sensitivities
from parabolax.estimation.refine import Estimator, refine
from parabolax.estimation.sensitivities import Intrinsic, Sensitivities, intrinsic
from parabolax.simulation.importance import Importance
from parabolax.simulation.partition import Partition
from parabolax.simulation.time_scan import scan

Progress = Callable[[str, float], None]  # what is being done, and the share of it that is done

_WORK = 4e10  # about three minutes of two cores


@dataclass(frozen=True)
class Request:
    problem: Problem
    tolerance: Tolerance
    budget: Budget
    seed: Seed
    progress: Progress
    greeks: bool = False  # second derivatives, and those by the process's parameters, besides the gradient
    derivative_work: float = 1.0  # the share of their usual allowance that derivatives get
    start_only: bool = False  # the solution elsewhere may never be asked for
    unit: Callable[[Times], Times] = np.ones_like  # in which the user reads the solution at each time
    history: list[tuple[float, float, float]] = field(default_factory=list)  # seconds, value and error
    _searches: dict[tuple[str, bool], Any] = field(default_factory=dict)  # by name and precision

    @staticmethod
    def of(
        problem: Problem,
        rtol: float | None = None,
        atol: float | None = None,
        seed: int = 0,
        max_seconds: float | None = None,
        progress: Progress | None = None,
    ) -> "Request":
        """From a user's options."""
        return Request(problem, *checked_options(rtol, atol, seed, max_seconds), progress or (lambda stage, done: None))

    def auxiliary(self, **changes: Any) -> "Request":
        """For a second solve of the same problem, of which no derivatives and no history are wanted."""
        return replace(self, greeks=False, derivative_work=0, history=[], **changes)

    @cached_property
    def intrinsic(self) -> Intrinsic:
        return intrinsic(self.problem, greeks=self.greeks)

    @property
    def partition(self) -> Partition:
        """The pieces of the horizon on which the data are smooth."""
        return self._once("scan", partial(scan, self.problem))

    @property
    def importance(self) -> Importance:
        """The rare paths that carry the value, if there are any."""
        return self._once("tails", partial(Importance.of, self.problem.equation, self.partition))

    def target(self, value: float, size: float) -> float:
        """For the error that refinement can remove. That need not be much smaller than the one it cannot."""
        unresolved = self.partition.unresolved
        return max(self.tolerance.target(value, size) - unresolved, unresolved / 2)

    def refine(self, estimator: Estimator) -> Estimate:
        """The estimate at the end of refinement, with what the partition leaves unresolved added to its error."""
        unresolved = self.partition.unresolved

        def report(estimate: Estimate, target: float) -> None:
            self.history.append((self.budget.elapsed, estimate.value, estimate.error + unresolved))
            if estimate.error > target:
                self.progress(f"refining {estimate.value:.6g} ± {estimate.error:.1e}", (target / estimate.error) ** 2)

        estimate = refine(estimator, self.budget, report)
        return estimate._replace(time_step=estimate.time_step + unresolved)

    def sensitivities(self, sampling: Sampling) -> Sensitivities:
        self.progress("derivatives", 0)
        seed = self.seed / "derivatives"
        return sample_sensitivities(
            sampling, self.problem, self.budget, seed, greeks=self.greeks, work=self.derivative_work
        )

    def _once(self, name: str, search: Callable[[Callable[[float], float], Seed], T]) -> T:
        if (key := (name, is_double())) not in self._searches:
            self._searches[key] = search(self.tolerance.negligible, self.seed / name)
        return self._searches[key]


def checked_options(
    rtol: float | None, atol: float | None, seed: int, max_seconds: float | None
) -> tuple[Tolerance, Budget, Seed]:
    stream, tolerance = Seed((whole_number("seed", seed, 0),)), Tolerance.of(rtol, atol)
    return tolerance, Budget(_WORK, None if max_seconds is None else amount("max_seconds", max_seconds)), stream
