"""What a solver needs from a process."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from parabolax.core.arrays import Coefficient, Extras, HostVector, Scalar, Shocks, Times, Vector

# One step of one path, from a state to the next. It is a pytree, so that one compiled function serves every date.
Transition = Callable[[Vector, Shocks, Extras], Vector]


class WorkingPoint(NamedTuple):
    x: Float[np.ndarray, "*n d"]
    jacobian: Float[np.ndarray, "*n d"]  # dx/dstate, which is diagonal


def matvec(factor: Float[Any, "..."], vector: Float[Array, "*n m"]) -> Float[Array, "*n d"]:
    """A number, a diagonal or a matrix, applied to a vector."""
    return vector @ factor.T if factor.ndim == 2 else vector * factor


class Process(eqx.Module):
    """A diffusion in its working coordinates: those in which it is simplest to step and to learn."""

    exact: ClassVar[bool] = False  # whether a step of any length has the true law
    order: ClassVar[int] = 2  # of weak convergence, where the step is not exact
    is_piecewise_constant: ClassVar[bool] = True  # in time: the coefficients change only at `coefficient_jumps`
    features: ClassVar[frozenset[str]] = frozenset()  # those that it adds to an equation's

    @property
    @abstractmethod
    def shocks(self) -> int:
        """How many normal numbers one step takes."""

    @property
    def signs(self) -> int:
        """How many random signs (Rademacher variables) one step takes."""
        return 0

    def bump_sizes(self) -> Float[np.ndarray, " bumps"]:
        """A small bump for each parameter, for finite differences. Bumps are zero except for a vega."""
        return np.zeros(0)

    @property
    def bumps(self) -> int:
        """How many parameters a step can bump."""
        return 0

    def bumped(self, bumps: Float[Array, " bumps"]) -> Self:
        """With these added to its parameters."""
        return self

    @property
    def is_homogeneous(self) -> bool:
        """Whether the drift and the diffusion are the same at every state."""
        return False

    def logarithms(self, dimension: int) -> HostVector:
        """1 for each working coordinate that is the logarithm of the user's, and 0 for the others."""
        return np.zeros(dimension)

    def distance_to_boundary(self, state: HostVector) -> HostVector:
        """How far each working coordinate can move from this state, and stay in the process's domain."""
        return np.full(len(state), np.inf)

    def mandatory_times(self) -> Times:
        """Times that no step should cross."""
        return np.zeros(0)

    def coefficient_jumps(self) -> Times:
        """Times at which a coefficient may jump. An exact step can cross them, and a PDE's step cannot."""
        return self.mandatory_times()

    def expected_growth(self, horizon: float) -> Float[np.ndarray, " assets"]:
        """For each price at the head of the state, its mean at the horizon over its start."""
        return np.zeros(0)

    def anchor(self, t: Scalar) -> Coefficient:
        """The origin of a moving frame, in which the coefficients change least in time."""
        return jnp.zeros(())

    @abstractmethod
    def drift(self, t: Scalar, x: Vector) -> Coefficient:
        """Mu: a number or a vector."""

    @abstractmethod
    def diffusion(self, t: Scalar, x: Vector) -> Coefficient:
        """Sigma: a number, a diagonal or a d-by-m matrix."""

    @abstractmethod
    def transition(self, t: float, h: float) -> Transition:
        """The step from time t to t + h."""

    def inner_transition(self, t: float, h: float, margin: float) -> Transition:
        """The same step, if a coefficient may jump within `margin` of either end."""
        return self.transition(t, h)

    def to_state(self, x: Float[Array, "*n d"]) -> Float[Array, "*n d"]:
        """The user's state, from working coordinates."""
        return x

    def from_state(self, state: Float[np.ndarray, "*n d"]) -> WorkingPoint:
        """The inverse of `to_state`."""
        return WorkingPoint(state, np.ones_like(state))
