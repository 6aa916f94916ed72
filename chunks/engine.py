"""Runs a plan's SQL: public queries where no private data is, and the gathering of private totals."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cache
from typing import TYPE_CHECKING

import duckdb
import pyarrow as pa

from chunks.databases import Database, Databases
from chunks.gathered import Gathered
from policy.errors import Refused, TooLarge
from rewriter.plan import Release

if TYPE_CHECKING:
    from chunks.home import Home, Snapshot


_log = logging.getLogger(__name__)

_FAILURES = (duckdb.Error, pa.ArrowException, MemoryError, OSError)
_EXHAUSTED = (duckdb.InterruptException, duckdb.OutOfMemoryException, MemoryError, TimeoutError)


def _too_large() -> TooLarge:
    """The one thing said about any failure on private data, whose own text could quote a row."""
    return TooLarge(
        "The query could not be finished within the limits on time and memory.",
        "Narrow the time range, join fewer tables, or ask for fewer groups.",
    )


class Engine:
    """Threads may share it. With `keep_hot`, tables that fit stay in memory after their first use."""

    def __init__(self, home: "Home", keep_hot: bool = False) -> None:
        self._home = home
        self._keep_hot = keep_hot
        self._secret = cache(home.key)
        self._lock = threading.Lock()
        self._current: Databases | None = None

    @contextmanager
    def session(self, snapshot: "Snapshot", timeout: float) -> Iterator["Session"]:
        """For one query, whose SQL may run for `timeout` seconds in all."""
        with self._lock:
            databases = self._current
            if databases is None or databases.broken or databases.version != snapshot.facts.version:
                self._retire()
                databases = self._current = Databases(self._home, snapshot, self._keep_hot)
            databases.sessions += 1
        try:
            with closing(Session(databases, self._secret, timeout)) as session:
                yield session
        finally:
            with self._lock:
                databases.sessions -= 1
                if databases is not self._current and not databases.sessions:
                    databases.close()

    def close(self) -> None:
        with self._lock:
            self._retire()

    def _retire(self) -> None:
        """Databases that are still in use are closed by their last session."""
        retired, self._current = self._current, None
        if retired is not None and not retired.sessions:
            retired.close()


class Session:
    def __init__(self, databases: Databases, secret: Callable[[str], bytes], timeout: float) -> None:
        self._databases = databases
        self._secret = secret
        self._deadline = time.monotonic() + timeout
        self._cursors: dict[Database, duckdb.DuckDBPyConnection] = {}
        self._published: dict[str, pa.Table] = {}
        self._registered: dict[tuple[Database, str], pa.Table] = {}
        self._closed = threading.Event()
        self._watcher = threading.Thread(target=self._interrupt_when_late, daemon=True)
        self._watcher.start()

    def public_rows(self, sql: str, max_rows: int) -> pa.Table:
        """Runs where there are only public tables and published releases, so its errors may be shown."""
        try:
            # Limited in DuckDB too, so that it never builds a result only to have it refused.
            relation = self._cursor(self._databases.public, sql).sql(sql)
            rows = relation.limit(max_rows + 1).to_arrow_table().rename_columns(relation.columns)
        except _EXHAUSTED:
            raise _too_large() from None
        except _FAILURES as error:
            self._note(error)
            if isinstance(error, duckdb.IOException | OSError):
                raise Refused("A public table can't be read.", "Ask the owner to check HOME.") from None
            cause = str(error).partition("\n")[0]
            raise Refused(f"The query failed on public values: {cause}", "Change that expression.") from None
        if len(rows) > max_rows:
            raise TooLarge(
                f"The result has more than {max_rows:,} rows.",
                "Add a filter or a LIMIT, or use coarser groups.",
            )
        return rows

    def publish(self, name: str, table: pa.Table) -> None:
        """Makes a released table visible to the later SQL of this session."""
        self._published[name] = table

    def gather(self, release: Release, domain: pa.Table | None) -> Gathered:
        """Reads private data: call it only after the charge."""
        try:
            return Gathered(
                release, domain, fetch=self._fetch, secret=self._secret, unpacked=self._databases.unpacked
            )
        except _FAILURES as error:
            self._note(error)
            raise _too_large() from None

    def close(self) -> None:
        self._closed.set()
        if time.monotonic() >= self._deadline:
            self._watcher.join()
        for cursor in self._cursors.values():
            cursor.close()

    def _fetch(self, sql: str) -> pa.Table:
        return self._cursor(self._databases.private, sql).sql(sql).to_arrow_table()

    def _cursor(self, database: Database, sql: str) -> duckdb.DuckDBPyConnection:
        """This session's connection, with all that `sql` reads."""
        if time.monotonic() >= self._deadline:
            raise TimeoutError
        database.provide(sql)
        if database not in self._cursors:
            self._cursors[database] = database.cursor()
        cursor = self._cursors[database]
        for name, table in self._published.items():
            if name in sql and self._registered.get((database, name)) is not table:
                cursor.register(name, table)
                self._registered[database, name] = table
        return cursor

    def _note(self, error: BaseException) -> None:
        if isinstance(error, duckdb.FatalException | duckdb.InternalException):
            self._databases.broken = True
        # These arise before any row is read. The text of any other error stays out of the log.
        early = isinstance(error, duckdb.ParserException | duckdb.BinderException | duckdb.CatalogException)
        _log.info("A query failed: %s", error if early else type(error).__name__)

    def _interrupt_when_late(self) -> None:
        """Keeps at it, because an interrupt between two statements is lost."""
        wait = min(self._deadline - time.monotonic(), threading.TIMEOUT_MAX)
        while not self._closed.wait(wait):
            wait = 0.05
            for cursor in list(self._cursors.values()):
                cursor.interrupt()
