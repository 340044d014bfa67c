"""Whole processes, timed from outside."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

PARABOLAX = sys.executable, "-m", "parabolax"
EXAMPLES = Path(str(files("parabolax") / "examples"))
HERE = Path(__file__).parent


class Timed(NamedTuple):
    lines: list[tuple[float, str]]  # of output, each with the time at which it came
    seconds: float
    megabytes: float

    def results(self) -> list[tuple[float, dict[str, Any]]]:
        """The JSON objects. The last counts as coming when the process ends."""
        found = [(seconds, json.loads(line)) for seconds, line in self.lines if line.startswith("{")]
        return [*found[:-1], *((self.seconds, result) for _, result in found[-1:])]


def measure(*command: Any, cache: Path | None = None) -> Timed:
    """By default with an empty compilation cache."""
    with tempfile.TemporaryDirectory() as empty:
        start, environment = time.perf_counter(), os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache or empty)}
        with subprocess.Popen([*map(str, command)], stdout=subprocess.PIPE, text=True, env=environment) as process:
            lines = [(time.perf_counter() - start, line.rstrip()) for line in process.stdout]
            usage = os.wait4(process.pid, 0)[2]
        return Timed(lines, time.perf_counter() - start, usage.ru_maxrss / 1024)


def example(name: str, size: int, folder: Path) -> tuple[str, Path]:
    """The command for a bundled example, and a copy of it with this many dimensions or assets."""
    text, path = (EXAMPLES / f"{name}.toml").read_text(encoding="utf-8"), folder / f"{name}-{size}.toml"
    path.write_text(re.sub(r"(dimension|assets) = \d+", rf"\1 = {size}", text), encoding="utf-8")
    return "price" if "[option]" in text else "solve", path


def heading(*titles: str) -> None:
    print()
    row(titles)
    print("|---" * len(titles) + "|")


def row(cells: Sequence[Any]) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
