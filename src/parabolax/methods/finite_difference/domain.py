"""The box in which a mesh lies. It holds the paths, and all the data that can reach the start from further out."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from parabolax.core.arrays import HostPoints, HostVector, finite_or_zero
from parabolax.equation.equation import Equation, require_finite
from parabolax.methods.finite_difference.data import Data
from parabolax.methods.finite_difference.mesh import Frame
from parabolax.methods.finite_difference.pilot import fit_frame, run_pilot
from parabolax.simulation.domain import Corners
from parabolax.simulation.partition import Partition

_MARGIN = 1.7  # the box, in units of the region that paths visit
_FARTHEST = 1e3  # standard deviations, up to which the data are searched
_EXPONENTS = -300, 40  # of a price on a first mesh. On wider cells above it, the averages would lose all digits


class Domain(NamedTuple):
    frame: Frame
    region: Corners  # that paths visit, and in which the surface is wanted
    box: Corners
    size: float  # of the data along paths

    @staticmethod
    def of(equation: Equation, partition: Partition, negligible: Callable[[float], float], rotates: bool) -> "Domain":
        """`negligible` gives the error that a value of some size can bear."""
        pilot = run_pilot(equation, partition)
        frame, times, paths = fit_frame(equation, pilot, partition, rotates), pilot.times, pilot.paths
        points, data = frame.from_working(times[:, None], paths), Data(equation, frame)
        visited = np.stack([np.minimum(points.min((0, 1)), -1), np.maximum(points.max((0, 1)), 1)])
        spread = abs(frame.inverse) @ equation.spread
        region, starts = visited + np.outer([-1, 1], spread), np.linspace(-spread, spread, points.shape[1])
        size, far = _look_around(data, points[-1], starts, negligible)
        wanted = np.vstack([region + (_MARGIN - 1) * visited.clip(-3, 3), far])
        limits = np.outer(_EXPONENTS, 1 / np.maximum(frame.rate, 1e-100))
        return Domain(frame, region.clip(*limits), np.stack([wanted.min(0), wanted.max(0)]).clip(*limits), size)


def _look_around(
    data: Data, ends: HostPoints, starts: HostPoints, negligible: Callable[[float], float]
) -> tuple[float, HostPoints]:
    """The size of the data on paths from these starts, and the points beyond them that matter.

    Far data matter if they are large enough to make up for their small chance, or if the driver steers there.
    """
    equation, horizon, count = data.equation, float(data.equation.horizon), len(ends)
    ways = _cloud(ends.shape[1])
    points, squares = np.vstack([ends + starts, ends.mean(0) + ways]), (ways**2).sum(1)
    terminal, obstacle = data.payoffs(horizon / 2, list(points.T))
    require_finite("terminal", terminal[:count], equation, data.frame.to_working(horizon, points[:count]))
    values, sizes = terminal, np.fmax(abs(terminal), obstacle)
    if equation.has_driver:
        driver = data.driver(horizon / 2, list(points.T), 0, list(0 * points.T))
        source = driver.value / np.maximum(1 / horizon, -driver.reaction)  # it builds up until the decay balances it
        values, sizes = terminal + source, sizes + abs(source)
    near, beyond = np.split(finite_or_zero(sizes), [count])
    size = float(near.mean() or 1e-6 * beyond[np.argmax(beyond > 0)])  # if no path meets any data, from the nearest
    found = [points[count:][beyond * np.exp(-squares / 2) > negligible(size)]]
    if equation.uses_z:  # at the mean slope of the data along the way, would its drift cover half of that way?
        slopes = ways.T * (values[count:] - np.median(values[:count])) / squares
        drift = data.driver(horizon / 2, list(points[count:].T), terminal[count:], list(slopes)).drift
        is_steered = finite_or_zero(horizon * (drift * ways.T).sum(0)) > squares / 2
        found.append((points[count:] + 3 * ways / np.sqrt(squares)[:, None])[is_steered])
    return size, np.vstack(found)


@cache
def _cloud(d: int) -> HostPoints:
    """Points in all directions, from the nearest to the farthest."""
    count = 512 if d == 1 else 15_872
    directions = np.random.default_rng(0).normal(size=(count, d)) if d > 1 else (-1.0) ** np.arange(count)[:, None]
    radii: HostVector = np.geomspace(1, _FARTHEST, count)
    return directions * (radii / np.linalg.norm(directions, axis=1))[:, None]
