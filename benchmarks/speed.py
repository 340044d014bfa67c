"""Whole-process time and peak memory of the command line, with an empty compilation cache.

python benchmarks/speed.py [--beside "COMMAND"]    # the command, another solver perhaps, is timed in the same way
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from importlib.resources import files
from pathlib import Path

import cyclopts

# Example, dimension, options and exact value. Those without a closed form are by Cole-Hopf or radial reduction.
RUNS = [
    ("bounded", 10, "", None),
    ("bounded", 50, "--atol 2e-4", None),
    ("bounded", 100, "--atol 2e-4", None),
    ("hjb", 100, "--atol 4e-4", 4.590161725),
    ("hjb", 100, "--atol 4e-5", 4.590161725),
    ("hjb", 1000, "--atol 7e-4", 6.906255158),
    ("allen-cahn", 100, "--atol 1.5e-5", 0.052781357),
    ("two-rates", 1, "--atol 2e-3", 2.958454),
]
# Example, assets, options and reference: Choi (2018), Ikonen and Toivanen, and the middle of the interval of Becker,
# Cheridito and Jentzen (2019), which is good to 0.02 at five assets.
TRADES = [
    ("basket-call", 4, "--atol 1e-2", 28.0073695),
    ("heston-put", 1, "", 0.52004),
    ("max-call", 5, "--atol 1.6e-2", 26.156),
    ("max-call", 50, "", None),
    ("max-call", 500, "--rtol 3e-3", None),
]


def measure(command: list[str]) -> tuple[str, float, float]:
    """Its output, seconds and peak megabytes."""
    with tempfile.TemporaryDirectory() as cache:
        start = time.perf_counter()
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
            output = process.stdout.read()
            usage = os.wait4(process.pid, 0)[2]
        return output, time.perf_counter() - start, usage.ru_maxrss / 1024


def benchmark(*, beside: str | None = None) -> None:
    """Print a Markdown table, with a row for each run."""
    parabolax = [sys.executable, "-m", "parabolax"]
    print("| example | d | options | value | true error | reported | seconds | peak MB |\n" + "|---" * 8 + "|")
    for command, runs in ("solve", RUNS), ("price", TRADES):
        for name, dimension, options, exact in runs:
            text = files("parabolax").joinpath(f"examples/{name}.toml").read_text(encoding="utf-8")
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder) / "input.toml"
                path.write_text(re.sub(r"(dimension|assets) = \d+", rf"\1 = {dimension}", text), encoding="utf-8")
                output, seconds, megabytes = measure([*parabolax, command, str(path), "--json", *options.split()])
            result = json.loads(output)
            miss = "" if (known := result.get("exact", exact)) is None else f"{abs(result['value'] - known):.1e}"
            cells = name, dimension, options, f"{result['value']:.7g}", miss, f"{result['error']:.1e}"
            print("|", " | ".join(map(str, cells)), f"| {seconds:.1f} | {megabytes:.0f} |", flush=True)
    print(f"\n--help: {measure([*parabolax, '--help'])[1]:.2f} s")
    for script in "peers/quantlib_max_call.py", "peers/sobol_basket.py", "dbdp1.py":
        output, seconds, megabytes = measure([sys.executable, str(Path(__file__).parent / script)])
        print(f"{script}: {seconds:.1f} s, {megabytes:.0f} MB, {output.strip()}", flush=True)
    if beside:
        output, seconds, megabytes = measure(shlex.split(beside))
        print(f"{beside}: {seconds:.1f} s, {megabytes:.0f} MB\n{output}")


if __name__ == "__main__":
    cyclopts.run(benchmark)
