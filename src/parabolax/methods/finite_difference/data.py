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

from parabolax.core.arrays import Scalar, Times
from parabolax.core.jit import kernel
from parabolax.core.runtime import parallel
from parabolax.equation.equation import Equation
from parabolax.methods.finite_difference import pointwise
from parabolax.methods.finite_difference.mesh import Frame
from parabolax.methods.finite_difference.pointwise import Coefficients, Driver, Payoffs

_CALL = {1: 1024, 2: 8192, 3: 8192}  # points in a call, by the number of states
_TABLE = {1: (48, 384), 2: (4, 4096), 3: (2, 8192)}  # times and points in a call for the obstacle
_SHARED = 16_384  # points, past which the cores share the calls
_SLAB = 2**20  # the most points whose coordinates are written out at once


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
        return self._evaluate(pointwise.payoffs, t, *points)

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
        return self._evaluate(pointwise.coefficients, t, *points)

    def uniform_coefficients(self, t: float) -> list[Coefficients]:
        """The same, where they do not depend on the state. All meshes share them."""
        if t not in self._uniform:
            self._uniform[t] = self.coefficients(t, [np.zeros([1] * self._dimension)] * self._dimension)
        return self._uniform[t]

    def driver(self, t: Any, points: list[Any], u: Any, gradient: list[Any]) -> Driver:
        return self._evaluate(pointwise.driver, t, *points, u, *gradient)

    def everything(
        self, t: Any, points: list[Any]
    ) -> tuple[Float[np.ndarray, "data ..."], Float[np.ndarray, "signs ..."]]:
        """All the data, with the terminal function first; and the signs of their switching functions."""
        return self._evaluate(pointwise.everything, t, *points)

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
        return function(equation, frame, t, partial(pointwise.state, equation, frame, point), rest)

    def points(function: Callable, parameters: Float[Array, " k"], rows: Float[Array, "arguments n"]) -> Any:
        return jax.vmap(partial(at, function, parameters), (0, 1), -1)(rows[0], rows[1:])

    def table(parameters: Float[Array, " k"], times: Float[Array, " times"], rows: Float[Array, "d n"]) -> Any:
        return jax.vmap(
            jax.vmap(partial(at, lambda *given: pointwise.payoffs(*given).obstacle, parameters), (None, 1)), (0, None)
        )(times, rows)

    return _Kernels(kernel(points, static_argnums=0), kernel(table))
