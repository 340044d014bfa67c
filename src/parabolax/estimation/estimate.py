"""A value with the parts of its error, and the tolerance that it should meet."""

from typing import NamedTuple

from parabolax.core.checks import amount
from parabolax.core.errors import InputError

_DEFAULT_ATOL = 1e-4  # of the solution's size, so that a solve for a value of zero ends too
_MESH_PARTS = "discretisation", "domain", "surface"
_NEGLIGIBLE = 50  # such errors make up the tolerance


class Estimate(NamedTuple):
    """The parts add up to the half-width of a 95% interval. Their names are the keys of `error_parts`."""

    value: float
    sampling: float = 0.0
    time_step: float = 0.0
    network: float = 0.0
    rounding: float = 0.0
    discretisation: float = 0.0  # on a mesh, in space and time together
    domain: float = 0.0  # from ending a mesh somewhere
    surface: float = 0.0  # what the bar needs besides, to hold away from the start

    @property
    def parts(self) -> dict[str, float]:
        """Those of a mesh are left out where there is none."""
        has_mesh = any(getattr(self, name) for name in _MESH_PARTS)
        left_out = ("value",) if has_mesh else ("value", *_MESH_PARTS)
        return {name: part for name, part in self._asdict().items() if name not in left_out}

    @property
    def error(self) -> float:
        return sum(self[1:])

    def moved_to(self, lower_bound: float) -> "Estimate":
        """At a value that the answer cannot be below, with an error that reaches as high as before."""
        kept = max(self.value + self.error - lower_bound, 0) / (self.error or 1)
        return Estimate(lower_bound, **{name: kept * part for name, part in self.parts.items()})


class Tolerance(NamedTuple):
    rtol: float = 1e-3
    atol: float | None = None  # None only in the default tolerance

    @staticmethod
    def of(rtol: float | None, atol: float | None) -> "Tolerance":
        """From a user's options. Giving one sets the other to zero."""
        if rtol is None and atol is None:
            return Tolerance()
        tolerance = Tolerance(amount("rtol", rtol or 0), amount("atol", atol or 0))
        if not any(tolerance):
            raise InputError("rtol or atol must be above zero")
        return tolerance

    def target(self, value: float, size: float) -> float:
        """The error to aim at. `size` is the solution's mean size along paths."""
        return max(_DEFAULT_ATOL * size if self.atol is None else self.atol, self.rtol * abs(value))

    def is_near(self, estimate: Estimate, size: float) -> bool:
        """Whether an estimate meets this tolerance, or at least the default one."""
        return any(estimate.error <= each.target(estimate.value, size) for each in (self, Tolerance()))

    def negligible(self, size: float) -> float:
        """An error that is not worth removing, from a value of about this size."""
        return self.target(size, size) / _NEGLIGIBLE
