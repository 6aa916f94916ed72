"""Sketches of made-up people, flipped as the real ones were."""

from collections.abc import Sequence

import numpy as np

from chunks.querying.presence import Layer, Statistic, unflipped
from mechanisms.arrays import Bools, Floats
from sketches.bitmap import STORED

RATES = STORED.fill_rates()
_RANDOM_PATTERNS, _MOST_TOGETHER = 3000, 600


def members(mask: int) -> list[int]:
    return [number for number in range(mask.bit_length()) if mask >> number & 1]


def stretches(periods: int) -> Bools:
    """A column for each run of consecutive periods."""
    first, last = np.triu_indices(periods)
    return np.asarray((first <= np.arange(periods)[:, None]) & (np.arange(periods)[:, None] <= last))


class Imagined:
    def __init__(self, layers: Sequence[Layer], periods: int) -> None:
        self.layers, self.periods, self.random = layers, periods, np.random.default_rng(0)

    def emptiness(self, present: Bools, *, flips: bool = True) -> Floats:
        """`present` has a row for each period. People are in one sketch of a layer, which is noisiest."""
        rows = np.ones((len(self.layers), present.shape[1]))
        for row, layer in zip(rows, self.layers, strict=True):
            here = present[members(layer.periods)].any(axis=0)
            for number, chance in enumerate(layer.chances or [0.0]):
                row *= unflipped(
                    (here & (number == 0)) ^ (self.random.random(len(row)) < chance * flips), chance
                )
        return rows

    def nobody(self) -> Floats:
        return self.emptiness(np.zeros((self.periods, 2048), bool))

    def extremes(self) -> Floats:
        """Positions of all kinds, among which a statistic has about its largest values."""
        runs, shares = stretches(self.periods), self.random.random(_RANDOM_PATTERNS) ** 2
        scattered = self.random.random((self.periods, _RANDOM_PATTERNS)) < shares
        return np.hstack([self.emptiness(np.hstack([runs, ~runs]), flips=False), self.emptiness(scattered)])

    def covariance(self, influence: Statistic, weights: Floats, patterns: Bools, people: Floats) -> Floats:
        """Of a statistic's weighted total, where each column of `patterns` has about so many `people`.

        Beyond some hundred totals it is only the diagonal, as a row.
        """
        total: Floats = np.zeros(1)
        words = (patterns.T.astype(np.uint64) << np.arange(self.periods, dtype=np.uint64)).sum(
            axis=1, dtype=np.uint64
        )
        shares = (people + 1e-9) / (people + 1e-9).sum()
        for level in np.flatnonzero(weights):
            size = STORED.buckets if weights[level] > 0.25 else STORED.buckets // 8
            count = self.random.poisson(min(RATES[level] * people.sum(), 20) * size)
            merged = np.zeros(size, np.uint64)
            np.bitwise_or.at(
                merged, self.random.integers(size, size=count), self.random.choice(words, count, p=shares)
            )
            present = (merged >> np.arange(self.periods, dtype=np.uint64)[:, None] & np.uint64(1)).astype(
                bool
            )
            for block in np.array_split(self.emptiness(present), size // 2048, axis=1):
                found = influence(block)
                found = found - found.mean(axis=1, keepdims=True)
                squares = found @ found.T if len(found) <= _MOST_TOGETHER else (found**2).sum(axis=1)[None]
                total = total + squares * weights[level] ** 2 * STORED.buckets / size
        return total
