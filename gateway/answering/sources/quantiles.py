"""The quantiles, MIN and MAX of one histogram. They share its bound and split the rest of its epsilon."""

import math
from dataclasses import dataclass
from typing import Literal, cast

import numpy as np

from chunks.querying.gathered import Gathered
from gateway.answering.preparation import PreparedRelease
from gateway.answering.results.span import Floats
from gateway.answering.results.statistics import ReleasedColumn
from gateway.answering.shares import Draw, quantiles_of
from gateway.answering.sources.sensitivity import sealed_part, sensitivity_of, single_bound
from mechanisms.bins import ROW_WEIGHT
from mechanisms.quantiles import private_quantiles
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


def draw_quantiles(
    prepared: PreparedRelease, draw: Draw, gathered: Gathered, groups: int
) -> list[DrawnQuantile]:
    release, measure = prepared.release, draw.measure
    bound = single_bound(prepared, draw, gathered, groups)
    sensitivity = sensitivity_of(prepared, measure, bound, groups)
    histograms = gathered.histograms(measure, bound.open, bound.lift)
    statistics = quantiles_of(release, measure)
    epsilon = math.nextafter(draw.epsilon_after(bound.epsilon_spent) / len(statistics), 0)
    starved = bound.starved or bound.overflows or sealed_part(release, measure).starved

    drawn = []
    for statistic in statistics:
        found = private_quantiles(
            histograms,
            kind=cast(Literal["quantile", "min", "max"], statistic.kind),
            quantile=statistic.quantile,
            epsilon=epsilon,
            sensitivity=max(math.ceil(sensitivity * ROW_WEIGHT), 1),
            row_weight=ROW_WEIGHT,
            bits=measure.bits,
            whole=measure.whole,
            low=measure.low,
            high=measure.high,
        )
        evidence = found.weight_in_scales
        too_few = found.too_few | ~found.present | (evidence < _LEAST_EVIDENCE) | starved
        drawn.append(
            DrawnQuantile(
                statistic, measure, ReleasedColumn(found.value, found.low, found.high), evidence, too_few
            )
        )
    return drawn
