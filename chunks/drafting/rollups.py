"""Chooses rollups: few and wide, since one with k dimensions answers every breakdown by any of them."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import duckdb

from chunks.drafting.columns import PEOPLE_PER_CELL, Profile
from chunks.drafting.tables import EACH_ROW, Export
from chunks.store.duck import Connection, one_row
from policy.model import Reference
from policy.types import quote_name

_MOST_CELLS, _MOST_DIMENSIONS = 2000, 4
_MOST_ROLLUPS, _MOST_JOINED = 40, 4
_STORED_CELLS = 700
"""Of several dimensions in one chunk. Each is stored with noise, and a dimension adds NULL and a pool."""
_ROWS_FOR_MOST_ROLLUPS = 2_000_000
"""Each rollup is a pass over the rows, so larger tables get fewer, down to what one-way breakdowns need."""
_PEOPLE_PER_BOUND = 250
"""With fewer for each bound that a seal of epsilon 1 must choose, the bounds clip too much."""
_PEOPLE_PER_KEY, _FEW_VALUES = 60, 12
"""A seal of epsilon 1 keeps values with about that many people, times the root of the number of columns."""
_FEWEST_BOUNDS, _MOST_BOUNDS = 4, 40


@dataclass(frozen=True)
class Dimension:
    sql: str
    column: str
    values: int


@dataclass(frozen=True)
class DraftRollup:
    dimensions: tuple[str, ...]
    measures: tuple[str, ...]
    source: str

    @property
    def clauses(self) -> list[str]:
        keys = [f"SELECT {', '.join(self.dimensions)},"] if self.dimensions else ["SELECT"]
        measures = [", ".join(self.measures[at : at + 4]) + "," for at in range(0, len(self.measures), 4)]
        group = " GROUP BY ALL" if self.dimensions else ""
        return [*keys, *measures[:-1], measures[-1][:-1], f"FROM {self.source}{group}"]


@cache
def _keywords() -> frozenset[str]:
    with duckdb.connect() as db:
        found = db.execute(
            "FROM duckdb_keywords() SELECT keyword_name WHERE keyword_category <> 'unreserved'"
        )
        return frozenset(word for (word,) in found.fetchall()) | {"values", "set", "use", "insert", "update"}


def sql_name(name: str) -> str:
    plain = re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) and name.lower() not in _keywords()
    return name if plain else quote_name(name)


def dimensions_of(export: Export, columns: Sequence[Profile], prefix: str = "") -> list[Dimension]:
    found = []
    for column in columns:
        sql = prefix + sql_name(column.name)
        if column.is_dimension:
            found.append(Dimension(sql, column.name, column.distinct))
        elif column.type.is_time and column.name != export.time and column.low:
            years = column.high.year - column.low.year + 1
            found.append(Dimension(f"EXTRACT(year FROM {sql})", column.name, min(years, column.distinct)))
    return found


def measures_of(export: Export, columns: Sequence[Profile], tables: int, prefix: str = "") -> list[str]:
    """The most useful measures, as many as the people support: each takes some of the seal's epsilon."""
    amounts = [column for column in columns if column.is_amount]
    wanted = ["COUNT(*)"]
    if isinstance(export.unit, str) and export.unit != EACH_ROW:
        wanted.append(f"COUNT(DISTINCT {prefix}{sql_name(export.unit)})")
    wanted += [f"SUM({prefix}{sql_name(c.name)})" for c in sorted(amounts, key=lambda c: c.is_code)]
    room = min(max(export.people // (_PEOPLE_PER_BOUND * tables), _FEWEST_BOUNDS), _MOST_BOUNDS)
    medians = [f"MEDIAN({prefix}{sql_name(c.name)})" for c in amounts if not c.is_dimension]
    return (wanted + medians)[:room]


def draft_rollups(
    db: Connection, export: Export, exports: Mapping[str, Export], profiles: Mapping[str, Sequence[Profile]]
) -> list[DraftRollup]:
    """The table's rollups. The first spreads people over the most cells, so its bounds suit the others."""
    columns = profiles[export.name]
    measures = tuple(measures_of(export, columns, len(exports)))
    most_cells = min(max(export.people // (PEOPLE_PER_CELL * _chunks(export, columns)), 4), _MOST_CELLS)
    most = max(1, min(_MOST_ROLLUPS, _MOST_ROLLUPS * _ROWS_FOR_MOST_ROLLUPS // max(export.rows, 1)))
    dimensions = dimensions_of(export, columns)
    # A seal pools most values of a thin dimension, so pairing it with others would only add noise.
    thin = [
        each for each in dimensions if export.people < each.values * _PEOPLE_PER_KEY * len(dimensions) ** 0.5
    ]
    thin = [each for each in thin if each.values > _FEW_VALUES]
    paired = [each for each in dimensions if each not in thin]
    blocks = (cover(paired, most_cells, most) if paired or not thin else []) + [[each] for each in thin]
    if len(blocks) > 1:
        blocks.sort(key=lambda block: -_spread(db, export, block))
    table = sql_name(export.name)
    rollups, with_medians = list[DraftRollup](), set[Dimension]()
    for block in blocks:
        # A median's bins take much noise and room, so it is kept by each dimension only once.
        own = measures if not rollups or not with_medians >= set(block) else _without_medians(measures)
        with_medians |= set(block)
        rollups.append(DraftRollup(tuple(each.sql for each in block), own, table))
    for other, condition in _partners(export, exports):
        theirs = dimensions_of(other, profiles[other.name], f"{sql_name(other.name)}.")
        qualified = tuple(measures_of(export, columns, len(exports), f"{table}."))
        source = f"{table} JOIN {sql_name(other.name)} ON {condition}"
        for block in cover(theirs, most_cells, 0)[:_MOST_JOINED] if theirs else ():
            rollups.append(DraftRollup(tuple(each.sql for each in block), qualified, source))
    return rollups


def _without_medians(measures: Sequence[str]) -> tuple[str, ...]:
    return tuple(each for each in measures if not each.startswith("MEDIAN("))


def cover(dimensions: Sequence[Dimension], most_cells: int, most_blocks: int) -> list[list[Dimension]]:
    """Blocks that hold every dimension, and then, up to `most_blocks`, every pair that fits `most_cells`."""
    unplaced = set(dimensions)
    unpaired = {a: {b for b in dimensions if b is not a and _fits([a, b], most_cells)} for a in dimensions}
    blocks: list[list[Dimension]] = []
    while unplaced or (any(unpaired.values()) and len(blocks) < most_blocks):
        first = max(dimensions, key=lambda d: (d in unplaced, len(unpaired[d]), -d.values))
        block = [first]
        while len(block) < _MOST_DIMENSIONS:
            gains = {
                each: (each in unplaced, sum(other in unpaired[each] for other in block))
                for each in dimensions
                if each not in block and _fits([*block, each], most_cells)
            }
            best = max(gains, key=lambda each: (gains[each], -each.values), default=None)
            if best is None or not any(gains[best]):
                break
            block.append(best)
        unplaced -= set(block)
        for each in block:
            unpaired[each] -= set(block)
        blocks.append([each for each in dimensions if each in block])
    return blocks or [[]]


def _fits(block: Sequence[Dimension], most_cells: int) -> bool:
    stored = math.prod(each.values + 2 for each in block)
    return math.prod(each.values for each in block) <= most_cells and (
        len(block) < 3 or stored <= _STORED_CELLS
    )


def _chunks(export: Export, columns: Sequence[Profile]) -> int:
    """About how many months hold rows, up to a year's: people spread over those too."""
    time = next((column for column in columns if column.name == export.time and column.low), None)
    return min(12, (time.high - time.low).days // 30 + 1) if time else 1


def _spread(db: Connection, export: Export, block: Sequence[Dimension]) -> int:
    names = ", ".join(quote_name(name) for name in (str(export.id_column), *(d.column for d in block)))
    return int(one_row(db, f"SELECT count(DISTINCT hash({names})) FROM {export.relation}")[0])


def _partners(export: Export, exports: Mapping[str, Export]) -> list[tuple[Export, str]]:
    """The tables that describe its rows: its parent, or those with one row for each person."""

    def equal(column: str, other: Export, key: str) -> str:
        return f"{sql_name(export.name)}.{sql_name(column)} = {sql_name(other.name)}.{sql_name(key)}"

    if isinstance(export.unit, Reference):
        parent = exports[export.unit.parent]
        return [(parent, equal(export.unit.via, parent, export.unit.key))]
    return [
        (other, equal(str(export.unit), other, other.unit))
        for other in exports.values()
        if export.time and isinstance(other.unit, str) and not other.time and other.rows == other.people
        if other.unit != EACH_ROW
    ]
