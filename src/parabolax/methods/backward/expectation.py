"""One step's conditional expectation, estimated without bias and with little noise.

An antithetic pair cancels the odd part of the integrand. Most of the even part is the quadratic form of its
Hessian in the shocks, whose mean is known. A few Lanczos steps find where that Hessian is large, at each
point, and a radial rule takes care of the part that is the same in all directions.
"""

from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from parabolax.equation.paths import Noise
from parabolax.equation.problem import Equation
from parabolax.equation.processes.base import Transition
from parabolax.learning.network import Network, evaluate
from parabolax.learning.regression import Targets
from parabolax.runtime import kernel, plus_times

_REACH = 2.0  # of a second difference, in standard deviations: wide enough to feel a kink
_RADIAL_FROM = 4  # with fewer shocks, the radial rule's weights have heavy tails


class Sample(NamedTuple):
    """The integrand at one value of the shocks."""

    value: Array
    by_state: Array
    by_shocks: Array


def cost(rank: int) -> float:
    """Of one expectation, in evaluations of the network."""
    return 3 + 2 * rank + rank**2 / 30


def expectations(
    equation: Equation, network: Network, duration: float, transition: Transition, x: Array, noise: Noise, rank: int
) -> list[Targets]:
    """Estimates of E[(u + duration * driver)(next state) | x] and its gradient, after 0 to `rank` Lanczos steps."""

    def sample(shocks: Array, factor: float) -> Sample:
        arrived = _arrive(transition, x, shocks, factor, noise.signs)
        return _pull_back(
            transition, x, shocks, factor, noise.signs, *evaluate(equation, network, arrived, duration)[:2]
        )

    node, weight = _radial(noise)
    middle = sample(node, 0.0)
    estimate, direction = _antithetic(middle, sample(node, 1.0), sample(node, -1.0), weight)
    estimates, explored = [estimate], []
    for _ in range(rank):
        plus, minus = sample(direction, _REACH), sample(direction, -_REACH)
        explored.append(direction)
        row = reduce(_deflate, explored, plus_times(plus.by_shocks, -1.0, minus.by_shocks))
        estimate, direction = _control(estimate, middle, plus, minus, direction, row, node, weight)
        estimates.append(estimate)
    return estimates


@kernel
def _arrive(transition: Transition, x: Array, shocks: Array, factor: float, signs: Array) -> Array:
    return jax.vmap(transition)(x, factor * shocks, signs)


@kernel
def _pull_back(
    transition: Transition, x: Array, shocks: Array, factor: float, signs: Array, value: Array, gradient: Array
) -> Sample:
    pull_back = jax.vjp(lambda x, shocks: jax.vmap(transition)(x, shocks, signs), x, factor * shocks)[1]
    by_state, by_shocks = pull_back(gradient)
    # Where a coefficient has no derivative, as sqrt(max(x, 0)) has none below 0, the value must survive.
    return Sample(value, by_state, jnp.where(jnp.isfinite(by_shocks), by_shocks, 0))


@kernel
def _radial(noise: Noise) -> tuple[Array, Array]:
    """The stochastic radial rule of degree 3 (Genz and Monahan): its radius has two more degrees of freedom."""
    squared, count = (noise.shocks**2).sum(1), noise.shocks.shape[1]
    if count < _RADIAL_FROM:
        return noise.shocks, jnp.ones_like(squared)
    return noise.shocks * jnp.sqrt(1 + noise.spare / squared)[:, None], count / (squared + noise.spare)


@kernel
def _antithetic(middle: Sample, plus: Sample, minus: Sample, weight: Array) -> tuple[Targets, Array]:
    """The first estimate, and the first direction to explore."""
    estimate = _add_bend(Targets(middle.value, middle.by_state), weight, middle, plus, minus)
    return estimate, _unit(middle.by_shocks, middle.by_shocks)


@kernel
def _deflate(row: Array, direction: Array) -> Array:
    return row - (row * direction).sum(1, keepdims=True) * direction


@kernel
def _control(
    estimate: Targets,
    middle: Sample,
    plus: Sample,
    minus: Sample,
    direction: Array,
    row: Array,
    node: Array,
    weight: Array,
) -> tuple[Targets, Array]:
    """Subtract one more row of the quadratic form, less its mean, and give the next direction.

    No direction depends on the node, so the estimate stays unbiased however poor they are.
    """
    along, length = (direction * node).sum(1), (direction**2).sum(1)
    excess = (weight * along**2 - length) / _REACH**2
    estimate = _add_bend(estimate, -excess, middle, plus, minus)
    cross = (weight * along * (row * node).sum(1) - (row * direction).sum(1)) / (2 * _REACH)
    # The slopes at the two points give the fourth-order term too. Where it is large there is a kink, and no series.
    bend = (plus.value + minus.value) / 2 - middle.value
    quartic = _REACH * ((plus.by_shocks - minus.by_shocks) * direction).sum(1) / 4 - bend
    quartic /= 1 + jnp.minimum(abs(quartic) / (0.4 * abs(bend) + 1e-30), 1e3) ** 6
    fourth = quartic * ((weight * along**4 - 3 * length**2) / _REACH**4 - excess)
    return estimate._replace(value=estimate.value - cross - fourth), _unit(row, plus.by_shocks)


def _add_bend(base: Targets, factor: Array, middle: Sample, plus: Sample, minus: Sample) -> Targets:
    value = (plus.value + minus.value) / 2 - middle.value
    gradient = (plus.by_state + minus.by_state) / 2 - middle.by_state
    return Targets(base.value + factor * value, base.gradient + factor[:, None] * gradient)


def _unit(vectors: Array, sources: Array) -> Array:
    """Each vector at length 1, or near 0 if it is only the rounding error of its source."""
    size = abs(sources).max(1, keepdims=True) + 1e-30
    vectors /= size
    return vectors * jax.lax.rsqrt((vectors**2).sum(1, keepdims=True) + 1e-8)
