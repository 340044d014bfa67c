"""The methods by name, the choice of the default, and the refusal of a method that lacks a feature."""

from collections.abc import Iterator

from parabolax.core.errors import InputError
from parabolax.core.limits import MAX_MESH_DIMENSION, MAX_REGION_DIMENSION
from parabolax.equation.problem import Problem
from parabolax.methods.backward.method import Backward
from parabolax.methods.base import Method
from parabolax.methods.finite_difference.method import FiniteDifference
from parabolax.methods.flow.method import Flow
from parabolax.methods.published.dbdp import DBDP1, DBDP2
from parabolax.methods.published.deep_bsde import DeepBSDE
from parabolax.methods.published.dgm import DGM
from parabolax.methods.published.reflected import RDBDP, RDBDPBis
from parabolax.methods.published.tdgf import TDGF
from parabolax.methods.request import Request
from parabolax.methods.sobol.method import Sobol

METHODS: dict[str, type[Method]] = {
    each.name: each
    for each in (Backward, FiniteDifference, Sobol, Flow, DBDP1, DBDP2, RDBDP, RDBDPBis, DeepBSDE, TDGF, DGM)
}
_DEFAULTS = FiniteDifference(), Sobol(), Backward()  # in order of preference

_REFUSALS = {
    "obstacle": "cannot treat an obstacle or early exercise",
    "driver_in_z": "cannot treat a driver that uses z",
    "surface": "gives u at the start only, so there is nothing to evaluate, save or plot",
    "tolerance": "has no tolerance unless its result is verified",
    "many_dimensions": f"cannot treat more than {MAX_REGION_DIMENSION} dimensions",
    "over_three_dimensions": f"cannot treat more than {MAX_MESH_DIMENSION} dimensions",
    "nonlinear_driver": "cannot treat a driver that is not linear in y",
    "general_process": "cannot treat a drift or diffusion that has no exact step",
}


def choose(request: Request) -> Method:
    """The method that is used when none is named."""
    for method in defaults(request):
        return method
    raise InputError(f"no method can treat all of: {', '.join(sorted(request.problem.equation.features))}")


def defaults(request: Request) -> Iterator[Method]:
    """That method, and then those that it may hand over to."""
    return (each for each in _DEFAULTS if not _unsupported(each, request.problem) and each.suits(request))


def is_default(method: Method) -> bool:
    """Whether it is among those that `choose` gives, against which the others are verified."""
    return method.name in (each.name for each in _DEFAULTS)


def methods_for(problem: Problem, **wanted: bool) -> list[str]:
    """The methods that can treat a problem. `wanted` names what is asked beyond its features."""
    return [name for name, method in METHODS.items() if not _unsupported(method, problem, **wanted)]


def require_support(method: Method, problem: Problem, **wanted: bool) -> None:
    if lacks := _unsupported(method, problem, **wanted):
        refusal = _REFUSALS.get(lacks[0], f"cannot treat {lacks[0].replace('_', ' ')}")
        others = " or ".join(methods_for(problem, **wanted))
        raise InputError(f"{method.name} {refusal}; {f'use {others}' if others else 'no other method can either'}")


def _unsupported(method: Method | type[Method], problem: Problem, **wanted: bool) -> list[str]:
    needs = [*sorted(problem.equation.features, reverse=True), *(name for name, asked in wanted.items() if asked)]
    return [need for need in needs if not getattr(method.supports, need, False)]
