"""A pilot run, and the frame that fits its paths. Its noise is always the same, so a mesh owes nothing to a seed."""

from functools import cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.polynomial import chebyshev

from parabolax.core.arrays import HostPoints, HostVector, Times, finite_or_zero
from parabolax.core.errors import Diverged
from parabolax.equation.equation import Equation
from parabolax.methods.finite_difference.data import Data
from parabolax.methods.finite_difference.mesh import Frame
from parabolax.simulation.grid import Grid, required_times
from parabolax.simulation.noise import Noise
from parabolax.simulation.partition import Partition
from parabolax.simulation.paths import simulate

_PATHS = 512  # of the pilot run. The farthest go about three standard deviations
_STEPS = 16
_CURVE_STEPS, _CURVE_DEGREE = 512, 40  # of a frame that must bend to follow the paths
_BENT = 6  # standard deviations from a straight way, at which it must
_STILL = 0.03  # the scale of a coordinate that has no noise, as a share of its size
_NO_NOISE = 1e-7  # in a logarithm or a standard deviation: over less, second differences would be all rounding
_CORRELATED = 0.05  # a weaker correlation is not worth a rotation
_TRAVEL = 2  # standard deviations; a shorter way is not worth a moving frame


class Pilot(NamedTuple):
    times: Times
    paths: Float[np.ndarray, "dates n d"]
    covariance: Float[np.ndarray, "d d"]  # of the noise at the start, over the whole horizon


def run_pilot(equation: Equation, partition: Partition, steps: int = _STEPS, noise_scale: float = 1) -> Pilot:
    process, start, horizon, d = equation.process, equation.start, float(equation.horizon), len(equation.start)
    edges = np.union1d(required_times(process, horizon, with_jumps=True), partition.edges)
    plain = Data(equation, Frame(np.stack([start, 0 * start]), equation.horizon, np.eye(d), np.eye(d), 0 * start))
    drift, diffusivity = plain.coefficients((edges[1:] + edges[:-1]) / 2, [0] * d)[0]
    covariance = 2 * diffusivity @ np.diff(edges)
    if process.is_homogeneous:  # then the paths' ends are normal, and no simulation is needed
        deviations = np.sqrt(covariance.diagonal())
        variances, axes = np.linalg.eigh(finite_or_zero(covariance / np.outer(deviations, deviations)))
        shares = np.linspace(0, 1, 5)[1:, None, None]
        noise = _antithetic_normals(d) @ (axes * np.sqrt(variances.clip(0))).T * deviations
        paths = start + shares * (drift @ np.diff(edges)) + shares**0.5 * noise
        return Pilot(horizon * shares.ravel(), paths, covariance)
    grid = Grid.graded(process, required_times(process, horizon), steps, partition=partition)
    normals = noise_scale * np.random.default_rng(0).normal(size=(grid.steps, _PATHS, process.shocks + process.signs))
    extras = np.pad(np.sign(normals[..., process.shocks :]), ((0, 0), (0, 0), (0, process.bumps)))
    noises = map(Noise.of, normals[..., : process.shocks], extras)
    paths = np.array([now.x for now in simulate(grid, np.tile(start, (_PATHS, 1)), noises)])
    sound = np.isfinite(paths).all((0, 2))
    if not sound.any():
        raise Diverged("state", horizon)
    return Pilot(grid.times, paths[:, sound], covariance)


def fit_frame(equation: Equation, pilot: Pilot, partition: Partition, rotates: bool) -> Frame:
    """It may take out a constant correlation, and follows a drift that would carry the paths across the mesh.

    With an obstacle it stands still, since the solution then has layers that stay where the obstacle puts them.
    """
    process, start, horizon = equation.process, equation.start, equation.horizon
    rate, basis = process.logarithms(len(start)), np.eye(len(start))
    still = _STILL * np.where(rate > 0, 1, np.maximum(abs(start), 1))
    rounding = np.where(rate > 0, _NO_NOISE, 1e-10 * abs(pilot.paths).max((0, 1)))
    deviations = np.sqrt(pilot.covariance.diagonal())
    deviations = np.where(deviations > 0, deviations, still)
    correlation = pilot.covariance / np.outer(deviations, deviations)
    if rotates and process.exact and abs(np.triu(correlation, 1)).max() > _CORRELATED:
        basis, rate = deviations[:, None] * np.linalg.eigh(correlation).eigenvectors[:, ::-1], 0 * rate
        still, rounding = np.full(len(start), _STILL), _NO_NOISE
    inverse = np.linalg.inv(basis)
    middle, noise = _middle_and_spread((pilot.paths - start) @ inverse.T)
    travel = middle[-1] + rate * pilot.covariance.diagonal() / 2  # for a price, that of its mean
    may_move = np.isinf(process.distance_to_boundary(start)) & (not equation.has_obstacle)
    travel = np.where(may_move & (abs(travel) > _TRAVEL * noise), travel, 0)
    path, remaining = np.stack([travel, travel]) / 2, abs(middle - np.outer(pilot.times / horizon, travel)).max(0)
    if (bends := may_move & (rate == 0) & (remaining > _BENT * noise)).any() and not process.is_homogeneous:
        pilot = run_pilot(equation, partition, _CURVE_STEPS, noise_scale=0)
        middle, _ = _middle_and_spread((pilot.paths - start) @ inverse.T)
        curve = chebyshev.chebfit(2 * pilot.times / horizon - 1, middle, _CURVE_DEGREE)
        curve[0] -= chebyshev.chebval(-1, curve)
        path = np.where(bends, curve, np.pad(path, ((0, _CURVE_DEGREE - 1), (0, 0))))
        remaining = abs(middle - chebyshev.chebval(2 * pilot.times / horizon - 1, path).T).max(0)
    scale = np.maximum(np.where(noise > rounding, noise, still), remaining / 30)
    path = path @ basis.T
    path[0] += start
    return Frame(path, horizon, basis * scale, inverse / scale[:, None], rate * scale)


def _middle_and_spread(paths: Float[np.ndarray, "dates n d"]) -> tuple[Float[np.ndarray, "dates d"], HostVector]:
    """The median path, and the largest standard deviation: from quantiles, which heavy tails leave alone."""
    ordered, count = np.sort(paths, 1), paths.shape[1]
    lowest, low, middle, high, highest = (ordered[:, round(share * (count - 1))] for share in (0, 0.16, 0.5, 0.84, 1))
    return middle, np.maximum((high - low) / 2, (highest - lowest) / 30).max(0)


@cache
def _antithetic_normals(d: int) -> HostPoints:
    half = np.random.default_rng(0).normal(size=(_PATHS // 2, d))
    return np.vstack([half, -half])
