"""Where a problem's meshes lie, how fine they are, and which of them are solved to measure the error."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Generic, NamedTuple

import numpy as np
from jaxtyping import Float

from parabolax.core.jit import T
from parabolax.equation.problem import Problem
from parabolax.methods.finite_difference.breaks import find_axes
from parabolax.methods.finite_difference.data import Data
from parabolax.methods.finite_difference.discretisation import Discretisation, work
from parabolax.methods.finite_difference.domain import Domain
from parabolax.methods.finite_difference.mesh import Axis, Mesh, Nodes
from parabolax.methods.finite_difference.periods import Periods
from parabolax.simulation.partition import Partition

_SPLITS = 4, 2, 1  # the parts into which each level cuts the cells and the steps of the coarsest
_OUTER = 2 ** (np.arange(1, 5) / 4)  # further nodes, as multiples of an axis's end
_INNER = 0.85  # of an axis's end: where a narrower box ends
_SHARP = {1: (1e-3, 4), 2: (1e-2, 3)}  # the width at break points and the power of the steps: on one axis, and on more
_SEARCHED_PIECES = 4  # of the partition, at which break points are looked for
_COUNTS = np.unique(np.round(2 ** (np.arange(4, 100) / 4))).astype(int)
_LINE_COUNTS = np.sort(np.outer([2, 3], 2 ** np.arange(24)), None)  # fewer, so that many problems share a shape
_LINE_CELLS = 24, 32, 48, 64, 96, 128, 192  # of a first mesh on one axis: each is three times as accurate
_FIRST_CELLS = {2: 10, 3: 6}  # by the number of states


class Resolution(NamedTuple):
    """Of the coarsest level."""

    cells: tuple[int, ...]  # by axis
    steps: int

    def scaled(self, factors: Float[np.ndarray, " axes"]) -> "Resolution":
        """By a factor for each axis and one for time. Nothing gets coarser."""
        wanted = np.array([*self.cells, self.steps]) * factors.clip(1)
        counts = _LINE_COUNTS if len(self.cells) == 1 else _COUNTS
        *cells, steps = counts[np.searchsorted(counts, 0.95 * wanted).clip(max=len(counts) - 1)].tolist()
        return Resolution(tuple(map(max, cells, self.cells)), max(steps, self.steps))


class Plan(NamedTuple, Generic[T]):
    """The solves of one round, or their results."""

    levels: list[T]  # nested, and the finest first
    other_box: T  # the coarsest level, in a wider box or a narrower one
    probes: list[T]  # the coarsest level with twice the cells on each axis in turn, and with twice the steps

    @property
    def all(self) -> list[T]:
        return [*self.levels, self.other_box, *self.probes]

    def like(self, results: Iterator[Any]) -> "Plan[Any]":
        """From results in the order of `all`."""
        return Plan([*islice(results, len(self.levels))], next(results), [*islice(results, len(self.probes))])


@dataclass(frozen=True)
class Layout:
    problem: Problem
    data: Data
    domain: Domain
    periods: Periods
    axes: list[Axis]
    partition: Partition
    fixed_steps: int | None  # of the finest level, if the user chose them

    @staticmethod
    @np.errstate(all="ignore")
    def of(
        problem: Problem,
        partition: Partition,
        negligible: Callable[[float], float],
        rotates: bool,
        fixed_steps: int | None = None,
    ) -> "Layout":
        domain = Domain.of(problem.equation, partition, negligible, rotates)
        data, periods = Data(problem.equation, domain.frame), Periods.of(problem, partition)
        layout = Layout(problem, data, domain, periods, _axes(data, domain, partition), partition, fixed_steps)
        return layout.sharpened() if layout._feels_terminal_jump and problem.dimension == 1 else layout

    @property
    def order(self) -> int:
        """Of convergence. A jump lowers it, unless nodes lie on it or crowd around it."""
        is_rough = any(axis.jumps.off_nodes for axis in self.axes) or (self._feels_terminal_jump and len(self.axes) > 1)
        return 1 if is_rough else 2

    @property
    def expected_order(self) -> float:
        """Of the extrapolated value, by which a refinement is planned. An exercise boundary costs about a half."""
        return self.order + 1 - self.problem.continuous / 2

    @property
    def _may_reach_far(self) -> bool:
        """On wide cells far out, a nonlinear driver can blow up, and rotated axes cannot follow a price's growth."""
        return self.problem.equation.linear and not self.rotates

    @property
    def _feels_terminal_jump(self) -> bool:
        """Beside it the gradient is unbounded, and a driver that is nonlinear in that feels the very first moments."""
        equation = self.problem.equation
        return equation.uses_z and not equation.linear and any(axis.jumps.terminal for axis in self.axes)

    @property
    def rotates(self) -> bool:
        return int(np.count_nonzero(self.domain.frame.basis)) > len(self.axes)

    def sharpened(self) -> "Layout":
        """With nodes and steps so crowded at the break points and the horizon as to follow the layers there."""
        width, power = _SHARP[min(len(self.axes), 2)]
        axes = [axis._replace(break_width=width) for axis in self.axes]
        return replace(self, axes=axes, periods=self.periods._replace(power=power))

    @np.errstate(all="ignore")
    def widened(self, factor: float | None = None) -> "Layout":
        """By default to the wider box, or by as much as the narrower one leaves out."""
        factor = factor or (_OUTER[-1] if self._may_reach_far else 1 / _INNER)
        domain = self.domain._replace(box=factor * self.domain.box)
        axes = [
            axis._replace(break_width=self.axes[0].break_width) for axis in _axes(self.data, domain, self.partition)
        ]
        return replace(self, domain=domain, axes=axes)

    def first_resolution(self, accuracy: float) -> Resolution:
        """On one axis, what usually gives this relative accuracy. On more, a cheap one from which to plan."""
        d = len(self.axes)
        growth = np.log(self.problem.equation.process.expected_growth(self.problem.horizon)).max(initial=0)
        steps = math.ceil(4 * growth)  # an implicit step is singular if a forward grows by a factor e in it
        if d > 1:
            return self.enough(Resolution((_FIRST_CELLS[d],) * d, max(4, steps)))
        cells = _LINE_CELLS[min(int(math.log(1 + 6e-4 / max(accuracy, 1e-300), 3)), len(_LINE_CELLS) - 1)]
        return self.enough(Resolution((cells,), max(cells // 4, steps)))

    def enough(self, resolution: Resolution) -> Resolution:
        """With two cells for each node that an axis must have, and one for each factor e in price up to a break.

        Cells that are wider than that would keep the paths from it on every level alike.
        """
        cells = []
        for count, axis, rate in zip(resolution.cells, self.axes, self.domain.frame.rate, strict=True):
            fixed = axis.fixed
            cells.append(max(count, 2 * len(fixed) - 2, math.ceil(rate * abs(fixed[1:-1]).max(initial=0))))
        return resolution._replace(cells=tuple(cells))

    def size(self, resolution: Resolution) -> tuple[int, int, float]:
        """The nodes and the steps of the finest level, and roughly the work of a round."""
        shape = tuple(_SPLITS[0] * count + 1 for count in resolution.cells)
        steps = _SPLITS[0] * int(self._counts(resolution).sum())
        return math.prod(shape), steps, 1.5 * work(self.problem, shape, steps)

    def plan(self, resolution: Resolution, is_probed: bool) -> Plan[Discretisation]:
        finest = [axis.nodes(cells, _SPLITS[0]) for axis, cells in zip(self.axes, resolution.cells, strict=True)]
        counts, d = self._counts(resolution), len(finest)

        def split(parts: Sequence[int]) -> Discretisation:
            return self.on([p[:: _SPLITS[0] // k] for p, k in zip(finest, parts, strict=False)], parts[-1] * counts)

        levels = [split([parts] * (d + 1)) for parts in _SPLITS]
        probes = [*map(split, (1 + np.eye(d + 1, dtype=int)).tolist())] if is_probed else []
        other_box = [*map(self._other_box, levels[-1].mesh.nodes, self.axes)]
        return Plan(levels, self.on(other_box, counts), probes)

    def on(self, nodes: list[Nodes], counts: Any) -> Discretisation:
        return Discretisation(
            self.problem, self.data, self.axes, Mesh.of(nodes, self.axes), self.periods, tuple(map(int, counts))
        )

    def _counts(self, resolution: Resolution) -> Any:
        if self.fixed_steps:
            return np.array(self.periods.counts_in_all(-(-self.fixed_steps // _SPLITS[0])))
        return np.array(self.periods.counts(resolution.steps))

    def _other_box(self, p: Nodes, axis: Axis) -> Nodes:
        """Twice as wide if that is safe, and otherwise narrower."""
        below, above = (np.zeros(0) if is_wall else _OUTER for is_wall in axis.walls)
        if self._may_reach_far:
            return np.concatenate([p[0] * below[::-1], p, p[-1] * above])
        low, high = p[[0, -1]] * np.where(axis.walls, 1, _INNER)
        return np.concatenate([[low], p[(low < p) & (p < high)], [high]])


def _axes(data: Data, domain: Domain, partition: Partition) -> list[Axis]:
    """They are searched as far as the wider box reaches."""
    starts, lengths = partition.edges[:-1], np.diff(partition.edges)
    times = (starts + 0.618 * lengths)[:: -(-partition.pieces // _SEARCHED_PIECES)]
    found = find_axes(data, domain._replace(box=1.05 * _OUTER[-1] * domain.box), times)
    return [axis.within(low, high) for axis, (low, high) in zip(found, domain.box.T, strict=True)]
