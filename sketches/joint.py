"""The size of a union, or an overlap, straight from several flipped bitmaps. Post-processing only.

(p - bit) / (p - q) has mean 1 where the true bit is empty and 0 where it is set. The sketches' noise is
independent, so the product over sketches is unbiased for "empty in the union". Unlike a merge, this adds
no noise of its own.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mechanisms.arrays import Floats
from mechanisms.flipping import Variant, keep_chance
from policy.errors import Refused
from sketches.bitmap import Shape
from sketches.likelihood import MAX_ROUNDS, SETTLED, Estimate, saturated, trial_counts
from sketches.sketch import Sketch

MAX_RELATIVE_ERROR = 0.3


@dataclass(frozen=True)
class Fit:
    """`influence` is each bit's part in the error of `count`, up to a constant for each level."""

    count: float
    influence: Floats

    def estimate(self) -> Estimate:
        variance = float(self.influence.var(axis=1, ddof=1).sum()) / self.influence.shape[1]
        return Estimate.around(self.count, math.sqrt(variance))


def predicted_error(
    shape: Shape, qs: Sequence[float], variant: Variant = "symmetric", at_most: float = math.inf
) -> float:
    """The relative standard error of a union of sketches with these q: large, or of `at_most` values."""
    if max(qs) >= 0.5:
        return math.inf
    count = min(shape.buckets * min(25, 2.0 ** (shape.precision - 2)), max(at_most, 1))
    _, _, information = _weights(shape, qs, variant, count)
    return 1 / (math.sqrt(shape.buckets * information) * count) if information > 0 else math.inf


def describe_error(error: float) -> str:
    return f"about {error:.1%}" if error <= 1 else "over 100%"


def fit_union(sketches: Sequence[Sketch]) -> Fit:
    """Estimates the size of the union. It may be negative, where noise outweighs a small union."""
    shape, variant = sketches[0].scheme.shape, sketches[0].scheme.variant
    emptiness = np.ones((shape.precision, shape.buckets))
    for sketch in sketches:
        emptiness *= (sketch.p - sketch.bits) / (sketch.p - sketch.q)
    count, slopes, _ = fit_levels(emptiness.mean(axis=1), shape, [sketch.q for sketch in sketches], variant)
    emptiness *= slopes[:, None]
    return Fit(count, emptiness)


def fit_levels(
    means: Floats, shape: Shape, qs: Sequence[float], variant: Variant = "symmetric"
) -> tuple[float, Floats, float]:
    """From each level's mean emptiness: the count, how much it moves with each mean, and its variance."""
    grid = trial_counts(shape)
    count = float(grid[np.argmin(((means - np.exp(-np.outer(grid, shape.fill_rates()))) ** 2).sum(axis=1))])
    low, high = 0.0, math.inf
    for _round in range(MAX_ROUNDS):
        empty, weights, information = _weights(shape, qs, variant, count)
        if count >= grid[-1] or information <= 0:
            raise saturated()
        step = float(weights @ (empty - means)) / information
        low, high = (count, high) if step > 0 else (low, count)
        following = min(max(count + step, count / 2), 2 * count)
        if not low <= following <= high or (_round > MAX_ROUNDS // 2 and high < math.inf):
            following = (low + high) / 2  # the weights move with the count, so plain steps can circle
        if abs(following - count) < max(SETTLED, count * 1e-12):
            return count + step, weights / information, 1 / (shape.buckets * information)
        count = following
    raise Refused("No count fits these sketches.", "Combine fewer, or build them with a larger epsilon.")


def fit_overlap(first: Fit, second: Fit, union: Fit) -> Fit:
    """The overlap as first + second - union. They share bits, so errors are combined bit by bit."""
    return Fit(first.count + second.count - union.count, first.influence + second.influence - union.influence)


def slopes_at(shape: Shape, qs: Sequence[float], count: float) -> Floats:
    """How far a union of `count` values moves with each level's mean emptiness."""
    _, weights, information = _weights(shape, qs, "symmetric", count)
    return weights / information


def _weights(
    shape: Shape, qs: Sequence[float], variant: Variant, count: float
) -> tuple[Floats, Floats, float]:
    """Each level's share of empty bits, its weight, and the information in one bucket.

    The variances assume equal disjoint parts. They only set the weights, so other splits add no bias.
    """
    rates = shape.fill_rates()
    empty, part_empty = np.exp(-rates * count), np.exp(-rates * count / len(qs))
    squares = np.ones(shape.precision)
    with np.errstate(over="ignore"):
        for q in qs:
            p = keep_chance(q, variant)
            squares *= part_empty + (part_empty * q * (1 - q) + (1 - part_empty) * p * (1 - p)) / (p - q) ** 2
    weights = rates * empty / np.maximum(squares - empty**2, 1e-12)
    return empty, weights, float(weights @ (rates * empty))
