"""The base class of the backward schemes. A subclass states its residual, and `sweep` does the training."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jaxtyping import Float, PRNGKeyArray

from parabolax.core.arrays import HostVector, PerPoint, Points, Scalar, Vector
from parabolax.core.checks import whole_number
from parabolax.core.errors import InputError
from parabolax.core.limits import MAX_BATCH
from parabolax.core.runtime import on_device
from parabolax.equation.equation import Equation
from parabolax.equation.problem import Problem
from parabolax.estimation.estimate import Estimate
from parabolax.estimation.sensitivities import Sensitivities, ValueWithError
from parabolax.learning.fit import Fit
from parabolax.learning.training import Schedule
from parabolax.methods.base import Outcome, YAndZ
from parabolax.methods.published.base import PublishedMethod, TrainingProgress
from parabolax.methods.published.compilation import kernel_for
from parabolax.methods.published.euler import Step
from parabolax.methods.published.normalised import Normalised
from parabolax.methods.published.paths import EulerPaths
from parabolax.methods.published.perceptron import Perceptron
from parabolax.methods.published.sweep import InitialValues, sweep
from parabolax.methods.request import Request
from parabolax.solution.surface import Surface

PointNetwork = Callable[[Vector], Float[Array, " outputs"]]  # one date's network, for one point
Z = Float[Array, " m"]


@dataclass(frozen=True)
class Scheme(PublishedMethod):
    """`network(inputs, outputs, key)` makes an Equinox module for one point, and `optimiser(rate)` is one of Optax's.

    `first` is the budget of the date that is fitted first, and `later` that of each date with a warm start.
    """

    default_steps: ClassVar[int] = 120  # the paper's, in most of its examples
    # Budgets and the grid are not compiled in, so schemes that differ only in those share their code.
    steps: int | None = field(default=None, compare=False)
    _: KW_ONLY
    network: Callable[[int, int, PRNGKeyArray], Any] = field(default_factory=Perceptron)
    optimiser: Callable[[float], optax.GradientTransformation] = optax.adam
    batch: int = 1000
    first: Schedule = field(default=Schedule(6000, 1e-2, patience=20), compare=False)
    later: Schedule | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number("batch", self.batch, 2, MAX_BATCH)
        if not (isinstance(self.first, Schedule) and isinstance(self.later, Schedule | None)):
            raise InputError("first and later must each be a Schedule(iterations, rate)")
        if not (callable(self.network) and callable(self.optimiser)):
            raise InputError(
                "network and optimiser must be functions that make one, as Perceptron() and optax.adam are"
            )

    def later_schedule(self, steps: int) -> Schedule:
        """A long step changes the solution more, and so is trained for longer, at a gentler rate."""
        patience = min(max(300 // steps, 3), 15)
        iterations = max(50 * (patience + 1), 400)
        return self.later or Schedule(iterations, 0.4 / iterations, patience)

    def outputs(self, noises: int) -> int:
        """How many the network has. The first is scaled like u, and any others like z."""
        return 1

    @abstractmethod
    def estimate(self, network: PointNetwork, step: Step) -> tuple[Scalar, Z | None]:
        """y and z at the start of a step. A scheme that has no z gives None."""

    def residual(self, network: PointNetwork, step: Step, following: Scalar) -> Scalar:
        """What the scheme makes small in mean square, given the next date's u at the end of the step."""
        y, z = self.estimate(network, step)
        return following - step.forward(y, 0 * step.dw if z is None else z)

    def project(self, parameters: Any) -> Any:
        """Project the network's parameters onto those allowed, after each iteration."""
        return parameters

    def fit_networks(self, paths: EulerPaths, progress: TrainingProgress) -> tuple[Fit[Normalised], InitialValues]:
        return sweep(self, paths, progress)

    def solve_with_steps(self, request: Request, steps: int, progress: TrainingProgress) -> Outcome:
        problem = request.problem
        fit, start = self.fit_networks(EulerPaths.of(problem, self.batch, steps, request.seed / "paths"), progress)
        gradient, surface = _gradient(problem, start.z), Surface.of(problem, fit)
        if self.supports.surface and request.intrinsic.value == -np.inf:
            surface = surface.corrected(problem.start, start.value, gradient)
        sensitivities = Sensitivities(None if gradient is None else ValueWithError(gradient, None))
        return Outcome(Estimate(start.value), sensitivities, len(fit.times) - 1, surface)

    def y_and_z(self) -> YAndZ:
        estimate = kernel_for(self, _y_and_z)
        return lambda equation, fit, i, x: estimate(equation, fit.networks[i], float(fit.times[i]), x)


def _y_and_z(
    scheme: Scheme, equation: Equation, network: PointNetwork, t: Scalar, x: Points
) -> tuple[PerPoint, Float[Array, "n m"]]:
    """z is NaN for a scheme that has none."""
    y, z = jax.vmap(lambda x: scheme.estimate(network, Step(equation, t, 0 * t, x, 0 * x)))(x)
    return y, jax.vmap(partial(equation.z, t))(x, x * jnp.nan) if z is None else z


def _gradient(problem: Problem, z: Float[np.ndarray, " m"]) -> HostVector | None:
    """From z = sigma' Du, unless the diffusion is degenerate."""
    equation = on_device(problem.equation)
    sigma = np.asarray(equation.process.diffusion(on_device(0), equation.start), dtype=float)
    if sigma.ndim == 2 and np.linalg.matrix_rank(sigma, rtol=1e-6) == problem.dimension:
        gradient, *_ = np.linalg.lstsq(sigma.T, z)
    elif sigma.ndim < 2 and sigma.all():
        gradient = z / sigma
    else:
        return None
    _, jacobian = problem.equation.process.from_state(problem.start)
    return gradient * jacobian
