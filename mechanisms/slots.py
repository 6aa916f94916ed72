"""The public domain that a quantile is drawn from: consecutive slots, one for each bin that can hold data."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mechanisms.arrays import Bools, Floats, Ints
from mechanisms.bins import MIN_EXPONENT, bin_of, edges, last_bin

_ORDINARY = (2.0**-6, 2.0**26)
_ODD_PRIOR = 1 / 16


@dataclass(frozen=True)
class Slots:
    """A slot is a bin. For whole numbers the bins between small integers are left out: slot n is n."""

    bits: int
    whole: bool
    first: int
    last: int

    @classmethod
    def between(cls, low: float, high: float, bits: int, whole: bool) -> "Slots":
        first, last = _slots_of([low, high], bits, whole)
        return cls(bits, whole, int(first), int(last))

    @property
    def log_count(self) -> float:
        return math.log(self.last - self.first + 1)

    def of_bins(self, bins: Ints) -> Ints:
        """Each bin's slot. Bins outside the domain go to its ends."""
        slots = bins
        if self.whole:
            sizes = np.abs(bins)
            integers = np.minimum(edges(sizes, self.bits)[0], self._singles).astype(np.int64)
            slots = np.sign(bins) * np.where(integers < self._singles, integers, sizes - self._skipped)
        return np.asarray(np.clip(slots, self.first, self.last))

    def prior(self, slots: Ints) -> Floats:
        """Favours 0 and ordinary sizes, or the 80 octaves around 0 would swallow any quantile near it."""
        sizes = np.abs(slots)
        ordinary = (sizes == 0) | ((sizes >= self._ordinary[0]) & (sizes < self._ordinary[1]))
        return np.where(ordinary, 1.0, _ODD_PRIOR)

    @cached_property
    def prior_steps(self) -> Ints:
        """The prior is constant between these slots."""
        return np.asarray(np.clip([0, *self._ordinary, *-self._ordinary], self.first, self.last))

    def is_single(self, slots: Ints) -> Bools:
        """Whether a slot holds only one value."""
        return np.asarray(np.abs(slots) < (self._singles if self.whole else 1))

    def ends(self, slots: Ints) -> tuple[Floats, Floats]:
        """The least and the greatest value of each slot."""
        if not self.whole:
            return edges(slots, self.bits)
        low, high = edges(slots + np.sign(slots) * self._skipped, self.bits)
        single = self.is_single(slots)
        return np.where(single, slots, low + (slots < 0)), np.where(single, slots, high - (slots > 0))

    @cached_property
    def _ordinary(self) -> Ints:
        return _slots_of(list(_ORDINARY), self.bits, self.whole)

    @property
    def _singles(self) -> int:
        """Integers below this have a bin to themselves."""
        return 2 << self.bits

    @property
    def _skipped(self) -> int:
        """How many positive bins hold no integer."""
        return 1 + ((self.bits + 1 - MIN_EXPONENT) << self.bits) - self._singles


def _slots_of(values: list[float], bits: int, whole: bool) -> Ints:
    return Slots(bits, whole, -last_bin(bits), last_bin(bits)).of_bins(bin_of(np.array(values), bits))
