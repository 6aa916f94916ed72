"""The ledger's SQLite file: its format, and transactions that are safe across threads and processes."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from policy.errors import BadInput, HushqlError

_BUSY_SECONDS = 30

# Amounts are decimal text, because SQLite's numbers are binary floats.
_FORMAT_1 = (
    "CREATE TABLE rule (accounting TEXT NOT NULL, renew TEXT NOT NULL)",
    """CREATE TABLE analysts (name TEXT PRIMARY KEY, epsilon TEXT NOT NULL, delta TEXT NOT NULL,
        token_hash BLOB NOT NULL UNIQUE, scram TEXT NOT NULL, added TEXT NOT NULL, expires TEXT,
        revoked TEXT)""",
    """CREATE TABLE totals (account TEXT PRIMARY KEY, period TEXT NOT NULL, epsilon TEXT NOT NULL,
        delta TEXT NOT NULL, rho TEXT NOT NULL, rho_delta TEXT NOT NULL, pure INTEGER NOT NULL,
        zcdp INTEGER NOT NULL) WITHOUT ROWID""",
    """CREATE TABLE entries (id INTEGER PRIMARY KEY, time TEXT NOT NULL, caller TEXT NOT NULL,
        epsilon TEXT NOT NULL, delta TEXT NOT NULL, rho TEXT NOT NULL, rho_delta TEXT NOT NULL,
        sql TEXT NOT NULL)""",
    "CREATE INDEX entries_by_caller ON entries (caller)",
    "CREATE TABLE shelves (shelf TEXT PRIMARY KEY, size INTEGER NOT NULL) WITHOUT ROWID",
    """CREATE TABLE shelved (id INTEGER PRIMARY KEY, shelf TEXT NOT NULL, key BLOB NOT NULL,
        size INTEGER NOT NULL, body TEXT NOT NULL, UNIQUE (shelf, key))""",
    "CREATE INDEX shelved_by_age ON shelved (shelf)",
)
_FORMAT_2 = (
    """CREATE TABLE running (entry INTEGER PRIMARY KEY, caller TEXT NOT NULL, time TEXT NOT NULL,
        lock TEXT NOT NULL)""",
    """CREATE TABLE failures (entry INTEGER PRIMARY KEY, caller TEXT NOT NULL, time TEXT NOT NULL,
        cause TEXT NOT NULL, lifted INTEGER NOT NULL)""",
    "CREATE INDEX failures_by_caller ON failures (caller, time)",
)
_FORMATS = (_FORMAT_1, _FORMAT_2)
"""What each format adds to the one before."""
FORMAT_VERSION = len(_FORMATS)

# Closing any descriptor of a file drops the whole process's SQLite locks on it.
_creating = threading.Lock()


class LedgerUnavailable(HushqlError):
    code = "unavailable"
    http_status = 503


class Database:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._idle: list[sqlite3.Connection] = []
        self._writer = threading.Lock()  # threads queue here, and not in SQLite's sleeping busy handler
        try:
            with _creating, suppress(FileExistsError):
                os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        except OSError as error:
            raise BadInput(f"Can't create the ledger {path}: {error.strerror}.") from error
        self._bring_up_to_date()

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """One consistent view, which never waits for a writer."""
        with self._transaction("BEGIN") as db:
            yield db

    @contextmanager
    def writing(self, *, durable: bool = True) -> Iterator[sqlite3.Connection]:
        """A write that is not `durable` survives a crash of the process, but perhaps not a power cut."""
        with self._writer, self._transaction("BEGIN IMMEDIATE", "FULL" if durable else "NORMAL") as db:
            yield db

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    @contextmanager
    def _transaction(self, begin: str, synchronous: str | None = None) -> Iterator[sqlite3.Connection]:
        try:
            try:
                db = self._idle.pop()
            except IndexError:
                db = self._connect()
            try:
                if synchronous:
                    db.execute(f"PRAGMA synchronous = {synchronous}")
                db.execute(begin)
                yield db
                db.commit()
            finally:
                db.rollback()
                self._idle.append(db)
        except sqlite3.Error as error:
            raise LedgerUnavailable(
                f"The ledger can't be used: {error}.",
                "The owner should check the disk, and restore the ledger from a backup if it is damaged.",
            ) from error

    def _connect(self) -> sqlite3.Connection:
        db = sqlite3.connect(self._path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        give_up = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                db.execute("PRAGMA journal_mode = WAL")
                return db
            except sqlite3.Error as error:
                # The first switch to WAL does not wait for other processes by itself.
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > give_up:
                    db.close()
                    raise
                time.sleep(0.01)

    def _bring_up_to_date(self) -> None:
        """Creates the tables, or migrates those of an older format, in one transaction."""
        with self.reading() as db:
            version = db.execute("PRAGMA user_version").fetchone()[0]
        if 0 <= version < FORMAT_VERSION:
            with self.writing() as db:
                version = db.execute("PRAGMA user_version").fetchone()[0]  # Another process may have done it.
                for statements in _FORMATS[version:]:
                    for statement in statements:
                        db.execute(statement)
                    version += 1
                    db.execute(f"PRAGMA user_version = {version}")
        if version != FORMAT_VERSION:
            self.close()
            raise BadInput(
                f"The ledger {self._path} has format {version}; this hushql reads format {FORMAT_VERSION}.",
                "Upgrade hushql.",
            )
