"""The interface of a method: what it supports, and the outcome of its solve."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
from jax import Array
from jaxtyping import Float

from parabolax.core.arrays import PerPoint, Points, Scalar, Times
from parabolax.core.checks import whole_number
from parabolax.core.jit import kernel
from parabolax.core.limits import MAX_STEPS
from parabolax.equation.equation import Equation
from parabolax.estimation.estimate import Estimate
from parabolax.estimation.sensitivities import Sensitivities
from parabolax.methods.request import Request
from parabolax.simulation.domain import DEVIATIONS, checked_region
from parabolax.solution.surface import Surface
from parabolax.solution.value_function import ValueFunction

# A method's own y and z, from the equation, its value function, the number of a date and some points.
YAndZ = Callable[[Equation, Any, int, Points], tuple[PerPoint, Float[Array, "n m"]]]


class Supports(NamedTuple):
    """What a method can treat and give. Refusals, the manual's table and the contract test all follow from it.

    A feature of an equation that is not listed here is supported by no method. A new one must default to False.
    """

    obstacle: bool = False
    driver_in_z: bool = True
    surface: bool = True  # u away from the start
    tolerance: bool = False  # refinement until an error bar is small enough
    many_dimensions: bool = True
    nonlinear_driver: bool = True
    general_process: bool = True  # a drift and diffusion for which there is no special step
    over_three_dimensions: bool = True


class Outcome(NamedTuple):
    """What a method found at (0, start). It need not consider exercise at that moment."""

    estimate: Estimate  # with no error, if the method has no tolerance
    sensitivities: Sensitivities
    steps: int
    surface: Surface | Callable[[], Surface] | None = None  # or what fits it on demand; if neither, another method does
    size: float = 0.0  # of the solution along paths
    is_confirmed: bool = True  # false if the error bar ignores rare paths that matter, which another method must sample
    is_at_boundary: bool = False  # of exercise, so that the derivatives need their bars even if the value is the payoff
    exercise_probabilities: Callable[[], tuple[Times, Times]] | None = None  # if not from paths and the surface


@dataclass(frozen=True)
class Method(ABC):
    name: ClassVar[str]
    supports: ClassVar[Supports] = Supports()
    has_region: ClassVar[bool] = False  # it solves over a box, whose size is an option
    may_hand_over: ClassVar[bool] = False  # as a default that fails or falls far short, to the next default
    steps: int | None = None

    def __post_init__(self) -> None:
        if self.steps is not None:
            whole_number("steps", self.steps, most=MAX_STEPS)

    @abstractmethod
    def solve(self, request: Request) -> Outcome:
        """For a problem that it supports, with a horizon above zero."""

    def solve_batch(self, requests: Sequence[Request]) -> list[Outcome | None]:
        """The starts alone, where it is quicker to find many together. None stands for one that it leaves."""
        return [None] * len(requests)

    def suits(self, request: Request) -> bool:
        """Whether it should be the default for a problem that it supports."""
        return True

    def y_and_z(self) -> YAndZ | None:
        """For a study of its errors along paths. It is None for a method with no surface of its own."""
        return _from_gradient


@dataclass(frozen=True)
class RegionMethod(Method):
    """`region` is a number of standard deviations of the state at the horizon, or the corners (low, high) of a box."""

    has_region = True
    steps: int | None = field(default=None, compare=False)
    _: KW_ONLY
    region: Any = field(default=DEVIATIONS, compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "region", checked_region(self.region))


def _from_gradient(
    equation: Equation, function: ValueFunction, i: int, x: Points
) -> tuple[PerPoint, Float[Array, "n m"]]:
    y, gradient = function.at(equation, i, x)
    return y, _z(equation, float(function.times[i]), x, gradient)


@kernel
def _z(equation: Equation, t: Scalar, x: Points, gradient: Points) -> Float[Array, "n m"]:
    return jax.vmap(partial(equation.z, t))(x, gradient)
