"""Refinement to a tolerance: fit, correct, then spend on whichever part of the error is in the way."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from parabolax.accuracy.correction import Correction, Estimate
from parabolax.accuracy.gradient import corrected_gradient
from parabolax.accuracy.rarity import Rarity, rarity
from parabolax.accuracy.rounding import NeedsDoubles, rounding_error
from parabolax.accuracy.walk import Walker
from parabolax.equation.grid import Grid
from parabolax.equation.paths import batch_size
from parabolax.equation.problem import Equation
from parabolax.errors import Diverged, InputError, SolverError
from parabolax.learning.fit import Fit
from parabolax.methods.backward.plan import FIRST_STEPS, Plan
from parabolax.methods.backward.survey import Roughness, Survey, survey
from parabolax.methods.backward.sweep import sweep
from parabolax.runtime import Budget, Seed, is_double, on_device, precision

_ATTEMPTS = 3  # ever finer grids that must diverge before the solution is blamed
_BIAS = 0.6  # the share of the tolerance that the time step and the network may take
_WORTH_EXPLORING = 10  # batches
_MAX_PROBES = 64  # batches
_FACTORS = (1, 1.5, 2, 3, 4, 6, 8)  # by which a grid may be refined
_ROUND = 8  # batches between looks at the error and the clock

Progress = Callable[[str, float], None]  # what is being done, and the share of it that is done


class Tolerance(NamedTuple):
    rtol: float
    atol: float | None  # None: small against the size of the solution along paths

    def goal(self, value: float, size: float) -> float:
        return max(1e-4 * size if self.atol is None else self.atol, self.rtol * abs(value))


class Outcome(NamedTuple):
    estimate: Estimate
    goal: float
    gradient: np.ndarray
    gradient_error: np.ndarray
    fit: Fit | None
    history: list[tuple[float, float, float]]  # seconds, value and error


def refine(
    equation: Equation, steps: int | None, tolerance: Tolerance, budget: Budget, seed: Seed, progress: Progress
) -> Outcome:
    """With `steps`, the grid stays as given."""
    try:
        with precision(equation.double):
            return _Refinement(equation, steps, tolerance, budget, seed, progress).run()
    except NeedsDoubles:
        with precision(double=True):
            return _Refinement(equation, steps, tolerance, budget, seed, progress).run()


@dataclass
class _Refinement:
    equation: Equation
    steps: int | None
    tolerance: Tolerance
    budget: Budget
    seed: Seed
    progress: Progress
    history: list[tuple[float, float, float]] = field(default_factory=list)

    def run(self) -> Outcome:
        plan: Plan | None = Plan(len(self.equation.start), self.steps or FIRST_STEPS)
        best, finished, failures, known = None, None, [], None
        while plan is not None:
            try:
                if known is None:
                    known = self._survey(plan)
                    plan = plan.finer(2) if known[0].stiffness and self.steps is None else plan
                correction = self._fit(plan, *known, best.walker.fit if best else None)
                plan = self._correct(correction, plan)
            except Diverged as failure:
                failures.append(failure)
                plan = self._retry(plan, failures, best is not None)
                continue
            failures, finished = [], None if plan else correction
            # The newest fit guides the next one, unless it is far worse. At the end, the smaller error wins.
            if best is None or correction.estimate().error < (10 if plan else 1) * best.estimate().error:
                best = correction
        assert best is not None
        assert known is not None
        if best is not finished:  # a better fit was hoped for in vain
            with suppress(Diverged):
                self._correct(best, None)
        self.progress("gradient", 0)
        gradient = corrected_gradient(best.walker, jumps=known[0].roughness is Roughness.JUMP)
        return Outcome(best.estimate(), self._goal(best), *gradient, best.walker.fit, self.history)

    def _survey(self, plan: Plan) -> tuple[Survey, float, Rarity]:
        self.progress("compiling", 0)
        equation = self.equation
        grid = Grid.graded(equation.process, float(equation.horizon), plan.steps)
        try:
            found = survey(on_device(equation), grid, batch_size(plan.dimension), self.seed / "survey")
        except (InputError, Diverged):
            if is_double():
                raise
            raise NeedsDoubles from None  # it may be only an overflow
        return found, rounding_error(equation, found), rarity(on_device(equation), found)

    def _fit(self, plan: Plan, survey: Survey, rounding: float, rare: Rarity, guide: Fit | None) -> Correction:
        equation, seed = self.equation, self.seed / plan.steps / plan.effort
        grid = Grid.graded(
            equation.process, float(equation.horizon), plan.steps, survey.roughness.grading, survey.stiffness
        )
        equation = on_device(equation)
        self.budget.spent += plan.cost
        fit = sweep(
            equation, survey, grid, plan, guide, seed, lambda done: self.progress(f"fitting {plan.steps} dates", done)
        )
        self.progress("correcting", 0)
        walker = Walker(equation, grid, fit, batch_size(plan.dimension), self.budget, seed / "walk")
        return Correction(walker, rounding, rare)

    def _goal(self, correction: Correction) -> float:
        return self.tolerance.goal(correction.estimate().value, max(correction.probe.size, correction.rarity.size))

    def _correct(self, correction: Correction, plan: Plan | None) -> Plan | None:
        """Sample until the tolerance holds or the work runs out; or return a plan that would do better than `plan`."""
        while True:
            estimate, goal = correction.estimate(), self._goal(correction)
            self.history.append((self.budget.elapsed, estimate.value, estimate.error))
            if estimate.error <= goal or self.budget.left <= 0:
                return None
            if estimate.rounding > goal / 4 and not is_double():
                raise NeedsDoubles
            self.progress(f"correcting {estimate.value:.6g} ± {estimate.error:.1e}", (goal / estimate.error) ** 2)

            bias = correction.settled_time_step_error() + estimate.network + estimate.rounding
            room = max(goal - bias, (1 - _BIAS) * goal)
            if correction.batches_needed(room) > correction.batches + _WORTH_EXPLORING:
                correction.explore()
            better = plan and self._better(plan, correction, goal, room)
            if better and better != plan and 2 * better.cost < self.budget.left:
                return better
            if estimate.network - correction.remainder.settled > goal / 4 and correction.probe.batches < _MAX_PROBES:
                correction.probe_further()
                continue
            if bias > goal:  # the goal is out of reach, so stop once noise is a small part of the error
                if estimate.error < 1.3 * bias:
                    return None
                room = 0.2 * bias
            wanted = correction.batches_needed(room) - correction.batches
            batches = min(wanted, correction.batches + 1, _ROUND, self.budget.left / correction.batch_cost)
            correction.sample(2 * max(round(batches / 2), 1))  # in pairs, for two cores

    def _better(self, plan: Plan, correction: Correction, goal: float, room: float) -> Plan:
        """The plan that is expected to reach the goal with least further work. It may be the present one."""
        time_step, network = correction.settled_time_step_error(), correction.remainder.settled
        biased = time_step + network > _BIAS * goal
        least = (
            min((4 * time_step / (goal or 1e-300)) ** (1 / 3), _FACTORS[-1]) if biased and time_step > goal / 4 else 1
        )
        # If sampling has gone on longer than expected, expect as much again.
        remaining = max(correction.batches_needed(room) - correction.batches, correction.batches / 2)
        afresh = correction.batches_needed(0.8 * goal)
        order = math.log2(max(correction.halving_gain(), 1))

        def work(factor: float) -> float:
            if factor == 1:
                return remaining * correction.batch_cost
            return plan.finer(factor).cost + factor * (afresh / factor**order + 3) * correction.batch_cost

        # A new fit must promise clearly less work, since the promise is rough.
        factors = [factor for factor in _FACTORS if factor >= least] if self.steps is None else [1]
        better = plan.finer(min(factors, key=lambda factor: work(factor) * (1 if factor == 1 else 1.3)))
        # A finer grid often mends the network's part too, so wait and see.
        if biased and network > goal / 4 and better.steps < 2 * plan.steps:
            return better.stronger()
        if correction.fit_share() > 0.4 and work(1) > 4 * better.stronger().cost and better.steps < 2 * plan.steps:
            return better.stronger()
        return better

    def _retry(self, plan: Plan, failures: list[Diverged], has_result: bool) -> Plan | None:
        failure = failures[-1]
        finer = plan.finer(max(2 if has_result else 4, 2 * failure.excess))
        if (
            self.steps is None
            and len(failures) < _ATTEMPTS
            and plan.steps < finer.steps
            and (not has_result or 2 * finer.cost < self.budget.left)
        ):
            return finer
        if has_result:
            return None
        hint = "; try more steps, or leave them to the solver" if self.steps else ", as it did on every coarser grid"
        if failure.what == "correction":
            hint += "; or a path found a point where the terminal function or the driver is not finite"
        when = f"near t = {failure.time:.3g} on a grid of {plan.steps} steps"
        raise SolverError(f"the {failure.what} blows up {when}{hint}")
