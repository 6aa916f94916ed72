"""The row-level steps of a model: its coded rows, chunk by chunk, in batches of a fixed size."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from typing import Protocol

import numpy as np

from chunks.store.duck import Connection
from chunks.store.model_format import StoredChunk
from hushql.models.encoding import Floats, Ints
from hushql.models.expressions import as_floats
from learning.bounded_gram import ROW_WEIGHT, bounded_gram, empty_gram
from learning.exposure import exposed
from learning.likelihood import Curvature
from learning.summaries import Summary, summarise
from learning.targets import split
from mechanisms.arrays import BigInts
from rewriter.models import ModelPlan
from rewriter.plan import CHUNK, PERSON

BATCH_CELLS = 4_000_000
_TABLE = "model_rows"


class ModelChunk(Protocol):
    """What a seal needs of one chunk, wherever its rows are."""

    @property
    def chunk(self) -> date: ...
    @property
    def slice(self) -> int: ...
    @property
    def count(self) -> int: ...
    @property
    def filled(self) -> int: ...
    def bounded_gram(self) -> BigInts: ...
    def summary(self, earlier: Curvature | None, without: Sequence[int] = ()) -> Summary: ...
    def exposed(self, fewest: tuple[int, int]) -> list[int] | None: ...


@dataclass(frozen=True)
class ChunkRows:
    """One chunk's rows. Their order, and where batches end, depend on no other chunk."""

    plan: ModelPlan
    chunk: date
    slice: int
    count: int
    filled: int
    """How many of them had a NULL feature."""
    read: Callable[[], Iterator[tuple[Floats, Floats, Ints, Ints]]]
    """Starts a pass over the features, the targets, and the rows' weights and subjects."""

    def batches(self, without: Sequence[int] = ()) -> Iterator[tuple[Floats, Floats]]:
        for x, y, _, subjects in self.read():
            kept = ~np.isin(subjects, without) if without else slice(None)
            if len(x[kept]):
                yield x[kept], y[kept]

    def summary(self, earlier: Curvature | None, without: Sequence[int] = ()) -> Summary:
        return summarise(self.plan.design, lambda: self.batches(without), earlier)

    def exposed(self, fewest: tuple[int, int]) -> list[int] | None:
        return exposed(self.plan.design, fewest, lambda: ((who, x) for x, _, _, who in self.read()))

    def bounded_gram(self) -> BigInts:
        design = self.plan.design
        return sum((bounded_gram(design, *batch[:3]) for batch in self.read()), empty_gram(design))


def coded_rows_sql(plan: ModelPlan, source: str, *, numbered: bool = True) -> str:
    """The rows to learn from, with `weight` and a code for each predictor and the target, numbered by `n`.

    A weight is rounded down, so a person's add up to at most `rows_per_person` whole rows in a chunk, and to
    `weight_cap` times that in all of `source`. It depends on that person's rows alone. Unless
    `numbered`, the rows have no `n`.
    """
    design, rows = plan.design, plan.spec.rows_per_person
    variables = (*design.predictors, design.target)
    codes = ", ".join(f"{each.sql} AS v{n}" for n, each in enumerate(variables))
    names = ", ".join(f"v{n}" for n in range(len(variables)))
    weight = f"({ROW_WEIGHT * rows} // greatest(count(*) OVER (PARTITION BY person, chunk), {rows}))"
    if cap := plan.weight_cap:
        weight += f" * {cap} // greatest(count(DISTINCT chunk) OVER (PARTITION BY person), {cap})"
    coded = (
        f"SELECT {PERSON} AS person, {CHUNK} AS chunk, "
        f"{plan.slice_sql} AS slice, {codes} "
        f"FROM (SELECT * FROM {source}) WHERE {plan.learns_from}"
    )
    first = f"row_number() OVER (ORDER BY chunk, slice, person, {names}) AS n, " if numbered else ""
    return f"SELECT {first}person, chunk, slice, {names}, CAST({weight} AS DOUBLE) AS weight FROM ({coded})"


@contextmanager
def chunk_rows(db: Connection, plan: ModelPlan, source: str) -> Iterator[Iterator[ChunkRows]]:
    """The chunks that hold rows, in order. The coded rows wait in a table that can spill."""
    db.execute(f"CREATE OR REPLACE TABLE {_TABLE} AS FROM ({coded_rows_sql(plan, source)}) ORDER BY n")
    try:
        gaps = " OR ".join(f"v{n} IS NULL" for n in range(len(plan.design.features)))
        spans = db.execute(
            f"SELECT chunk, slice, min(n), count(*), count(*) FILTER ({gaps}) FROM {_TABLE} "
            "GROUP BY ALL ORDER BY chunk, slice"
        ).fetchall()
        yield (
            ChunkRows(plan, chunk, slice_, count, filled, _reader(db, plan, first, count))
            for chunk, slice_, first, count, filled in spans
        )
    finally:
        db.execute(f"DROP TABLE {_TABLE}")


def _reader(
    db: Connection, plan: ModelPlan, first: int, count: int
) -> Callable[[], Iterator[tuple[Floats, Floats, Ints, Ints]]]:
    size = BATCH_CELLS // (len(plan.design.terms) * plan.design.outputs)

    def read() -> Iterator[tuple[Floats, Floats, Ints, Ints]]:
        for start in range(first, first + count, size):
            last = min(start + size, first + count) - 1
            rows = f"SELECT * EXCLUDE (n, chunk, slice) FROM {_TABLE} WHERE n BETWEEN {start} AND {last}"
            table = db.sql(f"{rows} ORDER BY n").to_arrow_table()
            codes = as_floats(table.drop_columns("person"))
            yield *split(plan.design, codes), codes[:, -1].astype(np.int64), table["person"].to_numpy()

    return list(read()).__iter__ if count <= size else read


def summarised(
    plan: ModelPlan, chunks: Iterable[ModelChunk], earlier: Curvature | None
) -> Iterator[StoredChunk]:
    for rows in chunks:
        summary = rows.summary(earlier if plan.spec.anchor == "renewable" else None)
        earlier = renewed(earlier, summary.curvature)
        yield StoredChunk(rows.chunk, rows.slice, summary)


def renewed(earlier: Curvature | None, new: Curvature | None) -> Curvature | None:
    return earlier + new if earlier and new else earlier or new
