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
from mechanisms.noise import Noise
from rewriter.presence.events import Event, added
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
    def __init__(self, events: Sequence[Event], imagined: Imagined, noise: Noise) -> None:
        self._imagined, self._sets, self.asked = imagined, dict[int, int](), len(events)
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
        # Other fills complete the totals. They are drawn as emptiness, which is seldom negative.
        others = -sparse.eye_array(len(order), format="csr")[order[rank:]]
        self._drawn = sparse.vstack([self._totals, others], "csr")
        self._offset = 1.0 * (np.arange(self._drawn.shape[0]) >= self.asked)
        self._checks = np.zeros((len(self._offset), len(imagined.layers)))
        found = self.statistic(imagined.extremes())
        scale = 1 / np.where(found.any(axis=1), np.abs(found).max(axis=1), 1)
        parts = np.split(scale[:, None] * found, [self.asked])
        own, beside = (np.linalg.norm(part, noise.norm, axis=0).max(initial=1e-9) for part in parts)
        scale[self.asked :] *= min(_BESIDE * own / beside, 1)
        self._drawn, self._offset = sparse.diags_array(scale) @ self._drawn, scale * self._offset
        flipping = STORED.buckets * self.statistic(imagined.nobody()).var(axis=1)[: self.asked]
        if len(scale) <= _MOST_FITTED:
            for row in np.flatnonzero(flipping > noise.std(2 * own) ** 2).tolist():
                self._check_by_a_year(row, events[row])

    def statistic(self, emptiness: Floats) -> Floats:
        """A row for each total, and then for the other fills."""
        found = self._drawn @ self._fills(emptiness) + self._offset[:, None]
        for layer in np.flatnonzero(self._checks.any(axis=0)):
            found *= 1 - self._checks[:, [layer]] * emptiness[layer]
        return np.asarray(found)

    def estimate(self, noisy: Floats, std: float, weights: Floats) -> Estimates:
        squares = (self._drawn.T @ self._drawn).toarray()
        solving = linalg.solve(squares, self._drawn.T.toarray(), assume_a="pos")
        people = people_of(solving @ (noisy - self._offset * STORED.buckets * weights.sum()), weights)
        fills, growth = fill_of(people, weights)
        slopes = self._totals @ sparse.diags_array(1 / growth)
        by_row, (patterns, counted) = slopes @ solving, self._patterns()
        some = self._imagined.random.permutation(len(noisy))[: 2 * _MOST_FITTED]
        rows = self._drawn[some] @ sparse.diags_array(growth)
        population = optimize.nnls(rows @ counted, rows @ people, maxiter=100 * patterns.shape[1])[0]

        def influence(empty: Floats) -> Floats:
            return np.asarray(
                by_row @ self.statistic(empty) if self._checks.any() else slopes @ self._fills(empty)
            )

        flipped = self._imagined.covariance(influence, weights, patterns, population)
        joint, likelier = len(flipped) == self.asked, None
        drawn = std**2 * (by_row @ by_row.T if joint else np.square(by_row).sum(axis=1)[None])
        if (
            len(noisy) > 1.25 * self.asked
            and (np.trace(drawn - flipped) if joint else (drawn - flipped).sum()) > 0
        ):
            # The other fills are far noisier than the totals. The population's are steadier.
            fitted, totals = fill_of(counted @ population, weights)[0], self._totals.toarray()
            fitted += linalg.lstsq(totals, totals @ (fills - fitted))[0]
            likelier = self._totals @ people_of(fitted, weights)
        return Estimates(self._totals @ people, flipped + drawn, np.zeros(self.asked), likelier)

    def _check_by_a_year(self, row: int, event: Event) -> None:
        """Where the event needs rows in a year, positions that its union shows empty are mostly noise.

        The union's flips are its own, so turning those positions down adds no bias.
        """
        layers, terms = self._imagined.layers, self._over_layers(event)
        for number in range(self._imagined.periods, len(layers)):
            in_an_empty_year = added({term & ~layers[number].periods: x} for term, x in event.items())
            if not in_an_empty_year and not any(term >> number & 1 for term in terms):
                self._checks[row, number] = 0.9 / (1 + layers[number].noise)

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
