"""The whole surface, solved when it is first asked for, and refined until the error of the start covers it too."""

import math
from dataclasses import replace
from functools import reduce

import numpy as np
from jaxtyping import Float

from parabolax.core.errors import SolverError
from parabolax.core.runtime import one_blas_thread, precision
from parabolax.equation.events import Exercise
from parabolax.equation.problem import Problem
from parabolax.estimation import calibration
from parabolax.estimation.estimate import Estimate
from parabolax.estimation.refine import refine
from parabolax.methods.finite_difference.discretisation import Discretisation
from parabolax.methods.finite_difference.interpolant import Interpolant, Table, Weights, resampled
from parabolax.methods.finite_difference.layout import Layout, Plan
from parabolax.methods.finite_difference.mesh import Mesh
from parabolax.methods.finite_difference.refinement import MeshEstimator
from parabolax.methods.finite_difference.stepping import Solved
from parabolax.methods.request import Request
from parabolax.simulation.partition import Partition
from parabolax.solution.surface import Surface

History = Float[np.ndarray, "times ..."]

_WORK = 2.5e9
_WIDER = 1.4  # the box, since the edge of the region is that much nearer to it than the start is
_UNCOVERED = {1: 1e-6, 2: 1e-3, 3: 1e-2}  # the share of the region's volume that may stay outside the bar, by states
_MARKS = np.linspace(0, 1, 11)  # shares of the horizon that are dates, for plots


def fit_surface(problem: Problem, partition: Partition, rotates: bool, value: float, error: float) -> Surface:
    """With this value at the start. Where this error cannot be reached, it does not count as solved."""
    request = Request.of(problem, atol=error or 1e-300)
    with precision(double=True), one_blas_thread():
        estimator = _SurfaceEstimator(request, partition, rotates)
        refine(estimator, request.budget)
    if estimator.function is None:
        raise SolverError("finite-difference is unstable away from the start, so it has no surface; use backward")
    surface = Surface.of(problem, estimator.function)
    return surface if value <= request.intrinsic.value else surface.corrected(problem.start, value, None)


class _SurfaceEstimator(MeshEstimator):
    most_values = 8e6  # which are stored

    def __init__(self, request: Request, partition: Partition, rotates: bool) -> None:
        self.function: Interpolant | None = None
        layout = Layout.of(request.problem, partition, request.tolerance.negligible, rotates).widened(_WIDER)
        if request.problem.dimension == 1 and (len(layout.axes[0].breaks) or request.problem.obstacle):
            layout = layout.sharpened()
        resolution = layout.first_resolution(request.tolerance.target(0, 0) / (layout.domain.size or 1))
        super().__init__(request, replace(layout, periods=layout.periods._replace(fewest=3)), resolution, _WORK)

    def target(self, estimate: Estimate) -> float:
        return self.request.tolerance.target(0, 0)

    def plan(self) -> Plan[Discretisation]:
        levels, other_box, probes = super().plan()
        return Plan(
            [replace(each, keeps_history=True) for each in levels], replace(other_box, keeps_history=True), probes
        )

    def measure(self, plan: Plan[Discretisation], solved: Plan[Solved]) -> Estimate:
        layout, (fine, middle, coarse) = self.layout, (each.mesh for each in plan.levels)
        values, errors, domain = [], [], []
        for *levels, other in zip(*(each.history for each in [*solved.levels, solved.other_box]), strict=True):
            values.append(self._extrapolated(levels[0], levels[1], fine, middle))
            rougher = self._finer(self._extrapolated(levels[1], levels[2], middle, coarse), middle, fine)
            errors.append(_by_cell(abs(values[-1] - rougher) / calibration.SURFACE_GAIN, np.maximum).astype(np.float32))
            change = _by_cell(abs(self._resampled(other, plan.other_box.mesh, coarse) - levels[2]), np.maximum)
            domain.append(
                reduce(lambda field, axis: field.repeat(4, axis), range(change.ndim), change.astype(np.float32))[
                    : len(errors[-1])
                ]
            )
        exercised = [_by_cell(each > 0, np.minimum) for each in solved.levels[0].exercised]
        errors, domain = np.concatenate(errors), np.concatenate(domain)
        rows, periods = np.cumsum([0, *map(len, values)]), layout.periods
        found = np.concatenate(values), errors + domain, np.concatenate(exercised), self.target(self.latest)
        table = Table(periods.edges, rows, periods.power, layout.domain.region, *found)
        self.function = Interpolant(*_dates(layout.problem), layout.domain.frame, fine, table)
        volumes = self._volumes(plan.levels[0])
        mesh_error, domain_error = (
            _quantile(each, volumes, 1 - _UNCOVERED[len(fine.nodes)]) for each in (errors, domain)
        )
        return Estimate(math.inf, discretisation=mesh_error, domain=domain_error)

    def _extrapolated(self, finer: History, coarser: History, mesh: Mesh, coarser_mesh: Mesh) -> History:
        change = finer[(slice(None, None, 2),) * finer.ndim] - coarser
        return finer + self._finer(change, coarser_mesh, mesh) / calibration.SECOND_ORDER_GAIN

    def _finer(self, field: History, mesh: Mesh, finer: Mesh) -> History:
        """On the next level."""
        rows, halves = np.arange(len(field), dtype=float), np.arange(2 * len(field) - 1) / 2
        return resampled(self._resampled(field, mesh, finer), 0, Weights.of(rows, np.zeros(0, int), 0, halves))

    def _resampled(self, field: History, mesh: Mesh, other: Mesh) -> History:
        for axis, weights in enumerate(map(Weights.of, *mesh, self.layout.domain.frame.rate, other.nodes), 1):
            field = resampled(field, axis, weights)
        return field

    def _volumes(self, level: Discretisation) -> History:
        """Of each cell's part in the region."""
        steps = [np.diff(level.periods.elapsed(*each), append=np.nan) for each in enumerate(level.counts)]
        cells = [np.diff(p.clip(*ends)) for p, ends in zip(level.mesh.nodes, self.layout.domain.region.T, strict=True)]
        return math.prod(np.ix_(*(np.nan_to_num(each).astype(np.float32) for each in [np.concatenate(steps), *cells])))


def _by_cell(field: History, combine: np.ufunc) -> History:
    """Over each cell's corners. The last row, which begins no step, stays."""
    field = combine(field, np.concatenate([field[1:], field[-1:]]))
    for axis in range(1, field.ndim):
        field = field.swapaxes(axis, -1)
        field = combine(field[..., 1:], field[..., :-1]).swapaxes(axis, -1)
    return field


def _quantile(errors: History, volumes: History, share: float) -> float:
    """To within a tenth, by a histogram of their logarithms."""
    bins = (8 * (np.log2(np.nan_to_num(errors, nan=np.inf).clip(2.0**-126, 2.0**126)) + 127)).astype(int)
    totals = np.bincount(bins.ravel(), volumes.ravel()).cumsum()
    return float(2 ** ((np.searchsorted(totals, share * totals[-1]) + 1) / 8 - 127))


def _dates(problem: Problem) -> tuple[np.ndarray, list]:
    required = np.union1d([0, problem.horizon], problem.required_dates)
    marks = problem.horizon * _MARKS
    times = np.union1d(required, marks[abs(marks[:, None] - required).min(1) > problem.horizon / 100])
    return times, [Exercise(problem.lower_bound) if due else None for due in np.isin(times, problem.event_dates(times))]
