"""All that a seal asks of the engine that holds the rows, and DuckDB's answer. Spark's is in `spark.rows`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Protocol

import numpy as np
import pyarrow as pa

from chunks import rollup_sql
from chunks.clipping import Ints
from chunks.duck import Connection
from chunks.model_rows import ModelChunk, chunk_rows
from mechanisms.bounds import ladder
from rewriter.models import ModelPlan
from sketches.bitmap import STORED, bit_positions, pack_bits
from sketches.hashing import hash_values

_BATCH_ROWS = 500_000
_POSITION_BITS = 24


class RowEngine(Protocol):
    """Its SQL is DuckDB's. Nothing that it returns is a row, or one person's total."""

    def view(self, name: str, sql: str) -> None: ...

    def table(self, name: str, sql: str) -> AbstractContextManager[None]:
        """Like a view, but computed once, and gone after the block."""

    def fetch(self, sql: str) -> pa.Table:
        """For totals over people only."""

    def shared_with(self, db: Connection, name: str) -> AbstractContextManager[None]:
        """Lets `db` read a table of cells."""

    def rung_counter(self, whole: Mapping[str, bool]) -> Callable[[str], Ints]:
        """Gives `mechanisms.bounds.rung_counts` of any of these columns of RUN_NORMS."""

    def bitmaps(self, values_sql: str, key: bytes) -> dict[int, bytes]:
        """From rows of (cell, value), each cell's packed sketch."""

    def model_chunks(self, plan: ModelPlan, source: str) -> AbstractContextManager[Iterator[ModelChunk]]: ...


class DuckRows:
    def __init__(self, db: Connection) -> None:
        self._db = db

    def view(self, name: str, sql: str) -> None:
        self._db.execute(f"CREATE OR REPLACE VIEW {name} AS {sql}")

    @contextmanager
    def table(self, name: str, sql: str) -> Iterator[None]:
        self._db.execute(f"CREATE TEMP TABLE {name} AS {sql}")
        try:
            yield
        finally:
            self._db.execute(f"DROP TABLE {name}")

    def fetch(self, sql: str) -> pa.Table:
        return self._db.sql(sql).to_arrow_table()

    def shared_with(self, db: Connection, name: str) -> AbstractContextManager[None]:
        return nullcontext()

    def rung_counter(self, whole: Mapping[str, bool]) -> Callable[[str], Ints]:
        def count(column: str) -> Ints:
            counts = np.zeros(len(ladder(whole[column])), np.int64)
            for rung, people in self._db.execute(rollup_sql.rung_counts(column, whole[column])).fetchall():
                counts[rung] = people
            return counts

        return count

    def bitmaps(self, values_sql: str, key: bytes) -> dict[int, bytes]:
        packed: dict[int, bytes] = {}
        # Each set bit is one number: its cell, then its position. Cells come in order, so that only the
        # last one's bits wait in memory.
        waiting = np.zeros(0, np.int64)
        with self._db.sql(f"{values_sql} ORDER BY 1").to_arrow_reader(_BATCH_ROWS) as batches:
            for batch in batches:
                positions = bit_positions(hash_values(batch["value"], key), STORED)
                bits = _union([waiting, batch["cell"].to_numpy() << _POSITION_BITS | positions])
                for cell, span in spans(bits >> _POSITION_BITS):
                    waiting = bits[span]
                    packed[cell] = pack_bits(waiting & (1 << _POSITION_BITS) - 1)
        return packed

    def model_chunks(self, plan: ModelPlan, source: str) -> AbstractContextManager[Iterator[ModelChunk]]:
        return chunk_rows(self._db, plan, source)


def _union(parts: Sequence[Ints]) -> Ints:
    numbers = np.sort(np.concatenate(parts))
    return np.extract(np.diff(numbers, prepend=-1), numbers)


def spans(cells: Ints) -> Iterator[tuple[int, slice]]:
    """Where each cell stands in a sorted array of cell numbers."""
    starts = np.flatnonzero(np.diff(cells, prepend=-1)).tolist()
    for start, end in zip(starts, [*starts[1:], len(cells)], strict=False):
        yield int(cells[start]), slice(start, end)
