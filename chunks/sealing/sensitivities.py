"""Every `Bounded` that a seal or `publish` makes: totals, each with how far one subject can move them.

Privacy: `chunks.bounding` has clipped the cells, so that a subject moves a measure by at most its run bound
in L1, over all cells and bands. Each exact cell goes to at most one stored cell, which raises no L1 norm.
The same holds in each chunk for its chunk bound. An L2 norm is at most the L1 norm. Where totals keep chunks
apart, its square is at most the sum of the chunks' squared L1 norms, and so the product of the two bounds.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from fractions import Fraction
from typing import Any, cast

import numpy as np
import pyarrow as pa

from chunks.bounding.clipping import add_by
from chunks.bounding.tally import run_begins
from chunks.sealing.grid import Level
from chunks.store.cell_format import unpack_histogram
from learning.bounded_gram import as_bounded
from mechanisms.arrays import BigInts, Bools, Floats, Ints
from mechanisms.bands import MOST_BANDS, USUAL_BANDS, Parts
from mechanisms.bins import ROW_WEIGHT
from mechanisms.bounded import Bounded
from mechanisms.grid import grid_of
from mechanisms.histograms import coarsen
from mechanisms.keys import WEIGHT_UNIT
from mechanisms.measurements import Histograms
from mechanisms.noise import Norm
from policy.model import Policy
from rewriter.facts import SealedBound
from rewriter.models import ModelPlan
from rewriter.plan import BAND, Measure, RollupPlan, size_column
from sketches.bitmap import STORED, Shape, unpack_bits
from sketches.folding import fold

ONES_GRID = -10


def people_by_rung(rung_counts: Ints) -> Bounded[Ints]:
    """A subject is counted on one rung of the ladder of bounds."""
    return Bounded(rung_counts, 1)


def key_weights(weights: Ints, key: Ints, keys: int, runs: int = 1) -> Bounded[Ints]:
    """`key` numbers each exact cell's key. A subject's weights in a run add up to at most WEIGHT_UNIT."""
    return Bounded(add_by(key, weights, keys).astype(np.int64), WEIGHT_UNIT * runs)


def histograms_of_runs(runs: Sequence["ExactCells"], measure: Measure) -> Bounded[Histograms]:
    """Those of all their cells. A subject may be in every run."""
    merged = [histogram for run in runs for histogram in run.unpacked_histograms(measure)]
    return Bounded(merged, sum(run.histograms(measure).sensitivity for run in runs))


def gram_matrices(
    plan: ModelPlan, policy: Policy, by_chunk: Mapping[date, BigInts], norm: Norm
) -> Bounded[Parts]:
    """A person has rows in every chunk at worst, and the model may cap what those weigh together."""
    chunks = len(by_chunk)
    reach = 1 if policy.protect == "person_per_chunk" else min(chunks, plan.weight_cap or chunks)
    return as_bounded(list(by_chunk.values()), plan.design, plan.spec.rows_per_person, reach, norm)


@dataclass(frozen=True)
class ExactCells:
    """An exact rollup in memory, and the public cells that its totals are to be released in."""

    plan: RollupPlan
    bounds: Mapping[str, SealedBound]
    table: pa.Table
    place: Ints
    """For each row of `table`, its cell."""
    count: int
    shape: Shape = STORED
    """Of its bitmaps."""
    _unpacked: dict[str, Any] = field(default_factory=dict)

    def totals(self, family: Sequence[Measure]) -> Bounded[Parts]:
        """By band and cell: a sum or a count, and the k counts of non-NULL values clipped along with it.

        Each of those lies between 0 and the first, for each subject. So their sum and their k shortfalls are
        never negative and add up to k times the first: one vector at k times the bound holds them all.
        """
        bound = self.bounds[family[0].name]
        bands = (MOST_BANDS if bound.starved else USUAL_BANDS) if bound.banded else 1
        lead, *others = (self._by_band(each.name, bands) for each in family)
        exact = np.hstack([np.sum(others, axis=0), *(lead - other for other in others)]) if others else lead
        return Bounded([(exact, Fraction(2) ** bound.grid)], Fraction(bound.run) * max(len(others), 1))

    def histograms(self, measure: Measure) -> Bounded[Histograms]:
        """One for each cell, in which a bin may come twice. A whole row weighs ROW_WEIGHT."""
        sensitivity = max(math.ceil(self.bounds[measure.name].run * ROW_WEIGHT), 1)
        return Bounded(self.unpacked_histograms(measure), sensitivity)

    def bitmaps(self, measure: Measure, shape: Shape, total: Ints, bits: int) -> Bounded[Iterable[Bools]]:
        """One for each of the totals that `total` puts the cells in, or none for -1.

        The caller says how many `bits` a subject sets, of which each takes a kept pair of cell and value.
        """
        cell, positions = self._ones(measure)
        of_total = total[cell]
        folded = (fold(positions[of_total == each], self.shape, shape) for each in range(total.max() + 1))
        return Bounded(folded, max(bits, 1))

    def banded_at(self, level: Level, measure: Measure, bands: int) -> Bounded[Ints]:
        """A row of bands for each total. For a distinct count, of the people whom `size_column` counts."""
        column = measure.name if measure.adds_up else size_column(measure.name)
        return self._at(level, measure, self._by_band(column, bands).T, self.grid(measure))

    def binned_at(self, level: Level, measure: Measure, edges: Floats) -> Bounded[Ints]:
        """A row of bins for each total."""
        if (key := f"{measure.name} binned") not in self._unpacked:
            self._unpacked[key] = coarsen(self.unpacked_histograms(measure), measure.bits, edges)
        return self._at(level, measure, self._unpacked[key], self.grid(measure))

    def ones_at(self, level: Level, measure: Measure) -> Bounded[Ints]:
        """The ones in each total's bitmap, in units of 2 ** ONES_GRID. A person's own id sets one in each."""
        cell, positions = self._ones(measure)
        starts = np.arange(level.count + 1) * self.shape.bits
        starts = starts.astype(np.int32 if starts[-1] < 2**31 else np.int64)  # Narrow ones sort faster.
        pairs = np.sort(starts[level.place][cell] + positions)
        ones = np.diff(np.searchsorted(pairs[run_begins(pairs)], starts))
        return ones_of_level(ones << -ONES_GRID, level, measure, self.bounds[measure.name])

    def grid(self, measure: Measure) -> int:
        bound = self.bounds[measure.name]
        return grid_of(bound.run or 1, counting=True) if measure.kind == "distinct" else bound.grid

    def unpacked_histograms(self, measure: Measure) -> Histograms:
        if measure.name not in self._unpacked:
            by_cell = [[np.zeros((2, 0), np.int64)] for _ in range(self.count)]
            for cell, packed in self._packed(measure):
                by_cell[cell].append(unpack_histogram(packed))
            self._unpacked[measure.name] = [tuple(np.hstack(parts)) for parts in by_cell]
        return cast(Histograms, self._unpacked[measure.name])

    def _at(self, level: Level, measure: Measure, by_cell: Ints, grid: int) -> Bounded[Ints]:
        return totals_of_level(by_cell, level, self.bounds[measure.name], grid)

    def _by_band(self, column: str, bands: int) -> Ints:
        slots = np.minimum(self.table[BAND].to_numpy(), bands - 1) * self.count + self.place
        return add_by(slots, self.table[column].to_numpy(), bands * self.count).reshape(bands, -1)

    def _ones(self, measure: Measure) -> tuple[Ints, Ints]:
        """The cell and the position of every set bit."""
        if measure.name not in self._unpacked:
            found = [(cell, unpack_bits(packed)) for cell, packed in self._packed(measure)]
            cells = np.repeat([cell for cell, _ in found], [len(bits) for _, bits in found]).astype(np.int64)
            positions = np.concatenate([np.zeros(0, np.int32), *(bits for _, bits in found)])
            self._unpacked[measure.name] = cells, positions
        return cast(tuple[Ints, Ints], self._unpacked[measure.name])

    def _packed(self, measure: Measure) -> Iterator[tuple[int, bytes]]:
        cells = zip(self.place.tolist(), self.table[measure.name].to_pylist(), strict=True)
        return ((cell, packed) for cell, packed in cells if packed)


def totals_of_level(by_cell: Ints, level: Level, bound: SealedBound, grid: int) -> Bounded[Ints]:
    """From a row of bands or bins for each cell: exact, or with noise that depends on no row."""
    totals = np.zeros((level.count, by_cell.shape[1]), np.int64)
    np.add.at(totals, level.place, by_cell)
    return Bounded(totals, _root_in_units(_square(bound, level), grid), 2)


def ones_of_level(ones: Ints, level: Level, measure: Measure, bound: SealedBound) -> Bounded[Ints]:
    """The same for `ExactCells.ones_at`."""
    square = min(bound.run, level.count) if measure.once_per_group else _square(bound, level)
    return Bounded(ones, _root_in_units(square, ONES_GRID), 2)


def _square(bound: SealedBound, level: Level) -> Fraction:
    """The most that a subject's squared L2 norm over the level's totals can be."""
    return Fraction(bound.run) * Fraction(bound.chunk if level.time == "chunk" else bound.run)


def _root_in_units(square: Fraction | float, grid: int) -> int:
    return math.isqrt(math.ceil(Fraction(square) / Fraction(4) ** grid)) + 1
