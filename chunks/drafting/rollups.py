"""Chooses a table's rollups: every column by itself with its sums, and small ones for all pairs.

All of them share the noise at rest, so the number of people sets how many measures and pairs there are.
"""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import duckdb

from chunks.drafting.columns import Profile
from chunks.drafting.tables import EACH_ROW, Export, stepped
from policy.model import Reference
from policy.types import INTEGER, TIMESTAMP, quote_name

_PEOPLE_PER_CELL = 20
"""With fewer on average, a pair of dimensions would give little but noise."""
_PEOPLE_PER_SUM, _PEOPLE_PER_PAIRED_SUM, _PEOPLE_PER_MEDIAN = 1000, 4000, 2000
_PEOPLE_PER_ROLLUP, _FEWEST_ROLLUPS, _MOST_ROLLUPS = 32, 6, 250
_SHARE_OF_TOTALS, _SELDOM = 0.3, 0.07
_MOST_SUMS, _MOST_MEDIANS, _MOST_PER_PERSON = 12, 3, 2
_ROWS_FOR_MOST_ROLLUPS = 250_000
"""Each rollup is a pass over the rows, so larger tables get fewer for their pairs."""
_MOST_PAIRED_CELLS, _STORED_BANDS = 200_000, 25
"""Noise is drawn for each cell of each month, empty or not, and that is most of a seal's time."""
_PAIRED_VALUES, _FILLED_BANDS = 25, 10
"""The most values of a dimension that is paired, and about how many bands have people."""


@dataclass(frozen=True)
class Dimension:
    sql: str
    label: str
    values: int
    is_banded: bool = False


@dataclass(frozen=True)
class DraftRollup:
    name: str
    """What follows the table's name in its own."""
    dimensions: tuple[Dimension, ...]
    measures: tuple[str, ...]
    source: str
    lender: int | None = 0
    """The place of the rollup whose bounds it takes."""
    priority: int = 1

    @property
    def clauses(self) -> list[str]:
        keys = (
            [f"SELECT {', '.join(each.sql for each in self.dimensions)},"] if self.dimensions else ["SELECT"]
        )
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


def measure_of(function: str, column: Profile) -> str:
    """Years are summed about 2000, so that their mean needs far less noise."""
    return f"{function}({sql_name(column.name)}{' - 2000' * (column.is_year and function == 'SUM')})"


def sql_name(name: str) -> str:
    plain = re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) and name.lower() not in _keywords()
    return name if plain else quote_name(name)


def dimensions_of(columns: Sequence[Profile], prefix: str = "") -> list[Dimension]:
    found = []
    for column in (each for each in columns if each.grouping):
        name, values = prefix + sql_name(column.name), max(column.values, 1)
        if column.grouping == "values":
            values = values if column.shared > 0.9 else max(values, _PAIRED_VALUES + 1)
            found.append(Dimension(name, column.name, values))
        elif column.grouping == "decades":
            found.append(Dimension(f"{name} // 10 * 10", column.name, _FILLED_BANDS))
        else:
            sql = f"BAND({name}, 'year')" if column.grouping == "births" else f"BAND({name})"
            found.append(Dimension(sql, column.name, _FILLED_BANDS, is_banded=True))
    return found


@dataclass(frozen=True)
class _Room:
    """How many of each thing a table's people can bear."""

    sums: int
    paired_sums: int
    medians: int
    bands: int
    pairs: int
    joins: int
    values: int
    """Of a pair of dimensions together."""
    months: int
    tables: int
    """Pairs times their measures."""

    @classmethod
    def of(cls, export: Export, months: int) -> "_Room":
        size, rows = export.size, stepped(export.rows)
        in_a_chunk = min(size, rows // months)
        passes = min(_MOST_ROLLUPS, _MOST_ROLLUPS * _ROWS_FOR_MOST_ROLLUPS // rows)
        return cls(
            sums=min(max(size // _PEOPLE_PER_SUM, 3), _MOST_SUMS),
            paired_sums=min(in_a_chunk // _PEOPLE_PER_PAIRED_SUM, 2),
            medians=min(max(size // _PEOPLE_PER_MEDIAN, 1), _MOST_MEDIANS),
            bands=max(size // _PEOPLE_PER_CELL, 8),
            pairs=max(min(in_a_chunk // _PEOPLE_PER_ROLLUP, passes), _FEWEST_ROLLUPS),
            joins=max(min(size // _PEOPLE_PER_ROLLUP, passes), _FEWEST_ROLLUPS) // 4 + 4,
            values=size // _PEOPLE_PER_CELL,
            months=months,
            tables=in_a_chunk // _PEOPLE_PER_ROLLUP,
        )


def draft_rollups(
    export: Export, exports: Mapping[str, Export], profiles: Mapping[str, Sequence[Profile]]
) -> list[DraftRollup]:
    columns, room = profiles[export.name], _Room.of(export, _months(export, exports, profiles))
    amounts, rollups = _by_worth(columns), _of_one_table(export, columns, room)
    if _people(export) and not export.has_a_row_each:
        rollups += _per_person(export, [each for each in amounts if each.grouping == "bands"])
    table = sql_name(export.name)
    sums = (f"SUM({table}.{sql_name(each.name)})" for each in amounts[:1])
    measures = ("COUNT(*)", *_people(export, f"{table}."), *sums)
    for other, condition in _partners(export, exports):
        describing = [each for each in profiles[other.name] if each.grouping != "bands"]
        theirs = dimensions_of(describing, f"{sql_name(other.name)}.")
        source, first = f"{table} JOIN {sql_name(other.name)} ON {condition}", len(rollups)
        for each in [each for each in theirs if each.values <= _PAIRED_VALUES][: room.joins]:
            lender = first if _people(export) and len(rollups) > first else 0
            rollups.append(DraftRollup(_by([each]), (each,), measures, source, lender))
    in_all = sum(len(each.measures) for each in rollups)
    return [_prioritised(each, in_all) for each in rollups] if export.time or room.months > 1 else rollups


def _prioritised(rollup: DraftRollup, measures: int) -> DraftRollup:
    """Trends are asked for most, so they keep their share however many breakdowns there are."""
    share = 0 if rollup.dimensions else _SHARE_OF_TOTALS
    return replace(rollup, priority=round(share * measures / len(rollup.measures)))


def _of_one_table(export: Export, columns: Sequence[Profile], room: _Room) -> list[DraftRollup]:
    amounts, people, rollups = _by_worth(columns), _people(export), list[DraftRollup]()
    sums = {each.name: measure_of("SUM", each) for each in amounts}
    leading = [sums[each.name] for place, each in enumerate(amounts) if each.filled > _SELDOM or place < 3]
    leading = leading[: room.sums]
    paired = [sums[each.name] for each in amounts if each.filled > _SELDOM][: room.paired_sums]
    medians = [measure_of("MEDIAN", c) for c in amounts if c.grouping == "bands"][: room.medians]

    def add(name: str, block: Sequence[Dimension], *measures: str) -> None:
        """The first that counts people by a dimension lends to the others that do."""
        counting = (n for n, each in enumerate(rollups) if each.dimensions and {*people} & {*each.measures})
        lender = next(counting, 0) if {*people} & {*measures} and block else 0
        unique, table = tuple(dict.fromkeys(("COUNT(*)", *measures))), sql_name(export.name)
        rollups.append(DraftRollup(name, tuple(block), unique, table, lender if rollups else None))

    dimensions = dimensions_of(columns)
    plain = [each for each in dimensions if not each.is_banded]
    banded = sorted((d for d in dimensions if d.is_banded), key=lambda d: _place(d, amounts))[: room.bands]
    # Where amounts cancel, a person's total over all rows would be too low a bound for the others.
    cancelling = {each.name for each in amounts if (each.low or 0) < -abs(each.high or 0) / 2}
    if signed := [each for each in banded if each.label in cancelling][:1]:
        add(_by(signed), signed, *sums.values(), *medians)
    add("totals", [], *people, *sums.values(), *medians)
    if room.months > 1:  # Counts are small by the month, and need a share to themselves.
        add("counts", [])
    for each in plain:
        if (
            each.values == 1 and room.months > 1
        ):  # It may vary later, but is worth little of the budget so far.
            add(_by([each]), [each], *leading[:1])
        else:
            kept = [*leading, *medians] if each.values <= _PAIRED_VALUES else leading[:1]
            add(_by([each]), [each], *people, *kept)
    cheap_people = people * export.has_a_row_each
    for each in (each for each in banded if each not in signed):
        own = [sums[each.label]] if each.label in sums else []
        add(_by([each]), [each], *cheap_people, *own, *(paired or leading[:1]))
    for block in _calendar(export, columns):
        add(_by(block), block, *people * (len(block) == 1), *leading[:3])
    pairs = pairs_of([*plain, *_weekday(export), *banded], room.values)
    wanted = list(itertools.islice(pairs, room.pairs))
    cells = (math.prod(_STORED_BANDS if d.is_banded else d.values for d in pair) for pair in wanted)
    wanted = wanted[: sum(upto * room.months <= _MOST_PAIRED_CELLS for upto in itertools.accumulate(cells))]
    # A model gets sums and people from a pair's counts and the totals by each of the two.
    spare = room.tables // max(len(wanted), 1)
    for pair in wanted:
        add(_by(pair), pair, *cheap_people * (spare >= 2), *paired[: max(spare - 2, 0) * 2 // 3])
    return rollups


def _by(block: Sequence[Dimension]) -> str:
    return "by " + " ".join(each.label for each in block)


def _people(export: Export, prefix: str = "") -> list[str]:
    """The count of its people, if it has a column for them."""
    named = isinstance(export.unit, str) and export.unit != EACH_ROW
    return [f"COUNT(DISTINCT {prefix}{sql_name(str(export.unit))})"] * named


def _months(export: Export, exports: Mapping[str, Export], profiles: Mapping[str, Sequence[Profile]]) -> int:
    """How many hold its rows, as a power of four. Each of them multiplies the cells."""
    if isinstance(export.unit, Reference):
        return _months(exports[export.unit.parent], exports, profiles)
    spans = (each.high - each.low for each in profiles[export.name] if each.name == export.time and each.low)
    return next((int(4 ** round(math.log(span.days / 31 + 0.5, 4))) or 1 for span in spans), 1)


def _by_worth(columns: Sequence[Profile]) -> list[Profile]:
    """The amounts: those that are mostly 0 come late, and flags last."""
    amounts = (each for each in columns if each.is_summed)
    return sorted(
        amounts, key=lambda c: (c.high == 1, c.filled <= _SELDOM, c.type == INTEGER, c.grouping != "bands")
    )


def _place(dimension: Dimension, amounts: Sequence[Profile]) -> int:
    """Births come first, and other dates after the first amounts."""
    own = (place for place, each in enumerate(amounts) if each.name == dimension.label)
    return next(own, -1 if "'year'" in dimension.sql else 3)


def _weekday(export: Export) -> list[Dimension]:
    return [Dimension(f"DAYOFWEEK({sql_name(export.time)})", "weekday", 7)] if export.time else []


def _calendar(export: Export, columns: Sequence[Profile]) -> Iterator[list[Dimension]]:
    for column in (each for each in columns if each.name == export.time):
        time, has_hours = sql_name(column.name), column.type == TIMESTAMP
        yield [Dimension(f"CAST({time} AS DATE)" if has_hours else time, "day", 31)]
        if has_hours:
            yield [*_weekday(export), Dimension(f"HOUR({time})", "hour", 24)]


def _per_person(export: Export, amounts: Sequence[Profile]) -> list[DraftRollup]:
    """People by how many rows they have in a chunk, and by how much of each main amount."""
    unit, table, found = sql_name(str(export.unit)), sql_name(export.name), list[DraftRollup]()
    wanted = [("rows", "COUNT(*)"), *((each.name, f"SUM({sql_name(each.name)})") for each in amounts)]
    for label, total in wanted[: 1 + min(export.size // _PEOPLE_PER_MEDIAN, _MOST_PER_PERSON)]:
        source = f"(SELECT {unit}, {total} AS each_total FROM {table} GROUP BY {unit})"
        band = Dimension("BAND(each_total)", f"{label} a person", _FILLED_BANDS, is_banded=True)
        found.append(
            DraftRollup(
                f"people by {label}",
                (band,),
                ("COUNT(*)", "SUM(each_total)", *["MEDIAN(each_total)"] * (len(found) == 1)),
                source,
                None,
            )
        )
    return found


def pairs_of(dimensions: Sequence[Dimension], most_values: int) -> Iterator[tuple[Dimension, Dimension]]:
    """Those with up to `most_values` values, and bands last. Wider rollups would add up more empty cells."""
    plain = [each for each in dimensions if not each.is_banded and 1 < each.values <= _PAIRED_VALUES]
    banded = [each for each in dimensions if each.is_banded]
    pairs = (
        itertools.combinations(plain, 2),
        itertools.product(banded, plain),
        itertools.combinations(banded, 2),
    )
    return ((a, b) for a, b in itertools.chain(*pairs) if a.values * b.values <= most_values)


def _partners(export: Export, exports: Mapping[str, Export]) -> list[tuple[Export, str]]:
    """The tables that describe its rows: its parent, or those with one row for each person."""

    def equal(column: str, other: Export, key: str) -> str:
        return f"{sql_name(export.name)}.{sql_name(column)} = {sql_name(other.name)}.{sql_name(key)}"

    if isinstance(export.unit, Reference):
        parent = exports[export.unit.parent]
        return [(parent, equal(export.unit.via, parent, export.unit.key))]
    return [
        (other, equal(str(export.unit), other, str(other.unit)))
        for other in exports.values()
        if other.has_a_row_each
        and not other.time
        and other is not export
        and EACH_ROW not in (export.unit, other.unit)
        # Without time, a join is sealed with the table whose name comes first.
        if export.time or (export.name < other.name and not export.has_a_row_each)
    ]
