"""The count that makes one bitmap most likely, taking its bits as independent. Post-processing only."""

import math
from dataclasses import dataclass

import numpy as np

from mechanisms.arrays import Floats
from policy.errors import Refused
from sketches.bitmap import Shape

MAX_ROUNDS = 100
SETTLED = 0.01
_TINY = 1e-300


@dataclass(frozen=True)
class Estimate:
    """A count with its 95% interval, which covers hashing and noise but not values lost to caps."""

    estimate: int
    interval: tuple[int, int]
    standard_error: float

    @classmethod
    def around(cls, count: float, error: float) -> "Estimate":
        count = max(count, 0.0)
        low, high = max(0, math.floor(count - 1.96 * error)), math.ceil(count + 1.96 * error)
        return cls(round(count), (low, high), error)


def trial_counts(shape: Shape) -> Floats:
    """Where the search starts. The last is more than the sketch can tell."""
    return np.exp2(np.arange(2 * (shape.b + shape.precision) + 1) / 2)


def saturated() -> Refused:
    return Refused(
        "The sketch is saturated: it holds more values than it can count, or nothing but noise.",
        "Build it with a higher precision, or a larger epsilon.",
    )


def estimate_levels(ones: Floats, shape: Shape, p: float, q: float, *, presto: bool = False) -> Estimate:
    """From the number of ones at each level. `presto` forgets, as Presto does, that the last level
    also takes all deeper ones."""
    rates = shape.fill_rates()
    if presto:
        rates[-1] = -math.log1p(-(2.0**-shape.precision) / shape.buckets)
    zeros = shape.buckets - ones

    def chances(count: float | Floats) -> tuple[Floats, Floats, Floats]:
        """Of reading 1, of reading 0, and how far the first has yet to rise."""
        exponents = -np.multiply.outer(count, rates)
        gap = (p - q) * np.exp(exponents)
        return np.maximum(q - (p - q) * np.expm1(exponents), _TINY), np.maximum(1 - p + gap, _TINY), gap

    if q == 0 and not ones.any():
        return Estimate(0, (0, 0), 0.0)
    grid = trial_counts(shape)
    one, zero, _ = chances(grid)
    best = int(np.argmax(np.log(one) @ ones + np.log(zero) @ zeros))
    if best == len(grid) - 1:
        raise saturated()
    count, low, high = float(grid[best]), float(grid[best - 1]) if best else 0.0, float(grid[best + 1])
    for _round in range(MAX_ROUNDS):
        one, zero, gap = chances(count)
        s, r = gap / one, gap / zero
        slope = float(rates @ (ones * s - zeros * r))
        curvature = float(rates**2 @ (zeros * r * (1 - r) - ones * s * (1 + s)))
        low, high = (count, high) if slope > 0 else (low, count)
        newton = count - slope / curvature if curvature < 0 else math.nan
        previous, count = count, newton if low <= newton <= high and newton > 0 else (low + high) / 2
        if abs(count - previous) < SETTLED:
            break
    one, zero, gap = chances(count)
    information = shape.buckets * float(rates**2 @ (gap / one * gap / zero))
    return Estimate.around(count, max(information, _TINY) ** -0.5)
