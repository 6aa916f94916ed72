"""The Gram matrix behind private models: integers on a grid, with each person's weight bounded.

Privacy. A row's z has |z_i| <= bound_i whatever its values, because features and target are clamped, and
rounding keeps that since each bound lies on the grid. Its weight depends on its own person's rows alone. So a
person whose weights add up to W moves entry (i, j) by at most W * bound_i * bound_j, and moves nobody else's
share. Integer sums don't depend on the order of the rows. Only the upper triangle is released.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from hushql.models.encoding import Floats, Ints
from hushql.models.format import Design
from learning.targets import TARGET_BOUND, bounded, target_has_range
from mechanisms.arrays import BigInts
from mechanisms.bands import Parts
from mechanisms.bounded import Bounded
from mechanisms.noise import Norm

ROW_WEIGHT = 2**20
"""The weight of a row that is not scaled down."""
_STEPS = 2**14
UNIT = Fraction(1, ROW_WEIGHT * _STEPS**2)
_ROWS_AT_ONCE = 2**12
"""A product is at most 2**50, so that many fit an int64."""


def empty_gram(design: Design) -> BigInts:
    size = len(design.terms) + design.outputs
    return np.zeros(size * (size + 1) // 2, dtype=object)


def bounded_gram(design: Design, x: Floats, y: Floats, weights: Ints) -> BigInts:
    """The upper triangle of the weighted sum of z zᵀ, in UNITs. No weight is above ROW_WEIGHT."""
    target = bounded(design, y) if target_has_range(design) else np.zeros_like(y)
    bounds = _bounds(design)
    z = np.rint(np.clip(np.column_stack([x, target]), -bounds, bounds) * _STEPS).astype(np.int64)
    total, upper = empty_gram(design), np.triu_indices(z.shape[1])
    for start in range(0, len(z), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        total += ((z[rows] * weights[rows, None]).T @ z[rows])[upper].astype(object)
    return total


def _bounds(design: Design) -> Floats:
    """A number without a range has the bound 0: nothing of it is kept, and private fits refuse it."""
    features = [each for each in design.features for _ in each.terms]
    bounds = [0.5 if each.kind != "number" else float(each.range is not None) for each in features]
    return np.array([1.0, *bounds, *[TARGET_BOUND] * design.outputs])


def sensitivity(design: Design, norm: Norm) -> Fraction:
    """The most that one row of full weight moves the upper triangle, rounded up."""
    bounds = _bounds(design)
    entries = np.outer(bounds, bounds)[np.triu_indices(len(bounds))]  # multiples of 1/4, so sums are exact
    if norm == 1:
        return Fraction(float(entries.sum()))
    return Fraction(math.nextafter(math.sqrt((entries**2).sum()), math.inf))


def select(triangle: BigInts | Floats, places: Ints) -> BigInts:
    """The upper triangle of the submatrix at these rising places."""
    size = math.isqrt(2 * len(triangle))
    rows, columns = np.triu_indices(size)
    return np.asarray(triangle[np.isin(rows, places) & np.isin(columns, places)])


def as_bounded(
    triangles: Sequence[BigInts], design: Design, rows: int, chunks: int, norm: Norm
) -> Bounded[Parts]:
    """All the triangles as one vector. A person weighs `rows` in each of at most `chunks` of them."""
    reach = chunks if norm == 1 or chunks == 1 else Fraction(math.nextafter(math.sqrt(chunks), math.inf))
    return Bounded([(np.concatenate(triangles), UNIT)], reach * rows * sensitivity(design, norm), norm)
