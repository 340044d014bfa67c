"""Each feature on a small and a large input: through the command line, cold and with a warm cache, and from Python."""

import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from timing import PARABOLAX, example, heading, measure, row

# The example, its dimension or assets, and the options.
_SOLVES = [
    ("bounded", 10, {}),
    ("bounded", 100, {"atol": 2e-4}),
    ("two-rates", 1, {"method": "backward", "atol": 2e-3}),
    ("basket-call", 4, {}),
    ("basket-call", 500, {}),
    ("max-call", 5, {}),
    ("max-call", 50, {}),
    ("heston-put", 1, {"method": "backward"}),
    ("heston-put", 1, {"method": "flow", "atol": 2e-3}),
    ("bounded", 10, {"method": "dbdp1", "steps": 20}),
]


def benchmark(folder: Path) -> None:
    heading("example", "d", "options", "value", "error", "cold", "warm", "peak MB", "first", "compiling", "repeat")
    for name, size, options in _SOLVES:
        flags, (command, path) = [f"--{key} {value}" for key, value in options.items()], example(name, size, folder)
        result, *cells = _cold_and_warm(command, path, "--json", *" ".join(flags).split())
        python = measure(sys.executable, __file__, command, path, json.dumps(options)).results()[0][1]
        figures = f"{result['value']:.7g}", f"{result['error']:.1e}" if result["error"] else ""
        row(
            [
                name,
                size,
                " ".join(f"`{flag}`" for flag in flags),
                *figures,
                *cells,
                *(f"{each:.1f}" for each in python.values()),
            ]
        )

    heading("command", "cold", "warm", "peak MB")
    problem, saved = example("bounded", 10, folder), folder / "saved.npz"
    commands = {
        "`--help`": ["--help"],
        "`solve --save --plot`, d = 10": [*problem, "--save", saved, "--plot", folder / "u.png"],
    }
    for count in 10, 1_000_000:
        points, header = folder / f"{count}.csv", ",".join(["t", *(f"x{k + 1}" for k in range(10))])
        np.savetxt(
            points, np.random.default_rng(0).uniform(0.5, 1, (count, 11)), "%.6f", ",", header=header, comments=""
        )
        commands[f"`eval`, {count:,} points of it"] = ["eval", saved, points]
    for title, arguments in commands.items():
        row([title, *_cold_and_warm(*arguments)[1:]])


def _cold_and_warm(*arguments: Any) -> tuple[Any, ...]:
    with tempfile.TemporaryDirectory() as cache:
        cold, warm = (measure(*PARABOLAX, *arguments, cache=Path(cache)) for _ in range(2))
    result = dict(cold.results()).get(cold.seconds)
    return result, f"{cold.seconds:.1f}", f"{warm.seconds:.1f}", f"{cold.megabytes:.0f}"


def _from_python(command: str, path: str, options: dict[str, Any]) -> dict[str, float]:
    """Seconds in one process, after the imports. The repeat reads the file again."""
    import parabolax as px
    from parabolax.core.jit import compiling
    from parabolax.methods.catalogue import METHODS

    method = METHODS[options.pop("method")](options.pop("steps", None)) if "method" in options else None
    solve, read = (px.solve, lambda path: [px.read_problem(path)]) if command == "solve" else (px.price, px.read_trade)

    def seconds() -> float:
        start = time.perf_counter()
        solve(*read(path), method, **options)
        return time.perf_counter() - start

    return {"first": seconds(), "compiling": compiling.seconds, "repeat": seconds()}


if __name__ == "__main__":
    print(json.dumps(_from_python(*sys.argv[1:3], json.loads(sys.argv[3]))))
