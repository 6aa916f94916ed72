"""The Gram matrix behind private models: integers on a grid, with each person's weight bounded.

Privacy. A row's z has |z_i| <= bound_i whatever its values, because features and target are clamped, and
rounding keeps that since each bound lies on the grid. Its weight depends on its own person's rows alone. So a
person whose weights add up to W moves entry (i, j) by at most W * bound_i * bound_j, and moves nobody else's
share. Integer sums don't depend on the order of the rows. Only the upper triangle is released.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hushql.models.encoding import Floats, Ints
from hushql.models.format import Design
from learning.targets import bounded, target_bounds, target_has_range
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
    size = len(bounds_of(design))
    return np.zeros(size * (size + 1) // 2, dtype=object)


def square(triangle: NDArray[Any]) -> NDArray[Any]:
    """The symmetric matrix with this upper triangle."""
    size = math.isqrt(2 * len(triangle))
    matrix, upper = np.zeros((size, size), triangle.dtype), np.triu_indices(size)
    matrix[upper] = matrix.T[upper] = triangle
    return matrix


def triangle_of(matrix: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(matrix[np.triu_indices(len(matrix))])


def padded(design: Design, triangle: NDArray[Any]) -> NDArray[Any]:
    """With zeros in the last columns, if it lacks those."""
    held = square(triangle)
    whole = np.zeros((len(bounds_of(design)),) * 2, triangle.dtype)
    whole[: len(held), : len(held)] = held
    return triangle_of(whole)


def bounded_gram(design: Design, x: Floats, y: Floats, weights: Ints) -> BigInts:
    """The upper triangle of the weighted sum of z zᵀ, in UNITs. No weight is above ROW_WEIGHT."""
    target = (
        bounded(design, y) if target_has_range(design) else np.zeros((len(y), len(target_bounds(design))))
    )
    bounds = bounds_of(design)
    z = np.rint(np.clip(np.column_stack([x, target]), -bounds, bounds) * _STEPS).astype(np.int64)
    total, upper = empty_gram(design), np.triu_indices(z.shape[1])
    for start in range(0, len(z), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        total += ((z[rows] * weights[rows, None]).T @ z[rows])[upper].astype(object)
    return total


def bounds_of(design: Design) -> Floats:
    """A number without a range has the bound 0: nothing of it is kept, and private fits refuse it."""
    features = [each for each in design.features for _ in each.terms]
    bounds = [0.5 if each.kind != "number" else float(each.range is not None) for each in features]
    return np.array([1.0, *bounds, *target_bounds(design)])


def sensitivity(design: Design, norm: Norm) -> Fraction:
    """The most that one row of full weight moves the upper triangle, rounded up."""
    bounds = bounds_of(design)
    return length(triangle_of(np.outer(bounds, bounds)), norm)


def length(entries: Floats, norm: Norm) -> Fraction:
    """The norm of bounds that are multiples of 1/4, whose sums are exact. It is rounded up."""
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
