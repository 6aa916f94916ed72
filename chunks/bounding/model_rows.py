"""The row-level steps of a model: its coded rows, chunk by chunk, in batches of a fixed size."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from typing import Protocol

import numpy as np

from chunks.store.duck import Connection
from hushql.models.encoding import Floats, Ints
from hushql.models.expressions import as_floats
from learning.bounded_gram import ROW_WEIGHT, bounded_gram, empty_gram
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
    def summary(self, earlier: Curvature | None) -> Summary: ...


@dataclass(frozen=True)
class ChunkRows:
    """One chunk's rows. Their order, and where batches end, depend on no other chunk."""

    plan: ModelPlan
    chunk: date
    slice: int
    count: int
    filled: int
    """How many of them had a NULL feature, or an undeclared level."""
    read: Callable[[], Iterator[tuple[Floats, Floats, Ints]]]
    """Starts a pass over the features, the targets and the rows' weights."""

    def batches(self) -> Iterator[tuple[Floats, Floats]]:
        return ((x, y) for x, y, _ in self.read())

    def summary(self, earlier: Curvature | None) -> Summary:
        return summarise(self.plan.design, self.batches, earlier)

    def bounded_gram(self) -> BigInts:
        design = self.plan.design
        return sum((bounded_gram(design, *batch) for batch in self.read()), empty_gram(design))


def coded_rows_sql(plan: ModelPlan, source: str, *, numbered: bool = True) -> str:
    """The rows to learn from, with `weight` and a code for each feature and the target, numbered by `n`.

    A weight is rounded down, so a person's add up to at most `rows_per_person` whole rows in a chunk, and to
    `weight_cap` times that in all of `source`. It depends on that person's rows alone. Unless
    `numbered`, the rows have their `person` in place of `n`.
    """
    design, rows = plan.design, plan.spec.rows_per_person
    codes = ", ".join(f"{each.sql} AS v{n}" for n, each in enumerate((*design.features, design.target)))
    names = ", ".join(f"v{n}" for n in range(len(design.features) + 1))
    wanted = f"{design.target.sql} IS NOT NULL" + (f" AND {design.where.sql} = 1" if design.where else "")
    weight = f"({ROW_WEIGHT * rows} // greatest(count(*) OVER (PARTITION BY person, chunk), {rows}))"
    if cap := plan.weight_cap:
        weight += f" * {cap} // greatest(count(DISTINCT chunk) OVER (PARTITION BY person), {cap})"
    coded = (
        f"SELECT {PERSON} AS person, {CHUNK} AS chunk, "
        f"({PERSON} % {plan.slices} + {plan.slices}) % {plan.slices} AS slice, {codes} "
        f"FROM (SELECT * FROM {source}) WHERE {wanted}"
    )
    first = f"row_number() OVER (ORDER BY chunk, slice, person, {names}) AS n" if numbered else "person"
    return f"SELECT {first}, chunk, slice, {names}, CAST({weight} AS DOUBLE) AS weight FROM ({coded})"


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
) -> Callable[[], Iterator[tuple[Floats, Floats, Ints]]]:
    size = BATCH_CELLS // (len(plan.design.terms) * plan.design.outputs)

    def read() -> Iterator[tuple[Floats, Floats, Ints]]:
        for start in range(first, first + count, size):
            last = min(start + size, first + count) - 1
            rows = f"SELECT * EXCLUDE (n, chunk, slice) FROM {_TABLE} WHERE n BETWEEN {start} AND {last}"
            codes = as_floats(db.sql(f"{rows} ORDER BY n").to_arrow_table())
            yield *split(plan.design, codes), codes[:, -1].astype(np.int64)

    return list(read()).__iter__ if count <= size else read
