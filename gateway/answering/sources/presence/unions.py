"""Totals that are sums and differences of the sizes of unions.

A union of n people fills a known share of each level. So its weighted fill gives n, however people collide.
The totals' own sums of fills are what is drawn, since they are far less sensitive than the fills one by one.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize, sparse

from gateway.answering.sources.presence.imagined import RATES, Imagined, members, stretches
from mechanisms.arrays import Bools, Floats
from rewriter.presence.events import Event
from sketches.bitmap import STORED

_BESIDE = 0.6
"""The greatest norm of the fills that only complete the picture, as a share of that of the totals."""
_MOST_FITTED = 400


@dataclass(frozen=True)
class Estimates:
    value: Floats
    """Without bias, so the intervals lie around it."""
    covariance: Floats
    """Or only its diagonal, as one row."""
    modelled: Floats
    """What a model may add to the error."""
    likelier: Floats | None = None
    """What to show, if not `value`."""

    @property
    def is_joint(self) -> bool:
        return len(self.covariance) == len(self.value)

    @property
    def deviation(self) -> Floats:
        return np.sqrt((self.covariance.diagonal() if self.is_joint else self.covariance[0]) + 0.01)


def fill_of(people: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The weighted fill that so many people give, and how fast it grows."""
    rates, own = RATES[weights > 0], STORED.buckets * weights[weights > 0]
    empty = np.exp(-np.outer(people, rates))
    return (1 - empty) @ own, empty @ (own * rates)


def people_of(fill: Floats, weights: Floats) -> Floats:
    """The inverse. Noise can make it negative. It ends where all levels are nearly full."""
    rates = RATES[weights > 0]
    low, high = np.full(len(fill), -1 / rates.max()), np.full(len(fill), 5 / rates.min())
    for _ in range(60):
        above = fill_of(middle := (low + high) / 2, weights)[0] > fill
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    return low


class Unions:
    def __init__(self, events: Sequence[Event], imagined: Imagined, norm: int) -> None:
        self._imagined, self._sets = imagined, dict[int, int]()
        entries = [
            (-factor, row, self._sets.setdefault(term, len(self._sets)))
            for row, event in enumerate(events)
            for term, factor in self._over_layers(event).items()
            if term
        ]
        factors, rows, columns = zip(*entries, strict=True)
        self._totals = sparse.csr_array(
            (factors, (rows, columns)), (len(events), len(self._sets)), np.float64
        )
        triangle, order = linalg.qr(self._totals.toarray(), mode="r", pivoting=True)
        rank = int((np.abs(triangle.diagonal()) > 1e-9 * abs(triangle[0, 0])).sum())
        self.asked = len(events)
        """How many of the statistic's rows, from the first, are the totals. Other fills complete them."""
        self._drawn = sparse.vstack(
            [self._totals, -sparse.eye_array(len(order), format="csr")[order[rank:]]], "csr"
        )
        # Those others are drawn as emptiness, which is seldom negative and so less sensitive.
        self._offset = 1.0 * (np.arange(self._drawn.shape[0]) >= self.asked)
        found = self.statistic(imagined.extremes())
        scale = 1 / np.where(found.any(axis=1), np.abs(found).max(axis=1), 1)
        own, others = (
            np.linalg.norm(part, norm, axis=0).max(initial=1e-9)
            for part in np.split(scale[:, None] * found, [self.asked])
        )
        scale[self.asked :] *= min(_BESIDE * own / others, 1)
        self._drawn, self._offset = sparse.diags_array(scale) @ self._drawn, scale * self._offset

    def statistic(self, emptiness: Floats) -> Floats:
        return np.asarray(self._drawn @ self._fills(emptiness) + self._offset[:, None])

    def estimate(self, noisy: Floats, std: float, weights: Floats) -> Estimates:
        solving = linalg.solve(
            (self._drawn.T @ self._drawn).toarray(), self._drawn.T.toarray(), assume_a="pos"
        )
        people = people_of(solving @ (noisy - self._offset * STORED.buckets * weights.sum()), weights)
        fills, growth = fill_of(people, weights)
        slopes = self._totals @ sparse.diags_array(1 / growth)
        patterns, counted = self._patterns()
        rows = self._drawn[
            self._imagined.random.permutation(len(noisy))[: 2 * _MOST_FITTED]
        ] @ sparse.diags_array(growth)
        population = optimize.nnls(rows @ counted, rows @ people, maxiter=100 * patterns.shape[1])[0]
        covariance = self._imagined.covariance(
            lambda emptiness: slopes @ self._fills(emptiness), weights, patterns, population
        )
        flipping = np.trace(covariance) if len(covariance) == self.asked else covariance.sum()
        drawn, likelier = slopes @ solving * std, None
        if len(noisy) > 1.25 * self.asked and np.square(drawn).sum() > flipping:
            # The other fills are far noisier than the totals. The population's are steadier.
            fitted, totals = fill_of(counted @ population, weights)[0], self._totals.toarray()
            fitted += linalg.lstsq(totals, totals @ (fills - fitted))[0]
            likelier = self._totals @ people_of(fitted, weights)
        covariance = covariance + (
            drawn @ drawn.T if len(covariance) == self.asked else (drawn**2).sum(axis=1)
        )
        return Estimates(self._totals @ people, covariance, np.zeros(self.asked), likelier)

    def _over_layers(self, event: Event) -> Event:
        """A year's union stands for its periods only where no term parts them, or noise would not cancel."""
        layers = self._imagined.layers
        for number in range(self._imagined.periods, len(layers)):
            year = layers[number].periods
            if all(term & year in (0, year) for term in event):
                event = {term ^ (year | 1 << number) if term & year else term: x for term, x in event.items()}
        return event

    def _fills(self, emptiness: Floats) -> Floats:
        """For each set of layers and each position, an unbiased estimate of "somebody is here"."""
        products = {0: np.ones(emptiness.shape[1])}

        def product(layers: int) -> Floats:
            if layers not in products:
                own = members(layers)
                last = next((n for n in reversed(own) if layers ^ 1 << n in products), own[-1])
                products[layers] = product(layers ^ 1 << last) * emptiness[last]
            return products[layers]

        for layers in sorted(self._sets, key=int.bit_count):
            product(layers)
        return 1 - np.array([products[layers] for layers in self._sets])

    def _patterns(self) -> tuple[Bools, Floats]:
        """Enough patterns to stand for most populations, and for each set whether it counts their people."""
        periods, layers = self._imagined.periods, self._imagined.layers
        alone, (first, second) = np.eye(periods, dtype=bool), np.triu_indices(periods, 1)
        others = np.hstack([alone[:, first] | alone[:, second], stretches(periods)])
        patterns = np.hstack([alone, self._imagined.random.permutation(others, axis=1)[:, :_MOST_FITTED]])
        inside = (
            [n for layer in members(each) for n in members(layers[layer].periods)] for each in self._sets
        )
        return patterns, np.array([patterns[own].any(axis=0) for own in inside], np.float64)
