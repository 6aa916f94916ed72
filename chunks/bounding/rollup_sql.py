"""The SQL of sealing rollups: it sorts their rows by subject, and adds up clipped cells. It clips nothing."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from chunks.bounding import measure_sql
from mechanisms.bands import MOST_BANDS
from policy.types import DOUBLE, SqlType
from rewriter.plan import CHUNK, SUBJECT, Measure, RollupPlan

Source = tuple[str, str, str]
"""The SQL of some rows, and of their subject and chunk. Rollups with one source share a sort."""


_IT = "{0}"


class Column(NamedTuple):
    """A value in two steps, or DuckDB would work `expression` out again in each branch of a CASE."""

    expression: str
    then: str
    """SQL in which `{0}` stands for the expression's value."""


def own_measures(plan: RollupPlan) -> dict[int, Measure]:
    """The measures that have a bound of their own, by their index in the plan."""
    return {index: measure for index, measure in enumerate(plan.measures) if measure.scaled_like is None}


def source_of(plan: RollupPlan) -> Source:
    return plan.rows_sql, plan.sql_of(SUBJECT), plan.sql_of(CHUNK)


def keys_of(plan: RollupPlan) -> list[Column]:
    """Each dimension's value in a row."""
    return [
        Column(f"TRY_CAST({plan.sql_of(key.name)} AS {key.type.sql})", _in_one_form(_IT, key.type))
        for key in plan.dimensions
    ]


def values_of(plan: RollupPlan) -> list[Column]:
    """Each measure's value in a row. For a count, it says whether the row counts."""
    found = []
    for measure in plan.measures:
        value = measure_sql.value_of(measure, _IT)
        if measure.adds_up:
            value = measure_sql.row_amount(measure, value)
        elif measure.kind == "distinct":
            value = _in_one_form(value, measure.type)
        found.append(Column(plan.sql_of(measure.name), value))
    return found


def _in_one_form(value: str, sql_type: SqlType) -> str:
    """Outside SQL, doubles are compared by their bits."""
    if sql_type != DOUBLE:
        return value
    return f"CASE WHEN {value} = 0 THEN 0 WHEN isnan({value}) THEN CAST('nan' AS DOUBLE) ELSE {value} END"


def columns_of(plans: Iterable[RollupPlan]) -> list[Column]:
    return list(dict.fromkeys(column for plan in plans for column in (*keys_of(plan), *values_of(plan))))


def sorted_rows(source: Source, columns: Sequence[Column]) -> str:
    """`subject`, `chunk`, and the columns as `v<i>`."""
    rows, subject, chunk = source
    names = {sql: f"e{place}" for place, sql in enumerate(dict.fromkeys(each.expression for each in columns))}
    first = ", ".join(f"{sql} AS {name}" for sql, name in names.items())
    second = ", ".join(f"{then.format(names[sql])} AS v{place}" for place, (sql, then) in enumerate(columns))
    return f"""
        SELECT subject, chunk, {second}
        FROM (SELECT {subject} AS subject, {chunk} AS chunk, {first} FROM ({rows})) ORDER BY 1, 2"""


def cell_keys(plan: RollupPlan) -> str:
    return ", ".join(["chunk", *measure_sql.key_names(plan.dimensions)])


def numbered_cells(plan: RollupPlan, totals: str) -> str:
    """Adds up the slices' totals, and gives each cell and band a `slot`, in the order of their keys."""
    keys = cell_keys(plan)
    # Arrow has no 128-bit integers, so the keys get their types again.
    typed = "".join(
        f", CAST(k{place} AS {key.type.sql}) AS k{place}" for place, key in enumerate(plan.dimensions)
    )
    sums = r"CAST(SUM(COLUMNS('^(people|weight|t\d+|size\d+)$')) AS BIGINT) AS " + r'"\0"'
    return f"""
        SELECT dense_rank() OVER (ORDER BY {keys}) * {MOST_BANDS} + band AS slot, *
        FROM (SELECT chunk{typed}, band, {sums} FROM {totals} GROUP BY {keys}, band)"""


def slots_of_parts(plan: RollupPlan, totals: str) -> str:
    """For each `part`, which is a cell in one slice, the `slot` of its first band in `numbered_cells`."""
    rank = f"dense_rank() OVER (ORDER BY {cell_keys(plan)})"
    return f"SELECT part, {rank} * {MOST_BANDS} AS slot FROM {totals} WHERE band = 0"


def items_by_slot(items: str, slots: str) -> str:
    """Adds up the slices' bits or bins."""
    return f"""
        SELECT slot + band AS slot, item, CAST(SUM(weight) AS BIGINT) AS weight
        FROM {items} JOIN {slots} USING (part) GROUP BY 1, 2 ORDER BY 1, 2"""
