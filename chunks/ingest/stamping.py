"""Stamps each row with its subject and its chunk, and adds the rows to the workspace."""

from collections.abc import Sequence
from typing import Any

from chunks.ingest.arrival import Arrival
from chunks.ingest.erased import leave_out_children
from chunks.ingest.row_checks import padding_checks, parent_checks
from chunks.ingest.selection import pick_by_parent
from policy.calendar import TIMELESS
from policy.errors import Refused
from policy.model import Reference
from rewriter.plan import CHUNK
from rewriter.references import unique_keys


def stamp(rows: Arrival[Any], batch: Sequence[Arrival[Any]]) -> None:
    """A parent must be stamped before its children."""
    work, table, unit, time = rows.work, rows.table, rows.spec.unit, rows.spec.time
    if isinstance(unit, Reference):
        _through_parent(rows, unit, batch)
    elif not rows.spec.public:
        for check in () if rows.support or not unit else padding_checks(rows, unit):
            rows.reject(check)
        chunk = f"date_trunc('{time.chunk}', {rows.column(time.column)})" if time else f"'{TIMELESS}'"
        rows.stamp_from_id(unit, f"CAST({chunk} AS DATE)")
    view = rows.relation("stamped")
    # Support rows in open chunks are stored already.
    rows.make_view(view, f"{CHUNK} < DATE '{work.watermark(table)}'" if rows.support else "true")
    (work.support if rows.support else work.new)[table] = view
    for key in rows.referenced_keys:
        hint = f"Other tables find their person through {table}.{key}, so "
        if (table, key) in unique_keys(work.policy):
            hint += "it must be unique. If one person's rows share it, add `repeats: true` to their `unit`."
            rows.check_unique(key, hint)
        else:
            rows.check_one_owner(key, hint + "the rows that share it must be one person's, in one chunk.")


def _through_parent(rows: Arrival[Any], unit: Reference, batch: Sequence[Arrival[Any]]) -> None:
    if not (parent := rows.work.contents.tables.get(unit.parent)):
        raise Refused(
            f"{rows.table} takes its people from {unit.parent}, which has not been ingested.",
            f"Add {unit.parent}=FILE to the command.",
        )
    pick_by_parent(rows, unit)
    # Keys of different types are compared as text: an engine's own cast would merge '01' and 1.
    key = rows.column if rows.columns[unit.via] == parent.facts.columns[unit.key] else rows.id_text
    is_orphan = rows.stamp_from_parent(unit, key)
    leave_out_children(rows, unit, key, is_orphan, batch)
    for check in parent_checks(rows, unit, is_orphan):
        rows.reject(check)
