"""The Time Deep Gradient Flow of Papapantoleon and Rou: each step minimises an energy of first derivatives."""

from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from parabolax.core.arrays import PerPoint, Points, Scalar, Times, ValueAndGradient, Vector
from parabolax.core.errors import Diverged
from parabolax.core.jit import kernel
from parabolax.core.runtime import Seed, on_device
from parabolax.equation.equation import Equation, terminal
from parabolax.equation.generator import split
from parabolax.learning.training import Iteration, Schedule
from parabolax.methods.published.base import TrainingProgress
from parabolax.methods.published.box import Box, BoxMethod, State, Trainer, Training
from parabolax.methods.published.normalised import Normalised, new_network

_FIRST_RATE = 1e-2
_POINTS_PER_FACE_POINT = 8
_INWARD = 0.05  # as a share of the box: how far from a face the network's gradient is taken for the flux
_MAX_CHANGE = 2.0  # in one step, as a multiple of the solution's scale


@dataclass(frozen=True)
class TDGF(BoxMethod):
    """`iterations` is for each step, and `first` for the fit of the terminal function that the first starts from."""

    name = "tdgf"
    default_steps: ClassVar[int] = 50
    margin: ClassVar[float] = 1.0
    _: KW_ONLY
    first: int = field(default=3000, compare=False)
    iterations: int = field(default=600, compare=False)
    rate: float = field(default=1.5e-4, compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        Schedule(self.first, self.rate)  # which checks them

    def fit_networks(
        self, equation: Equation, box: Box, times: Times, seed: Seed, progress: TrainingProgress
    ) -> list[Normalised]:
        trainer = Trainer(new_network(self.network, box.scaling(equation), seed / "network"), seed)
        networks = [trainer.network.as_terminal()]
        # A step of length zero is the fit of the terminal function.
        steps = [(times[-1], 0.0), *zip(times[-2::-1], np.diff(times)[::-1], strict=True)]
        for k, (t, h) in enumerate(steps):
            minimise = partial(_minimise, self.batch, equation, on_device(box), float(t), float(h), networks[-1])
            budget = (self.iterations, self.rate) if k else (self.first, _FIRST_RATE)
            if not trainer.train(minimise, *budget, lambda done, k=k: progress((k + done) / len(steps))) <= _MAX_CHANGE:
                raise Diverged("solution", t)
            if k:
                networks.append(trainer.network)
        return networks[::-1]


def energy(equation: Equation, t: Scalar, h: Scalar, x: Vector, new: ValueAndGradient, old: ValueAndGradient) -> Scalar:
    """At one point, (v - U)^2 / 2 + h (Dv' A Dv + r v^2) / 2 + h (b . DU - s) v, for the new v and the old U."""
    parts = split(equation, t, x, *old)
    explicit = parts.velocity @ old.gradient - parts.source
    implicit = new.gradient @ parts.diffusivity @ new.gradient + parts.reaction * new.value**2
    return (new.value - old.value) ** 2 / 2 + h * (implicit / 2 + explicit * new.value)


@partial(kernel, static_argnums=0)
def _minimise(
    batch: int, equation: Equation, box: Box, t: Scalar, h: Scalar, previous: Normalised, training: Training
) -> tuple[State, Scalar]:
    """Also gives the step's change, as a multiple of the solution's scale."""
    d, sides = len(box.low), box.high - box.low
    on_faces = max(batch // _POINTS_PER_FACE_POINT // (2 * d), 1) * 2 * d  # these points come first

    def flux(x: Points, outward: Points, old: ValueAndGradient) -> PerPoint:
        """n . A Du over the side along n. Without it, the minimiser would have a normal derivative of zero."""
        within = x - _INWARD * outward * sides
        gradient = previous.at(equation, within, 0.0).gradient
        gradient = gradient + terminal(equation, x).gradient - terminal(equation, within).gradient
        diffusivity = jax.vmap(partial(split, equation, t))(x, *old).diffusivity
        return jnp.einsum("ni,nij,nj->n", outward / sides, diffusivity, gradient)

    def loss(network: Normalised, iteration: Iteration) -> Scalar:
        shares = training.uniform(iteration, batch, d)
        outward = jnp.resize(jnp.vstack([jnp.eye(d), -jnp.eye(d)]), (on_faces, d))
        x = box.at(jnp.vstack([jnp.where(outward == 0, jnp.resize(shares, (on_faces, d)), outward > 0), shares]))
        new, old = (each.at(equation, x, 0.0).solution for each in (network, previous))
        interior = jax.vmap(partial(energy, equation, t, h))(x, new, old)[on_faces:].mean()
        boundary = flux(x[:on_faces], outward, jax.tree.map(lambda each: each[:on_faces], old)) * new.value[:on_faces]
        return (interior - h * 2 * d * boundary.mean()) / network.scaling.u_scale**2

    network, opt_state = training.minimise(loss)
    x = box.at(training.uniform(training.iterations, batch, d))
    after, before = (jax.vmap(partial(each.value, equation))(x) for each in (network, previous))
    return (network, opt_state), jnp.sqrt(jnp.mean((after - before) ** 2)) / network.scaling.u_scale
