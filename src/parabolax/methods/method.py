"""What every method has."""

from dataclasses import dataclass
from numbers import Integral
from typing import ClassVar, NamedTuple

from parabolax.errors import InputError
from parabolax.limits import MAX_STEPS


class Supports(NamedTuple):
    """What a method can treat and give. Refusals, the manual's table and the contract test all follow from it."""

    obstacle: bool = False
    driver_in_z: bool = True
    surface: bool = True  # u away from the start
    tolerance: bool = False  # refinement until an error bar is small enough


@dataclass(frozen=True)
class Method:
    name: ClassVar[str]
    supports: ClassVar[Supports] = Supports()
    steps: int | None = None

    def __post_init__(self) -> None:
        if self.steps is not None and not (isinstance(self.steps, Integral) and 1 <= self.steps <= MAX_STEPS):
            raise InputError(f"steps must be a whole number from 1 to {MAX_STEPS}; got {self.steps!r}")
