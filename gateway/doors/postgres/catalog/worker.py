"""The process that runs catalog queries: one JSON script a line in, one JSON reply a line out.

It is told nothing private, not even where HOME is, and its database can open no file. It is a process
because some of DuckDB's functions outrun both an interrupt and `memory_limit`.
"""

import json
import resource
import signal
import sys
from contextlib import suppress
from typing import Any

import duckdb

MAX_ROWS = 100_000
MAX_REPLY_BYTES = 2**23
MAX_MEMORY_BYTES = 2**30

_CONFIG: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    "memory_limit": "256MB",
    "threads": 1,
}
_TOO_LARGE = json.dumps({"state": "54000", "error": "it is too large"})


def main(seconds: float) -> None:
    db = duckdb.connect(":memory:", config=_CONFIG)
    for setting in ("TimeZone = 'UTC'", "integer_division = true", "lock_configuration = true"):
        db.execute(f"SET GLOBAL {setting}")
    for limit, most in (
        (resource.RLIMIT_DATA, MAX_MEMORY_BYTES),
        (resource.RLIMIT_FSIZE, 0),
        (resource.RLIMIT_CORE, 0),
    ):
        with suppress(ValueError, OSError):  # It is lower already.
            resource.setrlimit(limit, (most, most))
    for line in sys.stdin:
        signal.setitimer(signal.ITIMER_REAL, seconds)  # Nothing handles it, so it ends the process.
        with db.cursor() as cursor:  # Its temporary tables go with it.
            reply = _run(cursor, json.loads(line))
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(reply, flush=True)


def _run(cursor: duckdb.DuckDBPyConnection, script: list[str]) -> str:
    *setup, query = script
    try:
        if [each.type for each in cursor.extract_statements(query)] != [duckdb.StatementType.SELECT]:
            return json.dumps({"state": "0A000", "error": "it is not one SELECT"})
        for statement in setup:
            cursor.execute(statement)
        rows = cursor.execute(query).fetchmany(MAX_ROWS + 1)
        columns = [(name, str(type)) for name, type, *_ in cursor.description]
        reply = json.dumps({"columns": columns, "rows": rows}, default=str)
    except (MemoryError, duckdb.OutOfMemoryException):
        return _TOO_LARGE
    except duckdb.Error as error:
        return json.dumps({"state": "0A000", "error": str(error).partition("\n")[0][:300]})
    return _TOO_LARGE if len(rows) > MAX_ROWS or len(reply) > MAX_REPLY_BYTES else reply


if __name__ == "__main__":
    main(float(sys.argv[1]))
