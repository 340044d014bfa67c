"""The stored form of a solution: one .npz of named arrays and a JSON header, with no pickle.

docs/files.md has the format. Every key is written out, so that no change of a name in the code can change it.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from parabolax.core.arrays import Times
from parabolax.core.atomic import replacing
from parabolax.core.jit import kernel
from parabolax.core.json import to_json
from parabolax.core.runtime import on_device, precision
from parabolax.equation.equation import Equation
from parabolax.equation.events import Event, Exercise
from parabolax.equation.problem import Problem
from parabolax.equation.processes.base import Transition
from parabolax.solution.surface import Surface

FORMAT, VERSION = "parabolax-solution", 2
HEADER_FIELDS = ("value", "error", "lower", "error_parts", "tolerance", "method", "steps", "seconds")
ARRAY_FIELDS = ("gradient", "gradient_error", "history")
_PROBES = 16


class Keys(NamedTuple):
    """Those of a named tuple of arrays: a prefix, and a name for each of its fields in their order."""

    prefix: str
    names: str

    def write(self, arrays: tuple) -> dict[str, Any]:
        return dict(zip(self._keys, arrays, strict=True))

    def read(self, arrays: Mapping[str, Any]) -> list[Any]:
        return [arrays[key] for key in self._keys]

    @property
    def _keys(self) -> list[str]:
        return [f"{self.prefix}.{name}" for name in self.names.split()]


def write(path: str | Path, problem: Problem, surface: Surface, header: dict[str, Any], arrays: dict[str, Any]) -> None:
    """`header` and `arrays` hold the result's own fields."""
    header = {"format": FORMAT, "version": VERSION, "problem": problem.source} | header
    header |= {"offset": float(surface.value_correction), "slack": float(surface.exercise_tolerance)}
    spread = surface.function.scale if surface.function else 0.1
    probes = problem.equation.start + spread * np.random.default_rng(0).normal(size=(_PROBES, problem.dimension))
    arrays = arrays | {"header": to_json(header), "start": problem.start, "times": surface.times}
    arrays |= {"floors": _floors(surface.events), "tilt": surface.gradient_correction}
    arrays |= {"probes": probes, "fingerprint": fingerprint(problem, probes, surface.double)}
    arrays |= surface.function.to_arrays() if surface.function else {}
    with replacing(path) as file:
        np.savez(file, allow_pickle=False, **{name: array for name, array in arrays.items() if array is not None})


def _floors(events: list[Any]) -> Times:
    """Exercise is stored as its lower bound, and a date without it as infinity."""
    return np.array([np.inf if event is None else event.lower_bound for event in events], float)


def stored_events(arrays: Mapping[str, Any]) -> list[Event | None]:
    return [None if floor == np.inf else Exercise(float(floor)) for floor in arrays["floors"]]


def fingerprint(problem: Problem, probes: np.ndarray, double: bool) -> np.ndarray:
    """The problem's functions and one step of its process at each probe point."""
    with precision(double):
        step = problem.equation.process.transition(0.0, problem.horizon)
        return np.asarray(_responses(*on_device((problem.equation, step, probes))), dtype=float)


@kernel
def _responses(equation: Equation, step: Transition, probes: Array) -> Array:
    def at(x: Array, share: Array) -> Array:
        t, value, still = share * equation.horizon, equation.terminal(x), jnp.zeros(equation.process.shocks)
        z = equation.z(t, x, jnp.cos(x))
        move = step(x, still, jnp.zeros(equation.process.signs + equation.process.bumps)) - x
        obstacle = value if not equation.has_obstacle else equation.obstacle(t, x)
        return jnp.stack([value, equation.driver(t, x, value + share, z), z @ z, move.sum(), obstacle])

    return jax.vmap(at)(probes, jnp.arange(len(probes)) / len(probes))
