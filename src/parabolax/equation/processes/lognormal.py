"""Correlated lognormal prices whose coefficients are constant in pieces. The step is exact."""

from dataclasses import replace
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jaxtyping import Float, Int

from parabolax.core.arrays import Coefficient, Extras, HostVector, Scalar, Shocks, Times, Vector
from parabolax.equation.processes.base import Process, Transition, WorkingPoint, matvec


class Lognormal(Process):
    """dS / S = growth dt + volatility root dW. Its bumps are added to each volatility at all times."""

    exact = True

    unit: Float[Any, ""]  # the working coordinates are log(S / unit), which keeps digits in single precision
    ends: Float[Any, " pieces"]
    growth: Float[Any, "pieces d"]
    volatility: Float[Any, "pieces d"]
    root: Float[Any, "..."]  # of the correlation matrix, or 1
    is_mandatory: Float[Any, " pieces"]  # 1 for each end that grids must have

    @property
    def shocks(self) -> int:
        return self.root.shape[1] if self.root.ndim else self.bumps

    @property
    def bumps(self) -> int:
        return self.volatility.shape[1]

    def bump_sizes(self) -> Float[np.ndarray, " bumps"]:
        return 0.08 * self.volatility.mean(0) + 1e-6

    def bumped(self, bumps: Float[Array, " bumps"]) -> Self:
        return replace(self, volatility=self.volatility + bumps)

    @property
    def is_homogeneous(self) -> bool:
        return True

    def logarithms(self, dimension: int) -> HostVector:
        return np.ones(dimension)

    def mandatory_times(self) -> Times:
        return self.ends[self.is_mandatory > 0]

    def coefficient_jumps(self) -> Times:
        return self.ends

    def expected_growth(self, horizon: float) -> Float[np.ndarray, " assets"]:
        return np.exp(self.growth_over(0, horizon))

    def drift(self, t: Scalar, x: Vector) -> Coefficient:
        return jnp.asarray(self.growth - self.volatility**2 / 2)[piece(self.ends, t)]

    def diffusion(self, t: Scalar, x: Vector) -> Coefficient:
        volatility = jnp.asarray(self.volatility)[piece(self.ends, t)]
        return volatility[:, None] * self.root if self.root.ndim else volatility

    def transition(self, t: float, h: float) -> Transition:
        """A step may span pieces in which the volatilities keep their proportions."""
        overlaps = self._overlaps(t, h)
        std = np.sqrt(overlaps @ self.volatility**2)
        std_by_bump = np.divide(overlaps @ self.volatility, std, out=np.full(self.bumps, h**0.5), where=std > 0)
        return Partial(_step, self.growth_over(t, h), std, std_by_bump, self.root)

    def growth_over(self, t: float, h: float) -> HostVector:
        return self._overlaps(t, h) @ self.growth

    def _overlaps(self, t: float, h: float) -> Float[np.ndarray, " pieces"]:
        """The time that the step spends in each piece."""
        return np.diff(np.append(0, self.ends).clip(t, t + h))

    def to_state(self, x: Float[Array, "*n d"]) -> Float[Array, "*n d"]:
        return self.unit * jnp.exp(x)

    def from_state(self, state: Float[np.ndarray, "*n d"]) -> WorkingPoint:
        with np.errstate(all="ignore"):
            return WorkingPoint(np.log(state / self.unit), 1 / state)


def piece(ends: Float[Any, " pieces"], t: Scalar) -> Int[Array, ""]:
    """Which piece holds from time t on."""
    return jnp.sum(ends[:-1] <= t)


def _step(
    growth: Vector, std: Vector, std_by_bump: Vector, root: Coefficient, x: Vector, shocks: Shocks, bumps: Extras
) -> Vector:
    std = std + std_by_bump * bumps
    return x + (growth + std * (matvec(root, shocks) - std / 2))
