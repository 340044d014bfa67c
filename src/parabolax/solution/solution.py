"""What a solve returns."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from parabolax.core.checks import describe, numbers
from parabolax.core.errors import InputError, OutsideRegionWarning, ToleranceWarning
from parabolax.core.runtime import Seed
from parabolax.equation.problem import Problem
from parabolax.solution import archive
from parabolax.solution.surface import PointValues, Surface


class Values(NamedTuple):
    """The solution at some points."""

    value: np.ndarray
    gradient: np.ndarray
    inside: np.ndarray  # False outside the region that was solved, where the other two are only extrapolation


@dataclass(frozen=True, eq=False)
class Result:
    """A value with its error, and what it took."""

    value: float
    error: float | None  # the half-width of a 95% interval for the exact value; a published scheme may have none
    lower: float | None = field(repr=False)  # of that interval, or of what is possible, whichever is higher
    error_parts: dict[str, float] = field(repr=False)
    tolerance: float | None = field(repr=False)  # the error that was aimed at
    method: str
    steps: int
    seconds: float
    history: np.ndarray = field(repr=False)  # rows of seconds, value and error

    @property
    def upper(self) -> float | None:
        return None if self.error is None else self.value + self.error

    @property
    def converged(self) -> bool:
        """False if the work limit came before the tolerance."""
        return self.error is None or self.tolerance is None or self.error <= self.tolerance

    def shortfall(self) -> str:
        """Why a solution has not converged."""
        largest = max(self.error_parts, key=self.error_parts.__getitem__).replace("_", " ")
        return (
            f"the work limit came first: the error is {self.error:.2g} (most from {largest}), not {self.tolerance:.2g}"
        )

    def warn_if_short(self) -> None:
        if not self.converged:
            warnings.warn(self.shortfall(), ToleranceWarning, stacklevel=3)

    def result_fields(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(Result)}


@dataclass(frozen=True, eq=False)
class Solution(Result):
    """`value`, `error` and `gradient` are at (0, start). Call it for u anywhere in the region that was solved."""

    gradient: np.ndarray | None = field(repr=False)  # a published scheme has none if the noise is degenerate
    gradient_error: np.ndarray | None = field(repr=False)  # a 95% bound for each component
    problem: Problem = field(repr=False)
    fit_surface: Surface | Callable[[], Surface] = field(repr=False)  # the surface, or what fits it when it is needed
    has_surface: bool = field(default=True, repr=False)
    find_exercise_probabilities: Callable[[], tuple] | None = field(default=None, repr=False)  # without the surface

    @cached_property
    def surface(self) -> Surface:
        return self.fit_surface() if callable(self.fit_surface) else self.fit_surface

    def require_surface(self) -> None:
        if not self.has_surface:
            raise InputError(f"{self.method} gives u at the start only; to evaluate or save it elsewhere, use backward")

    def evaluate(self, t: Any, x: Any) -> Values:
        """The value, the gradient and whether each point is inside the region that was solved.

        `x` is one point, or an array whose last axis runs over the coordinates. `t` is one time, or one for
        each point.
        """
        return Values(*self.at(t, x)[:3])

    def exercise(self, t: Any, x: Any) -> np.ndarray:
        """The exercise rule: whether the obstacle is to be taken at each point."""
        return self.at(t, x).exercise

    def exercise_probabilities(self, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """The exercise dates, and the chance that a path from the start is first exercised on each."""
        if self.find_exercise_probabilities:
            return self.find_exercise_probabilities()
        return self.surface.exercise_probabilities(Seed((seed,)))

    def at(self, t: Any, x: Any) -> PointValues:
        """All that `evaluate` and `exercise` give."""
        self.require_surface()
        t, x, d = numbers("t", t), numbers("x", x), self.problem.dimension
        if d == 1 and x.ndim < 2 and x.shape != (1,):
            x = x[..., None]
        if x.shape[-1:] != (d,):
            raise InputError(f"x must be a point of length {d}, or an array with {d} columns; got {describe(x.shape)}")
        if t.ndim and x.ndim > 1 and t.shape != x.shape[:-1]:
            raise InputError(
                f"t must be one time, or one for each point, of shape {x.shape[:-1]}; got {describe(t.shape)}"
            )
        shape = t.shape or x.shape[:-1]
        values = self.surface.evaluate(
            np.broadcast_to(t, shape).ravel(), np.broadcast_to(x, (*shape, d)).reshape(-1, d)
        )
        return PointValues(*(each.reshape(shape + each.shape[1:])[()] for each in values))

    def __call__(self, t: Any, x: Any) -> np.ndarray:
        """u(t, x). Warns of points outside the region that was solved."""
        value, _, inside = self.evaluate(t, x)
        warn_if_outside(inside)
        return value

    def save(self, path: str | Path) -> None:
        """Write a file that `parabolax.load` reads."""
        self.save_with(path, {}, {})

    def save_with(self, path: str | Path, header: dict[str, Any], arrays: dict[str, Any]) -> None:
        """With more entries, as a quote has."""
        self.require_surface()
        header = header | {name: getattr(self, name) for name in archive.HEADER_FIELDS}
        arrays = arrays | {name: getattr(self, name) for name in archive.ARRAY_FIELDS}
        archive.write(path, self.problem, self.surface, header, arrays)


def warn_if_outside(inside: np.ndarray) -> None:
    if not inside.all():
        warnings.warn(
            f"{np.sum(~inside)} of {inside.size} points lie outside the region that was solved, and their values "
            "are extrapolated; evaluate(...).inside says which",
            OutsideRegionWarning,
            stacklevel=3,
        )
