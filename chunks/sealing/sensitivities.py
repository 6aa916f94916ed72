"""Every `Bounded` that a seal makes: its exact totals, each with how far one subject can move them.

Privacy: `chunks.bounding` has clipped the cells, so that a subject moves a measure by at most its run bound
in L1, over all cells and bands. Each exact cell goes to at most one stored cell, which raises no L1 norm.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from fractions import Fraction

import numpy as np
import pyarrow as pa

from chunks.bounding.clipping import add_by
from chunks.store.cell_format import unpack_histogram
from learning.bounded_gram import as_bounded
from mechanisms.arrays import BigInts, Bools, Ints
from mechanisms.bands import MOST_BANDS, USUAL_BANDS, Parts
from mechanisms.bins import ROW_WEIGHT
from mechanisms.bounded import Bounded
from mechanisms.keys import WEIGHT_UNIT
from mechanisms.measurements import Histograms
from mechanisms.noise import Norm
from policy.model import Policy
from rewriter.facts import SealedBound
from rewriter.models import ModelPlan
from rewriter.plan import BAND, WEIGHT, Measure, RollupPlan
from sketches.bitmap import STORED, unpack_bits
from sketches.folding import fold
from sketches.sketch import DEFAULT_SHAPE


def people_by_rung(rung_counts: Ints) -> Bounded[Ints]:
    """A subject is counted on one rung of the ladder of bounds."""
    return Bounded(rung_counts, 1)


def key_weights(exact: pa.Table, key: Ints, keys: int) -> Bounded[Ints]:
    """`key` numbers each exact cell's key. A subject's weights in all cells add up to at most WEIGHT_UNIT."""
    return Bounded(add_by(key, exact[WEIGHT].to_numpy(), keys).astype(np.int64), WEIGHT_UNIT)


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

    def totals(self, family: Sequence[Measure]) -> Bounded[Parts]:
        """By band and cell: a sum or a count, and the k counts of non-NULL values clipped along with it.

        Each of those lies between 0 and the first, for each subject. So their sum and their k shortfalls are
        never negative and add up to k times the first: one vector at k times the bound holds them all.
        """
        bound = self.bounds[family[0].name]
        bands = (MOST_BANDS if bound.starved else USUAL_BANDS) if bound.banded else 1
        slots = np.minimum(self.table[BAND].to_numpy(), bands - 1) * self.count + self.place
        lead, *others = (
            add_by(slots, self.table[each.name].to_numpy(), bands * self.count).reshape(bands, -1)
            for each in family
        )
        exact = np.hstack([np.sum(others, axis=0), *(lead - other for other in others)]) if others else lead
        return Bounded([(exact, Fraction(2) ** bound.grid)], Fraction(bound.run) * max(len(others), 1))

    def histograms(self, measure: Measure) -> Bounded[Histograms]:
        """One for each cell, in which a bin may come twice. A whole row weighs ROW_WEIGHT."""
        merged = (
            np.hstack([np.zeros((2, 0), np.int64), *map(unpack_histogram, packed)])
            for packed in self._packed_by_cell(measure)
        )
        sensitivity = max(math.ceil(self.bounds[measure.name].run * ROW_WEIGHT), 1)
        return Bounded([(bins, weights) for bins, weights in merged], sensitivity)

    def bitmaps(self, measure: Measure) -> Bounded[Iterable[Bools]]:
        """One for each cell. A subject kept at most the bound in pairs of cell and value, each one bit."""

        def folded() -> Iterator[Bools]:
            for packed in self._packed_by_cell(measure):
                ones = [np.zeros(0, np.int64), *(unpack_bits(each).astype(np.int64) for each in packed)]
                yield fold(np.concatenate(ones), STORED, DEFAULT_SHAPE)

        return Bounded(folded(), max(math.floor(self.bounds[measure.name].run), 1))

    def _packed_by_cell(self, measure: Measure) -> list[list[bytes]]:
        by_cell: list[list[bytes]] = [[] for _ in range(self.count)]
        for cell, packed in zip(self.place.tolist(), self.table[measure.name].to_pylist(), strict=True):
            if packed:
                by_cell[cell].append(packed)
        return by_cell
