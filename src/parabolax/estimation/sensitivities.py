"""Derivatives at the start, in the user's coordinates."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from parabolax.core.arrays import Scalar, Vector
from parabolax.core.errors import InputError
from parabolax.core.jit import kernel
from parabolax.core.runtime import most_precisely
from parabolax.equation.problem import Problem


class ValueWithError(NamedTuple):
    value: Float[np.ndarray, " k"]
    error: Float[np.ndarray, " k"] | None  # a 95% bound on each component; a published method has none


class Sensitivities(NamedTuple):
    """Each is None if it was not asked for, or if the method does not give it."""

    gradient: ValueWithError | None = None
    curvature: ValueWithError | None = None  # the diagonal of the Hessian
    by_parameters: ValueWithError | None = None  # those of the process that it can bump


class Intrinsic(NamedTuple):
    """The best that can be had at the start without continuing. It is minus infinity if there is no such choice."""

    value: float
    sensitivities: Sensitivities


def intrinsic(problem: Problem, *, greeks: bool) -> Intrinsic:
    equation, choices = problem.equation, {}
    if problem.horizon == 0:
        choices["terminal"] = _exactly(problem, equation.terminal_function, greeks=greeks)
    if 0 in problem.event_dates(np.zeros(1)):
        choices["obstacle"] = _exactly(problem, equation.obstacle_function, 0.0, greeks=greeks)
    for name, choice in choices.items():
        if not (math.isfinite(choice.value) or (name == "obstacle" and choice.value < 0)):  # -inf: no exercise
            raise InputError(f"{name} gave {choice.value} at x = start; expected a finite number")
    return max(choices.values(), key=lambda choice: choice.value, default=Intrinsic(-math.inf, Sensitivities()))


def from_working_coordinates(
    problem: Problem,
    gradient: Float[np.ndarray, "2 d"],
    curvature: Float[np.ndarray, "2 d"] | None = None,
    by_parameters: Float[np.ndarray, "2 bumps"] | None = None,
) -> Sensitivities:
    """By the chain rule. Each array has a row of values and a row of errors."""
    nudge = (
        1e-5 * abs(problem.start) + 1e-300
    )  # the cube root of the rounding unit, as is best for a central difference
    below, jacobian, above = (problem.equation.process.from_state(problem.start + k * nudge)[1] for k in (-1, 0, 1))
    if curvature is not None:
        second = (above - below) / (2 * nudge)
        curvature = curvature * jacobian**2 + gradient * [second, abs(second)]
    found = gradient * jacobian, curvature, by_parameters
    return Sensitivities(*(None if each is None else ValueWithError(*each) for each in found))


def _exactly(problem: Problem, function: Any, *time: float, greeks: bool) -> Intrinsic:
    value, *found = jax.device_get(most_precisely(_expansion, function, time, problem.start, greeks=greeks))
    found += [np.zeros(problem.equation.process.bumps)] * greeks
    exact = (ValueWithError(np.nan_to_num(each.astype(float)), np.zeros(len(each))) for each in found)
    return Intrinsic(float(value), Sensitivities(*exact))


@partial(kernel, static_argnames="greeks")
def _expansion(function: Callable[..., Scalar], time: tuple, x: Vector, *, greeks: bool) -> list[Scalar | Vector]:
    at = partial(function, *time)
    return [*jax.value_and_grad(at)(x), *([jax.hessian(at)(x).diagonal()] if greeks else [])]
