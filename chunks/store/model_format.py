"""The DuckDB file that a seal leaves for one model. docs/developers/formats.md describes it."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from chunks.store.duck import SEALED, Connection, reading_sealed, writing_sealed
from chunks.store.report import describe_chunks
from hushql.models.encoding import Floats
from hushql.models.format import Design
from learning.bounded_gram import padded
from learning.likelihood import Curvature
from learning.summaries import Summary
from mechanisms.arrays import BigInts

FORMAT_VERSION = 3
"""Before version 3, a log link's matrices lack the column of amounts. Version 1 also lacks `pooled` and
`lacks_rows`, and its bounded matrices have no noise."""
_FLOATS = ("gram", "classifier", "information", "pull", "noisy_gram")
_PLACES = pa.list_(pa.struct({"chunk": pa.date32(), "slice": pa.int32()}))

Place = tuple[date, int]
"""A chunk, and a slice of it."""


@dataclass(frozen=True)
class StoredChunk:
    """One entry of the file. A chunk may have several, each with some of these parts."""

    chunk: date
    slice: int = 0
    summary: Summary | None = None
    voter: Floats | None = None
    """The classifier that analysts' votes use. A pool has none."""
    bounded_gram: BigInts | None = None
    noisy_gram: Floats | None = None
    pooled: tuple[Place, ...] = ()
    """For a pool: the chunks that have no summary but this one."""
    lacks_rows: bool = False
    """The pool's summary leaves some of their rows out, or there is none."""


def describe_places(places: Collection[Place], slices: int) -> str:
    if slices == 1:
        return describe_chunks({chunk for chunk, _ in places})
    return f"chunk{'s' * (len(places) > 1)} {', '.join(str(number + 1) for _, number in sorted(places))}"


def write_chunks(db: Connection, path: Path, chunks: Iterable[StoredChunk]) -> None:
    floats = ", ".join(f"{name} DOUBLE[]" for name in _FLOATS)
    pool = "pooled STRUCT(chunk DATE, slice INTEGER)[], lacks_rows BOOLEAN"
    columns = f"chunk DATE, slice INTEGER, pearson DOUBLE, bounded_gram HUGEINT[], {pool}, {floats}"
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
        *((summary.gram, summary.classifier) if summary else (None, stored.voter)),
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
            "pooled": pa.array([stored.pooled or None], _PLACES),
            "lacks_rows": pa.array([stored.lacks_rows or None], pa.bool_()),
        }
        | {
            name: pa.array([None if array is None else array.ravel()], pa.list_(pa.float64()))
            for name, array in zip(_FLOATS, arrays, strict=True)
        }
    )


def read_chunks(db: Connection, path: Path, design: Design, *, pools: bool = True) -> Iterator[StoredChunk]:
    """Reads the entries in order, a few at a time. Use `db` for nothing else meanwhile.

    For analysts, leave out `pools`: one person can decide whether there is one, and it takes time to read.
    """
    with reading_sealed(db, path, FORMAT_VERSION, ValueError):
        names = db.sql(f"FROM {SEALED}.chunks").columns
        no_pool = "" if pools or "pooled" not in names else "WHERE pooled IS NULL"
        db.execute(f"FROM {SEALED}.chunks {no_pool} ORDER BY chunk, slice")
        while row := db.fetchone():
            yield _from_row(design, dict(zip(names, row, strict=True)))


def _from_row(design: Design, row: dict[str, Any]) -> StoredChunk:
    classifier = np.reshape(row["classifier"], (design.outputs, -1)) if row["classifier"] else None
    pooled, summary = tuple((each["chunk"], each["slice"]) for each in row.get("pooled") or ()), None
    if row["gram"]:
        pull = row["pull"]
        summary = Summary(
            np.reshape(row["gram"], (len(design.terms) + design.outputs, -1)),
            classifier,
            Curvature(np.reshape(row["information"], (len(pull), -1)), np.array(pull), row["pearson"])
            if pull
            else None,
        )
    return StoredChunk(
        row["chunk"],
        row["slice"],
        summary,
        None if pooled else classifier,
        padded(design, np.array(row["bounded_gram"], dtype=object)) if row["bounded_gram"] else None,
        padded(design, np.array(row["noisy_gram"])) if row["noisy_gram"] else None,
        pooled,
        bool(row.get("lacks_rows")),
    )
