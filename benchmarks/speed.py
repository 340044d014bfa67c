"""Time to accuracy and peak memory, as Markdown tables. Nothing else should be running.

python benchmarks/speed.py [peers] [growth] [features] [peak] [--seeds 2] [--picture FILE]
"""

import sys
import tempfile
from pathlib import Path
from typing import Literal

import contests
import cyclopts
import features
import growth
from timing import HERE, measure


def benchmark(
    *parts: Literal["peers", "growth", "features", "peak"], seeds: int = 2, picture: Path = Path("peers.png")
) -> None:
    """By default all parts, in about half an hour. `peers` needs the extra of that name."""
    with tempfile.TemporaryDirectory() as folder:
        runs = {
            "peers": lambda: contests.benchmark(Path(folder), seeds, picture),
            "growth": lambda: growth.benchmark(Path(folder)),
            "features": lambda: features.benchmark(Path(folder)),
            "peak": lambda: print(*(line for _, line in measure(sys.executable, HERE / "peak.py").lines), sep="\n"),
        }
        for part in parts or runs:
            runs[part]()


if __name__ == "__main__":
    cyclopts.run(benchmark)
