"""Any drift and diffusion, stepped to weak second order and safely where the drift is stiff."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jaxtyping import Float

from parabolax.core.arrays import Coefficient, Scalar, Shocks, Vector, finite_or_zero
from parabolax.equation.processes.base import Process, Transition, matvec


class Weights(NamedTuple):
    """Of an exponential Runge-Kutta step, with z = -h dmu/dx, and with exp(-z) replaced by 1 / (1 + z + z^2 / 2).

    The order of the step does not depend on how well z matches the drift; only its stability does.
    """

    z: Float[Any, "..."]
    phi1: Float[Any, "..."]  # (1 - exp(-z)) / z
    phi2: Float[Any, "..."]  # (1 - phi1) / z
    noise: Float[Any, "..."]  # the root of (1 - exp(-2 z)) / (2 z), or phi1 for a matrix

    @staticmethod
    def diagonal(z: Coefficient) -> "Weights":
        decay = 1 / (1 + z + z**2 / 2)
        phi1 = decay * (1 + z / 2)
        return Weights(z, phi1, decay * (1 + z) / 2, jnp.sqrt(phi1 * (1 + decay) / 2))

    @staticmethod
    def coupled(z: Float[np.ndarray, "d d"]) -> "Weights":
        one = np.eye(len(z))
        decay = np.linalg.inv(one + z + z @ z / 2)
        phi1 = decay @ (one + z / 2)
        return Weights(z, phi1, decay @ (one + z) / 2, phi1)


class _Interval(NamedTuple):
    """The coefficients are read just inside a step, in case they jump at its ends."""

    start: Float[Any, ""]
    end: Float[Any, ""]
    length: Float[Any, ""]


class General(Process):
    is_piecewise_constant = False
    features = frozenset({"general_process"})

    mu: Callable[[Scalar, Vector], Coefficient]
    sigma: Callable[[Scalar, Vector], Coefficient]
    stiff_jacobian: Float[np.ndarray, "d d"] | None  # the drift's Jacobian at the start, where it is coupled and stiff
    noises: int = eqx.field(static=True)
    decoupled_drift: bool = eqx.field(static=True)  # each mu_i depends on x_i alone
    decoupled_noise: bool = eqx.field(static=True)  # sigma is diagonal, and each sigma_i depends on x_i alone

    @property
    def shocks(self) -> int:
        return self.noises

    @property
    def signs(self) -> int:
        return self.noises

    def drift(self, t: Scalar, x: Vector) -> Coefficient:
        return self.mu(t, x)

    def diffusion(self, t: Scalar, x: Vector) -> Coefficient:
        return self.sigma(t, x)

    def along(self, direction: Vector, t: Scalar, x: Vector) -> Float[Array, " 2"]:
        """The drift and half the variance of the state's component in this direction."""
        return jnp.stack([(self.mu(t, x) * direction).sum(), (matvec(self.sigma(t, x).T, direction) ** 2).sum() / 2])

    def transition(self, t: float, h: float) -> Transition:
        return self.inner_transition(t, h, 0.0)

    def inner_transition(self, t: float, h: float, margin: float) -> Transition:
        weights = None if self.stiff_jacobian is None else Weights.coupled(-h * self.stiff_jacobian)
        return Partial(General._step, self, weights, _Interval(*map(np.asarray, (t + margin, t + h - margin, h))))

    def _step(self, weights: Weights | None, step: _Interval, x: Vector, shocks: Shocks, signs: Shocks) -> Vector:
        """A predictor with the drift at the start, then a corrector for the change in the drift."""
        h = step.length
        mu, jacobian = jax.jvp(lambda x: self.mu(step.start, x), (x,), (jnp.ones_like(x),))
        if weights is None:
            z = jnp.maximum(-h * finite_or_zero(jacobian), 0) if self.decoupled_drift else jnp.zeros(())
            weights = Weights.diagonal(z)
        drift_move = h * matvec(weights.phi1, mu)
        move = drift_move + matvec(weights.noise, self._noise(step, x, drift_move, weights, shocks, signs))
        remainder = h * (self.mu(step.end, x + move) - mu) + matvec(weights.z, move)
        return x + move + matvec(weights.phi2, remainder)

    def _noise(
        self, step: _Interval, x: Vector, drift_move: Vector, weights: Weights, shocks: Shocks, signs: Shocks
    ) -> Vector:
        """The stochastic integral over a step. The signs stand in for the Levy areas."""
        t, h = step.start, step.length
        sigma = self.sigma(t, x)

        def derivative(direction: Shocks, vector: Shocks) -> Vector:
            """Of sigma @ vector, as x moves along sigma @ direction."""
            _, tangent = jax.jvp(lambda x: matvec(self.sigma(t, x), vector), (x,), (matvec(sigma, direction),))
            return finite_or_zero(tangent)

        if self.decoupled_noise:
            mean_derivative = derivative(signs, signs)
        elif sigma.ndim == 0:
            mean_derivative = finite_or_zero(jax.grad(lambda x: self.sigma(t, x) ** 2 / 2)(x))
        else:
            mean_derivative = jax.vmap(lambda unit: derivative(unit, unit))(jnp.eye(self.noises)).sum(0)
        offset = jnp.sqrt(h / 2) * matvec(weights.noise, matvec(sigma, signs))
        middle = (step.start + step.end) / 2
        ahead, behind = (matvec(self.sigma(middle, x + drift_move / 2 + side * offset), shocks) for side in (1, -1))
        milstein = derivative(shocks, shocks / 2 - signs / 8**0.5) - mean_derivative / 2
        return jnp.sqrt(h) * (0.75 * ahead + 0.25 * behind) + h * milstein
