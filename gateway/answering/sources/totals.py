"""One measure's noisy totals, and how far from them the exact totals may lie.

Privacy argument. `add_noise` and `noisy_sums` are the only steps here that see clipped totals. All that
follows them reads noisy values and released bounds.
"""

from dataclasses import replace
from fractions import Fraction

import numpy as np

from chunks.querying.gathered import Gathered
from gateway.answering.preparation import PreparedRelease
from gateway.answering.results.span import Floats, Span
from gateway.answering.results.statistics import Total
from gateway.answering.shares import Draw, counts_subjects
from gateway.answering.sources.sensitivity import (
    Bound,
    find_bound,
    norm_of,
    sealed_part,
    sensitivity_of,
    single_bound,
)
from mechanisms.band_estimates import TAIL, estimate_totals
from mechanisms.bands import RATIO, add_noise
from mechanisms.noise import noisy_sums
from sketches.bitmap import STORED
from sketches.ones import count_from_ones


def draw_total(prepared: PreparedRelease, draw: Draw, gathered: Gathered, groups: int) -> Total:
    measure = draw.measure
    if measure.kind == "distinct":
        return _draw_distinct(prepared, draw, gathered, groups)
    bound = find_bound(prepared, draw, gathered, groups)
    sensitivity = sensitivity_of(prepared, measure, bound, groups)
    parts = gathered.sums(measure, bound.open, norm_of(draw), bound.bands, bound.lift)
    if not (sensitivity and parts):  # Nobody can add anything.
        return Total.clipped(measure, *np.zeros((4, groups)))
    # A sum that can't be negative may still be made of sealed terms that are.
    signed, scale = measure.signs[0] or any(unit < 0 for _, unit in parts), float(sensitivity)
    bands = add_noise(parts, sensitivity, draw.noise(bound.epsilon_spent), signed=signed)
    found = estimate_totals(bands, signed=signed)
    bound = replace(bound, starved=bound.blind and not bands.seen, overflows=bands.overflows)
    total = clipped_total(
        prepared, draw, bound, found.value * scale, found.half_width * scale, found.evidence
    )
    clipping = total.clipping + Span(-found.below * scale, found.above * scale)
    return replace(total, clipping=clipping, per_person=scale * RATIO**bands.top)


def _draw_distinct(prepared: PreparedRelease, draw: Draw, gathered: Gathered, groups: int) -> Total:
    bound = single_bound(prepared, draw, gathered, groups)
    sensitivity = sensitivity_of(prepared, draw.measure, bound, groups)
    noise = draw.noise(bound.epsilon_spent)
    counts = gathered.distinct(draw.measure, bound.whole, bound.lift)
    value = noisy_sums([(counts, Fraction(1))], sensitivity, noise, groups)
    evidence = noise.nats(value / float(sensitivity or 1))
    half_width = np.full(groups, noise.half_width(float(sensitivity)))
    if prepared.release.sealed is not None:
        value, low, high = count_from_ones(value, float(half_width[0]), STORED)
        half_width = np.maximum(value - low, high - value)
    return clipped_total(prepared, draw, bound, value, half_width, evidence)


def clipped_total(
    prepared: PreparedRelease, draw: Draw, bound: Bound, value: Floats, noise: Floats, evidence: Floats
) -> Total:
    lost = clipping_allowance(prepared, draw, bound, value)
    starved = bound.starved or sealed_part(prepared.release, draw.measure).starved
    return Total.clipped(
        draw.measure, value, noise, lost, evidence, starved=starved, overflows=bound.overflows
    )


def clipping_allowance(prepared: PreparedRelease, draw: Draw, bound: Bound, value: Floats) -> Floats:
    """What clipping may have taken from each group, where no band shows which groups lost it.

    That is what a look at the bands left unseen, and the loss in runs that were sealed without bands.
    """
    sealed = sealed_part(prepared.release, draw.measure)
    size = np.abs(value)
    share = np.maximum(size / (size.sum() or 1), 1 / (2 * len(value)))
    people = bound.unseen * share
    if bound.unseen:  # By chance a group may hold more than its share of them.
        people += np.sqrt(people * (1 - share))
    lost: Floats = people * float(sensitivity_of(prepared, draw.measure, bound, None))
    lost += TAIL * sealed.clipped_mass * prepared.fan_out * share
    if counts_subjects(draw.measure):
        return np.minimum(lost, bound.unseen + TAIL * sealed.clipped_people)
    return lost
