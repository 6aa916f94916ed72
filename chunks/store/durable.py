"""Writes that survive a crash or a power cut: plain files, and the server's SQLite files."""

import errno
import fcntl
import os
import secrets
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

# Closing any descriptor of a file drops the whole process's SQLite locks on it.
_creating = threading.Lock()

Signature = tuple[int, int, int, int]
"""A file's inode, size and times. Any write changes it."""


def signature(path: Path | str) -> Signature | None:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def is_read_only(path: Path) -> bool:
    """Whether the file or its folder is there, and may not be written to."""
    return any(each.exists() and not os.access(each, os.W_OK) for each in (path, path.parent))


def means_damage(error: sqlite3.Error) -> bool:
    """Whether SQLite's error is about what the file holds, and not about the disk, a lock or a permission."""
    if isinstance(error, sqlite3.ProgrammingError) or str(error) == "database is locked":
        return False
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT)
    about_contents = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
    return code & 0xFF in about_contents or code == sqlite3.SQLITE_IOERR_SHORT_READ


def _flush(descriptor: int) -> None:
    # On macOS, fsync leaves the bytes in the drive's cache. Some file systems there offer no more.
    if full := getattr(fcntl, "F_FULLFSYNC", None):
        try:
            fcntl.fcntl(descriptor, full)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):
                raise
    os.fsync(descriptor)


def sync(path: Path) -> None:
    """Waits until a file's bytes, or a folder's list of names, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        _flush(descriptor)
    finally:
        os.close(descriptor)


def write_file(path: Path, data: bytes, *, mode: int = 0o600, exist_ok: bool = True) -> None:
    """Writes a file and waits for the disk. A crash can leave a part of it, so write a draft and rename."""
    flags = os.O_CREAT | os.O_WRONLY | (os.O_TRUNC if exist_ok else os.O_EXCL)
    with open(os.open(path, flags, mode), "wb") as file:
        file.write(data)
        file.flush()
        _flush(file.fileno())


def replace_file(path: Path, data: bytes) -> None:
    """Writes a file whole or not at all."""
    draft = path.with_name(f"{path.name}.new")
    _make_folder(path.parent)
    try:
        write_file(draft, data)
        move(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def move(source: Path, target: Path) -> None:
    """Renames a file durably, and makes the private folders that it needs."""
    _make_folder(target.parent)
    source.replace(target)
    sync(target.parent)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        sync(folder.parent)


def create_database(path: Path) -> None:
    """Makes an empty private file, unless there is one. SQLite gives its side files the same mode."""
    with _creating, suppress(FileExistsError):
        path.touch(mode=0o600, exist_ok=False)


def copy_database(source: Path, copy: Path) -> None:
    """Copies one consistent state of a SQLite file that others may be writing to."""
    create_database(copy)
    with closing(_connect_to_read(source)) as live, closing(_connect(copy)) as still:
        live.backup(still)


class Database:
    """A SQLite file that threads and processes share. Subclasses choose the settings and word the errors.

    Connections are made anew once the file has been touched, so none goes on with one that was deleted or
    replaced. A read-only file is read once, into memory, where it can be migrated and not otherwise changed.
    """

    pragmas: Sequence[str] = ()
    busy_seconds = 60
    usable_after_close = False

    def __init__(self, path: Path) -> None:
        self.path = path
        self._resolved, self._closed = path.resolve(), False
        self._idle: list[sqlite3.Connection] = []
        self._turn = threading.RLock()  # Threads queue here, and not in SQLite's sleeping busy handler.
        self._in_turn: sqlite3.Connection | None = None
        self._signature: Signature | None = None
        self.read_only = is_read_only(self._resolved)
        self._memory = f"file:{secrets.token_hex(8)}?mode=memory&cache=shared"
        self._keepers: list[sqlite3.Connection] = []
        self._migrating = False
        weakref.finalize(self, _close_all, self._idle)
        weakref.finalize(self, _close_all, self._keepers)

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
        with self._take_turn(durable=True, writes=not sql.startswith("SELECT")) as db:
            return db.execute(sql, parameters).fetchall()

    def read(self, sql: str, *parameters: object) -> list[Any]:
        """Runs one query on what is committed. It waits for no writer."""
        with self._borrow() as db:
            return db.execute(sql, parameters).fetchall()

    def value(self, sql: str, *parameters: object) -> Any:
        """The first cell of `rows`, or None if there is no row."""
        return next((row[0] for row in self.rows(sql, *parameters)), None)

    def is_sound(self) -> bool:
        """Reads the whole file. Damage to free pages or indexes may otherwise show only in a write."""
        with self.reading() as db:
            return db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]

    def migrate(self, formats: Sequence[Sequence[str]] = ()) -> int:
        """Brings the file up to the last format in one transaction, and returns the format that it is in.

        `formats[n]` holds the statements that take format n to n + 1. An empty file is in format 0.
        """
        version = "SELECT * FROM pragma_user_version"
        if 0 <= self.value(version) < len(formats):
            with self._migration() as db:  # Read it again: another process may have been first.
                for number in range(self.value(version), len(formats)):
                    for statement in (*formats[number], f"PRAGMA user_version = {number + 1}"):
                        db.execute(statement)
        return int(self.value(version))

    @contextmanager
    def _migration(self) -> Iterator[sqlite3.Connection]:
        self._migrating = True
        try:
            with self.writing() as db:
                yield db
        finally:
            self._migrating = False

    def _errors(self) -> AbstractContextManager[None]:
        """Surrounds each use of the file, so that a subclass can raise its own errors for SQLite's."""
        return nullcontext()

    @contextmanager
    def _take_turn(self, durable: bool, writes: bool = True) -> Iterator[sqlite3.Connection]:
        """Lends a connection to one thread at a time. A thread that asks again gets the same one."""
        with self._turn, self._errors():
            if self._in_turn:
                yield self._in_turn
                return
            with self._borrow() as db, ExitStack() as alone:
                if self.read_only:
                    db.execute(f"PRAGMA query_only = {not self._migrating}")
                elif writes:
                    db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                    alone.enter_context(self._alone(db))
                try:
                    self._in_turn = db
                    yield db
                finally:
                    self._in_turn = None

    @contextmanager
    def _alone(self, db: sqlite3.Connection) -> Iterator[None]:
        """Keeps other processes from writing or checkpointing meanwhile.

        Up to SQLite 3.51.2, a commit that resets the WAL during another connection's checkpoint can corrupt
        the file. Checkpoints run inside commits, by a PRAGMA, or when no other connection is left. The lock
        is on the WAL's file, which SQLite itself never locks, and which stays while `db` is open.
        """
        db.execute("PRAGMA schema_version").fetchall()  # Opens the WAL, if there is to be one.
        with ExitStack() as held:
            with suppress(FileNotFoundError):
                log = held.enter_context(open(f"{self._resolved}-wal", "rb", buffering=0))
                give_up = time.monotonic() + self.busy_seconds
                while not _try_lock(log.fileno()):
                    if time.monotonic() > give_up:
                        raise sqlite3.OperationalError("database is locked")
                    time.sleep(0.001)
            yield

    @contextmanager
    def _borrow(self) -> Iterator[sqlite3.Connection]:
        with self._errors():
            db, now, before = None, signature(self._resolved), self._signature
            if now == before:
                with suppress(IndexError):
                    db = self._idle.pop()
            elif not (now and before and now[0] == before[0]):
                _close_all(self._idle)
            db = db or self._open()
            if now != before:  # Only now, as the last connection to close would checkpoint.
                _close_all(self._idle)
                self._signature = now
            try:
                yield db
            finally:
                if db.in_transaction:
                    db.rollback()
                if now == self._signature:
                    self._idle.append(db)
                else:
                    db.close()

    def _open(self) -> sqlite3.Connection:
        if self._closed:
            raise sqlite3.ProgrammingError("Cannot operate on a closed database.")
        if self.read_only:
            with self._turn:
                if not self._keepers:
                    keeper = _connect_uri(self._memory)
                    if self._resolved.exists():
                        with closing(_connect_to_read(self._resolved)) as stored:
                            stored.backup(keeper)
                    self._keepers.append(keeper)
            return _connect_uri(self._memory)
        db, give_up = _connect(self._resolved, self.busy_seconds), time.monotonic() + self.busy_seconds
        while True:
            try:
                for pragma in ("fullfsync = ON", *self.pragmas):
                    db.execute(f"PRAGMA {pragma}")
                return db
            except sqlite3.Error as error:
                # The first switch to WAL does not wait for other processes by itself.
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > give_up:
                    db.close()
                    raise
                time.sleep(0.01)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _connect(path: Path, busy_seconds: int = Database.busy_seconds) -> sqlite3.Connection:
    existing = f"{path.resolve().as_uri()}?mode=rw"  # A file that has just been deleted must not come back.
    return _connect_uri(existing, busy_seconds)


def _connect_to_read(path: Path) -> sqlite3.Connection:
    """SQLite reads a WAL database through side files, which it can't make in a read-only folder."""
    if not is_read_only(path):
        return _connect(path)
    uri = f"{path.resolve().as_uri()}?mode=ro"
    if not os.path.exists(f"{path}-wal"):
        return _connect_uri(f"{uri}&immutable=1")
    if os.path.exists(f"{path}-shm"):
        return _connect_uri(uri)
    db = _connect_uri(f"{uri}&vfs=unix-none")
    db.execute("PRAGMA locking_mode = EXCLUSIVE")  # Keeps the WAL's index in memory.
    return db


def _connect_uri(uri: str, busy_seconds: int = Database.busy_seconds) -> sqlite3.Connection:
    return sqlite3.connect(uri, busy_seconds, isolation_level=None, check_same_thread=False, uri=True)


def _close_all(connections: list[sqlite3.Connection]) -> None:
    with suppress(IndexError):  # A reader may take the last one at any moment.
        while True:
            connections.pop().close()
