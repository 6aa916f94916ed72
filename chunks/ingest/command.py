"""`hushql ingest`, on either engine: one batch, which goes in whole or not at all."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import date
from itertools import chain
from typing import Any

from chunks.ingest import removal, repeats, seen
from chunks.ingest.arrival import Arrival
from chunks.ingest.erased import leave_out_erased
from chunks.ingest.finding import to_finished_days
from chunks.ingest.inputs import Input
from chunks.ingest.intent import BESIDE_PUBLIC, Intent
from chunks.ingest.people import style_with
from chunks.ingest.reader import Reader, open_reader
from chunks.ingest.row_checks import own_checks
from chunks.ingest.selection import pick_by_time
from chunks.ingest.stamping import stamp
from chunks.reading import Progress
from chunks.sealing import dependencies
from chunks.sealing.workspace import Workspace
from chunks.store import retention
from chunks.store.catalog import Batch
from chunks.store.home import Home
from chunks.store.report import Report
from policy.errors import BadInput, did_you_mean
from policy.model import Policy
from rewriter.layout import planned_names
from rewriter.models import check_models
from rewriter.rollups import plan_rollup, rollup_tables


def ingest(
    home: Home,
    sources: Sequence[tuple[str, str]],
    *,
    first: date | None = None,
    last: date | None = None,
    skip_bad_rows: bool = False,
    replace: bool = False,
    append: bool = False,
    picks_from_files: bool = False,
    progress: Progress | None = None,
    engine: Callable[[Home], AbstractContextManager[Reader]] = open_reader,
) -> Report:
    """Take in (table, file or glob or folder or URL) pairs, and seal what is due."""
    patterns = _by_table(home.policy, sources)
    if first and last and first > last:
        raise BadInput(f"--from {first} is after --to {last}.", "Swap them.")
    with (
        engine(home) as reader,
        reader.finder.mirror.naming_urls(reader.work.report.events, reader.work.report.warnings),
    ):
        work, batch, replaced = reader.work, [], []
        intent = Intent(work.policy, tuple(patterns), first, last, replace, append, picks_from_files)
        intent = to_finished_days(work, intent, patterns)
        first, last = intent.first, intent.last
        work.batch = work.contents.last_batch + 1
        seen.reach(work, patterns, first, last)
        found = {}
        for table, its in patterns.items():
            if progress:
                progress(f"Finding the rows of {table}")
            found[table] = [reader.find(table, each, intent) for each in its]
        parents = {parent for table in found for parent in work.policy.lineage(table)[1:]}
        sent = {table: seen.without_copies(work, table, chain(*found[table])) for table in found}
        to_replace = [table for table in sent if _replaces(work, intent, table, sent)]
        for table, inputs in sent.items():
            replacing = table in to_replace
            if replacing and seen.make_room(work, table, inputs, intent.period(table), not skip_bad_rows):
                replaced.append(table)
            new, support = seen.new_and_support(
                work,
                table,
                inputs,
                first,
                last,
                table in parents,
                replacing=replacing,
                picks=picks_from_files,
            )
            if new and intent.is_unsure(table) and not work.policy.tables[table].public:
                whole = any(each.holds_other_time for each in new)
                repeats.check_period(work, table, intent.period(table), intent.way_out(table), whole=whole)
            for periods, is_support in ((support, True), (new, False)):
                if periods:
                    batch.append(reader.arrival_type(table)(work, table, periods, is_support, skip_bad_rows))
        if (has_new := not all(rows.support for rows in batch)) or _anything_due(work):
            _load(reader, batch, intent, replaced, progress)
            if has_new:
                work.contents.last_batch = work.batch
                work.contents.batches.append(
                    Batch(work.batch, work.time.now, bool(first and last), tuple(replaced))
                )
                work.report.events.append(f"This is batch {work.batch}.")
            if progress:
                progress("Sealing and storing")
            reader.commit(batch)
        return work.report


def _replaces(work: Workspace, intent: Intent, table: str, sent: Mapping[str, Sequence[Input]]) -> bool:
    if not intent.replaces(table):
        if intent.replace and not intent.append:
            work.report.warnings.append(f"{table} was not replaced. {BESIDE_PUBLIC}")
        return False
    # The same public file or snapshot again would change nothing.
    if work.policy.tables[table].public or not intent.asks_to_replace(table):
        return not seen.holds_just(work, table, sent[table])
    # Tables with time that came in one batch, and all come again, are replaced together.
    period = intent.period(table)
    own = seen.resent(work, table, sent[table]) if period else set()
    joining = (other for other in sent if table in dependencies.needed_by(work.policy, other))
    is_joined = any(not own & seen.resent(work, other, sent[other]) for other in joining)
    if is_joined and seen.only_serve_joins(work, table, sent[table], period):
        work.report.warnings.append(f"{table} was not replaced: its files only served a join.")
        return False
    return True


def _by_table(policy: Policy, sources: Sequence[tuple[str, str]]) -> dict[str, list[str]]:
    """Each table's patterns, with parents before their children."""
    if not sources:
        raise BadInput("There is nothing to ingest.", "Name the files as TABLE=FILE.")
    spellings = {name.lower(): name for name in policy.tables}
    paths: dict[str, list[str]] = {}
    for table, pattern in sources:
        if table.lower() not in spellings:
            raise BadInput(f"The policy has no table {table!r}.", did_you_mean(table, policy.tables))
        paths.setdefault(spellings[table.lower()], []).append(str(pattern))
    return dict(sorted(paths.items(), key=lambda item: len(policy.lineage(item[0]))))


def _anything_due(work: Workspace) -> bool:
    return any(
        retention.due_watermark(work.policy, table, work.policy.day_at(work.time.shown, table))
        > stored.facts.watermark
        for table, stored in work.contents.tables.items()
    )


def _load(
    reader: Reader,
    batch: Sequence[Arrival[Any]],
    intent: Intent,
    replaced: Collection[str],
    progress: Progress | None,
) -> None:
    """Read, check and stamp the rows, so that the workspace has them for the seal."""
    work, contents = reader.work, reader.work.contents
    for rows in batch:
        stored = contents.tables.get(rows.table)
        rows.read(stored.facts.columns if stored else None, progress)
        if not rows.support:
            seen.record(rows)
        pick_by_time(rows)
        for check in own_checks(rows):
            rows.reject(check)
        leave_out_erased(rows)
    _check_rollups_fit(reader.work, {rows.table for rows in batch if rows.spec.public})
    with_ids = [rows for rows in batch if isinstance(rows.spec.unit, str)]
    if has_new_ids := any(not rows.support for rows in with_ids):
        reader.reject_second_spellings(with_ids)
    for rows in batch:
        table, is_new = rows.table, not rows.support
        earlier = repeats.earlier_rows(work, table) if is_new and intent.is_unsure(table) else None
        stamp(rows, batch)
        if earlier:
            repeats.check_rows(work, table, earlier, intent.way_out(table))
        if is_new and table in replaced and not (rows.count or intent.asks_to_replace(table)):
            raise BadInput(
                f"The snapshot of {table} has no rows. Nothing was changed.",
                "Pass --replace to empty the table.",
            )
    removal.check_children(work, replaced, "Replace {} in the same command.".format)
    if has_new_ids:
        contents.id_style = style_with(contents.id_style, *reader.id_lengths(with_ids))


def _check_rollups_fit(work: Workspace, new_public: set[str]) -> None:
    """A rollup that doesn't fit the files' columns must fail now, not on the day that the rows are due."""
    facts = work.contents.facts(work.policy, work.today)
    check_models(facts)
    for name in work.policy.rollups:
        tables = rollup_tables(name, work.policy)
        if not all(table in work.contents.tables for table in tables):
            continue
        layout = plan_rollup(name, facts).layout
        sealed = [run.layouts[name] for run in facts.runs if name in run.layouts]
        if new_public.intersection(tables) and any(
            len(planned_names(each, layout)) < len(each) for each in sealed
        ):
            raise BadInput(
                f"The new file changes the type of a column that the rollup {name} has sealed.",
                "Keep each column's type, as by declaring it in the policy. Nothing was changed.",
            )
