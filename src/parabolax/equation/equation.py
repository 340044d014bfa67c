"""The equation as solvers see it, and its data on batches of points."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from parabolax.core.arrays import (
    HostPerPoint,
    HostPoints,
    HostVector,
    PerPoint,
    Points,
    Scalar,
    ValueAndGradient,
    Vector,
    finite_or_zero,
)
from parabolax.core.errors import InputError
from parabolax.core.jit import kernel
from parabolax.core.limits import MAX_MESH_DIMENSION, MAX_REGION_DIMENSION
from parabolax.core.runtime import on_device, precision
from parabolax.equation.parametric import in_working_coordinates
from parabolax.equation.processes.base import Process, matvec
from parabolax.tracing.mollification import comparisons, switching_functions
from parabolax.tracing.sign import may_be_negative


class Linearisation(NamedTuple):
    """The driver as a function of (x, u, Du), and its derivatives by each."""

    value: Float[Array, " *n"]
    df_dx: Float[Array, "*n d"]
    df_dy: Float[Array, " *n"]
    drift: Float[Array, "*n d"]  # sigma df/dz: the drift that the driver adds


class Equation(eqx.Module):
    """A problem in its process's working coordinates. It has no access to an exact solution."""

    process: Process
    terminal_function: Callable[[Vector], Scalar]
    driver_function: Callable[[Scalar, Vector, Scalar, Float[Array, " m"]], Scalar] | None
    obstacle_function: Callable[[Scalar, Vector], Scalar] | None
    start: HostVector
    spread: HostVector  # how far from the start the solution is wanted at t = 0
    horizon: Float[np.ndarray, ""]
    uses_z: bool = eqx.field(static=True)
    linear: bool = eqx.field(static=True)
    double: bool = eqx.field(static=True)  # its functions were traced in double precision only

    @property
    def has_driver(self) -> bool:
        return self.driver_function is not None

    @property
    def has_obstacle(self) -> bool:
        return self.obstacle_function is not None

    @property
    def features(self) -> set[str]:
        """What a method must claim, in its `Supports`, to be given this equation."""
        present = {
            "obstacle": self.has_obstacle,
            "driver_in_z": self.uses_z,
            "nonlinear_driver": not self.linear,
            "over_three_dimensions": len(self.start) > MAX_MESH_DIMENSION,
            "many_dimensions": len(self.start) > MAX_REGION_DIMENSION,
        }
        return {name for name, found in present.items() if found} | self.process.features

    @property
    def is_exact_in_one_step(self) -> bool:
        """Whether a step of any length, between two events, has no time-step error."""
        return not self.has_driver and self.process.exact

    def terminal(self, x: Vector) -> Scalar:
        return in_working_coordinates(self.terminal_function, self.process, x)

    def obstacle(self, t: Scalar, x: Vector) -> Scalar:
        assert self.obstacle_function is not None
        return in_working_coordinates(self.obstacle_function, self.process, t, x)

    def driver(self, t: Scalar, x: Vector, y: Scalar, z: Float[Array, " m"]) -> Scalar:
        if self.driver_function is None:
            return jnp.zeros_like(y)
        return self.driver_function(t, self.process.to_state(x), y, z)

    def z(self, t: Scalar, x: Vector, gradient: Vector) -> Float[Array, " m"]:
        return matvec(self.process.diffusion(t, x).T, gradient)

    def linearise(self, t: Scalar, x: Vector, y: Scalar, gradient: Vector) -> Linearisation:
        def driver(x: Vector, y: Scalar, gradient: Vector) -> Scalar:
            return self.driver(t, x, y, self.z(t, x, gradient))

        value, slopes = jax.value_and_grad(driver, (0, 1, 2))(x, y, gradient)
        # Where the driver has no derivative, as norm(z) has none at 0, zero is as good as any.
        return Linearisation(value, *(finite_or_zero(slope) for slope in slopes))


def require_finite(name: str, values: HostPerPoint, equation: Equation, x: HostPoints, where: str = "") -> None:
    if not np.isfinite(values).all():
        bad = np.flatnonzero(~np.isfinite(values))[-1]
        state = np.array2string(
            np.asarray(equation.process.to_state(on_device(x[bad]))), precision=4, threshold=6, separator=", "
        )
        found = "NaN" if np.isnan(values[bad]) else values[bad]
        raise InputError(f"{name} gave {found} at {where}x = {state}; expected a finite number wherever paths go")


@kernel
def terminal(equation: Equation, x: Points) -> ValueAndGradient:
    return with_gradient(equation.terminal, x)


@kernel
def terminal_switching_functions(equation: Equation, x: Points) -> list[Float[Array, "n ..."]]:
    return jax.vmap(lambda x: switching_functions(equation.terminal, x))(x)


@kernel
def terminal_comparisons(equation: Equation, x: Points) -> Float[Array, "n comparisons"]:
    return jax.vmap(lambda x: comparisons(equation.terminal, x))(x)


@kernel
def obstacle(equation: Equation, t: Float[Array, " #n"], x: Points) -> ValueAndGradient:
    """At one time, or one for each point."""
    return with_gradient(lambda x, t: equation.obstacle(t, x), x, jnp.broadcast_to(t, len(x)))


def with_gradient(function: Callable[..., Scalar], *points: Float[Array, "n ..."]) -> ValueAndGradient:
    value, gradient = jax.vmap(jax.value_and_grad(function))(*points)
    return ValueAndGradient(value, finite_or_zero(gradient))


@kernel
def linearise(equation: Equation, t: Scalar, x: Points, value: PerPoint, gradient: Points) -> Linearisation:
    return jax.vmap(equation.linearise, (None, 0, 0, 0))(t, x, value, gradient)


def lower_bound(equation: Equation) -> float:
    """Zero if neither the terminal function nor the driver at u = 0 can be negative, and otherwise minus infinity."""
    numbers, structure = jax.tree.flatten(equation)
    signs = tuple(np.packbits([np.greater(each, 0), np.greater_equal(each, 0)]).tobytes() for each in numbers)
    return _lower_bound(_Form(structure, tuple(map(np.shape, numbers)), signs, equation))


@dataclass(frozen=True)
class _Form:
    """All that the proof of a sign depends on, so that one proof serves a whole book."""

    structure: Any
    shapes: tuple[tuple[int, ...], ...]
    signs: tuple[bytes, ...]
    equation: Equation = field(compare=False)


@lru_cache(32)
def _lower_bound(form: _Form) -> float:
    equation = jax.tree.map(np.array, form.equation)  # copies: JAX remembers an array in the precision it first saw

    def data(t: Scalar, x: Vector) -> tuple[Scalar, Scalar]:
        return equation.terminal(x), equation.driver(t, x, jnp.zeros(()), equation.z(t, x, jnp.zeros_like(x)))

    with precision(equation.double):
        return -np.inf if may_be_negative(data, equation.start) else 0.0
