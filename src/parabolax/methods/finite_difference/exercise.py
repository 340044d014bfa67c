"""The chance of exercise on each date, from Kolmogorov's forward equation: the transpose of the backward steps."""

from dataclasses import replace
from typing import Any

import numpy as np

from parabolax.core.arrays import Times
from parabolax.core.runtime import one_blas_thread, precision
from parabolax.equation.events import Exercise
from parabolax.equation.problem import Problem
from parabolax.methods.finite_difference.averaging import averaged
from parabolax.methods.finite_difference.discretisation import Discretisation
from parabolax.methods.finite_difference.layout import Layout, Resolution
from parabolax.methods.finite_difference.mesh import Field
from parabolax.methods.finite_difference.operator import Fields
from parabolax.methods.finite_difference.stepping import solve_all
from parabolax.methods.request import Request

_RESOLUTIONS = {1: (512, 128), 2: (64, 48), 3: (24, 32)}  # cells and steps, by states: for about two digits


@np.errstate(all="ignore")
def exercise_probabilities(problem: Problem) -> tuple[Times, Times]:
    """The exercise dates, and the chance that a path from the start is first exercised on each."""
    if problem.obstacle is None:
        return np.zeros(0), np.zeros(0)
    with precision(double=True), one_blas_thread():
        request, (cells, steps) = Request.of(problem), _RESOLUTIONS[problem.dimension]
        layout = Layout.of(problem, request.partition, request.tolerance.negligible, rotates=True)
        resolution = layout.enough(Resolution((cells,) * problem.dimension, steps))
        nodes = [axis.nodes(count) for axis, count in zip(layout.axes, resolution.cells, strict=True)]
        level = replace(layout.on(nodes, layout.periods.counts(steps)), keeps_history=True)
        chances = _forward(level)
    dates = problem.event_dates(np.array(list(chances)))
    return dates, np.array([chances[date] for date in dates]).clip(0, 1)


def _forward(level: Discretisation) -> dict[float, float]:
    (solved,), periods, problem = solve_all([level]), level.periods, level.problem
    mass, chances = np.zeros((1, *level.mesh.shape)), {}
    mass[0][level.mesh.start] = 1

    def stop(t: float, share: Any) -> None:
        chances[t] = chances.get(t, 0) + float((mass * share).sum())
        mass[...] *= 1 - share

    if problem.continuous:
        stop(0.0, solved.exercised[-1][-1])
    elif 0 in problem.required_dates:
        stop(0.0, level.exercise(0, solved.u[None])[1])
    for period, count in reversed([*enumerate(level.counts)]):
        elapsed, times = periods.elapsed(period, count), periods.data_times(period, count)
        exercised, generator = solved.exercised[period].astype(float), level.generators(period, times[-1])[0]
        for n in reversed(range(count)):
            generator = level.generators(period, times[n + 1])[0] if level.data.varies else generator
            length: Fields = (elapsed[n + 1] - elapsed[n]) * (1 - exercised[n + 1, None])
            mass[...] = generator.upwinded(mass).solve_transposed(length, mass)
            stop(periods.edges[period] - elapsed[n], np.maximum(exercised[n], exercised[n + 1]))

    def is_exercised(points: list[Any]) -> Field:
        terminal, payoff = level.data.payoffs(problem.horizon, points)
        return 1.0 * (Exercise(problem.lower_bound).premium(payoff, terminal) >= -1e-12 * abs(terminal))

    stop(problem.horizon, averaged(is_exercised, level.mesh.nodes, level.data.frame.rate))
    return chances
