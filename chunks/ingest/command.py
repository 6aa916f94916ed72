"""`hushql ingest`: one atomic batch of files."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path

from chunks.ingest.people import check_spellings
from chunks.ingest.staging import SourceFile, Staged, stat_of, unit_column
from chunks.ingest.stamping import check_cells, stamp
from chunks.reading import Progress, digest, expand
from chunks.sealing import dependencies
from chunks.sealing.runs import seal_and_commit
from chunks.sealing.workspace import Workspace, open_workspace
from chunks.store import retention
from chunks.store.catalog import SeenFile, StoredTable
from chunks.store.home import Home
from chunks.store.report import Report
from policy.errors import BadInput, did_you_mean
from policy.model import Policy
from policy.types import SqlType
from rewriter.facts import TableFacts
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
    progress: Progress | None = None,
) -> Report:
    """Take in (table, file or glob or folder) pairs, and seal what is due. `replace` is for public tables."""
    patterns = by_table(home.policy, sources)
    paths = {table: [path for each in its for path in expand(each)] for table, its in patterns.items()}
    check_options(home.policy, paths, first, last, replace)
    with open_workspace(home) as work:
        batch = []
        for table, its_paths in paths.items():
            files = digest_files(work, table, its_paths)
            if replace and work.policy.tables[table].public:
                forget_unless_same(work, table, files)
            new, support = sort_out(work, table, files, first, last)
            for its_files, is_support in ((support, True), (new, False)):
                if its_files:
                    staged = Staged(
                        work.db,
                        table,
                        its_files,
                        work.report,
                        support=is_support,
                        skip_bad_rows=skip_bad_rows,
                    )
                    batch.append(staged)
        if all(staged.support for staged in batch) and not anything_due(work):
            return work.report
        _load(work, batch, progress)
        if progress:
            progress("Sealing and storing")
        seal_and_commit(work)
        return work.report


def check_options(
    policy: Policy, tables: Iterable[str], first: date | None, last: date | None, replace: bool
) -> None:
    if first and last and first > last:
        raise BadInput(f"--from {first} is after --to {last}.", "Swap them.")
    if replace and not any(policy.tables[table].public for table in tables):
        raise BadInput("Only a public table can be replaced.", "A private table's batches always add up.")


def by_table(policy: Policy, sources: Sequence[tuple[str, str]]) -> dict[str, list[str]]:
    """Parents come before their children."""
    if not sources:
        raise BadInput("There is nothing to ingest.", "Name the files as TABLE=FILE.")
    spellings = {name.lower(): name for name in policy.tables}
    paths: dict[str, list[str]] = {}
    for table, pattern in sources:
        if table.lower() not in spellings:
            raise BadInput(f"The policy has no table {table!r}.", did_you_mean(table, policy.tables))
        paths.setdefault(spellings[table.lower()], []).append(str(pattern))
    return dict(sorted(paths.items(), key=lambda item: len(policy.lineage(item[0]))))


def digest_files(work: Workspace, table: str, paths: Sequence[Path]) -> list[SourceFile]:
    files: dict[str, SourceFile] = {}
    for path in paths:
        stat = stat_of(path)
        file = SourceFile(path, digest(path), None, stat)
        if files.setdefault(file.digest, file) is not file:
            skip(work, table, path, f"it is the same as {files[file.digest].path}")
    return list(files.values())


def forget_unless_same(work: Workspace, table: str, files: Sequence[SourceFile]) -> None:
    stored = work.contents.tables.get(table)
    if stored and {seen.digest for seen in stored.seen} != {file.digest for file in files}:
        del work.contents.tables[table]
        work.report.events.append(f"{table}: replaced its earlier rows.")


def sort_out(
    work: Workspace, table: str, files: Sequence[SourceFile], first: date | None, last: date | None
) -> tuple[list[SourceFile], list[SourceFile]]:
    """The files to count, and those seen before that bring back erased rows which other tables need."""
    stored = work.contents.tables.get(table)
    seen = {file.digest: file for file in stored.seen} if stored else {}
    new, support = [file for file in files if file.digest not in seen], []
    for file in files:
        if file.digest in seen:
            skip(work, table, file.path, "it was ingested before, and is not counted again")
            if seen[file.digest] in work.unsent[table] and dependencies.is_needed(work.policy, table):
                work.unsent[table].remove(seen[file.digest])
                support.append(replace(file, period=seen[file.digest].period))
    if new:
        if not work.policy.tables[table].public and work.policy.tables[table].keep_days is not None:
            dependencies.check_something_kept(work.policy, table)
        if not stored:
            dependencies.check_not_sealed_early(work, table)
        period = retention.batch_period(work.policy, work.contents, table, first, last, work.today)
        new = [replace(file, period=period) for file in new]
    return new, support


def skip(work: Workspace, table: str, path: Path, reason: str) -> None:
    work.report.files_skipped.append(str(path))
    work.report.events.append(f"{table}: skipped {path}: {reason}.")


def anything_due(work: Workspace) -> bool:
    return any(
        retention.due_watermark(work.policy, table, work.today) > stored.facts.watermark
        for table, stored in work.contents.tables.items()
    )


def _load(work: Workspace, batch: Sequence[Staged], progress: Progress | None) -> None:
    for staged in batch:
        stored = work.contents.tables.get(staged.table)
        staged.read(work.policy, stored.facts.columns if stored else None, work.scratch, progress)
        if not staged.support:
            register(work, staged.table, staged.files, staged.columns)
        if unit := unit_column(work.policy, staged.table):
            check_cells(work, staged, unit)
    check_rollups_fit(work)
    _check_ids(work, batch)
    for staged in batch:
        stamp(work, staged)


def register(
    work: Workspace, table: str, files: Sequence[SourceFile], columns: Mapping[str, SqlType]
) -> None:
    first_facts = TableFacts(columns, watermark=work.watermark(table))
    stored = work.contents.tables.setdefault(table, StoredTable(first_facts))
    named = dependencies.is_needed(work.policy, table)
    stored.seen += [SeenFile(each.digest, each.path.name if named else "", each.period) for each in files]
    chunks = retention.chunks_of(work.policy, table, files[0].period)
    stored.facts = replace(stored.facts, covered=stored.facts.covered | chunks)
    if not work.policy.tables[table].public:
        work.batch_chunks[table] = chunks


def check_rollups_fit(work: Workspace) -> None:
    """A rollup that doesn't fit the files' columns must fail now, not on the day that the rows are due."""
    facts = work.contents.facts(work.policy, work.today)
    check_models(facts)
    for name in work.policy.rollups:
        if all(table in work.contents.tables for table in rollup_tables(name, work.policy)):
            plan_rollup(name, facts)


def _check_ids(work: Workspace, batch: Sequence[Staged]) -> None:
    units = {name: table.unit for name, table in work.policy.tables.items() if isinstance(table.unit, str)}
    arriving = [(staged, units[staged.table]) for staged in batch if staged.table in units]
    if any(not staged.support for staged, _ in arriving):
        stored = [
            (work.stored(table), unit) for table, unit in units.items() if table in work.contents.tables
        ]
        work.contents.id_style = check_spellings(work.db, arriving, stored, work.contents.id_style)
