"""Which inputs of a batch are new, and the catalog's record of those that it has taken."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

from chunks.ingest import removal
from chunks.ingest.arrival import Arrival
from chunks.ingest.inputs import DatabaseRows, Input
from chunks.sealing import dependencies
from chunks.sealing.workspace import Workspace
from chunks.store import retention
from chunks.store.catalog import ALWAYS, Period, SeenFile, StoredTable
from chunks.store.clock import TRUST_HINT
from policy.errors import BadInput
from policy.tables import MAX_CHUNKS
from rewriter.facts import TableFacts

Periods = dict[Input, Period | None]


def reach(work: Workspace, tables: Iterable[str], first: date | None, last: date | None) -> None:
    """Settles where time ranges without an end end for this batch. A doubted clock alone moves nothing."""
    if not any((time := work.policy.time_of(table)) and time.last is None for table in tables):
        return
    stated = last if last and last <= work.policy.day_at(work.time.shown) else date.min
    work.contents.reached = max(work.today, stated)
    if work.time.doubted and first and first > work.today:
        raise BadInput(f"{work.time.doubt} The batch starts after that.", TRUST_HINT)


def without_copies(work: Workspace, table: str, inputs: Iterable[Input]) -> list[Input]:
    by_digest: dict[str, Input] = {}
    for each in inputs:
        if (first := by_digest.setdefault(each.digest, each)) is not each:
            _skip(work, table, each, f"it is the same as {first.name}")
    return list(by_digest.values())


def make_room(
    work: Workspace, table: str, inputs: Collection[Input], period: Period | None, whole: bool
) -> bool:
    """For a replacement: takes out what the table holds of the period, and says whether there was any.

    With `whole`, all rows of the inputs go in. So a batch that had no other files goes, whatever its period.
    """
    if table not in work.contents.tables:
        return False
    alone = [
        each for each in resent(work, table, inputs) if whole and not removal.sealed_with(work, table, each)
    ]
    if found := removal.take_out(work, table, period or ALWAYS, alone):
        work.report.events.append(f"{table}: replaced its earlier rows{f' of {period}' if period else ''}.")
    if work.policy.tables[table].public:  # Its new files may have other columns.
        del work.contents.tables[table]
    return found


def resent(work: Workspace, table: str, inputs: Iterable[Input]) -> set[int]:
    """The batches that have no files of the table but these."""
    seen = work.contents.tables[table].seen if table in work.contents.tables else []
    digests = {each.digest for each in inputs}
    return {file.batch for file in seen} - {file.batch for file in seen if file.digest not in digests}


def holds_just(work: Workspace, table: str, inputs: Iterable[Input]) -> bool:
    """Whether the table came from these inputs alone, and is sound. A public one must lack no column."""
    if not (stored := work.contents.tables.get(table)) or (work.policy.tables[table].public and stored.added):
        return False
    same = {seen.digest for seen in stored.seen} == {each.digest for each in inputs}
    return same and not stored.facts.lost and not work.home.damaged(stored.files)


def only_serve_joins(work: Workspace, table: str, inputs: Iterable[Input], period: Period | None) -> bool:
    """Whether all inputs were ingested before, and can't stand for what a replacement would take out.

    They reach beyond the period, or are only some of the files of a table without time.
    """
    seen = work.contents.tables[table].seen if table in work.contents.tables else []
    digests = {each.digest for each in inputs}
    if period:
        return digests <= {file.digest for file in seen if file.period and not file.period.within(period)}
    return digests < {file.digest for file in seen}


def new_and_support(
    work: Workspace,
    table: str,
    inputs: Collection[Input],
    first: date | None,
    last: date | None,
    has_children: bool,
    *,
    replacing: bool,
    picks: bool,
) -> tuple[Periods, Periods]:
    """The inputs to count, and those seen before that bring back erased rows which other tables need.

    If the command `has_children` of this table, any of its inputs may show which are to be left out.
    `picks` is for `sync`, which sends all that a source holds.
    """
    stored = work.contents.tables.get(table)
    seen = {file.digest: file for file in stored.seen} if stored and not replacing else {}
    if picks and first and last and work.policy.time_of(table):
        if not retention.missing_days(work.contents, table, Period(first, last)):
            inputs = [each for each in inputs if each.digest in seen]  # The table came only to serve a join.
        elif any(each.digest not in seen for each in inputs):  # A later period's file may hold some rows too.
            seen = {
                digest: file for digest, file in seen.items() if file.period and file.period.first <= last
            }
    support: Periods = {}
    for each in inputs:
        if earlier := seen.get(each.digest):
            gap = ". Only --replace brings back its rows that were replaced" * bool(earlier.replaced)
            _skip(work, table, each, f"it was ingested before, and is not counted again{gap}")
            if earlier in work.unsent[table] and dependencies.is_needed(work.policy, table):
                work.unsent[table].remove(earlier)
                support[each] = earlier.period
            elif has_children and (work.contents.erasures or _skips_rows(work, table)):
                support[each] = earlier.period
    if not (new := [each for each in inputs if each.digest not in seen]):
        return {}, support
    if not work.policy.tables[table].public and work.policy.tables[table].keep_days is not None:
        dependencies.check_something_kept(work.policy, table)
    if not stored:
        dependencies.check_not_sealed_early(work, table)
    period = retention.batch_period(work.policy, work.contents, table, first, last, work.today)
    if len(retention.chunks_of(work.policy, table, period)) > MAX_CHUNKS:
        raise BadInput(
            f"The batch's period has more chunks of {table} than the limit of {MAX_CHUNKS:,}.",
            "State a shorter one with --from and --to, or narrow the table's `time` in the policy.",
        )
    return dict.fromkeys(new, period), support


def _stored_name(source: Input) -> str:
    return source.name if isinstance(source, DatabaseRows) else Path(source.name).name


def _skips_rows(work: Workspace, table: str) -> bool:
    return any(work.policy.tables[each].missing_unit == "skip" for each in work.policy.lineage(table))


def record(rows: Arrival[Any]) -> None:
    """Note new inputs in the catalog, with the table's columns and the chunks that their period covers."""
    work, table, period = rows.work, rows.table, rows.periods[0]
    first_facts = TableFacts(rows.columns, watermark=work.watermark(table))
    stored = work.contents.tables.setdefault(table, StoredTable(first_facts))
    named = dependencies.is_needed(work.policy, table)
    assert work.batch
    stored.units = rows.units
    stored.seen += [
        SeenFile(each.digest, _stored_name(each) if named else "", period, work.batch) for each in rows.inputs
    ]
    chunks = retention.chunks_of(work.policy, table, period)
    stored.facts = replace(stored.facts, covered=stored.facts.covered | chunks)
    work.note_change(table, chunks)
    if not rows.spec.public:
        work.batch_chunks[table] = chunks


def note_unfinished(rows: Arrival[Any], digests: Collection[str]) -> None:
    """These inputs of the batch were taken in part, so a later batch must not know them for ingested."""
    stored = rows.work.contents.tables[rows.table]
    stored.seen = [
        replace(file, digest=f"part of {file.digest}")
        if file.batch == rows.work.batch and file.digest in digests
        else file
        for file in stored.seen
    ]


def _skip(work: Workspace, table: str, skipped: Input, reason: str) -> None:
    work.report.events.append(f"{table}: skipped {skipped.name}: {reason}.")
