"""What TDGF and DGM share: a box of training points, a gated network, and Adam."""

import itertools
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Float, UInt32

from parabolax.core.arrays import AnyArray, Points, Scalar, Times
from parabolax.core.checks import whole_number
from parabolax.core.errors import InputError
from parabolax.core.limits import MAX_BATCH
from parabolax.core.runtime import Seed, on_device
from parabolax.equation.equation import Equation, require_finite, terminal
from parabolax.estimation.estimate import Estimate
from parabolax.estimation.sensitivities import Sensitivities, ValueWithError
from parabolax.learning.fit import Fit, Region
from parabolax.learning.training import Iteration, Rates, Schedule, descend, initial_opt_state
from parabolax.methods.base import Outcome, RegionMethod, Supports
from parabolax.methods.published.base import PublishedMethod, TrainingProgress
from parabolax.methods.published.gated import Gated
from parabolax.methods.published.normalised import Normalisation, Normalised
from parabolax.methods.request import Request
from parabolax.simulation.domain import ComputationalDomain
from parabolax.simulation.grid import Grid, required_times
from parabolax.simulation.noise import batch_size
from parabolax.solution.surface import Surface

State = tuple[Normalised, optax.OptState]


class Box(NamedTuple):
    """Where a network is trained."""

    low: Float[AnyArray, " d"]
    high: Float[AnyArray, " d"]

    @staticmethod
    def around(domain: ComputationalDomain, margin: float) -> "Box":
        """The region at all times, with so many standard deviations more on each side."""
        corners = domain.box + np.outer([-margin, margin], domain.scale)
        origins = domain.origins(np.array([0, domain.equation.horizon]))
        return Box(*domain.clip(corners + np.sort(origins, axis=0)))

    def at(self, shares: Float[Any, "*n d"] | float) -> Float[Any, "*n d"]:
        """From the unit cube."""
        return self.low + shares * (self.high - self.low)

    def scaling(self, equation: Equation) -> Normalisation:
        """For inputs, and for an output of the terminal function's size."""
        x = self.at(np.random.default_rng(0).random((batch_size(len(self.low)), len(self.low))))
        values = np.asarray(terminal(equation, x).value)
        require_finite("terminal", values, equation, x)
        centre, scale = np.array([[values.mean()], [values.std() or abs(values.mean()) or 1]])
        return on_device(Normalisation(self.at(0.5), (self.high - self.low) / 6, centre, scale, np.zeros(())))


@dataclass(frozen=True)
class BoxMethod(RegionMethod, PublishedMethod):
    """`iterations` of Adam on batches of `batch` uniform points, at a rate that falls from `rate` along a cosine."""

    supports = Supports(many_dimensions=False)
    margin: ClassVar[float]  # standard deviations between the region and the box's faces
    _: KW_ONLY
    network: Gated = field(default_factory=Gated)
    batch: int = 256
    iterations: int = field(default=1, compare=False)
    rate: float = field(default=1.0, compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        Schedule(self.iterations, self.rate)  # which checks them
        whole_number("batch", self.batch, 8, MAX_BATCH)
        if not isinstance(self.network, Gated):
            raise InputError(f"network must be a Gated(layers, width); got {self.network!r:.60}")

    @abstractmethod
    def fit_networks(
        self, equation: Equation, box: Box, times: Times, seed: Seed, progress: TrainingProgress
    ) -> list[Normalised]:
        """One for each time."""

    def solve_with_steps(self, request: Request, steps: int, progress: TrainingProgress) -> Outcome:
        problem, equation = request.problem, request.problem.equation
        domain = ComputationalDomain(equation, self.region, request.seed / "territory")
        grid = Grid.graded(equation.process, required_times(equation.process, problem.horizon, with_jumps=True), steps)
        box = Box.around(domain, self.margin)
        networks = self.fit_networks(on_device(equation), box, grid.times, request.seed / "training", progress)
        scaling = jax.device_get(networks[0].scaling)
        corners = (domain.box + domain.origins(grid.times)[:, None] - scaling.centre) / scaling.scale
        surface = Surface.of(problem, Fit(grid.times, grid.events, networks, Region.boxes(corners)))
        (value,), (gradient,), *_ = surface.evaluate(np.zeros(1), problem.start[None])
        return Outcome(Estimate(float(value)), Sensitivities(ValueWithError(gradient, None)), grid.steps, surface)


class Training(NamedTuple):
    """Some iterations of Adam, as a kernel sees them."""

    network: Normalised
    opt_state: Any
    key: UInt32[Any, " 2"]
    iterations: int
    rates: Rates

    def minimise(self, loss: Callable[[Normalised, Iteration], Scalar]) -> State:
        def of_parameters(parameters: Any, iteration: Iteration) -> Scalar:
            return loss(self.network.with_parameters(parameters), iteration)

        start, adam = self.network.parameters, optax.adam(1.0)
        parameters, opt_state = descend(of_parameters, start, adam, self.rates, self.iterations, self.opt_state)
        return self.network.with_parameters(parameters), opt_state

    def uniform(self, iteration: Iteration | int, count: int, dimension: int) -> Points:
        """A low-discrepancy set in the unit cube, under a random shift that makes each point uniform."""
        ratio = 2.0
        for _ in range(40):  # to Roberts's generalised golden ratio, the root of r^(d+1) = 1 + r
            ratio = (1 + ratio) ** (1 / (dimension + 1))
        points = np.outer(np.arange(count), ratio ** -np.arange(1.0, dimension + 1)) % 1
        key = jax.random.fold_in(jax.random.wrap_key_data(self.key, impl="threefry2x32"), iteration)
        return (jax.random.uniform(key, (dimension,)) + points) % 1


class Trainer:
    """It carries a network and Adam's state from one minimisation to the next."""

    def __init__(self, network: Normalised, seed: Seed) -> None:
        self.network, self._seeds = network, (seed / k for k in itertools.count(1))
        self._opt_state = initial_opt_state(optax.adam(1.0), network.parameters)

    def train(
        self, minimise: Callable[[Training], Any], iterations: int, rate: float, progress: TrainingProgress
    ) -> float:
        """`minimise` gives the new state and a measure of divergence. This gives the last such measure."""

        def run(state: State, done: int, count: int, rates: Rates) -> tuple[State, Scalar]:
            progress(done / iterations)
            return minimise(Training(*state, next(self._seeds).key(), count, rates))

        schedule = Schedule(iterations, rate, patience=iterations)
        (self.network, self._opt_state), measure = schedule.follow(run, (self.network, self._opt_state))
        return measure
