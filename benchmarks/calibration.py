"""How often the error bar covers a known answer: python benchmarks/calibration.py [--count 70] [--rtol 1e-3]."""

import warnings

import cyclopts
import jax
import numpy as np
from known_answers import draw

import parabolax as px


def calibrate(*, count: int = 70, first: int = 0, stride: int = 1, rtol: float = 1e-3, max_seconds: float = 60) -> None:
    """Solve `count` drawn problems, and print a row for each and a summary."""
    warnings.simplefilter("ignore", px.ToleranceWarning)
    print(f"{'':4}{'family':18}{'d':>4}{'steps':>6}{'seconds':>8}{'error/value':>12}{'miss/error':>11}{'gradient':>9}")
    rows = []
    for number in range(first, first + count * stride, stride):
        name, (problem, value, gradient) = draw(number)
        solution = px.solve(problem, rtol=rtol, seed=number, max_seconds=max_seconds)
        miss = (solution.value - value) / solution.error
        off = np.linalg.norm(solution.gradient - gradient) / np.linalg.norm(gradient)
        rows.append((miss, off, solution.seconds, solution.converged))
        print(
            f"{number:<4}{name:18}{problem.dimension:4}{solution.steps:6}{solution.seconds:8.1f}"
            f"{solution.error / abs(value):12.1e}{miss:11.2f}{off:9.2%}",
            flush=True,
        )
        jax.clear_caches()
    misses, offs, seconds, converged = np.array(rows).T
    print(f"covered {np.sum(abs(misses) <= 1)} of {count}; worst miss {abs(misses).max():.2f} errors")
    print(
        f"root-mean-square miss {np.sqrt(np.mean(misses**2)):.2f} errors; {converged.sum():.0f} reached the tolerance"
    )
    print(f"gradient: median {np.median(offs):.2%}, worst {offs.max():.2%}, {np.sum(offs <= 0.01)} within 1%")
    print(f"seconds: median {np.median(seconds):.1f}, most {seconds.max():.1f}")


if __name__ == "__main__":
    cyclopts.run(calibrate)
