"""The DuckDB file that a seal leaves for one model. docs/developers/formats.md describes it."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from chunks.store.duck import SEALED, Connection, reading_sealed, writing_sealed
from hushql.models.encoding import Floats
from hushql.models.format import Design
from learning.likelihood import Curvature
from learning.summaries import Summary
from mechanisms.arrays import BigInts

FORMAT_VERSION = 1
_FLOATS = ("gram", "classifier", "information", "pull", "noisy_gram")


@dataclass(frozen=True)
class StoredChunk:
    """With `noise: seal` only `noisy_gram` is there, and otherwise all but it."""

    chunk: date
    slice: int = 0
    summary: Summary | None = None
    bounded_gram: BigInts | None = None
    noisy_gram: Floats | None = None


def write_chunks(db: Connection, path: Path, chunks: Iterator[StoredChunk]) -> None:
    floats = ", ".join(f"{name} DOUBLE[]" for name in _FLOATS)
    columns = f"chunk DATE, slice INTEGER, pearson DOUBLE, bounded_gram HUGEINT[], {floats}"
    db.execute(f"CREATE OR REPLACE TABLE model_chunks ({columns})")
    for chunk in chunks:
        db.from_arrow(_as_row(chunk)).insert_into("model_chunks")
    with writing_sealed(db, path, FORMAT_VERSION):
        db.execute(f"CREATE TABLE {SEALED}.chunks AS FROM model_chunks")
    db.execute("DROP TABLE model_chunks")


def _as_row(stored: StoredChunk) -> pa.Table:
    summary = stored.summary
    curvature = summary.curvature if summary else None
    arrays = (
        *((summary.gram, summary.classifier) if summary else (None, None)),
        *((curvature.information, curvature.pull) if curvature else (None, None)),
        stored.noisy_gram,
    )
    integers = None if stored.bounded_gram is None else list(map(str, stored.bounded_gram))
    return pa.table(
        {
            "chunk": [stored.chunk],
            "slice": [stored.slice],
            "pearson": pa.array([curvature.pearson if curvature else None], pa.float64()),
            "bounded_gram": pa.array([integers], pa.list_(pa.string())),
        }
        | {
            name: pa.array([None if array is None else array.ravel()], pa.list_(pa.float64()))
            for name, array in zip(_FLOATS, arrays, strict=True)
        }
    )


def read_chunks(db: Connection, path: Path, design: Design) -> Iterator[StoredChunk]:
    """Reads the stored chunks in order, a few at a time. Use `db` for nothing else meanwhile."""
    with reading_sealed(db, path, FORMAT_VERSION, ValueError):
        db.execute(f"FROM {SEALED}.chunks ORDER BY chunk, slice")
        while row := db.fetchone():
            yield _from_row(design, *row)


def _from_row(
    design: Design, chunk: date, slice_: int, pearson: float, integers: Any, *lists: Any
) -> StoredChunk:
    gram, classifier, information, pull, noisy_gram = lists
    if noisy_gram is not None:
        return StoredChunk(chunk, noisy_gram=np.array(noisy_gram))
    summary = Summary(
        np.reshape(gram, (len(design.terms) + design.outputs, -1)),
        np.reshape(classifier, (design.outputs, -1)) if classifier else None,
        Curvature(np.reshape(information, (len(pull), -1)), np.array(pull), pearson) if pull else None,
    )
    return StoredChunk(chunk, slice_, summary, np.array(integers, dtype=object))
