"""Totals and their intervals from noisy bands. All of it reads released values alone.

A high band has few people and much noise. Its total over all groups is known far better than each group's
part, so a group is taken to hold its share by size, and its own noisy value counts as far as it is more than
noise. The band above the highest that stands out is left out of the total, and an interval allows for what it
may hold. People further up who are too few to stand out are not allowed for: nothing private can show them.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from mechanisms.arrays import Floats
from mechanisms.bands import RATIO, NoisyBands

TAIL = 2
"""Where no bands were kept, each person above a bound is taken to exceed it by this many bounds."""

_UNEVENNESS = 0.5
"""How far a group's part of a band is expected to be from its share by size, relative to that share."""
_ODD_NATS = 2.0
"""A group that is this far from its share gets an interval that reaches its own noisy value."""
_UNSEEN_NATS = 2.3
_OTHER_SIGN = 1 / 3
_SLOWEST_FALL = 0.5
_OUTLIER_NATS = 4.0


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


def estimate_totals(bands: NoisyBands, *, signed: bool) -> BandEstimate:
    noise, (first, *upper) = bands.noise, bands.by_group
    value, variance = first.copy(), np.full(len(first), noise.std(1) ** 2)
    deviations = noise.half_width(1) / noise.std(1)
    below, above, evidence = np.zeros(len(first)), np.zeros(len(first)), noise.nats(first)
    amounts, unseen, shared = [float(first.sum())], 0.0, 0.0
    for band, own in enumerate(upper, 1):
        height, share = float(RATIO) ** band, _shares(value, deviations * np.sqrt(variance))
        positive, negative = bands.positive[band], bands.negative[band]
        if band <= bands.top:
            part, expected, error, trust = _taken_in(own, share, max(positive, 0), max(negative, 0), bands)
            value += height * part
            variance += height**2 * error
            shared += height * float(np.abs(expected) @ (1 - trust))
            amounts.append(height * (positive - negative))
            evidence = np.maximum(evidence, noise.nats(own / bands.widening) - math.log(bands.top + 1))
        else:
            part = expected = error = np.zeros(len(own))
            # The unseen people mostly have the sign of the largest ones that were seen.
            sign = -1 if signed and amounts[-1] < 0 else 1
            margin = bands.pooled_widening * noise.exceeded(_UNSEEN_NATS, bands.pooled_draws)
            people = max(sign * (positive - negative) + margin, 0) + _tail(amounts) / height
            unseen, parts = height * people, height * _unseen(people, share, bands)
            above = above + parts * (1 if sign > 0 else _OTHER_SIGN)
            below = below + parts * (1 if sign < 0 else _OTHER_SIGN * signed)
        odd = np.abs(own - expected) > bands.widening * noise.exceeded(_ODD_NATS)
        reach = bands.widening * noise.half_width(1) - deviations * np.sqrt(error)
        above = np.maximum(above, np.where(odd & (own > expected), height * (own - part + reach), 0))
        lower = odd & (own < expected) & (signed or band <= bands.top)
        below = np.maximum(below, np.where(lower, height * (part - own + reach), 0))
    half_width = deviations * np.sqrt(variance)
    return BandEstimate(value, variance, half_width, below, above, evidence, unseen, shared)


def _tail(amounts: list[float]) -> float:
    """Where the bands that were seen fall off steadily, what further ones would add at that rate."""
    rates = [higher / (lower or math.inf) for lower, higher in pairwise(amounts[-3:])]
    if not rates or not all(0 < rate < 1 for rate in rates):
        return 0
    return abs(amounts[-1]) * rates[-1] / (1 - min(rates[-1], _SLOWEST_FALL))


def _shares(value: Floats, half_width: Floats) -> Floats:
    """Each group's share by size. Noise is taken off first, or many empty groups would hold most of it."""
    sizes = np.maximum(np.abs(value) - half_width, 0)
    return sizes / sizes.sum() if sizes.any() else np.full(len(sizes), 1 / len(sizes))


def _taken_in(
    own: Floats, share: Floats, positive: float, negative: float, bands: NoisyBands
) -> tuple[Floats, Floats, Floats, Floats]:
    """Each group's part of a band, its share by size, the part's variance, and the trust in its value."""
    groups, variance = len(own), (bands.widening * bands.noise.std(1)) ** 2
    expected = (positive - negative) * share
    if groups == 1:
        return own, own, np.full(1, variance), np.ones(1)
    # Where the groups differ by more than noise and chance explain, their own values count for more.
    shown = float(np.mean((own - expected) ** 2)) - variance * (1 + math.sqrt(5 / groups))
    people = (positive + negative) * np.maximum(share, 0.5 / groups)
    spread = np.maximum((_UNEVENNESS * people) ** 2 + (2 * min(positive, negative) * share) ** 2, shown)
    outlier = np.abs(own - expected) > bands.widening * bands.noise.exceeded(_OUTLIER_NATS + math.log(groups))
    trust = np.where(outlier, 1, spread / (spread + variance))
    # An interval also allows for people who fall in one group whole, by chance, and for the pooled noise.
    pooled = bands.pooled_draws * (bands.pooled_widening * bands.noise.std(1) * share) ** 2
    error = (1 - trust) ** 2 * (spread + np.minimum(people, variance) + pooled) + trust**2 * variance
    return expected + trust * (own - expected), expected, error, trust


def _unseen(people: float, share: Floats, bands: NoisyBands) -> Floats:
    """The most that each group is taken to hold of so many people, whom its own noise would hide."""
    expected = people * np.maximum(share, 0.5 / len(share))
    by_chance = np.sqrt(expected * (1 - share) * min(1, bands.widening * bands.noise.std(1)))
    return np.asarray(expected + by_chance)
