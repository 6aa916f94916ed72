"""Brings each person's rows of several tables together in one shuffle."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from chunks.spark.cluster import Frame
from chunks.spark.dialect import spark_name
from rewriter.plan import PERSON

Batches = Iterable[pa.RecordBatch]
_TABLE = "_table"


@dataclass(frozen=True)
class Stacking:
    """How tables lie in one frame. Their columns share its columns, type by type, to keep its rows narrow."""

    places: Mapping[str, Mapping[str, str]]
    """By table and column, the frame's column."""

    def unstack(self, rows: pa.Table) -> dict[str, pa.Table]:
        return {
            table: pa.table({column: rows[place] for column, place in places.items()}).filter(
                pc.equal(rows[_TABLE], number)
            )
            for number, (table, places) in enumerate(self.places.items())
        }


def stack_by_person(tables: Mapping[str, Frame]) -> tuple[Frame, Stacking]:
    """The frame has each person in one partition, and is sorted by PERSON within it."""
    slots: dict[tuple[str, int], str] = {}
    places: dict[str, dict[str, str]] = {}
    for table, frame in tables.items():
        used: Counter[str] = Counter()
        places[table] = {PERSON: PERSON}
        for column, type in frame.dtypes:
            if column != PERSON:
                places[table][column] = slots.setdefault((type, used[type]), f"s{len(slots)}")
                used[type] += 1
    parts = []
    for number, (table, frame) in enumerate(tables.items()):
        own = {place: spark_name(column) for column, place in places[table].items()}
        columns = (f"CAST({own.get(slot, 'NULL')} AS {type}) AS {slot}" for (type, _), slot in slots.items())
        parts.append(frame.selectExpr(PERSON, f"{number} AS {_TABLE}", *columns))
    stacked = reduce(lambda a, b: a.union(b), parts)
    return stacked.repartition(PERSON).sortWithinPartitions(PERSON), Stacking(places)
