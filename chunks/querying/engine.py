"""Runs a plan's SQL: public queries where no private data is, and the gathering of private totals."""

import hashlib
import logging
import math
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from datetime import date
from functools import cache, partial
from typing import TYPE_CHECKING, Any, TypeVar

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from chunks.querying.coded_keys import as_codes, with_dictionaries
from chunks.querying.databases import Database, Databases
from chunks.querying.gather_sql import only_adds_up
from chunks.querying.gathered import Gathered
from chunks.querying.long_text import check_long_text, without_long_text
from chunks.querying.rest_files import RestFiles
from chunks.querying.sketch_functions import refusal_in
from chunks.querying.statements import Statement
from chunks.store.publications import PublishedCells
from chunks.store.rest_cells import RestCells, Union
from policy.errors import HushqlError, Refused, TooLarge
from rewriter.facts import Facts
from rewriter.plan import Plan, Release, rows_table
from rewriter.watchdog import Watchdog

if TYPE_CHECKING:
    from chunks.store.home import Home, Snapshot


_log = logging.getLogger(__name__)

Rows = TypeVar("Rows", bound=Sized)

_STALE_CHECK_SECONDS = 2.0
_BATCH_ROWS = 2**16
_ENTRY_BYTES = 2**16
"""What any kept result counts for at least, which limits their number."""
_WORTH_THREADS, _MOST_CORES = 400_000, 8
_UNGROUPED_ROW_BYTES, _UNGROUPED_MEASURE_BYTES = 400, 32
"""Of `scan_memory`, for each row of a table that leaves DuckDB without being grouped."""
_FAILURES = (duckdb.Error, pa.ArrowException, MemoryError, OSError)
EXHAUSTED = (duckdb.InterruptException, duckdb.OutOfMemoryException, MemoryError, TimeoutError)


def too_large() -> TooLarge:
    """The one thing said about any failure on private data, whose own text could quote a row."""
    return TooLarge(
        "The query could not be finished within the limits on time and memory.",
        "Narrow the time range, join fewer tables, or ask for fewer groups. The owner can raise `limits`.",
    )


def retry_notice(error: BaseException) -> str:
    """For the owner's log. It leaves out the error's text, which may quote a row."""
    told = f"A statement on private rows raised {type(error).__name__}, and was run again guarded."
    return f"{told} This is a bug in hushql: please report it."


class Engine:
    """Threads may share it. With `keep_hot`, tables that fit stay in memory after their first use."""

    spark: Any = None
    """The session that reads open rows, if it is not DuckDB that does."""

    def __init__(self, home: "Home", keep_hot: bool = False) -> None:
        self._home = home
        self._keep_hot = keep_hot
        self._secret = cache(home.key)
        self._lock = threading.Lock()
        self._watchdog = Watchdog()
        self._current: Databases | None = None
        self._rest: RestFiles | None = None

    @contextmanager
    def session(self, snapshot: "Snapshot", timeout: float) -> Iterator["QuerySession"]:
        """For one query, whose SQL may run for `timeout` seconds in all."""
        with self._lock:
            databases = self._current
            if databases is not None and snapshot.facts.version < databases.version:
                databases = Databases(self._home, snapshot, False, self._rest)  # A commit overtook it.
            elif databases is None or databases.broken or databases.version != snapshot.facts.version:
                databases = self._advance(snapshot)
            databases.sessions += 1
        try:
            with (
                closing(self._new_session(databases, snapshot, timeout)) as session,
                self._watchdog.watching(session.interrupt_if_late),
            ):
                yield session
        finally:
            with self._lock:
                databases.sessions -= 1
                if databases is not self._current and not databases.sessions:
                    databases.close()

    def follow(self, snapshot: "Snapshot") -> None:
        """Lets go of an earlier version's rows now, and not at the next query."""
        with self._lock:
            if self._current and self._current.version < snapshot.facts.version:
                self._advance(snapshot)

    def load_rows(self, plan: Plan, snapshot: "Snapshot") -> None:
        """Brings the plan's tables into memory ahead of time. Only their names count, and no filter."""
        if self._keep_hot and not self.spark:
            with self.session(snapshot, math.inf) as session:
                session.load_rows(" ".join(release.rows_sql or "" for release in plan.releases))

    def check(self, plan: Plan, facts: Facts) -> None:
        """Refuses, before any charge, a plan that this engine can't run. DuckDB runs them all."""

    def close(self) -> None:
        with self._lock:
            self._retire()
            self._rest = None

    def _new_session(self, databases: Databases, snapshot: "Snapshot", timeout: float) -> "QuerySession":
        return QuerySession(databases, self._secret, timeout)

    def _advance(self, snapshot: "Snapshot") -> Databases:
        databases = Databases(self._home, snapshot, self._keep_hot, self._rest, self._current)
        self._retire()
        self._current, self._rest = databases, databases.rest
        if self._keep_hot or self.spark:  # A server on Spark still keeps exact cells here.
            threading.Thread(target=self._retire_when_stale, args=[databases], daemon=True).start()
        return databases

    def _retire(self) -> None:
        """Databases that are still in use are closed by their last session."""
        retired, self._current = self._current, None
        if retired is not None:
            retired.retired.set()
            if not retired.sessions:
                retired.close()

    def _retire_when_stale(self, databases: Databases) -> None:
        """Erased rows must leave an idle server's memory and spill files too, without waiting for a query."""
        stale = False
        while not stale and not databases.retired.wait(_STALE_CHECK_SECONDS):
            stale = True
            with suppress(HushqlError, OSError, sqlite3.Error), self._home.reading() as snapshot:
                if snapshot.facts.version != databases.version:
                    with self._lock:
                        if databases is self._current:
                            self._advance(snapshot)
                stale = False
        with self._lock:
            if databases is self._current:
                self._retire()
                self._rest = None


class QuerySession:
    def __init__(self, databases: Databases, secret: Callable[[str], bytes], timeout: float) -> None:
        self._databases = databases
        self._secret = secret
        self._deadline = time.monotonic() + timeout
        self._unwanted: Callable[[], bool] = lambda: False
        self._room = databases.scan_memory
        self._cursors: dict[Database, duckdb.DuckDBPyConnection] = {}
        self._published: dict[str, pa.Table] = {}
        self._registered: dict[tuple[Database, str], pa.Table] = {}
        self._private = databases.private
        self._unread: Mapping[str, frozenset[date]] = {}
        self._narrowed: dict[tuple[Database, str], frozenset[date]] = {}
        self._faults: list[tuple[int, str]] = []
        self._statements: list[tuple[Database, Statement]] = []
        self.sources = databases.sources
        """Those of `RestRollupSource.shared`, which last as long as this version."""

    def public_rows(self, sql: str, max_rows: int) -> pa.Table:
        """Runs where there are only public tables and published releases, so its errors may be shown.

        Rows that read no release follow from this version's public facts, and are kept for later queries.
        """

        def fetch() -> pa.Table:
            relation = self._cursor(self._databases.public, sql).sql(sql)
            limited, texts = relation.limit(max_rows + 1), [str(type) == "VARCHAR" for type in relation.types]
            if any(texts):
                rows = limited.project(without_long_text(texts)).to_arrow_table()
                if not check_long_text(pc.sum(rows.column(len(texts)), min_count=0).as_py()):
                    return rows.remove_column(len(texts)).rename_columns(relation.columns)
            return limited.to_arrow_table().rename_columns(relation.columns)

        run = partial(self._public, max_rows, fetch)
        if self.reads_release(sql):
            return run()
        return self._databases.public_rows.get(
            (sql, max_rows), run, lambda rows: rows.get_total_buffer_size() + len(sql) + _ENTRY_BYTES
        )

    def public_values(
        self, sql: str, max_rows: int, simple: bool = False, texts: Sequence[bool] = ()
    ) -> list[tuple[Any, ...]]:
        """`public_rows` as Python's values, which is quicker for a small result.

        `texts` says of each column whether it is text, whose size is then limited.
        """
        limited = f"FROM ({sql}) LIMIT {max_rows + 1}"

        def values(query: str) -> list[tuple[Any, ...]]:
            rows = self._prepared(self._databases.simple_public, query, Statement.values) if simple else None
            if rows is None:
                rows = self._cursor(self._databases.public, sql).execute(query).fetchall()
            return rows

        def fetch() -> list[tuple[Any, ...]]:
            if any(texts):
                rows = values(f"SELECT {without_long_text(texts)} FROM ({limited})")
                if not check_long_text(sum(row[-1] for row in rows)):
                    return [row[:-1] for row in rows]
            return values(limited)

        return self._public(max_rows, fetch)

    def _public(self, max_rows: int, fetch: Callable[[], Rows]) -> Rows:
        """`fetch` limits the rows in DuckDB too, so that it never builds a result only to have it refused."""
        try:
            rows = fetch()
        except EXHAUSTED:
            raise too_large() from None
        except _FAILURES as error:
            self._note(error)
            if isinstance(error, duckdb.IOException | OSError):
                raise Refused("A public table can't be read.", "Ask the owner to check HOME.") from None
            cause = str(error).partition("\n")[0]
            if refusal := refusal_in(cause):
                raise refusal from None
            raise Refused(f"The query failed on public values: {cause}", "Change that expression.") from None
        if len(rows) > max_rows:
            raise TooLarge(
                f"The result has more than {max_rows:,} rows.",
                "Add a filter or a LIMIT, or use coarser groups.",
            )
        return rows

    def at_rest(self, rollup: str) -> tuple[Mapping[int, RestCells], Sequence[Union]]:
        """Its cells by run, and its unions. Their values are private, and reading them takes a fixed time."""
        began = time.monotonic()
        loaded = self._databases.at_rest(rollup)
        self._deadline += time.monotonic() - began
        return loaded

    def published(self, rollup: str) -> Mapping[int, PublishedCells]:
        """Its published cells by run, from files that hold released values alone."""
        began = time.monotonic()
        loaded = self._databases.published(rollup)
        self._deadline += time.monotonic() - began
        return loaded

    def add_table(self, name: str, table: pa.Table) -> None:
        """Makes a released table visible to the later SQL of this session."""
        self._published[name] = table

    def reads_release(self, sql: str) -> bool:
        return any(name in sql for name in self._published)

    def gather(self, release: Release, domain: pa.Table | None) -> Gathered:
        """Reads private data: call it only after the charge."""
        self._room = self._databases.scan_memory
        self._unread = release.work.unread if release.work else {}
        try:
            if release.tuned and any(map(self._finds_rows, release.tuned.unless)):
                release = replace(release, tuned=None)
            elif release.tuned:
                release = replace(release, rows_sql=release.tuned.sql)
            return Gathered(
                release,
                domain,
                fetch=partial(self._fetch_for, release),
                secret=self._secret,
                unpacked=self._databases.unpacked,
                ungrouped=only_adds_up(release) and self._fits_ungrouped(release),
                cores=self._cores_for(release),
            )
        except _FAILURES as error:
            self._note(error)
            raise too_large() from None

    def load_rows(self, sql: str) -> None:
        try:
            self._private.provide(sql)
        except _FAILURES as error:  # A query meets it again.
            self._note(error)

    def deadline(self) -> float:
        """When its SQL is interrupted, in `time.monotonic`."""
        return self._deadline

    def give_up_when(self, unwanted: Callable[[], bool]) -> None:
        """Brings the deadline forward then. Only for a session that reads nothing private."""
        self._unwanted = unwanted

    def interrupt_if_late(self) -> None:
        if self._unwanted():
            self._deadline = -math.inf
        if time.monotonic() >= self._deadline:
            for cursor in list(self._cursors.values()):
                cursor.interrupt()
            for _, statement in list(self._statements):
                statement.cursor.interrupt()

    def close(self) -> None:
        for database, statement in self._statements:
            database.statements.give_back(statement)
        for cursor in self._cursors.values():
            cursor.close()
        if self._private is not self._databases.private:
            self._private.close()
        for level, line in self._faults:  # Only now, or the log would show the work's end before the wait's.
            _log.log(level, line)

    def _finds_rows(self, sql: str) -> bool:
        """Whether `sql` gives a row, cached. A failure counts as yes, so the caller takes the plain way."""
        known = self._databases.finds_rows
        if sql not in known:
            unread, self._unread = self._unread, {}  # The result serves queries of any chunks.
            try:
                known[sql] = len(self._fetch(f"{sql} LIMIT 1")) > 0
            except _FAILURES as error:
                self._recover_from(error)
            self._unread = unread
        return known.get(sql, True)

    def _fits_ungrouped(self, release: Release) -> bool:
        """Whether the whole table fits in memory. Filters are ignored, so no query can steer the choice."""
        if not (release.work and (table := release.work.only_table)):
            return False
        row_bytes = _UNGROUPED_ROW_BYTES + _UNGROUPED_MEASURE_BYTES * len(release.measures)
        return not self._has_more_rows(table, self._databases.scan_memory // row_bytes)

    def _cores_for(self, release: Release) -> int:
        """On small tables, threads cost more than they save. Here too, no query can steer the choice."""
        tables = release.work.unread if release.work else ()
        large = any(self._has_more_rows(table, _WORTH_THREADS) for table in tables)
        return min(os.cpu_count() or 1, _MOST_CORES) if large else 1

    def _has_more_rows(self, table: str, than: int) -> bool:
        """The limit is lowered by a secret share of up to a half, so that nobody is likely to tip it."""
        than -= than * int.from_bytes(hashlib.sha256(b"rows" + self._secret("pick")).digest()[:4]) >> 33
        return self._finds_rows(f"SELECT 1 FROM {rows_table(table)} HAVING count(*) > {than}")

    def _fetch_for(self, release: Release, sql: str) -> pa.Table:
        """No generated SQL should raise. If one does, that must not show, so it is run again guarded."""
        room, sealed = self._room, release.sealed
        only_simple_cells = release.rows_sql is None and sealed and sealed.simple
        try:
            return self._fetch_cells(sql) if only_simple_cells else self._fetch(sql)
        except _FAILURES as error:
            self._recover_from(error)
        self._room = room
        if release.rows_sql and release.guarded_sql and release.rows_sql in sql:
            sql = sql.replace(release.rows_sql, release.guarded_sql)
        elif sealed and sealed.guarded_sql:
            sql = sql.replace(sealed.cells_sql, sealed.guarded_sql)
        return self._fetch(sql)

    def _recover_from(self, error: BaseException) -> None:
        """Raises it again if a limit was met. After a fatal error, goes on in a database of its own."""
        if self._met_a_limit(error):
            raise error
        self._faults.append((logging.WARNING, retry_notice(error)))
        if _is_fatal(error) and self._private is self._databases.private:
            self._databases.broken = True
            self._private = self._databases.new_private(keep_hot=False)

    def _fetch(self, sql: str) -> pa.Table:
        """Runs `sql` on private data. The result is outside DuckDB's limit, so it is counted as it comes."""
        batches, cursor = [], self._cursor(self._private, sql)
        relation = cursor.sql(sql)
        if dictionaries := self._databases.dictionaries.of(relation):
            relation = cursor.sql(as_codes(sql, dictionaries))
        with relation.to_arrow_reader(_BATCH_ROWS) as reader:
            for batch in reader:
                self._room -= batch.get_total_buffer_size()
                if self._room < 0:
                    raise MemoryError
                batches.append(batch)
            return with_dictionaries(pa.Table.from_batches(batches, reader.schema), dictionaries)

    def _fetch_cells(self, sql: str) -> pa.Table:
        databases = self._databases
        if databases.has_few_cells:
            cells = self._prepared(databases.simple_private, sql, Statement.table)
            if cells is not None and cells.get_total_buffer_size() <= self._room:
                return cells
        return self._fetch(sql)

    def _prepared(
        self, database: Database, sql: str, read: Callable[[Statement, dict[str, pa.Table]], Rows]
    ) -> Rows | None:
        """Runs `sql` as a kept statement. None if the simple database fails: the full one then tries."""
        try:
            self._provide(database, sql)
            tables = {name: table for name, table in self._published.items() if name in sql}
            statement = database.statements.take(sql, tables)
            self._statements.append((database, statement))
            rows = read(statement, tables)
        except (duckdb.FatalException, duckdb.InternalException, duckdb.InterruptException):
            raise
        except duckdb.Error:
            return None
        statement.sound = True
        return rows

    def _provide(self, database: Database, sql: str) -> None:
        if time.monotonic() >= self._deadline:
            raise TimeoutError
        began = time.monotonic()
        database.provide(sql)
        self._deadline += time.monotonic() - began  # Loading serves every later query too.

    def _cursor(self, database: Database, sql: str) -> duckdb.DuckDBPyConnection:
        """This session's connection, with all that `sql` reads."""
        self._provide(database, sql)
        if database not in self._cursors:
            self._cursors[database] = database.cursor()
        cursor = self._cursors[database]
        for name, table in self._published.items():
            if name in sql and self._registered.get((database, name)) is not table:
                cursor.register(name, table)
                self._registered[database, name] = table
        for name in list(database.on_disk):
            unread = self._unread.get(name, frozenset())
            if unread != self._narrowed.get((database, name), frozenset()):
                database.leave_out(name, unread, cursor)
                self._narrowed[database, name] = unread
        return cursor

    def _met_a_limit(self, error: BaseException) -> bool:
        """Whether time or memory ran out. For an error that came through Arrow, only its text tells."""
        out_of_memory = str(error).startswith("Out of Memory Error")
        return isinstance(error, EXHAUSTED) or out_of_memory or time.monotonic() >= self._deadline

    def _note(self, error: BaseException) -> None:
        """Only the error's type is logged, as its text may quote a row or the SQL."""
        if _is_fatal(error):
            self._databases.broken = True
        if not self._met_a_limit(error):  # Which limit was met depends on the rows.
            self._faults.append((logging.INFO, f"A query failed: {type(error).__name__}"))


def _is_fatal(error: BaseException) -> bool:
    in_a_result = str(error).startswith(("FATAL Error", "INTERNAL Error"))
    return isinstance(error, duckdb.FatalException | duckdb.InternalException) or in_a_result
