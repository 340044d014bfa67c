"""Market data: a table of assets, and their correlations by label."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from parabolax.book.cells import Cells
from parabolax.errors import InputError
from parabolax.files.correlation import read_correlations
from parabolax.files.table import key
from parabolax.finance.models import BlackScholes

_NUMBERS = "spot", "volatility", "yield"
_ALIASES = dict.fromkeys(["asset", "underlying", "ticker"], "name") | {"vol": "volatility"}
_ALIASES |= dict.fromkeys(["dividend", "dividend yield", "div yield"], "yield")


class Market:
    """A fault in one asset's data is raised only for the trades on that asset."""

    def __init__(self, assets: Path, correlation: Path | None) -> None:
        self._cells, self._rows = Cells(assets, ["name", *_NUMBERS], _NUMBERS, _ALIASES), defaultdict(list)
        for row in range(len(self._cells)):
            self._rows[key(self._cells.text(row, "name"))].append(row)
        self._correlations = None if correlation is None else read_correlations(correlation)
        if self._correlations and not self._correlations.labels:
            raise InputError(f"{correlation} has no labels; put the assets' names above its columns")

    def knows(self, name: str) -> bool:
        return key(name) in self._rows

    def spelling(self, name: str) -> str:
        """The market's own, if it has the asset."""
        return self._cells.text(self._rows[key(name)][0], "name") if self.knows(name) else name

    def model(self, names: list[str], rate: float) -> BlackScholes:
        spot, volatility, dividend = np.transpose([self._asset(name) for name in names])
        if len(names) > 1 and self._correlations is None:
            raise InputError("several underlyings need a table of correlations")
        correlation = self._correlations.between(names) if self._correlations and len(names) > 1 else 0.0
        return BlackScholes(
            spot=spot, volatility=volatility, dividend=dividend, rate=rate, correlation=correlation, names=names
        )

    def _asset(self, name: str) -> list[float]:
        cells, rows = self._cells, self._rows.get(key(name), [])
        if len(rows) != 1:
            lines = " and ".join(str(cells.table.lines[row]) for row in rows)
            raise InputError(f"{cells.table.path} has {f'lines {lines}' if rows else 'no row'} for {name!r:.40}")
        try:
            cells.require_whole(row := rows[0])
            found = [cells.number(row, "spot"), cells.number(row, "volatility"), cells.number(row, "yield", 0.0)]
            with cells.blaming(row, "yield", _NUMBERS):
                BlackScholes(spot=found[0], volatility=found[1], dividend=found[2], rate=0)
        except InputError as error:
            raise InputError(f"{name} has bad data: {error}") from None
        return found
