"""Exact private totals, together with how far one person can move them. Only a measurement opens them.

Privacy: whoever makes a `Bounded` claims that adding or removing one person, given all that was released
before, moves its numbers by at most `sensitivity` in its norm. `tests/spending` checks every such claim.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Generic, TypeVar

from mechanisms.noise import Norm

T = TypeVar("T", covariant=True)
U = TypeVar("U")


@dataclass(frozen=True)
class Bounded(Generic[T]):
    _exact: T = field(repr=False)
    sensitivity: Fraction | int
    norm: Norm = 1

    def map(self, change: Callable[[T], U], stretch: Fraction | int = 1) -> "Bounded[U]":
        """`change` may multiply the L1 distance between two values by at most `stretch`."""
        if self.norm != 1:
            raise ValueError("Merging totals can raise an L2 norm, and never an L1 norm.")
        return Bounded(change(self._exact), self.sensitivity * stretch)
