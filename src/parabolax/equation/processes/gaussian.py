"""Processes whose steps are Gaussian, and so exact: Brownian, Ornstein-Uhlenbeck and geometric."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jaxtyping import Float

from parabolax.core.arrays import Coefficient, Extras, HostCoefficient, HostVector, Scalar, Shocks, Vector
from parabolax.equation.processes.base import Process, Transition, WorkingPoint, matvec


class OrnsteinUhlenbeck(Process):
    """dX = (level + slope X) dt + sigma dW. Slope and sigma are numbers, diagonals or matrices."""

    exact = True

    level: HostVector
    slope: HostCoefficient
    sigma: HostCoefficient

    @property
    def _keeps_noise_directions(self) -> bool:
        return self.slope.ndim == 0 or (self.slope.ndim == 1 and self.sigma.ndim < 2)

    @property
    def shocks(self) -> int:
        return self.sigma.shape[1] if self.sigma.ndim == 2 and self.slope.ndim == 0 else len(self.level)

    @property
    def is_homogeneous(self) -> bool:
        return not self.slope.any()

    def drift(self, t: Scalar, x: Vector) -> Coefficient:
        return matvec(self.slope, x) + self.level

    def diffusion(self, t: Scalar, x: Vector) -> Coefficient:
        return jnp.asarray(self.sigma)

    def transition(self, t: float, h: float) -> Transition:
        if self._keeps_noise_directions:
            rate = self.slope * h
            root = self.sigma * np.sqrt(h * exprel(2 * rate))
            return Partial(_step, np.exp(rate), h * exprel(rate) * self.level, root)
        slope, sigma = (_matrix(factor, len(self.level)) for factor in (self.slope, self.sigma))
        growth, shift, covariance = _moments(slope, self.level, sigma @ sigma.T, h)
        variances, axes = np.linalg.eigh(covariance)
        # The symmetric root, so that a shock has the same meaning in steps of any length.
        return Partial(_step, growth, shift, axes * np.sqrt(variances.clip(0)) @ axes.T)


class Geometric(OrnsteinUhlenbeck):
    """Geometric Brownian motion. Its working coordinates are the logarithms of the state."""

    def logarithms(self, dimension: int) -> HostVector:
        return np.ones(dimension)

    def to_state(self, x: Float[Array, "*n d"]) -> Float[Array, "*n d"]:
        return jnp.exp(x)

    def from_state(self, state: Float[np.ndarray, "*n d"]) -> WorkingPoint:
        with np.errstate(all="ignore"):
            return WorkingPoint(np.log(state), 1 / state)


def _step(growth: Coefficient, shift: Vector, root: Coefficient, x: Vector, shocks: Shocks, extras: Extras) -> Vector:
    return matvec(growth, x) + shift + matvec(root, shocks)


def exprel(rate: HostCoefficient) -> HostCoefficient:
    """(exp(rate) - 1) / rate, also at zero."""
    return np.divide(np.expm1(rate), rate, out=np.ones_like(rate), where=rate != 0)


def _matrix(factor: HostCoefficient, dimension: int) -> Float[np.ndarray, "d m"]:
    return factor if factor.ndim == 2 else factor * np.eye(dimension)


def _moments(
    slope: Float[np.ndarray, "d d"], level: HostVector, noise: Float[np.ndarray, "d d"], h: float
) -> tuple[Float[np.ndarray, "d d"], HostVector, Float[np.ndarray, "d d"]]:
    """X(t + h) is normal, with mean growth X(t) + shift. These and the covariance, by scaling and squaring.

    The textbook block exponential contains exp(-slope h), which overflows when the drift is stiff.
    """
    doublings = math.ceil(math.log2(1 + 32 * h * np.linalg.norm(slope, 1)))
    h /= 2**doublings
    growth, shift, covariance = np.eye(len(level)), h * level, h * noise
    growth_term, shift_term, covariance_term = growth, shift, covariance
    for k in range(1, 8):  # Taylor series
        growth_term, shift_term = h * slope @ growth_term / k, h * slope @ shift_term / (k + 1)
        product = h * slope @ covariance_term
        covariance_term = (product + product.T) / (k + 1)
        growth, shift, covariance = growth + growth_term, shift + shift_term, covariance + covariance_term
    for _ in range(doublings):
        shift, covariance = shift + growth @ shift, covariance + growth @ covariance @ growth.T
        growth = growth @ growth
    return growth, shift, covariance
