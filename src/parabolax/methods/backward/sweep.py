"""The backward sweep. One set of compiled kernels serves every date, grid and refinement."""

from collections.abc import Callable

import numpy as np
from jax import Array

from parabolax.equation.grid import Grid
from parabolax.equation.paths import advance, batch_size, draw
from parabolax.equation.problem import Equation
from parabolax.equation.roughness import Roughness
from parabolax.learning.fit import Fit, Region
from parabolax.learning.network import initial
from parabolax.methods.backward.cloud import Cloud, onto_fronts
from parabolax.methods.backward.date import Date
from parabolax.methods.backward.plan import Plan
from parabolax.methods.backward.survey import Survey
from parabolax.runtime import Seed, on_device, parallel


def sweep(
    equation: Equation,
    survey: Survey,
    grid: Grid,
    plan: Plan,
    guide: Fit | None,
    seed: Seed,
    progress: Callable[[float], None],
) -> Fit:
    """`guide` is an earlier fit, which shows where the driver takes the paths."""
    paths, horizon = batch_size(plan.dimension), grid.times[-1]
    centres = _centres(equation, grid, paths, seed)
    frames = on_device(survey.frames(grid.times, centres))
    guide = guide if equation.uses_z else None
    clouds = [Cloud(equation, survey, grid, plan, guide, seed / k).backwards() for k in range(plan.batches)]
    networks = [on_device(initial(frames[-1], survey.whitening, plan.width, survey.breadth, seed.generator()))]
    extents = []
    for i in reversed(range(grid.steps)):
        points: list[Array] = parallel(lambda cloud: next(cloud), clouds)
        extents.append(Region.extent(survey.axes, (np.asarray(points[0]) - centres[i]) / survey.frame.scale))
        if survey.roughness is Roughness.JUMP and grid.times[i] > 0.9 * horizon:
            offsets = 1.5 * (seed / "fronts" / i).generator().normal(size=paths)
            points = [onto_fronts(equation, frames[i], x, offsets) for x in points]
        date = Date(equation, survey, grid, i, plan, seed / "date" / i)
        networks.append(date.fit(networks[-1]._replace(frame=frames[i]), networks[-1], points))
        progress(1 - i / grid.steps)
    return Fit(grid.times, grid.floors, networks[::-1], Region(survey.axes, np.array([*extents[::-1], extents[0]])))


def _centres(equation: Equation, grid: Grid, paths: int, seed: Seed) -> list[np.ndarray]:
    """The path without noise."""
    x, noise = np.tile(equation.start, (paths, 1)), draw(seed, equation.process, paths)
    centres = [x[0].copy()]
    for transition in grid.transitions:
        x = np.asarray(advance(transition, x, noise, np.zeros(paths)))
        centres.append(x[0].copy())
    return centres
