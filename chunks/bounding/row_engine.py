"""All that a seal asks of the engine that holds the rows, and DuckDB's answer. Spark's is in `spark.rows`."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

import pyarrow as pa

from chunks.bounding.model_rows import ModelChunk, chunk_rows
from chunks.bounding.rollup_clip import Bounds, Clipped, Keys, RungCounts, clipper
from chunks.store.duck import Connection
from rewriter.models import ModelPlan
from rewriter.plan import RollupPlan

ChooseBounds = Callable[[RollupPlan, RungCounts], Bounds]


class RowEngine(Protocol):
    """Its SQL is DuckDB's. Nothing that it returns is a row, or one person's total."""

    def view(self, name: str, sql: str) -> None: ...

    def fetch(self, sql: str) -> pa.Table:
        """For totals over people only."""

    def clip_rollups(
        self, db: Connection, plans: Sequence[RollupPlan], keys: Keys, choose: ChooseBounds
    ) -> Generator[Clipped]:
        """Calls `choose` once for each plan, in order. `db` can read each result until the next one."""

    def model_chunks(self, plan: ModelPlan, source: str) -> AbstractContextManager[Iterator[ModelChunk]]: ...


class DuckRows:
    def __init__(self, db: Connection) -> None:
        self._db = db

    def view(self, name: str, sql: str) -> None:
        self._db.execute(f"CREATE OR REPLACE VIEW {name} AS {sql}")

    def fetch(self, sql: str) -> pa.Table:
        return self._db.sql(sql).to_arrow_table()

    def clip_rollups(
        self, db: Connection, plans: Sequence[RollupPlan], keys: Keys, choose: ChooseBounds
    ) -> Generator[Clipped]:
        for plan in plans:
            with clipper(db, plan, keys) as rollup:
                yield rollup.clip(choose(plan, rollup.rung_counts))

    def model_chunks(self, plan: ModelPlan, source: str) -> AbstractContextManager[Iterator[ModelChunk]]:
        return chunk_rows(self._db, plan, source)
