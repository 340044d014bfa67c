"""The equation's data at any points of a mesh, as NumPy arrays.

JAX evaluates only these, a fixed number of points at a time. So one compilation serves every mesh.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache, partial
from itertools import product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from parabolax.core.arrays import Scalar, Times, Vector, finite_or_zero
from parabolax.core.jit import kernel
from parabolax.core.runtime import parallel
from parabolax.equation.equation import Equation
from parabolax.equation.generator import diffusion_matrix
from parabolax.equation.processes.base import Process
from parabolax.methods.finite_difference.mesh import Frame
from parabolax.tracing.mollification import switching_functions

State = Callable[[Any], Vector]  # the working coordinates of a point of the frame, at any time

_CALL = {1: 1024, 2: 8192, 3: 8192}  # points in a call, by the number of states
_TABLE = {1: (48, 384), 2: (4, 4096), 3: (2, 8192)}  # times and points in a call for the obstacle
_SHARED = 16_384  # points, past which the cores share the calls
_SLAB = 2**20  # the most points whose coordinates are written out at once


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


class Data:
    """Each method takes a time and a list of the frame's coordinates. They are broadcast against one another."""

    def __init__(self, equation: Equation, frame: Frame) -> None:
        leaves, structure = jax.tree.flatten((equation, frame))
        self.equation, self.frame, self._dimension = equation, frame, len(equation.start)
        self._parameters = np.concatenate(leaves, axis=None, dtype=float)
        self._uniform: dict[float, list[Coefficients]] = {}
        self._kernels = _compiled(structure, tuple(map(np.shape, leaves)))

    @cached_property
    def varies(self) -> bool:
        """Whether the coefficients at a point of the frame change between their jumps."""
        process = self.equation.process
        drifts = not process.is_homogeneous and self.frame.path[1:, self.frame.rate == 0].any()
        return bool(drifts or not process.is_piecewise_constant)

    def payoffs(self, t: float, points: list[Any]) -> Payoffs:
        return self._evaluate(_payoffs, t, *points)

    def obstacle_table(self, times: Times, points: list[Any]) -> Float[np.ndarray, "times ..."]:
        """At each time and each point. What depends on only one of the two is computed once for it."""
        (many, call), shape = _TABLE[self._dimension], np.broadcast_shapes(*map(np.shape, points))
        rows, size = _rows(points, shape, call), math.prod(shape)
        found, padded = np.empty((len(times), size)), np.resize(times, len(times) + -len(times) % many)
        for i, k in product(range(0, len(times), many), range(0, size, call)):
            table = np.asarray(self._kernels.table(self._parameters, padded[i : i + many], rows[:, k : k + call]))
            found[i : i + many, k : k + call] = table[: len(times) - i, : size - k]
        return found.reshape(len(times), *shape)

    def coefficients(self, t: Any, points: list[Any]) -> list[Coefficients]:
        """Themselves, and then their derivatives by each parameter that the process can bump."""
        return self._evaluate(_coefficients, t, *points)

    def uniform_coefficients(self, t: float) -> list[Coefficients]:
        """The same, where they do not depend on the state. All meshes share them."""
        if t not in self._uniform:
            self._uniform[t] = self.coefficients(t, [np.zeros([1] * self._dimension)] * self._dimension)
        return self._uniform[t]

    def driver(self, t: Any, points: list[Any], u: Any, gradient: list[Any]) -> Driver:
        return self._evaluate(_driver, t, *points, u, *gradient)

    def everything(
        self, t: Any, points: list[Any]
    ) -> tuple[Float[np.ndarray, "data ..."], Float[np.ndarray, "signs ..."]]:
        """All the data, with the terminal function first; and the signs of their switching functions."""
        return self._evaluate(_everything, t, *points)

    def _evaluate(self, function: Callable, *arguments: Any) -> Any:
        shape, call = np.broadcast(*arguments).shape, _CALL[self._dimension]
        size, axis = math.prod(shape), int(np.argmax(shape)) if shape else 0
        if size > _SLAB:
            halves = zip(*(np.array_split(np.broadcast_to(each, shape), 2, axis) for each in arguments), strict=True)
            found = [self._evaluate(function, *half) for half in halves]
            return jax.tree.map(lambda *halves: np.concatenate(halves, axis - len(shape)), *found)
        rows = _rows(arguments, shape, call)
        evaluate, parts = (
            partial(self._kernels.points, function, self._parameters),
            [rows[:, k : k + call] for k in range(0, size, call)],
        )
        found = parallel(evaluate, parts) if size > _SHARED else [*map(evaluate, parts)]
        return jax.tree.map(lambda *calls: _joined(calls, size, shape), *found)


def _rows(arguments: Sequence[Any], shape: tuple[int, ...], call: int) -> Float[np.ndarray, "arguments n"]:
    """Padded to a whole number of calls."""
    size = math.prod(shape)
    rows = np.zeros((len(arguments), size + -size % call))
    for row, argument in zip(rows, arguments, strict=True):
        row[:size].reshape(shape)[...] = argument
    return rows


def _joined(calls: tuple[Array, ...], size: int, shape: tuple[int, ...]) -> Float[np.ndarray, "..."]:
    whole = np.concatenate([*map(np.asarray, calls)], -1)
    return whole[..., :size].reshape(whole.shape[:-1] + shape)


class _Kernels(NamedTuple):
    points: Callable
    table: Callable


@lru_cache(32)
def _compiled(structure: Any, shapes: tuple[tuple[int, ...], ...]) -> _Kernels:
    """For equations of one structure. Their numbers travel as one vector, which makes a call much quicker."""
    ends = np.cumsum([math.prod(shape) for shape in shapes])

    def at(function: Callable, parameters: Float[Array, " k"], t: Scalar, row: Float[Array, " arguments"]) -> Any:
        equation, frame = jax.tree.unflatten(structure, map(jnp.reshape, jnp.split(parameters, ends[:-1]), shapes))
        point, rest = row[: len(frame.rate)], row[len(frame.rate) :]
        return function(equation, frame, t, partial(_state, equation, frame, point), rest)

    def points(function: Callable, parameters: Float[Array, " k"], rows: Float[Array, "arguments n"]) -> Any:
        return jax.vmap(partial(at, function, parameters), (0, 1), -1)(rows[0], rows[1:])

    def table(parameters: Float[Array, " k"], times: Float[Array, " times"], rows: Float[Array, "d n"]) -> Any:
        return jax.vmap(
            jax.vmap(partial(at, lambda *given: _payoffs(*given).obstacle, parameters), (None, 1)), (0, None)
        )(times, rows)

    return _Kernels(kernel(points, static_argnums=0), kernel(table))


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


def _state(equation: Equation, frame: Frame, point: Vector, t: Any) -> Vector:
    """With an obstacle the frame stands still, and XLA need not repeat for each time what depends on the state."""
    return _product(frame.basis, point) + (equation.start if equation.has_obstacle else _origin(frame, t))


def _payoffs(equation: Equation, frame: Frame, t: Scalar, x: State, _: Vector) -> Payoffs:
    return Payoffs(
        equation.terminal(x(equation.horizon)), equation.obstacle(t, x(t)) if equation.has_obstacle else -np.inf
    )


def _coefficients(equation: Equation, frame: Frame, t: Scalar, x: State, _: Vector) -> list[Coefficients]:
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


def _driver(equation: Equation, frame: Frame, t: Scalar, x: State, solution: Float[Array, " 1+d"]) -> Driver:
    found = equation.linearise(t, x(t), solution[0], _product(frame.inverse.T, solution[1:]))
    return Driver(found.value, found.df_dy, _product(frame.inverse, found.drift))


def _everything(equation: Equation, frame: Frame, t: Scalar, state: State, _: Vector) -> tuple[Vector, Vector]:
    def data(shift: Vector) -> Vector:
        found, x = [equation.terminal(state(equation.horizon) + shift)], state(t) + shift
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
