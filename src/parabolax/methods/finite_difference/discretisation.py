"""A problem on one mesh, with one sequence of time steps."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from parabolax.core.arrays import Times
from parabolax.equation.events import Exercise, decide
from parabolax.equation.problem import Problem
from parabolax.methods.finite_difference.averaging import averaged, kink_correction
from parabolax.methods.finite_difference.data import Data
from parabolax.methods.finite_difference.mesh import Axis, Field, Mesh, mean
from parabolax.methods.finite_difference.operator import Differences, Fields, Operator, Stencil
from parabolax.methods.finite_difference.periods import Periods
from parabolax.methods.finite_difference.pointwise import Coefficients

_JUMP = 1e-5  # a relative difference between the two sides of a break point, which its slope cannot explain
_PENALTY = 1e7  # times over the horizon
_INTERIOR = 0.8  # of the box
_NODE_WORK = 15  # for each node, step and axis, in the units of the work limit
_STEP_WORK = 1e4


@dataclass(frozen=True, eq=False)
class Discretisation:
    """Its fields have a batch of one as their first axis."""

    problem: Problem
    data: Data
    axes: list[Axis]
    mesh: Mesh
    periods: Periods
    counts: tuple[int, ...]  # of steps, by period
    tangents: int = 0  # how many derivatives by the process's parameters are solved for too
    keeps_history: bool = False

    @property
    def shape(self) -> tuple:
        """What the members of a batch must share."""
        problem = self.problem
        alone = (problem.equation.has_driver or problem.dimension > 1) and id(self)
        steps = self.counts, self.periods.is_event, self.periods.power
        return self.mesh.shape, steps, problem.continuous, self.data.varies, self.tangents, self.keeps_history, alone

    @property
    def work(self) -> float:
        return work(self.problem, self.mesh.shape, sum(self.counts))

    @property
    def interior(self) -> tuple[slice, ...]:
        """The nodes that are well inside the box, whatever the mesh's own ends."""
        ends = (np.where(axis.walls, np.inf, _INTERIOR) * [min(axis.low, -1), max(axis.high, 1)] for axis in self.axes)
        return tuple(slice(*p.searchsorted(each)) for p, each in zip(self.mesh.nodes, ends, strict=True))

    @cached_property
    def terminal(self) -> Fields:
        def function(points: list[Any]) -> Field:
            terminal, obstacle = self.data.payoffs(self.problem.horizon, points)
            return np.maximum(terminal, obstacle) if self.periods.is_event[0] else terminal

        return averaged(function, self.mesh.nodes, self.data.frame.rate)[None]

    def obstacle(self, times: Times) -> Fields:
        """By time. At a jump it takes the larger value, since a path that touches the jump also crosses it."""

        def merge(below: Field, above: Field, share: Field) -> Field:
            middle = _unless_jump(below, above, share)
            return np.where(np.isfinite(middle), middle, np.maximum(below, above))

        values = self.data.obstacle_table(times, self._sides)
        return np.where((values := self.mesh.on_nodes(values, merge)) <= self.problem.lower_bound, -np.inf, values)

    def exercise(self, t: float, u: Fields) -> tuple[Fields, Fields]:
        """The solution just before an exercise date, and the share of each node's cell in which it is exercised."""
        mesh, event = self.mesh, Exercise(self.problem.lower_bound)
        payoff = self.data.payoffs(t, self._sides).obstacle
        decision = decide(event, payoff, np.where(np.isnan(payoff), np.nan, mesh.on_sides(u)))
        exercised = mesh.on_nodes(1.0 * decision.ends, mean)
        correction = kink_correction(mesh.on_nodes(decision.premium, _unless_jump))
        return mesh.on_nodes(decision.value, mean) + correction, exercised

    def generators(self, period: int, t: float) -> list[Operator]:
        """The process's generator, and then its derivative for each tangent."""
        mesh, t = self.mesh, t if self.data.varies else self.periods.edges[period : period + 2].mean()
        if self.problem.equation.process.is_homogeneous:
            found = self.data.uniform_coefficients(t)[: 1 + self.tangents]
        else:
            found = [
                Coefficients(mesh.on_nodes(drift, mean), mesh.on_nodes(diffusivity, mean if k else _harmonic_mean))
                for k, (drift, diffusivity) in enumerate(self.data.coefficients(t, self._sides)[: 1 + self.tangents])
            ]
        generator, *derivatives = (Operator.of(self.differences, self.data.frame.rate, each) for each in found)
        return [generator if self.problem.equation.linear else self._with_slopes_held(generator), *derivatives]

    def linearise(self, generator: Operator, t: float, length: Fields, u: Fields) -> Operator:
        """With the driver and the upwinding that suit u. Growth is capped, since more could make the step singular."""
        if not self.problem.equation.has_driver:
            return generator.upwinded(u)
        mesh, y, gradient = self.mesh, np.maximum(u, self.problem.lower_bound), generator.gradient(u)
        found = self.data.driver(t, self._sides, mesh.on_sides(y), [*map(mesh.on_sides, gradient)])
        value, reaction, drift = (mesh.on_nodes(each, mean) for each in found)
        reaction = np.minimum(reaction, 0.5 / length)
        source = value - reaction * y + (0 if generator.source is None else generator.source)
        if self.problem.equation.uses_z:
            generator, source = generator.with_drift(drift), source - (drift * gradient).sum(0)
        return replace(generator.upwinded(u), reaction=reaction, source=source)

    @cached_property
    def differences(self) -> list[Differences]:
        nodes, rates = self.mesh.nodes, self.data.frame.rate
        return [Differences.on(nodes[k], rates[k], k, len(nodes)) for k in range(len(nodes))]

    def _with_slopes_held(self, generator: Operator) -> Operator:
        """Each open end follows its neighbour, by a penalty. Left to itself, a nonlinear driver could blow up there."""
        stencils, source, rate = [], 0, _PENALTY / self.problem.horizon
        for k, (own, (first, _, inner), axis) in enumerate(
            zip(generator.stencils, self.differences, self.axes, strict=True)
        ):
            penalty = Stencil(
                rate * (1 - inner) * (first.lower != 0) * (not axis.walls[1]),
                rate * (1 - inner) * (first.upper != 0) * (not axis.walls[0]),
            )
            stencils.append(Stencil(own.lower + penalty.lower, own.upper + penalty.upper))
            source = source - penalty.apply(k, self.terminal)
        return replace(generator, stencils=stencils, source=source)

    @cached_property
    def _sides(self) -> list[Any]:
        return self.mesh.sides


def work(problem: Problem, shape: tuple[int, ...], steps: int) -> float:
    """Of a solve for the value. An obstacle doubles it, and so do data that must be read at every step."""
    equation = problem.equation
    factor = (1 + problem.continuous) * (1 + 3 * equation.has_driver + 2 * (not equation.process.is_piecewise_constant))
    return factor * steps * len(shape) * (_NODE_WORK * math.prod(shape) + _STEP_WORK)


def _harmonic_mean(below: Field, above: Field, share: Field) -> Field:
    """Where the diffusivity jumps, it is the second derivative, and so its inverse, that is averaged over the cells."""
    return np.where(below * above > 0, below * above / mean(above, below, share), mean(below, above, share))


def _unless_jump(below: Field, above: Field, share: Field) -> Field:
    return np.where(abs(above - below) <= _JUMP * (abs(above) + abs(below)), (below + above) / 2, np.nan)
