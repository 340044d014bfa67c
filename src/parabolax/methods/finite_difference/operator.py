"""The difference operators. Arrays have a first axis for the problems of a batch, and then one for each state."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import combinations
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from jax.tree_util import register_dataclass
from jaxtyping import Bool, Float, Int

from parabolax.core.arrays import HostVector
from parabolax.methods.finite_difference.mesh import Nodes, stretch
from parabolax.methods.finite_difference.pointwise import Coefficients

Fields: TypeAlias = Float[np.ndarray, "batch ..."]
Mask: TypeAlias = Bool[np.ndarray, "batch ..."]

_NEGLIGIBLE = 1e-10  # a mixed derivative's coefficient that is only the rounding of a rotation


def along(axis: int, index: Any) -> tuple:
    """An index on the axis of this state."""
    return (slice(None),) * (axis + 1) + (index,)


_HEAD, _TAIL, _INNER = slice(None, -1), slice(1, None), slice(1, -1)


class Stencil(NamedTuple):
    """Along one axis: lower * (u[i-1] - u[i]) + upper * (u[i+1] - u[i])."""

    lower: Fields
    upper: Fields

    def is_diffusive(self, nodes: Int[np.ndarray, " k"]) -> Bool[np.ndarray, " k"]:
        """Whether the cell Peclet number is below 1 at these nodes, which are numbered through the whole batch."""
        lower, upper = self.lower.take(nodes), self.upper.take(nodes)
        return abs(lower - upper) < (lower + upper) / 2

    def apply(self, axis: int, u: Fields) -> Fields:
        head, tail = along(axis, _HEAD), along(axis, _TAIL)
        steps, found = u[tail] - u[head], np.zeros(u.shape)
        np.multiply(self.upper[head], steps, out=found[head])
        steps *= self.lower[tail]
        found[tail] -= steps
        return found

    def apply_transposed(self, axis: int, p: Fields) -> Fields:
        head, tail = along(axis, _HEAD), along(axis, _TAIL)
        flux, found = (self.upper * p)[head] - (self.lower * p)[tail], np.zeros(p.shape)
        found[tail] += flux
        found[head] -= flux
        return found

    def solve(self, axis: int, step: Fields, right: Fields, diagonal: Any = 1.0, transposed: bool = False) -> Fields:
        """The u of (diagonal - step * stencil) u = right. All the lines together are one tridiagonal system."""
        from scipy.linalg import get_lapack_funcs  # SciPy takes a third of a second to import

        lines = right.swapaxes(axis + 1, -1)
        lower, middle, upper = (np.empty(lines.shape) for _ in range(3))
        for band, weight in (lower, self.lower), (upper, self.upper):
            np.multiply(-step, weight, out=band.swapaxes(axis + 1, -1))
        middle.swapaxes(axis + 1, -1)[...] = diagonal
        middle -= lower
        middle -= upper
        below, above = (lower.ravel()[1:], upper.ravel()[:-1])[:: -1 if transposed else 1]
        gtsv: Any = get_lapack_funcs("gtsv")
        *_, found, failed = gtsv(below, middle.ravel(), above, lines.flatten(), True, True, True, True)
        return (found * np.nan if failed else found).reshape(lines.shape).swapaxes(axis + 1, -1)


class Differences(NamedTuple):
    """Central differences along one axis. At its ends the solution is taken as linear.

    They are taken in the user's state, and so are exact for a payoff that is linear in a price, on any mesh.
    """

    first: Stencil
    second: Stencil
    inner: Fields  # 0 at the ends, and 1 between them

    @staticmethod
    def on(nodes: Nodes, rate: float, axis: int, dimension: int) -> "Differences":
        gaps = nodes[1:] - nodes[:-1]
        before, after = -stretch(rate, -gaps), stretch(rate, gaps)
        weights = np.zeros((5, len(nodes)))
        left, right = before[:-1], after[1:]
        lower, upper = 1 / (left * (left + right)), 1 / (right * (left + right))
        weights[:4, 1:-1] = -right * lower, left * upper, 2 * lower, 2 * upper
        weights[0, -1], weights[1, 0], weights[4, 1:-1] = -1 / before[-1], 1 / after[0], 1
        weights = weights.reshape(5, 1, *(-1 if k == axis else 1 for k in range(dimension)))
        return Differences(Stencil(*weights[:2]), Stencil(*weights[2:4]), weights[4])


@register_dataclass
@dataclass(frozen=True)
class Operator:
    """The right side of du/d(T - t): a stencil for each axis, the mixed derivatives, and reaction * u + source."""

    differences: list[Differences]
    stencils: list[Stencil]
    mixed: dict[tuple[int, int], Fields]
    reaction: Fields | None = None
    source: Fields | None = None

    @staticmethod
    def of(differences: list[Differences], rates: HostVector, coefficients: Coefficients) -> "Operator":
        (drift, diffusivity), stencils = coefficients, []
        for k, (first, second, _) in enumerate(differences):
            a, b = diffusivity[k, k], drift[k] + rates[k] * diffusivity[k, k]
            stencils.append(Stencil(a * second.lower + b * first.lower, a * second.upper + b * first.upper))
        mixed = {
            (j, k): 2 * diffusivity[j, k] * differences[j].inner * differences[k].inner
            for j, k in combinations(range(len(differences)), 2)
            if abs(diffusivity[j, k]).max() > _NEGLIGIBLE * abs(diffusivity).max()
        }
        return Operator(differences, stencils, mixed)

    def select(self, members: Bool[np.ndarray, " batch"]) -> "Operator":
        """Enough of it to `solve` for some members of a batch."""
        return replace(self, stencils=[Stencil(lower[members], upper[members]) for lower, upper in self.stencils])

    def gradient(self, u: Fields) -> list[Fields]:
        return [each.first.apply(k, u) for k, each in enumerate(self.differences)]

    def with_drift(self, drift: Float[np.ndarray, "d batch ..."]) -> "Operator":
        pairs = zip(drift, self.stencils, self.differences, strict=True)
        return replace(
            self,
            stencils=[
                Stencil(own.lower + b * first.lower, own.upper + b * first.upper) for b, own, (first, *_) in pairs
            ],
        )

    @cached_property
    def rate_of_exit(self) -> Fields:
        """From a node, for the Markov chain that the stencils describe."""
        return reduce(np.add, (abs(lower + upper) for lower, upper in self.stencils))

    @cached_property
    def _shortfalls(self) -> dict[int, Fields]:
        """For each axis on which drift dominates somewhere, the diffusivity that would make the stencil monotone."""
        found = {}
        for k, ((lower, upper), (_, second, _)) in enumerate(zip(self.stencils, self.differences, strict=True)):
            if (np.minimum(lower, upper)[inner := along(k, _INNER)] < 0).any():
                found[k] = np.zeros(lower.shape)
                shortfalls = -lower[inner] / second.lower[inner], -upper[inner] / second.upper[inner]
                found[k][inner] = np.maximum(np.maximum(*shortfalls), 0)
        return found

    def upwinded(self, u: Fields) -> "Operator":
        """With that diffusivity where u is rough, and so with second order where it is smooth (Jameson's switch)."""
        if not self._shortfalls:
            return self
        stencils = self.stencils.copy()
        for k, diffusivity in self._shortfalls.items():
            second = self.differences[k].second
            diffusivity = diffusivity * _roughness(k, second, u)
            stencils[k] = Stencil(*(own + diffusivity * each for own, each in zip(stencils[k], second, strict=True)))
        return replace(self, stencils=stencils)

    def apply(self, u: Fields) -> Fields:
        """Without the source."""
        found = self.stencils[0].apply(0, u)
        for k in range(1, len(self.stencils)):
            found += self.stencils[k].apply(k, u)
        for (j, k), coefficient in self.mixed.items():
            found += coefficient * self.differences[j].first.apply(j, self.differences[k].first.apply(k, u))
        return found if self.reaction is None else found + self.reaction * u

    def solve(self, step: Fields, right: Fields) -> Fields:
        """The u of (1 - step * operator) u = right, with the matrix replaced by a product of one for each axis.

        That is exact on one axis. Where the step is zero, u is the right side.
        """
        diagonal = 1.0 if self.reaction is None else 1 - step * self.reaction
        for k, stencil in enumerate(self.stencils):
            right = stencil.solve(k, step, right * diagonal if k and self.reaction is not None else right, diagonal)
        return right

    def solve_transposed(self, step: Fields, p: Fields) -> Fields:
        """A step of a density, which is implicit but for the mixed derivatives."""
        for (j, k), coefficient in self.mixed.items():
            along_j = self.differences[j].first.apply_transposed(j, coefficient * step * p)
            p = p + self.differences[k].first.apply_transposed(k, along_j)
        for k, stencil in enumerate(self.stencils):
            p = stencil.solve(k, step, p, transposed=True)
        return p


def _roughness(axis: int, second: Stencil, u: Fields) -> Fields:
    """It is of the order of the squared spacing where u is smooth, and 1 at a kink or a sawtooth."""
    curvature, found = second.apply(axis, u), np.ones(u.shape)
    before, here, after = (curvature[along(axis, each)] for each in (slice(-2), _INNER, slice(2, None)))
    rounding = 1e-12 * (abs(u) * (second.lower + second.upper))[along(axis, _INNER)] + 1e-300
    found[along(axis, _INNER)] = abs(before - 2 * here + after) / (abs(before) + 2 * abs(here) + abs(after) + rounding)
    return found
