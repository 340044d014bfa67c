"""A table of points at which to evaluate a solution or a quote."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from parabolax.errors import InputError
from parabolax.files import table
from parabolax.finance.models import LiftedHeston
from parabolax.finance.quote import Quote
from parabolax.solution import Solution


class Points(NamedTuple):
    table: table.Table
    names: list[str]  # of the columns that were read
    numbers: np.ndarray  # the time, then the state
    coordinates: list[str]


def read_points(path: Path, result: Solution | Quote) -> Points:
    d = result.problem.dimension
    if isinstance(result, Quote):
        coordinates, extra = result.trade.model.columns, f"S{result.trade.assets + 1}"
    else:
        coordinates, extra = [f"x{k + 1}" for k in range(d)], f"x{d + 1}"
    lifted = isinstance(result, Quote) and isinstance(result.trade.model, LiftedHeston)
    names = ["t", *coordinates[: 1 if lifted else d]]
    try:
        given = table.read(path, names)
    except InputError as error:
        if names[1] != "S":
            raise
        try:
            given = table.read(path, names := ["t", "S1", *names[2:]])
        except InputError:
            raise error from None
    if given.has(extra):
        raise InputError(f"{path} has a column {extra}, but the solution has {d} dimension(s)")
    if lifted and given.has("v"):
        raise InputError(f"{path} has a column v, but lifted Heston's state is its factors, U1 to {coordinates[-1]}")
    if lifted and any(map(given.has, coordinates[1:])):  # factors that are not given are 0, as at the start
        given = table.read(path, names := names + coordinates[1:])
    return Points(given, names, np.pad(given.numbers(names), ((0, 0), (0, d + 1 - len(names)))), coordinates)
