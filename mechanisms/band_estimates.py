"""Totals and their intervals from noisy bands. All of it reads released values alone.

A high band has few people and much noise. Its total over all groups is known far better than each group's
part, so a group is taken to hold its share by size, and its own noisy value counts as far as it is more than
noise. The band above the highest that stands out is left out of the total, and an interval allows for what it
may hold. People further up who are too few to stand out are not allowed for: nothing private can show them.

Where the bound was chosen from a view of the tail, that view also says what the next band should hold. The
total then takes in the band as far as the two agree, and the interval allows for the tail beyond it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from mechanisms.arrays import Floats
from mechanisms.bands import RATIO, NoisyBands, place
from mechanisms.noise import Spread

TAIL = 2
"""Where no bands were kept, each person above a bound is taken to exceed it by this many bounds."""

UNEVENNESS = 0.5
"""How far a group's part of a band is expected to be from its share by size, relative to that share."""
_ODD_NATS = 2.0
"""A group that is this far from its share gets an interval that reaches its own noisy value."""
_UNSEEN_NATS = 2.3
_HINT_NATS = 2.7
"""A band further up is allowed for once it shows this much, if the view spoke for it."""
_FAR_NATS, _NATS_FOR_A_BAND = 4.0, 0.7
_LEANS, _AT_MOST = 0.85, 1.8
"""In deviations of the noise."""
_STILL_FALLS = 3
"""A band that adds up to so many times as much as the one below it has fewer people, as in a tail."""
_ODDS = 50
"""The odds are against a group's largest person being larger than is allowed for."""
_HARDLY_ANY, _LEAST_PERSON = 0.05, 0.5
OTHER_SIGN = 1 / 3
_SLOWEST_FALL = 0.5
_BANDS_OF_A_PRODUCT = 6
OUTLIER_NATS = 4.0
_FORESEEN = 3
"""A band with up to so many times what the view allowed for is a part of its tail."""
_LIKELY = 0.6
"""Of the most that the view of the tail allows for."""
_LUMPS = 0.3
"""What the typical person of a falling tail adds to one group of their upper band."""


@dataclass(frozen=True)
class Role:
    """A total's part in a mean or a variance of open rows.

    Each part has a fraction of the epsilon, and one may see people whom another does not. So their intervals
    also allow for people who only nearly stand out.
    """

    centred: bool = False
    """Its sign says nothing, and its tail may be heavier than its bulk suggests."""
    product: bool = False
    """Its tail falls so slowly that each of several unseen bands may hold as much as the last one seen."""
    zeros: Floats | None = None
    """What people with the value 0 would add, in bounds: a row for each usual number of rows, by group."""


@dataclass(frozen=True)
class BandEstimate:
    """By group, in units of the sensitivity."""

    value: Floats
    variance: Floats
    half_width: Floats
    """Of the error in the bands that `value` takes in. The second holds 95% of it."""
    below: Floats
    above: Floats
    """What people that it doesn't take in may add, on each side."""
    evidence: Floats
    """An empty group gets this far from zero with a chance of about exp(-evidence)."""
    unseen: float
    """What people that it doesn't take in may add to all groups together."""
    shared: float
    """How much of all groups' `value` was shared out by size, for want of knowing where it lies."""
    faint: Floats
    """What people who only nearly stand out would add to `value`, if it has a `Role`."""


def estimate_totals(
    bands: NoisyBands, *, signed: bool, beyond: Sequence[float] = (), role: Role | None = None
) -> BandEstimate:
    """`beyond` is as in `tails.Tail`, if the tail was viewed."""
    first, *upper = bands.by_group
    value, variance = first.copy(), bands.first.std**2
    deviations = bands.first.half_width / bands.first.std
    below, above, evidence = np.zeros(len(first)), np.zeros(len(first)), bands.first.nats(first)
    amounts, unseen, shared, hinted = [float(first.sum())], 0.0, 0.0, 0
    for band, own in enumerate(upper, 1):
        height, share = float(RATIO) ** band, shares_by_size(value, deviations * np.sqrt(variance))
        positive, negative = bands.positive[band], bands.negative[band]
        noise, pooled = bands.upper[band], bands.pooled[band]
        if band <= bands.top:
            sides = max(positive, 0), max(negative, 0)
            lumps = _LUMPS if _is_foreseen(height * sum(sides), band, pooled, beyond) else 1
            part, expected, error, trust = _taken_in(own, share, *sides, noise, pooled, lumps)
            value += height * part
            variance += height**2 * error
            shared += height * float(np.abs(expected) @ (1 - trust))
            amounts.append(height * (positive - negative))
            evidence = np.maximum(evidence, noise.nats(own) - math.log(bands.top + 1))
        else:
            # The unseen people mostly have the sign of the largest ones that were seen.
            sign = 0 if role and role.centred and not bands.top else -1 if signed and amounts[-1] < 0 else 1
            net, margin = positive - negative, pooled.exceeded(_UNSEEN_NATS).item()
            likely, doubt, further = _foretold(net, pooled, amounts, beyond, sign)
            if role:
                further = max(further, _tail(amounts, _STILL_FALLS) / height)
                last = abs(amounts[-1]) if bands.top else beyond[0] if beyond else 0
                further += (_BANDS_OF_A_PRODUCT if role.product else role.centred) * min(
                    last / height, margin
                )
            unseen = height * (max((sign or 1) * net + margin, 0) + further)
            part = expected = likely * share
            value += height * part
            even, error = np.maximum(share, 0.5 / len(share)), np.zeros(len(own))
            if doubt is not None:
                people = max(abs(likely), min(doubt, _LIKELY * beyond[band - 1] / height)) * even
                error = (doubt * even) ** 2 + (1 - share) * ((UNEVENNESS * part) ** 2 + _LUMPS * people)
                variance += height**2 * error
                hinted = max(hinted, band + 1)
            for side, reaches in ((1, above), (-1, below)):
                weight = 1 if sign in (0, side) else OTHER_SIGN * signed
                hidden = max((sign or side) * net + margin, 0) if doubt is None else 0
                parts = weight * (_unseen(hidden, share, noise) + further * even)
                reaches += height * np.maximum(parts - side * part * (doubt is None), 0)
        odd = np.abs(own - expected) > noise.exceeded(_ODD_NATS)
        reach = noise.half_width - deviations * np.sqrt(error)
        above = np.maximum(above, np.where(odd & (own > expected), height * (own - part + reach), 0))
        lower = odd & (own < expected) & (signed or band <= bands.top)
        below = np.maximum(below, np.where(lower, height * (part - own + reach), 0))
    for band in range(len(upper) + 1, min(hinted + 1, len(bands.positive))):
        pooled = bands.pooled[band]
        for people, reaches in ((bands.positive[band], above), (bands.negative[band], below)):
            if people > pooled.exceeded(_HINT_NATS).item():
                people += pooled.half_width.item()
                reaches += float(RATIO) ** band * _unseen(people, share, bands.upper[band])
    faint = np.zeros(len(first))
    if role and upper:
        for side, reaches in ((1, above), (-1, below))[: 1 + signed]:
            own, other = (bands.positive, bands.negative)[::side]
            seen = own - other * (bands.pooled.times == 1)  # Unless each sign was drawn by itself.
            likely, most = _far_people(bands, seen, share)
            faint += side * likely * share
            np.maximum(reaches, most, out=reaches)
            if role.zeros is not None and (sizes := np.maximum(side * role.zeros, 0)).max() > RATIO:
                np.maximum(reaches, _people_at_zero(bands, seen, share, sizes, role.product), out=reaches)
    half_width = deviations * np.sqrt(variance)
    if upper and not role:
        largest = np.maximum(_largest_person(beyond, share) - RATIO ** (bands.top + 1), 0)
        above = np.hypot(half_width + above, largest) - half_width
        below = np.hypot(half_width + below, largest * signed) - half_width
    return BandEstimate(value, variance, half_width, below, above, evidence, unseen, shared, faint)


def _largest_person(beyond: Sequence[float], share: Floats) -> Floats:
    """How large each group's may be, in bounds, if the tail has no variance. They then outweigh its mean."""
    if len(beyond) < 2 or not 0 < beyond[0] / RATIO < beyond[1] < beyond[0]:
        return np.zeros(len(share))
    index = 1 + math.log(beyond[0] / beyond[1], RATIO)  # of a power law
    return np.asarray((_ODDS * beyond[0] * (index - 1) * share) ** (1 / index))


def _far_people(bands: NoisyBands, people: Floats, share: Floats) -> tuple[float, Floats]:
    """What those `people` add who nearly stand out above the next band, and the most by group."""
    noise, near = bands.pooled[0], max(bands.plausible, bands.top + 1)
    pairs = ((people[:-1] + people[1:]) / noise.times).tolist()  # A person spans two bands.
    for band in range(len(people) - 2, bands.top, -1):
        nats = _FAR_NATS + _NATS_FOR_A_BAND * max(band - near, 0)
        if pairs[band] > max(noise.noise.exceeded(nats, 2 * noise.draws), _LEAST_PERSON / noise.times):
            found, height = np.maximum(people[band : band + 2], 0), float(RATIO) ** band
            low, high = (_unseen(each, share, bands.first) for each in found + noise.half_width)
            return height * float(found @ [1, RATIO]), height * (low + RATIO * high)
    return 0, np.zeros(len(share))


def _people_at_zero(bands: NoisyBands, people: Floats, share: Floats, sizes: Floats, product: bool) -> Floats:
    """What people with the value 0 may add. They are common, and their `sizes` say in which bands they lie.

    A mean always allows for as many as could hide there, which makes it about as sure as a count. That would
    multiply a variance, so a `product` allows for them only if those bands lean that way.
    """
    (lower, rise), weights = place(sizes.ravel(), len(people)), np.tile(share, len(sizes)) / len(sizes)
    places = np.bincount(lower, weights * (1 - rise), len(people) + 1)
    places += np.bincount(lower + 1, weights * rise, len(people) + 1)
    places = places[bands.top + 1 : -1]
    if places[1:].sum() < _HARDLY_ANY:
        return np.zeros(len(share))
    found, length = float(places @ people[bands.top + 1 :]), math.hypot(*places)
    deviation = bands.pooled[0].std.item() * length
    most = (found + _AT_MOST * deviation) / length**2
    if (product and found < _LEANS * deviation) or most * sizes.mean() < _LEAST_PERSON * sizes[0].mean():
        return np.zeros(len(share))
    return np.asarray(sizes.mean(axis=0) * _unseen(most, share, bands.first))


def _foretold(
    net: float, noise: Spread, amounts: list[float], beyond: Sequence[float], sign: int
) -> tuple[float, float | None, float]:
    """What the band above those `amounts` likely holds, given its noisy total `net` and the view of the tail.

    Then the deviation of that, or None where the view can't vouch for it; and what further bands may hold.
    """
    band, margin = len(amounts), noise.exceeded(_UNSEEN_NATS).item()
    height, further = float(RATIO) ** band, _tail(amounts)
    if len(beyond) <= band:
        return 0, None, further / height
    # Whoever exceeds a band is moved up by a little more than that: see `bands.place`.
    viewed = [each * RATIO / (RATIO - 1) for each in beyond]
    further = max(further, viewed[band]) / height
    if band > 1 and not _is_foreseen(abs(amounts[-1]), band - 1, noise, beyond):
        return 0, None, further
    most, variance = max(viewed[band - 1] - viewed[band], 0) / height, noise.std.item() ** 2
    prior, spread = sign * max(_LIKELY * most - _LUMPS / 2, 0), most * (most + _LIKELY)
    trust = spread / (spread + variance)
    # The band is a part of the tail, or else the tail ran out in the bands below, just where the view said.
    # With so many groups that the band was pooled, each one's own noise leaves more room for being wrong.
    is_sure = most > margin / (2 if noise.times == 1 else 4) or (band > 1 and abs(net) < margin)
    return prior + trust * (net - prior), math.sqrt(trust * variance) if is_sure else None, further


def _is_foreseen(amount: float, band: int, noise: Spread, beyond: Sequence[float]) -> bool:
    """Whether a band's noisy `amount` is within the tail that was viewed, and not people of another kind."""
    if band > len(beyond):
        return False
    return bool(amount < _FORESEEN * beyond[band - 1] + RATIO**band * noise.exceeded(_UNSEEN_NATS).item())


def _tail(amounts: list[float], slowest: float = 1) -> float:
    """Where the bands that were seen fall off steadily, what further ones would add at that rate."""
    rates = [higher / (lower or math.inf) for lower, higher in pairwise(amounts[-3:])]
    if not rates or not all(0 < rate < slowest for rate in rates):
        return 0
    return abs(amounts[-1]) * rates[-1] / (1 - min(rates[-1], _SLOWEST_FALL))


def shares_by_size(value: Floats, half_width: Floats) -> Floats:
    """Each group's share by size. Noise is taken off first, or many empty groups would hold most of it."""
    sizes = np.maximum(np.abs(value) - half_width, 0)
    return sizes / sizes.sum() if sizes.any() else np.full(len(sizes), 1 / len(sizes))


def _taken_in(
    own: Floats, share: Floats, positive: float, negative: float, noise: Spread, pooled: Spread, lumps: float
) -> tuple[Floats, Floats, Floats, Floats]:
    """Each group's part of a band, its share by size, the part's variance, and the trust in its value."""
    groups, variance = len(own), noise.std**2
    expected = (positive - negative) * share
    if groups == 1:
        return own, own, variance, np.ones(1)
    # Where the groups differ by more than noise and chance explain, their own values count for more.
    shown = float(np.mean((own - expected) ** 2 - variance * (1 + math.sqrt(5 / groups))))
    people = (positive + negative) * np.maximum(share, 0.5 / groups)
    spread = np.maximum((UNEVENNESS * people) ** 2 + (2 * min(positive, negative) * share) ** 2, shown)
    outlier = np.abs(own - expected) > noise.exceeded(OUTLIER_NATS + math.log(groups))
    trust = np.where(outlier, 1, spread / (spread + variance))
    # An interval also allows for people who fall in one group whole, by chance, and for the pooled noise.
    of_share = spread + np.minimum(lumps * people, variance) + (pooled.std * share) ** 2
    error = (1 - trust) ** 2 * of_share + trust**2 * variance
    return expected + trust * (own - expected), expected, error, trust


def _unseen(people: float, share: Floats, noise: Spread) -> Floats:
    """The most that each group is taken to hold of so many people, whom its own noise would hide."""
    expected = people * np.maximum(share, 0.5 / len(share))
    by_chance = np.sqrt(expected * (1 - share) * np.minimum(1, noise.std))
    return np.asarray(expected + by_chance)
