"""`parabolax solve`."""

import os
import sys
import warnings
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from parabolax.cli import report
from parabolax.cli.cache import use_compilation_cache
from parabolax.errors import InputError, ToleranceWarning

_PICTURES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


def solve(
    problem: Path,
    /,
    *,
    method: Literal["backward"] = "backward",
    steps: int | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
    max_seconds: float | None = None,
    save: Path | None = None,
    plot: Path | None = None,
    json: Annotated[bool, Parameter(negative=())] = False,
) -> int:
    """Solve the equation in a TOML file, until error <= max(atol, rtol * |value|).

    Parameters
    ----------
    problem
        The problem file. `parabolax examples` has some.
    method
        The numerical method.
    steps
        Fix the number of time steps. By default the solver chooses.
    rtol
        Relative tolerance. It is 1e-3 if neither tolerance is given.
    atol
        Absolute tolerance. Giving one tolerance sets the other to zero.
    seed
        The same seed gives the same result.
    max_seconds
        Stop refining after this long. The first pass always finishes.
    save
        Write the solution to this .npz file, for `parabolax eval`.
    plot
        Draw the solution in this .png, .svg or .pdf file.
    json
        Print one JSON object.
    """
    from parabolax.files import problem_file

    file = problem_file.read(problem)
    _check_outputs(problem, save, plot)
    use_compilation_cache()
    import parabolax as px
    from parabolax.files.problems import build

    with report.progress_bar() as progress, warnings.catch_warnings(action="ignore", category=ToleranceWarning):
        options = {"rtol": rtol, "atol": atol, "seed": seed, "max_seconds": max_seconds, "progress": progress}
        solution = px.solve(build(file), px.Backward(steps), **options)
    # The result comes first, so that a full disk does not lose it.
    print(report.as_json(solution) if json else report.as_text(solution), flush=True)
    if save:
        solution.save(save)
    if plot:
        from parabolax.studies.plot import plot as draw

        draw(solution, plot)
    if solution.converged:
        return 0
    print(f"parabolax: {solution.shortfall()}", file=sys.stderr)
    return 3


def _check_outputs(problem: Path, save: Path | None, plot: Path | None) -> None:
    """Now, not after the solve."""
    if plot and plot.suffix.lower() not in _PICTURES:
        raise InputError(f"--plot {plot}: the name must end in one of {', '.join(_PICTURES)}")
    taken = {problem.resolve()}
    for option, path in (("--save", save), ("--plot", plot)):
        if path is None:
            continue
        if path.resolve() in taken:
            raise InputError(f"{option} {path} would overwrite another file of this command")
        if path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
            raise InputError(f"{option} {path}: expected a file name in a folder that exists and can be written to")
        taken.add(path.resolve())
