"""What a solve shows: its progress, and its result as text or JSON."""

import json
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from parabolax.solution import Solution

_SHOWN = 6  # components of the gradient


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None] | None]:
    """On standard error, if that is a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    columns = BarColumn(), TimeElapsedColumn(), "{task.description}"
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("checking", total=1)
        # A bar that reaches its total stops the clock.
        yield lambda stage, done: bar.update(task, description=stage, completed=min(done, 0.999))


def as_json(solution: "Solution") -> str:
    names = "value error gradient gradient_error error_parts tolerance converged method steps seconds".split()
    result = {name: getattr(solution, name) for name in names}
    if (exact := solution.problem.exact_value()) is not None:
        result["exact"] = exact
    return json.dumps(result, default=lambda array: array.tolist())


def as_text(solution: "Solution") -> str:
    value, error, gradient = solution.value, solution.error, solution.gradient
    # Two digits of the error, and the value to the same place.
    digits = max(1, 2 + math.floor(math.log10(abs(value))) - math.floor(math.log10(error))) if value and error else 7
    parts = ", ".join(f"{name.replace('_', ' ')} {part:.2g}" for name, part in solution.error_parts.items())
    more = f", … ({len(gradient)} in all; --json has them)" if len(gradient) > _SHOWN else ""
    rows = {
        "value": f"{value:#.{digits}g} ± {error:.2g} (95%)",
        "error": parts,
        "gradient": ", ".join(f"{slope:.4g}" for slope in gradient[:_SHOWN]) + more,
    }
    if (exact := solution.problem.exact_value()) is not None:
        rows["exact"] = f"{exact:#.{digits}g} (off by {abs(value - exact):.2g})"
    rows["method"] = f"{solution.method}, {solution.steps} steps, {solution.seconds:.1f} s"
    return "\n".join(f"{name:<9} {text}" for name, text in rows.items())
