"""Coarse histograms that are released whole, and the quantiles that they give.

Privacy: `coarse_edges` reads the rows only through two noisy histograms, whose epsilons add up. `coarsen`
sends each fine bin to one coarse bin, and `rebinning` shares each bin out. Neither raises a subject's L1
norm. The rest reads noisy bins alone.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from mechanisms import measurements
from mechanisms.allowance import Allowance
from mechanisms.arrays import Floats, Ints
from mechanisms.bins import bin_of, edges
from mechanisms.bounded import Bounded

FAR = 1e30
"""The outer edge of a bin without end."""
MOST_LISTED = 64
"""Whole numbers in a declared range this narrow get a bin each."""
REBIN_UNIT = 2**10
_OCTAVES = 2.0 ** np.arange(-12, 64)
_GUESS = np.concatenate(
    (-(4.0 ** np.arange(10)), [0], 2.0 ** (np.arange(-8, 41) / 2), 4.0 ** np.arange(11, 17))
)
"""The edges where too few rows showed to choose any."""
_STANDS_OUT = 6
"""In deviations of the noise."""
_LOOKING_BINS = 24
_AT_ONCE = 64
_TAIL_SHARES = np.array([0.002, 0.01, 0.99, 0.998])


def listed_edges(whole: bool, low: float | None, high: float | None) -> Floats | None:
    if not whole or low is None or high is None or not 0 <= high - low < MOST_LISTED:
        return None
    return np.arange(math.floor(low), math.ceil(high) + 2).astype(np.float64) - 0.5


def coarse_edges(
    cells: Bounded[measurements.Histograms],
    allowance: Allowance,
    *,
    bits: int,
    whole: bool,
    low: float | None,
    high: float | None,
    bins: int,
) -> Floats:
    """Edges for about so many bins of equal weight, over all cells together.

    A first noisy histogram finds the octaves that hold the rows, and a second one their shape within those.
    """
    usable = partial(_usable, bits=bits, whole=whole, low=low, high=high)

    def look(at: Floats, share: Allowance) -> tuple[Floats, float]:
        pooled = cells.map(lambda each: coarsen(each, bits, at).sum(axis=0))
        noise = _STANDS_OUT * share.noise.std(pooled.sensitivity)
        return measurements.add_whole_noise(pooled, share).astype(np.float64), noise

    def evenly(at: Floats, weights: Floats, count: int) -> Floats:
        shares = np.append(np.linspace(1e-9, 1 - 1e-9, count + 1), _TAIL_SHARES)
        running = np.append(0, np.cumsum(weights)) / weights.sum()
        inner = np.interp(shares, running, np.clip(at, -_OCTAVES[-1], _OCTAVES[-1]))
        # Rows too few to show lie mostly beyond the ends, and a whole number may be shared by many.
        beyond = np.outer((inner.min(), inner.max()), (1 / 16, 1 / 4, 1 / 2, 2, 4, 16)).ravel()
        beyond = beyond[(beyond < inner.min()) | (beyond > inner.max())]
        marks, repeats = np.unique(np.ceil(inner - 0.5), return_counts=True)
        shared = marks[(repeats > 1) & whole]
        return usable(np.concatenate((inner, beyond, shared, shared + 1)))

    first, second = allowance.split((1, 1))
    octaves = usable(np.concatenate((-_OCTAVES, [0], _OCTAVES)))
    weights, noise = look(octaves, first)
    if not (weights > noise).any():
        second.forfeit("too few rows to choose bins")
        return guessed_edges(bits=bits, whole=whole, low=low, high=high, bins=bins)
    weights *= weights > noise
    closer = evenly(octaves, weights, _LOOKING_BINS)
    expected = np.diff(np.interp(closer, octaves, np.append(0, np.cumsum(weights))))
    weights, noise = look(closer, second)
    # Where the rows are far from even within an octave, the second histogram knows better.
    weights = np.maximum(weights, 0) if (np.abs(weights - expected) > noise / 2).any() else expected
    return evenly(closer, weights + 1e-9 * expected, bins)


def guessed_edges(*, bits: int, whole: bool, low: float | None, high: float | None, bins: int) -> Floats:
    inner = _GUESS if low is None or high is None else np.linspace(low, high, bins + 1)
    found = _usable(inner, bits=bits, whole=whole, low=low, high=high)
    return found if len(found) > 1 else np.append(found, np.nextafter(found[0], FAR))


def _usable(inner: Floats, *, bits: int, whole: bool, low: float | None, high: float | None) -> Floats:
    ends = -FAR if low is None else low - whole / 2, FAR if high is None else high + whole / 2
    inner = edges(bin_of(inner, bits), bits)[0]  # Fine bins can't be divided.
    inner = np.ceil(inner) - 0.5 if whole else inner
    return np.unique(np.concatenate((inner[(ends[0] < inner) & (inner < ends[1])], ends)))


def common_edges(all_edges: Sequence[Floats]) -> Floats:
    """Edges for adding up histograms that each have their own: about as many as the longest has."""
    pooled = np.sort(np.concatenate(all_edges))
    step = max(len(pooled) // (2 * max(map(len, all_edges))), 1)
    return np.unique(np.append(pooled[::step], pooled[-1]))


def rebinning(source: Floats, target: Floats) -> Ints:
    """For each bin of `source`, the part of REBIN_UNIT that each bin of `target` gets, by overlap."""
    below = np.clip((target[1:-1] - source[:-1, None]) / np.diff(source)[:, None], 0, 1)
    return np.diff(np.rint(below * REBIN_UNIT), axis=1, prepend=0, append=REBIN_UNIT).astype(np.int64)


def coarsen(histograms: Sequence[tuple[Ints, Ints]], bits: int, coarse: Floats) -> Ints:
    """A row of weights for each histogram. Values beyond the edges fall in the outer bins."""
    weights = np.zeros((len(histograms), len(coarse) - 1), np.int64)
    for start in range(0, len(histograms), _AT_ONCE):
        some = histograms[start : start + _AT_ONCE]
        row = np.repeat(np.arange(start, start + len(some)), [len(bins) for bins, _ in some])
        bins, amounts = map(np.concatenate, zip(*some, strict=True))
        lower, upper = edges(bins, bits)
        column = np.searchsorted(coarse[1:-1], np.where(bins < 0, upper, lower), side="right")
        np.add.at(weights.ravel(), row * weights.shape[1] + column, amounts)
    return weights


@dataclass(frozen=True)
class NoisyHistograms:
    """For each group, noisy rows in each bin, and the variance of any one of its bins."""

    edges: Floats
    rows: Floats
    variance: Floats


def quantiles_from(
    parts: Sequence[NoisyHistograms], quantile: float, lost: Floats
) -> tuple[Floats, Floats, Floats]:
    """Each group's quantile and 95% interval. `lost` rows may be missing, from anywhere.

    A value is interpolated within its bin, but an interval holds every bin that the quantile may lie in.
    """
    points = np.unique(np.concatenate([part.edges for part in parts]))
    below, least, most, variance = np.zeros((4, len(lost), len(points)))
    for part in parts:
        bins = len(part.edges) - 1
        running = np.concatenate((np.zeros((len(lost), 1)), np.cumsum(part.rows, axis=1)), axis=1)
        place = np.interp(points, part.edges, np.arange(bins + 1))
        before, after = running[:, np.floor(place).astype(int)], running[:, np.ceil(place).astype(int)]
        below += before + (after - before) * (place % 1)
        least += before
        most += after
        variance += np.outer(part.variance, place * (1 - quantile) ** 2 + (bins - place) * quantile**2)
    wanted = quantile * below[:, -1:]
    slack = 2.12 * np.sqrt(variance) + lost[:, None] * max(quantile, 1 - quantile)
    last = len(points) - 1

    # Noise makes the running total wander. Its rising envelopes from both sides are averaged.
    falling = np.minimum.accumulate(below[:, ::-1], axis=1)[:, ::-1]
    rising = (np.maximum.accumulate(below, axis=1) + falling) / 2
    upper = np.clip((rising < wanted).sum(axis=1), 1, last)
    start, end = (np.take_along_axis(rising, at[:, None], axis=1)[:, 0] for at in (upper - 1, upper))
    share = np.clip((wanted[:, 0] - start) / np.maximum(end - start, 1e-9), 0, 1)
    left, right = points[upper - 1], points[upper]
    value = np.where(left <= -FAR, right, np.where(right >= FAR, left, left + share * (right - left)))

    low = points[np.clip(np.logical_and.accumulate(most + slack < wanted, axis=1).sum(axis=1) - 1, 0, last)]
    surely_past = np.logical_and.accumulate((least - slack > wanted)[:, ::-1], axis=1).sum(axis=1)
    high = points[np.clip(last + 1 - surely_past, 0, last)]
    return value, np.minimum(low, value), np.maximum(high, value)
