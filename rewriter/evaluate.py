"""Evaluates SQL over literals and the calendar, in a database that holds nothing."""

import threading
from functools import cache, lru_cache
from typing import Any

import duckdb

from policy.errors import Refused

_lock = threading.Lock()


@cache
def _empty_database() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(
        config={
            "threads": 1,
            "enable_external_access": False,
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "lock_configuration": True,
        }
    )


@lru_cache(maxsize=512)
def evaluate(sql: str) -> list[tuple[Any, ...]]:
    try:
        with _lock:
            return _empty_database().execute(sql).fetchall()
    except duckdb.Error as error:
        reason = str(error).splitlines()[0].partition(": ")[2]
        raise Refused(f"A literal in the query is not valid: {reason}", "Correct the literal.") from None
