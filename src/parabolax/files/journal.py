"""Results that are kept as they finish, so that an interrupted run goes on where it stopped."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import Generic, TypeVar

from parabolax.core.atomic import appending
from parabolax.core.errors import InputError
from parabolax.core.workers import Lost, Workers, run_tasks

Key = TypeVar("Key")
Result = TypeVar("Result")
Task = TypeVar("Task")


class Journal(ABC, Generic[Key, Result]):
    """An append-only file with a line for each result. A subclass gives the format of a line.

    A kill can tear only the last line. That line is ignored, and is ended before the next is added. Without a path,
    nothing is kept.
    """

    header = ""  # the file's first line, with its newline
    description = "a journal"

    def __init__(self, path: Path | None) -> None:
        self.path = path
        text = path.read_text(encoding="utf-8", errors="replace") if path and path.exists() else ""
        *lines, torn = text.removeprefix(self.header).split("\n")
        try:
            if text and not text.startswith(self.header):
                raise ValueError
            self.results = dict(filter(None, map(self.decode, lines)))
        except ValueError:
            advice = "move it, or choose another folder"
            raise InputError(f"{path} exists and is not {self.description}; {advice}") from None
        self._before_next_line = "\n" if torn else "" if text else self.header

    @abstractmethod
    def encode(self, key: Key, result: Result) -> str:
        """The line, with its newline."""

    @abstractmethod
    def decode(self, line: str) -> tuple[Key, Result] | None:
        """None for a line that an earlier kill tore. A ValueError says that the file is something else."""

    def run_missing(
        self,
        function: Callable[[list[Task]], list[Result]],
        tasks: Mapping[Key, Task],
        workers: Workers,
        report: Callable[[Key, Result | Lost], None],
        batch_size: Callable[[Key], int] = lambda key: 1,
    ) -> None:
        """Call `function` on batches of the tasks that have no result. A batch holds neighbours of one `batch_size`.

        The tasks of a lost batch are tried singly. A lost task is not kept, so the next run tries it again.
        """
        missing, batches, singly = [key for key in tasks if key not in self.results], [], {}
        for size, group in groupby(missing, batch_size):
            keys = list(group)
            batches += [keys[first : first + size] for first in range(0, len(keys), size)]
        with closing(run_tasks(function, [([tasks[key] for key in each],) for each in batches], workers)) as finished:
            for k, results in finished:
                if not isinstance(results, Lost):
                    self._keep(found := dict(zip(batches[k], results, strict=True)))
                    for key, result in found.items():
                        report(key, result)
                elif len(batches[k]) == 1:
                    report(batches[k][0], results)
                else:
                    singly |= {key: tasks[key] for key in batches[k]}
        if singly:
            self.run_missing(function, singly, workers, report)

    def _keep(self, results: dict[Key, Result]) -> None:
        self.results |= results
        if self.path:
            with appending(self.path) as file:
                file.write((self._before_next_line + "".join(map(self.encode, results, results.values()))).encode())
                file.flush()
                os.fsync(file.fileno())
            self._before_next_line = ""
