"""What the two published methods on the PDE's side share: a box, a gated network, and Adam."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
import optax
from jax import Array

from parabolax.equation.grid import Grid, knots_of
from parabolax.equation.paths import batch_size
from parabolax.equation.problem import Equation, require_finite, terminal
from parabolax.equation.territory import Territory
from parabolax.errors import Diverged, InputError
from parabolax.learning.fit import Fit, Region
from parabolax.learning.gated import Gated
from parabolax.learning.perceptron import Normalisation, Normalised
from parabolax.learning.training import Schedule, fresh_memory
from parabolax.limits import MAX_BATCH, whole_number
from parabolax.methods.method import RegionMethod, Supports
from parabolax.runtime import AnyArray, Seed, on_device


class Box(NamedTuple):
    """Where a network is trained."""

    low: AnyArray
    high: AnyArray

    @staticmethod
    def around(territory: Territory, margin: float) -> "Box":
        corners = territory.box + np.outer([-margin, margin], territory.scale)
        anchors = territory.anchors(np.array([0, territory.equation.horizon]))
        return Box(*territory.within_reach(corners + np.sort(anchors, axis=0)))

    def at(self, shares: Any) -> Any:
        return self.low + shares * (self.high - self.low)

    def frame(self, equation: Equation) -> Normalisation:
        """For inputs, and for an output of the terminal function's size."""
        x = self.at(np.random.default_rng(0).random((batch_size(len(self.low)), len(self.low))))
        values = np.asarray(terminal(equation, x)[0])
        require_finite("terminal", values, equation, x)
        level, size = np.array([[values.mean()], [values.std() or abs(values.mean()) or 1]])
        return on_device(Normalisation(self.at(0.5), (self.high - self.low) / 6, level, size, np.zeros(())))


@dataclass(frozen=True)
class BoxMethod(RegionMethod, ABC):
    """`iterations` of Adam on batches of `batch` uniform points, at a rate that falls from `rate` along a cosine."""

    supports = Supports(many_dimensions=False)
    default_steps: ClassVar[int]
    margin: ClassVar[float]  # standard deviations between the region and the box's faces
    _: KW_ONLY
    network: Gated = field(default_factory=Gated)
    batch: int = 256
    iterations: int = field(default=1, compare=False)
    rate: float = field(default=1.0, compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        Schedule(self.iterations, self.rate)
        whole_number("batch", self.batch, 8, MAX_BATCH)
        if not isinstance(self.network, Gated):
            raise InputError(f"network must be a Gated(layers, width); got {self.network!r:.60}")

    @abstractmethod
    def networks(
        self, equation: Equation, box: Box, times: np.ndarray, seed: Seed, progress: Callable[[float], None]
    ) -> list[Normalised]:
        """One for each time."""

    def fit(self, territory: Territory, steps: int, seed: Seed, progress: Callable[[float], None]) -> Fit[Normalised]:
        process, box = territory.equation.process, Box.around(territory, self.margin)
        grid = Grid.graded(process, knots_of(process, float(territory.equation.horizon), breaks=True), steps)
        networks = self.networks(on_device(territory.equation), box, grid.times, seed, progress)
        frame = jax.device_get(networks[0].frame)
        corners = (territory.box + territory.anchors(grid.times)[:, None] - frame.centre) / frame.scale
        return Fit(grid.times, grid.floors, networks, Region.boxes(corners))


class Adam:
    """Runs a kernel `(network, memory, key, iterations, rates)`, which gives the first two again, and a loss."""

    def __init__(self, network: Normalised, seed: Seed) -> None:
        self.network, self._seed, self._calls = network, seed, 0
        self._memory = fresh_memory(optax.adam(1.0), network.parameters)

    def train(self, run: Callable[..., Any], iterations: int, rate: float, time: float, progress: Any) -> float:
        """Gives the last loss."""
        loss = 0.0

        def some(done: int, count: int, rates: tuple[float, float]) -> float:
            nonlocal loss
            progress(done / iterations)
            self._calls += 1
            self.network, self._memory, loss = run(
                self.network, self._memory, (self._seed / self._calls).key(), count, rates
            )
            return float(loss)

        Schedule(iterations, rate, patience=iterations).follow(some)
        if not np.isfinite(loss):
            raise Diverged("solution", time)
        return float(loss)


def uniform(key: Array, iteration: Any, count: int, dimension: int) -> Array:
    """Points of the unit cube: an even set under a random shift, so that each is uniform and their mean is steady."""
    ratio = 2.0
    for _ in range(40):  # Roberts's generalised golden ratio
        ratio = (1 + ratio) ** (1 / (dimension + 1))
    even = np.outer(np.arange(count), ratio ** -np.arange(1.0, dimension + 1)) % 1
    key = jax.random.fold_in(jax.random.wrap_key_data(key, impl="threefry2x32"), iteration)
    return (jax.random.uniform(key, (dimension,)) + even) % 1
