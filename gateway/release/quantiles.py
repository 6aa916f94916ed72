"""The quantiles, MIN and MAX of one histogram. They share its bound and split the rest of its epsilon."""

import math
from dataclasses import dataclass
from typing import Literal, cast

import numpy as np

from chunks.gathered import Gathered
from gateway.release.allocation import Draw, quantiles_of
from gateway.release.preparation import PreparedRelease
from gateway.release.sensitivity import find_bound, sealed_part, sensitivity_of
from gateway.release.statistics import Estimate
from gateway.release.totals import STANDS_OUT
from mechanisms.bins import ROW_WEIGHT
from mechanisms.quantiles import private_quantiles
from rewriter.plan import Statistic


@dataclass(frozen=True)
class DrawnQuantile:
    statistic: Statistic
    estimate: Estimate
    stands_out: np.ndarray
    too_few: np.ndarray


def draw_quantiles(
    prepared: PreparedRelease, draw: Draw, gathered: Gathered, groups: int
) -> list[DrawnQuantile]:
    release, measure = prepared.release, draw.measure
    bound = find_bound(prepared, draw, gathered, groups)
    sensitivity = sensitivity_of(prepared, measure, bound, groups)
    histograms = gathered.histograms(measure, bound.bound)
    statistics = quantiles_of(release, measure)
    epsilon = math.nextafter(draw.epsilon_after(bound.epsilon_spent) / len(statistics), 0)
    starved = bound.starved or sealed_part(release, measure).starved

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
        low, high = found.low, found.high
        if statistic.kind != "quantile":
            low = high = np.full(groups, np.nan)
        elif starved:  # Clipping may have changed the weight of every row.
            low = np.full(groups, -np.inf if measure.low is None else measure.low)
            high = np.full(groups, np.inf if measure.high is None else measure.high)
        estimate = Estimate(found.value, np.minimum(low, found.value), np.maximum(high, found.value)).finite()
        if statistic.null_without is not None:
            estimate = estimate.null_where(~found.present)
        stands_out = found.weight_in_scales > -math.log(STANDS_OUT)
        drawn.append(DrawnQuantile(statistic, estimate, stands_out, found.too_few | starved))
    return drawn
