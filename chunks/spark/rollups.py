"""Clips all of a table's rollups in two Spark jobs, with one shuffle of the rows.

    count   Rows are brought together by person, and cut into slices of whole people, which stay on the
            executors' disks. Each slice's people are counted by rung.
    clip    With the bounds, each slice is clipped to cells, and executors add those up.

Tasks run `chunks.bounding.rollup_clip`, in a DuckDB of their own, so both engines clip with the same code.

Privacy: a rollup joins private tables only within a person, and what `rollup_clip` takes from a subject
follows from that subject's rows and the bounds. So the slices' counts and cells add up to those of all rows.
Only these sums over all slices reach the driver. Tasks draw nothing, so a retried one gives the same result.
"""

import pickle
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import sqlglot
from sqlglot import exp

from chunks.bounding.rollup_clip import Bounds, Clipped, Keys, clipper, norm_columns
from chunks.bounding.row_engine import ChooseBounds
from chunks.bounding.slicing import whole_subjects
from chunks.spark.cluster import Frame
from chunks.spark.partial_cells import PartialCells
from chunks.spark.slices import Batches, Stacking, stack_by_person
from chunks.store.duck import Connection, connect_in_task
from mechanisms.arrays import Ints
from mechanisms.bounds import ladder
from rewriter.plan import PERSON, RollupPlan

SLICE_ROWS = 400_000
_MERGE_BYTES = 64 * 2**20
_COUNTED = pa.schema(
    {
        "slice": pa.binary(),
        "rollup": pa.int64(),
        "norm": pa.string(),
        "rung": pa.int64(),
        "people": pa.int64(),
    }
)
_PARTS = "share int, rollup int, part binary"
_MERGED = "seal_merged"


def columns_read(plans: Sequence[RollupPlan]) -> dict[str, list[str]]:
    """The columns that the plans read, by table. The rewriter lists them in a SELECT for each table."""
    read: dict[str, dict[str, None]] = defaultdict(dict)
    for sql in dict.fromkeys(plan.rows_sql for plan in plans):
        for table in sqlglot.parse_one(sql, read="duckdb").find_all(exp.Table):
            assert table.parent_select
            read[table.name] |= {column.name: None for column in table.parent_select.find_all(exp.Column)}
    return {table: list(columns) for table, columns in read.items()}


def clip_rollups(
    db: Connection,
    plans: Sequence[RollupPlan],
    private: Mapping[str, Frame],
    public: Mapping[str, pa.Table],
    keys: Keys,
    choose: ChooseBounds,
) -> Generator[Clipped]:
    from pyspark import StorageLevel
    from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

    rows, stacking = stack_by_person(private)
    names = "pick", *(plan.sketch_key for plan in plans)
    tasks = _Tasks(plans, stacking, public, {name: keys(name) for name in names})
    counted = rows.mapInArrow(partial(tasks.count, SLICE_ROWS), from_arrow_schema(_COUNTED))
    counted = counted.persist(StorageLevel.DISK_ONLY)
    try:
        counts = _rung_counts(plans, counted)
        bounds = [choose(plan, its.__getitem__) for plan, its in zip(plans, counts, strict=True)]
        shares = int(rows.sparkSession.conf.get("spark.sql.shuffle.partitions"))
        slices = counted.where("slice IS NOT NULL").select("slice")
        parts = slices.mapInArrow(partial(tasks.clip, bounds, shares), _PARTS)
        merged = parts.repartitionById(shares, "share").mapInArrow(partial(_merge, plans), _PARTS).collect()
    finally:
        counted.unpersist()
    sums = [(row.rollup, pickle.loads(row.part)) for row in merged]
    if not sums:  # There are no rows, but the tables of cells need their columns.
        nobody = stacking.unstack(to_arrow_schema(rows.schema).empty_table())
        sums = [(rollup, part) for _, rollup, part in tasks.clip_slices(bounds, 1, [nobody])]
    for number, plan in enumerate(plans):
        found = [part for rollup, part in sums if rollup == number]
        try:
            yield PartialCells.merge(db, plan, found).as_clipped(db, plan, _MERGED)
        finally:
            db.unregister(_MERGED)


def _rung_counts(plans: Sequence[RollupPlan], counted: Frame) -> list[dict[str, Ints]]:
    counts = [
        {norm: np.zeros(len(ladder(whole)), np.int64) for norm, whole in norm_columns(plan).items()}
        for plan in plans
    ]
    sums = counted.where("people > 0").groupBy("rollup", "norm", "rung").sum("people")
    for rollup, norm, rung, people in sums.collect():
        counts[rollup][norm][rung] = people
    return counts


@dataclass(frozen=True)
class _Tasks:
    plans: Sequence[RollupPlan]
    stacking: Stacking
    public: Mapping[str, pa.Table]
    keys: Mapping[str, bytes]
    """They travel with the task, and so stay out of Spark's plans."""

    def count(self, slice_rows: int, batches: Batches) -> Iterator[pa.RecordBatch]:
        with self._database() as db:
            for rows in whole_subjects(batches, PERSON, slice_rows):
                tables = self.stacking.unstack(rows)
                _show(db, tables)
                found: list[dict[str, object]] = [{"slice": pickle.dumps(tables)}]
                with clipper(db, self.plans, self.keys.__getitem__) as rollups:
                    for number, plan in enumerate(self.plans):
                        for norm in norm_columns(plan):
                            counts = rollups.rung_counts(number, norm)
                            found += [
                                {"rollup": number, "norm": norm, "rung": rung, "people": counts[rung]}
                                for rung in np.flatnonzero(counts)
                            ]
                yield pa.RecordBatch.from_pylist(found, _COUNTED)

    def clip(self, bounds: Sequence[Bounds], shares: int, batches: Batches) -> Iterator[pa.RecordBatch]:
        slices = (pickle.loads(each.as_buffer()) for batch in batches for each in batch["slice"])
        return (_row(*each) for each in self.clip_slices(bounds, shares, slices))

    def clip_slices(
        self, bounds: Sequence[Bounds], shares: int, slices: Iterable[Mapping[str, pa.Table]]
    ) -> Iterator[tuple[int, int, PartialCells]]:
        with self._database() as db:
            for tables in slices:
                _show(db, tables)
                with clipper(db, self.plans, self.keys.__getitem__) as rollups:
                    for number, clipped in enumerate(rollups.clip(bounds)):
                        parts = list(PartialCells.split(db, self.plans[number], clipped, shares))
                        yield from ((share, number, part) for share, part in parts)

    @contextmanager
    def _database(self) -> Iterator[Connection]:
        with closing(connect_in_task()) as db:
            _show(db, self.public)
            yield db


def _show(db: Connection, tables: Mapping[str, pa.Table]) -> None:
    for name, table in tables.items():
        db.register(name, table)


def _row(share: int, rollup: int, part: PartialCells) -> pa.RecordBatch:
    numbers = {"share": pa.array([share], pa.int32()), "rollup": pa.array([rollup], pa.int32())}
    return pa.record_batch(numbers | {"part": [pickle.dumps(part)]})


def _merge(plans: Sequence[RollupPlan], batches: Batches) -> Iterator[pa.RecordBatch]:
    """Adds up one share of the cells as its parts arrive, so memory follows the cells, not the slices."""
    waiting: dict[int, list[PartialCells]] = defaultdict(list)
    sizes: dict[int, int] = defaultdict(int)
    with closing(connect_in_task()) as db:
        for batch in batches:
            for rollup, packed in zip(batch["rollup"].to_pylist(), batch["part"], strict=True):
                parts = waiting[rollup]
                parts.append(pickle.loads(packed.as_buffer()))
                sizes[rollup] += parts[-1].cells.nbytes
                if sizes[rollup] > max(_MERGE_BYTES, parts[0].cells.nbytes):
                    waiting[rollup], sizes[rollup] = [PartialCells.merge(db, plans[rollup], parts)], 0
        for rollup, parts in waiting.items():
            yield _row(0, rollup, PartialCells.merge(db, plans[rollup], parts))
