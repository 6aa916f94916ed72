"""Runs one rollup's steps (`rollup_sql`) in a DuckDB that holds all the rows of some subjects."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from chunks.bounding import rollup_sql
from chunks.bounding.rollup_sql import CELLS, SLOTS, RollupSql
from chunks.sealing.rollup_bounds import is_whole
from chunks.store.cell_format import pack_histogram
from chunks.store.duck import Connection, one_row
from mechanisms.arrays import Ints
from mechanisms.bounds import ladder
from rewriter.facts import SealedBound
from rewriter.plan import RollupPlan
from sketches.bitmap import STORED, bit_positions, pack_bits
from sketches.hashing import hash_values

Keys = Callable[[str], bytes]
Bounds = Mapping[str, SealedBound]
"""By measure."""
RungCounts = Callable[[str], Ints]
"""Gives `mechanisms.bounds.rung_counts` of any of a rollup's `norm_columns`."""

_BATCH_ROWS = 500_000
_POSITION_BITS = 24


@dataclass(frozen=True)
class Clipped:
    cells: str
    """What follows FROM, for `slot`, `chunk`, `k<i>`, `band`, `people`, `weight`, `t<i>` and `size<i>`."""
    lost: Mapping[int, tuple[float, float]]
    """For each measure with a bound of its own: what lies above the bounds, and the absolute total."""


def norm_columns(plan: RollupPlan) -> dict[str, bool]:
    """The columns of RUN_NORMS that bounds are chosen from, and whether each is whole."""
    own = rollup_sql.own_measures(plan)
    return {f"{norm}{index}": is_whole(each) for index, each in own.items() for norm in ("n", "top")}


@contextmanager
def clipper(db: Connection, plan: RollupPlan, keys: Keys) -> Iterator["Clipper"]:
    """Its tables, and so the result of `clip`, are gone after the block."""
    with ExitStack() as cleanup:
        yield Clipper(db, plan, keys, cleanup)


class Clipper:
    def __init__(self, db: Connection, plan: RollupPlan, keys: Keys, cleanup: ExitStack) -> None:
        self._db, self._plan, self._keys, self._cleanup = db, plan, keys, cleanup
        self._sql = RollupSql(plan, keys("pick"))
        self._make(rollup_sql.TOTALS, self._sql.totals())
        self._make(rollup_sql.CHUNK_NORMS, self._sql.chunk_norms())
        self._make(rollup_sql.RUN_NORMS, self._sql.run_norms())

    def rung_counts(self, column: str) -> Ints:
        whole = norm_columns(self._plan)[column]
        counts = np.zeros(len(ladder(whole)), np.int64)
        for rung, people in self._db.execute(rollup_sql.rung_counts(column, whole)).fetchall():
            counts[rung] = people
        return counts

    def clip(self, bounds: Bounds) -> Clipped:
        lost = {}
        for index, measure in rollup_sql.own_measures(self._plan).items():
            self._make(rollup_sql.scales(index), self._sql.scales(index, bounds[measure.name]))
            lost[index] = one_row(self._db, self._sql.lost(index, bounds[measure.name]))
        self._make(CELLS, self._sql.cells(bounds))
        tables = {}
        for index, measure in enumerate(self._plan.measures):
            if not measure.adds_up:
                pack = self._bitmaps if measure.kind == "distinct" else self._histograms
                packed = pack(index, bounds[measure.name])
                table = {
                    "slot": pa.array(list(packed), pa.int64()),
                    f"t{index}": pa.array(list(packed.values()), pa.large_binary()),
                }
                name = tables[f"t{index}"] = f"seal_packed_{index}"
                self._db.register(name, pa.table(table))
                self._cleanup.callback(self._db.unregister, name)
        self._make(SLOTS, self._sql.slots(bounds, tables))
        return Clipped(SLOTS, lost)

    def _make(self, table: str, sql: str) -> None:
        self._db.execute(f"CREATE TEMP TABLE {table} AS {sql}")
        self._cleanup.callback(self._db.execute, f"DROP TABLE {table}")

    def _bitmaps(self, index: int, bound: SealedBound) -> dict[int, bytes]:
        packed: dict[int, bytes] = {}
        values, key = self._sql.kept_values(index, bound), self._keys("sketch")
        # Each set bit is one number: its cell, then its position. Cells come in order, so that only the
        # last one's bits wait in memory.
        waiting = np.zeros(0, np.int64)
        with self._db.sql(f"{values} ORDER BY 1").to_arrow_reader(_BATCH_ROWS) as batches:
            for batch in batches:
                positions = bit_positions(hash_values(batch["value"], key), STORED)
                bits = _union([waiting, batch["slot"].to_numpy() << _POSITION_BITS | positions])
                for cell, span in spans(bits >> _POSITION_BITS):
                    waiting = bits[span]
                    packed[cell] = pack_bits(waiting & (1 << _POSITION_BITS) - 1)
        return packed

    def _histograms(self, index: int, bound: SealedBound) -> dict[int, bytes]:
        table = self._db.sql(self._sql.histograms(index, bound)).to_arrow_table()
        table = table.sort_by([("slot", "ascending"), ("bin", "ascending")])
        cells, bins, weights = (column.to_numpy() for column in table.columns)
        return {cell: pack_histogram(bins[span], weights[span]) for cell, span in spans(cells)}


def _union(parts: Sequence[Ints]) -> Ints:
    numbers = np.sort(np.concatenate(parts))
    return np.extract(np.diff(numbers, prepend=-1), numbers)


def spans(cells: Ints) -> Iterator[tuple[int, slice]]:
    """Where each cell stands in a sorted array of cell numbers."""
    starts = np.flatnonzero(np.diff(cells, prepend=-1)).tolist()
    for start, end in zip(starts, [*starts[1:], len(cells)], strict=False):
        yield int(cells[start]), slice(start, end)
