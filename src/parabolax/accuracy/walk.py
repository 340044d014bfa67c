"""The correction along one batch of fresh paths.

Linearised around a fit, the equation for the fit's error has a Feynman-Kac formula: paths gain the drift
sigma df/dz and the weight exp(integral of df/dy), and collect the fit's defects in the trapezoidal scheme.
"""

from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from itertools import count
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from parabolax.equation.grid import Grid
from parabolax.equation.paths import Noise, advance, copies, draw, merged
from parabolax.equation.problem import Equation, Linearised, linearise
from parabolax.errors import Diverged
from parabolax.learning.fit import Fit
from parabolax.learning.network import Evaluation, Network, evaluate, evaluation_cost
from parabolax.learning.regression import Targets
from parabolax.methods.backward import expectation
from parabolax.runtime import Budget, Seed, kernel, on_device, plus_times


class Twins(Enum):
    """What the two halves of a batch share."""

    PATHS = auto()  # but each half estimates the defects with noise of its own
    ALL_NOISE = auto()


class Stop(NamedTuple):
    """A batch of points, with what the fit and the driver say there."""

    x: Array
    weight: Array
    fitted: Evaluation
    driver: Linearised


class Visit(NamedTuple):
    """A batch at one date."""

    arrival: Stop
    ahead: Stop  # once the driver has acted
    expected: Targets  # of the next date, from there
    defects: np.ndarray  # weighted, for each rank of the control variate
    departure: tuple[Array, Noise]


class Walker:
    """Hands out batches of fresh paths over one fit, and charges them to the budget."""

    def __init__(self, equation: Equation, grid: Grid, fit: Fit, paths: int, budget: Budget, seed: Seed) -> None:
        self.equation, self.grid, self.fit, self.paths, self.budget, self.seed = (
            equation,
            grid,
            fit,
            paths,
            budget,
            seed,
        )
        self._serial = count()
        self._start = np.tile(equation.start, (paths, 1))
        fitted = jax.device_get(evaluate(equation, fit.networks[0], self._start, 0.0))
        self.value, self.gradient = float(fitted.value[0]), fitted.gradient[0].astype(float)

    def cost(self, rank: int, strides: Sequence[int] = (1,)) -> float:
        steps = sum(self.grid.steps / stride for stride in strides)
        evaluations = 1 + self.equation.uses_z + expectation.cost(rank)
        return steps * self.paths * evaluations * evaluation_cost(len(self.gradient))

    def visits(self, rank: int, twins: Twins, moves: np.ndarray | None = None) -> Iterator[Visit]:
        """A batch from the start, or from `moves` away. Its seed is fixed now, whenever it is walked."""
        self.budget.spent += self.cost(rank)
        estimating, moving = copies(self._noise(twins=True))
        if twins is Twins.PATHS:
            estimating, moving = self._noise(twins=False), self._noise(twins=True)
        x = self._start if moves is None else self._start + moves
        return _walk(self.equation, self.grid, self.fit.networks, x, rank, estimating, moving, strict=moves is None)

    def coupled(self, rank: int, strides: Sequence[int]) -> Callable[[], np.ndarray]:
        """A job that gives each path's summed defects, by stride and rank.

        The grids share one Brownian path, so much of the noise drops out of the differences between them.
        """
        self.budget.spent += self.cost(rank, strides)
        walks = []
        for stride, fine in zip(strides, copies(self._noise(twins=False), len(strides)), strict=True):
            noises = copies(merged(fine, np.diff(self.grid.times), stride))
            networks = self.fit.networks[::stride]
            walks.append(
                _walk(self.equation, self.grid.every(stride), networks, self._start, rank, *noises, strict=True)
            )

        def job() -> np.ndarray:
            sums = np.zeros((len(strides), rank + 1, self.paths))
            for i in range(self.grid.steps):  # in step with one another, so that little noise is held
                for total, stride, walk in zip(sums, strides, walks, strict=True):
                    if i % stride == 0:
                        total += next(walk).defects
            return sums

        return job

    def _noise(self, *, twins: bool) -> Iterator[Noise]:
        seed = self.seed / next(self._serial)
        return (draw(seed / i, self.equation.process, self.paths, twins=twins) for i in range(self.grid.steps))


def _walk(
    equation: Equation,
    grid: Grid,
    networks: list[Network],
    x: np.ndarray,
    rank: int,
    estimating: Iterator[Noise],
    moving: Iterator[Noise],
    *,
    strict: bool,
) -> Iterator[Visit]:
    """Unless `strict`, paths may leave the domain of a user's function, and then have defects of NaN."""
    state, ones = on_device((x, np.ones(len(x))))
    weight = ones
    for i, transition in enumerate(grid.transitions):
        t, before, after = float(grid.times[i]), grid.before(i), grid.after(i)
        # The driver acts alone for `before + after`, by Heun's rule. `ahead` is that rule's first guess.
        arrival = ahead = _stop(equation, networks[i], t, state, weight)
        if equation.uses_z:
            ahead = _stop(equation, networks[i], t, plus_times(state, before + after, arrival.driver.velocity), weight)
        state, weight, driven = _act(arrival, ahead, before, after)

        following = networks[i + 1], grid.before(i + 1), transition
        expected = expectation.expectations(equation, *following, ahead.x, next(estimating), rank)
        defects = np.array([_defect(driven, weight, each.value, ahead.fitted.value) for each in expected], dtype=float)
        if strict and not np.isfinite(defects).all():
            raise Diverged("correction", t)
        departure = state, next(moving)
        state = advance(transition, *departure, ones)
        yield Visit(arrival, ahead._replace(weight=weight), expected[-1], defects, departure)


def _stop(equation: Equation, network: Network, t: float, x: Array, weight: Array) -> Stop:
    fitted = evaluate(equation, network, x, 0.0)
    return Stop(x, weight, fitted, linearise(equation, t, x, fitted.value, fitted.gradient))


@kernel
def _act(arrival: Stop, ahead: Stop, before: float, after: float) -> tuple[Array, Array, Array]:
    """The state and weight once the driver has acted, and the driver's share of the weighted defect.

    The step that led here counted on the fitted driver, so it is owed the difference from the true one.
    """
    half, first, second = (before + after) / 2, arrival.driver, ahead.driver
    weight = arrival.weight * jnp.exp(half * (first.rate + second.rate))
    driven = arrival.weight * before * (first.value - arrival.fitted.driver) + weight * after * second.value
    return arrival.x + half * (first.velocity + second.velocity), weight, driven


@kernel
def _defect(driven: Array, weight: Array, expected: Array, value: Array) -> Array:
    return driven + weight * (expected - value)
