"""Clips a table's rollups, in a DuckDB that holds all the rows of some subjects.

DuckDB sorts the rows by subject, once for all the rollups that read the same join (`rollup_sql`). Slices of
whole subjects then pass through `rollup_rows` and `run_clipping`, on every core, and DuckDB adds up the
integers that come back. It can spill its tables to disk, so only a few slices have to fit in memory. No
subject is in two slices, so the result is the same wherever they are cut.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import numpy as np
import pyarrow as pa

from chunks.bounding import rollup_sql
from chunks.bounding.collected import Collected
from chunks.bounding.measure_sql import is_whole, key_names
from chunks.bounding.rollup_rows import RollupSlice, RowSlice
from chunks.bounding.rollup_sql import Column, Source, own_measures, source_of
from chunks.bounding.slicing import spans, whole_subjects
from chunks.store.cell_format import pack_histogram
from chunks.store.duck import Connection, one_row
from mechanisms.arrays import Ints
from mechanisms.bounds import ladder, rung_counts
from mechanisms.grid import grid_of
from rewriter.facts import SealedBound
from rewriter.plan import RollupPlan
from sketches.bitmap import bit_positions, pack_bits
from sketches.hashing import hash_values

T = TypeVar("T")
Keys = Callable[[str], bytes]
"""Gives a secret key of the dataset by its name."""
Bounds = Mapping[str, SealedBound]
"""By the measure's name."""
Lost = Mapping[int, tuple[float, float]]
RungCounts = Callable[[str], Ints]
"""Gives `mechanisms.bounds.rung_counts` of any of a rollup's `norm_columns`."""

SLICE_ROWS = 2**18
_SLICE_VALUES = 2**23
"""A slice of a wide table has fewer rows."""
_ITEM_COLUMNS = "part", "band", "item", "weight"


@dataclass(frozen=True)
class Clipped:
    cells: str
    """What follows FROM, for `slot`, `chunk`, `k<i>`, `band`, `people`, `weight`, `t<i>` and `size<i>`."""
    lost: Lost
    """For each measure with a bound of its own: what lies above the bounds, and the absolute total."""


def norm_columns(plan: RollupPlan) -> dict[str, bool]:
    """Names the norms that bounds are chosen from, and says whether each is a whole number.

    For measure i, `n<i>` is a subject's norm over the run, and `top<i>` their largest in one chunk.
    """
    return {f"{norm}{i}": is_whole(each) for i, each in own_measures(plan).items() for norm in ("n", "top")}


@contextmanager
def clipper(db: Connection, plans: Sequence[RollupPlan], keys: Keys) -> Iterator["Clipper"]:
    """Opens a `Clipper`, whose tables are dropped after the block."""
    with closing(Clipper(db, plans, keys)) as opened:
        yield opened


class _Rollup:
    """One rollup's steps on a slice, and the names of the tables that collect their results."""

    def __init__(self, plan: RollupPlan, number: int, keys: Keys) -> None:
        self.plan, self._keys = plan, keys
        self._values = rollup_sql.values_of(plan)
        self._columns = rollup_sql.keys_of(plan), plan.measures, self._values
        self.totals = f"seal_totals_{number}"
        self.items = {
            i: f"seal_items_{number}_{i}" for i, each in enumerate(plan.measures) if not each.adds_up
        }
        self.lost = dict.fromkeys(own_measures(plan), (0.0, 0.0))

    def rung_counts(self, rows: RowSlice) -> dict[str, Ints]:
        own, counts = RollupSlice(rows, *self._columns), {}
        for index, measure in own_measures(self.plan).items():
            for name, norms in zip(("n", "top"), own.entries.norms(own.amounts(index)), strict=True):
                counts[f"{name}{index}"] = rung_counts(norms, is_whole(measure))
        return counts

    def clip(self, rows: RowSlice, first_part: int, bounds: Bounds) -> tuple[dict[str, pa.Table], Lost]:
        """More rows for its tables. The cells of the slice are *parts*, numbered from `first_part`."""
        own, measures = RollupSlice(rows, *self._columns), self.plan.measures
        found, lost = dict(zip(("people", "weight"), own.entries.people_and_weights(), strict=True)), {}
        for lead, measure in own_measures(self.plan).items():
            family = [lead, *(i for i, each in enumerate(measures) if each.scaled_like == measure.name)]
            bound = bounds[measure.name]
            grid = bound.grid if measure.adds_up else grid_of(bound.run or 1, counting=True)
            clipped, lost[lead] = own.entries.totals([own.amounts(i) for i in family], bound, grid)
            if measure.adds_up or measure.once_per_group or bound.banded:
                names = (f"t{i}" if measure.adds_up else f"size{i}" for i in family)
                found.update(zip(names, clipped, strict=True))
        tables = {
            name: self._items(rows, own, index, first_part, bounds[measures[index].name])
            for index, name in self.items.items()
        }
        bands = max(
            [*map(len, found.values()), *(int(np.max(t["band"], initial=0)) + 1 for t in tables.values())]
        )
        used = np.zeros((bands, own.entries.cells), np.bool_)
        for totals in found.values():
            used[: len(totals)] |= totals != 0
        for items in tables.values():
            used[items["band"].to_numpy(), items["part"].to_numpy() - first_part] = True
        band, cell = np.nonzero(used)
        columns = dict(zip(["chunk", *key_names(self.plan.dimensions)], own.keys(cell), strict=True))
        columns |= {"part": cell + first_part, "band": band}
        for name, totals in found.items():
            columns[name] = np.where(band < len(totals), totals[np.minimum(band, len(totals) - 1), cell], 0)
        return tables | {self.totals: pa.table(columns)}, lost

    def _items(
        self, rows: RowSlice, own: RollupSlice, index: int, first: int, bound: SealedBound
    ) -> pa.Table:
        """The bits or bins that each part gets in each band, and their weights."""
        items, parts = own.items(index), [np.zeros((4, 0), np.int64)]
        if self.plan.measures[index].kind == "distinct":
            hashes = hash_values(
                rows.coded(self._values[index]).values.drop_null(), self._keys(self.plan.sketch_key)
            )
            item = bit_positions(hashes, self.plan.bitmap_shape)[items.item]
            bands = items.entries.sketch_bands(bound)
        else:
            item, bands = items.item, items.entries.histogram_bands(items.rows, bound)
        for band, weights in enumerate(bands):
            kept = np.flatnonzero(weights)
            columns = items.entries.cell[kept] + first, np.full(len(kept), band), item[kept], weights[kept]
            parts.append(np.stack(columns, dtype=np.int64))
        return pa.table(list(np.hstack(parts)), _ITEM_COLUMNS)


class Clipper:
    def __init__(self, db: Connection, plans: Sequence[RollupPlan], keys: Keys) -> None:
        self._db, self._keys = db, cache(keys)
        self._rollups = [_Rollup(plan, number, self._keys) for number, plan in enumerate(plans)]
        self._sources: dict[Source, list[RollupPlan]] = {}
        for plan in plans:
            self._sources.setdefault(source_of(plan), []).append(plan)
        self._tables: set[str] = set()
        self._found = Collected(db)
        self._rung_counts: dict[int, dict[str, Ints]] = {}
        (self._threads,) = one_row(db, "SELECT current_setting('threads')")

    def close(self) -> None:
        self._found.close()
        self._drop(*self._tables)

    def rung_counts(self, number: int, column: str) -> Ints:
        """Of the plan with this number. The rows are read only for the plans that ask."""
        if number not in self._rung_counts:
            self._rung_counts[number] = self._count_rungs(number)
        return self._rung_counts[number][column]

    def _count_rungs(self, number: int) -> dict[str, Ints]:
        rollup = self._rollups[number]
        whole = norm_columns(rollup.plan)
        counts = {name: np.zeros(len(ladder(whole[name])), np.int64) for name in whole}
        for found in self._map([rollup.plan], lambda _, rows: rollup.rung_counts(rows)):
            for name in counts:
                counts[name] += found[name]
        return counts

    def clip(self, bounds: Sequence[Bounds]) -> Generator[Clipped]:
        """The cells of each plan. `db` can read them until the next."""
        for rollup in self._rollups:
            source = source_of(rollup.plan)
            if rollup.plan is self._sources[source][0]:
                together = zip(self._rollups, bounds, strict=True)
                self._clip_together([each for each in together if source_of(each[0].plan) == source])
                self._drop(self._sorted(source))
            totals = self._found.show(rollup.totals)
            cells = self._make("seal_cells", rollup_sql.numbered_cells(rollup.plan, totals))
            for index in rollup.items:
                cells += f" LEFT JOIN {self._pack(rollup, index)} USING (slot)"
            yield Clipped(f"(FROM {cells})", rollup.lost)
            self._drop("seal_cells")
            for name in (totals, *rollup.items.values()):
                self._found.drop(name)

    def _clip_together(self, rollups: Sequence[tuple[_Rollup, Bounds]]) -> None:
        def clip(number: int, rows: RowSlice) -> list[tuple[dict[str, pa.Table], Lost]]:
            return [rollup.clip(rows, number << 32, bounds) for rollup, bounds in rollups]

        for found in self._map([rollup.plan for rollup, _ in rollups], clip):
            self._found.add({name: table for tables, _ in found for name, table in tables.items()})
            for (rollup, _), (_, lost) in zip(rollups, found, strict=True):
                for index, (above, total) in lost.items():
                    rollup.lost[index] = rollup.lost[index][0] + above, rollup.lost[index][1] + total

    def _pack(self, rollup: _Rollup, index: int) -> str:
        """Replaces a measure's items by its sketches or histograms, as they are stored, by `slot`."""
        name, is_sketch = rollup.items[index], rollup.plan.measures[index].kind == "distinct"
        slots = f"({rollup_sql.slots_of_parts(rollup.plan, rollup.totals)})"
        sums = self._make("seal_sums", rollup_sql.items_by_slot(self._found.show(name), slots))
        self._found.drop(name)
        schema = pa.schema({"slot": pa.int64(), f"t{index}": pa.binary()})
        for table in self._slices(f"FROM {sums}", "slot", SLICE_ROWS):
            slot, items, weights = (column.to_numpy() for column in table.columns)
            found = dict(spans(slot))
            packed = [
                pack_bits(items[at]) if is_sketch else pack_histogram(items[at], weights[at])
                for at in found.values()
            ]
            self._found.add({name: pa.table([list(found), packed], schema=schema)})
        self._drop(sums)
        return self._found.show(name)

    def _map(self, plans: Sequence[RollupPlan], step: Callable[[int, RowSlice], T]) -> Iterator[T]:
        """Takes the step on each numbered slice of the rows that the plans share, on every core."""
        (names, sql), secret = self._reading(plans), self._keys("pick")
        running: deque[Future[T]] = deque()
        with ThreadPoolExecutor(self._threads) as pool:
            slices = self._slices(sql, "subject", min(SLICE_ROWS, _SLICE_VALUES // len(names)))
            for number, table in enumerate(slices):
                if len(running) == self._threads:
                    yield running.popleft().result()
                running.append(pool.submit(lambda n, t: step(n, RowSlice(t, names, secret)), number, table))
            yield from (each.result() for each in running)

    def _reading(self, plans: Sequence[RollupPlan]) -> tuple[dict[Column, str], str]:
        """The names of the plans' columns, and the query that reads them sorted."""
        source = source_of(plans[0])
        places = {sql: place for place, sql in enumerate(rollup_sql.columns_of(self._sources[source]))}
        names = {sql: f"v{places[sql]}" for sql in rollup_sql.columns_of(plans)}
        return names, f"SELECT subject, chunk, {', '.join(names.values())} FROM {self._sorted(source)}"

    def _sorted(self, source: Source) -> str:
        name = f"seal_rows_{list(self._sources).index(source)}"
        if name not in self._tables:
            self._make(name, rollup_sql.sorted_rows(source, rollup_sql.columns_of(self._sources[source])))
        return name

    def _slices(self, sql: str, by: str, rows: int) -> Iterator[pa.Table]:
        """Reads a sorted table through a second connection, so that the first can write meanwhile.

        Without rows there is one empty slice, from which the results get their columns.
        """
        with self._db.cursor() as cursor, cursor.sql(sql).to_arrow_reader(max(rows // 4, 1)) as batches:
            slices = whole_subjects(batches, by, rows * 3 // 4)
            yield next(slices, batches.schema.empty_table())
            yield from slices

    def _make(self, table: str, sql: str) -> str:
        self._tables.add(table)
        self._db.execute(f"CREATE TABLE {table} AS {sql}")
        return table

    def _drop(self, *tables: str) -> None:
        for table in self._tables.intersection(tables):
            self._db.execute(f"DROP TABLE IF EXISTS {table}")
            self._tables.remove(table)
