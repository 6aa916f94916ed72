"""What a private fit releases of a bounded Gram matrix: chiefly the features' sums by side of the target.

Those sums carry the signal. The products of two features only untangle it, and get far less of the budget.

Privacy: both parts are fixed linear functions of the matrix, so a row adds its own share to them. A target's
column t lies in [-2, 2], and the row adds (2 + t) x and (2 - t) x to its sides: two factors that are never
negative and add up to 4. Among several classes t is 2 for one and -2 for the rest, so the factors 2 + t do
likewise. Either way the sides move by at most 4 |x|, in L1 and in L2. A product moves by at most the product
of its bounds, and a target's square, which is divided by 4, by at most 1.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from hushql.models.encoding import Floats
from hushql.models.format import Design
from learning import bounded_gram
from learning.bounded_gram import UNIT, bounds_of, square, triangle_of
from learning.targets import logs_tell
from mechanisms.arrays import BigInts
from mechanisms.bands import Parts
from mechanisms.bounded import Bounded
from mechanisms.noise import Norm

SHARES = (Fraction(4, 5), Fraction(1, 5))
"""Of the budget: the sides, and the products."""


@dataclass(frozen=True)
class GramNoise:
    """Standard deviations: what seals left in every entry, and what a fit added to its two parts."""

    sealed: float = 0
    sides: float = 0
    products: float = 0

    @property
    def with_target(self) -> float:
        """In a feature's product with the target."""
        return math.hypot(self.sealed, self.sides / math.sqrt(2))

    @property
    def between_features(self) -> float:
        return math.hypot(self.sealed, self.products)


@dataclass(frozen=True)
class GramRelease:
    design: Design
    has_amounts: bool = True
    """False if some of a log link's chunks kept only logarithms."""

    @property
    def targets(self) -> list[int]:
        """The columns that a fit reads as its target."""
        design, first = self.design, len(self.design.terms)
        if design.has_log_link:
            return [first] * logs_tell(design) + [first + 1] * self.has_amounts
        return list(range(first, first + design.outputs))

    @property
    def covariates(self) -> list[int]:
        """The intercept, the features and any exposure."""
        width = len(self.design.terms)
        return [*range(width), *[width + 2] * bool(self.design.offset)]

    @cached_property
    def _products(self) -> tuple[np.ndarray, ...]:
        """Their rows and columns. Those within a category follow from the sums, and are left out."""
        features = enumerate(self.design.features)
        owner = np.array([n if each.kind != "number" else -1 for n, each in features for _ in each.terms])
        owner, columns = np.r_[owner, [-1] * bool(self.design.offset)], np.array(self.covariates[1:])
        first, second = np.triu_indices(len(columns))
        needed = (owner[first] != owner[second]) | (owner[first] < 0)
        return columns[first[needed]], columns[second[needed]]

    @property
    def _squares(self) -> list[int]:
        return [] if self.design.classes else self.targets

    def parts(self, triangle: BigInts, rows: int, norm: Norm) -> list[tuple[Bounded[Parts], int]]:
        """The sides and the products, each with its number of entries. A person weighs at most `rows`."""
        gram, bounds, columns = square(triangle), bounds_of(self.design), self.covariates
        several = self.design.outputs > 1
        signs, reach = ((1,), 1) if several else ((1, -1), len(self.targets))
        sides = np.concatenate(
            [2 * gram[0, columns] + s * gram[t, columns] for t in self.targets for s in signs]
        )
        first, second = self._products
        products = np.concatenate([4 * gram[first, second], gram[self._squares, self._squares]])
        most = np.r_[bounds[first] * bounds[second], np.ones(len(self._squares))]
        moves = [bounded_gram.length(each, norm) for each in (np.tile(4 * bounds[columns], reach), most)]
        return [
            (Bounded([(exact, unit)], rows * moved, norm), len(exact))
            for exact, unit, moved in zip((sides, products), (UNIT, UNIT / 4), moves, strict=True)
        ]

    def triangle(self, sides: Floats, products: Floats) -> Floats:
        """The matrix again, from its noisy parts. What was not released is 0."""
        gram, columns = np.zeros((len(bounds_of(self.design)),) * 2), self.covariates
        by_side = sides.reshape(len(self.targets), -1, len(columns))
        several = self.design.outputs > 1
        sums = by_side.sum(axis=(0, 1)) / 4 / (1 if several else len(self.targets))
        gram[0, columns] = sums
        for target, own in zip(self.targets, by_side, strict=True):
            crossed = own[0] - 2 * sums if several else (own[0] - own[1]) / 2
            gram[target, columns] = gram[columns, target] = crossed
        count = len(self._products[0])
        gram[self._products], gram[self._squares, self._squares] = products[:count], 4 * products[count:]
        return triangle_of(gram)
