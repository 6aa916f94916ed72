"""What a column's own cells show: its decimal mark and unit, the order of its dates, a public one's type."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

from chunks.reading import numbers, times, units
from chunks.reading.cells import Field, stands_for_null, tidy
from chunks.store.duck import Connection
from policy.types import BOOLEAN, DATE, DOUBLE, INTEGER, TEXT, TIMESTAMP, SqlType

_INFERRED = (
    (INTEGER, r"0|-?[1-9]\d{0,17}"),
    (DOUBLE, r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]\d\d?)?"),
    (BOOLEAN, "(?i)true|false"),
    (DATE, r"[1-9]\d{3}-\d\d-\d\d"),
    (TIMESTAMP, r"[1-9]\d{3}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d(:?\d\d)?)?)?"),
)


@dataclass
class Survey:
    styles: Counter[str] = field(default_factory=Counter)
    """The cells that can be read in one style only."""
    ambiguous: int = 0
    example: str = ""
    """One of the cells that can be read in two ways."""
    units: Counter[str] = field(default_factory=Counter)
    """The numbers by what stands beside them, which may be nothing."""

    @property
    def style(self) -> str | None:
        return max(self.styles, key=lambda style: (self.styles[style], style in (".", "day")), default=None)

    @property
    def currencies(self) -> list[str]:
        return [unit for unit, _ in self.units.most_common() if units.is_currency(unit)]

    @property
    def unit(self) -> str:
        return next(iter(self.currencies), None) or max(
            sorted(self.units), key=self.units.__getitem__, default=""
        )

    def applied(self, to: Field) -> Field:
        unit = "" if to.is_id else self.unit
        if unit and to.earlier_unit is not None:  # Money may lack its sign, but is 0.05 in %?
            unit = to.earlier_unit or unit * units.is_currency(unit)
        return replace(to, style=self.style, unit=to.unit or unit)


def _stacked(cells_sql: str, indexes: Sequence[int]) -> str:
    """The columns as one, of `place`, `x` and `copies`, so that one expression serves them all."""
    cells = ", ".join(f"CAST(c{index} AS VARCHAR)" for index in indexes)
    stack = f"SELECT unnest({list(indexes)}) AS place, unnest([{cells}]) AS cell FROM ({cells_sql})"
    return f"SELECT place, {tidy('cell')} AS x, count(*) AS copies FROM ({stack}) GROUP BY place, cell"


def survey(db: Connection, cells_sql: str, fields: Sequence[Field], separator: str) -> list[Survey]:
    """Finds each field's style from its own cells alone: exports are pasted together from many places."""
    found: dict[int, Survey] = {}
    for is_time in (False, True):
        if its := [each for each in fields if each.kind.is_time == is_time]:
            # A quoted "1,234", where only whole numbers may be, has thousands.
            whole = [each.index for each in its if each.kind == INTEGER and separator == ","]
            found |= _survey(db, _stacked(cells_sql, [each.index for each in its]), is_time, whole)
    return [found.get(each.index, Survey()) for each in fields]


def numbers_in(cells: str) -> str:
    """The rows whose `x` is a number, now with its `unit` apart, and with the `cell` as it was."""
    cells = f"SELECT *, x AS cell FROM ({cells})"
    for step in (numbers.in_ascii("x"), *units.split()):
        cells = f"SELECT * REPLACE ({step} AS x) FROM ({cells})"
    cells = f"SELECT * REPLACE ({numbers.signed('x.number')} AS x), x.unit AS unit FROM ({cells})"
    is_grouped = rf"list_contains({units.GROUPED_BY_COMMAS}, unit) AND regexp_matches(x, '^[^.]*,\d{{3}}$')"
    cells = f"SELECT * REPLACE (CASE WHEN {is_grouped} THEN x || '.0' ELSE x END AS x) FROM ({cells})"
    # The OFFSET keeps DuckDB from copying all those steps into the filter.
    return f"FROM ({cells} OFFSET 0) WHERE {numbers.is_number('x')} AND unit IS NOT NULL"


def _survey(db: Connection, stack: str, is_time: bool, whole: Sequence[int]) -> dict[int, Survey]:
    if is_time:
        cells, (first, second, either) = (
            f"SELECT *, x AS cell, NULL AS unit FROM ({stack})",
            times.evidence("x"),
        )
    else:
        cells = numbers_in(stack)
        first, second, either = numbers.evidence("x")
        first = f"({first}) OR ({either} AND contains(x, ',') AND list_contains({list(whole)}, place))"
    counts = ", ".join(f"sum(CASE WHEN {test} THEN copies ELSE 0 END)" for test in (first, second, either))
    rows = db.execute(
        f"SELECT place, unit, sum(CASE WHEN unit <> '' OR regexp_matches(x, '[1-9]') THEN copies END), "
        f"min(CASE WHEN {either} THEN cell END), {counts} FROM ({cells}) GROUP BY ALL ORDER BY ALL"
    ).fetchall()
    found: dict[int, Survey] = defaultdict(Survey)
    for place, unit, copies, example, *sure, ambiguous in rows:
        its = found[place]
        its.styles += Counter(dict(zip(("day", "month") if is_time else (".", ","), sure, strict=True)))
        its.ambiguous += ambiguous
        its.example = its.example or example
        if unit is not None and copies:
            its.units[unit] += copies
    return found


def infer_types(db: Connection, cells_sql: str, indexes: Sequence[int]) -> dict[int, SqlType]:
    """Infers types from every row. For public tables only: a private column's type would leak values."""
    if not indexes:
        return {}
    fits = ", ".join(
        f"bool_and(regexp_full_match(x, '{pattern}') AND TRY_CAST(x AS {kind.sql}) IS NOT NULL)"
        for kind, pattern in _INFERRED
    )
    cells = f"FROM ({_stacked(cells_sql, indexes)}) WHERE NOT {stands_for_null(Field(0, '', INTEGER), 'x')}"
    amounts = f"SELECT place, count(*) AS numbers, min(unit) AS unit FROM ({numbers_in(cells)}) GROUP BY 1"
    rows = db.execute(
        f"SELECT place, CASE WHEN count(*) = min(numbers) THEN min(unit) END, {fits} "
        f"FROM ({cells}) LEFT JOIN ({amounts} HAVING count(DISTINCT unit) = 1) USING (place) GROUP BY 1"
    )
    kinds = [kind for kind, _ in _INFERRED]
    return {
        place: DOUBLE
        if unit == "%" or units.is_currency(unit or "")
        else next(compress(kinds, fitting), TEXT)
        for place, unit, *fitting in rows.fetchall()
    }
