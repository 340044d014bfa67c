"""The value and its derivatives at the start, read from a solved mesh."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from parabolax.core.arrays import HostVector, finite_or_zero
from parabolax.methods.finite_difference.discretisation import Discretisation
from parabolax.methods.finite_difference.stepping import Solved


class Start(NamedTuple):
    """Derivatives are by the working coordinates."""

    value: Float[np.ndarray, " 1"]
    gradient: HostVector
    curvature: HostVector  # the diagonal of the Hessian
    by_parameters: Float[np.ndarray, " bumps"]

    @staticmethod
    def unpack(numbers: Float[np.ndarray, "... k"], d: int) -> "Start":
        """From the same numbers along one axis."""
        return Start(
            numbers[..., :1], numbers[..., 1 : d + 1], numbers[..., d + 1 : 2 * d + 1], numbers[..., 2 * d + 1 :]
        )


def read(level: Discretisation, solved: Solved) -> Float[np.ndarray, " k"]:
    """The numbers of a `Start`. The differences are the scheme's own, which have its order on an uneven mesh too."""
    frame, at, d = level.data.frame, level.mesh.start, len(level.mesh.nodes)
    centres = [min(max(k, 1), n - 2) for k, n in zip(at, level.mesh.shape, strict=True)]
    patch = solved.u[tuple(slice(k - 1, k + 2) for k in centres)] - solved.u[at]
    for p, k, centre, (first, second, _) in zip(level.mesh.nodes, at, centres, level.differences, strict=True):
        slope, bend = (
            np.array([low.flat[centre], -low.flat[centre] - up.flat[centre], up.flat[centre]])
            for low, up in (first, second)
        )
        weights = np.array([np.arange(3) == 1 + k - centre, slope - p[centre] * bend, bend])
        patch = (weights @ patch.reshape(3, -1)).T.reshape(patch.shape)  # now by the order of the derivative
    orders = np.eye(d, dtype=int)
    gradient, hessian = patch[*orders], patch[*(orders[:, None] + orders[:, :, None])]
    curvature = (frame.inverse.T @ (hessian + np.diag(frame.rate * gradient)) * frame.inverse.T).sum(1)
    return np.concatenate([[solved.u[at]], gradient @ frame.inverse, curvature, [each[at] for each in solved.tangents]])


def boundary_error(level: Discretisation, solved: Solved) -> Float[np.ndarray, " k"]:
    """What the numbers may owe to an exercise boundary within a cell of the start, which all levels can misplace alike.

    There the solution leaves the obstacle as a parabola, whose height a little further out gives its curvature.
    """
    at, inverse, d = level.mesh.start, abs(level.data.frame.inverse), len(level.mesh.nodes)
    found = np.zeros(1 + 2 * d + len(solved.tangents))
    near, around = (tuple(slice(max(k - reach, 0), k + reach + 1) for k in at) for reach in (1, 2))
    if solved.premium is None or len(np.unique(solved.premium[near] < -1e-12 * abs(solved.u[near]))) == 1:
        return found
    height = np.nan_to_num(-solved.premium[around], posinf=0).max()
    spacing = np.array([np.diff(p[each]).mean() for p, each in zip(level.mesh.nodes, around, strict=True)])
    slopes = (1 / spacing) @ inverse
    tangents = [np.ptp(each[near]) for each in solved.tangents]
    return np.concatenate([[height / 8], height * slopes / 2, 2 * height * slopes**2, tangents])


def drift_boundary_error(level: Discretisation, solved: Solved) -> float:
    """What the value may owe to an exercise boundary on a single axis, where drift keeps it from being located.

    Half a cell from the boundary, the parabola is at most an eighth of its height two nodes out.
    """
    if solved.premium is None or solved.premium.ndim > 1:
        return 0.0
    exercised = solved.premium == 0
    cells = np.flatnonzero(exercised[2:-2] != exercised[3:-1]) + 2
    nodes, further = cells + ~exercised[cells], np.where(exercised[cells], cells + 2, cells - 1)
    stencil = level.generators(len(level.counts) - 1, 0.0)[0].stencils[0]
    is_inside = (level.interior[0].start <= nodes) & (nodes < level.interior[0].stop)
    is_loose = is_inside & ~stencil.is_diffusive(nodes) & ~np.isin(nodes, level.mesh.breaks[0])
    return float(finite_or_zero(-solved.premium[further[is_loose]]).sum() / 8)
