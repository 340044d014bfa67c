"""The default method: backward dynamic programming, second order in time."""

from dataclasses import dataclass

from parabolax.methods.method import Method, Supports


@dataclass(frozen=True)
class Backward(Method):
    """`steps` fixes the number of dates, rounded up to a multiple of four. By default the solver chooses it."""

    name = "backward"
    supports = Supports(obstacle=True, tolerance=True)
