"""The time steps: the horizon is cut at events and at changes in the data, and each period is stepped backwards."""

from typing import NamedTuple

import numpy as np

from parabolax.core.arrays import Times
from parabolax.equation.problem import Problem
from parabolax.simulation.grid import required_times
from parabolax.simulation.partition import Partition

# Of the steps that the whole horizon would get: for a period however short, and for one in which the data may turn
_LEAST_SHARE, _LEAST_SHARE_OF_PIECE = 1 / 8, 1 / 2


class Periods(NamedTuple):
    edges: Times  # from the horizon down to 0
    is_event: tuple[bool, ...]  # for each period: whether the obstacle is applied at its later edge
    margin: float  # the data are read this far inside a period, in case they jump at its edges
    least_share: float
    power: float = 2  # by which steps shrink towards the later edge, where the solution may be rough
    fewest: int = 1  # steps in a period

    @staticmethod
    def of(problem: Problem, partition: Partition) -> "Periods":
        jumps = required_times(problem.equation.process, problem.horizon, with_jumps=True)
        mandatory = np.unique([0, *jumps, *problem.required_dates])
        edges = np.unique(np.concatenate([*map(partition.between, mandatory[:-1], mandatory[1:])]))[::-1]
        is_event = np.isin(edges[:-1], problem.event_dates(edges))
        margin = max(2 * partition.margin, 1e-11 * problem.horizon)
        least_share = _LEAST_SHARE_OF_PIECE if partition.pieces > 1 else _LEAST_SHARE
        return Periods(edges, tuple(is_event.tolist()), margin, least_share)

    @property
    def shares(self) -> Times:
        return -np.diff(self.edges) / self.edges[0]

    def counts(self, steps: int) -> tuple[int, ...]:
        """The steps of each period, if a single period would get this many."""
        return tuple(
            np.ceil(steps * np.sqrt(self.shares).clip(self.least_share) - 1e-6).clip(self.fewest).astype(int).tolist()
        )

    def counts_in_all(self, steps: int) -> tuple[int, ...]:
        """The steps of each period, to make up at least this total."""
        return tuple(np.ceil(steps * self.shares - 1e-6).clip(1).astype(int).tolist())

    def elapsed(self, period: int, count: int) -> Times:
        """The time from the later edge to each end of a step."""
        return (self.edges[period] - self.edges[period + 1]) * (np.arange(count + 1) / count) ** self.power

    def data_times(self, period: int, count: int) -> Times:
        late, early = self.edges[period : period + 2]
        margin = min(self.margin, (late - early) / 2)
        return np.clip(late - self.elapsed(period, count), early + margin * (early > 0), late - margin)
