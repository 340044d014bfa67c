"""The Deep BSDE scheme of Han, Jentzen and E, as section 3.1 states it: one loss for the whole path."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jaxtyping import Float

from parabolax.core.arrays import AnyArray, Scalar, Vector
from parabolax.core.errors import Diverged, InputError
from parabolax.core.jit import kernel
from parabolax.core.runtime import on_device, stack, unstack
from parabolax.equation.equation import Equation
from parabolax.learning.fit import Fit, Region
from parabolax.learning.training import Iteration, Rates, Schedule, descend, initial_opt_state
from parabolax.methods.base import Supports
from parabolax.methods.published.base import TrainingProgress
from parabolax.methods.published.compilation import kernel_for
from parabolax.methods.published.euler import Step
from parabolax.methods.published.noise_stream import NoiseStream
from parabolax.methods.published.normalised import Normalised, new_network
from parabolax.methods.published.paths import EulerPaths, normalisation
from parabolax.methods.published.scheme import PointNetwork, Scheme, Z
from parabolax.methods.published.sweep import InitialValues
from parabolax.simulation.paths import scan_path

_FEW_NOISES = 10  # with more Brownian motions, the learning rate and the scale of z fall in proportion
# Both are shares of the terminal function's variance.
_MAX_LOSS = 0.5  # a final loss above it says nothing of the value
_MAX_PATH_LOSS = 100  # in validation, so that a few paths that blow up do not hide the progress of the rest

_Normals = Float[Array, "iterations steps batch m"]
_State = tuple["_Parameters", optax.OptState]


def guarded_adam(rate: float) -> optax.GradientTransformation:
    """Under a nonlinear driver a single path can blow up. Its batch is clipped, or skipped if it is not finite."""
    return optax.apply_if_finite(optax.chain(optax.clip_by_global_norm(1), optax.adam(rate)), 10**9)


@dataclass(frozen=True)
class DeepBSDE(Scheme):
    """The value at the start is a parameter, and each date has a network for z. `first` is the whole budget."""

    name = "deep-bsde"
    supports = Supports(surface=False)
    _: KW_ONLY
    optimiser: Callable[[float], optax.GradientTransformation] = guarded_adam
    first: Schedule = field(default=Schedule(1200, 3e-2, patience=8), compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.later is not None:
            raise InputError("deep-bsde trains all dates at once, so `first` is its only budget")

    def outputs(self, noises: int) -> int:
        return noises

    def estimate(self, network: PointNetwork, step: Step) -> tuple[Scalar, Z | None]:
        """There is no y, which is known only along a path."""
        return jnp.array(jnp.nan), network(step.x)

    def fit_networks(self, paths: EulerPaths, progress: TrainingProgress) -> tuple[Fit[Normalised], InitialValues]:
        grid, points_by_date, seed = paths.grid, paths.in_reverse(), paths.seed / "training"
        centre, scale = paths.centre_and_scale(next(points_by_date))  # the centre is the first guess at y
        # Each step of Adam moves every component of z, so that with many of them the paths would blow up.
        damping = min(_FEW_NOISES / paths.noises, 1)
        z_scale = np.full(paths.noises, scale * grid.times[-1] ** -0.5 * damping)
        scalings = (normalisation(x, 0 * z_scale, z_scale) for x in points_by_date)
        last_first = [new_network(self.network, each, seed / i) for i, each in enumerate(scalings)]
        networks = on_device(stack(last_first[::-1]))

        shape = grid.steps, self.batch, paths.noises
        stream, dates = NoiseStream(shape, seed / "noise"), _Dates(grid.times[:-1], np.diff(grid.times), networks)
        problem = on_device(_PathProblem(paths.equation, dates, centre, scale, stream.normals(shape)))
        train_kernel = kernel_for(self, _train, optimise_fully=True)

        def train(state: _State, normals: _Normals, done: int, iterations: int, rates: Rates) -> tuple[_State, Scalar]:
            progress(done / self.first.iterations)
            return train_kernel(problem, state, normals, iterations, rates)

        parameters = _Parameters(on_device(0), networks.parameters)
        state = parameters, initial_opt_state(self.optimiser(1.0), parameters)
        (parameters, _), loss = stream.train(replace(self.first, rate=damping * self.first.rate), train, state)
        if not loss < _MAX_LOSS:
            raise Diverged("loss", grid.times[-1])
        fitted = unstack(jax.device_get(networks.with_parameters(parameters.of_networks)))
        z = np.asarray(_z(fitted[0], paths.equation.start), dtype=float)
        fit = Fit(grid.times, grid.events, fitted, Region(np.zeros(0), np.zeros(0)))
        return fit, InitialValues(centre + scale * float(parameters.initial_y), z)


class _Dates(NamedTuple):
    """With a row for each date. A scan sees one row."""

    t: Float[Any, " *steps"]
    h: Float[Any, " *steps"]
    network: Normalised  # of z


class _PathProblem(NamedTuple):
    equation: Equation
    dates: _Dates
    centre: float  # of y
    scale: float
    validation_normals: Float[AnyArray, "steps batch m"]


class _Parameters(NamedTuple):
    initial_y: Scalar  # normalised
    of_networks: Any


def _train(
    scheme: DeepBSDE, problem: _PathProblem, state: _State, normals: _Normals, iterations: int, rates: Rates
) -> tuple[_State, Scalar]:
    """Also gives the loss on the validation paths."""
    (parameters, opt_state), equation = state, problem.equation

    def step(date: _Dates, x: Vector, shocks: Float[Array, " m"]) -> Step:
        return Step(equation, date.t, date.h, x, jnp.sqrt(date.h) * shocks)

    def forward(y: Scalar, date: _Dates, x: Vector, shocks: Float[Array, " m"]) -> Scalar:
        return step(date, x, shocks).forward(y, date.network(x))

    @partial(jax.vmap, in_axes=(None, 1))
    def path_losses(parameters: _Parameters, shocks: Float[AnyArray, "steps m"]) -> Scalar:
        """The square of g(X) - Y at the horizon, normalised."""
        x, y = jnp.asarray(equation.start), problem.centre + problem.scale * parameters.initial_y
        dates = problem.dates._replace(network=problem.dates.network.with_parameters(parameters.of_networks))
        x, y = scan_path(lambda *row: step(*row).next_x, dates, x, jnp.asarray(shocks), forward, y)
        return ((equation.terminal(x) - y) / problem.scale) ** 2

    def loss(parameters: _Parameters, iteration: Iteration) -> Scalar:
        return path_losses(parameters, normals[iteration]).mean()

    parameters, opt_state = descend(loss, parameters, scheme.optimiser(1.0), rates, iterations, opt_state)
    losses = path_losses(parameters, problem.validation_normals)
    return (parameters, opt_state), jnp.fmin(losses, _MAX_PATH_LOSS).mean()


@kernel
def _z(network: Normalised, x: Vector) -> Z:
    return network(x)
