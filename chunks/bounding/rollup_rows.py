"""Groups a slice of sorted rows into each rollup's entries. Rollups share the work on a column.

Privacy: values and cells are numbered in the order of their keys, so other subjects can't change how two of
a subject's entries compare. A rank is a keyed hash of the subject and of the values, never of their numbers.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from chunks.bounding.clipping import add_by
from chunks.bounding.grouping import encode
from chunks.bounding.picking import Picker
from chunks.bounding.rollup_sql import Column
from chunks.bounding.run_clipping import RunSlice, Stays
from chunks.bounding.tally import FEW_GROUPS, Tally, is_known, limbs_of
from mechanisms.arrays import Bools, Floats, Ints
from mechanisms.bins import bin_of
from policy.lazy import lazy
from rewriter.plan import Measure


class Coded:
    """A column's different `values`, sorted with NULL last, and the place among them of each row's."""

    def __init__(self, column: pa.ChunkedArray, secret: bytes) -> None:
        codes, values = encode(column)
        order = pc.sort_indices(values).to_numpy()
        self.values, self.codes = values.take(order), np.argsort(order).astype(np.int32)[codes]
        self.known = len(values) - values.null_count
        self.picker = Picker(pa.table({"value": self.values}), secret)


class RowSlice:
    """All the rows of some subjects, from `rollup_sql.sorted_rows`."""

    def __init__(self, table: pa.Table, names: Mapping[Column, str], secret: bytes) -> None:
        self.stays = Stays(table["subject"].to_numpy(), table["chunk"].cast(pa.int32()).to_numpy())
        self.chunks = Coded(table["chunk"].take(self.stays.starts), secret)

        def column(sql: Column) -> pa.Array:
            return table[names[sql]].combine_chunks()

        self.column = column
        self.coded = cache(lambda sql: Coded(table[names[sql]], secret))
        self.all_count = cache(lambda sql: pc.all(table[names[sql]]).as_py())
        self.limbs = cache(lambda sql: limbs_of(table[names[sql]]))


@dataclass(frozen=True)
class Items:
    """An entry for each different value, or bin, that a subject has in a cell."""

    entries: RunSlice
    totalled_in: Ints
    """The entry of `RollupSlice.entries` that it lies in."""
    item: Ints
    """A bin, or the place of a value in its `Coded` column."""
    rows: Ints


class RollupSlice:
    """One rollup's `entries` in a slice: one for each subject and cell, sorted by subject, chunk and keys."""

    def __init__(
        self, rows: RowSlice, keys: Sequence[Column], measures: Sequence[Measure], values: Sequence[Column]
    ) -> None:
        self._rows, self._measures, self._values = rows, measures, values
        stays, dimensions = rows.stays, [rows.coded(sql) for sql in keys]
        code, places, count = _combined(dimensions, len(stays.of_row))
        count = max(count, 1)
        key: NDArray[Any] = stays.of_row.astype(np.int32 if stays.count * count < 2**31 else np.int64)
        key *= count
        key += code
        adds = any(measure.kind != "count" for measure in measures)
        self._tally = Tally(key, stays.count * count if count <= FEW_GROUPS else None, adds=adds)
        stay = self._tally.keys // count
        code = self._tally.keys - stay * count
        stay = stay.astype(np.int64, copy=False)
        cell, cells = _renumbered(
            (rows.chunks.codes * np.int64(count))[stay] + code, len(rows.chunks.values) * count
        )
        self._keys = [(rows.chunks, cells // count)]
        self._keys += [(each, place[cells % count]) for each, place in zip(dimensions, places, strict=True)]
        # No method: in a cycle, the slice's rows would stay in memory until some later collection.
        self._rank = partial(_rank, stays, stay, cell, self._keys)
        self.entries = RunSlice(stays, stay, cell, len(cells), self._rank)
        self._items: dict[int, Items] = {}

    def keys(self, cells: Ints) -> list[pa.Array]:
        """The chunk and the dimensions of these cells."""
        return [column.values.take(place[cells]) for column, place in self._keys]

    def amounts(self, index: int) -> Ints | Floats:
        """What each entry adds to a measure: a sum, or a number of rows or different values."""
        kind, sql, tally = self._measures[index].kind, self._values[index], self._tally
        if kind == "sum":
            return tally.sum(self._rows.limbs(sql))
        if kind == "count":
            return tally.sizes if self._rows.all_count(sql) else tally.count(self._rows.column(sql))
        if kind == "histogram":
            return tally.count(self._rows.column(sql).is_valid())
        within = self.items(index).totalled_in
        return add_by(within, np.ones_like(within), len(tally.keys))

    def items(self, index: int) -> Items:
        if index not in self._items:
            self._items[index] = self._items_of(self._measures[index], self._values[index])
        return self._items[index]

    def _items_of(self, measure: Measure, sql: Column) -> Items:
        if measure.kind == "histogram":
            column = self._rows.column(sql)
            within, item, rows = self._pairs(
                bin_of(column.fill_null(0).to_numpy(), measure.bits), is_known(column)
            )
            return Items(self.entries.at(within), within, item, rows)
        coded = self._rows.coded(sql)
        codes = coded.codes.astype(np.int64)
        if measure.once_per_group:
            least = self._tally.least(codes)
            within = np.flatnonzero(least < coded.known)
            item, rows = least[within], np.ones_like(within)
        else:
            within, item, rows = self._pairs(codes, codes < coded.known)

        of_entry = self._rank

        def rank(at: Ints) -> Ints:
            of_cell = of_entry(within[at])
            return of_cell if measure.once_per_group else coded.picker.ranks(of_cell, item[at])

        return Items(self.entries.at(within, rank), within, item, rows)

    def _pairs(self, item: Ints, known: Bools) -> tuple[Ints, Ints, Ints]:
        """The different pairs of entry and item among the known rows, and how many rows each has."""
        lowest = item.min(initial=0)
        span = item.max(initial=0) - lowest + 1
        pairs = Tally((self._entry_of_row * span + (item - lowest))[known], adds=False)
        return pairs.keys // span, pairs.keys % span + lowest, pairs.sizes

    @lazy
    def _entry_of_row(self) -> Ints:
        return self._tally.entry_of_row()


def _rank(stays: Stays, stay: Ints, cell: Ints, keys: Sequence[tuple[Coded, Ints]], at: Ints) -> Ints:
    rank, cells = stays.ids[stays.subject[stay[at]]], cell[at]
    for column, place in keys:
        rank = column.picker.ranks(rank, place[cells])
    return rank


def _combined(columns: Sequence[Coded], rows: int) -> tuple[Ints, list[Ints], int]:
    """Numbers the rows' tuples of values in their order: each row's number, and each number's values."""
    code: NDArray[Any] = np.zeros(rows, np.int32)
    places, count = list[Ints](), 1
    for column in columns:
        size = len(column.values)
        if (count := count * size) <= rows:
            code, used = code * size + column.codes, np.arange(count)
        else:
            code, used = _renumbered(code * np.int64(size) + column.codes, count)
        places, count = [*(place[used // size] for place in places), used % size], len(used)
    return code, places, count


def _renumbered(codes: Ints, count: int) -> tuple[Ints, Ints]:
    """Closes the gaps among numbers below `count`. Also gives the old number of each new one."""
    if count > 8 * len(codes):
        used, numbers = np.unique(codes, return_inverse=True)
        return numbers, used
    seen = np.zeros(count, np.bool_)
    seen[codes] = True
    used = np.flatnonzero(seen)
    place = np.empty(count, np.int64)
    place[used] = np.arange(len(used))
    return place[codes], used
