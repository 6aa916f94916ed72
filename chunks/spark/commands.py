"""`hushql ingest` and `hushql seal` with `--engine spark`. The procedures are those that DuckDB follows."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from functools import partial, reduce
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from chunks.ingest import command
from chunks.ingest.arrival import Arrival
from chunks.ingest.inputs import Input, LocalFile
from chunks.ingest.intent import Intent
from chunks.ingest.moved_files import known_digests
from chunks.ingest.people import ID_LENGTHS, ONE_SPELLING, PLAIN_ID
from chunks.ingest.reader import Reader
from chunks.sealing.command import seal_in
from chunks.sealing.row_files import store_new_rows
from chunks.sealing.runs import seal_and_commit
from chunks.sealing.workspace import Workspace
from chunks.spark import sources
from chunks.spark.cluster import Spark
from chunks.spark.dialect import spark_name
from chunks.spark.stamping import SparkArrival
from chunks.spark.workspace import SparkWorkspace, open_workspace
from chunks.store.home import Home
from chunks.store.report import Report, counted
from policy.addresses import is_database
from policy.errors import BadInput


def seal(
    home: Home, spark: Spark, *, before: date | None = None, by_hand: bool = True, trust_clock: bool = False
) -> Report:
    with open_workspace(home, spark) as work:
        return seal_in(work, before=before, by_hand=by_hand, trust_clock=trust_clock)


def ingest(home: Home, spark: Spark, sources: Sequence[tuple[str, str]], **options: Any) -> Report:
    """As `chunks.ingest.command.ingest`. A source may also be any URI that Spark reads, or catalog:NAME."""
    return command.ingest(home, sources, engine=partial(_open_reader, spark), **options)


@contextmanager
def _open_reader(spark: Spark, home: Home) -> Iterator[Reader]:
    with open_workspace(home, spark) as work:
        yield _SparkReader(work)


class _SparkReader(Reader):
    """Public tables are kept in HOME and read by DuckDB, from a copy if only Spark can reach them."""

    work: SparkWorkspace

    def find(self, table: str, pattern: str, intent: Intent) -> Sequence[Input]:
        if not self.work.policy.tables[table].public:
            if is_database(pattern):
                raise BadInput(
                    f"On Spark, the private table {table} can't come straight from a database.",
                    "Leave out --engine spark, or add the table to Spark's catalog and write catalog:NAME.",
                )
            known = known_digests(self.work, table)
            return [
                replace(each, digest=known(each)) for each in sources.find(self.work.engine.spark, pattern)
            ]
        if sources.is_remote(pattern) and not is_database(pattern):
            return [LocalFile(path) for path in self._copy(pattern)]
        return super().find(table, pattern, intent)

    def arrival_type(self, table: str) -> type[Arrival[Any]]:
        return super().arrival_type(table) if self.work.policy.tables[table].public else SparkArrival

    def reject_second_spellings(self, batch: Sequence[Arrival[Any]]) -> None:
        """Spark knows its good rows only once they are stamped, so `id_lengths` makes this check."""

    def id_lengths(self, batch: Sequence[Arrival[Any]]) -> Sequence[int | None]:
        work, specs = self.work, self.work.policy.tables
        units = {name: unit for name in work.contents.tables if isinstance(unit := specs[name].unit, str)}
        ids = (
            work.frame(name, support=True).selectExpr(f"CAST({spark_name(unit)} AS STRING) AS id")
            for name, unit in units.items()
        )
        view = work.engine.name("ids", reduce(lambda a, b: a.union(b), ids).distinct())
        ((twice, shortest, padded),) = self.work.engine.spark.sql(
            f"SELECT count_if(twice), min(shortest), max(padded) "
            f"FROM (SELECT min(id) <> max(id) AS twice, {ID_LENGTHS} FROM {view} GROUP BY {PLAIN_ID})"
        ).collect()
        if twice:
            columns = ", ".join(f"{name}.{unit}" for name, unit in units.items())
            raise BadInput(f"{columns}: {counted(twice, 'id')} with a second spelling.", ONE_SPELLING)
        return shortest, padded

    def commit(self, batch: Sequence[Arrival[Any]]) -> None:
        read = [each for rows in batch if isinstance(rows, SparkArrival) for each in rows.inputs]
        unchanged = partial(sources.check_unchanged, self.work.engine.spark, read)
        seal_and_commit(self.work, store=self._store, last_check=unchanged)

    def _store(self, work: Workspace, table: str, watermark: date) -> None:
        if work.policy.tables[table].public:
            store_new_rows(work, table, watermark)
        else:
            self.work.store_open_rows(table, watermark)

    def _copy(self, pattern: str) -> list[Path]:
        folder = self.work.scratch / secrets.token_hex(8)
        folder.mkdir()
        if pattern.startswith(sources.CATALOG):
            rows = sources.catalog_table(self.work.engine.spark, pattern).toArrow()
            # Sorted, so that the same table gives the same file, which is then not counted again.
            rows = rows.sort_by([(name, "ascending") for name in rows.column_names]).combine_chunks()
            pq.write_table(rows, folder / "table.parquet")
        else:
            for number, (place, content) in enumerate(sources.contents(self.work.engine.spark, pattern)):
                (folder / f"{number}-{place.rpartition('/')[2]}").write_bytes(content)
        return sorted(folder.iterdir())
