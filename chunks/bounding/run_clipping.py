"""Applies `clipping` as a seal needs it: to a bound in each chunk, and to another over the whole run.

Privacy: each result for a subject follows from that subject's entries and the bounds, as in `clipping`.
A count or a sum is clipped twice, and the second time raises no entry, so both bounds hold; its bands only
divide the clipped integers. The bands of a sketch or a histogram hold further values and rows, such that
bands 0 to n are within RATIO ** n times both bounds.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from chunks.bounding import clipping
from chunks.bounding.tally import run_begins, run_numbers
from mechanisms.arrays import Floats, Ints
from mechanisms.bands import MOST_BANDS, RATIO, place
from mechanisms.bins import ROW_WEIGHT
from mechanisms.keys import SEALED_MAX_CELLS
from rewriter.facts import SealedBound

Rank = Callable[[Ints], Ints]
"""Gives a keyed hash of the subject, keys and value of the entries at some indices."""


class Stays:
    """A *stay* is one subject in one chunk. Numbers them, and the subjects, from 0."""

    def __init__(self, subjects: Ints, days: Ints) -> None:
        """Of rows from `whole_subjects`, which are sorted by subject."""
        new_subject = run_begins(subjects)
        # A stay in two parts would get the chunk's bound twice.
        if ((days[1:] < days[:-1]) & ~new_subject[1:]).any():
            raise ValueError("A subject's rows are not sorted by chunk.")
        new_stay = new_subject | run_begins(days)
        self.of_row, self.starts = run_numbers(new_stay), np.flatnonzero(new_stay)
        self.subject, self.ids = run_numbers(new_subject[self.starts]), subjects[new_subject]
        self.count = len(self.starts)


class RunSlice:
    """All the entries of some subjects, in an order within each subject that depends on no other subject.

    Totals come as arrays with a row for each band up to the last one used, and a column for each of `cells`.
    `rank` decides which entries a subject with too many keeps.
    """

    def __init__(self, stays: Stays, stay: Ints, cell: Ints, cells: int, rank: Rank | None = None) -> None:
        self._all_stays, self._stay, self.cell, self.cells, self._rank = stays, stay, cell, cells, rank
        self.subject, self._subject_of_stay = stays.subject[stay], stays.subject
        self._subjects, self._stays = len(stays.ids), stays.count

    def at(self, entries: Ints, rank: Rank | None = None) -> "RunSlice":
        """These entries, which may repeat."""
        return RunSlice(self._all_stays, self._stay[entries], self.cell[entries], self.cells, rank)

    def norms(self, amounts: Ints | Floats) -> tuple[Floats, Floats]:
        """Each subject's L1 norm over the run, and the largest that they have in one chunk."""
        largest = np.zeros(self._subjects)
        np.maximum.at(
            largest, self._subject_of_stay, clipping.norm_powers(self._stay, amounts, self._stays, 1)
        )
        return clipping.norm_powers(self.subject, amounts, self._subjects, 1), largest

    def people_and_weights(self) -> list[Ints]:
        """Totals of the number of subjects, and of their weights for key selection."""
        weights = clipping.key_weights(self.subject, self._by_rank, SEALED_MAX_CELLS)
        return [np.bincount(self.cell, minlength=self.cells)[None], self._add_up(weights)]

    def totals(
        self, columns: Sequence[Ints | Floats], bound: SealedBound, grid: int
    ) -> tuple[list[Ints], tuple[float, float]]:
        """Clips the first column, and scales the others, which are counts within it, by the same factors.

        Gives their totals in units of 2 ** grid, and the first's amount above the bounds and absolute total.
        """
        lead, *others = columns
        # A count that shares another's bound is safe only while it is the smaller of the two.
        amounts = [lead, *(np.minimum(each, lead) for each in others if each is not lead)]
        norms = clipping.norm_powers(self._stay, lead, self._stays, 1)
        units = [clipping.clip(self._stay, each, norms, bound.chunk, 1, grid) for each in amounts]
        run_norms = clipping.norm_powers(self.subject, units[0], self._subjects, 1)
        run_bound = bound.run * 2.0**-grid
        units = [clipping.clip(self.subject, each, run_norms, run_bound, 1, 0) for each in units]
        sizes = _times_over(norms, clipping.on_grid(bound.chunk, grid))
        sizes *= _times_over(run_norms, clipping.on_grid(run_bound, 0))[self._subject_of_stay]
        first, *more = (self._add_up(each, sizes if bound.banded else None) for each in units)
        totals = [first if each is lead else more.pop(0) for each in columns]
        return totals, (float((norms - norms / sizes).sum()), float(norms.sum()))

    def sketch_bands(self, bound: SealedBound) -> Iterator[Ints]:
        """For each band, 1 for the entries whose value it keeps. The first by `rank` lie lowest."""
        order, beyond = self._by_rank, np.zeros(len(self.cell), np.int64)
        for label, limit in ((self._stay, int(bound.chunk)), (self.subject, int(bound.run))):
            if limit == 0:
                return
            beyond = np.maximum(beyond, clipping.positions(label, order, limit) // min(limit, len(label) + 1))
        bands = np.searchsorted(RATIO ** np.arange(MOST_BANDS), beyond, side="right")
        for band in range(min(_bands(bound), bands.max(initial=0) + 1)):
            yield (bands == band).astype(np.int64)

    def histogram_bands(self, rows: Ints, bound: SealedBound) -> Iterator[Ints]:
        """For each band, the weight of each entry's `rows`: what bounds RATIO times as high would add."""
        weights = rows * ROW_WEIGHT
        norms = clipping.add_by(self._stay, weights, self._stays)
        cut = np.minimum(norms, np.floor(bound.chunk * ROW_WEIGHT)).astype(np.int64)
        limits = np.full(self._subjects, np.floor(bound.run * ROW_WEIGHT))
        shares = clipping.shrink(self._subject_of_stay, cut, limits, None)
        kept, below = np.minimum(cut, shares), np.zeros(self._stays)
        for band in range(_bands(bound)):
            added = np.minimum(norms, kept * float(RATIO**band)) - below
            if not added.any():
                return
            yield clipping.shrink(self._stay, weights * (added > 0)[self._stay], added, None)
            below += added

    def _add_up(self, units: Ints, sizes: Floats | None = None) -> Ints:
        if sizes is None:
            return clipping.add_by(self.cell, units, self.cells)[None]
        lower, _ = place(sizes.max(initial=1, keepdims=True), MOST_BANDS)
        bands = min(int(lower[0]) + 2, MOST_BANDS)
        return clipping.add_in_bands(self._stay, self.cell, units, sizes, bands, self.cells)

    def _by_rank(self, entries: Ints) -> list[Ints]:
        assert self._rank
        return [self._rank(entries), entries]


def _bands(bound: SealedBound) -> int:
    return MOST_BANDS if bound.banded else 1


def _times_over(norms: Floats, limit: float) -> Floats:
    """The factor, 1 or more, by which clipping to `limit` divides each norm."""
    return np.maximum(norms / limit, 1) if limit else np.full(len(norms), np.inf)
