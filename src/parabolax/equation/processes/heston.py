"""A price with a square-root variance: Heston's model and its lift. Both stay accurate where Feller's condition fails.

Each step draws a quantity that cannot be negative as a continuous function of one normal number, so that pathwise
derivatives hold. The discounted price is an exact martingale.

Throughout, I is the integral of v dt over a step, M that of sqrt(v) dW with the variance's own noise W, and `cv` a
coefficient of variation: a standard deviation over a mean. The log price moves by

    growth + rho M - rho^2 I / 2 + sqrt((1 - rho^2) I) Z - (1 - rho^2) I / 2,  with Z an independent normal number.
"""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jaxtyping import Float

from parabolax.core.arrays import Coefficient, Extras, HostVector, Scalar, Shocks, Times, Vector
from parabolax.equation.processes.base import Process, Transition, WorkingPoint
from parabolax.equation.processes.gaussian import exprel
from parabolax.equation.processes.lognormal import Lognormal

_TINY = 1e-12  # a variance that stands in for zero under a square root
_MAX_CV = 50  # of an inverse Gaussian law
_CRITICAL_PSI = 1.5  # Andersen's switch between his two laws, in psi = cv^2


class _SquareRoot(Process):
    price: Lognormal  # without volatility: its unit and growth
    kappa: Float[Any, ""]
    theta: Float[Any, ""]
    xi: Float[Any, ""]
    rho: Float[Any, ""]

    @property
    def shocks(self) -> int:
        return 2

    def mandatory_times(self) -> Times:
        return self.price.mandatory_times()

    def coefficient_jumps(self) -> Times:
        return self.price.coefficient_jumps()

    def expected_growth(self, horizon: float) -> Float[np.ndarray, " assets"]:
        return self.price.expected_growth(horizon)

    def logarithms(self, dimension: int) -> HostVector:
        return np.eye(dimension)[0]

    def to_state(self, x: Float[Array, "*n d"]) -> Float[Array, "*n d"]:
        return jnp.concatenate([self.price.to_state(x[..., :1]), x[..., 1:]], -1)

    def from_state(self, state: Float[np.ndarray, "*n d"]) -> WorkingPoint:
        x, jacobian = state.copy(), np.ones_like(state)
        x[..., :1], jacobian[..., :1] = self.price.from_state(state[..., :1])
        return WorkingPoint(x, jacobian)

    def drift(self, t: Scalar, x: Vector) -> Coefficient:
        return jnp.append(self.price.drift(t, x[:1]) - self.variance(t, x) / 2, self._reversion(t, x))

    def diffusion(self, t: Scalar, x: Vector) -> Coefficient:
        price = jnp.stack([self.rho, jnp.sqrt(1 - self.rho**2)])
        factors = jnp.tile(self.xi * jnp.array([1.0, 0.0]), (len(x) - 1, 1))
        return jnp.sqrt(self.variance(t, x)) * jnp.vstack([price, factors])

    @abstractmethod
    def variance(self, t: Scalar, x: Vector) -> Scalar: ...

    @abstractmethod
    def _reversion(self, t: Scalar, x: Vector) -> Coefficient:
        """The drift of all but the price."""


class _HestonStep(NamedTuple):
    growth: Scalar
    h: Scalar
    decay: Scalar  # exp(-kappa h)
    decay_integral: Scalar  # (1 - decay) / kappa


class HestonProcess(_SquareRoot):
    """The state is the price and its variance. The step is Andersen's QE scheme, with an I that is safe when stiff."""

    def distance_to_boundary(self, state: HostVector) -> HostVector:
        return np.array([np.inf, state[1] + 1e-6])

    def variance(self, t: Scalar, x: Vector) -> Scalar:
        return jnp.maximum(x[1], 0)

    def _reversion(self, t: Scalar, x: Vector) -> Coefficient:
        return self.kappa * (self.theta - self.variance(t, x))

    def transition(self, t: float, h: float) -> Transition:
        parts = self.price.growth_over(t, h)[0], h, np.exp(-self.kappa * h), h * exprel(-self.kappa * h)
        return Partial(HestonProcess._step, self, _HestonStep._make(map(np.asarray, parts)))

    def _step(self, step: _HestonStep, x: Vector, shocks: Shocks, _: Extras) -> Vector:
        growth, h, decay, decay_integral = step
        v = jnp.maximum(x[1], 0)
        # The next variance is mean + xi std n, with its exact first two moments: n has mean 0 and variance 1.
        mean = jnp.maximum(self.theta + (v - self.theta) * decay, _TINY)
        std = jnp.sqrt(v * decay * decay_integral + self.theta * self.kappa * decay_integral**2 / 2 + _TINY**2)
        # I = E I + weight xi std n, where the weight tanh(kappa h / 2) / kappa is the trapezoid's h / 2 unless stiff.
        weight = decay_integral / (1 + decay)
        mean_integral = self.theta * h + (v - self.theta) * decay_integral
        # Integrating dv over the step gives M = noise_std n, so rho M - rho^2 I / 2 is loading n plus a constant.
        noise_std = (1 + self.kappa * weight) * std
        loading = self.rho * noise_std - self.rho**2 / 2 * weight * self.xi * std
        n, correlated = _quadratic_exponential(self.xi * std / mean, shocks[0], loading)
        change = self.xi * std * n
        # The true M has variance E I. What n does not explain of that joins the independent noise.
        integral, unexplained = mean_integral + weight * change, jnp.maximum(mean_integral - noise_std**2, 0)
        independent = _log_martingale((1 - self.rho**2) * integral + self.rho**2 * unexplained, shocks[1])
        return jnp.stack([x[0] + (growth + correlated + independent), mean + change])


class _LiftedStep(NamedTuple):
    growth: Scalar
    h: Scalar
    curve_integral: Scalar  # of g0 - v0 over the step
    kernel_integral: Scalar  # the integral of K from 0 to s, averaged over s from 0 to h
    mean_decay: Float[Array, " factors"]  # (1 - decay) / (rates h)
    decay: Float[Array, " factors"]  # exp(-rates h)


class LiftedProcess(_SquareRoot):
    """The state is the price and the factors U. Its bump is added to sqrt(v0).

        v = g0(t) + weights . U,  dU = -(rates U + kappa v) dt + xi sqrt(v) dW,
        g0(t) = v0 + kappa theta (the integral of K from 0 to t),  K(t) = weights . exp(-rates t).

    A step draws I from an inverse Gaussian law, after Abi Jaber and Attal. Here the factors' increment xi M - kappa I
    arrives evenly over the step, which is far more accurate than placing it at the start.
    """

    order = 1
    is_piecewise_constant = False

    v0: Float[Any, ""]
    weights: Float[Any, " factors"]
    rates: Float[Any, " factors"]

    @property
    def bumps(self) -> int:
        return 1

    def bump_sizes(self) -> Float[np.ndarray, " bumps"]:
        return np.array([0.08 * self.v0**0.5 + 1e-6])

    def bumped(self, bumps: Float[Array, " bumps"]) -> Self:
        return replace(self, v0=(jnp.sqrt(self.v0) + bumps[0]) ** 2)

    def distance_to_boundary(self, state: HostVector) -> HostVector:
        return np.append(np.inf, (self.v0 + 1e-6) / self.weights / len(self.weights) ** 0.5)

    def anchor(self, t: Scalar) -> Coefficient:
        return jnp.append(0, self.kappa * self.theta * jnp.expm1(-self.rates * t) / self.rates)

    def variance(self, t: Scalar, x: Vector) -> Scalar:
        return jnp.maximum(self.v0 + self.weights @ (x - self.anchor(t))[1:], 0)

    def _reversion(self, t: Scalar, x: Vector) -> Coefficient:
        return -self.rates * x[1:] - self.kappa * self.variance(t, x)

    def transition(self, t: float, h: float) -> Transition:
        z = self.rates * h
        mean_decay = exprel(-z)
        by_factor = (h - np.exp(-self.rates * t) * (h * mean_decay)) / self.rates
        curve_integral = self.kappa * self.theta * self.weights @ by_factor
        kernel_integral = h * self.weights @ np.where(z > 1e-5, (1 - mean_decay) / np.maximum(z, 1e-5), 0.5)
        parts = self.price.growth_over(t, h)[0], h, curve_integral, kernel_integral, mean_decay, np.exp(-z)
        return Partial(LiftedProcess._step, self, _LiftedStep._make(map(np.asarray, parts)))

    def _step(self, step: _LiftedStep, x: Vector, shocks: Shocks, bumps: Extras) -> Vector:
        growth, h, curve_integral, kernel_integral, mean_decay, decay = step
        # I = unforced + kernel_integral (xi M - kappa I), and so I = mean + slope M.
        unforced = curve_integral + h * ((jnp.sqrt(self.v0) + bumps[0]) ** 2 + (self.weights * mean_decay) @ x[1:])
        damping = 1 + self.kappa * kernel_integral
        mean, slope = jnp.maximum(unforced / damping, _TINY), self.xi * kernel_integral / damping
        # M is a Brownian motion at the time I, so I is a first passage time, which is inverse Gaussian.
        cv = jnp.clip(slope * jax.lax.rsqrt(mean), 1e-6, _MAX_CV)
        n = _inverse_gaussian(cv, shocks[0])
        integral, noise = mean * (1 + cv * n), jnp.sqrt(mean) * n
        correlated = self.rho * noise - self.rho**2 * integral / 2
        move = correlated + _log_martingale((1 - self.rho**2) * integral, shocks[1])
        return jnp.append(
            x[0] + (growth + move), decay * x[1:] + mean_decay * (self.xi * noise - self.kappa * integral)
        )


def _inverse_gaussian(cv: Scalar, shock: Scalar) -> Scalar:
    """The n at the quantile of `shock` for which 1 + cv n is inverse Gaussian, of mean 1 and standard deviation cv."""

    def newton(cv: Scalar, shock: Scalar, y: Scalar) -> Scalar:
        """One iteration in y = log(1 + cv n) / cv, to match the logarithm of the nearer tail's probability."""
        side, erfcx = jnp.where(shock > 0, 1.0, -1.0), jax.scipy.special.erfcx
        a, b = (2**0.5 * function(cv * y / 2) / cv for function in (jnp.sinh, jnp.cosh))
        first, second, normal = erfcx(jnp.stack([side * a, b, side * shock / 2**0.5]))
        tail = jnp.maximum(first - side * second, 1e-30)  # the probability is tail exp(-a^2) / 2
        residual = jnp.log(tail / normal) + shock**2 / 2 - a**2
        return y + side * residual * tail * (jnp.pi / 2) ** 0.5 * jnp.exp(cv * y / 2)

    guess = shock - cv / (2 + 1.5 * cv / (1 + jnp.maximum(shock, 0) / 2))
    fixed_cv, fixed_shock, y = jax.lax.stop_gradient((cv, shock, 2 * jnp.arcsinh(cv * guess / 2) / cv))
    # Three iterations leave an error of 1e-4 at most, and the last one alone has the derivative of the root.
    y = jax.lax.fori_loop(0, 2, lambda _, y: newton(fixed_cv, fixed_shock, y), y)
    return jnp.expm1(cv * newton(cv, shock, y)) / cv


def _log_martingale(variance: Scalar, shock: Scalar) -> Scalar:
    """A normal number of this variance whose exponential has mean 1."""
    return jnp.sqrt(jnp.maximum(variance, _TINY**2)) * shock - variance / 2


def _quadratic_exponential(cv: Scalar, shock: Scalar, loading: Scalar) -> tuple[Scalar, Scalar]:
    """A number n of mean 0 and variance 1 with 1 + cv n >= 0; and loading n - log E exp(loading n).

    In each branch, E exp(loading n) = factor exp(exponent). Where a floor of 0.05 acts on that, the step is far too
    long, and a finer grid will follow.
    """
    is_quadratic = cv**2 <= _CRITICAL_PSI
    low, high = jnp.where(is_quadratic, cv, 0), jnp.where(is_quadratic, 2, cv)  # a cv that is safe in each branch

    # 1 + cv n = (b + shock)^2 / (1 + b^2), in terms of r = 1 / (cv b), which stays finite as cv vanishes.
    r = jax.lax.rsqrt(2 - low**2 + jnp.sqrt(4 - 2 * low**2))
    linear, square = (each * r / (1 + (low * r) ** 2) for each in (2, low * r))
    precision = jnp.maximum(1 - 2 * loading * square, 0.05)  # of the shock's law, once weighted by exp(loading n)
    quadratic = linear * shock + square * (shock**2 - 1), (loading * linear) ** 2 / (2 * precision) - loading * square

    # 1 + cv n is zero with probability 1 - q, and otherwise exponential with mean 1 / q.
    q = 2 / (high**2 + 1)
    tail = jnp.maximum(jnp.log(q / jnp.maximum(jax.lax.erfc(shock / 2**0.5) / 2, 1e-30)), 0)
    exponential_factor = 1 - q + q / jnp.maximum(1 - loading / high / q, 0.05)
    exponential = (tail / q - 1) / high, -loading / high

    n, exponent = (jnp.where(is_quadratic, *pair) for pair in zip(quadratic, exponential, strict=True))
    factor = jnp.where(is_quadratic, jax.lax.rsqrt(precision), exponential_factor)
    return n, loading * n - exponent - jnp.log(factor)
