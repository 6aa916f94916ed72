"""Reads, checks and stamps a private table's inputs on the executors. The driver learns only counts."""

import secrets
from collections.abc import Mapping
from dataclasses import replace

import pyarrow as pa

from chunks.ingest.arrival import FILE, Arrival, Check, ColumnSql
from chunks.reading import Progress
from chunks.spark.cluster import Frame
from chunks.spark.dialect import spark_name
from chunks.spark.parsing import ERASED
from chunks.spark.reading import cell_checks, match, read_typed, type_in_spark
from chunks.spark.sources import Found, read_cells
from chunks.spark.workspace import SparkWorkspace, stamped
from chunks.store.report import counted
from policy.errors import BadInput
from policy.model import Reference
from policy.types import SqlType
from rewriter.plan import CHUNK, PERSON

_FAULT = "_line_fault"
_PARENT = "_line_parent"


class SparkArrival(Arrival[Found]):
    """Checks are collected, and `make_view` runs them all in one pass over the rows."""

    work: SparkWorkspace

    def read(self, known: Mapping[str, SqlType] | None, progress: Progress | None) -> None:
        self._frame, fields, self._expected = read_typed(self.work.engine.spark, self, known)
        read = {field.name: field.kind for field in fields}
        self.columns = known or read
        absent = (
            f"CAST(NULL AS {type_in_spark(kind)}) AS {spark_name(name)}"
            for name, kind in self.columns.items()
            if name not in read
        )
        self._frame = self._frame.selectExpr("*", *absent)
        self._checks, self._progress = list(cell_checks(fields)), progress

    def column(self, name: str) -> str:
        return spark_name(name)

    def reject(self, check: Check) -> None:
        self._checks.append(check)

    def erased_through(self, stones: pa.Table) -> str:
        return ERASED  # The parser looked it up.

    def stamp_from_id(self, unit: str | None, chunk: str) -> None:
        from pyspark.sql.functions import expr

        self._frame = self._frame.selectExpr("*", f"{chunk} AS {CHUNK}")  # The parser added the subject.
        if self.work.policy.has_rows_as_people(self.table):  # But not to a row with neither an id nor a key.
            own = f"xxhash64('{secrets.token_hex(16)}', monotonically_increasing_id())"
            self._frame = self._frame.withColumn(PERSON, expr(f"coalesce({PERSON}, {own})"))

    def stamp_from_parent(self, unit: Reference, key: ColumnSql) -> str:
        from pyspark.sql.functions import expr

        parents = self.work.frame(unit.parent, support=True)
        parents = parents.selectExpr(f"{key(unit.key)} AS {_PARENT}", PERSON, CHUNK).distinct()
        self._frame = self._frame.join(parents, expr(f"{key(unit.via)} = {_PARENT}"), "left")
        return f"{_PARENT} IS NULL"

    def parent_meets(self, condition: str) -> str:
        return condition

    def make_view(self, name: str, condition: str) -> None:
        if self._progress:
            self._progress(f"Reading {self.table}")
        fault = " ".join(f"WHEN {check.fails} THEN {number}" for number, check in enumerate(self._checks))
        columns = [spark_name(name) for name in stamped(self.columns)]
        rows = self.work.engine.keep(self._frame.selectExpr(*columns, FILE, f"CASE {fault} END AS {_FAULT}"))
        self._count_faults(rows)
        for cause in {check.problem for check in self._checks if check.leave == "with children"}:
            numbers = ", ".join(str(at) for at, check in enumerate(self._checks) if check.problem == cause)
            theirs = rows.where(f"{_FAULT} IN ({numbers})")
            self.left_out[cause] = self.work.engine.name(self.relation(f"left_{len(self.left_out)}"), theirs)
        self.work.engine.name(name, rows.where(f"{_FAULT} IS NULL AND {condition}").selectExpr(*columns))

    def check_unique(self, key: str, hint: str) -> None:
        """It always stops: Spark's rows have no order, so there is no first one to keep."""
        self._stop_at_repeats(self._keys(key), key, hint)

    def check_one_owner(self, key: str, hint: str) -> None:
        self._stop_at_repeats(self._keys(key).distinct(), key, hint)

    def _keys(self, key: str) -> Frame:
        return self.work.frame(self.table, support=True).selectExpr(f"{spark_name(key)} AS id", PERSON, CHUNK)

    def _stop_at_repeats(self, keys: Frame, key: str, hint: str) -> None:
        if repeats := keys.where("id IS NOT NULL").groupBy("id").count().where("count > 1").count():
            raise BadInput(
                f"{self.table}, column {key}: {counted(repeats, 'key')} that several rows have.", hint
            )

    def _count_faults(self, rows: Frame) -> None:
        """Stops at bad rows or reports them, in one pass that also puts the rows on the executors' disks."""
        from pyspark.sql.functions import count, lit

        inputs = self.inputs
        several = len(inputs) > 1 and inputs[0].format == "parquet"
        filled = [count(spark_name(name)) for name in self.columns] if several else []
        found = rows.groupBy(_FAULT, FILE).agg(count(lit(1)), *filled).collect()
        for file in {row[1] for row in found if 0 in row[3:]}:  # Spark fills in a column that one file lacks.
            cells = read_cells(self.work.engine.spark, [inputs[file]], ())
            match(cells, inputs[file], replace(self._expected, known=self.columns), [])
        for fault, file, size, *_ in sorted(row for row in found if row[0] is not None):
            self.stop_or_leave_out(self._checks[fault], size, inputs[file].name)
        if not self.support:
            origin = inputs[0].name if len(inputs) == 1 else counted(len(inputs), "file")
            self.report_read(sum(row[2] for row in found), origin)
