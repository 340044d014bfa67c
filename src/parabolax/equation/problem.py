"""The problem as a user states it, and the equation that solvers see."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from parabolax.equation.functions import describe, numbers, scalar_function
from parabolax.equation.processes.base import Process, times
from parabolax.equation.processes.diffusion import Diffusion
from parabolax.equation.structure import Degree, degree
from parabolax.errors import InputError
from parabolax.limits import MAX_DIMENSION
from parabolax.runtime import is_double, kernel, on_device, precision


class Linearised(NamedTuple):
    """The driver as a function of (x, u, Du), and its derivatives by each."""

    value: Array
    by_state: Array
    rate: Array  # df/dy
    velocity: Array  # sigma df/dz: the drift that the driver adds


class Equation(eqx.Module):
    """A problem in its process's working coordinates. It has no access to an exact solution."""

    process: Process
    g: Callable[[Array], Array]
    f: Callable[[Array, Array, Array, Array], Array] | None
    start: np.ndarray
    horizon: np.ndarray
    uses_z: bool = eqx.field(static=True)
    linear: bool = eqx.field(static=True)
    double: bool = eqx.field(static=True)  # its functions were traced in double precision only

    def terminal(self, x: Array) -> Array:
        return self.g(self.process.to_state(x))

    def driver(self, t: Array, x: Array, y: Array, z: Array) -> Array:
        return jnp.zeros_like(y) if self.f is None else self.f(t, self.process.to_state(x), y, z)

    def z(self, t: Array, x: Array, gradient: Array) -> Array:
        return times(self.process.diffusion(t, x).T, gradient)

    def linearise(self, t: Array, x: Array, y: Array, gradient: Array) -> Linearised:
        def driver(x: Array, y: Array, gradient: Array) -> Array:
            return self.driver(t, x, y, self.z(t, x, gradient))

        value, slopes = jax.value_and_grad(driver, (0, 1, 2))(x, y, gradient)
        # Where the driver has no derivative, as norm(z) has none at 0, zero is as good as any.
        return Linearised(value, *(jnp.where(jnp.isfinite(slope), slope, 0) for slope in slopes))


@dataclass(frozen=True, eq=False)
class Problem:
    """du/dt + mu . Du + Tr(sigma sigma' D2u) / 2 + driver(t, x, u, sigma' Du) = 0, u(horizon, x) = terminal(x).

    Functions take one point, never a batch, and are written with jax.numpy. `exact(t, x)` is for reports
    and plots only. Everything is checked here, before any work.
    """

    _: KW_ONLY
    process: Diffusion | Process
    terminal: Callable
    start: Any
    horizon: float
    driver: Callable | None = None
    exact: Callable | None = None
    source: str | None = field(default=None, repr=False)  # the text of the problem file, if there was one
    equation: Equation = field(init=False, repr=False)

    def __post_init__(self) -> None:
        start, horizon = np.atleast_1d(numbers("start", self.start)), numbers("horizon", self.horizon)
        if start.ndim > 1 or not 1 <= len(start) <= MAX_DIMENSION:
            raise InputError(
                f"start must be a vector of 1 to {MAX_DIMENSION:,} numbers, one for each dimension; "
                f"got {describe(start.shape)}"
            )
        if horizon.ndim or horizon < 0:
            raise InputError(f"horizon must be one number, zero or more; got {self.horizon}")
        process = self.process.process(start, float(horizon)) if isinstance(self.process, Diffusion) else self.process
        if not isinstance(process, Process):
            raise InputError(f"process must be a Diffusion(drift, diffusion); got {process!r:.60}")

        point = {"t": (), "x": start.shape}
        terminal = scalar_function("terminal", self.terminal, {"x": start.shape})
        exact = None if self.exact is None else scalar_function("exact", self.exact, point)
        driver, uses_z, linear = None, False, True
        if self.driver is not None:
            sigma = jax.eval_shape(on_device(process).diffusion, 0.0, start.copy()).shape
            arguments = point | {"y": (), "z": sigma[1:] or start.shape}
            driver = scalar_function("driver", self.driver, arguments)
            uses_z = degree(driver, list(arguments.values()), 3) > Degree.CONSTANT
            linear = degree(driver, list(arguments.values()), 2, 3) < Degree.NONLINEAR
        equation = Equation(
            process, terminal, driver, process.from_state(start)[0], horizon, uses_z, linear, is_double()
        )
        for name, value in {"start": start, "horizon": float(horizon), "exact": exact, "equation": equation}.items():
            object.__setattr__(self, name, value)

    @property
    def dimension(self) -> int:
        return len(self.start)

    def exact_value(self) -> float | None:
        """`exact` at (0, start), where it is given and finite."""
        if self.exact is None:
            return None
        with precision(self.equation.double):
            value = float(_at_start(self.exact, self.start.copy()))
        return value if np.isfinite(value) else None


@kernel
def _at_start(function: Callable, start: Array) -> Array:
    return function(0.0, start)


@kernel
def linearise(equation: Equation, t: Array, x: Array, value: Array, gradient: Array) -> Linearised:
    return jax.vmap(equation.linearise, (None, 0, 0, 0))(t, x, value, gradient)
