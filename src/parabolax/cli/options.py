"""What `solve` and `price` share: their options, and what they do with a result."""

import os
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from parabolax.cli import report
from parabolax.core.errors import InputError, ToleranceWarning

if TYPE_CHECKING:
    from parabolax.equation.problem import Problem
    from parabolax.finance.quote import Quote
    from parabolax.solution.solution import Solution

MethodName = Literal[
    "backward", "finite-difference", "sobol", "flow", "dbdp1", "dbdp2", "rdbdp", "rdbdp-bis", "deep-bsde", "tdgf", "dgm"
]
_PICTURES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Options:
    """How to solve, and what to keep.

    Parameters
    ----------
    method
        The numerical method. By default the solver chooses among finite-difference, sobol and backward.
    steps
        Fix the number of time steps. By default the solver chooses.
    region
        For flow, tdgf and dgm: how many standard deviations of the state at the horizon to cover. By default 3.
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
    verify
        Measure a published scheme's error, against a corrected value that meets the tolerance.
    json
        Print one JSON object.
    """

    method: MethodName | None = None
    steps: int | None = None
    region: float | None = None
    rtol: float | None = None
    atol: float | None = None
    seed: int = 0
    max_seconds: float | None = None
    save: Path | None = None
    plot: Path | None = None
    verify: Annotated[bool, Parameter(negative=())] = False
    json: Annotated[bool, Parameter(negative=())] = False

    def check_outputs(self, source: Path) -> None:
        """Now, not after the solve."""
        if self.plot and self.plot.suffix.lower() not in _PICTURES:
            raise InputError(f"--plot {self.plot}: the name must end in one of {', '.join(_PICTURES)}")
        taken = {source.resolve()}
        for option, path in ("--save", self.save), ("--plot", self.plot):
            if path is None:
                continue
            if path.resolve() in taken:
                raise InputError(f"{option} {path} would overwrite another file of this command")
            writable = path.parent.is_dir() and os.access(path.parent, os.W_OK)
            if not writable or (path.exists() and not path.is_file()):
                raise InputError(f"{option} {path}: expected a file name in a folder that exists and can be written to")
            taken.add(path.resolve())

    def run(self, problem: "Problem", compute: Callable[..., "Solution | Quote"]) -> int:
        """Call `compute(method, **options)`, show and keep its result, and give the exit status."""
        from parabolax.methods.catalogue import METHODS, require_support

        kind, region = METHODS[self.method or "backward"], {} if self.region is None else {"region": self.region}
        if region and not kind.has_region:
            raise InputError("--region is for flow, tdgf and dgm; for other methods, widen the spread")
        method = kind(self.steps, **region) if self.method or self.steps is not None else None
        if method:
            require_support(method, problem, surface=bool(self.save or self.plot))
        options = {"rtol": self.rtol, "atol": self.atol, "seed": self.seed, "max_seconds": self.max_seconds}
        with report.progress_bar() as progress, warnings.catch_warnings(action="ignore", category=ToleranceWarning):
            result = compute(method, **options, verify=self.verify, progress=progress)
        # The result comes first, so that a full disk does not lose it.
        print(report.as_json(result) if self.json else report.as_text(result), flush=True)
        if self.save:
            result.save(self.save)
        if self.plot:
            from parabolax.plots.solution import plot

            plot(result, self.plot)
        if result.converged:
            return 0
        print(f"parabolax: {result.shortfall()}", file=sys.stderr)
        return 3


DEFAULTS = Options()
