"""Parabolax: high-dimensional parabolic PDEs, solved to a tolerance with an error bar."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from parabolax.errors import InputError, OutsideRegionWarning, SolverError, ToleranceWarning

if TYPE_CHECKING:
    from parabolax.equation.problem import Problem
    from parabolax.equation.processes.diffusion import Diffusion
    from parabolax.files.problems import read_problem
    from parabolax.files.stored import load
    from parabolax.methods.backward import Backward
    from parabolax.solution import Solution
    from parabolax.solver import solve

# Importing JAX takes a second, which `parabolax --help` must not pay.
_HOMES = {
    "Backward": "methods.backward",
    "Diffusion": "equation.processes.diffusion",
    "Problem": "equation.problem",
    "Solution": "solution",
    "load": "files.stored",
    "read_problem": "files.problems",
    "solve": "solver",
}

__all__ = [
    "Backward",
    "Diffusion",
    "InputError",
    "OutsideRegionWarning",
    "Problem",
    "Solution",
    "SolverError",
    "ToleranceWarning",
    "load",
    "read_problem",
    "solve",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'parabolax' has no attribute '{name}'")
    return getattr(import_module(f"parabolax.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
