"""Picks a period's rows out of a source that holds other time too, such as a database's table.

Privacy: whether a row is picked depends on its own time, or its parent's, and on the public period.
"""

from typing import Any

from chunks.ingest import seen
from chunks.ingest.arrival import FILE, Arrival, Check, Leave
from chunks.ingest.inputs import LocalFile
from chunks.sealing.workspace import Workspace
from chunks.store.catalog import Period
from chunks.store.retention import missing_days
from policy.errors import Refused
from policy.model import Reference
from policy.types import quote_name


def pick_by_time(rows: Arrival[Any]) -> None:
    """Call it before the rows are checked."""
    if not (time := rows.spec.time):
        return
    day = f"CAST({rows.column(time.column)} AS DATE)"
    for period, numbers in _picking(rows).items():
        theirs = f"{rows.column(FILE)} IN ({', '.join(map(str, numbers))})"
        later = f"{theirs} AND {day} > DATE '{period.last}'"
        _note_unfinished(rows, later)
        _leave(rows, later)
        _leave(rows, f"{theirs} AND {day} IS NULL", "without a time", "They belong to no period.")
        before = f"{theirs} AND {day} < DATE '{period.first}'"
        if isinstance(rows.inputs[numbers[0]], LocalFile):
            hint = "If HOME lacks them, ingest their period again with --replace."
            late = f"{before} AND {day} >= DATE '{time.first}'"
            _leave(rows, late, f"from before {period.first}, in files that were not read whole before", hint)
        _leave(rows, before)
        _report_picked(rows, numbers)


def pick_by_parent(rows: Arrival[Any], unit: Reference) -> None:
    """Call it once the parent is stamped."""
    for period, numbers in _picking(rows).items():
        if not rows.support:
            _check_parents_at_hand(rows.work, rows.table, unit.parent, period)
        theirs = f"{rows.column(FILE)} IN ({', '.join(map(str, numbers))})"
        picked = f"{rows.id_text(unit.via)} IN ({_keys(rows.work, unit, period)})"
        others = f"{theirs} AND NOT coalesce({picked}, false)"
        _note_unfinished(rows, others)
        if isinstance(rows.inputs[numbers[0]], LocalFile):
            hint = "Those of later time will follow. For any that came late, ingest with --replace."
            _leave(rows, others, f"without a parent in {period}", hint)
        _leave(rows, others)
        _report_picked(rows, numbers)


def _picking(rows: Arrival[Any]) -> dict[Period, list[int]]:
    """The positions of the inputs that hold other time too, by their period."""
    found: dict[Period, list[int]] = {}
    for number, (each, period) in enumerate(zip(rows.inputs, rows.periods, strict=True)):
        if period and each.holds_other_time:
            found.setdefault(period, []).append(number)
    return found


def _keys(work: Workspace, unit: Reference, period: Period) -> str:
    """SQL for the keys of the parent's rows in the period, as text."""
    parent = work.policy.tables[unit.parent]
    if isinstance(parent.unit, Reference):
        picked = f"CAST({quote_name(parent.unit.via)} AS STRING) IN ({_keys(work, parent.unit, period)})"
    else:
        assert parent.time
        picked = (
            f"CAST({quote_name(parent.time.column)} AS DATE) BETWEEN '{period.first}' AND '{period.last}'"
        )
    rows = work.rows(unit.parent, support=True)
    return f"SELECT CAST({quote_name(unit.key)} AS STRING) FROM {rows} WHERE {picked}"


def _check_parents_at_hand(work: Workspace, table: str, parent: str, period: Period) -> None:
    """Without them, the period would be taken for empty."""
    cause, lineage = f"The rows of {table} are picked by those of {parent}", work.policy.lineage(parent)
    for ancestor in lineage:
        if gaps := missing_days(work.contents, ancestor, period):
            raise Refused(
                f"{cause}, and {ancestor} lacks {gaps[0]}.", f"Add {ancestor}=SOURCE to the command."
            )
    # Only these very days count: the rest of their chunk may have been sealed by an earlier batch.
    if period.first < work.watermark(parent) and (hint := work.ask_for_files(lineage, period)):
        raise Refused(f"{cause}, whose sealed rows are erased.", f"{hint} Or send both with --replace.")


def _note_unfinished(rows: Arrival[Any], left: str) -> None:
    """A file with rows that a later period may want must not count as ingested."""
    if not rows.support:
        found = rows.work.db.sql(f"SELECT DISTINCT {FILE} FROM {rows.relation('staged')} s WHERE {left}")
        files = (rows.inputs[number] for (number,) in found.fetchall())
        seen.note_unfinished(rows, {each.digest for each in files if isinstance(each, LocalFile)})


def _report_picked(rows: Arrival[Any], numbers: list[int]) -> None:
    if not rows.support:
        counts = f"SELECT {FILE}, count(*) FROM {rows.relation('staged')} GROUP BY 1"
        picked = dict(rows.work.db.sql(counts).fetchall())
        for number in numbers:
            rows.report_read(picked.get(number, 0), rows.inputs[number].name)


def _leave(rows: Arrival[Any], condition: str, problem: str = "", hint: str = "") -> None:
    how: Leave = "with a warning" if problem else "in silence"
    rows.reject(Check(f"({condition})", "", problem, hint, leave=how))
