"""Keeps the rows of erased people out of later batches.

Privacy: whether a row is left out depends on its own person alone, and only the owner is told.
"""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from chunks.ingest.arrival import Arrival, Check, ColumnSql
from chunks.ingest.people import mark_sql
from chunks.store.duck import Connection
from policy.model import Reference


def tombstones(rows: Arrival[Any]) -> pa.Table | None:
    """The `mark` of each person to keep out of this table, and the last day `through` which to do so."""
    contents = rows.work.contents
    days = {each.mark: each.through for each in sorted(contents.erasures, key=lambda each: each.through)}
    days |= {each.mark: max(days[each.mark], rows.work.today) for each in rows.work.undated_erasures()}
    days = {mark: day for mark, day in days.items() if rows.spec.time or mark not in contents.returned}
    if not days or not rows.work.policy.id_column(rows.table):
        return None
    return pa.table({"mark": list(days), "through": list(days.values())})


def erased_ids(db: Connection, key: bytes, stones: pa.Table, ids: str) -> str:
    """SQL for those of the texts `id` in the relation `ids` that have a tombstone, each with `through`."""
    db.register("tombstones", stones)
    return (
        f"SELECT id, through FROM (SELECT DISTINCT id FROM {ids}) JOIN tombstones ON mark = {mark_sql(key)}"
    )


def leave_out_erased(rows: Arrival[Any]) -> None:
    """For a table with ids. Without time, no row can show that it is newer than the erasure."""
    if (stones := tombstones(rows)) is not None:
        through, time = rows.erased_through(stones), rows.spec.time
        dated = f"CAST({rows.column(time.column)} AS DATE) <= {through}" if time else f"{through} IS NOT NULL"
        _leave_out(rows, dated, "of erased people")


def leave_out_children(
    rows: Arrival[Any], unit: Reference, key: ColumnSql, is_orphan: str, batch: Sequence[Arrival[Any]]
) -> None:
    """A row without an id of its own goes with its parent."""
    parents = [each for each in batch if each.table == unit.parent]
    causes = {cause for each in parents for cause in each.left_out}
    for cause in () if rows.work.policy.id_column(rows.table) else sorted(causes):
        views = [each.left_out[cause] for each in parents if cause in each.left_out]
        theirs = " OR ".join(f"{key(unit.via)} IN (SELECT {key(unit.key)} FROM {view} s)" for view in views)
        _leave_out(rows, f"({theirs}) AND {is_orphan}", cause)
        problem = f"whose parent's key is both in rows {cause} and in someone else's"
        rows.reject(Check(f"({theirs})", unit.via, problem, f"Make {unit.references} unique."))


def _leave_out(rows: Arrival[Any], condition: str, cause: str) -> None:
    rows.reject(Check(f"({condition})", "", cause, "", leave="with children"))
