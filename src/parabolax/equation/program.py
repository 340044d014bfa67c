"""A traced function, split into its operations and its numbers.

Functions with the same operations share compiled code, so a changed coefficient compiles nothing.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.dtypes import canonicalize_dtype
from jax.extend.core import ClosedJaxpr, Literal, Primitive

_LARGE = 70_000  # entries of an array that is compiled in, since every date would hold a copy of it


class _Fixed(NamedTuple):
    """A constant that is compiled in."""

    data: bytes
    dtype: np.dtype
    shape: tuple[int, ...]

    def read(self, _: dict[str, Any]) -> np.ndarray:
        return np.frombuffer(self.data, self.dtype).reshape(self.shape)


class _Slot(NamedTuple):
    """A place among the arguments, the arrays, the scalars or the results so far."""

    source: str
    place: int
    dtype: np.dtype | None = None

    def read(self, sources: dict[str, Any]) -> Array:
        value = sources[self.source][self.place]
        return value if self.dtype is None else value.astype(self.dtype)


class _Operation(NamedTuple):
    primitive: Primitive
    operands: tuple[_Fixed | _Slot, ...]
    parameters: tuple[tuple[str, Any], ...]  # an inner trace among them, as of a loop, equals only itself


class Program(eqx.Module):
    operations: tuple[_Operation, ...] = eqx.field(static=True)
    output: _Fixed | _Slot = eqx.field(static=True)
    arrays: list[Any]
    scalars: Any

    def __init__(self, trace: ClosedJaxpr) -> None:
        jaxpr, numbers = trace.jaxpr, {"arrays": [], "scalars": []}

        def constant(value: np.ndarray, *, fixed: bool = False) -> _Fixed | _Slot:
            value = value.astype(canonicalize_dtype(value.dtype))
            if fixed or value.dtype.kind != "f" or value.size > _LARGE:
                return _Fixed(value.tobytes(), value.dtype, value.shape)
            numbers[source := "arrays" if value.ndim else "scalars"].append(value)
            return _Slot(source, len(numbers[source]) - 1, value.dtype)

        def find(operand: Any, *, fixed: bool = False) -> _Fixed | _Slot:
            kind = operand.aval
            if not isinstance(operand, Literal):
                return known[operand]
            with np.errstate(over="ignore"):
                return constant(np.asarray(operand.val, kind.dtype), fixed=fixed)

        results = [variable for step in jaxpr.eqns for variable in step.outvars]
        known = dict(zip(jaxpr.constvars, map(constant, trace.consts), strict=True))
        for source, variables in ("arguments", jaxpr.invars), ("results", results):
            known |= {variable: _Slot(source, k) for k, variable in enumerate(variables)}
        operations = []
        for step in jaxpr.eqns:  # a power is much faster with its exponent compiled in
            operands = tuple(find(operand, fixed=step.primitive.name == "pow") for operand in step.invars)
            operations.append(_Operation(step.primitive, operands, tuple(step.params.items())))
        self.operations, self.output = _first_equal(tuple(operations)), find(jaxpr.outvars[0])
        self.arrays, self.scalars = numbers["arrays"], np.array(numbers["scalars"], float)

    def __call__(self, *arguments: Array) -> Array:
        given = [jnp.asarray(argument, float) for argument in arguments]
        sources = {"arguments": given, "arrays": self.arrays, "scalars": self.scalars, "results": []}
        for primitive, operands, parameters in self.operations:
            values = (operand.read(sources) for operand in operands)
            found = primitive.bind(*values, **primitive.get_bind_params(dict(parameters)))
            sources["results"] += found if primitive.multiple_results else [found]
        return jnp.asarray(self.output.read(sources), float)


@lru_cache(256)
def _first_equal(operations: tuple[_Operation, ...]) -> tuple[_Operation, ...]:
    """Every call of a kernel compares operations, and that is instant for the same object."""
    return operations
