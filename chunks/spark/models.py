"""A model's chunks, summarised on the executors by the code that DuckDB's seal uses.

Gram matrices add up, so every task makes a part. A likelihood needs many passes, so one task fits a chunk.
"""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chunks.bounding.model_rows import BATCH_CELLS
from chunks.spark.cluster import Frame
from chunks.spark.slices import Batches
from hushql.models.encoding import Floats
from hushql.models.format import Design
from learning.bounded_gram import bounded_gram
from learning.likelihood import Curvature
from learning.summaries import Summary, summarise
from learning.targets import linked, split
from mechanisms.arrays import BigInts
from rewriter.models import ModelPlan

_PLACE = ["chunk", "slice"]
_RESULT = "chunk date, slice long, result binary"


@dataclass(frozen=True)
class SparkChunk:
    plan: ModelPlan
    coded: Frame
    chunk: date
    slice: int
    count: int
    filled: int
    integers: BigInts
    ready: Summary | None

    def bounded_gram(self) -> BigInts:
        return self.integers

    def summary(self, earlier: Curvature | None) -> Summary:
        if self.ready:
            return self.ready
        rows = self.coded.where(f"chunk = DATE '{self.chunk}' AND slice = {self.slice}")
        return _fitted(self.plan.design, rows, earlier)[self.chunk, self.slice]


@contextmanager
def model_chunks(plan: ModelPlan, coded: Frame) -> Iterator[Iterator[SparkChunk]]:
    design = plan.design
    parts = coded.mapInArrow(partial(_add_rows, design), _RESULT)
    totals = _results(parts.groupBy(*_PLACE).applyInArrow(_add_parts, _RESULT))
    ready = {}
    if design.family == "gaussian":
        ready = {place: Summary(gram) for place, (*_, gram) in totals.items()}
    elif plan.spec.noise != "seal" and plan.spec.anchor != "renewable":  # no chunk waits for another
        ready = _fitted(design, coded, None)
    yield (
        SparkChunk(plan, coded, *place, count, filled, integers, ready.get(place))
        for place, (count, filled, integers, _) in sorted(totals.items())
    )


def _fitted(design: Design, coded: Frame, earlier: Curvature | None) -> dict[tuple[date, int], Summary]:
    return _results(coded.groupBy(*_PLACE).applyInArrow(lambda rows: _fit(design, earlier, rows), _RESULT))


def _results(frame: Frame) -> dict[tuple[date, int], Any]:
    return {(chunk, slice_): pickle.loads(result) for chunk, slice_, result in frame.collect()}


def _result(rows: pa.Table, result: object) -> pa.Table:
    place = {"chunk": rows["chunk"][:1], "slice": rows["slice"][:1].cast(pa.int64())}
    return pa.table(place | {"result": [pickle.dumps(result)]})


def _codes(rows: pa.Table) -> Floats:
    return np.column_stack([column.to_numpy() for column in rows.drop_columns(["person", *_PLACE]).columns])


def _pieces(design: Design, codes: Floats) -> list[Floats]:
    size = BATCH_CELLS // (len(design.terms) * design.outputs)
    return [codes[start : start + size] for start in range(0, len(codes), size)]


def _add_rows(design: Design, batches: Batches) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        table = pa.table(batch)
        for place in table.group_by(_PLACE).aggregate([]).to_pylist():
            chunk, slice_ = (pc.field(name) == place[name] for name in _PLACE)
            rows = table.filter(chunk & slice_)
            for codes in _pieces(design, _codes(rows)):
                x, y = split(design, codes)
                z = np.column_stack([x, linked(design, y)])
                filled = int(np.isnan(codes[:, : len(design.features)]).any(axis=1).sum())
                integers = bounded_gram(design, x, y, codes[:, -1].astype(np.int64))
                yield from _result(rows, (len(codes), filled, integers, z.T @ z)).to_batches()


def _add_parts(parts: pa.Table) -> pa.Table:
    columns = zip(*map(pickle.loads, parts["result"].to_pylist()), strict=True)
    return _result(parts, tuple(map(sum, columns)))


def _fit(design: Design, earlier: Curvature | None, rows: pa.Table) -> pa.Table:
    codes = _codes(rows)
    # In DuckDB's order, so that the fit is the same, and depends on no other chunk even in its last bit.
    pieces = _pieces(design, codes[np.lexsort([*codes.T[::-1], rows["person"].to_numpy()])])
    return _result(rows, summarise(design, lambda: (split(design, piece) for piece in pieces), earlier))
