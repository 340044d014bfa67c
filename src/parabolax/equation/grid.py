"""The dates of a solve, and the steps between them."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np

from parabolax.equation.processes.base import Process, Transition
from parabolax.runtime import on_device


@dataclass(frozen=True, eq=False)
class Grid:
    """The driver acts at the dates, for half the step on either side: the trapezoidal rule.

    The last step gives its whole length to its left end, because at the horizon the terminal function may
    have no gradient. One such step costs no order of accuracy.
    """

    process: Process
    times: np.ndarray
    _coarser: dict[int, "Grid"] = field(default_factory=dict)  # kept, since transitions can be costly

    @staticmethod
    def graded(process: Process, horizon: float, steps: int, power: float = 1, stiffness: float = 0) -> "Grid":
        """Steps that shrink towards the horizon when `power` is above 1.

        A drift that acts `stiffness` times within the horizon forgets the start that fast, and then half of the
        steps go to resolving how.
        """
        shares = 1 - np.linspace(1, 0, steps + 1) ** power
        if stiffness:
            elapsed = np.expm1(np.linspace(0, np.log1p(stiffness), 4097)) / stiffness
            shares = np.interp(np.linspace(0, 1, steps + 1), (np.linspace(0, 1, 4097) + elapsed) / 2, elapsed)
            shares = np.append(1 - (1 - shares[:-1]) ** power, 1)
        return Grid(process, horizon * shares)

    @property
    def steps(self) -> int:
        return len(self.times) - 1

    def every(self, stride: int) -> "Grid":
        if stride > 1 and stride not in self._coarser:
            self._coarser[stride] = Grid(self.process, self.times[::stride])
        return self._coarser.get(stride, self)

    def before(self, i: int) -> float:
        return float(self.times[i] - self.times[i - 1]) / 2 if 0 < i < self.steps else 0.0

    def after(self, i: int) -> float:
        return float(self.times[i + 1] - self.times[i]) / (1 if i == self.steps - 1 else 2)

    @cached_property
    def transitions(self) -> list[Transition]:
        return [on_device(self.process.transition(t, end - t)) for t, end in pairwise(self.times)]
