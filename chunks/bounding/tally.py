"""Totals rows by subject and group, for seals and for queries on open rows.

Privacy: a subject's totals must follow from that subject's rows alone, and the order in which rows come
depends on everybody's. So all sums here are of integers, and only a finished one becomes a double.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from chunks.bounding.clipping import add_by
from chunks.bounding.measure_sql import HIGH_UNIT, LOW_UNIT
from mechanisms.arrays import Bools, Floats, Ints

FEW_GROUPS = 8
"""With up to so many, a place for every pair of subject and group is quicker than a sort."""

Limbs = list[tuple[Ints, float]]
"""Integers for each row, with how many of them make 1."""


class Tally:
    """An *entry* for each different `key` that the rows have, in rising order."""

    keys: NDArray[Any]
    sizes: Ints
    """How many rows each entry has."""

    def __init__(self, key: NDArray[Any], places: int | None = None, *, adds: bool = True) -> None:
        """With `places`, above every key, nothing is sorted. Without `adds`, it can only `count`."""
        self._key, self._placed = key, adds or places is not None
        self._used: Ints | slice = slice(None)
        if places is not None:
            sizes = np.bincount(key, minlength=places)
            self.keys = self._used = np.flatnonzero(sizes > 0)
            self.sizes, self._place, self._places = sizes[self._used], key, places
            return
        order = np.argsort(key, kind="stable") if adds else None  # Quick on rows that are sorted by subject.
        rising = np.sort(key) if order is None else key[order]
        begins = run_begins(rising)
        starts = np.flatnonzero(begins)
        self.keys, self.sizes, self._places = rising[starts], np.diff(starts, append=len(key)), len(starts)
        if order is not None:
            self._place = np.empty(len(key), np.int64)
            self._place[order] = run_numbers(begins)

    def add(self, values: Ints) -> Ints:
        return add_by(self._place, values, self._places)[self._used]

    def entry_of_row(self) -> Ints:
        entry = np.empty(self._places, np.int64)
        entry[self._used] = np.arange(len(self.keys))
        return entry.take(self._place)

    def count(self, counts: pa.Array | pa.ChunkedArray) -> Ints:
        """The rows for which it is true. Most are, so it takes off the others."""
        others = pc.indices_nonzero(pc.invert(counts)).to_numpy().view(np.int64) if len(counts) else []
        if self._placed:
            return self.sizes - np.bincount(self._place[others], minlength=self._places)[self._used]
        return self.sizes - np.bincount(
            np.searchsorted(self.keys, self._key[others]), minlength=len(self.keys)
        )

    def least(self, values: Ints) -> Ints:
        found = np.full(self._places, np.iinfo(np.int64).max)
        np.minimum.at(found, self._place, values)
        return found[self._used]

    def sum(self, limbs: Limbs) -> Floats:
        totals = np.zeros(len(self.keys))
        for values, in_one in limbs:
            # The plain sum wraps around, and that of the high halves tells how often it did.
            low, high = self.add(values), self.add(values >> 32)
            totals += (low + np.rint(high * 2.0**-32 - low * 2.0**-64) * 2.0**64) / in_one
        return totals


def limbs_of(values: pa.ChunkedArray) -> Limbs:
    """A sum's values, from `measure_sql.row_amount`, as integers."""
    if pa.types.is_floating(values.type):  # As `measure_sql.limb_sum` splits them.
        doubles = values.cast(pa.float64()).to_numpy()
        high = np.trunc(doubles * (1 / HIGH_UNIT))
        low = (doubles - high * HIGH_UNIT) * (1 / LOW_UNIT)
        return [(high.astype(np.int64), 1 / HIGH_UNIT), (low.astype(np.int64), 1 / LOW_UNIT)]
    if not pa.types.is_decimal(values.type):
        return [(values.cast(pa.int64()).to_numpy(), 1)]
    parts = [
        np.frombuffer(part.buffers()[1], np.int64, 2 * len(part), 16 * part.offset)
        for part in values.chunks
        if len(part)
    ] or [np.zeros(0, np.int64)]
    low, in_one = np.concatenate([words[::2] for words in parts]), 10.0**values.type.scale
    if values.type.precision <= 18:
        return [(low, in_one)]
    return [(low, in_one), (np.concatenate([words[1::2] for words in parts]) + (low < 0), in_one * 2.0**-64)]


def as_doubles(decimals: pa.ChunkedArray) -> Floats:
    """In the same time whatever the values. DuckDB takes microseconds over one that is long."""
    return sum((values / in_one for values, in_one in limbs_of(decimals)), np.zeros(len(decimals)))


def is_known(values: pa.Array | pa.ChunkedArray) -> Bools:
    known: Bools = values.is_valid().to_numpy(zero_copy_only=False)
    return known


def run_begins(values: NDArray[Any]) -> Bools:
    """Which entries differ from the one before."""
    begins = np.ones(len(values), np.bool_)
    np.not_equal(values[1:], values[:-1], out=begins[1:])
    return begins


def run_numbers(begins: Bools) -> Ints:
    numbers = begins.astype(np.int64)
    numbers[:1] = 0
    return np.cumsum(numbers, out=numbers)
