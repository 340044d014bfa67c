"""The equation's data at any points of a mesh, as NumPy arrays.

JAX evaluates only these, a fixed number of points at a time. So one compilation serves every mesh.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from parabolax.core.arrays import Scalar, Vector, finite_or_zero
from parabolax.core.jit import kernel
from parabolax.equation.equation import Equation
from parabolax.equation.generator import diffusion_matrix
from parabolax.equation.processes.base import Process
from parabolax.methods.finite_difference.mesh import Field, Frame
from parabolax.tracing.mollification import switching_functions

_CALL = {1: 2048, 2: 8192, 3: 8192}  # points in a call, by the number of states
_SLAB = 2**20  # the most points whose coordinates are written out at once


class Coefficients(NamedTuple):
    """Of the generator, in a frame's coordinates: drift . Du + the sum of diffusivity * D2u."""

    drift: Float[Any, "d ..."]
    diffusivity: Float[Any, "d d ..."]


class Driver(NamedTuple):
    """Its value, and its derivatives by u and by the gradient in a frame's coordinates."""

    value: Float[Any, "*mesh"]
    reaction: Float[Any, "*mesh"]
    drift: Float[Any, "d ..."]


class Data:
    """Each method takes a time and a list of the frame's coordinates. They are broadcast against one another."""

    def __init__(self, equation: Equation, frame: Frame) -> None:
        leaves, structure = jax.tree.flatten((equation, frame))
        self.equation, self.frame, self._dimension = equation, frame, len(equation.start)
        self._parameters = np.concatenate([np.ravel(leaf) for leaf in leaves], dtype=float)
        self._kernel = _compiled(structure, tuple(map(np.shape, leaves)))

    def terminal(self, points: list[Any]) -> Field:
        return self._evaluate(_terminal, self.equation.horizon, *points)

    def obstacle(self, t: Any, points: list[Any]) -> Field:
        return self._evaluate(_obstacle, t, *points)

    def coefficients(self, t: Any, points: list[Any]) -> Coefficients:
        return self._evaluate(_coefficients, t, *points)

    def coefficient_derivatives(self, t: Any, points: list[Any]) -> list[Coefficients]:
        """By each parameter that the process can bump."""
        return self._evaluate(_coefficient_derivatives, t, *points)

    def driver(self, t: Any, points: list[Any], u: Any, gradient: list[Any]) -> Driver:
        return self._evaluate(_driver, t, *points, u, *gradient)

    def switching_functions(self, t: Any, points: list[Any]) -> Float[np.ndarray, "functions ..."]:
        """Of all the data, which may have a kink or a jump where one of these changes sign."""
        return self._evaluate(_switching_functions, t, *points)

    def _evaluate(self, function: Callable, *arguments: Any) -> Any:
        shape, call = np.broadcast_shapes(*map(np.shape, arguments)), _CALL[self._dimension]
        size, axis = math.prod(shape), int(np.argmax(shape)) if shape else 0
        if size > _SLAB:
            halves = zip(*(np.array_split(np.broadcast_to(each, shape), 2, axis) for each in arguments), strict=True)
            found = [self._evaluate(function, *half) for half in halves]
            return jax.tree.map(lambda *halves: np.concatenate(halves, axis - len(shape)), *found)
        rows = np.zeros((len(arguments), size + -size % call))
        for row, argument in zip(rows, arguments, strict=True):
            row[:size].reshape(shape)[...] = argument
        found = [self._kernel(function, self._parameters, rows[:, k : k + call]) for k in range(0, size, call)]
        return jax.tree.map(lambda *calls: _joined(calls, size, shape), *found)


def _joined(calls: tuple[Array, ...], size: int, shape: tuple[int, ...]) -> Float[np.ndarray, "..."]:
    whole = np.concatenate([np.asarray(each) for each in calls], -1)
    return whole[..., :size].reshape(whole.shape[:-1] + shape)


@lru_cache(32)
def _compiled(structure: Any, shapes: tuple[tuple[int, ...], ...]) -> Callable:
    """For equations of one structure. Their numbers travel as one vector, which makes a call ten times as quick."""
    ends = np.cumsum([math.prod(shape) for shape in shapes])

    def on_points(function: Callable, parameters: Float[Array, " k"], rows: Float[Array, "arguments n"]) -> Any:
        leaves = map(jnp.reshape, jnp.split(parameters, ends[:-1]), shapes)
        equation, frame = jax.tree.unflatten(structure, leaves)

        def at(row: Float[Array, " arguments"]) -> Any:
            t, point, rest = row[0], *jnp.split(row[1:], [len(frame.rate)])
            x = frame.origin(t) + _product(frame.basis, point)
            return function(equation, frame, t, x, rest)

        return jax.vmap(at, in_axes=1, out_axes=-1)(rows)

    return kernel(on_points, static_argnums=0)


def _product(matrix: Float[Array, "d d"], other: Float[Array, "d ..."]) -> Float[Array, "d ..."]:
    """Written out, so that XLA fuses it with what surrounds it."""
    return jnp.asarray(
        sum(column.reshape(-1, *[1] * row.ndim) * row for column, row in zip(matrix.T, other, strict=True))
    )


def _terminal(equation: Equation, frame: Frame, t: Scalar, x: Vector, _: Vector) -> Scalar:
    return equation.terminal(x)


def _obstacle(equation: Equation, frame: Frame, t: Scalar, x: Vector, _: Vector) -> Scalar:
    return equation.obstacle(t, x)


def _coefficients(equation: Equation, frame: Frame, t: Scalar, x: Vector, _: Vector) -> Coefficients:
    return _in_frame(equation.process, frame, t, x)


def _coefficient_derivatives(equation: Equation, frame: Frame, t: Scalar, x: Vector, _: Vector) -> list[Coefficients]:
    def bumped(bumps: Float[Array, " bumps"]) -> Coefficients:
        return _in_frame(equation.process.bumped(bumps), frame, t, x)

    units = np.eye(equation.process.bumps)
    return [jax.tree.map(finite_or_zero, jax.jvp(bumped, (0 * unit,), (unit,))[1]) for unit in units]


def _in_frame(process: Process, frame: Frame, t: Scalar, x: Vector) -> Coefficients:
    sigma = _product(frame.inverse, diffusion_matrix(process, t, x))
    drift = _product(frame.inverse, process.drift(t, x) - jax.jvp(frame.origin, (t,), (jnp.ones_like(t),))[1])
    return Coefficients(drift, sigma @ sigma.T / 2)


def _driver(equation: Equation, frame: Frame, t: Scalar, x: Vector, solution: Float[Array, " 1+d"]) -> Driver:
    found = equation.linearise(t, x, solution[0], _product(frame.inverse.T, solution[1:]))
    return Driver(found.value, found.df_dy, _product(frame.inverse, found.drift))


def _switching_functions(
    equation: Equation, frame: Frame, t: Scalar, x: Vector, _: Vector
) -> Float[Array, " functions"]:
    def data(x: Vector) -> Scalar:
        total = equation.terminal(x) + equation.driver(t, x, jnp.ones(()), equation.z(t, x, jnp.ones_like(x)))
        total += sum(jnp.sum(each(t, x)) for each in (equation.process.drift, equation.process.diffusion))
        return total + (equation.obstacle(t, x) if equation.has_obstacle else 0)

    return jnp.concatenate([jnp.zeros(0), *map(jnp.ravel, switching_functions(data, x))])
