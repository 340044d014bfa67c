"""The value at the start and its derivatives, each with the error that the levels and the boxes show."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from parabolax.estimation import calibration, richardson
from parabolax.estimation.estimate import Estimate
from parabolax.estimation.pathwise import TARGETS
from parabolax.estimation.sensitivities import Sensitivities, from_working_coordinates
from parabolax.methods.finite_difference import start
from parabolax.methods.finite_difference.discretisation import Discretisation
from parabolax.methods.finite_difference.layout import Layout, Plan, Resolution
from parabolax.methods.finite_difference.refinement import MeshEstimator, around_start, on_coarsest
from parabolax.methods.finite_difference.stepping import Solved
from parabolax.methods.request import Request

_SHARE = 1 / 8  # of the work limit, past which another method deserves the rest
_DERIVATIVE_WORK = 1e8  # that may always be spent on derivatives, once the value is known


class Found(NamedTuple):
    """The numbers of a `Start`, and the parts of their errors."""

    numbers: Float[np.ndarray, " k"]
    discretisation: Float[np.ndarray, " k"]
    domain: Float[np.ndarray, " k"]
    rounding: Float[np.ndarray, " k"]
    is_at_boundary: bool
    boundary_share: float  # of the value's discretisation error, which only finer cells can remove

    @staticmethod
    def of(plan: Plan[Discretisation], solved: Plan[Solved], order: int) -> "Found":
        levels = np.array([*map(start.read, plan.levels, solved.levels)])
        weights = richardson.weights(order)
        numbers, *terms = np.array(weights) @ levels
        correction, discrepancy = np.abs(terms)
        # The value and the tangents are whole fields, whose terms can be judged around the start too.
        places = [0, *range(len(numbers) - len(solved.levels[0].tangents), len(numbers))]
        for k, *fields in zip(places, *([each.u, *each.tangents] for each in solved.levels), strict=True):
            coarse = np.stack([on_coarsest(plan, each) for each in fields], -1)
            correction[k] = max(correction[k], around_start(plan, coarse @ weights.correction))
            discrepancy[k] = max(discrepancy[k], around_start(plan, coarse @ weights.discrepancy))
        at_boundary = start.boundary_error(plan.levels[0], solved.levels[0])
        other, domain = start.read(plan.other_box, solved.other_box), np.zeros(len(numbers))
        domain[: len(other)] = abs(other - levels[-1, : len(other)])
        discretisation = np.maximum(discrepancy, correction)  # for derivatives, and where the order is 1
        if order == 2:
            discretisation[0] = _second_order_error(correction[0], discrepancy[0], plan.levels[-1])
        is_at_boundary = bool(at_boundary.any())
        at_boundary[0] += start.drift_boundary_error(plan.levels[0], solved.levels[0])
        discretisation += at_boundary
        rounding, share = calibration.MESH_ROUNDING * abs(numbers), at_boundary[0] / (discretisation[0] or 1)
        return Found(numbers, discretisation, domain, rounding, is_at_boundary, share)

    @property
    def errors(self) -> Float[np.ndarray, " k"]:
        return self.discretisation + self.domain + self.rounding


class ValueEstimator(MeshEstimator):
    found: Found
    resolution: Resolution  # at which it was found
    steps = 0

    def __init__(self, request: Request, layout: Layout) -> None:
        accuracy = request.target(size := layout.domain.size, size) / (size or 1)
        allowance = _SHARE * request.budget.work if request.budget.seconds is None else math.inf
        super().__init__(request, layout, layout.first_resolution(accuracy), allowance)

    def plan(self) -> Plan[Discretisation]:
        """On one axis the tangents cost less than a round of their own would."""
        return _with_tangents(super().plan(), self.request) if self.request.problem.dimension == 1 else super().plan()

    def measure(self, plan: Plan[Discretisation], solved: Plan[Solved]) -> Estimate | None:
        found = Found.of(plan, solved, self.layout.order)
        value, discretisation, domain, rounding = (float(each[0]) for each in found[:4])
        has_digit = discretisation <= abs(value) / 4 + self.layout.domain.size + self.request.target(0, 0)
        if not (has_digit or (self.request.problem.equation.linear and math.isfinite(discretisation))):
            return None
        if self.steps:  # the errors of space and time can cancel in one round, though hardly in two
            now, before = (np.append(each.cells, each.steps) for each in (self.resolutions[-1], self.resolution))
            growth = (now / before).max()
            discretisation = max(
                discretisation, float(self.found.discretisation[0] / growth**calibration.MAX_MESH_ORDER)
            )
        self.found, self.resolution, self.steps = found, self.resolutions[-1], sum(plan.levels[0].counts)
        return Estimate(value, rounding=rounding, discretisation=discretisation, domain=domain)

    def receive(self, plan: Plan[Discretisation], solved: Plan[Solved]) -> None:
        super().receive(plan, solved)
        if not self.failures and self.found.boundary_share > 0.5:  # which the probes do not see
            self.balance = np.append(self.balance[:-1].clip(1.2), min(self.balance[-1], 0.6))

    def target(self, estimate: Estimate) -> float:
        return self.request.target(estimate.value, self.layout.domain.size)

    def predicted_work(self) -> float:
        """The logarithm of the work that a given error would take, up to a constant."""
        error = self.estimate().error + 1e-300
        return len(self.balance) / self.layout.expected_order * math.log(error) + np.log(self.balance.clip(0.3)).sum()


class DerivativeEstimator(MeshEstimator):
    """It goes on from the value's meshes, and leaves the value as it is. Its errors are in units of their targets."""

    def __init__(self, value: ValueEstimator) -> None:
        request, self.negligible = value.request, value.target(value.latest) / 10
        count = 1 + 2 * request.problem.dimension + _tangents(request)
        self.numbers, self.errors = np.zeros(count), np.full(count, np.inf)
        allowance = request.derivative_work * max(_DERIVATIVE_WORK, request.budget.spent / 8)
        has_all = len(value.found.numbers) == count
        affordable = [each for each in value.resolutions if value.layout.size(each)[-1] < allowance / 4]
        resolution = value.resolutions[-1] if has_all else [value.resolutions[0], *affordable][-1]
        super().__init__(request, value.layout, value.layout.enough(resolution), allowance)
        self.latest, self.is_planned, self.balance = self._take(value.found), not has_all, value.balance

    def plan(self) -> Plan[Discretisation]:
        return _with_tangents(super().plan(), self.request)

    def measure(self, plan: Plan[Discretisation], solved: Plan[Solved]) -> Estimate:
        return self._take(Found.of(plan, solved, self.layout.order))

    def target(self, estimate: Estimate) -> float:
        return 1.0

    def sensitivities(self) -> Sensitivities:
        problem = self.request.problem
        _, gradient, *others = start.Start.unpack(np.stack([self.numbers, self.errors]), problem.dimension)
        return from_working_coordinates(problem, gradient, *(others if self.request.greeks else []))

    def _take(self, found: Found) -> Estimate:
        """Each counts by its effect on the value over a standard deviation, and need not beat the value's own error."""
        problem, better = self.request.problem, np.flatnonzero(found.errors < self.errors[: len(found.errors)])
        self.numbers[better], self.errors[better] = found.numbers[better], found.errors[better]
        scale = np.linalg.norm(self.layout.domain.frame.basis, axis=1)
        bumps = problem.equation.process.bump_sizes()[: _tangents(self.request)]
        units = np.concatenate([[1], scale, scale**2, 10 * bumps])
        numbers, errors = (start.Start.unpack(units * each, len(scale))[1:] for each in (self.numbers, self.errors))
        misses = [
            math.hypot(*error) / (target * math.hypot(*number) + self.negligible + 1e-300)
            for number, error, target in zip(numbers, errors, TARGETS.values(), strict=True)
        ]
        return Estimate(0.0, discretisation=max(misses if self.request.greeks else misses[:1]))


def _tangents(request: Request) -> int:
    return request.problem.equation.process.bumps * request.greeks


def _with_tangents(plan: Plan[Discretisation], request: Request) -> Plan[Discretisation]:
    return plan._replace(levels=[replace(each, tangents=_tangents(request)) for each in plan.levels])


def _second_order_error(correction: float, discrepancy: float, coarsest: Discretisation) -> float:
    """From the sizes of Richardson's terms."""
    by_order = richardson.observed_order_error(correction, discrepancy)
    next_term = calibration.MESH_NEXT_TERM * correction / max(coarsest.mesh.shape)
    if coarsest.problem.continuous or (len(coarsest.axes) > 1 and any(axis.jumps.terminal for axis in coarsest.axes)):
        next_term = max(next_term, correction / calibration.MAX_GAIN_AT_BOUNDARY)
    return max(discrepancy / calibration.MESH_GAIN, calibration.MESH_ORDER_MARGIN * by_order, next_term)
