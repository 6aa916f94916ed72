"""Folds a run's noisy bands into one value for each cell, so that any sum of cells agrees with its parts.

All of it reads released values alone. As in `band_estimates`, a cell is taken to hold its share by size of an
upper band, and noisy values count as far as they are more than noise. Here they do so level by level, since
coarse totals tell what single cells can't.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mechanisms.arrays import Floats, Ints
from mechanisms.band_estimates import OTHER_SIGN, OUTLIER_NATS, UNEVENNESS, estimate_totals, shares_by_size
from mechanisms.bands import RATIO, read_bands
from mechanisms.fold import Fold as Fold
from mechanisms.noise import Gaussian, Spread

_NO_DRAW = Gaussian(1e300)
_DEVIATIONS = 1.96
_ODD = 4
"""In variances: a group that is further from its folded value gets an interval around its own."""


def fold_bands(
    bands: Floats,
    levels: Sequence[tuple[Ints, Floats]],
    bound: float,
    in_a_chunk: float,
    *,
    signed: bool,
    top: int = 0,
) -> tuple[Floats, Floats, Fold]:
    """Each cell's part of the upper bands, and its share by size. Bands up to `top` count in any case.

    `bands` has a row for each cell. `levels` go from the one total of all cells to the cells, each with every
    cell's total, and every total's variance.
    """
    people, levels = bands.T / bound, [(place, variance / bound**2) for place, variance in levels]
    each, together = (Spread(_NO_DRAW, np.tile(levels[end][1], (len(people), 1))) for end in (-1, 0))
    found = read_bands(people, each, together, signed=signed)
    top = min(max(found.top, top), len(people) - 1)
    found, upper, noise = (
        replace(found, top=top, by_group=people[: top + 2]),
        people[0] * 0,
        each[0].half_width,
    )
    for band in range(1, top + 1):
        share = shares_by_size(people[0] + upper, noise)
        upper += float(RATIO) ** band * _shared_out(people[band], share, levels[1:])
    unseen = estimate_totals(found, signed=signed).unseen * bound
    sides = (1, OTHER_SIGN) if signed and people[top].sum() < 0 else (OTHER_SIGN * signed, 1)
    fold = Fold(
        bound,
        in_a_chunk,
        top,
        float(np.abs(upper).sum()) * bound,
        levels[0][1].item() * bound**2,
        float(unseen * sides[0]),
        float(unseen * sides[1]),
        found.seen,
        found.overflows,
    )
    return upper * bound, _never_nothing(shares_by_size(people[0] + upper, noise)), fold


def _never_nothing(share: Floats) -> Floats:
    raised = np.maximum(share, 0.5 / len(share))
    return np.asarray(raised / raised.sum())


def _shared_out(own: Floats, share: Floats, levels: Sequence[tuple[Ints, Floats]]) -> Floats:
    """Each cell's part of one band. The parts add up to the band's total."""
    total, weight = own.sum(), _never_nothing(share)
    parts = total * share
    for place, variance in levels:
        gap, size = np.bincount(place, own - parts), np.bincount(place, weight)
        shown = np.mean(gap**2 - variance * (1 + math.sqrt(5 / len(gap))))
        spread = np.maximum((UNEVENNESS * total * size) ** 2 / len(levels), shown)
        outlier = gap**2 > 2 * (OUTLIER_NATS + math.log(len(gap))) * variance
        moved = gap * np.where(outlier, 1, spread / (spread + variance))
        parts = parts + (moved / size - moved.sum())[place] * weight
    return np.asarray(parts)


class FoldedSums:
    """Adds up folded cells by group, over any runs, and with them all that their intervals need."""

    def __init__(self, groups: int) -> None:
        self._first, self._folded, self._own, self._uneven, self._below, self._above = np.zeros((6, groups))
        self._of_first, self._of_own, self._of_runs, self._by_chance = np.zeros((4, groups))
        self._hidden, self._of_hidden, self._next, self._of_next = np.zeros((4, groups))

    def add_cells(
        self, fold: Fold, reach: int, times: float, bands: Floats, stored: Sequence[Floats], part: Floats
    ) -> None:
        """Adds so many `times` each group's `bands`, and its `stored` upper part and share.

        `part` is that share with no cell counted twice. The bands above the fold's and up to `reach` may hide
        people, and only widen the intervals. So does the one after those, if `bands` has it.
        """
        (folded, share), heights = stored, float(RATIO) ** np.arange(bands.shape[1])
        after = max(fold.top, reach) + 1
        self._next += times * bands[:, after:] @ heights[after:]
        self._first += times * bands[:, 0]
        self._folded += times * folded
        self._own += times * bands[:, 1 : fold.top + 1] @ heights[1 : fold.top + 1]
        self._hidden += times * bands[:, fold.top + 1 : reach + 1] @ heights[fold.top + 1 : reach + 1]
        others, size = np.maximum(1 - part, 0), np.maximum(fold.upper * share, np.abs(folded))
        person = fold.in_a_chunk * float(RATIO) ** fold.top
        self._uneven += abs(times) * UNEVENNESS * size * others
        self._by_chance += times**2 * size * others * person
        self._of_runs += (times * share) ** 2 * fold.variance * _squares(1, fold.top)
        below, above = (
            abs(times) * (unseen * share + np.sqrt(unseen * share * others * min(RATIO * person, unseen)))
            for unseen in ((fold.below, fold.above) if times > 0 else (fold.above, fold.below))
        )
        self._below += below
        self._above += above

    def add_noise(self, fold: Fold, reach: int, variance: Floats) -> None:
        """`variance` is that of one band, in all that was added from this fold."""
        self._of_first += variance
        self._of_own += variance * _squares(1, fold.top)
        self._of_hidden += variance * _squares(fold.top + 1, reach)
        self._of_next += variance * float(RATIO) ** (2 * max(fold.top, reach) + 2)

    @property
    def value(self) -> Floats:
        return self._first + self._folded

    @property
    def evidence(self) -> Floats:
        """As `BandEstimate.evidence`."""
        views = (self._first, self._of_first), (self._own, self._of_own)
        first, upper = (value**2 / (2 * np.maximum(variance, 1e-200)) for value, variance in views)
        return np.asarray(np.maximum(first, upper - math.log(2)))

    def errors(self, signs: tuple[bool, bool]) -> tuple[Floats, Floats, Floats]:
        """The half-width that holds 95% of the noise; and what may lack beyond that, below and above.

        The folded part is off by as much as groups differ from their shares. Its gap from the group's own
        noisy bands tells by how much, as far as that is more than their noise. Large people who
        are too few to show in a whole run may still show in their group's next band, on a side in `signs`.
        """
        gap = self._own - self._folded
        spread = np.maximum(self._uneven**2 + self._by_chance, gap**2 * (gap**2 > _ODD * self._of_own))
        trust = spread / np.maximum(spread + self._of_own, 1e-200)
        variance = self._of_first + np.minimum(trust * self._of_own + self._of_runs, self._of_own)
        off, margin = trust * gap + self._hidden, _DEVIATIONS * np.sqrt(self._of_hidden)
        below, above = self._below + np.maximum(margin - off, 0), self._above + np.maximum(margin + off, 0)
        shown = np.abs(self._next) + _DEVIATIONS * np.sqrt(self._of_next)
        shown *= self._next**2 > _ODD * self._of_next
        below = np.maximum(below, shown * (self._next < 0) * signs[0])
        above = np.maximum(above, shown * (self._next > 0) * signs[1])
        return _DEVIATIONS * np.sqrt(variance), below, above


def _squares(first: int, last: int) -> float:
    """Of these bands' heights, added up."""
    return math.fsum(float(RATIO) ** (2 * band) for band in range(first, last + 1))
