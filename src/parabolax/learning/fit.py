"""The value function of a neural method: a network for every date, and the region in which each was trained."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import Bool, Float

from parabolax.core.arrays import HostPerPoint, HostPoints, HostVector, Times, ValueAndGradient
from parabolax.equation.equation import Equation
from parabolax.equation.events import Event, apply_event
from parabolax.learning.network import DateNetwork, evaluate
from parabolax.solution.archive import Keys, stored_events
from parabolax.solution.value_function import ValueFunction

Net = TypeVar("Net", bound=DateNetwork)

_REGION = Keys("region", "axes bounds")

_ROUNDING = np.array([[-1e-6], [1e-6]])  # added to a lower and an upper bound
_OUTLIERS = 3  # the farthest training points, which are left outside because the fit is poor there


class Region(NamedTuple):
    """Lower and upper bounds on the scaled coordinates, on their projections along k axes, and on their radius."""

    axes: Float[np.ndarray, "d k"]
    bounds: Float[np.ndarray, "dates 2 d+k+1"]

    @staticmethod
    def extent(axes: Float[np.ndarray, "d k"], coordinates: HostPoints) -> Float[np.ndarray, "2 d+k+1"]:
        """The bounds of one date's training points."""
        measures = _measures(axes, coordinates)
        low, high = measures.min(0), measures.max(0)
        # Among many coordinates some are bound to pass their sampled range. The radius keeps the margin in check.
        margin, radius = (high - low) / 10, np.sort(np.linalg.norm(coordinates, axis=1))[-1 - _OUTLIERS]
        return np.stack([low - margin, np.append((high + margin)[:-1], radius)])

    @staticmethod
    def boxes(corners: Float[np.ndarray, "dates 2 d"]) -> "Region":
        """From each date's two corners, in scaled coordinates."""
        radii = np.broadcast_to([[0], [1e30]], (len(corners), 2, 1))
        return Region(np.zeros((corners.shape[2], 0)), np.concatenate([corners + _ROUNDING, radii], axis=2))

    def trim(self, coordinates: HostPoints) -> "Region":
        """Cut boxes to the extent of some points along their principal axes."""
        axes, d = np.linalg.eigh(coordinates.T @ coordinates).eigenvectors, coordinates.shape[1]
        extent = Region.extent(axes, coordinates)[:, d:-1] + _ROUNDING
        return Region(axes, np.array([np.hstack([each[:, :d], extent, each[:, d:]]) for each in self.bounds]))

    def contains(self, i: int, share: HostPerPoint, coordinates: HostPoints) -> Bool[np.ndarray, " n"]:
        """For points that are `share` of the way from date i to the next."""
        measures = _measures(self.axes, coordinates)
        low, high = (start + share[:, None] * (end - start) for start, end in self.bounds[i : i + 2].swapaxes(0, 1))
        return ((low <= measures) & (measures <= high)).all(1)


def _measures(axes: Float[np.ndarray, "d k"], coordinates: HostPoints) -> Float[np.ndarray, "n d+k+1"]:
    projections = np.einsum("nd,dk->nk", coordinates, axes)
    return np.column_stack([coordinates, projections, np.linalg.norm(coordinates, axis=1)])


@dataclass(frozen=True)
class Fit(ValueFunction, Generic[Net]):
    times: Times
    events: list[Event | None]
    networks: list[Net]  # the last is the terminal function itself
    region: Region

    @staticmethod
    def from_arrays(kind: type[Net], arrays: Mapping[str, Any]) -> "Fit[Net]":
        return Fit(arrays["times"], stored_events(arrays), kind.from_arrays(arrays), Region(*_REGION.read(arrays)))

    def to_arrays(self) -> dict[str, Any]:
        return self.networks[0].to_arrays(self.networks) | _REGION.write(self.region)

    def at(self, equation: Equation, i: int, x: Float[Any, "n d"]) -> ValueAndGradient:
        return evaluate(equation, self.networks[i], x, 0.0).solution

    def between(
        self, equation: Equation, i: int, t: HostPerPoint, x: HostPoints, *, continuous: bool
    ) -> tuple[ValueAndGradient, Bool[np.ndarray, " n"]]:
        """Linearly along the drift, so that each date is asked about the region that was solved for it."""
        share, drift = (t - self.times[i]) / (self.times[i + 1] - self.times[i]), self.centre(i + 1) - self.centre(i)
        earlier = x - share[:, None] * drift
        near, far = self.at(equation, i, earlier), self.at(equation, i + 1, earlier + drift)
        if (event := self.events[i + 1]) is not None and not continuous:
            far, _ = apply_event(event, equation, float(self.times[i + 1]), earlier + drift, far)
        near, far = jax.device_get((near, far))
        value = near.value + np.where(share == 0, 0, share * (far.value - near.value))
        gradient = near.gradient + share[:, None] * (far.gradient - near.gradient)
        return ValueAndGradient(value, gradient), self.region.contains(
            i, share, (earlier - self.centre(i)) / self.scale
        )

    def centre(self, i: int) -> HostVector:
        return np.asarray(self.networks[i].scaling.centre)

    def corners(self, i: int) -> Float[np.ndarray, "2 d"]:
        return self.centre(i) + self.region.bounds[i, :, : len(self.scale)] * self.scale

    @property
    def scale(self) -> HostVector:
        return np.asarray(self.networks[0].scaling.scale)

    @property
    def leading_direction(self) -> HostVector:
        return getattr(self.networks[0], "leading_direction", super().leading_direction)

    def nearest(self, t: float) -> Net:
        """The network whose date is nearest, other than the terminal function."""
        return self.networks[int(np.argmin(abs(self.times[:-1] - t)))]
