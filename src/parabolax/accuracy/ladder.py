"""Exercise at any time, as the limit of exercise on ever more dates.

Each rung of the ladder is a whole solve with twice the dates of the rung below. The top three are extrapolated.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from parabolax.accuracy import extrapolation
from parabolax.accuracy.correction import Correction
from parabolax.accuracy.goal import QUANTILE, Estimate, Job
from parabolax.accuracy.refinement import Held, Known, Refinement
from parabolax.equation.grid import dense_dates, knots_of
from parabolax.equation.problem import Equation
from parabolax.equation.roughness import Roughness
from parabolax.errors import SolverError
from parabolax.limits import MAX_STEPS
from parabolax.methods.backward.plan import Plan

_FIRST_DATES = 8
_RETRIES = 4  # rungs that may be too coarse for the driver
_SAY = np.array([2, 1.7, 0.7])  # about how much of each rung's error reaches the result


@dataclass
class Ladder:
    """With `steps`, the top rung has that many dates."""

    equation: Equation
    steps: int | None
    job: Job
    payoff: float  # of exercise at the start
    _rungs: list[Refinement] = field(default_factory=list)  # the finest first
    _known: Known | None = None
    _climbed: int = 0

    def held(self) -> Held:
        while len(self._rungs) < 3:
            self._climb()
        aims = np.full(3, np.inf)
        while True:
            spent = self.job.budget.spent
            top = [rung.reach(lambda *_, aim=aim: aim) for rung, aim in zip(self._rungs, aims, strict=True)]
            if spent == self.job.budget.spent and np.isfinite(aims).all():  # no rung can do better
                return self._extrapolated(top)[0]
            held, settled, likely = self._extrapolated(top)
            error, goal = held.estimate.error, self.job.tolerance.goal(held.estimate.value, held.size)
            if self.job.is_done(held.estimate, goal):
                return held
            if max(settled, likely) > 0.45 * goal and self._can_climb():
                self._climb()
                aims = np.full(3, np.inf)
                continue
            if settled > goal and error < 1.3 * settled:  # the goal is out of reach, and noise is a small part
                return held
            room = goal - settled if settled < goal else settled / 5
            share = np.clip(0.9 * room / (error - settled), 0.5, 0.9)
            aims = max(share * max(_SAY * [each.estimate().error for each in top]), goal / 10) / _SAY

    def _can_climb(self) -> bool:
        plan = Plan(len(self.equation.start), 2 * len(self._rungs[0].dates))
        return self.steps is None and plan.steps <= MAX_STEPS and 4 * plan.cost < self.job.budget.left

    def _climb(self) -> None:
        knots = knots_of(self.equation.process, float(self.equation.horizon))
        dates = dense_dates(knots, self.steps // 4 if self.steps else _FIRST_DATES, 2**self._climbed)
        rung = Refinement(self.equation, dates, len(dates) - 1, replace(self.job, history=[]), True, self._known)
        self._climbed += 1
        try:
            rung.reach(lambda *_: math.inf)
        except SolverError:
            if self.steps or self._climbed > _RETRIES:
                raise
            self._rungs = []
        else:
            self._rungs = [rung, *self._rungs[:2]]
        self._known = rung.known

    def _extrapolated(self, top: list[Correction]) -> tuple[Held, float, float]:
        """Also gives the error that only a higher rung would remove: as far as it is sure, and as is likely."""
        assert self._known is not None
        # A rule that watches for a jump only on dates overshoots it by the square root of their spacing.
        order = 0.5 if self._known.survey.obstacle_roughness is Roughness.JUMP else 1
        weights = extrapolation.combinations(order)
        value, sampling, _, network, rounding = np.array([each.estimate() for each in top]).T
        # A rule's own value is much nearer the truth than its dual bound, so it is what shows the convergence.
        own = value - [each.duality.shift for each in top]
        means, noises = weights @ own, np.sqrt(weights**2 @ sampling**2) / QUANTILE
        estimate = Estimate(
            value=weights[0] @ value,
            sampling=QUANTILE * noises[0],
            time_step=extrapolation.time_step_error(order, means, noises),
            network=abs(weights[0]) @ network,
            rounding=rounding[0],
        )
        settled = extrapolation.settled_time_step_error(order, means, noises)
        # Noise hides the disagreement long after what was added has shown how large it usually is.
        usual = min(0.6 * abs(means[1]) / top[0].walker.grid.steps ** 0.5, abs(means[2]) + 2 * noises[2])
        likely = extrapolation.settled_time_step_error(order, np.array([0, means[1], usual]), np.zeros(3))
        if value[0] < self.payoff:
            # Exercise at once. More dates could change that only near the boundary, where some paths go on.
            going = np.mean(top[0].probe.points[1][-1] > 0) if top[0].gap else 1
            settled = likely = min(4 * going, 1) * max(abs(own[0] - own[1:]) / [1, 4])
            estimate = top[0].estimate().moved_to(self.payoff)._replace(time_step=settled)
        walkers = [(weight, each.walker) for weight, each in zip(weights[0, :2], top, strict=False)]
        held = Held(Estimate(*map(float, estimate)), top[0].size, top[0].misfit, walkers, self._known.survey)
        return held, min(settled, estimate.time_step), likely
