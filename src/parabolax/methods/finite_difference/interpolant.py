"""The solution on a mesh, as a function of time and state: cubic interpolation, with an error for each cell."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from parabolax.core.arrays import HostPerPoint, HostPoints, HostVector, Times, ValueAndGradient
from parabolax.equation.equation import Equation
from parabolax.equation.events import Event
from parabolax.methods.finite_difference.mesh import Field, Frame, Mesh, Nodes, stretch
from parabolax.simulation.domain import Corners
from parabolax.solution.archive import Keys, stored_events
from parabolax.solution.value_function import ValueFunction

_FRAME = Keys("frame", "path horizon basis inverse rate")
_TABLE = Keys("mesh", "edges rows power region values errors exercised bound")


class Weights(NamedTuple):
    """Of the four nodes around each point of an axis."""

    cell: Int[np.ndarray, " n"]
    nodes: Int[np.ndarray, "n 4"]
    value: Float[np.ndarray, "n 4"]
    slope: Float[np.ndarray, "n 4"]

    @staticmethod
    def of(nodes: Nodes, breaks: Int[np.ndarray, " breaks"], rate: float, points: HostPerPoint) -> "Weights":
        """Lagrange's, in the user's state. They stay on one side of a break point. Beyond the ends they are linear."""
        inside, last = np.nan_to_num(points).clip(nodes[0], nodes[-1]), len(nodes) - 1
        cell = (np.searchsorted(nodes, inside, "right") - 1).clip(0, last - 1)
        ends = np.concatenate([[0], breaks, [last]])
        segment = np.searchsorted(ends, cell, "right")
        first = np.minimum(np.maximum(cell - 1, ends[segment - 1]), ends[segment] - 3).clip(0, last - 3)
        chosen = first[:, None] + np.arange(4)
        own = stretch(rate, nodes[chosen] - inside[:, None])
        a, b, c = (np.roll(own, k, 1) for k in (1, 2, 3))
        scale = 1 / ((own - a) * (own - b) * (own - c))
        slope, beyond = scale * (a * b + b * c + c * a), (points - inside)[:, None]
        return Weights(cell, chosen, slope * stretch(rate, beyond) - scale * a * b * c, slope * np.exp(rate * beyond))


def resampled(field: Field, axis: int, weights: Weights) -> Field:
    field = field.swapaxes(axis, -1)
    terms = (field[..., nodes] * weight for nodes, weight in zip(weights.nodes.T, weights.value.T, strict=True))
    return reduce(np.add, terms).swapaxes(axis, -1)


class Table(NamedTuple):
    """Its rows run from the horizon back to 0. Those of one period are even in (the time to its end)^(1 / power)."""

    edges: Times  # of the periods
    rows: Int[np.ndarray, " edges"]  # the first of each period, and then their number
    power: Float[Any, ""]
    region: Corners
    values: Float[np.ndarray, "rows ..."]
    errors: Float[np.ndarray, "rows ..."]  # from each row to the next, in units of the bound
    exercised: Bool[np.ndarray, "rows ..."]  # at all of a cell's corners
    bound: Float[Any, ""]  # on the error, wherever it counts as solved


@dataclass(frozen=True)
class Interpolant(ValueFunction):
    times: Times
    events: list[Event | None]
    frame: Frame
    mesh: Mesh
    table: Table

    @staticmethod
    def from_arrays(arrays: Mapping[str, Any]) -> "Interpolant":
        frame = Frame(*_FRAME.read(arrays))
        mesh = Mesh(*([arrays[f"mesh.{name}.{k}"] for k in range(len(frame.rate))] for name in ("nodes", "breaks")))
        return Interpolant(arrays["times"], stored_events(arrays), frame, mesh, Table(*_TABLE.read(arrays)))

    def to_arrays(self) -> dict[str, Any]:
        axes = {"nodes": self.mesh.nodes, "breaks": self.mesh.breaks}
        arrays = {f"mesh.{name}.{k}": each for name, found in axes.items() for k, each in enumerate(found)}
        return arrays | _FRAME.write(self.frame) | _TABLE.write(self.table)

    def at(self, equation: Equation, i: int, x: Float[Any, "n d"]) -> ValueAndGradient:
        return self.between(equation, i, np.full(len(x), self.times[i]), np.asarray(x), continuous=False)[0]

    def between(
        self, equation: Equation, i: int, t: HostPerPoint, x: HostPoints, *, continuous: bool
    ) -> tuple[ValueAndGradient, Bool[np.ndarray, " n"]]:
        table, points = self.table, self.frame.from_working(t, x)
        axes = [*map(Weights.of, *self.mesh, self.frame.rate, points.T)]
        weights = [self._in_time(t), *axes]
        index = np.zeros(len(t), int)
        for each, length in zip(weights, table.values.shape, strict=True):
            index = length * index[..., None] + each.nodes.reshape(len(t), *[1] * (index.ndim - 1), 4)
        found = [np.einsum("nk...,nk->n...", table.values.take(index), weights[0].value)]
        for axis in axes:  # the value so far, and then its derivative by each axis so far
            pairs = [(each, axis.value) for each in found] + [(found[0], axis.slope)]
            found = [np.einsum("nk...,nk->n...", *pair) for pair in pairs]
        cell = tuple(each.cell for each in weights)
        low, high = np.array([p[[0, -1]] for p in self.mesh.nodes]).T
        inside = ((low - 1e-6 <= points) & (points <= high + 1e-6)).all(1) & (table.errors[cell] <= 1)
        value = np.where(table.exercised[cell] & continuous, -np.inf, found[0])  # so that the payoff is taken exactly
        return ValueAndGradient(value, np.stack(found[1:], 1) @ self.frame.inverse), inside

    def _in_time(self, t: HostPerPoint) -> Weights:
        edges, rows = self.table.edges, self.table.rows
        period = (np.searchsorted(-edges, -t) - 1).clip(0, len(edges) - 2)
        left = ((edges[period] - t) / (edges[period] - edges[period + 1])).clip(0, 1)
        place = rows[period] + (np.diff(rows)[period] - 1 - 1e-9) * left ** (1 / self.table.power)
        ends = np.stack([rows[1:-1] - 1, rows[1:-1]], 1).ravel()
        return Weights.of(np.arange(rows[-1], dtype=float), ends, 0, place)

    def centre(self, i: int) -> HostVector:
        return self.frame.origin(self.times[i])

    def corners(self, i: int) -> Float[np.ndarray, "2 d"]:
        extents = self.table.region[:, None] * self.frame.basis
        return self.centre(i) + np.stack([extents.min(0), extents.max(0)]).sum(2)

    @property
    def scale(self) -> HostVector:
        return np.linalg.norm(self.frame.basis, axis=1)
