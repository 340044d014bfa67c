"""`parabolax eval`."""

import csv
import json
import math
import sys
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from parabolax.cli.cache import use_compilation_cache
from parabolax.errors import InputError


def evaluate(
    solution: Path, points: Path, /, *, as_json: Annotated[bool, Parameter(name="--json", negative=())] = False
) -> None:
    """Evaluate a saved solution at the points in a table, and print CSV.

    Parameters
    ----------
    solution
        A file from `parabolax solve --save`.
    points
        A table with the columns t, x1 … xd. Other columns pass through.
    as_json
        Print a JSON list, with an object for each row.
    """
    use_compilation_cache()
    from parabolax.files import stored, table

    loaded = stored.load(solution)
    d = loaded.problem.dimension
    names = ["t", *(f"x{k}" for k in range(1, d + 1))]
    given = table.read(points, names)
    if given.has(f"x{d + 1}"):
        raise InputError(f"{points} has a column x{d + 1}, but the solution has {d} dimension(s)")
    numbers = given.numbers(names)
    values = loaded.evaluate(numbers[:, 0], numbers[:, 1:])
    results = zip(given.rows, numbers, values.value.tolist(), values.gradient, values.inside.tolist(), strict=True)

    if as_json:
        titles = _distinct(given.header, ["value", "gradient", "inside"])
        places = [given.column(name) for name in names]

        def record(row: list[Any], point: Any, value: float, gradient: Any, inside: bool) -> str:
            for place, number in zip(places, point.tolist(), strict=True):
                row[place] = number
            found = {"value": _finite(value), "gradient": list(map(_finite, gradient.tolist())), "inside": inside}
            return json.dumps(dict(zip(titles, row, strict=True)) | found)

        sys.stdout.write("[")
        sys.stdout.writelines(f"{',' if k else ''}\n{record(*result)}" for k, result in enumerate(results))
        sys.stdout.write("\n]\n")
    else:
        added = ["value", *(f"du/d{name}" for name in names[1:]), "inside"]
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow([*map(table.as_text, _distinct(given.header, added)), *added])
        writer.writerows(
            [*map(table.as_text, row), *(f"{each:.8g}" for each in (value, *gradient.tolist())), str(inside).lower()]
            for row, _, value, gradient, inside in results
        )
    if outside := len(values.inside) - int(values.inside.sum()):
        print(
            f"parabolax: {outside} of {len(values.inside)} points lie outside the region that was solved",
            file=sys.stderr,
        )


def _finite(number: float) -> float | None:
    return number if math.isfinite(number) else None


def _distinct(titles: list[str], added: list[str]) -> list[str]:
    """A user's column keeps its data even where its name is taken."""
    taken = list(added)
    for title in titles:
        while title in taken:
            title = f"input_{title}"
        taken.append(title)
    return taken[len(added) :]
