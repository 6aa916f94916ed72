"""One measure's noisy totals, and how far from them the exact totals may lie."""

from dataclasses import replace

import numpy as np

from chunks.querying.at_rest import RestRollupSource
from gateway.answering.results.drawing import Bound, Drawing
from gateway.answering.results.span import Floats, Span
from gateway.answering.results.statistics import STANDS_OUT, Total
from gateway.answering.sources.complements import complements_for, draw_complements
from gateway.answering.sources.exact import ExactSource, sensitivity_of
from gateway.answering.sources.rest_distinct import rest_distinct
from mechanisms import measurements
from mechanisms.band_estimates import estimate_totals
from mechanisms.bands import RATIO
from rewriter.plan import SealedMeasure
from sketches.bitmap import STORED
from sketches.ones import count_from_ones


def draw_total(exact: ExactSource, bound: Bound | None = None) -> Total:
    """A top-up gives the first draw's `bound`. That was released, and the sensitivity follows from it."""
    distinct, gaussian = exact.measure.kind == "distinct", bool(exact.funds.draw.rho)
    bound = bound or (exact.single_bound() if distinct else exact.first_bound(exact.funds.for_bound))
    precision = exact.funds.for_noise().noise.std(1) ** -2
    if plan := complements_for(exact.prepared.release, exact.funds.draw, bound, exact.groups):
        drawing = Drawing(bound, precision, plan.like_a_bound_of, gaussian)
        return replace(draw_complements(exact, plan), drawing=drawing)
    total = (_draw_sum if not distinct else rest_distinct if exact.rest else _draw_distinct)(exact, bound)
    sensitivity = sensitivity_of(exact.prepared, exact.measure, bound, exact.groups, 2 if gaussian else 1)
    return replace(total, drawing=Drawing(bound, precision, float(sensitivity), gaussian))


def _draw_sum(exact: ExactSource, bound: Bound) -> Total:
    (sums, stored), allowance = exact.sums(bound, exact.funds.draw.norm), exact.funds.for_noise()
    if not (scale := float(sums.sensitivity)):
        allowance.forfeit("nobody can add anything")
        return Total.clipped(exact.measure, *np.zeros((4, exact.groups)))
    bands = exact.in_bands(sums, allowance, stored, bound)
    found = estimate_totals(bands, signed=exact.signed, beyond=bound.beyond, role=exact.role)
    bound = replace(bound, starved=bound.blind and not bands.seen, overflows=bands.overflows)
    unit = scale * exact.damping(len(found.value))
    total = clipped_total(exact, bound, found.value * unit, found.half_width * unit, found.evidence)
    clipping = total.clipping + Span(-found.below * unit, found.above * unit)
    per_person = exact.per_person(bound) * RATIO**bands.top
    total = replace(total, clipping=clipping, per_person=per_person, faint=found.faint * unit)
    return without_pool(total, exact.rest, exact.sealed) if exact.rest else total


def without_pool(total: Total, rest: RestRollupSource, sealed: SealedMeasure) -> Total:
    """The pool widens the groups that may lack rows of it, and joins the hidden group if there is one."""
    if rest.width == rest.groups:
        return total
    lost = rest.withheld(total.value, total.noise, float(sealed.bound))
    value, noise, evidence = total.value[:-1].copy(), total.noise[:-1].copy(), total.evidence[:-1].copy()
    low, high = (
        total.clipping.low[:-1] - lost * total.measure.signs[0],
        total.clipping.high[:-1] + lost * total.measure.signs[1],
    )
    if rest.hides_a_group:
        value[-1], noise[-1] = value[-1] + total.value[-1], np.hypot(noise[-1], total.noise[-1])
        low[-1], high[-1] = total.clipping.low[-2:].sum(), total.clipping.high[-2:].sum()
        evidence[-1] = total.evidence[-2:].max()
    lacks_rows = bool(lost.any() and total.evidence[-1] > STANDS_OUT)
    return replace(
        total, value=value, noise=noise, clipping=Span(low, high), evidence=evidence, lacks_rows=lacks_rows
    )


def _draw_distinct(exact: ExactSource, bound: Bound) -> Total:
    counts, allowance = exact.distinct(bound), exact.funds.for_noise()
    noise = allowance.noise
    value = measurements.add_noise(counts, allowance, exact.groups)
    evidence = noise.nats(value / float(counts.sensitivity or 1))
    damping = exact.damping(exact.groups).astype(np.float64)
    value *= damping
    half_width: Floats = damping * noise.half_width(counts.sensitivity)
    if exact.prepared.release.reads_exact_cells:
        value, low, high = count_from_ones(value, half_width, STORED)
        half_width = np.maximum(value - low, high - value)
    return clipped_total(exact, bound, value, half_width, evidence)


def clipped_total(exact: ExactSource, bound: Bound, value: Floats, noise: Floats, evidence: Floats) -> Total:
    lost, starved = exact.lost(bound, value), bound.starved or exact.sealed.starved
    return Total.clipped(
        exact.measure, value, noise, lost, evidence, starved=starved, overflows=bound.overflows
    )
