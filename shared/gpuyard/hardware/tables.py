"""The catalogue's data files, read on first use."""

import csv
import json
from functools import cache
from pathlib import Path

DATA = Path(__file__).parent / "data"

Row = dict[str, str]


class Table:
    """A CSV file indexed by its first column. Most runs want a few rows of thousands, so rows are parsed on demand."""

    def __init__(self, path: Path) -> None:
        header, *lines = path.read_text(encoding="utf-8").splitlines()
        self.columns = header.split(",")
        self._lines: dict[str, list[str]] = {}
        for line in lines:
            self._lines.setdefault(line.partition(",")[0], []).append(line)

    def names(self) -> list[str]:
        return list(self._lines)

    def rows(self, name: str) -> list[Row]:
        return list(csv.DictReader(self._lines.get(name, ()), self.columns))

    def row(self, name: str) -> Row | None:
        return next(iter(self.rows(name)), None)


@cache
def table(name: str) -> Table:
    return Table(DATA / f"{name}.csv")


@cache
def dates() -> dict[str, str]:
    """Returns the date of each table's data."""
    as_of: dict[str, str] = json.loads((DATA / "dates.json").read_text(encoding="utf-8"))
    return as_of


def price_in(cell: str) -> float | None:
    """Parses a price. A blank cell is an unknown price, never zero."""
    return float(cell) if cell else None
