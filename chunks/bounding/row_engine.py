"""The interface through which a seal reads rows, and its DuckDB version. Spark's is in `spark.rows`."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Protocol

import pyarrow as pa

from chunks.bounding.model_rows import ModelChunk, chunk_rows
from chunks.bounding.rollup_clip import Bounds, Clipped, Keys, RungCounts, clipper
from chunks.store.duck import Connection
from rewriter.models import ModelPlan
from rewriter.plan import RollupPlan

ChooseBounds = Callable[[RollupPlan, RungCounts], Bounds]


class RowEngine(Protocol):
    """Runs SQL, written in DuckDB's dialect, on private rows. It returns only totals over all people."""

    def view(self, name: str, sql: str) -> None: ...

    def fetch(self, sql: str) -> pa.Table:
        """Runs a query, which must give totals over people and never their rows."""

    def clip_rollups(
        self, db: Connection, plans: Sequence[RollupPlan], keys: Keys, choose: ChooseBounds
    ) -> Generator[Clipped]:
        """Clips each plan to the bounds that `choose` gives. `db` can read a result until the next one."""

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
        with clipper(db, plans, keys) as rollups:
            bounds = [choose(plan, partial(rollups.rung_counts, number)) for number, plan in enumerate(plans)]
            yield from rollups.clip(bounds)

    def model_chunks(self, plan: ModelPlan, source: str) -> AbstractContextManager[Iterator[ModelChunk]]:
        return chunk_rows(self._db, plan, source)
