"""The runs of a study, in a CSV file from which it resumes."""

import csv
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pydantic import TypeAdapter

from parabolax.core.workers import Lost, Workers
from parabolax.files.journal import Journal
from parabolax.files.table import as_text, to_csv
from parabolax.studies.comparison import Run, RunRequest, as_run, attempt

_READ = TypeAdapter(Run).validate_python


class _Key(NamedTuple):
    label: str  # of the problem and the tolerance
    method: str
    steps: int | None
    seed: int


class RunJournal(Journal[_Key, Run]):
    header = to_csv([["problem", *Run._fields]])
    description = "a table of runs"

    def encode(self, key: _Key, result: Run) -> str:
        return to_csv([[key.label, *(f"{cell:.8g}" if isinstance(cell, float) else cell for cell in result)]])

    def decode(self, line: str) -> tuple[_Key, Run] | None:
        row = next(csv.reader([line]))
        if len(row) != 1 + len(Run._fields):
            return None
        label, *cells, message = row
        run = _READ([*(cell or None for cell in cells), message])
        return _Key(label, run.method, run.steps, run.seed), run

    def runs(
        self, wanted: Sequence[tuple[str, RunRequest]], workers: Workers, report: Callable[[Run], None]
    ) -> list[Run]:
        """For requests with their labels. Those that are not here yet are run, and reported as they finish."""
        keys = [_Key(as_text(label), each.method.name, each.method.steps, each.seed) for label, each in wanted]
        requests, runs = {key: each for key, (_, each) in zip(keys, wanted, strict=True)}, dict(self.results)

        def add(key: _Key, result: Run | Lost) -> None:
            runs[key] = as_run(requests[key], result)
            report(runs[key])

        self.run_missing(_attempt_each, requests, workers, add)
        return [runs[key] for key in keys]


def _attempt_each(requests: list[RunRequest]) -> list[Run]:
    return [*map(attempt, requests)]
