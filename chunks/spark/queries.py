"""The query engine with `--engine spark`: open rows are read by Spark, and all else by DuckDB as ever."""

import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial

import pyarrow as pa

from chunks.querying.databases import Databases
from chunks.querying.engine import Engine, QuerySession, too_large
from chunks.querying.gathered import Gathered
from chunks.spark.cluster import Frame, Spark, plain_failures, start
from chunks.spark.gathered import SparkGathered
from chunks.spark.rows import SparkRows
from chunks.spark.workspace import check_shared, frame_of, stamped, stored_rows
from chunks.store.home import Home, Snapshot
from policy.types import DOUBLE, SqlType
from rewriter.facts import Facts
from rewriter.plan import SUBJECT, Plan, Release, rest_table, rows_table

LEAST_TIMEOUT_SECONDS = 600.0


class SparkEngine(Engine):
    def __init__(self, home: Home, spark: Spark | str) -> None:
        """`spark` is a session, or a master's URL at which to start one that lasts until `close`."""
        super().__init__(home)
        with ExitStack() as held:
            scratch = held.enter_context(home.scratch())
            self.spark = held.enter_context(start(spark, scratch)) if isinstance(spark, str) else spark
            self.no_files = scratch / "empty"
            self.no_files.mkdir()
            with plain_failures():
                check_shared(self.spark, scratch)
            self._held = held.pop_all()

    def check(self, plan: Plan, facts: Facts) -> None:
        """Refuses SQL that Spark can't run. It plans over an empty folder, so no refusal depends on rows."""
        relations = _tables(facts) | {
            name: columns
            for release in (*plan.releases, *(each.release for each in plan.estimates))
            for name, columns in _released(release).items()
        }
        with plain_failures(), closing(SparkRows(self.spark)) as rows:
            for sql in filter(None, (release.rows_sql for release in plan.releases)):
                for name in (name for name in relations if name in sql):
                    rows.name(name, stored_rows(self.spark, relations[name], [self.no_files]))
                rows.by_subject(sql)

    def close(self) -> None:
        with self._held:
            super().close()

    def _new_session(self, databases: Databases, snapshot: Snapshot, timeout: float) -> QuerySession:
        return _SparkSession(self, databases, snapshot, max(timeout, LEAST_TIMEOUT_SECONDS))


class _SparkSession(QuerySession):
    """A query's session. Its Spark jobs carry a tag, by which the watchdog's thread stops them."""

    def __init__(self, engine: SparkEngine, databases: Databases, snapshot: Snapshot, timeout: float) -> None:
        super().__init__(databases, engine._secret, timeout)
        spark, self._tag = engine.spark, secrets.token_hex(8)
        self._rows, self._snapshot, self._no_files = SparkRows(spark), snapshot, engine.no_files
        if hasattr(spark, "_jsc"):  # A classic session's own tags are unknown to its other threads.
            context = spark.sparkContext
            self._add_tag, self._remove_tag = context.addJobTag, context.removeJobTag
            self._stop_tagged = context.cancelJobsWithTag
        else:
            self._add_tag, self._remove_tag = spark.addTag, spark.removeTag
            self._stop_tagged = spark.interruptTag

    def gather(self, release: Release, domain: pa.Table | None) -> Gathered:
        if (sql := release.rows_sql) is None:
            return super().gather(release, domain)
        with self._quietly():
            spark, tables = self._rows.spark, _tables(self._snapshot.facts)
            for table, files in self._snapshot.row_files.items():
                if (name := rows_table(table)) in sql:
                    self._rows.name(name, stored_rows(spark, tables[name], files or [self._no_files]))
            for name, released in self._published.items():
                if name in sql:
                    self._rows.name(name, frame_of(spark, released))
            rows = self._rows.keep(self._rows.by_subject(sql).sortWithinPartitions(SUBJECT))
            fetch = partial(self._fetch_for, release)
            sealed = {"fetch": fetch, "secret": self._secret, "unpacked": self._databases.unpacked}
            return SparkGathered(release, domain, rows, self._collect, self._rows.keep, **sealed)

    def interrupt_if_late(self) -> None:
        super().interrupt_if_late()
        if time.monotonic() >= self._deadline:
            with suppress(Exception):
                self._stop_tagged(self._tag)

    def close(self) -> None:
        with closing(self._rows):
            super().close()

    def _collect(self, frame: Callable[[], Frame]) -> pa.Table:
        with self._quietly():
            self._add_tag(self._tag)
            try:
                return frame().toArrow()
            finally:
                self._remove_tag(self._tag)

    @contextmanager
    def _quietly(self) -> Iterator[None]:
        """Turns any failure into the one error that may be shown after the charge."""
        try:
            yield
        except Exception as error:
            self._note(error)
            raise too_large() from None


def _tables(facts: Facts) -> dict[str, Mapping[str, SqlType]]:
    return {
        rows_table(name): table.columns if facts.policy.tables[name].public else stamped(table.columns)
        for name, table in facts.tables.items()
    }


def _released(release: Release) -> dict[str, Mapping[str, SqlType]]:
    def doubles(names: Iterable[str]) -> dict[str, SqlType]:
        return {name + end: DOUBLE for name in names for end in ("", "_low", "_high")}

    keys = {key.name: key.type for key in release.keys}
    return {
        release.name: keys | doubles(each.name for each in release.statistics),
        rest_table(release.name): doubles(release.rest_columns),
    }
