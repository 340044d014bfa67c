"""Market data: a table of assets, and their correlations by label."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from parabolax.book.cells import Cells, Columns
from parabolax.core.errors import InputError
from parabolax.files.correlation import read_correlations
from parabolax.files.numerals import as_number
from parabolax.files.table import key
from parabolax.finance.inputs import MAX_RATE, MAX_VOLATILITY, format_rate
from parabolax.finance.models import BlackScholes

_COLUMNS = Columns(
    needed=("name", "spot", "volatility", "yield"),
    optional=("repo", "currency"),
    numeric=("spot", "volatility", "yield", "repo"),
    aliases={
        "name": ("asset", "underlying", "ticker"),
        "volatility": ("vol",),
        "yield": ("dividend", "dividend yield", "div yield"),
        "repo": ("repo rate",),
        "currency": ("ccy",),
    },
)


class Market:
    """A fault in one asset's data is raised only for the trades on that asset."""

    def __init__(self, assets: Path, correlation: Path | None, ignore: Collection[str] = ()) -> None:
        self._cells, self._rows = Cells(assets, _COLUMNS, ignore), defaultdict(list)
        for row in range(len(self._cells)):
            self._rows[key(self._cells.cell(row, "name"))].append(row)
        self._models: dict[tuple, BlackScholes] = {}
        self._correlations = None if correlation is None else read_correlations(correlation)
        if self._correlations and not self._correlations.labels:
            raise InputError(f"{correlation} has no labels; put the assets' names above its columns")

    def knows(self, name: str) -> bool:
        return key(name) in self._rows

    def spelling(self, name: str) -> str:
        """The market's own, if it has the asset."""
        return self._cells.cell(self._rows[key(name)][0], "name").strip() if self.knows(name) else name

    def currency(self, name: str) -> str:
        return self._cells.currency(self._row(name))

    def model(self, names: list[str], rate: float | str) -> BlackScholes:
        """The same object for all trades on these assets, so that it is checked once."""
        if (wanted := (*names, rate)) not in self._models:
            self._models[wanted] = self._model(names, rate)
        return self._models[wanted]

    def _model(self, names: list[str], rate: float | str) -> BlackScholes:
        spot, volatility, dividend = map(list, zip(*map(self._asset, names), strict=True))
        if len(names) > 1 and self._correlations is None:
            raise InputError("several underlyings need a table of correlations")
        correlation = self._correlations.between(names) if self._correlations and len(names) > 1 else 0.0
        return BlackScholes(
            spot=spot, volatility=volatility, dividend=dividend, rate=rate, correlation=correlation, names=names
        )

    def _row(self, name: str) -> int:
        found, rows = self._cells.table, self._rows.get(key(name), [])
        if len(rows) != 1:
            lines = " and ".join(str(found.lines[row]) for row in rows)
            raise InputError(f"{found.source} has {f'lines {lines}' if rows else 'no row'} for {name!r:.40}")
        return rows[0]

    def _asset(self, name: str) -> tuple[float, float | str, float | str]:
        """The spot, the volatility, and all that holding the asset earns: its yield and its repo rate."""
        cells, row = self._cells, self._row(name)
        try:
            cells.require_whole(row)
            with cells.blaming(row, "spot"):
                BlackScholes(spot=(spot := cells.number(row, "spot")), volatility=0, rate=0)
            with cells.blaming(row, "volatility"):
                volatility = format_rate(cells.rate(row, "volatility", MAX_VOLATILITY), MAX_VOLATILITY)
                BlackScholes(spot=spot, volatility=volatility, rate=0)
            with cells.blaming(row, "yield"):
                text = cells.text(row, "yield")
                if key(cells.table.title("yield")) == "dividend" and "%" not in text and abs(as_number(text)) > 0:
                    raise InputError(
                        f"{text!r:.40} is ambiguous: it may be cash or a yield; "
                        "for a yield, write a percentage or name the column 'yield'"
                    )
            earned = sum(cells.rate(row, each, MAX_RATE) for each in ("yield", "repo") if cells.text(row, each))
        except InputError as error:
            raise InputError(f"{name} has bad data: {error}") from None
        return spot, volatility, format_rate(float(earned), MAX_RATE)
