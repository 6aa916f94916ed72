"""A classifier's quality, from noisy counts by label and score bin (Cormode and Markov, 2023).

This is post-processing. Negative cells are kept as they are, since cutting them at 0 would bias every sum.
"""

import math
from dataclasses import dataclass

import numpy as np

from federated.totals import NoisyCounts
from mechanisms.arrays import Floats

Z = 1.96
_LEAST_DEVIATIONS = 3


@dataclass(frozen=True)
class Figure:
    """A share, and the 95% interval of its noise. None where its denominator is lost in the noise."""

    value: float | None
    interval: tuple[float, float] | None


@dataclass(frozen=True)
class Threshold:
    """Scores at or above it count as positive."""

    threshold: float
    precision: Figure
    recall: Figure
    accuracy: Figure
    false_positive_rate: Figure


@dataclass(frozen=True)
class CalibrationBin:
    score: float
    examples: float
    positive_share: Figure


@dataclass(frozen=True)
class Evaluation:
    positives: float
    negatives: float
    auc: Figure
    binning_bound: float | None
    """How far the AUC of the binned scores can be from that of the scores."""
    thresholds: list[Threshold]
    roc: list[tuple[float, float]]
    """False and true positive rates, from (0, 0) to (1, 1), made monotone."""
    calibration: list[CalibrationBin]


def evaluate(positives: NoisyCounts, negatives: NoisyCounts, edges: Floats) -> Evaluation:
    bins = len(positives.value)
    value = np.concatenate((positives.value, negatives.value))
    cells = NoisyCounts(value, np.concatenate((positives.variance, negatives.variance)))
    place = np.tile(np.arange(bins), 2)
    positive = np.arange(2 * bins) < bins
    everything = np.ones(2 * bins, dtype=np.bool_)

    thresholds = []
    for edge, score in enumerate(edges.tolist()):
        above = place >= edge
        thresholds.append(
            Threshold(
                score,
                precision=_share(cells, above & positive, above),
                recall=_share(cells, above & positive, positive),
                accuracy=_share(cells, above == positive, everything),
                false_positive_rate=_share(cells, above & ~positive, ~positive),
            )
        )
    calibration = [
        CalibrationBin(
            float(edges[n] + edges[n + 1]) / 2,
            float(cells.value[place == n].sum()),
            _share(cells, (place == n) & positive, place == n),
        )
        for n in range(bins)
    ]
    totals = float(positives.value.sum()), float(negatives.value.sum())
    if not (_stands_out(cells, positive) and _stands_out(cells, ~positive)):
        return Evaluation(*totals, Figure(None, None), None, thresholds, [], calibration)
    rates = np.array([(each.false_positive_rate.value, each.recall.value) for each in reversed(thresholds)])
    roc = [(x, y) for x, y in np.maximum.accumulate(rates).tolist()]
    ties = max(float(positives.value @ negatives.value), 0) / (2 * math.prod(totals))
    return Evaluation(*totals, _auc(positives, negatives), ties, thresholds, roc, calibration)


def _auc(positives: NoisyCounts, negatives: NoisyCounts) -> Figure:
    p, n = positives.value, negatives.value
    negatives_below = (np.cumsum(n) - n / 2) / n.sum()
    positives_above = 1 - (np.cumsum(p) - p / 2) / p.sum()
    auc = float(p @ negatives_below / p.sum())
    slopes = (negatives_below - auc) / p.sum(), (positives_above - auc) / n.sum()
    return _figure(auc, float(positives.variance @ slopes[0] ** 2 + negatives.variance @ slopes[1] ** 2))


def _stands_out(cells: NoisyCounts, which: np.ndarray) -> bool:
    return bool(cells.value[which].sum() > _LEAST_DEVIATIONS * math.sqrt(cells.variance[which].sum()))


def _share(cells: NoisyCounts, part: np.ndarray, whole: np.ndarray) -> Figure:
    if not _stands_out(cells, whole):
        return Figure(None, None)
    total = cells.value[whole].sum()
    share = float(cells.value[part].sum() / total)
    return _figure(share, float(cells.variance[whole] @ ((part[whole] - share) / total) ** 2))


def _figure(value: float, variance: float) -> Figure:
    """A value pushed back into range takes its interval along, or that could shrink to a point."""
    value, width = min(max(value, 0.0), 1.0), Z * math.sqrt(variance)
    return Figure(value, (max(value - width, 0.0), min(value + width, 1.0)))
