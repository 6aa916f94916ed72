"""DuckDB connections that keep to their scratch folder and behave the same on every machine."""

import glob
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from weakref import WeakSet

import duckdb

from policy.errors import BadInput
from policy.limits import bytes_in
from policy.types import quote_value

Connection = duckdb.DuckDBPyConnection

SEALED = "sealed_file"
BATCH_MEMORY = 10**9
"""What reading and sealing may hold before they spill, in bytes."""
MORE_ROOM = "Free some disk space, raise HUSHQL_MEMORY or HUSHQL_SPILL, or take fewer rows at once."
_SPILL_SHARE = 4
"""A database may spill one part in this many of the free disk, which the ledger needs too. DuckDB would let
each take 90%, and a server's two may spill while a batch does."""
_UNREADABLE: tuple[type[Exception], ...] = (
    duckdb.IOException,
    duckdb.CatalogException,
    duckdb.SerializationException,
)
_MEMORY_PER_THREAD = 250 * 10**6
_NEW_FILE = "STORAGE_VERSION 'v2.0.0', BLOCK_SIZE {}"
"""The format is pinned, so that a newer DuckDB doesn't change it unasked."""
_SMALL_BLOCKS, _PACKING_BLOCKS, _WORTH_PACKING = 2**14, 2**16, 2**20
"""With DuckDB's default, each table of a small run would take 256 KiB or more. But in its smallest blocks it
packs no integers, so a large file is written again."""
_connections: WeakSet[Connection] = WeakSet()


def interrupt_all() -> None:
    """For a signal's handler. DuckDB would otherwise wait for its other threads to end their whole task."""
    for db in list(_connections):
        with suppress(duckdb.Error):  # It is closed.
            db.interrupt()


def connect(scratch: Path, memory: int | None = None) -> Connection:
    """An in-memory database. Spill files hold plain rows, so they go under `scratch` and nowhere else.

    HUSHQL_MEMORY overrides `memory`. Without either, DuckDB takes up to 80% of the machine's.
    HUSHQL_SPILL overrides how much it may spill.
    """
    memory = _size_from_environment("HUSHQL_MEMORY", _MEMORY_PER_THREAD) or memory
    disk = shutil.disk_usage(next(folder for folder in (scratch, *scratch.parents) if folder.exists()))
    room = _size_from_environment("HUSHQL_SPILL", 10**6) or disk.free // _SPILL_SHARE
    db = _connect(str(scratch / "spill"))
    db.execute(f"SET max_temp_directory_size = '{room:d}B'")
    if memory:
        db.execute(f"SET memory_limit = '{memory:d}B'")
        # Each thread holds buffers that can't spill.
        (cores,) = one_row(db, "SELECT current_setting('threads')")
        db.execute(f"SET threads = {max(1, min(cores, memory // _MEMORY_PER_THREAD)):d}")
    return db


def connect_in_task() -> Connection:
    """For a Spark task, which has one core, and no encrypted place to spill to."""
    return _connect("", threads=1)


def _connect(spill: str, **more: int) -> Connection:
    db = duckdb.connect(
        ":memory:",
        config={
            "temp_directory": spill,
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            **more,
        },
    )
    _connections.add(db)
    # GLOBAL, so that cursors inherit them. An error on one person's row would be a one-bit leak.
    db.execute("SET GLOBAL TimeZone = 'UTC'")
    db.execute("SET GLOBAL error_on_division_by_zero = false")
    db.execute("SET enable_progress_bar = false")
    return db


def _size_from_environment(name: str, least: int) -> int | None:
    text = os.environ.get(name, "").strip()
    if not text:
        return None
    if (size := bytes_in(text)) < least:
        raise BadInput(f"{name} is {text!r}.", f"Give a size of {least // 10**6}MB or more, such as 4GB.")
    return size


def parquet_scan(paths: Iterable[Path], *, by_name: bool = False) -> str:
    """SQL that reads exactly these files, whatever characters the folders' names hold."""
    names = ", ".join(quote_value(glob.escape(str(path))) for path in paths)
    return f"read_parquet([{names}], hive_partitioning = false, union_by_name = {by_name})"


def one_row(db: Connection, sql: str) -> tuple[Any, ...]:
    (row,) = db.execute(sql).fetchall()
    return row


@contextmanager
def writing_sealed(db: Connection, path: Path, version: int) -> Iterator[None]:
    """Attaches a new file as `SEALED`, for the block to add tables to, and records its format."""
    with _attached(db, path, _NEW_FILE.format(_SMALL_BLOCKS)):
        db.execute(f"CREATE TABLE {SEALED}.format AS SELECT {version} AS version")
        yield
        db.execute(f"CHECKPOINT {SEALED}")
    if path.stat().st_size > _WORTH_PACKING:
        _pack(db, path)


def _pack(db: Connection, path: Path) -> None:
    packed = path.with_name(f"{path.name}.packed")
    try:
        with (
            _attached(db, path, "READ_ONLY"),
            _attached(db, packed, _NEW_FILE.format(_PACKING_BLOCKS), "packed"),
        ):
            db.execute(f"COPY FROM DATABASE {SEALED} TO packed; CHECKPOINT packed")
        if packed.stat().st_size < path.stat().st_size:
            packed.replace(path)
    finally:
        packed.unlink(missing_ok=True)


@contextmanager
def reading_sealed(db: Connection, path: Path, newest: int, *damage: type[Exception]) -> Iterator[None]:
    """Attaches a file of format 1 to `newest` as `SEALED`. `damage` adds errors that mean a damaged file."""
    try:
        with _attached(db, path, "READ_ONLY"):
            readable = [[(version,)] for version in range(1, newest + 1)]
            if db.execute(f"SELECT version FROM {SEALED}.format").fetchall() not in readable:
                raise BadInput(
                    f"The sealed file {path.name} has a format that this hushql can't read.",
                    "The owner needs to upgrade hushql.",
                )
            yield
    except _UNREADABLE + damage:
        raise BadInput(
            f"The sealed file {path.name} is missing or damaged.", "The owner can restore it from a backup."
        ) from None


@contextmanager
def _attached(db: Connection, path: Path, options: str, name: str = SEALED) -> Iterator[None]:
    db.execute(f"ATTACH {quote_value(str(path))} AS {name} (TYPE duckdb, {options})")
    try:
        yield
    finally:
        db.execute(f"DETACH {name}")
