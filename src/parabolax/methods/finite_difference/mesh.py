"""The nodes in space: a frame of coordinates, and a graded axis for each of them."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Float, Int
from numpy.polynomial import chebyshev

from parabolax.core.arrays import HostPoints

Nodes: TypeAlias = Float[np.ndarray, " nodes"]
Field: TypeAlias = Float[np.ndarray, "*mesh"]

SAME = 1e-8  # in standard deviations: how closely a break point is located
_BREAK_WEIGHT = 0.25  # of the crowding at all of an axis's break points together, against that at the start
_BREAK_WIDTH = 0.05  # within which nodes crowd at a break point
_TABLE = np.sinh(np.linspace(-20, 20, 161))  # offsets from a centre, in units of its width


class Frame(NamedTuple):
    """The point p at time t has the working coordinates origin(t) + basis p. The start is p = 0.

    A unit of p is about a standard deviation. Along an axis with a `rate`, the user's state is exp(rate p).
    """

    path: Float[Any, "terms d"]  # of the origin, as a Chebyshev series over the horizon
    horizon: Float[Any, ""]
    basis: Float[Any, "d d"]
    inverse: Float[Any, "d d"]
    rate: Float[Any, " d"]

    def origin(self, t: Any) -> Float[Any, "*n d"]:
        return np.moveaxis(chebyshev.chebval(2 * t / self.horizon - 1, self.path), 0, -1)

    def to_working(self, t: Any, points: HostPoints) -> HostPoints:
        return self.origin(t) + points @ self.basis.T

    def from_working(self, t: Any, x: HostPoints) -> HostPoints:
        return (x - self.origin(t)) @ self.inverse.T


class Jumps(NamedTuple):
    """Which the data have along an axis."""

    terminal: bool = False
    off_nodes: bool = False  # in the other data, at a place that changes with time or along another axis


class Axis(NamedTuple):
    """The density of nodes is a sum of terms weight / sqrt(width^2 + (p - centre)^2), for the start and the breaks.

    Towards a wall it grows as one over the root of the distance, as does that of a square-root process.
    """

    low: float
    high: float
    breaks: Nodes  # where the data have a kink, a jump or a narrow feature, and so where a node must lie
    walls: tuple[bool, bool] = (False, False)  # whether the state cannot pass the low end, and the high end
    jumps: Jumps = Jumps()
    break_width: float = _BREAK_WIDTH

    @property
    def fixed(self) -> Nodes:
        """The nodes that every mesh has."""
        inside = self.breaks[(self.low < self.breaks) & (self.breaks < self.high)]
        return np.unique([self.low, 0, self.high, *inside])

    def within(self, low: float, high: float) -> "Axis":
        """With these ends, where it has no wall."""
        return self._replace(low=self.low if self.walls[0] else low, high=self.high if self.walls[1] else high)

    def nodes(self, cells: int, split: int = 1) -> Nodes:
        """Of this many cells, at least one between two fixed nodes, each then split in this many."""
        fixed, breaks = self.fixed, self.breaks[(self.low <= self.breaks) & (self.breaks <= self.high)]
        centres, count = np.append(0, breaks)[:, None], len(breaks)
        widths = np.append(1, np.full(count, self.break_width))[:, None]
        weights = np.append(1, np.full(count, _BREAK_WEIGHT / max(count, 1) ** 0.5))

        walls = [(side, end) for side, end, is_wall in zip((1, -1), self[:2], self.walls, strict=True) if is_wall]

        def integral(p: Nodes) -> Nodes:
            found = weights @ np.arcsinh((p - centres) / widths)
            return sum((side * np.arcsinh(abs(p - end) ** 0.5) for side, end in walls), found)

        def density(p: Nodes) -> Nodes:
            found = weights @ (1 / np.hypot(widths, p - centres))
            return sum(((4 * abs(p - end) * (1 + abs(p - end)) + 1e-300) ** -0.5 for _, end in walls), found)

        levels, order = integral(fixed), np.arange(len(fixed))
        spare = np.round(cells * (levels - levels[0]) / (levels[-1] - levels[0])) - order
        index = split * (np.maximum.accumulate(spare).clip(0, cells - order[-1]) + order)
        index[[0, -1]] = 0, split * cells
        wanted = np.interp(np.arange(split * cells + 1), index, levels)
        table = np.sort(np.vstack([centres + widths * _TABLE, *(end + 1e-8 * _TABLE for _, end in walls)]).ravel())
        table = table.clip(self.low, self.high)
        p = np.interp(wanted, integral(table), table)
        for _ in range(2):  # Newton's method, since extrapolation needs a smooth spacing
            p -= (integral(p) - wanted) / density(p)
        p[index.astype(int)] = fixed
        return p


class Mesh(NamedTuple):
    """The data may have two values at a break point. `sides` are the nodes, and then points on either side of those."""

    nodes: list[Nodes]
    breaks: list[Int[np.ndarray, " breaks"]]  # the inner nodes that lie on one

    @staticmethod
    def of(nodes: list[Nodes], axes: list[Axis]) -> "Mesh":
        pairs = zip(nodes, axes, strict=True)
        return Mesh(nodes, [1 + np.nonzero(each[1:-1, None] == axis.breaks)[0] for each, axis in pairs])

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.nodes))

    @property
    def start(self) -> tuple[int, ...]:
        return tuple(int(p.searchsorted(0)) for p in self.nodes)

    @property
    def sides(self) -> list[Float[np.ndarray, "..."]]:
        return spread_out([np.concatenate([p, p[k] - SAME, p[k] + SAME]) for p, k in zip(*self, strict=True)])

    def on_sides(self, field: Field) -> Field:
        """From its values at the nodes."""
        for axis, breaks in enumerate(self.breaks, -len(self.nodes)):
            field = np.concatenate([field, *[field.take(breaks, axis)] * 2], axis) if len(breaks) else field
        return field

    def on_nodes(self, field: Field, merge: Callable[[Field, Field, Field], Field]) -> Field:
        """From its values at `sides`. `merge` takes those below and above a break, and the lower cell's share."""
        for axis, (p, breaks) in enumerate(zip(*self, strict=True), -len(self.nodes)):
            if len(breaks):
                field = field.swapaxes(axis, -1)
                field, below, above = np.split(field, [len(p), len(p) + len(breaks)], -1)
                field[..., breaks] = merge(below, above, (p[breaks] - p[breaks - 1]) / (p[breaks + 1] - p[breaks - 1]))
                field = field.swapaxes(axis, -1)
        return field


def mean(below: Field, above: Field, share: Field) -> Field:
    return share * below + (1 - share) * above


def spread_out(nodes: list[Nodes]) -> list[Float[np.ndarray, "..."]]:
    """Each along its own axis, so that together they broadcast to the whole mesh."""
    return [each.reshape(-1, *[1] * (len(nodes) - 1 - k)) for k, each in enumerate(nodes)]


def stretch(rate: float, distance: Any) -> Any:
    """A distance along an axis, as measured in the user's state from the point where it begins."""
    return np.expm1(rate * distance) / rate if rate else distance
