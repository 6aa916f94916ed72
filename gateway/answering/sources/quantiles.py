"""The quantiles, MIN and MAX of one histogram. They share its bound and split the rest of its epsilon."""

from gateway.answering.results.statistics import DrawnQuantile, ReleasedColumn
from gateway.answering.shares import quantiles_of
from gateway.answering.sources.exact import ExactSource
from mechanisms import measurements
from mechanisms.bins import ROW_WEIGHT

_LEAST_EVIDENCE = 5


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
            side=statistic.side,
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
