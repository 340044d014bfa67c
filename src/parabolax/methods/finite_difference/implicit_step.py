"""One implicit step for a batch, by Newton's method. For the obstacle that is policy iteration, which is exact."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from parabolax.methods.finite_difference.operator import Fields, Mask, Operator
from parabolax.methods.finite_difference.subcell import Boundaries

_ROUNDING = 1e-13  # of the obstacle: a node changes sides only for more than this
_SETTLED = 0.1  # a correction, against the whole change in the step, after which the driver is not linearised again
_MOST_ITERATIONS = 12  # besides those that move an exercise boundary by a node at a time
_SPLIT_ITERATIONS = 2  # the fewest that keep the second order when the matrix is replaced by its factors


class Step(NamedTuple):
    """The system u - length * (operator u + source) = right, with u at or above the obstacle."""

    linearise: Callable[[Fields], Operator]  # around a guess
    is_linear: bool
    length: Fields
    right: Fields
    obstacle: Fields | None
    watched: tuple[slice, ...]  # the nodes at which the iteration must converge


class Stepped(NamedTuple):
    u: Fields
    exercised: Mask
    operator: Operator  # as last linearised
    boundaries: Boundaries | None


def take(step: Step, previous: Fields, guess: Fields, exercised: Mask) -> Stepped:
    """From the last step's solution and policy. Each member stops when it has converged, whatever the others do."""
    length, obstacle, is_split = step.length, step.obstacle, guess.ndim > 2
    fewest = _SPLIT_ITERATIONS if is_split else 1
    most, watched = _MOST_ITERATIONS + (obstacle is not None) * max(guess.shape[1:]), (slice(None), *step.watched)
    # The factors hardly damp what is rough along two axes, and an extrapolated first iterate would amplify it.
    u, operator, is_settled = previous if is_split else guess, step.linearise(guess), step.is_linear
    exercised = exercised if obstacle is None else exercised & (obstacle > -np.inf)
    residual = u
    for iteration in range(most):
        going = np.full(len(u), iteration < fewest or not is_settled)
        if obstacle is None and not going.any():
            break
        if iteration and not is_settled:
            operator = step.linearise(guess := u)
        residual = step.right - u + length * operator.apply(u)
        if operator.source is not None:
            residual += length * operator.source
        right, free = residual, length
        if obstacle is not None:
            gap = obstacle - u
            if iteration:
                policy = _policy(gap - residual / (1 + length * operator.rate_of_exit), obstacle, exercised)
                going |= (policy != exercised)[watched].reshape(len(u), -1).any(1)
                exercised = policy
            if not going.any():
                break
            right, free = np.where(exercised, gap, residual), np.where(exercised, 0, length)
        if going.all():
            u = u + operator.solve(free, right)
        else:
            u[going] += operator.select(going).solve(free[going], right[going])
        if not step.is_linear:
            correction, change = (abs(u - each)[watched].max() for each in (guess, previous))
            is_settled = iteration >= _MOST_ITERATIONS or not correction > _SETTLED * change
    if obstacle is None:
        return Stepped(u, exercised, operator, None)
    if is_split:
        return Stepped(np.maximum(u, obstacle), exercised, operator, None)
    boundaries = Boundaries.of(exercised, residual, length, operator.stencils[0])
    u = u + operator.solve(np.where(exercised, 0, length), boundaries.field(boundaries.heights, u))
    return Stepped(np.maximum(u, obstacle), exercised, operator, boundaries)


def tangent(stepped: Stepped, length: Fields, right: Fields, previous: Fields) -> Fields:
    """The step of a derivative by a parameter. The policy is optimal, so its own change has no effect."""
    _, exercised, operator, boundaries = stepped
    u, length, right = previous, np.where(exercised, 0, length), np.where(exercised, 0, right)
    if u.ndim == 2:
        u = operator.solve(length, right)
        return u + operator.solve(length, boundaries.tangent(u)) if boundaries else u
    for _ in range(_SPLIT_ITERATIONS):
        u = u + operator.solve(length, right - u + length * operator.apply(u))
    return u


def _policy(premium: Fields, obstacle: Fields, exercised: Mask) -> Mask:
    return (premium > 0) ^ ((abs(premium) < _ROUNDING * abs(obstacle)) & ((premium > 0) != exercised))
