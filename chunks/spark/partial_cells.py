"""A rollup's cells over some of the people. Those over different people add up exactly, in any order."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from chunks.bounding.clipping import merge_histograms
from chunks.bounding.measure_sql import key_names
from chunks.bounding.rollup_clip import Clipped
from chunks.bounding.slicing import spans
from chunks.store.cell_format import pack_histogram, unpack_histogram
from chunks.store.duck import Connection
from rewriter.plan import RollupPlan
from sketches.bitmap import pack_bits, unpack_bits

_PARTS = "seal_parts"


@dataclass(frozen=True)
class PartialCells:
    cells: pa.Table
    """The columns of `Clipped.cells`, without `slot`."""
    lost: Mapping[int, tuple[float, float]]

    @classmethod
    def split(
        cls, db: Connection, plan: RollupPlan, clipped: Clipped, shares: int
    ) -> Iterator[tuple[int, Self]]:
        """Divides the cells into numbered shares by a hash of their keys, the same for every slice."""
        share = f"CAST(hash({_cell(plan)}) % {shares} AS BIGINT) AS share"
        table = db.sql(
            f"SELECT * EXCLUDE (slot), {share} FROM {clipped.cells} ORDER BY share"
        ).to_arrow_table()
        found, cells = dict(spans(table["share"].to_numpy())), table.drop_columns("share")
        # All losses meet in share 0. Apart, they could show the driver the total of a slice with one person.
        for number, span in ({0: slice(0, 0)} | found).items():
            # `take` copies. A mere slice would be pickled with all of the table's buffers.
            yield number, cls(cells.take(np.arange(span.start, span.stop)), {} if number else clipped.lost)

    @classmethod
    def merge(cls, db: Connection, plan: RollupPlan, parts: Sequence[Self]) -> Self:
        columns, packed = [_cell(plan), _sum("people"), _sum("weight")], {}
        for index, measure in enumerate(plan.measures):
            if measure.kind in _UNITE:
                packed[f"t{index}"] = _UNITE[measure.kind]
                columns.append(f"list(t{index}) FILTER (t{index} IS NOT NULL) AS t{index}")
            else:
                columns.append(_sum(f"t{index}"))
        columns += [_sum(name) for name in parts[0].cells.column_names if name.startswith("size")]
        db.register(_PARTS, pa.concat_tables(part.cells for part in parts))
        try:
            cells = db.sql(f"SELECT {', '.join(columns)} FROM {_PARTS} GROUP BY ALL").to_arrow_table()
        finally:
            db.unregister(_PARTS)
        for name, unite in packed.items():
            united = [each and (unite(each) if each[1:] else each[0]) for each in cells[name].to_pylist()]
            cells = cells.drop_columns(name).append_column(name, pa.array(united, pa.binary()))
        lost: dict[int, tuple[float, float]] = {}
        for index, (removed, total) in (item for part in parts for item in part.lost.items()):
            before = lost.get(index, (0.0, 0.0))
            lost[index] = before[0] + removed, before[1] + total
        return cls(cells.select(parts[0].cells.column_names), lost)

    def as_clipped(self, db: Connection, plan: RollupPlan, name: str) -> Clipped:
        """Registers the cells in `db` under `name`."""
        db.register(name, self.cells)
        # Arrow has no 128-bit integers, so the keys get their types again.
        keys = zip(key_names(plan.dimensions), plan.dimensions, strict=True)
        typed = ", ".join(["chunk AS chunk", *(f"CAST({k} AS {key.type.sql}) AS {k}" for k, key in keys)])
        numbered = f"row_number() OVER (ORDER BY {_cell(plan)}) AS slot"
        return Clipped(
            f"(SELECT {numbered}, * REPLACE ({typed}) FROM {name})", dict(sorted(self.lost.items()))
        )


def _cell(plan: RollupPlan) -> str:
    return ", ".join(["chunk", *key_names(plan.dimensions), "band"])


def _sum(column: str) -> str:
    return f"CAST(SUM({column}) AS BIGINT) AS {column}"


def _unite_bitmaps(packed: Sequence[bytes]) -> bytes:
    return pack_bits(np.sort(np.concatenate([unpack_bits(each) for each in packed])))


def _add_histograms(packed: Sequence[bytes]) -> bytes:
    return pack_histogram(*merge_histograms([unpack_histogram(each) for each in packed]))


_UNITE: dict[str, Callable[[Sequence[bytes]], bytes]] = {
    "distinct": _unite_bitmaps,
    "histogram": _add_histograms,
}
