"""Parabolax: high-dimensional parabolic PDEs, solved to a tolerance with an error bar."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from parabolax.errors import InputError, OutsideRegionWarning, SolverError, ToleranceWarning

if TYPE_CHECKING:
    from parabolax.equation.problem import Problem
    from parabolax.equation.processes.diffusion import Diffusion
    from parabolax.files.problems import read_problem
    from parabolax.files.stored import load
    from parabolax.files.trade_file import read_trade
    from parabolax.finance.models import BlackScholes, Heston, LiftedHeston
    from parabolax.finance.option import Option
    from parabolax.finance.pricing import price
    from parabolax.finance.quote import Quote
    from parabolax.methods.backward import Backward
    from parabolax.solution import Solution
    from parabolax.solver import solve

# Importing JAX takes a second, which `parabolax --help` must not pay.
_HOMES = {
    "Backward": "methods.backward",
    "BlackScholes": "finance.models",
    "Diffusion": "equation.processes.diffusion",
    "Heston": "finance.models",
    "LiftedHeston": "finance.models",
    "Option": "finance.option",
    "Problem": "equation.problem",
    "Quote": "finance.quote",
    "Solution": "solution",
    "load": "files.stored",
    "price": "finance.pricing",
    "read_problem": "files.problems",
    "read_trade": "files.trade_file",
    "solve": "solver",
}

__all__ = [
    "Backward",
    "BlackScholes",
    "Diffusion",
    "Heston",
    "InputError",
    "LiftedHeston",
    "Option",
    "OutsideRegionWarning",
    "Problem",
    "Quote",
    "Solution",
    "SolverError",
    "ToleranceWarning",
    "load",
    "price",
    "read_problem",
    "read_trade",
    "solve",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'parabolax' has no attribute '{name}'")
    return getattr(import_module(f"parabolax.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
