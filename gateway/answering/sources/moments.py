"""The sums behind means and variances of open rows, each drawn about a centre.

A mean of birth years needs noise for how far people are from 1980, and not from 0. So a rough draw finds each
group's centre, and the main one is of `sum - centre * count`. A person's sum and count are then clipped by
one factor, and clipping someone who is near the mean costs nothing. Products are drawn about those means.

Privacy: a centre follows from declared ranges and released values alone. Given it, what a subject adds to a
centred sum follows from their own totals, and is bounded, clipped and noised like any other sum. The rough
draw and the main one divide the funds of the sum or of its count, as released values say. No two shares are
ever spent as one, which would cost more as zCDP. All else is post-processing.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from chunks.bounding.measure_sql import largest_in_a_sum
from gateway.answering.results.drawing import Bound
from gateway.answering.results.span import Span
from gateway.answering.results.statistics import Centred, Total, combined, uncentred
from gateway.answering.shares import Funds
from gateway.answering.sources.exact import ExactSource, pooled
from gateway.answering.sources.totals import draw_total
from mechanisms.arrays import Floats
from mechanisms.band_estimates import Role, estimate_totals
from mechanisms.bands import MOST_BANDS, RATIO, USUAL_BANDS, bands_between, hidden_people
from policy.types import DOUBLE
from rewriter.plan import Measure, Moment

_LEAST_ROUGH_SHARE, _MOST_ROUGH_SHARE = 0.1, 0.3
_ROUGH_WANTS, _ROUGH_NEEDS = 600, 80
"""People, in scales of the rough draw's noise: to choose its bound, and to show well in bands without one."""
_OWN_CENTRE = 20
"""In the same scales: with fewer people in the average group, the rough draw is of all groups as one."""
_HITS_EXACTLY = 10**5
"""With more, a centre can be so exact that everyone's distance from it rounds to 0."""
_CAN_LEND, _LENT_SHARE = 400, 0.4
_GROUPS_TO_A_MISS = 20
_MUCH = 1 / 8
"""Of what everyone could add to a centred sum within its bound."""
_STEP, _FURTHEST = 2.0**-42, 2.0**82
"""A centre is as fine and as large as a row's value can be, so that no product leaves a float's range."""
_ROUNDING, _NEARLY = 2.0**-50, 0.75


@dataclass(frozen=True)
class _Centres:
    """One for a plain sum, and one for each factor of a product. Each has a value for every group."""

    values: tuple[Floats, ...]
    usual_bound: float
    """About the most that a person can be away from them, for want of enough people to choose a bound."""
    declared: bool = False


def draw_moments(
    moments: Mapping[str, Moment], sources: Mapping[str, ExactSource], earlier: Mapping[str, Total]
) -> dict[str, Total]:
    """The totals of a release's `moments`, and their counts. A top-up keeps the `earlier` centres."""
    totals: dict[str, Total] = {}
    lent: dict[str, Funds] = {}
    for name, moment in moments.items():
        exact, before = replace(sources[name], role=Role(product=bool(moment.factors))), earlier.get(name)
        if moment.count not in totals:
            counting = replace(sources[moment.count], role=Role())
            bound = bound_of(earlier.get(moment.count)) or counting.first_bound(counting.funds.for_bound)
            lent |= {} if earlier else _lent_by(counting, bound, sources)
            count = draw_total(counting, bound)
            totals[moment.count] = replace(count, value=np.rint(count.value))
        count = totals[moment.count]
        if before:
            centres = _Centres(before.centred.centres, 0) if before.centred else None
        else:
            centres = (
                _of_factors(moment, totals) if moment.factors else _find_centre(exact, count, lent.get(name))
            )
        if centres:
            total = _draw_about(centres, exact, moment, totals, bound_of(before))
        else:
            total = draw_total(exact, bound_of(before))
        totals[name] = _within_reach(total, count) if moment.factors else total
    return totals


def _draw_about(
    centres: _Centres, exact: ExactSource, moment: Moment, totals: dict[str, Total], earlier: Bound | None
) -> Total:
    about, values, count = _about(exact, moment, totals, centres.values), centres.values, totals[moment.count]
    factors = [totals[each].measure for each in moment.factors] or [exact.measure]
    bound = earlier or _choose_bound(about, count, centres, factors)
    assert bound.open and about.role
    about = replace(about, role=replace(about.role, zeros=_zeros(factors, values, count) / bound.open))
    hidden = hidden_people(about.funds.noise)
    residual = _allowing_for_small_groups(draw_total(about, bound), count, values, hidden)
    is_far = residual.per_person >= RATIO**2 * bound.open and not moment.factors
    if is_far and np.abs(residual.value).sum() > _MUCH * bound.open * _people(count):
        # People far above the bound make much of this sum, so those whom the count nearly saw are real.
        faint = np.rint(np.broadcast_to(count.faint, count.value.shape))
        clipping = count.clipping - Span.around(faint)
        totals[moment.count] = count = replace(count, value=count.value + faint, clipping=clipping, faint=0)
    if moment.factors:
        # Each row's product was rounded before the centres were taken from it, and alike for everyone.
        rounding = (_ROUNDING * np.abs(np.prod(values, axis=0)) + _STEP) * np.maximum(count.value, 1)
        residual = replace(residual, clipping=residual.clipping + Span(-rounding, rounding))
    elif not earlier:
        step = _steps(residual.value, residual.noise, count)
        residual, values = combined(residual, [(1, residual), (-step, count)]), (values[0] + step,)
    return uncentred(exact.measure, Centred(values, residual), moment, totals)


def _within_reach(product: Total, count: Total) -> Total:
    """A product overflows where its usual rows come near the size that each row is clamped to."""
    largest = largest_in_a_sum(product.measure.type)
    is_clamped = math.inf > product.per_person > largest * _NEARLY * max(count.per_person, 1)
    return replace(product, overflows=product.overflows or is_clamped)


def bound_of(earlier: Total | None) -> Bound | None:
    return earlier.drawing.bound if earlier and earlier.drawing else None


def _lent_by(count: ExactSource, bound: Bound, sources: Mapping[str, ExactSource]) -> dict[str, Funds]:
    """Funds for rough draws. A count that only divides sums near 0 can spare them, in large groups."""
    release, name = count.prepared.release, count.measure.name
    served = {each: moment for each, moment in release.moments.items() if moment.count == name}
    plain = [each for each, moment in served.items() if not moment.factors]
    is_shown = any(
        each.kind == "total" and each.measures[0] in (name, *served) for each in release.statistics
    )
    scales = bound.people / count.funds.noise.scale(1) / max(count.groups, len(plain))
    if is_shown or count.funds.draw.rho or scales < _CAN_LEND:
        return {}
    return {
        each: replace(count.funds.part(_LENT_SHARE / len(plain)), draw=sources[each].funds.draw)
        for each in plain
    }


def _find_centre(exact: ExactSource, count: Total, lent: Funds | None) -> _Centres | None:
    """It takes a part of the funds for a rough draw, if there are enough people for one."""
    if lent:
        return _rough_centre(replace(exact, funds=lent), count)
    if count.starved or count.overflows:
        return None
    low, high, funds = exact.measure.low, exact.measure.high, exact.funds
    scales = _people(count) / funds.noise.scale(1)
    needed = (np.array([_ROUGH_WANTS, _ROUGH_NEEDS]) / max(scales, 1)) ** funds.noise.norm
    if needed[0] > _LEAST_ROUGH_SHARE and low is not None and high is not None:
        middle = _on_grid(np.full(exact.groups, low / 2 + high / 2))
        if 0 < 2 * (high - low) <= abs(middle[0]):
            return _Centres((middle,), (high - low) / 2 * count.per_person, declared=True)
    if needed[1] > _MOST_ROUGH_SHARE:
        return None
    share = float(np.clip(needed[0], _LEAST_ROUGH_SHARE, _MOST_ROUGH_SHARE))
    return _rough_centre(replace(exact, funds=funds.part(share)), count)


def _rough_centre(rough: ExactSource, count: Total) -> _Centres | None:
    bound = rough.first_bound(rough.funds.for_bound)
    (sums, stored), allowance = rough.sums(bound), rough.funds.for_noise()
    if _people(count) / rough.groups < _OWN_CENTRE * allowance.noise.scale(1):
        sums, stored = pooled(sums), stored[:, [-1, -1]]
    bands, unit = rough.in_bands(sums, allowance, stored, bound), float(sums.sensitivity)
    if count.unknown or count.starved or bands.overflows or (bound.blind and not bands.seen):
        return None
    found = estimate_totals(bands, signed=rough.signed)
    return _Centres((_steps(found.value * unit, found.half_width * unit, count),), unit * RATIO**bands.top)


def _of_factors(moment: Moment, totals: dict[str, Total]) -> _Centres | None:
    """Beside a factor that has a centre, one without gets the centre 0 in `totals`."""
    plain = {name: totals[name] for name in moment.factors if not totals[name].centred}
    if plain.keys() == set(moment.factors) or any(each.starved or each.overflows for each in plain.values()):
        return None
    for name, total in plain.items():
        totals[name] = replace(total, centred=Centred((np.zeros(len(total.value)),), total))
    factors = [centred for name in moment.factors if (centred := totals[name].centred)]
    usual = math.prod(each.residual.per_person for each in factors)
    return _Centres(tuple(each.centres[0] for each in factors), usual)


def _steps(sums: Floats, noise: Floats, count: Total) -> Floats:
    """The mean of all groups, and each group's own as far as it differs by more than noise."""
    rows = np.maximum(count.value, 1)
    overall = np.full(len(rows), sums.sum() / max(count.value.sum(), 1))
    if len(sums) < len(rows):
        return _on_grid(overall)
    off = sums - overall * rows
    doubt = np.hypot(noise, overall * count.noise) * math.sqrt(1 + math.log(len(rows)) / 3)
    trust = 1 - (doubt / np.maximum(np.abs(off), np.maximum(doubt, _STEP))) ** 2
    return _on_grid(overall + off / rows * trust * (count.value > count.noise))


def _on_grid(centres: Floats) -> Floats:
    return np.asarray(np.rint(np.clip(centres, -_FURTHEST, _FURTHEST) / _STEP) * _STEP)


def _about(
    exact: ExactSource, moment: Moment, totals: Mapping[str, Total], centres: tuple[Floats, ...]
) -> ExactSource:
    """The source of the sum of x - a, or of (x - a) * (y - b). It has what is left of the funds."""
    terms = [(exact.measure, np.ones(exact.groups))]
    terms += [
        (totals[name].measure, -other) for name, other in zip(moment.factors, centres[::-1], strict=False)
    ]
    terms.append((totals[moment.count].measure, np.prod([-each for each in centres], axis=0)))
    is_square = len(set(moment.factors)) == 1
    measure = Measure(f"{exact.measure.name} centred", "sum", DOUBLE, low=0 if is_square else None)
    funds = replace(exact.funds, draw=replace(exact.funds.draw, measure=measure))
    gathered = exact.gathered.combining(measure.name, terms)
    return replace(exact, gathered=gathered, funds=funds, role=Role(not is_square, bool(moment.factors)))


def _choose_bound(about: ExactSource, count: Total, centres: _Centres, factors: list[Measure]) -> Bound:
    """Never a blind one: people on both sides of a centre cancel, so its bands could not show them."""
    # Hardly anyone is exactly at a noisy centre, so the people who were counted are those who add something.
    counts_anew = centres.declared or _people(count) > _HITS_EXACTLY * about.funds.noise.scale(1)
    bound = about.first_bound(about.funds.for_bound, None if counts_anew else _people(count))
    least = math.prod(map(_least_distance, factors, centres.values))
    chosen = centres.usual_bound if bound.blind else bound.open
    size = max(chosen or 0, least, _STEP)
    if bound.blind or size != chosen:
        bound = Bound(size)
    # A few values of 0 are common in any column, and without a centre they would have counted in full.
    to_zero = float(np.abs(np.prod(centres.values, axis=0)).max()) * count.per_person
    plausible = 0 if centres.declared else min(bands_between(size, to_zero * RATIO), MOST_BANDS - 3)
    return replace(bound, bands=max(USUAL_BANDS, plausible + 3), plausible=plausible)


def _zeros(factors: list[Measure], centres: tuple[Floats, ...], count: Total) -> Floats:
    """`Role.zeros` times the bound. A declared range that leaves 0 out puts its nearest end in its place."""
    nearest = [min(max(each.low or 0, 0), math.inf if each.high is None else each.high) for each in factors]
    apart = np.prod([end - centre for end, centre in zip(nearest, centres, strict=True)], axis=0)
    usual = max(count.value.sum() / max(_people(count), 1), 1)
    return np.outer(np.linspace(1, 2 * usual - 1, 5), apart)


def _least_distance(measure: Measure, centre: Floats) -> float:
    """If nearly all values are the same, the few others must still lie within reach of the bands."""
    width = math.inf if measure.low is None or measure.high is None else measure.high - measure.low
    return max(width / RATIO if width <= 2 * np.abs(centre).max() else 0, measure.type.kind == "integer")


def _allowing_for_small_groups(
    residual: Total, count: Total, centres: tuple[Floats, ...], hidden: float
) -> Total:
    """A whole group that is small and far from its centre may be lost in the noise of the upper bands.

    Its interval then reaches as far as one without a centre would see. Of many groups, few can be such.
    """
    rows = np.maximum(count.value, 1)
    people = rows * _people(count) / max(count.value.sum(), 1)
    reach = np.abs(np.prod(centres, axis=0)) * rows
    reach *= people * max(len(rows) / _GROUPS_TO_A_MISS, 1) < hidden
    return replace(residual, clipping=residual.clipping + Span(-reach * residual.measure.signs[0], reach))


def _people(count: Total) -> float:
    """About the fewest that there can be."""
    assert count.drawing
    return max(count.drawing.bound.people, count.value.sum() / (count.per_person or 1))
