"""The `RowEngine` on Spark.

Privacy: the driver gets only what `fetch`, `rung_counter` and `bitmaps` return, which is counts of people by
rung and clipped totals by cell. Executors draw nothing at random: bounds and noise are drawn on the driver,
once, between jobs.
"""

import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from chunks.clipping import Ints
from chunks.duck import Connection
from chunks.model_rows import ModelChunk, coded_rows_sql
from chunks.rollup_sql import RUN_NORMS, TOTALS
from chunks.spark import tasks
from chunks.spark.cluster import Frame, Spark
from chunks.spark.dialect import NotOnSpark, to_spark
from chunks.spark.kinds import Columns
from chunks.spark.models import model_chunks
from mechanisms.bounds import ladder
from policy.types import Kind
from rewriter.models import ModelPlan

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

    def by_owner(self, sql: str, owner: str = "owner") -> Frame:
        """The rows of a plan's SQL, with each owner's in one partition."""
        from pyspark.errors import AnalysisException

        translated = to_spark(sql, self._columns, self._views)
        try:
            frame = self.spark.sql(translated)
            (plan,) = self.spark.sql(f"EXPLAIN {translated}").first()
        except AnalysisException as error:
            raise NotOnSpark(f"This form of query ({error.getCondition()})") from error
        if not plan.startswith("== Physical Plan") or any(step in plan for step in _THROUGH_THE_DRIVER):
            raise NotOnSpark("NOT IN, or an outer join or a subquery without an equality,")
        return frame.repartition(owner)

    def close(self) -> None:
        with suppress(Exception):  # The session may be what failed.
            while self._kept:
                self._kept.pop().unpersist()
            for number in range(self._named):
                self.spark.catalog.dropTempView(f"{self._prefix}_{number + 1}")

    def view(self, name: str, sql: str) -> None:
        self.name(name, self.frame(sql))

    @contextmanager
    def table(self, name: str, sql: str) -> Iterator[None]:
        frame = self.keep(self.by_owner(sql) if name == TOTALS else self.frame(sql))
        self.name(name, frame)
        yield
        self._kept.pop().unpersist()

    def fetch(self, sql: str) -> pa.Table:
        return self.frame(sql).toArrow()

    @contextmanager
    def shared_with(self, db: Connection, name: str) -> Iterator[None]:
        cells = self.fetch(f"SELECT * FROM {name}")
        # Spark numbers rows with INTs.
        db.register(name, cells.set_column(0, cells.field(0).name, cells.column(0).cast(pa.int64())))
        try:
            yield
        finally:
            db.unregister(name)

    def rung_counter(self, whole: Mapping[str, bool]) -> Callable[[str], Ints]:
        in_one_job = cache(lambda: self._rung_counts(whole))
        return lambda column: in_one_job()[column]

    def _rung_counts(self, whole: Mapping[str, bool]) -> dict[str, Ints]:
        counts = {name: np.zeros(len(ladder(is_whole)), np.int64) for name, is_whole in whole.items()}
        norms = self.frame(f"SELECT {', '.join(whole)} FROM {RUN_NORMS}")
        found = norms.mapInArrow(partial(tasks.count_rungs, whole), "name string, rung long, people long")
        for name, rung, people in found.groupBy("name", "rung").sum("people").collect():
            counts[name][rung] = people
        return counts

    def bitmaps(self, values_sql: str, key: bytes) -> dict[int, bytes]:
        return bitmaps_of(self.frame(values_sql), key)

    def model_chunks(self, plan: ModelPlan, source: str) -> AbstractContextManager[Iterator[ModelChunk]]:
        return model_chunks(plan, self.keep(self.frame(coded_rows_sql(plan, source, numbered=False))))


def _kind_of(type: Any) -> Kind:
    return "integer" if getattr(type, "scale", None) == 0 else _KINDS[type.typeName()]


def bitmaps_of(values: Frame, key: bytes) -> dict[int, bytes]:
    """The packed sketch of each `cell`'s `value`s."""
    from pyspark.sql.functions import collect_set

    bits = values.mapInArrow(partial(tasks.place_bits, key), "cell long, position long")
    cells = bits.groupBy("cell").agg(collect_set("position").alias("positions"))
    packed = cells.mapInArrow(tasks.pack_bitmaps, "cell long, bitmap binary").collect()
    return {cell: bytes(bitmap) for cell, bitmap in packed}
