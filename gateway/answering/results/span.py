"""Interval arithmetic, for all groups at once."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Span:
    low: Floats
    high: Floats

    @staticmethod
    def around(centre: Floats, half_width: Floats | float = 0) -> "Span":
        return Span(centre - half_width, centre + half_width)

    def __add__(self, other: "Span") -> "Span":
        return Span(self.low + other.low, self.high + other.high)

    def __sub__(self, other: "Span") -> "Span":
        return Span(self.low - other.high, self.high - other.low)

    def __mul__(self, other: "Span") -> "Span":
        products = [a * b for a in (self.low, self.high) for b in (other.low, other.high)]
        return Span(np.minimum.reduce(products), np.maximum.reduce(products))

    def __truediv__(self, positive: "Span") -> "Span":
        quotients = [a / b for a in (self.low, self.high) for b in (positive.low, positive.high)]
        return Span(np.minimum.reduce(quotients), np.maximum.reduce(quotients))

    def plus(self, number: float) -> "Span":
        return Span(self.low + number, self.high + number)

    def at_least(self, floor: float) -> "Span":
        return Span(np.maximum(self.low, floor), np.maximum(self.high, floor))

    def squared(self) -> "Span":
        nearest_zero = np.clip(0, self.low, self.high)
        return Span(nearest_zero**2, np.maximum(self.low**2, self.high**2))

    def root(self) -> "Span":
        """The square root of the part that is not negative."""
        return Span(np.sqrt(np.maximum(self.low, 0)), np.sqrt(np.maximum(self.high, 0)))
