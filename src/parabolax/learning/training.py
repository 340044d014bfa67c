"""The training loop."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

Parameters = TypeVar("Parameters")


def descend(
    loss: Callable[[Parameters, Array], Array],
    parameters: Parameters,
    optimiser: optax.GradientTransformation,
    iterations: Array | int,
) -> Parameters:
    """Minimise `loss(parameters, iteration)`. The count is not compiled in, so one kernel serves every budget."""
    # One flat vector makes the optimiser one small kernel, not one for each layer.
    flat, unflatten = ravel_pytree(parameters)

    def iterate(iteration: Array, state: tuple[Any, Any]) -> tuple[Any, Any]:
        flat, memory = state
        update, memory = optimiser.update(jax.grad(lambda flat: loss(unflatten(flat), iteration))(flat), memory, flat)
        return optax.apply_updates(flat, update), memory

    return unflatten(jax.lax.fori_loop(0, iterations, iterate, (flat, optimiser.init(flat)))[0])
