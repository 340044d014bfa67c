"""What a solve shows: its progress, and its result as text or JSON."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from parabolax.core.json import to_json

if TYPE_CHECKING:
    from parabolax.finance.quote import Quote
    from parabolax.solution.solution import Solution
    from parabolax.studies.comparison import Run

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


def as_json(result: "Solution | Quote") -> str:
    from parabolax.finance.quote import GREEKS, Quote

    derivatives = GREEKS if isinstance(result, Quote) else ("gradient", "gradient_error")
    names = ["value", "error", *derivatives, "error_parts", "tolerance", "converged", "method", "steps", "seconds"]
    found = {name: getattr(result, name) for name in names}
    if result.problem.obstacle is not None:
        dates, probabilities = result.exercise_probabilities()
        found |= {
            "lower": result.lower,
            "upper": result.upper,
            "exercise_dates": dates,
            "exercise_probabilities": probabilities,
        }
    if (exact := result.problem.exact_value()) is not None:
        found["exact"] = exact
    return to_json(found)


def as_text(result: "Solution | Quote") -> str:
    from parabolax.finance.quote import Quote

    value, error = result.value, result.error
    # Two digits of the error, and the value to the same place.
    digits = max(1, 2 + math.floor(math.log10(abs(value))) - math.floor(math.log10(error))) if value and error else 7
    rows = {
        "value": f"{value:#.{digits}g}" + ("" if error is None else f" ± {error:.2g} (95%)"),
        "error": ", ".join(f"{name.replace('_', ' ')} {part:.2g}" for name, part in result.error_parts.items() if part)
        or ("unknown; --verify measures it" if error is None else "none"),
    }
    for name in ("delta", "gamma", "vega") if isinstance(result, Quote) else ("gradient",):
        if (numbers := getattr(result, name)) is not None:
            errors = getattr(result, f"{name}_error") if isinstance(result, Quote) else None
            rows[name] = _format_vector(numbers, "" if errors is None else f" (± {errors.max():.2g})")
    if result.problem.obstacle is not None:
        dates, probabilities = result.exercise_probabilities()
        early = probabilities[dates < result.problem.horizon].sum()
        if error is not None:
            rows["bounds"] = f"{result.lower:#.{digits}g} to {result.upper:#.{digits}g}"
        rows["exercise"] = f"{early:.1%} of paths early, {probabilities.sum() - early:.1%} at the end"
    if (exact := result.problem.exact_value()) is not None:
        rows["exact"] = f"{exact:#.{digits}g} (off by {abs(value - exact):.2g})"
    rows["method"] = f"{result.method}, {result.steps} step{'s' * (result.steps != 1)}, {result.seconds:.1f} s"
    return "\n".join(f"{name:<9} {text}" for name, text in rows.items())


def run_done(run: "Run") -> None:
    outcome = run.message if run.value is None else f"{run.value:.7g} in {run.seconds:.1f} s"
    print(f"{run.method}, seed {run.seed}: {outcome}", file=sys.stderr)


def _format_vector(numbers: Any, note: str = "") -> str:
    more = f", … ({len(numbers)} in all; --json has them)" if len(numbers) > _SHOWN else ""
    return ", ".join(f"{number:.4g}" for number in numbers[:_SHOWN]) + more + note
