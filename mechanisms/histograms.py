"""Coarse histograms that are released whole, and the quantiles that they give.

Privacy: `coarse_edges` reads the rows only through private quantiles, whose epsilons add up. `coarsen` sends
each fine bin to one coarse bin, which never raises a subject's L1 norm. The rest reads noisy bins alone.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mechanisms import measurements
from mechanisms.allowance import Allowance
from mechanisms.arrays import Floats, Ints
from mechanisms.bins import ROW_WEIGHT, edges
from mechanisms.bounded import Bounded

FAR = 1e30
"""The outer edge of a bin without end."""
MOST_LISTED = 64
"""Whole numbers in a declared range this narrow get a bin each."""
_LANDMARKS = (0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98)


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
    cuts: int,
) -> Floats:
    """Edges at a few private quantiles of all cells together, with `cuts` equal bins between neighbours."""
    marks, pooled = [], cells.map(_pooled)
    for quantile, share in zip(_LANDMARKS, allowance.split([1] * len(_LANDMARKS)), strict=True):
        found = measurements.quantile(
            pooled, share, kind="quantile", quantile=quantile, row_weight=ROW_WEIGHT, bits=bits, whole=whole,
            low=low, high=high,
        )  # fmt: skip
        marks.append(float(found.value[0]))
    ends = [-FAR if low is None else low, FAR if high is None else high]
    marks = sorted(
        np.clip(np.nan_to_num(marks), ends[0], ends[1]).tolist() + [end for end in ends if abs(end) < FAR]
    )
    inner = np.interp(np.arange((len(marks) - 1) * cuts + 1) / cuts, np.arange(len(marks)), marks)
    if whole:  # A landmark may be a value that many rows share, so it gets a bin of its own.
        inner = np.concatenate((np.rint(inner) - 0.5, np.rint(marks) + 0.5))
    found_edges = np.unique(np.concatenate((inner, [end for end in ends if abs(end) >= FAR])))
    return found_edges if len(found_edges) > 1 else np.append(found_edges, np.nextafter(found_edges[0], FAR))


def _pooled(histograms: measurements.Histograms) -> measurements.Histograms:
    bins, weights = np.hstack([np.zeros((2, 0), np.int64), *histograms])
    seen, index = np.unique(bins, return_inverse=True)
    totals = np.zeros(len(seen), np.int64)
    np.add.at(totals, index, weights)
    return [(seen, totals)]


def coarsen(histograms: Sequence[tuple[Ints, Ints]], bits: int, coarse: Floats) -> Ints:
    """A row of weights for each histogram. Values beyond the edges fall in the outer bins."""
    weights = np.zeros((len(histograms), len(coarse) - 1), np.int64)
    for row, (bins, amounts) in zip(weights, histograms, strict=True):
        lower, upper = edges(bins, bits)
        np.add.at(row, np.searchsorted(coarse[1:-1], np.where(bins < 0, upper, lower), side="right"), amounts)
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
