"""A search along each axis for the points at which the data have a jump, a kink or a feature narrower than a mesh.

Nested meshes can all miss such a point in the same way, and so agree with one another. A node on it prevents that.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from jaxtyping import Float

from parabolax.core.arrays import HostVector, Times, finite_or_zero
from parabolax.methods.finite_difference.data import Data
from parabolax.methods.finite_difference.domain import Domain
from parabolax.methods.finite_difference.mesh import SAME, Axis, Jumps, Nodes

Samples: TypeAlias = Float[np.ndarray, "data ..."]

_SAMPLES = 1024  # on a line
_WINDOW = 8  # samples on either side of a break point, beyond which the data look smooth again
_CONTRAST = 10  # of a second difference there, against those beyond the window
_ZOOMS, _ZOOM = 4, np.linspace(-1, 1, 129)  # each narrows a bracket 64 times
_MOST = {1: 64, 2: 24, 3: 8}  # break points on an axis, by the number of states
_NEAR = 100 * SAME  # two break points that are closer than this count as one
_DYING, _CLOSED = 1e-2, 1e-5  # the most variance, and outward move, that a wall's coefficients give over the horizon
_ASIDE = np.array([0.41, 0.29, 0.53])  # a second line's offset. Only a break that both lines cross is along the mesh


def find_axes(data: Data, domain: Domain, times: Times) -> list[Axis]:
    """The box's axes with their break points at these times. An axis ends early where the state cannot go on."""
    return [_axis(data, k, domain, times) for k in range(domain.box.shape[1])]


def _axis(data: Data, k: int, domain: Domain, times: Times) -> Axis:
    ends, d = domain.box[:, k], domain.box.shape[1]

    def on_line(offset: HostVector) -> Nodes:
        return _search(lambda p: _read(data, k, times, [p if j == k else offset[j] for j in range(d)]), *ends)

    breaks = on_line(np.zeros(d))
    jumps = _jumps(data, k, times, breaks)
    if d > 1 and len(breaks):
        breaks = breaks[(abs(breaks[:, None] - on_line(_ASIDE[:d])) < _NEAR).any(1)]
    if len(breaks) > _MOST[d]:  # the nearest come first
        left_out = _jumps(data, k, times, breaks[_MOST[d] :], has_nodes=False)
        breaks, jumps = breaks[: _MOST[d]], jumps._replace(off_nodes=jumps.off_nodes or any(left_out))
    breaks = np.unique(np.where(abs(breaks) < SAME, 0, breaks))
    walls = np.array([_wall(data, k, side, breaks, domain, times) for side in (-1, 1)])
    is_wall = np.isfinite(walls)
    low, high = np.where(is_wall, walls, ends)
    breaks = breaks[(low + _NEAR < breaks) & (breaks < high - _NEAR)]
    return Axis(low, high, breaks, (is_wall[0], is_wall[1]), jumps)


def _read(data: Data, k: int, times: Times, points: list) -> Samples:
    """All the data at some points of a line. The last row says whether they are all numbers."""
    samples = np.concatenate(data.everything(times.reshape(-1, *[1] * points[k].ndim), points))
    samples = np.maximum(samples.reshape(-1, *points[k].shape), -1e300)  # an obstacle may well be minus infinity
    return np.concatenate([finite_or_zero(samples), [np.isfinite(samples).all(0)]])


def _search(read: Callable[[Nodes], Samples], low: float, high: float) -> Nodes:
    """The isolated peaks of any datum's second differences, each located by repeated zooming."""
    p = np.sinh(np.linspace(np.arcsinh(low), np.arcsinh(high), _SAMPLES))
    samples = read(p)
    bends, inner = abs(np.diff(samples, 2)), slice(_WINDOW, -_WINDOW)
    rounding = 1e-9 * abs(samples[:, 1:-1][:, inner]) + 1e-12 * abs(samples[:, abs(p) < 3]).max(1, keepdims=True)
    beside = np.maximum(bends[:, : -2 * _WINDOW], bends[:, 2 * _WINDOW :])
    np.maximum(beside[:, 2:], beside[:, :-2].copy(), out=beside[:, 2:])  # so that the zeros of a wave do not count
    rows, columns = np.nonzero(bends[:, inner] > _CONTRAST * beside + rounding)
    is_peak = bends[rows[:, None], columns[:, None] + np.arange(2 * _WINDOW + 1)].argmax(1) == _WINDOW
    rows, columns = rows[is_peak], columns[is_peak] + _WINDOW + 1
    nearest = np.argsort(abs(p[columns]), kind="stable")[: 4 * _MOST[1]]
    rows, columns, each = rows[nearest], columns[nearest], np.arange(len(nearest))
    centres, radii = p[columns], 1.5 * (p[columns + 1] - p[columns])
    for _ in range(_ZOOMS if len(rows) else 0):
        trial = centres[:, None] + radii[:, None] * _ZOOM
        bends = abs(np.diff(read(trial)[rows, each], 2))
        centres, radii = trial[each, bends.argmax(1) + 1], radii / 60
    repeats = np.tril(abs(centres[:, None] - centres) < _NEAR, -1).any(1)
    return centres[~repeats]


def _jumps(data: Data, k: int, times: Times, breaks: Nodes, *, has_nodes: bool = True) -> Jumps:
    """A jump is off the nodes if it is not at the same break point a little aside and earlier."""
    if not len(breaks):
        return Jumps()
    places = np.array([0, 1])[:, None, None, None]
    sides = breaks + np.array([-SAME, SAME, -_NEAR, _NEAR])[:, None]
    points = [sides if j == k else places * _ASIDE[j] for j in range(len(data.equation.start))]
    values = finite_or_zero(data.everything(times[:, None, None] * (1 - places / 100), points)[0])
    across, around = (np.diff(values[..., each, :], axis=-2)[..., 0, :] for each in ([0, 1], [2, 3]))
    is_jump = abs(across) > np.maximum(abs(around) / 2, 1e-9 * abs(values).max(-2))
    here, aside = is_jump.swapaxes(0, 1)
    return Jumps(terminal=bool(here[0].any()), off_nodes=bool((here & ~(aside & has_nodes))[1:].any()))


def _wall(data: Data, k: int, side: int, breaks: Nodes, domain: Domain, times: Times) -> float:
    """The nearest break point on one side that the state cannot pass, or infinity.

    There the noise dies out and the drift does not lead on. Beyond the paths, it is enough that the data end.
    """
    breaks, d = breaks[side * breaks >= 0], domain.box.shape[1]
    if not len(breaks):
        return side * np.inf
    inside = side * np.maximum(side * breaks - SAME / 4, 0)
    beyond = [breaks + side * _NEAR if j == k else 0 for j in range(d)]
    is_wall = side * breaks > side * domain.region[(side + 1) // 2, k]
    if is_wall.any():
        is_wall &= _read(data, k, times, beyond)[-1] == 0
    if not data.equation.process.exact:
        distances = side * np.array([0, 1e4 * SAME])[:, None, None, None]
        lines = [inside[:, None, None] - distances if j == k else np.array([0, _ASIDE[j]]) for j in range(d)]
        drift, diffusivity = (data.equation.horizon * each for each in data.coefficients(times[:, None], lines)[0])
        variance, further = diffusivity[k, k]
        is_wall |= ((variance <= np.minimum(further / 4, _DYING)) & (side * drift[k, 0] < _CLOSED)).all((1, 2))
    return side * (side * inside[is_wall]).min(initial=np.inf)
