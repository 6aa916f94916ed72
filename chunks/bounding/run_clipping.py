"""Applies `clipping` as a seal needs it: to a bound in each chunk, and to another over the whole run.

Privacy: each result for a subject follows from that subject's entries and the bounds, as in `clipping`.
A count or a sum is clipped twice, and the second time raises no entry, so both bounds hold; its bands only
divide the clipped integers. The bands of a sketch or a histogram hold further values and rows, such that
bands 0 to n are within RATIO ** n times both bounds.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from chunks.bounding import clipping
from chunks.bounding.grouping import encode
from mechanisms.arrays import Floats, Ints
from mechanisms.bands import MOST_BANDS, RATIO
from mechanisms.bins import ROW_WEIGHT
from mechanisms.keys import SEALED_MAX_CELLS
from rewriter.facts import SealedBound


class RunSlice:
    """All the entries of some subjects, from `rollup_sql` through `whole_subjects`.

    A *stay* is one subject in one chunk. Totals come as arrays with a row for each of MOST_BANDS,
    and a column for each of `cells`, the numbers of the cells that have entries here.
    """

    def __init__(self, table: pa.Table) -> None:
        self._table = table
        subjects, days = table["subject"].to_numpy(), table["chunk"].to_numpy().view(np.int64)
        new_subject, step = np.append(True, subjects[1:] != subjects[:-1]), np.diff(days, prepend=0)
        if (step[~new_subject] < 0).any():  # A stay in two parts would get the chunk's bound twice.
            raise ValueError("A subject's entries are not sorted by chunk.")
        new_stay = new_subject | (step > 0)
        self._subject, self._stay = np.cumsum(new_subject) - 1, np.cumsum(new_stay) - 1
        self._subject_of_stay = self._subject[new_stay]
        self._subjects, self._stays = int(self._subject[-1]) + 1, len(self._subject_of_stay)
        self._group, self.cells = map(np.asarray, encode(table["cell"]))

    def norms(self, column: str) -> tuple[Floats, Floats]:
        """Each subject's L1 norm over the run, and the largest that they have in one chunk."""
        amounts, largest = self._table[column].to_numpy(), np.zeros(self._subjects)
        np.maximum.at(
            largest, self._subject_of_stay, clipping.norm_powers(self._stay, amounts, self._stays, 1)
        )
        return clipping.norm_powers(self._subject, amounts, self._subjects, 1), largest

    def people_and_weights(self) -> list[Ints]:
        """Totals of the number of subjects, and of their weights for key selection."""
        weights = clipping.key_weights(self._subject, self._order("rank", "cell"), SEALED_MAX_CELLS)
        return [self._add_up(each, np.ones(self._stays)) for each in (np.ones_like(weights), weights)]

    def totals(
        self, columns: list[str], bound: SealedBound, grid: int
    ) -> tuple[list[Ints], tuple[float, float]]:
        """Clips the first column, and scales the others, which are counts within it, by the same factors.

        Gives their totals in units of 2 ** grid, and the first's amount above the bounds and absolute total.
        """
        lead, *others = (self._table[column].to_numpy() for column in columns)
        # A count that shares another's bound is safe only while it is the smaller of the two.
        amounts = [lead, *(np.minimum(each, lead) for each in others)]
        norms = clipping.norm_powers(self._stay, lead, self._stays, 1)
        units = [clipping.clip(self._stay, each, norms, bound.chunk, 1, grid) for each in amounts]
        run_norms = clipping.norm_powers(self._subject, units[0], self._subjects, 1)
        run_bound = bound.run * 2.0**-grid
        units = [clipping.clip(self._subject, each, run_norms, run_bound, 1, 0) for each in units]
        sizes = _times_over(norms, clipping.on_grid(bound.chunk, grid))
        sizes *= _times_over(run_norms, clipping.on_grid(run_bound, 0))[self._subject_of_stay]
        totals = [self._add_up(each, sizes if bound.banded else np.ones(self._stays)) for each in units]
        return totals, (float((norms - norms / sizes).sum()), float(norms.sum()))

    def sketch_bands(self, bound: SealedBound) -> Iterator[Ints]:
        """For each band, 1 for the entries whose `value` it keeps. The first by `rank` lie lowest."""
        order, beyond = self._order("rank", "cell", "value"), np.zeros(len(self._table), np.int64)
        for label, limit in ((self._stay, int(bound.chunk)), (self._subject, int(bound.run))):
            if limit == 0:
                return
            beyond = np.maximum(beyond, clipping.positions(label, order, limit) // min(limit, len(label)))
        bands = np.searchsorted(RATIO ** np.arange(MOST_BANDS), beyond, side="right")
        for band in range(min(_bands(bound), bands.max() + 1)):
            yield (bands == band).astype(np.int64)

    def histogram_bands(self, bound: SealedBound) -> Iterator[Ints]:
        """For each band, the weight of each entry's `rows`: what bounds RATIO times as high would add."""
        weights, order = self._table["rows"].to_numpy() * ROW_WEIGHT, self._order("cell", "value")
        norms = clipping.add_by(self._stay, weights, self._stays)
        cut = np.minimum(norms, np.floor(bound.chunk * ROW_WEIGHT)).astype(np.int64)
        limits = np.full(self._subjects, np.floor(bound.run * ROW_WEIGHT))
        shares = clipping.shrink(self._subject_of_stay, cut, limits, lambda stays: [stays])
        kept, below = np.minimum(cut, shares), np.zeros(self._stays)
        for band in range(_bands(bound)):
            added = np.minimum(norms, kept * float(RATIO**band)) - below
            if not added.any():
                return
            yield clipping.shrink(self._stay, weights * (added > 0)[self._stay], added, order)
            below += added

    def _add_up(self, units: Ints, sizes: Floats) -> Ints:
        return clipping.add_in_bands(self._stay, self._group, units, sizes, MOST_BANDS, len(self.cells))

    def _order(self, *columns: str) -> clipping.Order:
        """Cells are numbered in the order of their keys, so other subjects can't change how two compare."""
        return lambda rows: list(self._table.select(columns).take(rows).columns)


def _bands(bound: SealedBound) -> int:
    return MOST_BANDS if bound.banded else 1


def _times_over(norms: Floats, limit: float) -> Floats:
    """The factor, 1 or more, by which clipping to `limit` divides each norm."""
    return np.maximum(norms / limit, 1) if limit else np.full(len(norms), np.inf)
