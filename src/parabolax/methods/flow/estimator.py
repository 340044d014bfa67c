"""Refinement of a whole surface: a larger basis and shorter steps, until neither changes it."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from parabolax.core.errors import Diverged
from parabolax.estimation import calibration
from parabolax.estimation.estimate import Estimate
from parabolax.estimation.refine import Action, Estimator
from parabolax.methods.flow.adaptation import choose_radial_basis, empty_radial_basis
from parabolax.methods.flow.basis import MAX_BLOCKS
from parabolax.methods.flow.discretisation import DiscreteSolution, Discretisation, ProbeValues
from parabolax.methods.request import Request
from parabolax.solution.surface import Surface

_MAX_STEPS = 1024
_MIN_GAIN = 1.3  # a time-step error that falls by less than this when the steps double comes from the basis
_SHARE_OF_TARGET, _SHARE_OF_BASIS_ERROR = 0.4, 0.25  # a time-step error below either is not worth more steps


class Candidate(NamedTuple):
    """A surface, with the differences from which its error is estimated."""

    surface: Surface
    probes: ProbeValues
    step_change: ProbeValues  # from the solution with half the steps
    step_share: float  # the share of that change that is taken as the time-step error
    basis_changes: list[ProbeValues]  # the difference that each basis so far made, the latest last
    rounding: float

    @property
    def estimate(self) -> Estimate:
        # The first change is from no multiquadrics at all, and says nothing of the rate of convergence.
        earlier = self.basis_changes[-2].norm / calibration.MAX_BASIS_GAIN if len(self.basis_changes) > 2 else 0
        time_step, network = self.step_share * self.step_change.norm, max(self.basis_changes[-1].norm, earlier)
        return Estimate(self.probes.at_start, 0.0, time_step, network, self.rounding)

    @property
    def probe_errors(self) -> ProbeValues:
        pairs = zip(self.basis_changes[-1], self.step_change, strict=True)
        return ProbeValues(*(abs(of_basis) + self.step_share * abs(of_steps) for of_basis, of_steps in pairs))


class FlowEstimator(Estimator):
    """Each basis has collocation points and centres of its own, so that two bases do not share their errors."""

    def __init__(self, request: Request, region: Any, steps: int | None) -> None:
        self.request, self._discretisation = request, (shared := Discretisation(request, region, steps))
        self.size, self._steps = shared.solution_size, shared.first_steps
        self._integrator = shared.integrator(empty_radial_basis(shared.enrichment), shared.first_points)
        self._solution = self._solve_stably()
        self._next_blocks = 2
        self._candidates: list[Candidate] = []  # one for each basis
        self._basis_changes: list[ProbeValues] = []
        self._enlarge_basis()

    @property
    def best(self) -> Candidate:
        return min(self._candidates, key=lambda each: each.estimate.error)

    def estimate(self) -> Estimate:
        return self.best.estimate

    def target(self, estimate: Estimate) -> float:
        return self.request.target(estimate.value, self.size)

    def actions(self, estimate: Estimate, target: float) -> Iterator[Action]:
        shared, latest = self._discretisation, self._candidates[-1].estimate
        matters = latest.time_step >= max(_SHARE_OF_TARGET * target, _SHARE_OF_BASIS_ERROR * latest.network)
        has_stalled = self._earlier_time_step < _MIN_GAIN * latest.time_step
        if matters and not has_stalled and self._can_double_steps:
            yield Action(self._double_steps, cost=shared.cost(self._integrator, self._steps))
        if self._next_blocks <= MAX_BLOCKS and shared.fits_in_memory(self._next_blocks):
            cost = 2 * (self.request.budget.spent - self._spent_before_basis)
            yield Action(self._enlarge_basis, cost, floor=estimate.time_step * shared.has_fixed_steps)

    def recover(self, failure: Diverged) -> bool:
        """Drop the basis that is unstable, and stop at the best of the others."""
        del self._candidates[self._basis_index :]
        if not self._candidates:
            raise failure
        return False

    @property
    def _can_double_steps(self) -> bool:
        return not self._discretisation.has_fixed_steps and self._steps < _MAX_STEPS

    def _enlarge_basis(self) -> None:
        shared, previous, blocks = self._discretisation, self._solution, self._next_blocks
        points, gradients = self._integrator.system.points, self._integrator.gradients(previous.networks)
        radial = choose_radial_basis(shared.enrichment, shared.scaling, points, gradients, previous.residuals, blocks)
        self._basis_index, self._spent_before_basis = len(self._candidates), self.request.budget.spent
        self._next_blocks, self._earlier_time_step = 2 * blocks, math.inf
        del self._integrator  # so that two collocation matrices are never in memory at once
        self._integrator = shared.integrator(radial, shared.collocation_points(blocks))
        self._solution = self._solve_stably()
        self._basis_changes = [*self._basis_changes, self._solution.probes.minus(previous.probes)]
        self._candidates.append(self._candidate(self._with_half_the_steps()))

    def _double_steps(self) -> None:
        coarse, self._earlier_time_step = self._solution.probes, self._candidates[-1].estimate.time_step
        self._steps *= 2
        self._solution = self._solve_stably()
        self._candidates[-1] = self._candidate(coarse)

    def _candidate(self, coarse: ProbeValues) -> Candidate:
        """An obstacle that holds at all times lowers the order in time to one."""
        surface, fine, rounding = self._solution.surface, self._solution.probes, calibration.DOUBLE_ROUNDING * self.size
        share = calibration.FIRST_ORDER_SHARE if self.request.problem.continuous else calibration.SECOND_ORDER_SHARE
        return Candidate(surface, fine, fine.minus(coarse), share, self._basis_changes, rounding)

    def _with_half_the_steps(self) -> ProbeValues:
        """If those are unstable, it takes twice the steps: at second order, u(2h) - u(h) = 4 (u(h) - u(h/2))."""
        try:
            return self._solve(self._steps // 2).probes
        except Diverged:
            pairs = zip(self._solution.probes, self._solve(2 * self._steps).probes, strict=True)
            return ProbeValues(*(fine + 4 * (fine - finer) for fine, finer in pairs))

    def _solve_stably(self) -> DiscreteSolution:
        """The driver is explicit, so shorter steps may cure a divergence."""
        while True:
            try:
                return self._solve(self._steps)
            except Diverged:
                if not self._can_double_steps or self.request.problem.driver is None:
                    raise
                self._steps *= 2

    def _solve(self, steps: int) -> DiscreteSolution:
        return self._discretisation.solve(self._integrator, steps)
