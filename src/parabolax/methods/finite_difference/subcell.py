"""Where in its cell an exercise boundary lies, on a single axis.

The discrete problem puts the boundary on a node. The error of that does not fall smoothly with the spacing, and if the
boundary rests near a node that all levels share, they make the same error and cannot see it. But the solution leaves
the obstacle as a parabola, so the force that holds the last exercised node down tells where the boundary is.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from parabolax.methods.finite_difference.operator import Fields, Mask, Stencil


class Boundaries(NamedTuple):
    """Nodes are numbered through the whole batch."""

    nodes: Int[np.ndarray, " k"]  # the last that are exercised
    free: Int[np.ndarray, " k"]  # their neighbours that are not
    offsets: Float[np.ndarray, " k"]  # of the boundaries, in cells towards those neighbours
    heights: Float[np.ndarray, " k"]  # of the parabolas above the obstacle at the nodes

    @staticmethod
    def of(exercised: Mask, residual: Fields, length: Fields, stencil: Stencil) -> "Boundaries":
        members, cells = np.nonzero(exercised[:, 2:-1] != exercised[:, 1:-2])
        left = members * exercised.shape[1] + cells + 1
        is_left = exercised.take(left)
        nodes, free, beyond = np.where(is_left, left + _LEFT, left + 1 - _LEFT)
        lower, upper, full = stencil.lower.take(nodes), stencil.upper.take(nodes), residual.take(beyond)
        offsets = residual.take(nodes) / full - 0.5
        # A larger force than the neighbour's is the mark of a kink in the obstacle, where the node is the boundary.
        offsets = np.minimum(offsets, 1 - offsets).clip(-0.5)
        is_smooth = exercised.take(beyond) & (full < 0) & (residual.take(nodes) > 1.5 * full)
        offsets = np.where(is_smooth & stencil.is_diffusive(nodes), offsets, 0)
        heights = -full * offsets**2 / (1 + length.take(members) * abs(lower + upper))
        return Boundaries(nodes, free, offsets, np.where(offsets != 0, heights, 0))

    def field(self, values: Float[np.ndarray, " k"], like: Fields) -> Fields:
        """With these values at the nodes, and zero elsewhere."""
        found = np.zeros(like.shape)
        found.put(self.nodes, values)
        return found

    def tangent(self, found: Fields) -> Fields:
        """What a derivative by a parameter must be at the nodes, to vanish on the boundaries instead."""
        return self.field(-self.offsets * found.take(self.free), found)


_LEFT = np.array([[0], [1], [-1]])  # from an exercised node with a free one to its right: itself, that, and the other
