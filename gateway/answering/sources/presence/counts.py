"""Totals by the number of periods in which a person had rows.

A position shows the periods of all its people together. Undoing that needs to know how far two people's
periods overlap, which is modelled: given their number, each period is taken with odds of its own. Half of
what those odds change in a total, beside equal ones, is added to its interval.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import linalg, optimize, special

from gateway.answering.sources.presence.imagined import RATES, Imagined, members
from gateway.answering.sources.presence.unions import Estimates, people_of
from mechanisms.arrays import Bools, Floats
from rewriter.presence.events import Event
from sketches.bitmap import STORED

_BESIDE = 0.3
"""The weight of each period's own fill, which only sets its odds."""
_ROUNDS, _PATTERNS = 4, 100
_FLIPPED, _ROUGHNESS = 1e-3, 0.15
"""The second is how far the logarithm of the people usually departs from a parabola, in four numbers."""


class Counts:
    def __init__(self, events: Sequence[Event], counted: Sequence[int], imagined: Imagined) -> None:
        self._imagined, self._counted, self.asked = imagined, counted, len(counted) + 1
        self._totals = np.array([[event.get(-k, 0) for k in range(1, self.asked)] for event in events])
        layers, self._parts = imagined.layers, []
        left = list(counted)
        for number in range(imagined.periods, len(layers)):
            inside = [each for each in left if each & layers[number].periods]
            if sum(inside) == layers[number].periods:
                left = [each for each in left if each not in inside]
                apart = np.prod([1 + layers[n].noise for n in members(sum(inside))]) - 1
                self._parts.append((inside, number, apart / (apart + layers[number].noise)))
        self._parts.append((left, 0, 0.0))

    def statistic(self, emptiness: Floats) -> Floats:
        """Unbiased estimates of "exactly k periods are filled", from k = 0; then each period's fill.

        A year's union has flips of its own. It takes out some of the noise where it shows that nobody is.
        """
        empty = {each: emptiness[members(each)].prod(axis=0) for each in self._counted}
        exactly = np.ones((1, emptiness.shape[1]))
        for inside, year, trust in self._parts:
            own = exactly
            for each in inside:
                own = np.pad(own * empty[each], ((0, 1), (0, 0))) + np.pad(
                    own * (1 - empty[each]), ((1, 0), (0, 0))
                )
            if trust:
                before, none = (
                    np.pad(exactly, ((0, len(inside)), (0, 0))),
                    np.prod([empty[e] for e in inside], axis=0),
                )
                quieter = 1 - trust * emptiness[year] / (1 + self._imagined.layers[year].noise)
                own = (own - before * none) * quieter + before * (none + trust * (emptiness[year] - none))
            exactly = own
        return np.vstack([exactly, *(_BESIDE * (1 - each) for each in empty.values())])

    def estimate(self, noisy: Floats, std: float, weights: Floats) -> Estimates:
        seen, size = noisy[: self.asked], self.asked - 1
        in_each = np.maximum(people_of(noisy[self.asked :] / _BESIDE, weights), 1)
        everyone = max(people_of(STORED.buckets * weights.sum() - seen[:1], weights)[0], 1)
        decay = np.clip(1 - everyone / in_each.sum(), 0.05, 0.95) ** np.arange(size)
        people, whitening = everyone * decay / decay.sum(), np.eye(self.asked)
        for turn in range(_ROUNDS):
            shares = _shares(in_each, people)
            if turn < 2:
                covariance = self._imagined.covariance(
                    lambda emptiness: self.statistic(emptiness)[: self.asked],
                    weights,
                    *self._population(shares, people),
                )
                whitening = linalg.inv(
                    linalg.cholesky(covariance + (std**2 + 0.01) * np.eye(self.asked), lower=True)
                )
            expected, slopes = _expected(people, _unions(shares), weights)
            target = whitening @ (seen - expected + slopes @ people)
            people = optimize.nnls(whitening @ slopes, target, maxiter=100 * size)[0]
        solving = linalg.pinv(whitening @ slopes)
        spread, evenly = self._totals @ solving, np.outer(np.arange(self.asked), np.ones(size)) / size
        modelled = (
            _expected(people, _unions(evenly), weights)[0] - _expected(people, _unions(shares), weights)[0]
        )
        if any(layer.noise > _FLIPPED for layer in self._imagined.layers):
            people = _smoothed(whitening @ slopes, target, people)
        doubt = np.abs(spread @ whitening @ modelled) / 2
        return Estimates(spread @ target, spread @ spread.T, doubt, self._totals @ people)

    def _population(self, shares: Floats, people: Floats) -> tuple[Bools, Floats]:
        size, random = len(people), self._imagined.random
        numbers = np.arange(1, size + 1).repeat(_PATTERNS)
        ranks = (
            (special.logit(shares[numbers].clip(1e-9, 1 - 1e-9)) + random.logistic(size=(len(numbers), size)))
            .argsort()
            .argsort()
        )
        patterns = np.zeros((self._imagined.periods, len(numbers)), bool)
        for taken, periods in zip((ranks >= size - numbers[:, None]).T, self._counted, strict=True):
            patterns[members(periods)[0]] = taken
        return patterns, people[numbers - 1] / _PATTERNS


def _smoothed(slopes: Floats, target: Floats, rough: Floats) -> Floats:
    """Flips move people to neighbouring numbers. So a smooth fit is nearer, unless the totals deny it."""

    def misfits(logs: Floats) -> Floats:
        jumps = np.diff(logs, 3) / _ROUGHNESS
        return np.concatenate([slopes @ np.exp(logs) - target, 2 * np.arcsinh(jumps / 2)])

    start = np.log(np.convolve(rough, [0.2, 0.6, 0.2], "same") + rough.sum() / 100 + 1e-3)
    smooth = np.exp(optimize.least_squares(misfits, start, bounds=(-10, 40), max_nfev=100).x)
    worse, least = (np.square(slopes @ each - target).sum() for each in (smooth, rough))
    return np.asarray(smooth if worse - least < special.chdtri(len(rough) / 2, 0.01) else rough)


def _solved(mean: Callable[[Floats], Floats], wanted: Floats) -> Floats:
    """The logarithms of odds at which a rising function gives `wanted`."""
    low, high = np.full((2, *wanted.shape), 20.0) * np.array([-1, 1]).reshape(2, *[1] * wanted.ndim)
    for _ in range(25):
        above = mean(middle := (low + high) / 2) > wanted
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    return np.asarray(low)


def _shares(in_each: Floats, people: Floats) -> Floats:
    """For each number of periods from 0, the share of its people who have each period."""
    odds, numbers = np.log(in_each / in_each.mean()), np.arange(len(people) + 1.0)
    for _ in range(20):
        level = _solved(lambda each: special.expit(each[:, None] + odds).sum(axis=1), numbers)  # noqa: B023
        shares = special.expit(level[:, None] + odds)
        fitted = (people + 1e-9) @ shares[1:]
        odds = np.clip(odds + np.log(in_each / in_each.sum() * fitted.sum() / fitted), -6, 6)
    return np.asarray(shares)


def _unions(shares: Floats) -> Floats:
    """At [a, b, c], the chance that a periods and b others make c together."""
    size = shares.shape[1]
    a, b, c = np.ogrid[: size + 1, : size + 1, : size + 1]
    ways = special.comb(a, a + b - c) * special.comb(size - a, c - a)

    def chances(tilt: Floats) -> Floats:
        logs = np.where(ways > 0, np.log(np.maximum(ways, 1)) + tilt[..., None] * (a + b - c), -np.inf)
        return np.asarray(special.softmax(logs, axis=2))

    return chances(_solved(lambda tilt: (chances(tilt) * (a + b - c)).sum(axis=2), shares @ shares.T))


def _expected(people: Floats, unions: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The weighted positions with each number of periods, and how each moves with each number's people."""
    steps = unions[:, 1:] - np.eye(len(unions))[:, None]
    one_more, total, slopes = (
        np.einsum("abc,b->ac", steps, people),
        np.zeros(len(unions)),
        np.zeros(steps.shape[1:]),
    )
    for level in np.flatnonzero(weights):
        filled = STORED.buckets * weights[level] * linalg.expm(RATES[level] * one_more)[0]
        total, slopes = total + filled, slopes + RATES[level] * np.einsum("a,abc->bc", filled, steps)
    return total, slopes.T
