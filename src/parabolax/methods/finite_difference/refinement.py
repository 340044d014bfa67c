"""What to do when the error is too large: finer cells, more steps or a wider box."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from jaxtyping import Float

from parabolax.estimation.estimate import Estimate
from parabolax.estimation.refine import Action, Estimator
from parabolax.methods.finite_difference.discretisation import Discretisation
from parabolax.methods.finite_difference.layout import Layout, Plan, Resolution
from parabolax.methods.finite_difference.mesh import Field
from parabolax.methods.finite_difference.stepping import Solved, solve_all
from parabolax.methods.request import Request

_LEAST_GROWTH, _MOST_GROWTH = 1.3, 16  # of the cells of an axis in a round, and of the nodes times the steps
_DOMAIN_SHARE = 0.2  # of the target
_WIDENINGS = 3  # after which a price's exponent would overflow
_FAILURES = 3  # rounds in a row that give no digit
_FIRST_MESH_ALLOWANCE = 3  # times the values that may be stored
_NEARBY = 0.35  # standard deviations, or in the logarithm of a price if that is less


class MeshEstimator(Estimator):
    """An action only plans the next round's solves, so that `solve_planned` can do those of many as a batch."""

    most_nodes = 2e6  # of the finest level; a solve holds some fifty arrays of that size
    most_values = math.inf  # nodes times steps

    def __init__(self, request: Request, layout: Layout, resolution: Resolution, allowance: float) -> None:
        self.request, self.layout, self.resolutions = request, layout, [resolution]
        self.limit = request.budget.spent + allowance
        self.balance = np.ones(len(resolution.cells) + 1)  # the root of each axis's share of the error, then time's
        self.latest = Estimate(0.0, discretisation=math.inf)  # from the last round that gave a digit
        self.failures = self.widenings = 0
        self._plan_next()

    def plan(self) -> Plan[Discretisation]:
        """One axis is cheap to refine in both space and time, so its balance is measured only if that is not enough."""
        is_probed = self.layout.problem.dimension > 1 or len(self.resolutions) > 1 or bool(self.layout.fixed_steps)
        return self.layout.plan(self.resolutions[-1], is_probed)

    @abstractmethod
    def measure(self, plan: Plan[Discretisation], solved: Plan[Solved]) -> Estimate | None:
        """From solves that are all finite. None says that they give no digit."""

    def estimate(self) -> Estimate:
        solve_planned([self])
        return self.latest

    def receive(self, plan: Plan[Discretisation], solved: Plan[Solved]) -> None:
        self.request.budget.spent += sum(each.work for each in plan.all)
        is_finite = all(np.isfinite(each.u).all() for each in [*solved.levels, solved.other_box])
        estimate = self.measure(plan, solved) if is_finite else None
        self.is_planned, self.failures = False, 0 if estimate else self.failures + 1
        self.latest = estimate or self.latest
        self.balance = _balance(plan, solved) if estimate and solved.probes else np.ones(len(self.balance))

    def actions(self, estimate: Estimate, target: float) -> Iterator[Action]:
        layout, resolution = self.layout, self.resolutions[-1]
        if self.is_too_large:
            return
        if self.failures:
            if self.failures < (_FAILURES if math.isinf(estimate.error) else 2):
                yield from self._affordable(resolution.scaled(2 * self.balance))
            return
        may_widen = self.widenings < _WIDENINGS
        if may_widen and estimate.domain > max(_DOMAIN_SHARE * target, estimate.discretisation / 2):
            # Long implicit steps have heavy tails, and so overstate how far the edge is felt.
            factors = np.append(np.full(len(resolution.cells), 1.1), 1.4)
            yield from self._affordable(resolution.scaled(factors), widen=True)
        if layout.fixed_steps and self.balance[-1] > 2 * self.balance[:-1].max():
            return
        room = max(target - estimate.error + estimate.discretisation, target / 2, 1e-300)
        growth = (1.3 * estimate.discretisation / room) ** (1 / layout.expected_order)
        growth = max(min(growth, _MOST_GROWTH ** (1 / len(self.balance))), _LEAST_GROWTH)
        floor = estimate.rounding + estimate.domain * (not may_widen)
        while growth >= _LEAST_GROWTH:
            yield from self._affordable(resolution.scaled(growth * self.balance), floor)
            growth /= 1.2

    def _affordable(self, resolution: Resolution, floor: float = 0.0, *, widen: bool = False) -> Iterator[Action]:
        nodes, steps, work = self.layout.size(resolution)
        is_within_limit = self.request.budget.spent + work < self.limit
        if is_within_limit and nodes <= self.most_nodes and nodes * steps <= self.most_values:
            yield Action(partial(self._move_to, resolution, widen), work / 2, floor)  # it needs no contingency

    def _plan_next(self) -> None:
        """A first mesh, or one that has just found more break points, may be larger than any that was offered."""
        nodes, steps, _ = self.layout.size(self.resolutions[-1])
        self.is_too_large = nodes > self.most_nodes or nodes * steps > _FIRST_MESH_ALLOWANCE * self.most_values
        self.is_planned = not self.is_too_large

    def _move_to(self, resolution: Resolution, widen: bool) -> None:
        if widen:
            self.layout, self.widenings = self.layout.widened(), self.widenings + 1
        self.resolutions.append(self.layout.enough(resolution))
        self._plan_next()


def solve_planned(estimators: Sequence[MeshEstimator]) -> None:
    waiting = [(each, each.plan()) for each in estimators if each.is_planned]
    try:
        solved = iter(solve_all([problem for _, plan in waiting for problem in plan.all]))
    except MemoryError:
        for estimator, _ in waiting:
            estimator.is_planned, estimator.is_too_large = False, True
        return
    with np.errstate(all="ignore"):
        for estimator, plan in waiting:
            estimator.receive(plan, plan.like(solved))


def on_coarsest(plan: Plan[Discretisation], field: Field) -> Field:
    """A field of any level or probe, at the nodes of the coarsest level."""
    strides = ((n - 1) // (m - 1) for n, m in zip(field.shape, plan.levels[-1].mesh.shape, strict=True))
    return field[tuple(slice(None, None, each) for each in strides)]


def around_start(plan: Plan[Discretisation], field: Field) -> float:
    """The root mean square near the start, which does not vanish by chance as the value at one point can."""
    axes = zip(plan.levels[-1].mesh.nodes, plan.levels[-1].data.frame.rate.clip(1), strict=True)
    weights = math.prod(np.ix_(*(np.exp(-((p * rate / _NEARBY) ** 2) / 2) for p, rate in axes)))
    return float(np.linalg.norm(field * weights) / np.linalg.norm(weights))


def _balance(plan: Plan[Discretisation], solved: Plan[Solved]) -> Float[np.ndarray, " axes"]:
    """Factors on the cells and the steps that would make the errors equal, from the change when each is doubled."""
    changes = np.array([around_start(plan, on_coarsest(plan, each.u) - solved.levels[-1].u) for each in solved.probes])
    return np.sqrt(np.nan_to_num(changes / changes.mean(), nan=1.0))
