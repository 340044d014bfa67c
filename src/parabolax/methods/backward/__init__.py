"""The default method: backward dynamic programming, second order in time."""

from dataclasses import dataclass
from numbers import Integral
from typing import ClassVar

from parabolax.errors import InputError
from parabolax.limits import MAX_STEPS


@dataclass(frozen=True)
class Backward:
    """`steps` fixes the number of dates, rounded up to a multiple of four. By default the solver chooses it."""

    steps: int | None = None
    name: ClassVar[str] = "backward"

    def __post_init__(self) -> None:
        if self.steps is not None and not (isinstance(self.steps, Integral) and 1 <= self.steps <= MAX_STEPS):
            raise InputError(f"steps must be a whole number from 1 to {MAX_STEPS}; got {self.steps!r}")
