"""Reading a stored solution or quote. Only this needs to know every kind of value function."""

import json
import zipfile
import zlib
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from parabolax.core.arrays import finite_or_zero
from parabolax.core.errors import InputError
from parabolax.core.runtime import precision
from parabolax.equation.problem import Problem
from parabolax.files import problem_file, trade_file
from parabolax.files.problems import build
from parabolax.finance.option import Option
from parabolax.finance.quote import GREEKS, Quote
from parabolax.finance.trade import Trade
from parabolax.learning.fit import Fit
from parabolax.methods.backward.network import Network
from parabolax.methods.finite_difference.exercise import exercise_probabilities
from parabolax.methods.finite_difference.interpolant import Interpolant
from parabolax.methods.flow.basis import RadialNetwork
from parabolax.methods.published.normalised import Normalised
from parabolax.solution.archive import ARRAY_FIELDS, FORMAT, HEADER_FIELDS, VERSION, fingerprint
from parabolax.solution.solution import Solution
from parabolax.solution.surface import Surface
from parabolax.solution.value_function import ValueFunction

_NETWORKS = {"units.metric": RadialNetwork, "heads": Network, "weights.0": Normalised}  # the first key found decides
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError, OSError, RuntimeError)
_DAMAGE += AttributeError, ArithmeticError


def load(path: str | Path, problem: Problem | Option | None = None) -> Any:
    """Read a saved Solution or Quote.

    Python functions are not stored, so a problem or an option made of them must be given again.
    """
    with Path(path).open("rb") as file:
        try:
            if not zipfile.is_zipfile(file):
                raise ValueError("it is not a whole .npz archive")
            file.seek(0)
            with np.load(file, allow_pickle=False) as archive:
                header = _header(archive, path)
                if not isinstance(problem, (Option if "trade" in header else Problem) | None):
                    raise InputError(
                        f"{path} holds a {'quote' if 'trade' in header else 'solution'}, not one of {problem!r:.40}"
                    )
                read: Any = _quote if "trade" in header else _solution
                return read(header, dict(archive), problem, path)
        except InputError:
            raise
        except _DAMAGE as error:
            raise InputError(f"{path} is damaged, or is not a Parabolax solution: {error}") from None


def _header(archive: Any, path: str | Path) -> dict[str, Any]:
    header = json.loads(str(archive["header"]))
    if header["format"] != FORMAT:
        raise ValueError(f"its format is {header['format']!r:.40}")
    if header["version"] > VERSION:
        raise InputError(
            f"{path} has format version {header['version']}, newer than this release's {VERSION}; upgrade Parabolax"
        )
    return header


def _quote(header: dict[str, Any], arrays: dict[str, Any], option: Option | None, path: str | Path) -> Quote:
    tables = header["trade"]
    if "payoff" not in tables["option"]:
        if option is None:
            raise InputError(
                f"{path} prices a payoff that is a Python function, which is not stored; "
                "open it with parabolax.load(path, option)"
            )
        tables["option"]["payoff"] = option.payoff
    stored, model = trade_file.from_tables(tables)
    trade = Trade(option or stored, model, header["spread"])
    solution = _solution(header, arrays, trade.problem, path)
    greeks: dict[str, Any] = {name: arrays.get(name) for name in GREEKS}
    return Quote(**solution.result_fields(), **greeks, trade=trade, solution=solution)


def _solution(header: dict[str, Any], arrays: dict[str, Any], problem: Problem | None, path: str | Path) -> Solution:
    if problem is None:
        if header["problem"] is None:
            raise InputError(
                f"{path} solves a problem made of Python functions, which are not stored; "
                "open it with parabolax.load(path, problem)"
            )
        problem = build(problem_file.from_text(header["problem"], limited=False))
    times = arrays["times"]
    function = _value_function(arrays, problem.equation.double) if len(times) > 1 else None
    corrections = float(header["offset"]), arrays["tilt"], float(header.get("slack", 0))
    surface = Surface(problem.equation, function, problem.continuous, *corrections)

    stored = arrays["fingerprint"]
    same = np.array_equal(problem.start, arrays["start"]) and problem.horizon == times[-1]
    same &= _has_dates(problem, surface)
    margin = 1e-4 * abs(finite_or_zero(stored)).max(0)
    if not (same and np.allclose(fingerprint(problem, arrays["probes"], surface.double), stored, 1e-4, margin, True)):
        raise InputError(f"{path} solves another problem: its start, horizon, dates or functions differ")
    if not np.isfinite(surface.evaluate(times[[0, -2 % len(times)]], np.tile(problem.start, (2, 1))).value[0]):
        raise ValueError("its networks give no value at the start")
    fields: dict[str, Any] = {name: header[name] for name in HEADER_FIELDS}
    fields |= {name: arrays.get(name) for name in ARRAY_FIELDS}
    if isinstance(function, Interpolant):
        fields["find_exercise_probabilities"] = partial(exercise_probabilities, problem)
    return Solution(**fields, problem=problem, fit_surface=surface)


def _value_function(arrays: dict[str, Any], double: bool) -> ValueFunction:
    if "mesh.values" in arrays:
        return Interpolant.from_arrays(arrays)
    for key, kind in _NETWORKS.items():
        if key in arrays:
            with precision(double or arrays[key].dtype == np.float64):
                return Fit.from_arrays(kind, arrays)
    raise ValueError("it has no networks")


def _has_dates(problem: Problem, surface: Surface) -> bool:
    dates = surface.event_dates
    if problem.dates is None:
        return len(dates) == len(surface.times) * problem.continuous
    return np.array_equal(dates, problem.dates)
