"""One measure's noisy totals, and how far from them the exact totals may lie."""

from dataclasses import replace

import numpy as np

from gateway.answering.results.span import Floats, Span
from gateway.answering.results.statistics import Total
from gateway.answering.sources.exact import Bound, ExactSource
from mechanisms import measurements
from mechanisms.band_estimates import estimate_totals
from mechanisms.bands import RATIO
from sketches.bitmap import STORED
from sketches.ones import count_from_ones


def draw_total(exact: ExactSource) -> Total:
    if exact.measure.kind == "distinct":
        return _draw_distinct(exact)
    bound = exact.first_bound(exact.funds.for_bound)
    sums, allowance = exact.sums(bound, exact.funds.draw.norm), exact.funds.for_noise()
    if not (scale := float(sums.sensitivity)):
        allowance.forfeit("nobody can add anything")
        return Total.clipped(exact.measure, *np.zeros((4, exact.groups)))
    bands = measurements.add_noise_in_bands(sums, allowance, signed=exact.signed)
    found = estimate_totals(bands, signed=exact.signed)
    bound = replace(bound, starved=bound.blind and not bands.seen, overflows=bands.overflows)
    total = clipped_total(exact, bound, found.value * scale, found.half_width * scale, found.evidence)
    clipping = total.clipping + Span(-found.below * scale, found.above * scale)
    return replace(total, clipping=clipping, per_person=scale * RATIO**bands.top)


def _draw_distinct(exact: ExactSource) -> Total:
    bound = exact.single_bound()
    counts, allowance = exact.distinct(bound), exact.funds.for_noise()
    noise = allowance.noise
    value = measurements.add_noise(counts, allowance, exact.groups)
    evidence = noise.nats(value / float(counts.sensitivity or 1))
    half_width = np.full(exact.groups, noise.half_width(counts.sensitivity))
    if exact.prepared.release.sealed is not None:
        value, low, high = count_from_ones(value, float(half_width[0]), STORED)
        half_width = np.maximum(value - low, high - value)
    return clipped_total(exact, bound, value, half_width, evidence)


def clipped_total(exact: ExactSource, bound: Bound, value: Floats, noise: Floats, evidence: Floats) -> Total:
    lost, starved = exact.lost(bound, value), bound.starved or exact.sealed.starved
    return Total.clipped(
        exact.measure, value, noise, lost, evidence, starved=starved, overflows=bound.overflows
    )
