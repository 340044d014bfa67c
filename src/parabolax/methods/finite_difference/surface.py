"""The whole surface, solved when it is first asked for, and refined until the error of the start covers it too."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import numpy as np
from jaxtyping import Float

from parabolax.core.arrays import Times
from parabolax.core.errors import SolverError, ToleranceWarning
from parabolax.core.runtime import one_blas_thread, precision
from parabolax.equation.events import Event, Exercise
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
from parabolax.simulation.domain import Corners
from parabolax.simulation.partition import Partition
from parabolax.solution.surface import Surface

History = Float[np.ndarray, "times ..."]

_WORK = 2.5e9
_WIDER = 1.4  # the box, since the edge of the region is that much nearer to it than the start is
_COVERED = {1: 1 - 1e-5, 2: 0.998, 3: 0.99}  # the share of the region at which refinement stops, by states
_LEAST_COVERED = 0.9  # below which the surface gets a wider bar of its own
_MARKS = np.linspace(0, 1, 11)  # shares of the horizon that are dates, for plots


def fit_surface(
    problem: Problem, unit: Callable[[Times], Times], partition: Partition, rotates: bool, start: Estimate
) -> Surface:
    """With the start's value. A cell in which the start's error is not reached does not count as solved."""
    value, error = start.value, start.error
    request = replace(Request.of(problem, atol=error or 1e-300), unit=unit)
    with precision(double=True), one_blas_thread():
        estimator = _SurfaceEstimator(request, Layout.of(problem, partition, request.tolerance.negligible, rotates))
        refine(estimator, request.budget)
    if (function := estimator.function) is None:
        cause = "would not fit in memory" if estimator.is_too_large else "is unstable away from the start"
        raise SolverError(f"the surface of finite-difference {cause}; use backward")
    if (bound := function.table.bound) > max(error, 1e-30):
        message = f"the work limit came first: away from the start the error is {bound:.2g}, not {error:.2g}"
        warnings.warn(message, ToleranceWarning, stacklevel=2)
    surface = Surface.of(problem, function)
    return surface if value <= request.intrinsic.value else surface.corrected(problem.start, value, None)


class _SurfaceEstimator(MeshEstimator):
    most_values = 8e6  # which are stored

    def __init__(self, request: Request, layout: Layout) -> None:
        self.function: Interpolant | None = None
        self.bar, layout = request.tolerance.target(0, 0), layout.widened(_WIDER)
        if any(len(axis.breaks) for axis in layout.axes) or request.problem.obstacle is not None:
            layout = layout.sharpened()
        layout = replace(layout, periods=layout.periods._replace(fewest=3))  # for a cubic in each period
        super().__init__(request, layout, layout.first_resolution(self.bar / (layout.domain.size or 1)), _WORK)

    def target(self, estimate: Estimate) -> float:
        return self.bar

    def plan(self) -> Plan[Discretisation]:
        levels, other_box, probes = super().plan()
        *levels, other_box = (replace(each, keeps_history=True) for each in [*levels, other_box])
        return Plan(levels, other_box, probes)

    def measure(self, plan: Plan[Discretisation], solved: Plan[Solved]) -> Estimate:
        layout, finest = self.layout, plan.levels[0]
        histories = zip(*(each.history for each in [*solved.levels, solved.other_box]), strict=True)
        by_period = [self._period(plan, *each) for each in histories]
        values, mesh_errors, domain_errors = map(np.concatenate, zip(*by_period, strict=True))
        times = np.concatenate([layout.periods.data_times(*each) for each in enumerate(finest.counts)])
        units = self.request.unit(times).clip(max=1).reshape(-1, *[1] * len(layout.axes))
        mesh_errors, domain_errors = mesh_errors / units, domain_errors / units
        errors, volumes = mesh_errors + domain_errors, _volumes(finest, layout.domain.region)
        bound = max(self.bar, _quantile(errors, volumes, _LEAST_COVERED))
        table = Table(
            edges=layout.periods.edges,
            rows=np.cumsum([0, *(count + 1 for count in finest.counts)]),
            power=layout.periods.power,
            region=layout.domain.region,
            values=values,
            errors=(errors / bound).astype(np.float16),
            exercised=np.concatenate([_by_cell(each > 0, np.minimum) for each in solved.levels[0].exercised]),
            bound=bound,
        )
        self.function = Interpolant(*_dates(layout.problem), layout.domain.frame, finest.mesh, table)
        covered = _COVERED[len(layout.axes)]
        discretisation, domain = (_quantile(each, volumes, covered) for each in (mesh_errors, domain_errors))
        return Estimate(0.0, discretisation=discretisation, domain=domain)

    def _period(self, plan: Plan[Discretisation], *histories: History) -> tuple[History, History, History]:
        """Its extrapolated values; and for each cell, the error from the mesh and that from the box.

        The first is judged from the same extrapolation one level down, and so includes the error of interpolation.
        """
        from scipy.ndimage import maximum_filter  # SciPy is slow to import

        (fine, middle, coarse), (*levels, other) = (each.mesh for each in plan.levels), histories
        values = self._extrapolated(levels[0], levels[1], fine, middle)
        rougher = self._finer(self._extrapolated(levels[1], levels[2], middle, coarse), middle, fine)
        errors = maximum_filter(abs(values - rougher), 3) / calibration.SURFACE_GAIN  # at one node it may well vanish
        change = _by_cell(abs(self._resampled(other, plan.other_box.mesh, coarse) - levels[2]), np.maximum)
        for axis in range(change.ndim):
            change = change.repeat(4, axis)
        return values, _by_cell(errors, np.maximum), change[: len(values)]

    def _extrapolated(self, finer: History, coarser: History, mesh: Mesh, coarser_mesh: Mesh) -> History:
        change = finer[(slice(None, None, 2),) * finer.ndim] - coarser
        return finer + self._finer(change, coarser_mesh, mesh) / (2**self.layout.order - 1)

    def _finer(self, field: History, mesh: Mesh, finer: Mesh) -> History:
        """On the next level."""
        rows, halves = np.arange(len(field), dtype=float), np.arange(2 * len(field) - 1) / 2
        return resampled(self._resampled(field, mesh, finer), 0, Weights.of(rows, np.zeros(0, int), 0, halves))

    def _resampled(self, field: History, mesh: Mesh, other: Mesh) -> History:
        for axis, weights in enumerate(map(Weights.of, *mesh, self.layout.domain.frame.rate, other.nodes), 1):
            field = resampled(field, axis, weights)
        return field


def _volumes(level: Discretisation, region: Corners) -> History:
    """Of each cell's part in the region."""
    steps = [np.append(np.diff(level.periods.elapsed(*each)), 0) for each in enumerate(level.counts)]
    cells = [np.diff(p.clip(*ends)) for p, ends in zip(level.mesh.nodes, region.T, strict=True)]
    return reduce(np.multiply.outer, cells, np.concatenate(steps))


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


def _dates(problem: Problem) -> tuple[Times, list[Event | None]]:
    required = np.union1d([0, problem.horizon], problem.required_dates)
    marks = problem.horizon * _MARKS
    times = np.union1d(required, marks[abs(marks[:, None] - required).min(1) > problem.horizon / 100])
    return times, [Exercise(problem.lower_bound) if due else None for due in np.isin(times, problem.event_dates(times))]
