"""What a method must provide for its solution to be evaluated, plotted and saved."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from parabolax.core.arrays import HostPerPoint, HostPoints, HostVector, Times, ValueAndGradient
from parabolax.equation.equation import Equation
from parabolax.equation.events import Event


class ValueFunction(ABC):
    """The continuation value at each date of a grid, in the process's working coordinates."""

    times: Times
    events: list[Event | None]  # by date

    @abstractmethod
    def at(self, equation: Equation, i: int, x: Float[Any, "n d"]) -> ValueAndGradient:
        """At date i, before any event there is applied."""

    @abstractmethod
    def between(
        self, equation: Equation, i: int, t: HostPerPoint, x: HostPoints, *, continuous: bool
    ) -> tuple[ValueAndGradient, Bool[np.ndarray, " n"]]:
        """At times from date i up to the next, and whether it was solved around each point.

        `continuous` says that the events of the dates also happen between them.
        """

    @abstractmethod
    def centre(self, i: int) -> HostVector:
        """Of the region that was solved at date i."""

    @abstractmethod
    def corners(self, i: int) -> Float[np.ndarray, "2 d"]:
        """Of a box around that region."""

    @property
    @abstractmethod
    def scale(self) -> HostVector:
        """The spread of each coordinate, in the precision in which the function is evaluated."""

    @property
    def leading_direction(self) -> HostVector:
        """In which the solution varies most, in units of the scale. It is zero if that is not known."""
        return np.zeros(len(self.scale))

    @abstractmethod
    def to_arrays(self) -> dict[str, Any]:
        """For the archive. The keys are part of its format."""
