"""The Deep Galerkin Method of Sirignano and Spiliopoulos: one network of time and state, fitted to the equation."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from parabolax.core.arrays import Scalar, Times, Vector
from parabolax.core.errors import Diverged
from parabolax.core.jit import kernel
from parabolax.core.runtime import Seed, on_device
from parabolax.equation.equation import Equation
from parabolax.equation.generator import apply_generator, diffusion_matrix
from parabolax.learning.training import Iteration
from parabolax.methods.published.base import TrainingProgress
from parabolax.methods.published.box import Box, BoxMethod, State, Trainer, Training
from parabolax.methods.published.normalised import Normalised, new_network

_MAX_LOSS = 0.25  # of the terminal function's variance


@dataclass(frozen=True)
class DGM(BoxMethod):
    """It takes no steps. `steps` is the number of times at which its network is kept."""

    name = "dgm"
    default_steps: ClassVar[int] = 128
    margin: ClassVar[float] = 1.5  # wider than for TDGF, since there is no condition on the faces
    _: KW_ONLY
    iterations: int = field(default=10_000, compare=False)
    rate: float = field(default=5e-3, compare=False)

    def fit_networks(
        self, equation: Equation, box: Box, times: Times, seed: Seed, progress: TrainingProgress
    ) -> list[Normalised]:
        scaling, half = box.scaling(equation), times[-1] / 2
        with_time = scaling._replace(centre=np.append(half, scaling.centre), scale=np.append(half, scaling.scale))
        trainer = Trainer(new_network(self.network, on_device(with_time), seed / "network"), seed)
        minimise = partial(_minimise, self.batch, equation, on_device(box))
        if not trainer.train(minimise, self.iterations, self.rate, progress) <= _MAX_LOSS:
            raise Diverged("loss", 0.0)
        module = jax.device_get(trainer.network).module
        return [Normalised.of(scaling, module.with_first_input(t / half - 1)) for t in times]


def residual(equation: Equation, u: Callable[[Float[Array, " 1+d"]], Scalar], t: Scalar, x: Vector) -> Scalar:
    """du/dt + L u + f. Time is the first coordinate of u, with a drift of one and no noise."""
    process, point = equation.process, jnp.append(t, x)
    drift = jnp.append(1, process.drift(t, x) + 0 * x)
    sigma = jnp.pad(diffusion_matrix(process, t, x), ((1, 0), (0, 0)))
    y, linear_part = apply_generator(u, point, drift, sigma)
    _, z = jax.vmap(lambda column: jax.jvp(u, (point,), (column,)), out_axes=(None, 0))(sigma.T)
    return linear_part + equation.driver(t, x, y, z)


@partial(kernel, optimise_fully=True, static_argnums=0)
def _minimise(batch: int, equation: Equation, box: Box, training: Training) -> tuple[State, Scalar]:
    """Also gives the loss on fresh points."""

    def loss(network: Normalised, iteration: Iteration | int) -> Scalar:
        shares = training.uniform(iteration, batch, 1 + len(box.low))
        t, x = shares[:, 0] * equation.horizon, box.at(shares[:, 1:])
        interior = equation.horizon * jax.vmap(partial(residual, equation, network.u))(t, x)
        at_horizon = jax.vmap(lambda x: network.u(jnp.append(equation.horizon, x)) - equation.terminal(x))(x)
        return (jnp.mean(interior**2) + jnp.mean(at_horizon**2)) / network.scaling.u_scale**2

    network, opt_state = training.minimise(loss)
    return (network, opt_state), loss(network, training.iterations)
