"""The corrected value of one fit, and the parts of its error."""

import math
from dataclasses import dataclass, field
from functools import partial
from operator import call
from typing import Any, NamedTuple

import numpy as np

from parabolax.accuracy.rarity import Rarity
from parabolax.accuracy.remainder import Probe, remainder
from parabolax.accuracy.walk import Twins, Walker
from parabolax.runtime import parallel

QUANTILE = 1.96
# Combinations of the values from all dates, every second and every fourth.
_THREE_GRIDS = np.array(
    [
        [4 / 3, -1 / 3, 0],  # Richardson's extrapolation
        [1 / 3, -1 / 3, 0],  # what it adds to the finest grid
        [4 / 3, -5 / 3, 1 / 3],  # its distance from the extrapolation one grid coarser
        [1, 0, 0],
        [0, 1, 0],
    ]
)
_ONE_GRID = np.array([[1], [0], [0], [1], [1]])
_FIRST_RANK, _MAX_RANK = 2, 20


class Estimate(NamedTuple):
    """A value, and the parts of its error."""

    value: float
    sampling: float
    time_step: float
    network: float
    rounding: float

    @property
    def error(self) -> float:
        return self.sampling + self.time_step + self.network + self.rounding


@dataclass
class _Tally:
    """Running means and variances over batches of one size. Its memory does not grow with the paths."""

    batches: int = 0
    mean: np.ndarray = field(default_factory=lambda: np.zeros(()))
    variance: np.ndarray = field(default_factory=lambda: np.zeros(()))

    def add(self, samples: np.ndarray) -> None:
        self.batches += 1
        share, gap = 1 / self.batches, samples.mean(-1) - self.mean
        self.mean = self.mean + share * gap
        self.variance = (1 - share) * (self.variance + share * gap**2) + share * samples.var(-1)


class Correction:
    """Starts with one batch of paths and one of twins; `sample` and `probe_further` add more."""

    def __init__(self, walker: Walker, rounding: float, rarity: Rarity) -> None:
        self.walker, self.rounding, self.rarity = walker, rounding, rarity
        equation = walker.equation
        exact = equation.f is None and equation.process.exact  # then one grid is as good as another
        self._strides, self._weights = ((1,), _ONE_GRID) if exact else ((1, 2, 4), _THREE_GRIDS)
        self._max_rank = min(_MAX_RANK, equation.process.shocks)
        self.rank = min(_FIRST_RANK, self._max_rank)
        self._explored = self.rank == self._max_rank
        jobs = walker.coupled(self.rank, self._strides), partial(Probe.of, walker.visits(self.rank, Twins.PATHS))
        first: list[Any] = parallel(call, jobs)
        self.probe: Probe = first.pop()
        self._begin(first)
        self.remainder = remainder(equation, walker.grid, self.probe, walker.seed / "remainder")

    @property
    def batches(self) -> int:
        return self._tally.batches

    @property
    def batch_cost(self) -> float:
        return self.walker.cost(self.rank, self._strides)

    def estimate(self) -> Estimate:
        (value, added, disagreement), (noise, added_noise, doubt) = self._tally.mean[:3], self._standard_errors()
        # Noise alone makes the grids disagree a little.
        disagreement = disagreement**2 / (math.hypot(disagreement, doubt) or 1)
        time_step = _time_step_error(math.hypot(added, added_noise), disagreement)
        value += self.walker.value + self.remainder.shift
        sampling = QUANTILE * noise + self.rarity.unseen(self.batches * self.walker.paths)
        return Estimate(*map(float, (value, sampling, time_step, self.remainder.error, self.rounding)))

    def settled_time_step_error(self) -> float:
        """The part of it that more paths would not remove."""
        added, disagreement = (abs(self._tally.mean[1:3]) - 2 * self._standard_errors()[1:]).clip(0)
        return _time_step_error(added, disagreement)

    def batches_needed(self, room: float) -> float:
        """How many in all would bring the noise within `room`."""
        return self.batches * (float(_noise(self._standard_errors())) / max(room, 1e-100)) ** 2

    def fit_share(self) -> float:
        """The share of the variance that is due to the fit's error, not to estimating expectations."""
        return self.probe.variance()[0] / (self._tally.variance[3] or 1)

    def halving_gain(self) -> float:
        """By what factor the last halving of the step cut the variance. Halving doubles the cost of a path."""
        return self._tally.variance[4] / (self._tally.variance[3] or 1)

    def sample(self, batches: int) -> None:
        for sums in self._sums(batches):
            self._tally.add(self._weights @ sums[:, -1])

    def explore(self) -> None:
        """Find, once and on the coarsest grid, whether a higher rank would pay."""
        if not self._explored:
            self._explored = True
            rank = self._cheapest(self.walker.coupled(self._max_rank, (4,))()[0].var(1))
            if rank > _FIRST_RANK:
                self.rank = rank
                self._begin(self._sums(2))

    def probe_further(self) -> None:
        walks = [self.walker.visits(self.rank, Twins.PATHS) for _ in range(2 * min(self.probe.batches, 4))]
        for probe in parallel(Probe.of, walks):
            self.probe.extend(probe)
        self.remainder = remainder(self.walker.equation, self.walker.grid, self.probe, self.walker.seed / "remainder")

    def _standard_errors(self) -> np.ndarray:
        return np.sqrt(self._tally.variance[:3] / (self.batches * self.walker.paths))

    def _sums(self, batches: int) -> list[np.ndarray]:
        return parallel(call, [self.walker.coupled(self.rank, self._strides) for _ in range(batches)])

    def _cheapest(self, variances: np.ndarray) -> int:
        return int(np.argmin(variances * [self.walker.cost(rank) for rank in range(len(variances))]))

    def _begin(self, batches: list[np.ndarray]) -> None:
        """Start the tally afresh, at the rank that buys accuracy most cheaply."""
        combined = np.einsum("cs,bsrp->bcrp", self._weights, batches)
        self.rank = self._cheapest(_noise(np.sqrt(combined.var(-1).mean(0))) ** 2)
        self._tally = _Tally()
        for batch in combined:
            self._tally.add(batch[:, self.rank])


def _time_step_error(added: float, disagreement: float) -> float:
    """The error left after extrapolating, from the sizes of two combinations of the three grids.

    If the scheme converges at first order, that error is the disagreement and twice what was added. The faster it
    converges, the smaller the disagreement against what was added, and the smaller the error against both: a
    seventh of the disagreement at third order. Neither may count for nothing, as either can vanish by chance.
    """
    by_order = min(disagreement**2 / (2 * added or 1), disagreement, 2 * added)
    return max(by_order, disagreement / 3, added / 20)


def _noise(standard_errors: np.ndarray) -> np.ndarray:
    """What noise adds to the error on average, directly and by making the grids disagree."""
    return QUANTILE * standard_errors[0] + 0.3 * standard_errors[2]
