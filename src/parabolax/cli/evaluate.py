"""`parabolax eval`."""

import csv
import json
import math
import sys
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from parabolax.cli.cache import use_compilation_cache

_WORDS = {True: "true", False: "false"}


def evaluate(
    solution: Path, points: Path, /, *, as_json: Annotated[bool, Parameter(name="--json", negative=())] = False
) -> None:
    """Evaluate a saved solution at the points in a table, and print CSV.

    Parameters
    ----------
    solution
        A file from `parabolax solve --save` or `parabolax price --save`.
    points
        A table with the columns t, x1 … xd; for a trade t, S or S1 … Sd, and v under Heston.
        Other columns pass through.
    as_json
        Print a JSON list, with an object for each row.
    """
    use_compilation_cache()
    from parabolax.files import stored, table
    from parabolax.files.points import read_points

    loaded = stored.load(solution)
    given, names, numbers, coordinates = read_points(points, loaded)
    values = loaded.at(numbers[:, 0], numbers[:, 1:])
    flags = {"inside": values.inside} | ({} if loaded.problem.obstacle is None else {"exercise": values.exercise})
    answers = zip(*(flag.tolist() for flag in flags.values()), strict=True)
    results = zip(given.rows, numbers, values.value.tolist(), values.gradient, answers, strict=True)

    if as_json:
        titles = _distinct(given.header, ["value", "gradient", *flags])
        places = [given.column(name) for name in names]

        def record(row: list[Any], point: Any, value: float, gradient: Any, answers: tuple) -> str:
            for place, number in zip(places, point.tolist(), strict=False):
                row[place] = number
            found = {"value": _finite(value), "gradient": list(map(_finite, gradient.tolist()))}
            return json.dumps(dict(zip([*titles, *found, *flags], [*row, *found.values(), *answers], strict=True)))

        sys.stdout.write("[")
        sys.stdout.writelines(f"{',' if k else ''}\n{record(*result)}" for k, result in enumerate(results))
        sys.stdout.write("\n]\n")
    else:
        added = ["value", *(f"du/d{name}" for name in coordinates), *flags]
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow([*map(table.as_text, _distinct(given.header, added)), *added])
        writer.writerows(
            [
                *map(table.as_text, row),
                *(f"{each:.8g}" for each in (value, *gradient.tolist())),
                *map(_WORDS.get, answers),
            ]
            for row, _, value, gradient, answers in results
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
