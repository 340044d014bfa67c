"""The correction of the gradient at the start.

The defects' own gradients, carried back along each path, give most of it, with noise that does not grow with the
dimension. They miss jumps, and how the driver's drift and weight move with the state. Differences between twin
paths that begin on either side of the start supply that rest.
"""

import math
from collections.abc import Iterable
from functools import partial
from operator import call

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from parabolax.accuracy.correction import QUANTILE
from parabolax.accuracy.walk import Twins, Visit, Walker
from parabolax.equation.paths import Noise
from parabolax.equation.processes.base import Transition
from parabolax.learning.network import evaluate
from parabolax.runtime import kernel, parallel

_DISTANCE = 0.04  # from the start, as a share of each coordinate's spread
_GOAL = 0.004  # standard error, relative to the gradient's length
_SHARE = 0.15  # of the work so far that may be added to reach it
_ALLOWANCE = 6e8  # work that may be added in any case: a few seconds
_RANK = 1


def corrected_gradient(walker: Walker, *, jumps: bool) -> tuple[np.ndarray, np.ndarray]:
    """The gradient in working coordinates, and a 95% bound on the sampling error of each component."""
    scale, random = np.asarray(walker.fit.networks[0].frame.scale), (walker.seed / "gradient").generator()
    raw, pairs = walker.gradient * scale, walker.paths // 2
    unit = raw / (np.linalg.norm(raw) or 1)

    def moments(signs: np.ndarray, visits: Iterable[Visit]) -> np.ndarray:
        """The mean and mean square, by coordinate, of three parts of the correction."""
        sums, slopes = _sums_and_slopes(walker, visits, jumps)
        pathwise = (slopes[:pairs] + slopes[pairs:]) / 2 * scale
        rest = (sums[:pairs] - sums[pairs:]) / (2 * _DISTANCE) - (pathwise * signs).sum(1)
        samples = np.nan_to_num([pathwise, rest[:, None] * signs], posinf=0, neginf=0)
        # The fit's error often lies along the gradient itself, where the two parts largely offset each other.
        along = np.einsum("kpd,d->kp", samples, unit)[..., None] * unit
        samples = np.concatenate([samples - along, along.sum(0, keepdims=True)])
        return np.stack([samples.mean(1), (samples**2).mean(1)])

    def two_batches() -> list[np.ndarray]:
        jobs = []
        for signs in random.integers(0, 2, (2, pairs, len(raw)), dtype=np.int8) * 2 - 1:
            moves = _DISTANCE * scale * np.concatenate([signs, -signs])
            jobs.append(partial(moments, signs, walker.visits(_RANK, Twins.ALL_NOISE, moves)))
        return parallel(call, jobs)

    cost = walker.cost(_RANK)
    affordable = min(max(_SHARE * walker.budget.spent, _ALLOWANCE), walker.budget.left) / cost
    batches = two_batches()
    while True:
        changes, squares = np.mean(batches, axis=0)
        variances = (squares - changes**2).clip(0) / (len(batches) * pairs)
        # Keep as much of each part as its noise does not explain, after James and Stein.
        noises = variances.sum(1)
        shares = (1 - noises / ((changes**2).sum(1) + 1e-9 * noises + 1e-300)).clip(0)
        applied = shares @ changes
        noise = np.maximum(shares, [0.25, 0.1, 1]) @ noises
        needed = len(batches) * noise / (_GOAL * np.linalg.norm(raw + applied) + 1e-150) ** 2
        # Far out of reach, as for a gradient of zero, more paths would change little.
        if not len(batches) < min(needed, affordable) or needed > 25 * affordable:
            error = QUANTILE * np.sqrt(variances.sum(0)) + abs(changes.sum(0) - applied)
            return (raw + applied) / scale, error / scale
        for _ in range(math.ceil(min(needed - len(batches), len(batches), affordable - len(batches)) / 2)):
            batches += two_batches()


def _sums_and_slopes(walker: Walker, visits: Iterable[Visit], jumps: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each path's summed defects, and their pathwise gradient by its starting point."""
    grid, sums, trail = walker.grid, np.zeros(()), []
    for i, visit in enumerate(visits):
        handed = evaluate(walker.equation, walker.fit.networks[i], visit.arrival.x, grid.before(i)).gradient
        trail.append((_slope(visit._replace(defects=None), handed, grid.before(i), grid.after(i)), *visit.departure))
        sums = sums + visit.defects[-1]
    carried = np.asarray(trail.pop()[0]) * (not jumps)  # at a jump, the fit's gradient beats a pathwise one
    for transition in reversed(grid.transitions[:-1]):
        carried = _carry_back(transition, carried, *trail.pop())
    return sums, np.asarray(carried, dtype=float)


@kernel
def _slope(visit: Visit, handed: Array, before: float, after: float) -> Array:
    """The gradient of one date's weighted defect."""
    arrival, ahead = visit.arrival, visit.ahead
    bend = (ahead.fitted.gradient - arrival.fitted.gradient) / (before + after)
    first, second = (
        each.driver.by_state + each.driver.rate[:, None] * each.fitted.gradient + bend for each in (arrival, ahead)
    )
    owed = before * first - (handed - arrival.fitted.gradient)
    stepped = visit.expected.gradient + after * second - ahead.fitted.gradient
    return arrival.weight[:, None] * owed + ahead.weight[:, None] * stepped


@kernel
def _carry_back(transition: Transition, later: Array, slope: Array, x: Array, noise: Noise) -> Array:
    carried = jax.vjp(lambda x: jax.vmap(transition)(x, noise.shocks, noise.signs), x)[1](later)[0]
    return slope + jnp.where(jnp.isfinite(carried), carried, 0)
