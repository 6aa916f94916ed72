"""The `RowEngine` on Spark.

Privacy: the driver gets only counts of people by rung, clipped totals by cell, and models' summaries.
"""

import secrets
from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any

import pyarrow as pa

from chunks.bounding.model_rows import ModelChunk, coded_rows_sql
from chunks.bounding.rollup_clip import Clipped, Keys
from chunks.bounding.row_engine import ChooseBounds
from chunks.spark import rollups
from chunks.spark.cluster import Frame, Spark
from chunks.spark.dialect import NotOnSpark, to_spark
from chunks.spark.kinds import Columns
from chunks.spark.models import model_chunks
from chunks.store.duck import Connection
from policy.types import Kind, quote_name
from rewriter.models import ModelPlan
from rewriter.plan import SUBJECT, RollupPlan

_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("byte", "short", "integer", "long"), "integer"),
    **dict.fromkeys(("timestamp", "timestamp_ntz"), "timestamp"),
    **{"decimal": "decimal", "double": "double", "string": "text", "boolean": "boolean", "date": "date"},
}
_THROUGH_THE_DRIVER = ("BroadcastExchange", "Exchange rangepartitioning")


class SparkRows:
    """Its relations have names of their own in Spark, so that several can share a session."""

    def __init__(self, spark: Spark) -> None:
        self.spark = spark
        self._prefix = f"hushql_{secrets.token_hex(6)}"
        self._views: dict[str, str] = {}
        self._columns: dict[str, Columns] = {}
        self._kept: list[Frame] = []
        self._named = 0

    def frame(self, sql: str) -> Frame:
        return self.spark.sql(to_spark(sql, self._columns, self._views))

    def name(self, name: str, frame: Frame) -> str:
        """Lets later SQL read the frame. `name` may be quoted. Returns its name in Spark."""
        name = name[1:-1].replace('""', '"') if name.startswith('"') else name
        self._named += 1
        self._views[name] = f"{self._prefix}_{self._named}"
        frame.createOrReplaceTempView(self._views[name])
        self._columns[name] = {field.name: _kind_of(field.dataType) for field in frame.schema}
        return self._views[name]

    def keep(self, frame: Frame) -> Frame:
        """On the executors' disks, where it is encrypted, until `close`. A lost part is computed again."""
        from pyspark import StorageLevel

        self._kept.append(frame.persist(StorageLevel.DISK_ONLY))
        return self._kept[-1]

    def by_subject(self, sql: str) -> Frame:
        """The rows of a plan's SQL, with each subject's in one partition."""
        from pyspark.errors import AnalysisException

        translated = to_spark(sql, self._columns, self._views)
        try:
            frame = self.spark.sql(translated)
            (plan,) = self.spark.sql(f"EXPLAIN {translated}").first()
        except AnalysisException as error:
            raise NotOnSpark(f"This form of query ({error.getCondition()})") from error
        if not plan.startswith("== Physical Plan") or any(step in plan for step in _THROUGH_THE_DRIVER):
            raise NotOnSpark("NOT IN, or an outer join or a subquery without an equality,")
        return frame.repartition(SUBJECT)

    def close(self) -> None:
        with suppress(Exception):  # The session may be what failed.
            while self._kept:
                self._kept.pop().unpersist()
            for number in range(self._named):
                self.spark.catalog.dropTempView(f"{self._prefix}_{number + 1}")

    def view(self, name: str, sql: str) -> None:
        self.name(name, self.frame(sql))

    def fetch(self, sql: str) -> pa.Table:
        return self.frame(sql).toArrow()

    def clip_rollups(
        self, db: Connection, plans: Sequence[RollupPlan], keys: Keys, choose: ChooseBounds
    ) -> Generator[Clipped]:
        """The tables that this engine has no name for are the public ones, which are in `db`."""
        private, public = {}, {}
        for table, columns in rollups.columns_read(plans).items():
            listed = f"SELECT {', '.join(map(quote_name, columns)) or 1} FROM {quote_name(table)}"
            if table in self._views:
                private[table] = self.frame(listed)
            else:
                public[table] = db.sql(listed).to_arrow_table()
        return rollups.clip_rollups(db, plans, private, public, keys, choose)

    def model_chunks(self, plan: ModelPlan, source: str) -> AbstractContextManager[Iterator[ModelChunk]]:
        return model_chunks(plan, self.keep(self.frame(coded_rows_sql(plan, source, numbered=False))))


def _kind_of(type: Any) -> Kind:
    return "integer" if getattr(type, "scale", None) == 0 else _KINDS[type.typeName()]
