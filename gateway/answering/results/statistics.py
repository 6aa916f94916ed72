"""Statistics and their 95% intervals, computed from noisy totals. Nothing here sees private data."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gateway.answering.results.drawing import Drawing
from gateway.answering.results.span import Floats, Span
from mechanisms.arrays import Bools
from rewriter.plan import UNBOUNDED, Measure, Moment, Statistic, StatisticKind

STANDS_OUT = 16.1
"""The evidence that an empty group's noise reaches once in ten million times."""

_TINY = 1e-100
_STEADY = 2 / 3
"""A denominator is well away from 0 if noise leaves it at least this much of its value."""


@dataclass(frozen=True)
class Total:
    """A measure's noisy total in each group."""

    measure: Measure
    value: Floats
    noise: Floats
    """The half-width that holds 95% of the noise and of any sketch error."""
    clipping: Span
    """What may have to be added to the clipped total to get the exact one."""
    evidence: Floats
    """An empty group's noise gets this far from zero with a chance of about exp(-evidence)."""
    starved: bool = False
    """Too few people showed to tell how large they are, so clipping may hide any amount."""
    overflows: bool = False
    """People showed who are too large to be measured."""
    per_person: float = math.inf
    """The most that one of the people in it adds."""
    lacks_rows: bool = False
    """A seal pooled rows that may belong to its groups, which `clipping` allows for."""
    drawing: Drawing | None = None
    centred: "Centred | None" = None
    """What was really drawn, if it is put together from that and from other totals."""
    faint: Floats | float = 0
    """As in `BandEstimate`. Only the release that drew it knows this."""

    @classmethod
    def clipped(
        cls, measure: Measure, value: Floats, noise: Floats, lost: Floats, evidence: Floats, **doubts: Any
    ) -> "Total":
        """A total from which clipping may have taken `lost`, on each side that its values can lie."""
        below, above = measure.signs
        return cls(measure, value, noise, Span(-lost * below, lost * above), evidence, **doubts)

    @property
    def unknown(self) -> bool:
        """Not even its scale is known. Counts, and sums of a declared range, have theirs from one row."""
        scaled = self.measure.kind != "sum" or None not in (self.measure.low, self.measure.high)
        return self.overflows or (self.starved and not scaled)

    @property
    def span(self) -> Span:
        return Span.around(self.value, self.noise) + self.clipping

    def widened(self, factor: float) -> "Total":
        centred = self.centred and replace(self.centred, residual=self.centred.residual.widened(factor))
        return replace(self, noise=self.noise * factor, centred=centred)


@dataclass(frozen=True)
class Centred:
    """The sum of x - a, or of (x - a) * (y - b), with these `centres` in each group."""

    centres: tuple[Floats, ...]
    residual: Total

    def fits(self, moment: Moment, totals: Mapping[str, Total]) -> bool:
        """Whether it is such a sum, and about the centres that its factors have."""
        if not moment.factors:
            return len(self.centres) == 1
        theirs = [centred.centres[0] for name in moment.factors if (centred := totals[name].centred)]
        return len(self.centres) == len(theirs) == 2 and all(map(np.array_equal, self.centres, theirs))


def combined(like: Total, terms: Sequence[tuple[Floats | float, Total]]) -> Total:
    """The sum of totals with noises of their own, each times a factor."""
    clipping = Span.around(np.zeros(len(like.value)))
    for factor, total in terms:
        clipping += total.clipping * Span.around(np.asarray(factor))
    return replace(
        like,
        value=np.sum([factor * total.value for factor, total in terms], axis=0),
        noise=np.hypot.reduce([factor * total.noise for factor, total in terms]),
        clipping=clipping,
        overflows=any(total.overflows for _, total in terms),
    )


def uncentred(measure: Measure, centred: Centred, moment: Moment, totals: Mapping[str, Total]) -> Total:
    """The plain sum. `totals` has its count, and its factors if it has any."""
    residual, count, product = centred.residual, totals[moment.count], np.prod(centred.centres, axis=0)
    terms: list[tuple[Floats | float, Total]] = [(1, residual), (product, count)]
    others = dict(zip(moment.factors, centred.centres[::-1], strict=False))
    for name, other in others.items():
        factor = totals[name].centred
        assert factor
        terms.append((other * 2 / len(others), factor.residual))
    per_person = residual.per_person + float(np.abs(product).max()) * count.per_person
    return replace(combined(residual, terms), measure=measure, per_person=per_person, centred=centred)


@dataclass(frozen=True)
class ReleasedColumn:
    """A released column. NaN stands for NULL."""

    value: Floats
    low: Floats
    high: Floats

    def null_where(self, missing: np.ndarray) -> "ReleasedColumn":
        return ReleasedColumn(
            *(np.where(missing, np.nan, part) for part in (self.value, self.low, self.high))
        )

    def finite(self) -> "ReleasedColumn":
        """An infinite end becomes the plan's stand-in for one."""
        low = np.where(np.isinf(self.low), np.minimum(-UNBOUNDED, self.value), self.low)
        high = np.where(np.isinf(self.high), np.maximum(UNBOUNDED, self.value), self.high)
        return ReleasedColumn(self.value, low, high)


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


def half_width(variance: Floats, draws: Floats) -> Floats:
    """Holds 95% of a sum of Laplace draws: 2.12 deviations for one, and the normal 1.96 for many."""
    return np.asarray(np.sqrt(variance) * (1.96 + 0.16 / np.maximum(draws, 1)))


def evidence_of(value: Floats, variance: Floats, draws: Floats) -> Floats:
    """`Total.evidence` for a sum of Laplace draws."""
    far = np.sqrt(variance) * (5.4 + 6 / np.sqrt(np.maximum(draws, 1)))
    reached = np.abs(value) / np.maximum(far, 1e-100)
    return np.asarray(STANDS_OUT * reached * np.minimum(reached, 1))


def stands_out(value: Floats, variance: Floats, draws: Floats) -> Bools:
    return evidence_of(value, variance, draws) > STANDS_OUT


def estimate(kind: StatisticKind, totals: Sequence[Total], *, centred: bool = False) -> ReleasedColumn:
    """`totals` are in the order of `Statistic.measures`. `centred` says that their residuals fit together."""
    if any(total.unknown for total in totals):
        return ReleasedColumn(*np.full((3, len(totals[0].value)), np.nan))
    if kind == "total":
        return _total(totals[0]).finite()
    if kind in ("stddev_pop", "stddev_samp"):
        variance = _ratio("var_pop" if kind == "stddev_pop" else "var_samp", totals, centred)
        return ReleasedColumn(np.sqrt(variance.value), np.sqrt(variance.low), np.sqrt(variance.high)).finite()
    if kind == "regr_r2":
        correlation = _ratio("corr", totals, centred)
        squared = Span(correlation.low, correlation.high).squared()
        return ReleasedColumn(correlation.value**2, squared.low, squared.high)
    return _ratio(kind, totals, centred).finite()


def _total(total: Total) -> ReleasedColumn:
    span = total.span
    below, above = total.measure.signs
    low = np.where(total.starved and below, -np.inf, span.low)
    high = np.where(total.starved and above, np.inf, span.high)
    if total.measure.kind == "sum":
        return ReleasedColumn(total.value, low, high)
    # The exact count is a whole number, so rounding the ends inward loses no coverage.
    count = _within(ReleasedColumn(total.value, low, high), 0, math.inf)
    value = np.rint(count.value)
    return ReleasedColumn(
        value, np.minimum(np.ceil(count.low), value), np.maximum(np.floor(count.high), value)
    )


def _average(n: Span, x: Span) -> tuple[Span, Span]:
    return x, n


def _var_pop(n: Span, x: Span, xx: Span) -> tuple[Span, Span]:
    return xx - x.squared() / n, n


def _var_samp(n: Span, x: Span, xx: Span) -> tuple[Span, Span]:
    return xx - x.squared() / n, n.plus(-1).at_least(1)


def _covar_pop(n: Span, x: Span, y: Span, xy: Span) -> tuple[Span, Span]:
    return xy - x * y / n, n


def _covar_samp(n: Span, x: Span, y: Span, xy: Span) -> tuple[Span, Span]:
    return xy - x * y / n, n.plus(-1).at_least(1)


def _correlation(n: Span, x: Span, y: Span, xy: Span, xx: Span, yy: Span) -> tuple[Span, Span]:
    spread = (xx - x.squared() / n).root() * (yy - y.squared() / n).root()
    return xy - x * y / n, spread.at_least(_TINY)


def _slope(n: Span, y: Span, x: Span, xy: Span, xx: Span) -> tuple[Span, Span]:
    return xy - x * y / n, (xx - x.squared() / n).at_least(_TINY)


def _intercept(n: Span, y: Span, x: Span, xy: Span, xx: Span) -> tuple[Span, Span]:
    return (y * xx - x * xy) / n, (xx - x.squared() / n).at_least(_TINY)


_FRACTIONS: dict[str, Callable[..., tuple[Span, Span]]] = {
    "avg": _average,
    "var_pop": _var_pop,
    "var_samp": _var_samp,
    "covar_pop": _covar_pop,
    "covar_samp": _covar_samp,
    "corr": _correlation,
    "regr_slope": _slope,
    "regr_intercept": _intercept,
}
"""Each statistic as a numerator and a positive denominator."""


def _ratio(kind: str, totals: Sequence[Total], centred: bool) -> ReleasedColumn:
    least, most = _possible_range(kind, [total.measure for total in totals])
    about = [total.centred for total in totals[1:] if centred and total.centred]
    centres = [Span.around(each.centres[0]) for each in about]

    def fraction(spans: Sequence[Span]) -> tuple[Span, Span]:
        # Wherever the statistic exists, at least one row was counted.
        return _FRACTIONS[kind](spans[0].at_least(1), *spans[1:])

    def evaluate(spans: Sequence[Span]) -> Span:
        numerator, denominator = fraction(spans)
        found = numerator / denominator
        if centres and kind == "regr_intercept":
            rise, run = _slope(spans[0].at_least(1), *spans[1:])
            found -= rise / run * centres[1]
        # No other statistic depends on where 0 is.
        return found + centres[0] if centres and kind in ("avg", "regr_intercept") else found

    count = replace(totals[0], value=np.rint(totals[0].value))
    totals = [count, *([each.residual for each in about] or totals[1:])]
    points = [Span.around(total.value) for total in totals]
    value = evaluate(points).low

    # Each total has its own noise, so the effects of moving one total at a time add in quadrature.
    # A total that serves twice, as in COVAR_POP(x, x), has one noise and moves in both places.
    noise = np.zeros_like(value)
    for moved in {total.measure.name for total in totals}:
        effects = []
        for sign in (-1, 1):
            shifted = [t.value + sign * t.noise * (t.measure.name == moved) for t in totals]
            effects.append(np.abs(evaluate([Span.around(v) for v in shifted]).low - value))
        noise = np.hypot(noise, np.maximum(*effects))
    unclipped = evaluate([point + total.clipping for point, total in zip(points, totals, strict=True)])

    denominator = fraction(points)[1].low
    least_denominator = fraction([Span.around(total.value, total.noise) for total in totals])[1].low
    defined = denominator > _TINY
    steady = (
        defined
        & (least_denominator >= _STEADY * denominator)
        & (count.value - count.noise >= _STEADY * count.value)
    )
    worst_case = evaluate([total.span for total in totals])
    unknown = ~defined | any(total.starved for total in totals)
    low = np.where(unknown, -np.inf, np.where(steady, unclipped.low - noise, worst_case.low))
    high = np.where(unknown, np.inf, np.where(steady, unclipped.high + noise, worst_case.high))
    value = np.where(defined, value, 0)
    spanning = ReleasedColumn(value, np.minimum(low, value), np.maximum(high, value))
    return _within(spanning, least, most)


def _possible_range(kind: str, measures: Sequence[Measure]) -> tuple[float, float]:
    if kind == "corr":
        return -1, 1
    if kind in ("regr_slope", "regr_intercept"):
        return -math.inf, math.inf
    low, high = _declared_range(measures[1])
    if kind == "avg":
        return low, high
    # Values within a range of width w vary by at most w ** 2 / 4, and a sample of two doubles that.
    divisor = 2 if kind.endswith("_samp") else 4
    if kind.startswith("var_"):
        return 0, (high - low) * (high - low) / divisor
    other_low, other_high = _declared_range(measures[2])
    widths = (high - low, other_high - other_low)
    most = math.prod(widths) / divisor if all(widths) else 0
    return -most, most


def _declared_range(measure: Measure) -> tuple[float, float]:
    return (
        -math.inf if measure.low is None else measure.low,
        math.inf if measure.high is None else measure.high,
    )


def _within(raw: ReleasedColumn, least: float, most: float) -> ReleasedColumn:
    """A value pushed back into its range takes its interval along, or that could shrink to a point."""
    value = np.clip(raw.value, least, most)
    low = np.minimum(raw.low, value - (raw.value - raw.low))
    high = np.maximum(raw.high, value + (raw.high - raw.value))
    return ReleasedColumn(value, np.clip(low, least, most), np.clip(high, least, most))
