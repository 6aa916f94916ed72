"""The quantiles, MIN and MAX of one histogram. They share its bound and split the rest of its epsilon."""

import math
from dataclasses import dataclass

import numpy as np

from gateway.answering.results.span import Floats
from gateway.answering.results.statistics import ReleasedColumn
from gateway.answering.shares import quantiles_of
from gateway.answering.sources.exact import ExactSource
from mechanisms import measurements
from mechanisms.bins import ROW_WEIGHT
from rewriter.plan import Measure, Statistic

_LEAST_EVIDENCE = 5


@dataclass(frozen=True)
class DrawnQuantile:
    statistic: Statistic
    measure: Measure
    found: ReleasedColumn
    evidence: Floats
    """As for a `Total`."""
    too_few: np.ndarray

    def estimate(self, widening: float) -> ReleasedColumn:
        """NULL where too few people stand behind it. Past MIN and MAX, the exact extreme may be anywhere."""
        value, kind = self.found.value, self.statistic.kind
        low = value - (math.inf if kind == "min" else (value - self.found.low) * widening)
        high = value + (math.inf if kind == "max" else (self.found.high - value) * widening)
        low, high = (np.clip(end, self.measure.low, self.measure.high) for end in (low, high))
        return (
            ReleasedColumn(value, np.minimum(low, value), np.maximum(high, value))
            .finite()
            .null_where(self.too_few)
        )


def draw_quantiles(exact: ExactSource) -> list[DrawnQuantile]:
    measure, bound = exact.measure, exact.single_bound()
    histograms, statistics = exact.histograms(bound), quantiles_of(exact.prepared.release, measure)
    drawn = []
    for statistic, allowance in zip(statistics, exact.funds.for_quantiles(len(statistics)), strict=True):
        found = measurements.quantile(
            histograms,
            allowance,
            kind=statistic.kind,
            quantile=statistic.quantile,
            row_weight=ROW_WEIGHT,
            bits=measure.bits,
            whole=measure.whole,
            low=measure.low,
            high=measure.high,
        )
        evidence = found.weight_in_scales
        too_few = found.too_few | ~found.present | (evidence < _LEAST_EVIDENCE) | exact.too_few(bound)
        drawn.append(
            DrawnQuantile(
                statistic, measure, ReleasedColumn(found.value, found.low, found.high), evidence, too_few
            )
        )
    return drawn
