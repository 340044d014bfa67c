"""One implicit step for a batch, by Newton's method. For the obstacle that is policy iteration, which is exact."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from parabolax.methods.finite_difference.operator import Fields, Mask, Operator

_ROUNDING = 1e-13  # of the obstacle: a node changes sides only for more than this
_SETTLED = 1e-2  # a correction, against the whole change in the step, after which the driver is not linearised again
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


def take(step: Step, previous: Fields, guess: Fields, exercised: Mask) -> Stepped:
    """From the last step's solution and policy. Each member stops when it has converged, whatever the others do."""
    length, obstacle, is_split = step.length, step.obstacle, guess.ndim > 2
    fewest = _SPLIT_ITERATIONS if is_split else 1
    most, watched = _MOST_ITERATIONS + (obstacle is not None) * max(guess.shape[1:]), (slice(None), *step.watched)
    # The factors hardly damp what is rough along two axes, and an extrapolated first iterate would amplify it.
    u, operator, is_settled = previous if is_split else guess, step.linearise(guess), step.is_linear
    exercised = exercised if obstacle is None else exercised & (obstacle > -np.inf)
    for iteration in range(most):
        going = np.full(len(u), iteration < fewest or not is_settled)
        if obstacle is None and not going.any():
            break
        if iteration and not is_settled:
            operator = step.linearise(guess := u)
        residual, free = step.right - u + length * operator.apply(u), length
        if operator.source is not None:
            residual += length * operator.source
        if obstacle is not None:
            gap = obstacle - u
            if iteration:
                policy = _policy(gap - residual / (1 + length * operator.rate_of_exit), obstacle, exercised)
                going |= (policy != exercised)[watched].reshape(len(u), -1).any(1)
                exercised = policy
            if not going.any():
                break
            residual, free = np.where(exercised, gap, residual), np.where(exercised, 0, length)
        if going.all():
            u = u + operator.solve(free, residual)
        else:
            u[going] += operator.select(going).solve(free[going], residual[going])
        is_settled = (
            step.is_linear
            or not abs(u - guess)[watched].max() > _SETTLED * abs(u - previous)[watched].max()
            or iteration >= _MOST_ITERATIONS
        )
    return Stepped(u if obstacle is None else np.maximum(u, obstacle), exercised, operator)


def tangent(stepped: Stepped, length: Fields, right: Fields, previous: Fields) -> Fields:
    """The step of a derivative by a parameter. The policy is optimal, so its own change has no effect."""
    operator, u = stepped.operator, previous
    length, right = np.where(stepped.exercised, 0, length), np.where(stepped.exercised, 0, right)
    if u.ndim == 2:
        return operator.solve(length, right)
    for _ in range(_SPLIT_ITERATIONS):
        u = u + operator.solve(length, right - u + length * operator.apply(u))
    return u


def _policy(premium: Fields, obstacle: Fields, exercised: Mask) -> Mask:
    return (premium > 0) ^ ((abs(premium) < _ROUNDING * abs(obstacle)) & ((premium > 0) != exercised))
