"""Parabolax: high-dimensional parabolic PDEs, solved to a tolerance with an error bar."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from parabolax.errors import InputError, OutsideRegionWarning, SolverError, ToleranceWarning

if TYPE_CHECKING:
    from parabolax.book.pricing import price_book
    from parabolax.equation.problem import Problem
    from parabolax.equation.processes.diffusion import Diffusion
    from parabolax.files.problems import read_problem
    from parabolax.files.stored import load
    from parabolax.files.trade_file import read_trade
    from parabolax.finance.models import BlackScholes, Heston, LiftedHeston
    from parabolax.finance.option import Option
    from parabolax.finance.pricing import price
    from parabolax.finance.quote import Quote
    from parabolax.learning.gated import Gated
    from parabolax.learning.perceptron import Perceptron
    from parabolax.learning.training import Schedule
    from parabolax.methods.backward import Backward
    from parabolax.methods.flow import Flow
    from parabolax.methods.method import Supports
    from parabolax.methods.published.dbdp import DBDP1, DBDP2
    from parabolax.methods.published.deep_bsde import DeepBSDE
    from parabolax.methods.published.dgm import DGM
    from parabolax.methods.published.reflected import RDBDP, RDBDPBis
    from parabolax.methods.published.scheme import Scheme
    from parabolax.methods.published.tdgf import TDGF
    from parabolax.solution import Solution
    from parabolax.solving.entry import solve
    from parabolax.studies.comparison import compare

# Importing JAX takes a second, which `parabolax --help` must not pay.
_HOMES = {
    "Backward": "methods.backward",
    "BlackScholes": "finance.models",
    "DBDP1": "methods.published.dbdp",
    "DBDP2": "methods.published.dbdp",
    "DGM": "methods.published.dgm",
    "DeepBSDE": "methods.published.deep_bsde",
    "Diffusion": "equation.processes.diffusion",
    "Flow": "methods.flow",
    "Gated": "learning.gated",
    "Heston": "finance.models",
    "LiftedHeston": "finance.models",
    "Option": "finance.option",
    "Perceptron": "learning.perceptron",
    "Problem": "equation.problem",
    "Quote": "finance.quote",
    "RDBDP": "methods.published.reflected",
    "RDBDPBis": "methods.published.reflected",
    "Schedule": "learning.training",
    "Scheme": "methods.published.scheme",
    "Solution": "solution",
    "Supports": "methods.method",
    "TDGF": "methods.published.tdgf",
    "compare": "studies.comparison",
    "load": "files.stored",
    "price_book": "book.pricing",
    "price": "finance.pricing",
    "read_problem": "files.problems",
    "read_trade": "files.trade_file",
    "solve": "solving.entry",
}

__all__ = [
    "DBDP1",
    "DBDP2",
    "DGM",
    "RDBDP",
    "TDGF",
    "Backward",
    "BlackScholes",
    "DeepBSDE",
    "Diffusion",
    "Flow",
    "Gated",
    "Heston",
    "InputError",
    "LiftedHeston",
    "Option",
    "OutsideRegionWarning",
    "Perceptron",
    "Problem",
    "Quote",
    "RDBDPBis",
    "Schedule",
    "Scheme",
    "Solution",
    "SolverError",
    "Supports",
    "ToleranceWarning",
    "compare",
    "load",
    "price",
    "price_book",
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
