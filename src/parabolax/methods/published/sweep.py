"""The sweep of the backward schemes: at each date, stochastic gradient descent on a scheme's residual."""

from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from parabolax.core.arrays import HostPoints, Points, Scalar, Vector
from parabolax.core.errors import Diverged
from parabolax.core.runtime import on_device
from parabolax.equation.equation import Equation
from parabolax.equation.events import Exercise, decide
from parabolax.learning.fit import Fit
from parabolax.learning.induction import induct
from parabolax.learning.training import Iteration, Rates, descend, initial_opt_state
from parabolax.methods.published.base import TrainingProgress
from parabolax.methods.published.compilation import kernel_for
from parabolax.methods.published.euler import Step
from parabolax.methods.published.noise_stream import NoiseStream
from parabolax.methods.published.normalised import Normalised, new_network
from parabolax.methods.published.paths import EulerPaths, normalisation

if TYPE_CHECKING:
    from parabolax.methods.published.scheme import Scheme

_VALIDATION_POINTS = 4000
_MAX_MEAN_RESIDUAL = 0.1  # of the solution's size; beyond it the step has no solution, or none was found


class InitialValues(NamedTuple):
    """A scheme's y and z at (0, start), before any exercise there."""

    value: float
    z: Float[np.ndarray, " m"]


class _DateProblem(NamedTuple):
    equation: Equation
    t: float
    h: float
    next_network: Normalised
    is_next_reflected: bool  # whether the obstacle holds at the next date
    points: Points
    validation_normals: Float[Array, "validation m"]


class _Validation(NamedTuple):
    mean_residual: Scalar
    next_size: Scalar  # the mean of |u| at the next date
    y: Scalar  # at the first point
    z: Float[Array, " m"]  # there; or for a scheme without one, the regression of its residual on dW


def sweep(scheme: "Scheme", paths: EulerPaths, progress: TrainingProgress) -> tuple[Fit[Normalised], InitialValues]:
    grid, points_by_date, seed = paths.grid, paths.in_reverse(), paths.seed / "training"
    ends = next(points_by_date)
    centre, scale = paths.centre_and_scale(ends)
    is_u = np.arange(scheme.outputs(paths.noises)) == 0
    output_scale = scale * np.where(is_u, 1, grid.times[-1] ** -0.5)
    # One normalisation serves all dates, so that a warm start is the same function, in the tails too.
    scaling = normalisation(ends, centre * is_u, output_scale, paths.equation.start)
    terminal = new_network(scheme.network, scaling, seed).as_terminal()
    opt_state, validations = initial_opt_state(scheme.optimiser(1.0), terminal.parameters), {}

    train_kernel = kernel_for(scheme, _train, optimise_fully=True)
    stream = NoiseStream((scheme.batch, paths.noises), seed / "noise")
    normals = on_device(stream.normals((min(_VALIDATION_POINTS, paths.count), paths.noises)))

    def fit_date(i: int, next_network: Normalised) -> tuple[Normalised, HostPoints]:
        nonlocal opt_state
        points = next(points_by_date)
        date = _DateProblem(paths.equation, *paths.span(i), next_network, grid.has_event(i + 1), points, normals)
        schedule = scheme.first if i == grid.steps - 1 else scheme.later_schedule(grid.steps)

        def train(*arguments: Any) -> tuple[tuple[Normalised, Any], Scalar]:
            state, loss, validations[i] = train_kernel(date, *arguments)
            return state, loss

        (network, opt_state), _ = stream.train(schedule, train, (next_network.with_scaling(scaling), opt_state))
        validation = validations[i]
        if not abs(float(validation.mean_residual)) < _MAX_MEAN_RESIDUAL * (scale + float(validation.next_size)):
            raise Diverged("solution", grid.times[i])
        scaled = (np.asarray(points)[:_VALIDATION_POINTS] - np.asarray(scaling.centre)) / np.asarray(scaling.scale)
        return network, scaled + 1e-3 * np.asarray(normals)[:, :1]  # so that the region of a lone point holds it

    fit = induct(grid, terminal, fit_date, np.zeros((len(scaling.centre), 0)), progress)
    return fit, InitialValues(float(validations[0].y), np.asarray(validations[0].z, dtype=float))


def _train(
    scheme: "Scheme",
    date: _DateProblem,
    state: tuple[Normalised, Any],
    normals: Float[Array, "iterations batch m"],
    done: int,
    iterations: int,
    rates: Rates,
) -> tuple[tuple[Normalised, Any], Scalar, _Validation]:
    """Also gives the loss on the validation points."""
    (network, opt_state), equation = state, date.equation
    batches = date.points.reshape(-1, scheme.batch, date.points.shape[1])
    step = partial(Step, equation, jnp.asarray(date.t), jnp.asarray(date.h))

    def residual(network: Normalised, x: Vector, dw: Float[Array, " m"]) -> tuple[Scalar, Scalar]:
        """And the next date's u."""
        next_x = step(x, dw).next_x
        next_u = date.next_network.value(equation, next_x)
        if equation.has_obstacle:
            obstacle = equation.obstacle(jnp.asarray(date.t + date.h), next_x)
            next_u = jnp.where(date.is_next_reflected, decide(Exercise(), obstacle, next_u).value, next_u)
        return scheme.residual(network, step(x, dw), next_u), next_u

    def loss(parameters: Any, iteration: Iteration) -> Scalar:
        x, dw = batches[(done + iteration) % len(batches)], jnp.sqrt(date.h) * normals[iteration]
        residuals, _ = jax.vmap(partial(residual, network.with_parameters(parameters)))(x, dw)
        return jnp.mean((residuals / network.scaling.u_scale) ** 2)

    optimiser = scheme.optimiser(1.0)
    parameters, opt_state = descend(loss, network.parameters, optimiser, rates, iterations, opt_state, scheme.project)
    network = network.with_parameters(parameters)

    x, dw = date.points[:_VALIDATION_POINTS], jnp.sqrt(date.h) * date.validation_normals
    residuals, next_u = jax.vmap(partial(residual, network))(x, dw)
    y, z = scheme.estimate(network, step(x[0], dw[0]))
    if z is None:
        z, *_ = jnp.linalg.lstsq(dw, residuals - residuals.mean())
    return (network, opt_state), jnp.mean(residuals**2), _Validation(residuals.mean(), abs(next_u).mean(), y, z)
