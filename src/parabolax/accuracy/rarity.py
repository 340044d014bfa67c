"""What a sample may not have seen yet, where the terminal function is constant on nearly every path."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from parabolax.equation.problem import Equation, terminal

_ENOUGH = 20  # paths that leave the constant, before their variance means something
_STRETCHES = (1, 1.5, 2, 3, 5)


class Rarity(NamedTuple):
    chance: float = 0.0  # that a path leaves the constant
    size: float = 0.0  # by how much

    def unseen(self, paths: int) -> float:
        """A bound on the part of the mean that this many paths may have missed."""
        return 3 * self.chance * self.size * math.exp(-2 * paths * self.chance / _ENOUGH)


def rarity(equation: Equation, ends: np.ndarray, values: np.ndarray) -> Rarity:
    """Stretch the end points about the first, their centre, till enough leave the constant, and read the tail."""
    usual = np.median(values)
    for stretch in _STRETCHES:
        changes = abs(np.asarray(terminal(equation, ends[0] + stretch * (ends - ends[0]))[0]) - usual)
        changes = changes[np.isfinite(changes) & (changes > 0)]
        if len(changes) >= min(_ENOUGH, len(ends) / 16):
            if stretch == 1:
                break
            distance = stretch * NormalDist().inv_cdf(min(len(changes) / len(ends), 0.4))
            chance = min(NormalDist().cdf(distance), (np.sum(values != usual) + 3) / len(ends))
            return Rarity(chance, float(np.median(changes)))
    return Rarity()
