"""Writes that survive a crash or a power cut: plain files, and the server's SQLite files."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

# Closing any descriptor of a file drops the whole process's SQLite locks on it.
_creating = threading.Lock()


def sync(path: Path) -> None:
    """Waits until a file's bytes, or a folder's list of names, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_file(path: Path, data: bytes, *, mode: int = 0o600, exist_ok: bool = True) -> None:
    """Writes a file and waits for the disk. A crash can leave a part of it, so write a draft and rename."""
    flags = os.O_CREAT | os.O_WRONLY | (os.O_TRUNC if exist_ok else os.O_EXCL)
    with open(os.open(path, flags, mode), "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def create_database(path: Path) -> None:
    """Makes an empty private file, unless there is one. SQLite gives its side files the same mode."""
    with _creating, suppress(FileExistsError):
        path.touch(mode=0o600, exist_ok=False)


def copy_database(source: Path, copy: Path) -> None:
    """Copies one consistent state of a SQLite file that others may be writing to."""
    create_database(copy)
    with closing(_connect(source)) as live, closing(_connect(copy)) as still:
        live.backup(still)


class Database:
    """A SQLite file that threads and processes share. Subclasses choose the settings and word the errors."""

    pragmas: Sequence[str] = ()
    busy_seconds = 60
    usable_after_close = False

    def __init__(self, path: Path) -> None:
        self.path = path
        self._resolved, self._closed = path.resolve(), False
        self._idle: list[sqlite3.Connection] = []
        self._turn = threading.RLock()  # Threads queue here, and not in SQLite's sleeping busy handler.
        self._in_turn: sqlite3.Connection | None = None
        weakref.finalize(self, _close_all, self._idle)

    def close(self) -> None:
        with self._turn:
            self._closed = not self.usable_after_close
            _close_all(self._idle)

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """A transaction that sees one consistent state, and waits for no writer."""
        with self._borrow() as db, db:
            db.execute("BEGIN")
            yield db

    @contextmanager
    def writing(self, *, durable: bool = True) -> Iterator[sqlite3.Connection]:
        """A transaction that writes. If not `durable`, it survives a crash but perhaps not a power cut."""
        with self._take_turn(durable) as db, db:
            db.execute("BEGIN IMMEDIATE")
            yield db

    def write(self, sql: str, *parameters: object) -> int:
        """Runs one statement in a transaction of its own, and returns how many rows it changed."""
        with self.writing() as db:
            return db.execute(sql, parameters).rowcount

    def rows(self, sql: str, *parameters: object) -> list[Any]:
        """Runs one statement, as a part of this thread's `writing` if it is inside one."""
        with self._take_turn(durable=True) as db:
            return db.execute(sql, parameters).fetchall()

    def value(self, sql: str, *parameters: object) -> Any:
        """The first cell of `rows`, or None if there is no row."""
        return next((row[0] for row in self.rows(sql, *parameters)), None)

    def migrate(self, formats: Sequence[Sequence[str]] = ()) -> int:
        """Brings the file up to the last format in one transaction, and returns the format that it is in.

        `formats[n]` holds the statements that take format n to n + 1. An empty file is in format 0.
        """
        if 0 <= self.value("PRAGMA user_version") < len(formats):
            with self.writing() as db:  # Read it again: another process may have been first.
                for number in range(self.value("PRAGMA user_version"), len(formats)):
                    for statement in (*formats[number], f"PRAGMA user_version = {number + 1}"):
                        db.execute(statement)
        return int(self.value("PRAGMA user_version"))

    def _errors(self) -> AbstractContextManager[None]:
        """Surrounds each use of the file, so that a subclass can raise its own errors for SQLite's."""
        return nullcontext()

    @contextmanager
    def _take_turn(self, durable: bool) -> Iterator[sqlite3.Connection]:
        """Lends a connection to one thread at a time. A thread that asks again gets the same one."""
        with self._turn, self._errors():
            if self._in_turn:
                yield self._in_turn
                return
            with self._borrow() as db:
                db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                try:
                    self._in_turn = db
                    yield db
                finally:
                    self._in_turn = None

    @contextmanager
    def _borrow(self) -> Iterator[sqlite3.Connection]:
        with self._errors():
            try:
                db = self._idle.pop()
            except IndexError:
                db = self._open()
            try:
                yield db
            finally:
                db.rollback()
                self._idle.append(db)

    def _open(self) -> sqlite3.Connection:
        if self._closed:
            raise sqlite3.ProgrammingError("Cannot operate on a closed database.")
        db, give_up = _connect(self._resolved, self.busy_seconds), time.monotonic() + self.busy_seconds
        while True:
            try:
                for pragma in self.pragmas:
                    db.execute(f"PRAGMA {pragma}")
                return db
            except sqlite3.Error as error:
                # The first switch to WAL does not wait for other processes by itself.
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > give_up:
                    db.close()
                    raise
                time.sleep(0.01)


def _connect(path: Path, busy_seconds: int = Database.busy_seconds) -> sqlite3.Connection:
    existing = f"{path.resolve().as_uri()}?mode=rw"  # A file that has just been deleted must not come back.
    return sqlite3.connect(existing, busy_seconds, isolation_level=None, check_same_thread=False, uri=True)


def _close_all(connections: list[sqlite3.Connection]) -> None:
    with suppress(IndexError):  # A reader may take the last one at any moment.
        while True:
            connections.pop().close()
