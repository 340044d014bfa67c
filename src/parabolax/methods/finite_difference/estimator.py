"""Refinement of the meshes and of the box around them, until the start's value and derivatives are known."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Float

from parabolax.estimation import calibration, richardson
from parabolax.estimation.estimate import Estimate
from parabolax.estimation.pathwise import TARGETS
from parabolax.estimation.refine import Action, Estimator
from parabolax.methods.finite_difference import start
from parabolax.methods.finite_difference.discretisation import Discretisation
from parabolax.methods.finite_difference.layout import Layout, Plan, Resolution
from parabolax.methods.finite_difference.mesh import Field
from parabolax.methods.finite_difference.stepping import Solved, solve_all
from parabolax.methods.request import Request

_SHARE = 1 / 8  # of the work limit, past which another method deserves the rest
_DERIVATIVE_WORK = 1e8  # that may always be spent on derivatives, once the value is known
_ORDER = 2.5  # at which the error is expected to fall: between that of smooth and of free-boundary problems
_GROWTH = 1.3, 4.0  # the least and the most by which one refinement multiplies the cells of an axis
_DOMAIN_SHARE = 0.2  # of the target
_WIDENINGS = 3  # after which a price's exponent would overflow
_FAILURES = 3  # meshes in a row that give no digit
_NEARBY = 0.5  # standard deviations
_EXTRAPOLATION = np.array(richardson.weights(2))


class MeshEstimator(Estimator):
    """An action only plans solves, so that `solve_planned` can do those of many estimators as a batch."""

    most_nodes: float = 2e6  # of the finest level; a solve holds some fifty arrays of that size
    most_values: float = math.inf  # nodes times steps

    def __init__(self, request: Request, layout: Layout, resolution: Resolution, allowance: float) -> None:
        self.request, self.layout, self.resolution = request, layout, resolution
        self.limit = request.budget.spent + allowance
        self.balance = np.ones(len(resolution.cells) + 1)  # the root of each axis's share of the error, then time's
        self.latest = Estimate(0.0, discretisation=math.inf)
        self.rounds = self.failures = self.widenings = 0
        self.planned: Plan[Discretisation] | None = self.plan()

    def plan(self) -> Plan[Discretisation]:
        """One axis is cheap to refine in both space and time, so its balance is measured only if that is not enough."""
        is_probed = self.layout.problem.dimension > 1 or self.rounds > 0 or self.layout.fixed_steps is not None
        return self.layout.plan(self.resolution, is_probed)

    @abstractmethod
    def measure(self, plan: Plan[Discretisation], solved: Plan[Solved]) -> Estimate:
        """From solves that are all finite."""

    def estimate(self) -> Estimate:
        solve_planned([self])
        return self.latest

    def receive(self, plan: Plan[Discretisation], solved: Plan[Solved]) -> None:
        self.request.budget.spent += sum(each.work for each in plan.all)
        self.planned, self.rounds, self.failures = None, self.rounds + 1, self.failures + 1
        if not all(np.isfinite(each.u).all() for each in [*solved.levels, solved.other_box]):
            return
        self.latest = self.measure(plan, solved)
        self.failures *= not self.latest.discretisation <= abs(self.latest.value) + self.layout.domain.size
        if solved.probes:
            self.balance = _balance(plan, solved)

    def actions(self, estimate: Estimate, target: float) -> Iterator[Action]:
        is_narrow = estimate.domain > _DOMAIN_SHARE * target and not self.failures
        if is_narrow and self.widenings < _WIDENINGS and estimate.domain > estimate.discretisation / 10:
            resolution = self.resolution.scaled(np.append(np.full(len(self.resolution.cells), 1.1), 1))
            yield from self._affordable(resolution, 0.0, widen=True)
        if self.failures >= _FAILURES or (self.layout.fixed_steps and self.balance[-1] > 2 * self.balance[:-1].max()):
            return
        floor = estimate.rounding + estimate.domain * (self.widenings == _WIDENINGS)
        excess = (
            1.5 * estimate.discretisation / max(target - estimate.error + estimate.discretisation, target / 2, 1e-300)
        )
        growth = (
            2.0
            if self.failures
            else min(max(excess ** (1 / _ORDER), _GROWTH[0]), _GROWTH[1] ** (2 / len(self.balance)))
        )
        while growth >= _GROWTH[0]:
            yield from self._affordable(self.resolution.scaled(growth * self.balance), floor, widen=False)
            growth /= 1.2

    def _affordable(self, resolution: Resolution, floor: float, *, widen: bool) -> Iterator[Action]:
        nodes, steps, work = self.layout.size(resolution)
        is_within_limit = self.request.budget.spent + work < self.limit
        if is_within_limit and nodes <= self.most_nodes and nodes * steps <= self.most_values:
            yield Action(partial(self._move_to, resolution, widen), work, floor)

    def _move_to(self, resolution: Resolution, widen: bool) -> None:
        if widen:
            self.layout, self.widenings = self.layout.widened(), self.widenings + 1
        self.resolution = self.layout.enough(resolution)
        self.planned = self.plan()


class StartEstimator(MeshEstimator):
    """It refines for the value. After `turn_to_derivatives`, its estimate is of their errors against their targets."""

    def __init__(self, request: Request, steps: int | None) -> None:
        self.tangents = request.problem.equation.process.bumps * request.greeks
        self.is_for_derivatives, self.is_at_boundary, self.steps = False, False, 0
        layout = Layout.of(request.problem, request.partition, request.tolerance.negligible, steps)
        accuracy = request.target(size := layout.domain.size, size) / (size or 1)
        allowance = _SHARE * request.budget.work if request.budget.seconds is None else math.inf
        super().__init__(request, layout, layout.first_resolution(accuracy), allowance)

    def plan(self) -> Plan[Discretisation]:
        plan = super().plan()
        return plan._replace(levels=[replace(each, tangents=self.tangents) for each in plan.levels])

    def measure(self, plan: Plan[Discretisation], solved: Plan[Solved]) -> Estimate:
        levels = np.array([*map(start.read, plan.levels, solved.levels)])
        self.numbers, correction, discrepancy = _EXTRAPOLATION @ levels
        at_boundary = start.boundary_error(plan.levels[0], solved.levels[0])
        self.is_at_boundary = bool(at_boundary.any())
        around = _around_start(
            plan, _EXTRAPOLATION[2] @ np.stack(_on_coarsest(plan, [each.u for each in solved.levels]), -2)
        )
        self.terms = correction[0], discrepancy[0], around, at_boundary[0]
        discrepancy[0] = max(abs(discrepancy[0]), around)
        mesh = extrapolation_error(abs(correction), abs(discrepancy)) + at_boundary
        other = start.read(plan.other_box, solved.other_box)
        domain = np.append(abs(other - levels[-1, : len(other)]), np.zeros(self.tangents))
        rounding = calibration.MESH_ROUNDING * (abs(self.numbers) + abs(self.numbers[0]) * (np.arange(len(mesh)) == 0))
        self.errors, self.steps = mesh + domain + rounding, sum(plan.levels[0].counts)
        if self.is_for_derivatives:
            return self._derivatives()
        return Estimate(
            float(self.numbers[0]), rounding=float(rounding[0]), discretisation=float(mesh[0]), domain=float(domain[0])
        )

    def target(self, estimate: Estimate) -> float:
        return 1.0 if self.is_for_derivatives else self.request.target(estimate.value, self.layout.domain.size)

    def turn_to_derivatives(self) -> None:
        """The value stays as it is, so that it does not depend on whether derivatives were asked for."""
        self.negligible = self.target(self.latest)
        self.is_for_derivatives, self.latest = True, self._derivatives()
        spent = self.request.budget.spent
        self.limit = spent + self.request.derivative_work * max(_DERIVATIVE_WORK, spent / 2)

    def _derivatives(self) -> Estimate:
        """Each counts by its effect on the value over a standard deviation, and need not beat the value's own error."""
        d, process = self.layout.problem.dimension, self.layout.problem.equation.process
        scale = np.linalg.norm(self.layout.domain.frame.basis, axis=1)
        units = np.concatenate([[1], scale, scale**2, 10 * process.bump_sizes()[: self.tangents]])
        numbers, errors = (start.Start.unpack(units * each, d)[1:] for each in (self.numbers, self.errors))
        misses = [
            np.linalg.norm(error) / (target * np.linalg.norm(number) + self.negligible / 10 + 1e-300)
            for number, error, target in zip(numbers, errors, TARGETS.values(), strict=True)
        ]
        return Estimate(math.inf, discretisation=float(max(misses if self.request.greeks else misses[:1])))


def solve_planned(estimators: Sequence[MeshEstimator]) -> None:
    waiting = [(each, each.planned) for each in estimators if each.planned is not None]
    solved = iter(solve_all([problem for _, plan in waiting for problem in plan.all]))
    with np.errstate(all="ignore"):
        for estimator, plan in waiting:
            estimator.receive(plan, plan.like(solved))


def extrapolation_error(correction: Any, discrepancy: Any) -> Any:
    """From the sizes of Richardson's terms. Either can vanish by chance, most easily beside an exercise boundary."""
    return np.maximum(discrepancy / calibration.MESH_GAIN, correction / calibration.MAX_MESH_GAIN)


def _balance(plan: Plan[Discretisation], solved: Plan[Solved]) -> Float[np.ndarray, " axes"]:
    """Factors on the cells and the steps that would make the errors equal, from the change when each is doubled."""
    probes = _on_coarsest(plan, [each.u for each in solved.probes])
    changes = np.array([_around_start(plan, each - solved.levels[-1].u) for each in probes])
    return np.sqrt(np.nan_to_num(changes / changes.mean(), nan=1.0))


def _on_coarsest(plan: Plan[Discretisation], fields: list[Field]) -> list[Field]:
    shape = plan.levels[-1].mesh.shape
    return [
        each[*(slice(None, None, (n - 1) // (m - 1)) for n, m in zip(each.shape, shape, strict=True))]
        for each in fields
    ]


def _around_start(plan: Plan[Discretisation], field: Field) -> float:
    """The root mean square near the start, which does not vanish by chance as the value at one point can."""
    weights = math.prod(np.ix_(*(np.exp(-((p / _NEARBY) ** 2)) for p in plan.levels[-1].mesh.nodes)))
    return math.sqrt(np.sum((field * np.sqrt(weights)) ** 2) / np.sum(weights))
