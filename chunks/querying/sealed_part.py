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

from chunks.bounding.clipping import add_by
from chunks.querying.gather_sql import term_column
from chunks.querying.open_part import Entries
from mechanisms.arrays import Ints
from mechanisms.bands import RATIO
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
    measures: Sequence[str]
    totals: Entries
    """From `gather_sql.sealed_totals`."""
    groups: int
    unpacked: UnpackedCells

    def regroup(self, place: Ints, groups: int) -> "SealedPart":
        return replace(self, totals=self.totals.regroup(place), groups=groups)

    def key_weights(self) -> Ints:
        weights = add_by(self.totals.group, _whole_numbers(self.totals.table["weight"]), self.groups)
        return np.minimum(weights, 2**62).astype(np.int64)

    def sums(self, measure: Measure, bands: int, lift: int) -> Iterator[tuple[Ints, Fraction]]:
        """Totals by band and group, for each term and grid. Bands beyond the last count in the last.

        The lowest `lift` bands, and those that a term lifts, join the first at their full worth.
        """
        sealed, runs = self.source.measures[measure.name], self.totals.numbers("run")
        group, groups = (self.totals.group, self.groups) if measure.adds_up else (np.zeros_like(runs), 1)
        for index, term in enumerate(sealed.terms + sealed.sizes):
            if index == 0 and not measure.adds_up:
                continue
            totals = _whole_numbers(self.totals.table[term_column(self.measures.index(measure.name), index)])
            alike = defaultdict(list)
            for run, grids in self.source.grids.items():
                if term.stored in grids:
                    alike[grids[term.stored], lift + term.lifts.get(run, 0)].append(run)
            for (grid, lifted), its_runs in alike.items():
                rows = slice(None) if len(its_runs) == len(self.source.grids) else np.isin(runs, its_runs)
                band, amounts = self.totals.numbers("band")[rows], totals[rows]
                if lifted:
                    amounts = amounts.astype(object) * RATIO ** np.minimum(band, lifted).astype(object)
                places = np.clip(band - lifted, 0, bands - 1) * groups + group[rows]
                added = add_by(places, amounts, bands * groups).reshape(bands, groups)
                yield added, term.coefficient * Fraction(2) ** grid

    def cells(self, measure: Measure, unpack: Unpack, lift: int) -> dict[int, list[NDArray[Any]]]:
        """By group, the decoded sketches or histograms of its cells, in the first band and `lift` more."""
        (term,) = self.source.measures[measure.name].terms
        highest = lift + np.array([term.lifts.get(run, 0) for run in self.totals.numbers("run").tolist()])
        entries = self.totals.where(self.totals.numbers("band") <= highest)
        lists = entries.table[term_column(self.measures.index(measure.name), 0)].combine_chunks()
        groups = entries.group[pc.list_parent_indices(lists).to_numpy()]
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
