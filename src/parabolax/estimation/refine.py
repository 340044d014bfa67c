"""The one loop that refines an estimate to a tolerance.

A method says what it could do next and what that would cost. The loop decides what is affordable, and when to stop.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from parabolax.core.errors import Diverged, SolverError
from parabolax.core.runtime import Budget
from parabolax.estimation.estimate import Estimate

_CONTINGENCY = 2  # an action is affordable if this many times its predicted work is left
_NEAR_FLOOR = 1.3  # an error within this factor of an action's floor is not worth more of that action
_FAIR_TRY = 1 / 8  # of the work limit


class Action(NamedTuple):
    """A way to reduce the error: more paths, a finer grid, more training or a larger basis."""

    run: Callable[[], object]
    cost: float = 0.0  # the predicted work, for an action that is of no use unless it finishes
    floor: float = 0.0  # the error that would remain however often it were repeated


class Estimator(ABC):
    @abstractmethod
    def estimate(self) -> Estimate:
        """From the work done so far."""

    @abstractmethod
    def target(self, estimate: Estimate) -> float:
        """The error at which to stop."""

    @abstractmethod
    def actions(self, estimate: Estimate, target: float) -> Iterable[Action]:
        """Those that would help now, the most promising first."""

    def recover(self, failure: Diverged) -> bool:
        """After an action has diverged, return to a state with an estimate, and say whether to go on from it."""
        raise SolverError(str(failure)) from None


def refine(
    estimator: Estimator,
    budget: Budget,
    report: Callable[[Estimate, float], None] = lambda estimate, target: None,
    fair_try: float = _FAIR_TRY,
) -> Estimate:
    """Act until the error meets its target, the work runs out, or no affordable action could reach the target.

    `report` sees each estimate with its target. Noise is judged hopeless only after the share `fair_try` of the work.
    """
    *_, last = refinements(estimator, budget, report, fair_try)
    return last


def refinements(
    estimator: Estimator,
    budget: Budget,
    report: Callable[[Estimate, float], None] = lambda estimate, target: None,
    fair_try: float = _FAIR_TRY,
) -> Iterator[Estimate]:
    """The same loop, which pauses after each action, so that several can go in step."""
    while True:
        estimate = estimator.estimate()
        target = estimator.target(estimate)
        report(estimate, target)
        if estimate.error <= target or budget.left <= 0 or _is_too_noisy(estimate, target, budget, fair_try):
            break
        useful = (each for each in estimator.actions(estimate, target) if not _is_futile(each, estimate, target))
        if (action := next((each for each in useful if is_affordable(each.cost, budget)), None)) is None:
            break
        try:
            action.run()
        except Diverged as failure:
            if not estimator.recover(failure):
                estimate = estimator.estimate()
                break
        yield estimate
    yield estimate


def is_affordable(cost: float, budget: Budget) -> bool:
    return not cost or _CONTINGENCY * cost < budget.left


def _is_futile(action: Action, estimate: Estimate, target: float) -> bool:
    return action.floor > target and estimate.error < _NEAR_FLOOR * action.floor


def _is_too_noisy(estimate: Estimate, target: float, budget: Budget, fair_try: float) -> bool:
    """Whether the sampling error would end too large even if it fell as 1 / work. A time limit is used in full."""
    share = budget.spent / budget.work
    return budget.seconds is None and share > fair_try and estimate.sampling * share > target
