"""Running the statement that fills the table, and numbering its rows."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from chunks.reading.cells import Field, select_values
from chunks.reading.source import Job, Scan
from chunks.store.duck import Connection, one_row
from policy.types import quote_value


class Irregular(Exception):
    """The rows can't be matched to the file's lines, so they need the careful scan."""


def load(db: Connection, into: str, scan: Scan, fields: list[Field], job: Job) -> None:
    with _settings(db, preserve_insertion_order=True), many_columns(db), _reporting(db, job):
        (rows,) = one_row(db, f"CREATE OR REPLACE TABLE {into} AS {select_values(scan.sql, fields)}")
    if scan.first_line is None:
        return
    # Numbering afterwards keeps the scan parallel, which row_number() would not.
    db.execute(f"CREATE OR REPLACE TEMP SEQUENCE _line_numbers START {scan.first_line}")
    db.execute(f"ALTER TABLE {into} ALTER _line TYPE BIGINT USING nextval('_line_numbers')")
    db.execute("DROP SEQUENCE _line_numbers")
    if scan.row_lines and scan.lines != rows:
        lines = scan.row_lines()
        if len(lines) != rows:
            raise Irregular
        _renumber(db, into, lines, scan.first_line)


def _renumber(db: Connection, into: str, lines: NDArray[np.int64], first_line: int) -> None:
    """Corrects `_line` where empty lines and cells of several lines pushed the later rows down."""
    counted = np.arange(first_line, first_line + len(lines))
    db.register("_line_moves", pa.table({"_line_old": counted, "_line_new": lines}).filter(lines != counted))
    try:
        db.execute(f"UPDATE {into} SET _line = _line_new FROM _line_moves WHERE _line = _line_old")
    finally:
        db.unregister("_line_moves")


def many_columns(db: Connection) -> AbstractContextManager[None]:
    """For `select_values`. DuckDB's search for common subexpressions grows with the square of the columns."""
    return _settings(db, disabled_optimizers="common_subexpressions")


@contextmanager
def _settings(db: Connection, **wanted: bool | str) -> Iterator[None]:
    with ExitStack() as undo:
        for name, value in wanted.items():
            (before,) = one_row(db, f"SELECT current_setting('{name}')")
            if before != value:
                db.execute(f"SET {name} = {quote_value(value)}")
                undo.callback(db.execute, f"SET {name} = {quote_value(before)}")
        yield


@contextmanager
def _reporting(db: Connection, job: Job) -> Iterator[None]:
    if job.progress is None:
        yield
        return
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.2):
            job.report("Reading", db.query_progress() / 100)

    watcher = threading.Thread(target=watch, daemon=True)
    with _settings(db, enable_progress_bar_print=False, enable_progress_bar=True):
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()
    job.report("Reading", 1)
