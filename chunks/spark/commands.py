"""`hushql ingest` and `hushql seal` with `--engine spark`. They end in DuckDB's own `seal_and_commit`."""

import secrets
from collections.abc import Sequence
from datetime import date
from pathlib import Path

import pyarrow.parquet as pq

from chunks.ingest import command as steps
from chunks.ingest.staging import SourceFile, Staged
from chunks.ingest.stamping import stamp
from chunks.reading import Progress, expand
from chunks.sealing.command import seal_in
from chunks.sealing.row_files import store_new_rows
from chunks.sealing.runs import seal_and_commit
from chunks.sealing.workspace import Workspace
from chunks.spark import checks, sources, stamping
from chunks.spark.cluster import Spark
from chunks.spark.reading import read_typed
from chunks.spark.sources import Found
from chunks.spark.workspace import SparkWorkspace, open_workspace
from chunks.store.home import Home
from chunks.store.report import Report


def seal(home: Home, spark: Spark, *, before: date | None = None, by_hand: bool = True) -> Report:
    with open_workspace(home, spark) as work:
        return seal_in(work, before=before, by_hand=by_hand)


def ingest(
    home: Home,
    spark: Spark,
    sources: Sequence[tuple[str, str]],
    *,
    first: date | None = None,
    last: date | None = None,
    skip_bad_rows: bool = False,
    replace: bool = False,
    progress: Progress | None = None,
) -> Report:
    """As `chunks.ingest.command.ingest`. A source may also be any URI that Spark reads, or catalog:NAME."""
    patterns = steps.by_table(home.policy, sources)
    steps.check_options(home.policy, patterns, first, last, replace)
    with open_workspace(home, spark) as work:
        batch = _Batch(work, first, last, skip_bad_rows)
        for table, its_patterns in patterns.items():
            if progress:
                progress(f"Reading {table}")
            if work.policy.tables[table].public:
                batch.add_public(table, its_patterns, replace)
            else:
                batch.add_private(table, its_patterns)
        if not work.new and not steps.anything_due(work):
            return work.report
        steps.check_rollups_fit(work)
        checks.check_spellings(work)
        if progress:
            progress("Sealing and storing")
        seal_and_commit(work, store=batch.store, last_check=batch.check_unchanged)
        return work.report


class _Batch:
    def __init__(self, work: SparkWorkspace, first: date | None, last: date | None, skipping: bool) -> None:
        self._work = work
        self._spark = work.engine.spark
        self._period = first, last
        self._skipping = skipping
        self._read: list[Found] = []

    def add_private(self, table: str, patterns: Sequence[str]) -> None:
        work, by_digest = self._work, dict[str, Found]()
        for found in (found for pattern in patterns for found in sources.find(self._spark, pattern)):
            if (twin := by_digest.setdefault(found.digest, found)) is not found:
                steps.skip(work, table, Path(found.shown), f"it is the same as {twin.shown}")
        files = [SourceFile(Path(each.shown), each.digest, None, each.stat) for each in by_digest.values()]
        new, support = steps.sort_out(work, table, files, *self._period)
        for its_files, is_support in ((support, True), (new, False)):
            if its_files:
                its_sources = [by_digest[file.digest] for file in its_files]
                typed = read_typed(self._spark, work, table, its_sources)
                if not is_support:
                    steps.register(work, table, its_files, typed.columns)
                arrival = stamping.Arrival(table, its_files, its_sources, is_support)
                stamping.stamp(work, arrival, typed, skip_bad_rows=self._skipping)
                self._read += its_sources

    def add_public(self, table: str, patterns: Sequence[str], replace: bool) -> None:
        """Public tables are kept in HOME and read by DuckDB, from a copy if only Spark can reach them."""
        work = self._work
        paths = [
            path
            for each in patterns
            for path in (self._copy(each) if sources.is_remote(each) else expand(each))
        ]
        files = steps.digest_files(work, table, paths)
        if replace:
            steps.forget_unless_same(work, table, files)
        if new := steps.sort_out(work, table, files, *self._period)[0]:
            staged = Staged(work.db, table, new, work.report, support=False, skip_bad_rows=self._skipping)
            stored = work.contents.tables.get(table)
            staged.read(work.policy, stored.facts.columns if stored else None, work.scratch, None)
            steps.register(work, table, new, staged.columns)
            stamp(work, staged)

    def _copy(self, pattern: str) -> list[Path]:
        folder = self._work.scratch / secrets.token_hex(8)
        folder.mkdir()
        if pattern.startswith(sources.CATALOG):
            rows = sources.catalog_table(self._spark, pattern).toArrow()
            # Sorted, so that the same table gives the same file, which is then not counted again.
            rows = rows.sort_by([(name, "ascending") for name in rows.column_names]).combine_chunks()
            pq.write_table(rows, folder / "table.parquet")
        else:
            for number, (place, content) in enumerate(sources.contents(self._spark, pattern)):
                (folder / f"{number}-{place.rpartition('/')[2]}").write_bytes(content)
        return sorted(folder.iterdir())

    def store(self, _: Workspace, table: str, watermark: date) -> None:
        if self._work.policy.tables[table].public:
            store_new_rows(self._work, table, watermark)
        else:
            self._work.store_open_rows(table, watermark)

    def check_unchanged(self) -> None:
        sources.check_unchanged(self._spark, self._read)
