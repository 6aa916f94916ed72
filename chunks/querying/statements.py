"""Prepared statements that outlive their query, each on a connection of its own.

Only the plan is kept. A statement reads its tables anew each time, so nothing of one answer reaches the next.
"""

import threading
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import duckdb
import pyarrow as pa

from chunks.store.duck import Connection

_MOST_IDLE = 128

# The form that DuckDB prefers would bind the statement again, which costs more than this small copy.
warnings.filterwarnings("ignore", "Arrow output on a DB-API result", module=__name__)

Shape = tuple[str, tuple[tuple[str, pa.Schema], ...]]


class _Slot:
    """Shows DuckDB one table after another under one name. They must have one schema."""

    def __init__(self, schema: pa.Schema) -> None:
        self._schema = schema
        self.table: pa.Table | None = None

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        assert self.table is not None
        return self.table.__arrow_c_stream__(requested_schema)


class Statement:
    def __init__(self, shape: Shape, cursor: Connection) -> None:
        self.shape = shape
        self.cursor = cursor
        self.sound = False
        """Its last run ended well, so it may be kept."""
        self._slots = {name: _Slot(schema) for name, schema in shape[1]}
        self._execute: duckdb.Statement | None = None

    def values(self, tables: Mapping[str, pa.Table]) -> list[tuple[Any, ...]]:
        return self._run(tables).fetchall()

    def table(self, tables: Mapping[str, pa.Table]) -> pa.Table:
        return self._run(tables).to_arrow_table()

    def _run(self, tables: Mapping[str, pa.Table]) -> Connection:
        for name, slot in self._slots.items():
            slot.table = tables[name]
        if self._execute is None:
            for name, slot in self._slots.items():
                self.cursor.register(name, slot)
            self.cursor.execute(f"PREPARE kept AS {self.shape[0]}")
            (self._execute,) = self.cursor.extract_statements("EXECUTE kept")
        return self.cursor.execute(self._execute)

    def empty(self) -> None:
        self.sound = False
        for slot in self._slots.values():
            slot.table = None


class Statements:
    """Threads may share it. A statement belongs to one of them from `take` until `give_back`."""

    def __init__(self, connect: Callable[[], Connection]) -> None:
        self._connect = connect
        self._idle: list[Statement] = []
        self._lock = threading.Lock()

    def take(self, sql: str, tables: Mapping[str, pa.Table]) -> Statement:
        shape = sql, tuple((name, table.schema) for name, table in tables.items())
        with self._lock:
            for place in reversed(range(len(self._idle))):
                if self._idle[place].shape == shape:
                    return self._idle.pop(place)
        return Statement(shape, self._connect())

    def give_back(self, statement: Statement) -> None:
        if not statement.sound:
            statement.cursor.close()
            return
        statement.empty()
        with self._lock:
            self._idle.append(statement)
            if len(self._idle) > _MOST_IDLE:
                self._idle.pop(0).cursor.close()

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().cursor.close()
