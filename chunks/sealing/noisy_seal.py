"""Seals a `noise: seal` rollup: its exact cells stay in memory, and only noisy ones are written.

Privacy argument. The rollup's epsilon pays for the threshold on private keys, for each bound, and for each
measure's noise. What the bounds leave goes to the noise, and which sketches are kept follows from released
bounds. Pure DP composes under a budget that is divided adaptively, and only the threshold uses delta.
The exact cells were clipped so that a subject moves a measure by at most its bound in L1, over all the run.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import date
from fractions import Fraction

import duckdb
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from chunks.bounding.clipping import add_by
from chunks.bounding.grouping import arrow_type
from chunks.sealing import noisy_layout
from chunks.sealing.rollup_bounds import settle_bound
from chunks.store.cell_format import unpack_histogram
from chunks.store.noisy_cells import NoisyColumn, describe_cells, write_noisy_cells
from mechanisms import histograms
from mechanisms.arrays import Floats, Ints
from mechanisms.band_estimates import TAIL, estimate_totals
from mechanisms.bands import MOST_BANDS, RATIO, USUAL_BANDS, add_noise
from mechanisms.bins import ROW_WEIGHT
from mechanisms.flipping import flip, flip_chance
from mechanisms.noise import Laplace
from rewriter.facts import NoisyMeasure, NoisyRollup, SealedBound
from rewriter.plan import BAND, CHUNK, Measure, RollupPlan
from sketches.bitmap import STORED, unpack_bits
from sketches.folding import FLIP_NOISE, fold
from sketches.likelihood import estimate_levels
from sketches.sketch import DEFAULT_SHAPE

_KEY_SHARE = 0.25
_BOUND_SHARE = 0.2
_EDGE_SHARE = 0.25
_MARGIN = 1 - 1e-9
"""Keeps float shares from adding up to more than the whole."""
LEAST_FLIP_EPSILON = 0.5
"""Below this for each bit, even two or three sketches unite to little more than noise."""
MOST_SKETCHES = 4096
_MOST_BINS = 2_000_000


def parts_of_epsilon(plan: RollupPlan) -> int:
    """Its claim on the seal's epsilon, where choosing one bound for an exact rollup counts 1."""
    return round(sum(measure.scaled_like is None for measure in plan.measures) / _BOUND_SHARE)


class NoisySeal:
    """Call `settle` for each measure of `plan` that has a bound of its own, then `write`."""

    def __init__(
        self,
        db: duckdb.DuckDBPyConnection,
        plan: RollupPlan,
        chunks: frozenset[date],
        epsilon: float,
        delta: float,
    ) -> None:
        self._db, self._epsilon, self._delta, self._chunks = db, epsilon, delta, len(chunks)
        self._grid = noisy_layout.public_grid(db, plan, chunks, delta)
        self._key_epsilon = epsilon * _KEY_SHARE if self._grid.private else 0.0
        self._left = epsilon * _MARGIN - self._key_epsilon
        self.plan = plan
        self._drop_sketches(dict.fromkeys((m.name for m in plan.measures), 1.0), len(self._grid.cells))
        self._first_shares = self._shares()

    def _shares(self) -> dict[str, float]:
        """What is left of epsilon, by measure. Counts that share a bound are drawn together."""
        weights = {
            measure.name: 2
            if measure.kind in ("distinct", "histogram")
            else math.sqrt(len(self._family(measure)))
            for measure in self.plan.measures
            if measure.scaled_like is None
        }
        return {name: self._left * weight / sum(weights.values()) for name, weight in weights.items()}

    def _family(self, lead: Measure) -> list[Measure]:
        return [lead, *(measure for measure in self.plan.measures if measure.scaled_like == lead.name)]

    def _drop_sketches(self, bounds: Mapping[str, float], cells: int) -> None:
        """A sketch that could only be noise leaves its epsilon to the other measures, the worst first."""
        for sketch in sorted(self.plan.measures, key=lambda measure: -bounds[measure.name]):
            if sketch.kind != "distinct":
                continue
            per_bit = self._shares()[sketch.name] / max(sketch.bound or bounds[sketch.name], 1)
            if per_bit < LEAST_FLIP_EPSILON or cells > MOST_SKETCHES:
                self.plan = replace(self.plan, measures=tuple(m for m in self.plan.measures if m != sketch))

    def settle(
        self, measure: Measure, run_counts: Callable[[], Ints], earlier: Sequence[SealedBound]
    ) -> tuple[SealedBound, float]:
        cells = len(self._grid.cells) // (1 if self.plan.subject_spans_chunks else self._chunks)
        known = measure.once_per_group and not self._grid.private
        # Answers range from one total, which feels the root of the cells' number, to every cell on its own.
        groups = (
            cells**0.75
            * _BOUND_SHARE
            / (1 - _BOUND_SHARE)
            * (FLIP_NOISE if measure.kind == "distinct" else 1)
        )
        bound, cost = settle_bound(
            measure, run_counts=run_counts, chunk_counts=run_counts, chunks=1, earlier=earlier,
            epsilon=self._first_shares[measure.name] * _BOUND_SHARE, groups=round(groups),
            at_most=max(cells, 1) if known else None, banded=measure.adds_up,
        )  # fmt: skip
        self._left -= cost
        return bound, cost

    def write(self, exact: pa.Table, bounds: Mapping[str, SealedBound]) -> NoisyRollup:
        """`exact` has the cells as an exact rollup would store them."""
        names = [key.name for key in self.plan.dimensions]
        for key in self.plan.dimensions:
            typed = exact[key.name].cast(arrow_type(key.type))
            exact = exact.set_column(exact.column_names.index(key.name), key.name, typed)
        selected, hidden = None, 0.0
        if self._grid.private:
            selected, hidden = noisy_layout.select_keys(exact, names, self._key_epsilon, self._delta)
        keys, place = noisy_layout.lay_out(exact, names, self._grid, selected)
        cells = _ExactCells(exact.filter(place >= 0).drop_columns(CHUNK), place[place >= 0], len(keys))

        self._drop_sketches({name: bound.run for name, bound in bounds.items()}, len(keys))
        shares, columns = self._shares(), {}
        for measure in self.plan.measures:
            if measure.scaled_like is not None:
                continue
            bound, epsilon = bounds[measure.name], shares[measure.name]
            described = NoisyMeasure(0, epsilon, bound.run, bound.clipped_people, bound.starved, hidden)
            if measure.kind == "distinct":
                columns[measure.name] = cells.sketches(measure, described)
            elif measure.kind == "histogram":
                columns[measure.name] = cells.histograms(measure, described)
            else:
                columns |= cells.totals(self._family(measure), described, bound)
        write_noisy_cells(self._db, self.plan.name, keys, columns)
        delta = self._delta if self._grid.private else 0.0
        return describe_cells(keys, columns, private=self._grid.private, epsilon=self._epsilon, delta=delta)


class _ExactCells:
    """Each method adds noise to one measure, at the epsilon and for the bound that it is given."""

    def __init__(self, table: pa.Table, place: Ints, cells: int) -> None:
        self._table, self._place, self._cells = table, place, cells

    def totals(
        self, family: Sequence[Measure], described: NoisyMeasure, bound: SealedBound
    ) -> dict[str, NoisyColumn]:
        """A sum or a count, and the k counts of non-NULL values that were clipped along with it.

        Each of those lies between 0 and the first, subject by subject. So their sum and their k shortfalls are
        never negative and add up to k times the first: one draw at k times the bound serves them all.
        """
        bands, k = (MOST_BANDS if bound.starved else USUAL_BANDS) if bound.banded else 1, len(family) - 1
        slots = np.minimum(self._table[BAND].to_numpy(), bands - 1) * self._cells + self._place
        lead, *others = (
            add_by(slots, self._table[m.name].to_numpy(), bands * self._cells).reshape(bands, -1)
            for m in family
        )
        exact = np.hstack([np.sum(others, axis=0), *(lead - other for other in others)]) if k else lead
        sensitivity, signed = Fraction(described.bound) * max(k, 1), family[0].signs[0]
        if not sensitivity:
            return {each.name: NoisyColumn(np.zeros(self._cells), described) for each in family}
        noise = Laplace(described.epsilon)
        drawn = add_noise([(exact, Fraction(2) ** bound.grid)], sensitivity, noise, signed=signed)
        found, height = estimate_totals(drawn, signed=signed), RATIO**drawn.top
        noisy, variances = (
            (values * float(sensitivity) ** power).reshape(k + 1, -1)
            for values, power in ((found.value, 1), (found.variance, 2))
        )
        described = replace(
            described,
            bound=described.bound * height,
            clipped_people=found.unseen / height / TAIL,
            shared_people=found.shared / height,
            starved=(bound.starved and not drawn.seen) or drawn.overflows,
        )

        def column(values: Floats, variance: Floats, epsilon: float) -> NoisyColumn:
            typical = float(variance.mean()) if len(variance) else 0.0
            return NoisyColumn(values, replace(described, variance=typical, epsilon=epsilon), variance)

        first, variance = noisy.sum(axis=0) / max(k, 1), variances.sum(axis=0) / max(k, 1) ** 2
        columns = {family[0].name: column(first, variance, described.epsilon)}
        for measure, shortfall, its_variance in zip(family[1:], noisy[1:], variances[1:], strict=True):
            columns[measure.name] = column(first - shortfall, variance + its_variance * (1 - 2 / k), 0)
        return columns

    def histograms(self, measure: Measure, described: NoisyMeasure) -> NoisyColumn:
        fine = [
            unpack_histogram(each) if each else np.zeros((2, 0), np.int64) for each in self._packed(measure)
        ]
        sensitivity, epsilon = max(math.ceil(described.bound * ROW_WEIGHT), 1), described.epsilon
        edges = histograms.listed_edges(measure.whole, measure.low, measure.high)
        if edges is None or len(edges) * self._cells > _MOST_BINS:
            bins, weights = np.concatenate([np.zeros((2, 0), np.int64), *fine], axis=1)
            seen, index = np.unique(bins, return_inverse=True)
            # Finer bins blur a quantile less, and each adds its noise.
            cuts = min(
                2 + int(math.sqrt(epsilon / max(described.bound, 1))), 64, _MOST_BINS // 8 // self._cells
            )
            edges = histograms.coarse_edges(
                (seen, add_by(index, weights, len(seen))), epsilon=epsilon * _EDGE_SHARE, bits=measure.bits,
                sensitivity=sensitivity, whole=measure.whole, low=measure.low, high=measure.high,
                cuts=max(cuts, 1),
            )  # fmt: skip
            epsilon *= 1 - _EDGE_SHARE
        exact = np.zeros((self._cells, len(edges) - 1), np.int64)
        np.add.at(exact, self._place, histograms.coarsen([(b, w) for b, w in fine], measure.bits, edges))
        noise = Laplace(epsilon)
        variance = (noise.std(sensitivity) / ROW_WEIGHT) ** 2
        rows = noise.add(exact, sensitivity).astype(np.float64) / ROW_WEIGHT
        return NoisyColumn(rows, replace(described, variance=variance, edges=tuple(edges.tolist())))

    def sketches(self, measure: Measure, described: NoisyMeasure) -> NoisyColumn:
        """A subject kept at most `bound` pairs of cell and value, and each sets at most one bit."""
        per_bit = described.epsilon / max(math.floor(described.bound), 1)
        q = flip_chance(per_bit)
        ones: list[list[Ints]] = [[np.zeros(0, np.int64)] for _ in range(self._cells)]
        for cell, packed in zip(self._place.tolist(), self._packed(measure), strict=True):
            if packed:
                ones[cell].append(unpack_bits(packed).astype(np.int64))
        bitmaps = [
            np.packbits(flip(fold(np.concatenate(parts), STORED, DEFAULT_SHAPE), q), bitorder="little")
            for parts in ones
        ]
        variance = 1.5 * DEFAULT_SHAPE.buckets * q * (1 - q) / (1 - 2 * q) ** 2
        mean_count = float(np.mean([_count_in(bitmap, q) for bitmap in bitmaps]))
        described = replace(described, variance=variance, flip_epsilon=per_bit, mean_count=mean_count)
        return NoisyColumn(np.array(bitmaps), described)

    def _packed(self, measure: Measure) -> list[bytes | None]:
        return list(self._table[measure.name].to_pylist())


def _count_in(flipped: NDArray[np.uint8], q: float) -> int:
    ones = np.bitwise_count(flipped).reshape(DEFAULT_SHAPE.precision, -1).sum(axis=1)
    return estimate_levels(ones.astype(np.float64), DEFAULT_SHAPE, 1 - q, q).estimate
