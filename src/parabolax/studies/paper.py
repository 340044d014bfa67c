"""The examples and results of Huré, Pham and Warin, "Deep backward schemes for high-dimensional nonlinear PDEs"."""

import math
from typing import NamedTuple

from parabolax.equation.problem import Problem
from parabolax.files.problem_file import from_text
from parabolax.files.problems import build

# Section 5.1. The printed driver has exp((T - t) / 2) in the bracket on cos, where only 1/2 fits the solution.
_BOUNDED = """
start = 1.0
drift = "0.2 / d"
diffusion = "1 / sqrt(d)"
driver = "(cos(s) + 0.2 * sin(s)) * a - (sin(s) * cos(s) * a**2)**2 / 2 + (y * sum(z))**2 / (2 * d)"
terminal = "cos(s)"
exact = "a * cos(s)"
[let]
s = "sum(x)"
a = "exp((T - t) / 2)"
"""
# Section 5.2, with k worked out from the solution.
_UNBOUNDED = """
start = 0.5
diffusion = "1 / sqrt(d)"
driver = "k + y * sum(z) / (2 * sqrt(d)) + y**2 / 2"
terminal = "cos(s)"
exact = "u"
[let]
s = "dot(i, x)"
a = "mean(where(x < 0, sin(x), x))"
u = "(T - t) * a + cos(s)"
slope = "(T - t) * mean(where(x < 0, cos(x), 1)) - sum(i) * sin(s)"
laplacian = "-(T - t) * mean(where(x < 0, sin(x), 0)) - dot(i, i) * cos(s)"
k = "a - laplacian / (2 * d) - u * slope / (2 * d) - u**2 / 2"
"""
# Section 5.3, in logarithms and today's money, as in (5.3).
_PUT = """
start = 0.0
drift = 0.03
diffusion = 0.2
terminal = "payoff"
obstacle = "payoff"
[let]
payoff = "exp(-0.05 * t) * max(1 - exp(sum(x)), 0)"
"""
_TEXTS = {"bounded": _BOUNDED, "unbounded": _UNBOUNDED, "put": _PUT}


class Example(NamedTuple):
    family: str
    dimension: int
    horizon: float = 1

    @property
    def label(self) -> str:
        return f"{self.family}-{self.dimension}"

    def problem(self) -> Problem:
        return build(from_text(f"dimension = {self.dimension}\nhorizon = {self.horizon}{_TEXTS[self.family]}"))


class Cell(NamedTuple):
    """A mean and a standard deviation as printed. NaN stands for the paper's "not converged"."""

    method: str
    steps: int
    mean: float
    scatter: float


class Block(NamedTuple):
    """The rows of a table that are about one example."""

    example: Example
    cells: list[Cell]
    reference: float | None = None  # where there is no formula


def _schemes(example: Example, steps: int, *printed: tuple[float, float]) -> list[Block]:
    names = ("dbdp1", "dbdp2", "deep-bsde")
    return [Block(example, [Cell(name, steps, *each) for name, each in zip(names, printed, strict=True)])]


def _puts(dimension: int, reference: float, *printed: tuple[float, float]) -> Block:
    cells = [Cell("rdbdp", 10 * 2**k, *each) for k, each in enumerate(printed)]
    return Block(Example("put", dimension), cells, reference)


_NC = math.nan, math.nan
_LINE, _ROUGH_LINE, _ROUGH_PLANE = Example("bounded", 1, 2), Example("unbounded", 1), Example("unbounded", 2)

TABLES = {
    1: _schemes(_LINE, 240, (1.46332, 0.01434), (1.4387982, 0.01354), _NC),
    2: _schemes(Example("bounded", 5), 120, (0.4637038, 0.004253), (0.46335, 0.00137), (0.46562, 0.0035)),
    3: _schemes(Example("bounded", 10), 120, (-1.3895, 0.00148), (-1.3913, 0.000583), (-1.3880, 0.00155)),
    4: _schemes(Example("bounded", 20), 120, (0.6760, 0.00274), (0.67102, 0.00559), (0.68686, 0.002402)),
    5: _schemes(Example("bounded", 50), 120, (1.5903, 0.006276), (1.58762, 0.00679), (1.583023, 0.0361)),
    6: _schemes(_ROUGH_LINE, 120, (1.3720, 0.00301), (1.37357, 0.0022), (1.37238, 0.00045)),
    7: _schemes(_ROUGH_PLANE, 120, (0.5715359, 0.0038), (0.5707974, 0.00235), (0.57145, 0.0006)),
    8: _schemes(Example("unbounded", 5), 120, (0.8666, 0.013), (0.83646, 0.00453), _NC),
    9: _schemes(Example("unbounded", 8), 120, (1.169441, 0.02537), (1.0758344, 0.00780), _NC),
    10: _schemes(Example("unbounded", 10), 120, (-0.3105, 0.02296), (-0.3961, 0.0139), _NC),
    # The references are American prices of the equivalent put on one asset.
    11: [
        _puts(1, 0.060904, (0.06047, 0.00023), (0.060789, 0.00021), (0.061122, 0.00015), (0.0613818, 0.00019)),
        _puts(5, 0.107377, (0.10537, 0.00014), (0.10657, 0.00011), (0.10725, 0.00012), (0.107650, 0.00016)),
        _puts(10, 0.12996, (0.12637, 0.00014), (0.128292, 0.00011), (0.12937, 0.00014), (0.129923, 0.00016)),
        _puts(20, 0.1510, (0.1443, 0.00014), (0.147781, 0.00012), (0.149560, 0.00012), (0.15050, 0.00010)),
        _puts(
            40,
            0.168031,
            (0.15512, 0.00018),
            (0.16167, 0.00015),
            (0.16487, 0.00011),
            (0.16665, 0.00013),
            (0.16758, 0.00016),
        ),
    ],
}


class Picture(NamedTuple):
    example: Example
    method: str
    steps: int
    times: tuple[float, float]


FIGURES = {
    1: Picture(_LINE, "dbdp1", 240, (1, 0.0091)),
    2: Picture(_LINE, "dbdp2", 240, (1, 0.0091)),
    3: Picture(_ROUGH_LINE, "dbdp1", 120, (0.5, 0.0085)),
    4: Picture(_ROUGH_LINE, "dbdp2", 120, (0.5, 0.0085)),
    5: Picture(_ROUGH_PLANE, "dbdp1", 120, (0.5, 0.0085)),
    6: Picture(_ROUGH_PLANE, "dbdp2", 120, (0.5, 0.0085)),
}
