"""A sample of each column's cells, read in every way that the reader knows. Each person weighs the same."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from chunks.reading import numbers
from chunks.reading.cells import Field, select_values, stands_for_null, tidy
from chunks.reading.styles import numbers_in
from chunks.store.duck import Connection
from policy.types import DATE, DOUBLE, TIMESTAMP, quote_name

_PEOPLE, _CELLS_EACH = 1000, 10
_ONE_PERSON = 1.000001


class Cell(NamedTuple):
    """A text, and its value under each reading that it has."""

    text: str
    is_zero_date: bool
    unit: str | None
    with_point: float | None
    with_comma: float | None
    day_first: datetime | None
    month_first: datetime | None

    @property
    def is_number(self) -> bool:
        return self.unit is not None

    @property
    def is_whole(self) -> bool:
        return self.with_point is not None and self.with_point.is_integer()

    @property
    def is_ambiguous_number(self) -> bool:
        return len({self.with_point, self.with_comma} - {None}) > 1

    @property
    def is_time(self) -> bool:
        return bool(self.day_first or self.month_first)

    @property
    def is_ambiguous_time(self) -> bool:
        return len({self.day_first, self.month_first} - {None}) > 1

    @property
    def divider(self) -> str | None:
        """That of a date such as 31/01/1997."""
        found = re.match(r"\d\d?([-/])\d\d?\1\d{4}", self.text)
        return found[1] if found else None


Test = Callable[[Cell], bool]


@dataclass(frozen=True)
class Votes:
    cells: dict[Cell, float]
    """With the people behind each. A person's one vote is shared out among their cells."""

    def weight(self, test: Test) -> float:
        return sum(weight for cell, weight in self.cells.items() if test(cell))

    def any(self, test: Test) -> bool:
        return any(map(test, self.cells))

    def few(self, test: Test, share: float = 0.01) -> bool:
        """Whether no more than one person, or this share of them, pass the test. False of an empty column."""
        total, passing = sum(self.cells.values()), self.weight(test)
        return passing < total / 2 and passing <= max(_ONE_PERSON, share * total)

    def most(self, test: Test) -> bool:
        return self.few(lambda cell: not test(cell), 0.1)

    def without(self, test: Test) -> "Votes":
        return Votes({cell: weight for cell, weight in self.cells.items() if not test(cell)})

    def ranked(self, kind: Callable[[Cell], str | None]) -> list[str]:
        """The kinds of cell, commonest first."""
        weights: dict[str, float] = defaultdict(float)
        for cell, weight in self.cells.items():
            if (its := kind(cell)) is not None:
                weights[its] += weight
        return sorted(weights, key=lambda its: (-weights[its], its))

    @property
    def mark(self) -> str | None:
        """The decimal mark, going by the cells that allow only one."""
        return self._commoner(".", ",", lambda cell: (cell.with_point, cell.with_comma))

    @property
    def order(self) -> str | None:
        return self._commoner("day", "month", lambda cell: (cell.day_first, cell.month_first))

    def _commoner(
        self, one: str, other: str, readings: Callable[[Cell], tuple[object, object]]
    ) -> str | None:
        sure = {(False, True): one, (True, False): other}
        found = self.ranked(lambda cell: sure.get((readings(cell)[0] is None, readings(cell)[1] is None)))
        return next(iter(found), None)


def take_votes(db: Connection, relation: str, names: Sequence[str], person: str | None) -> dict[str, Votes]:
    """Marks for a missing value, such as N/A, have no vote."""
    db.execute("CREATE OR REPLACE TEMP TABLE _line_votes (place INTEGER, x VARCHAR, weight DOUBLE)")
    for place, name in enumerate(names):
        who = quote_name(person) if person else "row_number() OVER ()"
        cells = f"SELECT {who} AS who, CAST({quote_name(name)} AS VARCHAR) AS x FROM {relation}"
        # The people come first, because lists of cells for all of them could not spill.
        chosen = f"SELECT DISTINCT hash(who) FROM ({cells}) WHERE x <> '' ORDER BY 1 LIMIT {_PEOPLE}"
        sample = (
            f"SELECT min_by(x, hash(x, who), {_CELLS_EACH}) AS xs FROM ({cells}) "
            f"WHERE hash(who) IN ({chosen}) AND x <> '' GROUP BY who"
        )
        db.execute(f"INSERT INTO _line_votes SELECT {place}, unnest(xs), 1 / len(xs) FROM ({sample})")
    cells_by_text = _read(db)
    found: list[dict[Cell, float]] = [defaultdict(float) for _ in names]
    weights = db.execute("SELECT place, x, sum(weight) FROM _line_votes GROUP BY ALL ORDER BY ALL").fetchall()
    for place, text, weight in weights:
        if cell := cells_by_text.get(text):
            found[place][cell] += weight
    db.execute("DROP TABLE _line_votes")
    return {name: Votes(dict(cells)) for name, cells in zip(names, found, strict=True)}


def _read(db: Connection) -> dict[str, Cell]:
    texts = (
        f"FROM (SELECT x AS raw, {tidy('x')} AS x FROM (SELECT DISTINCT x FROM _line_votes)) "
        f"WHERE NOT {stands_for_null(Field(0, '', DOUBLE), 'x')}"
    )
    values = ", ".join(f"TRY_CAST({numbers.plain('x', mark)} AS DOUBLE)" for mark in ".,")
    as_numbers = {
        raw: its
        for raw, *its in db.execute(f"SELECT raw, unit, {values} FROM ({numbers_in(texts)})").fetchall()
    }
    orders = [Field(0, order, TIMESTAMP, style=order) for order in ("day", "month")]
    dated = r"CASE WHEN regexp_matches(x, '\d{4}') AND strlen(x) > 7 THEN x END"
    scan = f"SELECT raw, x AS cell, {dated} AS c0, 0 AS line, false AS blank FROM ({texts})"
    rows = db.execute(
        select_values(scan, orders, ["raw", "cell", stands_for_null(Field(0, "", DATE), "cell")])
    )
    return {
        raw: Cell._make((text, is_zero, *as_numbers.get(raw, [None] * 3), day, month))
        for raw, text, is_zero, day, month, *_ in rows.fetchall()
    }
