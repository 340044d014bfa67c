"""What a solve returns."""

import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from parabolax.equation.functions import describe, numbers
from parabolax.equation.problem import Problem
from parabolax.errors import InputError, OutsideRegionWarning
from parabolax.surface import Surface, Values


@dataclass(frozen=True, eq=False)
class Solution:
    """`value`, `error` and `gradient` are at (0, start). Call it for u anywhere in the region that was solved."""

    value: float
    error: float  # the half-width of a 95% interval for the exact value
    gradient: np.ndarray = field(repr=False)
    gradient_error: np.ndarray = field(repr=False)  # of each component, from sampling alone
    error_parts: dict[str, float] = field(repr=False)
    tolerance: float = field(repr=False)  # the error that was aimed at
    method: str
    steps: int
    seconds: float
    history: np.ndarray = field(repr=False)  # rows of seconds, value and error
    problem: Problem = field(repr=False)
    surface: Surface = field(repr=False)

    @property
    def converged(self) -> bool:
        """False if the work limit came before the tolerance."""
        return self.error <= self.tolerance

    def shortfall(self) -> str:
        """Why a solution has not converged."""
        largest = max(self.error_parts, key=self.error_parts.__getitem__).replace("_", " ")
        return (
            f"the work limit came first: the error is {self.error:.2g} (most from {largest}), not {self.tolerance:.2g}"
        )

    def evaluate(self, t: Any, x: Any) -> Values:
        """The value, the gradient and whether each point is inside the region that was solved.

        `x` is one point, or an array whose last axis runs over the coordinates. `t` is one time, or one for
        each point.
        """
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
        values = self.surface(np.broadcast_to(t, shape).ravel(), np.broadcast_to(x, (*shape, d)).reshape(-1, d))
        return Values(
            values.value.reshape(shape)[()], values.gradient.reshape(*shape, d), values.inside.reshape(shape)[()]
        )

    def __call__(self, t: Any, x: Any) -> np.ndarray:
        """u(t, x). Warns of points outside the region that was solved."""
        value, _, inside = self.evaluate(t, x)
        if not inside.all():
            warnings.warn(
                f"{np.sum(~inside)} of {inside.size} points lie outside the region that was solved, and their values "
                "are extrapolated; solution.evaluate(t, x).inside says which",
                OutsideRegionWarning,
                stacklevel=2,
            )
        return value

    def save(self, path: str | Path) -> None:
        """Write a file that `parabolax.load` reads."""
        from parabolax.files.stored import save  # that module builds solutions, and so imports this one

        save(self, path)
