"""Values for the nodes that keep a kink or a jump between them from spoiling the order of convergence."""

from collections.abc import Callable
from functools import cache

import numpy as np
from jaxtyping import Float

from parabolax.core.arrays import HostVector, finite_or_zero
from parabolax.methods.finite_difference.mesh import Field, Nodes, spread_out, stretch

_POINTS = {1: 4, 2: 5, 3: 2}  # of the quadrature in each cell, by the number of states


def averaged(function: Callable[[list], Field], nodes: list[Nodes], rates: HostVector) -> Field:
    """The mean against each node's hat function, corrected so that a function linear in the state is unchanged."""
    shares, weights = _gauss(_POINTS[len(nodes)])
    points = []
    for p, rate in zip(nodes, rates, strict=True):
        lengths = stretch(rate, np.diff(p))[:, None] * shares
        points.append((p[:-1, None] + (np.log1p(rate * lengths) / rate if rate else lengths)).ravel())
    values = function(spread_out(points))
    for p, rate in zip(nodes[::-1], rates[::-1], strict=True):
        moments = (values.reshape(-1, len(shares)) @ weights).reshape(*values.shape[:-1], -1, 2)
        values = np.moveaxis(_at_nodes(moments, p, rate), -1, 0)
    return values


@cache
def _gauss(count: int) -> tuple[Float[np.ndarray, " k"], Float[np.ndarray, "k 2"]]:
    """Points on the unit interval, and their weights times the hat function of its left end and of its right end."""
    points, weights = np.polynomial.legendre.leggauss(count)
    return (1 + points) / 2, weights[:, None] * np.stack([1 - points, 1 + points], 1) / 2


def _at_nodes(moments: Float[np.ndarray, "... cells 2"], nodes: Nodes, rate: float) -> Field:
    gaps = np.diff(nodes)
    after, before = np.append(stretch(rate, gaps), 0), np.append(0, -stretch(rate, -gaps))
    means = np.zeros((*moments.shape[:-2], len(after)))
    means[..., :-1] = after[:-1] * moments[..., 0]
    means[..., 1:] += before[1:] * moments[..., 1]
    means /= before + after
    # A mean belongs to its hat's centroid, and a slope moves it to the node. A jump must not count as one.
    offsets, count = (after - before) / 3, len(after)
    slopes = np.diff(means) / (after[:-1] + np.exp(rate * gaps) * offsets[1:] - offsets[:-1])
    cells = (np.arange(count) + np.array([[-1], [0], [-2], [1]])).clip(0, count - 2)
    near, far = np.split(slopes[..., cells] * np.exp(rate * (nodes - nodes[cells])), 2, -2)
    gentler, limit = near.min(-2).clip(0) + near.max(-2).clip(max=0), 2 * abs(far).max(-2)
    return means - offsets * gentler.clip(-limit, limit)


def kink_correction(premium: Field) -> Field:
    """What to add to max(premium, 0), so that sums over the nodes do not depend on where in a cell it changes sign.

    It is the next term of the Euler-Maclaurin formula. The first axis is the batch.
    """
    found = np.zeros(premium.shape)
    for axis in range(1, premium.ndim):
        values, total = premium.swapaxes(axis, -1), found.swapaxes(axis, -1)
        left, right = values[..., :-1], values[..., 1:]
        share = left / (left - right)
        term = finite_or_zero(((left > 0) != (right > 0)) * abs(left - right) * (share**2 - share + 1 / 6) / 2)
        total[..., :-1] += finite_or_zero(term * (1 - share))
        total[..., 1:] += finite_or_zero(term * share)
    return found
