"""What sealed cells add to a release. They were clipped at the seal, so they are only added up."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from chunks.clipping import Ints, add_by
from chunks.gather_sql import term_column
from chunks.open_part import Entries
from rewriter.plan import Measure, SealedSource

Unpack = Callable[[bytes], NDArray[Any]]
_CACHE_BYTES = 256 << 20


class UnpackedCells:
    """Remembers decoded sketches and histograms. Once full, it starts again. Threads may share it."""

    def __init__(self) -> None:
        self._arrays: dict[tuple[Unpack, bytes], NDArray[Any]] = {}
        self._bytes = 0

    def get(self, unpack: Unpack, packed: bytes) -> NDArray[Any]:
        array = self._arrays.get((unpack, packed))
        if array is None:
            if self._bytes > _CACHE_BYTES:
                self._arrays, self._bytes = {}, 0
            array = self._arrays[unpack, packed] = unpack(packed)
            self._bytes += array.nbytes + len(packed) + 256
        return array


@dataclass(frozen=True)
class SealedPart:
    source: SealedSource
    measures: Sequence[Measure]
    totals: Entries
    """From `gather_sql.sealed_totals`."""
    groups: int
    unpacked: UnpackedCells

    def regroup(self, place: Ints, groups: int) -> "SealedPart":
        return replace(self, totals=self.totals.regroup(place), groups=groups)

    def key_weights(self) -> Ints:
        weights = add_by(self.totals.group, _whole_numbers(self.totals.table["weight"]), self.groups)
        return np.minimum(weights, 2**62).astype(np.int64)

    def sums(self, measure: Measure) -> Iterator[tuple[Ints, Fraction]]:
        """A part for each term and grid. The plan decides which parts there are, never the cells."""
        runs = self.totals.numbers("run")
        for index, term in enumerate(self.source.measures[measure.name].terms):
            totals = _whole_numbers(self.totals.table[term_column(self.measures.index(measure), index)])
            runs_by_grid = defaultdict(list)
            for run, grids in self.source.grids.items():
                if term.stored in grids:
                    runs_by_grid[grids[term.stored]].append(run)
            for grid, alike in runs_by_grid.items():
                rows = slice(None) if len(alike) == len(self.source.grids) else np.isin(runs, alike)
                unit = term.coefficient * Fraction(2) ** grid
                yield add_by(self.totals.group[rows], totals[rows], self.groups), unit

    def cells(self, measure: Measure, unpack: Unpack) -> dict[int, list[NDArray[Any]]]:
        """By group, the decoded sketches or histograms of its cells."""
        lists = self.totals.table[term_column(self.measures.index(measure), 0)].combine_chunks()
        groups = self.totals.group[pc.list_parent_indices(lists).to_numpy()]
        found = defaultdict(list)
        for group, packed in zip(groups.tolist(), lists.flatten().to_pylist(), strict=True):
            if packed is not None:
                found[group].append(self.unpacked.get(unpack, packed))
        return found


def _whole_numbers(column: pa.ChunkedArray) -> Ints:
    """128-bit sums as int64 where any total of them fits, and otherwise as Python's integers."""
    try:
        numbers: Ints = column.cast(pa.int64()).to_numpy()
        if np.abs(numbers, dtype=np.float64).sum() < 2.0**62:
            return numbers
    except pa.ArrowInvalid:
        pass
    return np.array([int(value) for value in column.to_pylist()], dtype=object)
