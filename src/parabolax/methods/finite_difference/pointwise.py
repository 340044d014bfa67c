"""The equation's data at one point of a frame. Each function takes the same arguments, for `Data` to vectorise."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from parabolax.core.arrays import Scalar, Vector, finite_or_zero
from parabolax.equation.equation import Equation
from parabolax.equation.generator import diffusion_matrix
from parabolax.equation.processes.base import Process
from parabolax.methods.finite_difference.mesh import Frame
from parabolax.tracing.mollification import switching_functions

State = Callable[[Any], Vector]  # the working coordinates of a point of the frame, at any time


class Coefficients(NamedTuple):
    """Of the generator, in a frame's coordinates: drift . Du + the sum of diffusivity * D2u."""

    drift: Float[Any, "d ..."]
    diffusivity: Float[Any, "d d ..."]


class Payoffs(NamedTuple):
    terminal: Float[Any, "*mesh"]  # at the horizon, whatever the time that was asked for
    obstacle: Float[Any, "*mesh"]  # minus infinity if there is none


class Driver(NamedTuple):
    """Its value, and its derivatives by u and by the gradient in a frame's coordinates."""

    value: Float[Any, "*mesh"]
    reaction: Float[Any, "*mesh"]
    drift: Float[Any, "d ..."]


def _product(matrix: Float[Array, "d d"], other: Float[Array, "d ..."]) -> Float[Array, "d ..."]:
    """Written out, so that XLA fuses it with what surrounds it."""
    return jnp.asarray(
        sum(column.reshape(-1, *[1] * row.ndim) * row for column, row in zip(matrix.T, other, strict=True))
    )


def _origin(frame: Frame, t: Scalar) -> Vector:
    """By Clenshaw's recurrence, as a loop: written out, it would take XLA minutes to compile."""

    def add(sums: tuple[Vector, Vector], term: Vector) -> tuple[tuple[Vector, Vector], None]:
        return (term + 2 * s * sums[0] - sums[1], sums[0]), None

    s = 2 * t / frame.horizon - 1
    sums = frame.path[-1], jnp.zeros(len(frame.rate))
    last, before = jax.lax.scan(add, sums, frame.path[1:-1], reverse=True)[0] if len(frame.path) > 2 else sums
    return frame.path[0] + s * last - before


def state(equation: Equation, frame: Frame, point: Vector, t: Any) -> Vector:
    """With an obstacle the frame stands still, and XLA need not repeat for each time what depends on the state."""
    return _product(frame.basis, point) + (equation.start if equation.has_obstacle else _origin(frame, t))


def payoffs(equation: Equation, frame: Frame, t: Scalar, x: State, _: Vector) -> Payoffs:
    return Payoffs(
        equation.terminal(x(equation.horizon)), equation.obstacle(t, x(t)) if equation.has_obstacle else -np.inf
    )


def coefficients(equation: Equation, frame: Frame, t: Scalar, x: State, _: Vector) -> list[Coefficients]:
    def bumped(bumps: Float[Array, " bumps"]) -> Coefficients:
        return _in_frame(equation.process.bumped(bumps), frame, t, x(t))

    derivatives = [jax.jvp(bumped, (0 * unit,), (unit,))[1] for unit in np.eye(equation.process.bumps)]
    return [_in_frame(equation.process, frame, t, x(t)), *jax.tree.map(finite_or_zero, derivatives)]


def _in_frame(process: Process, frame: Frame, t: Scalar, x: Vector) -> Coefficients:
    sigma = _product(frame.inverse, diffusion_matrix(process, t, x))
    drift = _product(
        frame.inverse, process.drift(t, x) - jax.jvp(partial(_origin, frame), (t,), (jnp.ones_like(t),))[1]
    )
    return Coefficients(drift, sigma @ sigma.T / 2)


def driver(equation: Equation, frame: Frame, t: Scalar, x: State, solution: Float[Array, " 1+d"]) -> Driver:
    found = equation.linearise(t, x(t), solution[0], _product(frame.inverse.T, solution[1:]))
    return Driver(found.value, found.df_dy, _product(frame.inverse, found.drift))


def everything(equation: Equation, frame: Frame, t: Scalar, at: State, _: Vector) -> tuple[Vector, Vector]:
    def data(shift: Vector) -> Vector:
        found, x = [equation.terminal(at(equation.horizon) + shift)], at(t) + shift
        if equation.has_obstacle:
            found.append(equation.obstacle(t, x))
        if equation.has_driver:
            found.append(equation.driver(t, x, jnp.ones(()), equation.z(t, x, jnp.ones_like(x))))
        if not equation.process.exact:
            found += [equation.process.drift(t, x), equation.process.diffusion(t, x)]
        return jnp.concatenate([*map(jnp.ravel, found)])

    here = jnp.zeros(len(frame.rate))
    signs = (jnp.sign(finite_or_zero(each)).ravel() for each in switching_functions(data, here))
    return data(here), jnp.concatenate([here[:0], *signs])
