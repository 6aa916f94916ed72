"""How many buckets two parties need for an overlap. It reads their guesses, and no sketch."""

import math
from dataclasses import dataclass

import numpy as np

from mechanisms.flipping import flip_chance
from policy.errors import BadInput
from sketches.bitmap import Shape
from sketches.joint import slopes_at
from sketches.sketch import DEFAULT_SHAPE, MAX_SKETCH_BITS

_GOOD_ENOUGH = 1.1
"""Times the least error: a larger file would gain no more than this."""


@dataclass(frozen=True)
class Size:
    buckets: int
    bytes: int
    standard_error: float


def overlap_sizes(ours: int, theirs: int, shared: int, epsilon: float, their_epsilon: float) -> list[Size]:
    """For every number of buckets from the default up, the error that `overlap` would have."""
    if not (0 <= shared <= min(ours, theirs) and min(ours, theirs) > 0 and max(ours, theirs) <= 10**10):
        raise BadInput(
            "Each side needs 1 to 10 billion values, and they can't share more than the smaller has.",
            "Give rough counts of the two sides, and of what they share.",
        )
    qs, levels = (flip_chance(epsilon), flip_chance(their_epsilon)), DEFAULT_SHAPE.precision
    shapes = [Shape(b, levels) for b in range(DEFAULT_SHAPE.b, (MAX_SKETCH_BITS // levels).bit_length())]
    return [Size(each.buckets, each.bits // 8, _error(each, ours, theirs, shared, qs)) for each in shapes]


def best_size(sizes: list[Size]) -> Size:
    least = min(size.standard_error for size in sizes)
    return next(size for size in sizes if size.standard_error <= _GOOD_ENOUGH * least)


def _error(shape: Shape, ours: int, theirs: int, shared: int, qs: tuple[float, float]) -> float:
    """The variance of each bit's influence in `joint.fit_overlap`, over the four states of the true bits."""
    union = ours + theirs - shared
    a, b, both = (np.exp(-shape.fill_rates() * count) for count in (ours, theirs, union))
    first, second = slopes_at(shape, qs[:1], ours), slopes_at(shape, qs[1:], theirs)
    joint = slopes_at(shape, qs, union)
    v, w = (q * (1 - q) / (1 - 2 * q) ** 2 for q in qs)
    mean, square = np.zeros((2, shape.precision))
    for x, y, chance in ((1, 1, both), (1, 0, a - both), (0, 1, b - both), (0, 0, 1 - a - b + both)):
        centre = first * x + second * y - joint * x * y
        noise = (first - joint * y) ** 2 * v + (second - joint * x) ** 2 * w + joint**2 * v * w
        mean += chance * centre
        square += chance * (centre**2 + noise)
    return math.sqrt(max(float((square - mean**2).sum()), 0) / shape.buckets)
