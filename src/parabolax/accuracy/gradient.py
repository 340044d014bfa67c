"""The correction of the gradient at the start, from pairs of paths that begin on either side of it."""

import math
from collections.abc import Iterable
from functools import partial
from operator import call

import numpy as np

from parabolax.accuracy.correction import QUANTILE
from parabolax.accuracy.walk import Twins, Visit, Walker
from parabolax.runtime import parallel

_DISTANCE = 0.04  # from the start, as a share of each coordinate's spread
_GOAL = 0.004  # standard error, relative to the gradient's length
_SHARE = 0.15  # of the work so far that may be added to reach it
_ALLOWANCE = 1e9  # work that may be added in any case: a few seconds


def corrected_gradient(walker: Walker) -> tuple[np.ndarray, np.ndarray]:
    """The gradient in working coordinates, and a 95% bound on the sampling error of each component."""
    scale, random = np.asarray(walker.fit.networks[0].frame.scale), (walker.seed / "gradient").generator()
    raw, pairs = walker.gradient * scale, walker.paths // 2

    def moments(signs: np.ndarray, visits: Iterable[Visit]) -> np.ndarray:
        """For each rank: the mean slope by each coordinate, then the mean square of the slopes."""
        sums = np.sum([visit.defects for visit in visits], axis=0)
        slopes = np.nan_to_num((sums[:, :pairs] - sums[:, pairs:]) / (2 * _DISTANCE), posinf=0, neginf=0)
        return np.column_stack([np.einsum("rp,pd->rd", slopes, signs), (slopes**2).sum(1)]) / pairs

    def two_batches(rank: int) -> list[np.ndarray]:
        jobs = []
        for signs in random.integers(0, 2, (2, pairs, len(raw)), dtype=np.int8) * 2 - 1:
            moves = _DISTANCE * scale * np.concatenate([signs, -signs])
            jobs.append(partial(moments, signs, walker.visits(rank, Twins.ALL_NOISE, moves)))
        return parallel(call, jobs)

    def summary() -> tuple[np.ndarray, float]:
        """The correction, and the variance of each of its components."""
        mean = np.mean([result[rank] for result in results], axis=0)
        return mean[:-1], max(mean[-1] - np.mean(mean[:-1] ** 2), 0) / (len(results) * pairs)

    results = two_batches(2)
    rank = int(np.argmin(np.mean(results, axis=0)[:, -1] * [walker.cost(k) for k in range(3)]))
    change, variance = summary()
    needed = 2 * variance * len(raw) / (_GOAL * np.linalg.norm(raw + change) + 1e-150) ** 2
    affordable = min(max(_SHARE * walker.budget.spent, _ALLOWANCE), walker.budget.left) / walker.cost(rank)
    if needed < 25 * affordable:  # otherwise more paths would change little
        for _ in range(math.ceil(min(needed - 2, affordable) / 2)):
            results += two_batches(rank)
        change, variance = summary()

    # Noise spreads over all directions, while the fit's error often lies along the gradient itself.
    along = raw * (raw @ change) / (raw @ raw or 1)
    applied = _shrunk(along, variance) + _shrunk(change - along, variance * (len(raw) - 1))
    return (raw + applied) / scale, (QUANTILE * variance**0.5 + abs(change - applied)) / scale


def _shrunk(change: np.ndarray, noise: float) -> np.ndarray:
    """James and Stein's estimate: as much of the change as its noise does not explain."""
    return change * max(0, 1 - noise / (change @ change or 1))
