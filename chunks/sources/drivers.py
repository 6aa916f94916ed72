"""The three kinds of database. Each is opened read-only, and gives its cells as text, a few at a time."""

import os
import re
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb

from policy.addresses import Address
from policy.errors import BadInput, HushqlError, Unavailable, named

NUMERIC = "NUMERIC"
"""Stands for an exact number whose column sets no size, or one beyond DuckDB's."""
MONEY = "MONEY"
INSTANT = "TIMESTAMP WITH TIME ZONE"
_FETCHED_CELLS = 200_000
_TYPES = {
    "(tiny|small|medium|big)?int(eger)?[1248]?|u(tinyint|smallint|integer)": "BIGINT",
    "float4?": "FLOAT",
    "real|float8|double( precision)?": "DOUBLE",
    "bool(ean)?": "BOOLEAN",
    "date": "DATE",
    "money": MONEY,
    "timestamp(_[mn]?s)?": "TIMESTAMP",
    "timestamptz(_ns)?|timestamp with time zone": INSTANT,
    "ubigint": "DECIMAL(20,0)",
    "u?hugeint": "DECIMAL(38,0)",
    r"(numeric|decimal)(\(.*\))?": NUMERIC,
}
_POSTGRES_SETTINGS = """SET TRANSACTION READ ONLY; SET LOCAL DateStyle = ISO; SET LOCAL TimeZone = 'UTC';
SET LOCAL extra_float_digits = 3; SET LOCAL cursor_tuple_fraction = 1"""
_PATIENCE = {"connect_timeout": "30", "keepalives_idle": "30", "keepalives_interval": "10"}
"""Without these, a server that is gone would be awaited for hours, with HOME locked."""

Cells = Sequence[Sequence[str | None]]


@dataclass(frozen=True)
class Database:
    columns: Callable[[str], dict[str, str]]
    """The DuckDB type of each column of a quoted table."""
    cursor: Callable[[], Any]
    as_text: str = "CAST({} AS TEXT)"

    def rows(self, sql: str, width: int) -> Iterator[Cells]:
        with closing(self.cursor()) as cursor:
            cursor.execute(sql)
            while rows := cursor.fetchmany(max(1, _FETCHED_CELLS // width)):
                yield rows


def open_database(address: Address) -> AbstractContextManager[Database]:
    return {"postgresql": _postgres, "sqlite": _sqlite, "duckdb": _duckdb}[address.scheme](address)


def _type_of(declared: str) -> str:
    sized = re.fullmatch(r"(?i)(?:numeric|decimal) ?\((\d+)(?:, ?(\d+))?\)", declared)
    if sized and int(sized[2] or 0) <= int(sized[1]) and 0 < int(sized[1]) <= 38:
        return f"DECIMAL({sized[1]},{sized[2] or 0})"
    return next((kind for names, kind in _TYPES.items() if re.fullmatch(names, declared.lower())), "VARCHAR")


@contextmanager
def _postgres(address: Address) -> Iterator[Database]:
    try:
        import psycopg
    except ImportError:
        raise missing_driver(address, "postgres") from None

    def columns(table: str) -> dict[str, str]:
        found = db.execute(f"SELECT * FROM {table} LIMIT 0").description or ()
        # The size of a timestamp is that of its fraction.
        types = (re.sub(r"^(timestamp\w*)\(\d\)$", r"\1", column.type_display) for column in found)
        return {column.name: _type_of(kind) for column, kind in zip(found, types, strict=True)}

    try:
        options: dict[str, Any] = psycopg.conninfo.conninfo_to_dict(f"postgresql://{address.place}")
        options = _PATIENCE | options | dict(address.secrets) | {"client_encoding": "utf8"}
        with closing(psycopg.connect(**options, fallback_application_name="hushql")) as db:
            db.execute(_POSTGRES_SETTINGS)
            yield Database(columns, lambda: db.cursor("hushql"))
    except psycopg.OperationalError as error:
        hint = "Check the server and the login. A password comes from PGPASSWORD or ~/.pgpass."
        raise unreadable(address, error, hint, Unavailable) from None
    except psycopg.Error as error:
        raise unreadable(address, error, "Check the URL, and that the user may read the table.") from None


@contextmanager
def _sqlite(address: Address) -> Iterator[Database]:
    """SQLite has no type for times, so those are text to be read as in a file."""

    def columns(table: str) -> dict[str, str]:
        db.execute(f"CREATE TEMP VIEW described AS SELECT * FROM {table}")
        found = db.execute("SELECT name, type FROM pragma_table_info('described')").fetchall()
        db.execute("DROP VIEW temp.described")
        stored = {
            "FLOAT": "DOUBLE",
            MONEY: NUMERIC,
            **dict.fromkeys(("DATE", "TIMESTAMP", INSTANT), "VARCHAR"),
        }
        return {name: stored.get(_type_of(kind), _type_of(kind)) for name, kind in found}

    try:
        with closing(sqlite3.connect(f"{file_of(address).as_uri()}?mode=ro", uri=True)) as db:
            db.execute("PRAGMA temp_store = MEMORY")
            db.create_function("as_text", 1, _sqlite_text, deterministic=True)
            yield Database(columns, db.cursor, "as_text({})")
    except sqlite3.Error as error:
        raise unreadable(address, error, "Check the file and the table's name.") from None


def _sqlite_text(cell: object) -> str | None:
    """SQLite's own cast would cut a double to 15 digits, and fail on a binary id."""
    if isinstance(cell, bytes):
        return cell.hex()
    return None if cell is None else str(cell)


@contextmanager
def _duckdb(address: Address) -> Iterator[Database]:
    def columns(table: str) -> dict[str, str]:
        return {name: _type_of(kind) for name, kind, *_ in db.execute(f"DESCRIBE FROM {table}").fetchall()}

    config: dict[str, Any] = {"temp_directory": "", "autoinstall_known_extensions": False}
    with _duckdb_errors(address):
        db = duckdb.connect(file_of(address), read_only=True, config=config)
    with closing(db), _duckdb_errors(address):
        db.execute("SET GLOBAL TimeZone = 'UTC'")
        yield Database(columns, db.cursor)


@contextmanager
def _duckdb_errors(address: Address) -> Iterator[None]:
    try:
        yield
    except (duckdb.InterruptException, duckdb.OutOfMemoryException):
        raise
    except duckdb.Error as error:
        hint = "Check the file and the table's name. No other program may have it open for writing."
        raise unreadable(address, error, hint) from None


def file_of(address: Address) -> Path:
    path = Path(os.path.expanduser(address.place.removeprefix("/"))).absolute()
    if not path.is_file():
        hint = f"An absolute path takes four slashes, as in {address.scheme}:////srv/shop.db#orders."
        raise BadInput(f"{address}: there is no file {path}.", hint)
    return path


def missing_driver(address: Address, extra: str) -> BadInput:
    return BadInput(
        f"{address.scheme}:// needs a driver that is not installed.",
        f"Install hushql with its `{extra}` extra: pip install '.[{extra}]' in its folder.",
    )


def unreadable(
    address: Address, error: Exception, hint: str, kind: type[HushqlError] = BadInput
) -> HushqlError:
    cause = str(error).strip().partition("\n")[0] or type(error).__name__
    return kind(f"{address} can't be read: {named(cause, 300)}", f"{hint} Nothing was changed.")
