"""DuckDB connections that keep to their scratch folder and behave the same on every machine."""

import glob
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import duckdb

from policy.types import quote_value

Connection = duckdb.DuckDBPyConnection


def connect(scratch: Path) -> Connection:
    """An in-memory database. Spill files hold plain rows, so they go under `scratch` and nowhere else."""
    db = duckdb.connect(
        ":memory:",
        config={
            "temp_directory": str(scratch / "spill"),
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
        },
    )
    # GLOBAL, so that cursors inherit them. An error on one person's row would be a one-bit leak.
    db.execute("SET GLOBAL TimeZone = 'UTC'")
    db.execute("SET GLOBAL error_on_division_by_zero = false")
    db.execute("SET enable_progress_bar = false")
    return db


def parquet_scan(paths: Iterable[Path]) -> str:
    """SQL that reads exactly these files, whatever characters the folders' names hold."""
    names = ", ".join(quote_value(glob.escape(str(path))) for path in paths)
    return f"read_parquet([{names}], hive_partitioning = false)"


def one_row(db: Connection, sql: str) -> tuple[Any, ...]:
    (row,) = db.execute(sql).fetchall()
    return row
