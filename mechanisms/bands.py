"""Bands, which keep what clipping would lose: how large the people above the bound really were.

A person who is `size` times the bound is scaled down to it. Their clipped amounts are then divided between
the two bands around that size, and band j counts `RATIO ** j` times in an answer. The division is such that
all bands together give the unclipped total. So the bands are a histogram of people's totals, in every group.
After the noise, an answer takes in the bands that stand out from it: see `band_estimates`.

Privacy: dividing a whole number into two of its sign raises neither the L1 nor the L2 norm. So all bands of
all groups together have the sensitivity of the clipped totals, and one draw of noise at the full epsilon
serves them all.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from mechanisms.arrays import BigInts, Floats, Ints
from mechanisms.noise import Noise, Spread, noisy_sums

RATIO = 4
USUAL_BANDS = 10
"""How many a query reads above a bound that was chosen from enough people."""
MOST_BANDS = 24

_FEW_GROUPS, _MANY_GROUPS = 16, 1000
_SURE_NATS = 17.0
_NATS_BY_DISTANCE = (3.5, 9.0)
"""Noise passes for people with a chance of exp(-nats). Tails are common and far clusters are rare, so a band
needs less evidence one or two steps above a band that surely holds people."""
_PLAUSIBLE_NATS = 6.5
"""The same for a band that is known to lie within the size of ordinary values."""
_CRUMB = 0.05
"""Of a person. At a large epsilon, a band with less than this must be sure to count."""

Parts = Sequence[tuple[BigInts, Fraction]]
"""Integer totals with a row for each band and a column for each group, each with its unit."""


def place(sizes: Floats, bands: int) -> tuple[Ints, Floats]:
    """For each size of 1 or more, the lower of its two bands, and the share that goes to the one above."""
    sizes = np.clip(sizes, 1, float(RATIO) ** (bands - 1))
    lower = (np.frexp(sizes)[1].astype(np.int64) - 1) // 2
    return lower, (np.ldexp(sizes, (-2 * lower).astype(np.int32)) - 1) / (RATIO - 1)


def bands_between(low: float, high: float) -> int:
    """How many bands a bound of `low` can be raised by without passing `high`."""
    return max(math.floor(math.log(high / low, RATIO)), 0) if 0 < low < high else 0


def hidden_people(noise: Noise) -> float:
    """About how many people a far band can hold without standing out."""
    return noise.exceeded(_SURE_NATS, 2)


@dataclass(frozen=True)
class NoisyBands:
    """Released values, in units of the sensitivity: a person above the bound adds about 1."""

    by_group: Floats
    """A row for each band up to the one above `top`, if there is one."""
    positive: Floats
    negative: Floats
    """By band, what the groups add up to on each side of zero."""
    top: int
    """The highest band that stands out from the noise, or 0."""
    seen: bool
    """Some band surely holds people, or the noise is so low that even one would show."""
    first: Spread
    upper: Spread
    pooled: Spread
    """The noise in the first band by group; and by band, in each group and in `positive` or `negative`."""
    last: int = MOST_BANDS
    """A band below the highest that also holds everyone who is larger, if there is one."""
    plausible: int = 0
    """Up to this band, people would be no surprise. About a centre, that is as far as 0 is from it."""

    @property
    def overflows(self) -> bool:
        """People reach the last band, so there is no telling how large they are."""
        return self.top >= max(min(self.last, len(self.positive) - 1), 1)


def add_noise(
    parts: Parts,
    sensitivity: Fraction,
    noise: Noise,
    *,
    signed: bool,
    stored: Floats | None = None,
    plausible: int = 0,
) -> NoisyBands:
    """Spends `noise` once. `signed` says that totals may be negative.

    `stored` is public: the variance of the noise at rest by band and group, and last for all groups as one.
    """
    bands, groups = parts[0][0].shape
    stored = np.zeros((bands, groups + 1)) if stored is None else stored / float(sensitivity) ** 2
    each, together = Spread(noise, stored[:, :-1]), Spread(noise, stored[:, -1:], draws=groups)
    # In L2, pooling before the noise gains nothing but time, and the two signs apart where those are exact.
    gains = noise.norm == 1 or groups > _MANY_GROUPS or (signed and not stored[1:].any())
    if groups > _FEW_GROUPS and bands > 1 and gains:
        return _add_noise_in_halves(parts, sensitivity, each, together, signed, plausible)
    flat = [(totals.ravel(), unit) for totals, unit in parts]
    noisy = noisy_sums(flat, sensitivity, noise, bands * groups).reshape(bands, groups) / float(sensitivity)
    return read_bands(noisy, each, together, signed=signed, plausible=plausible)


def read_bands(
    noisy: Floats, each: Spread, together: Spread, *, signed: bool, plausible: int = 0
) -> NoisyBands:
    """Finds the bands that stand out of released values, which have a row for each band."""
    pooled = noisy.sum(axis=1)
    # A group may stand out by itself while the sum of all groups' noise drowns it.
    views = [(pooled[:, None], together), (noisy, each)]
    found = [_highest(np.abs(view) if signed else view, spread, plausible) for view, spread in views]
    top, seen = max(top for top, _ in found), any(seen for _, seen in found)
    negative = np.maximum(-pooled, 0) * signed
    return NoisyBands(
        noisy[: top + 2], pooled + negative, negative, top, seen, each[0], each, together, plausible=plausible
    )


def _add_noise_in_halves(
    parts: Parts, sensitivity: Fraction, each: Spread, together: Spread, signed: bool, plausible: int
) -> NoisyBands:
    """The noise of many groups would drown a band. So half of each upper band is pooled over the groups.

    Privacy: this is one draw on one vector, which holds the first band, half of each upper band by group, and
    half of each upper band's positive and negative totals. Pooling keeps an L1 norm, and multiplies an L2
    norm by at most the root of the number of groups, which is divided out. The entries by group of bands that
    the pooled ones show to be empty would go unread, so they aren't drawn.
    """
    (bands, groups), noise = parts[0][0].shape, each.noise
    entries, spread = bands * (groups + 2), 2 if noise.norm == 1 else 2 * (math.isqrt(groups) + 1)

    def drawn(vectors: Parts, over: int) -> Floats:
        scaled = [(vector.ravel(), unit / over) for vector, unit in vectors]
        noisy = noisy_sums(scaled, sensitivity, noise, len(scaled[0][0]), among=entries)
        return noisy * (over / float(sensitivity))

    def pooled(sign: int) -> Floats:
        sides = [(totals[1:] * (sign if unit > 0 else -sign), abs(unit)) for totals, unit in parts]
        if each.stored[1:].any():  # The groups' noise at rest must cancel before one side is cut off.
            whole = Fraction(1, math.lcm(*(unit.denominator for _, unit in sides)))
            net = sum(side.astype(object).sum(axis=1) * int(unit / whole) for side, unit in sides)
            sides = [(np.reshape(net, (-1, 1)), whole)]
        return np.append(0, drawn([(np.maximum(side, 0).sum(axis=1), unit) for side, unit in sides], spread))

    first = drawn([(totals[0], unit) for totals, unit in parts], 1)
    positive, negative = pooled(1), pooled(-1) if signed else np.zeros(bands)
    of_pooled = replace(together, times=spread, draws=1)
    top, seen = _highest(np.column_stack((positive, negative)[: 1 + signed]), of_pooled, plausible)
    for view, its in ((first, each), (first.sum(keepdims=True), together)):
        seen |= _highest(np.abs(view)[None], replace(its, stored=its.stored[:1]))[1]
    upper = drawn([(totals[1 : top + 2], unit) for totals, unit in parts], 2).reshape(-1, groups)
    spreads = each[0], replace(each, times=2), of_pooled
    return NoisyBands(np.vstack((first, upper)), positive, negative, top, seen, *spreads, plausible=plausible)


def _highest(people: Floats, spread: Spread, plausible: int = 0) -> tuple[int, bool]:
    """`NoisyBands.top` and `seen`, from a row of noisy values for each band."""
    searched = math.log(people.shape[1])
    pairs, stored = people.copy(), spread.stored.copy()
    pairs[:-1] += people[1:]  # A person spans two bands.
    stored[:-1] = np.maximum(stored[:-1], stored[1:])
    surely = replace(spread, stored=stored).exceeded(_SURE_NATS + searched, 2)
    sure = np.flatnonzero((pairs > surely).any(axis=1))
    top = start = int(sure.max(initial=0))
    if plausible:
        enough = replace(spread, stored=stored).exceeded(_PLAUSIBLE_NATS + searched, 2)
        likely = (pairs > np.maximum(enough, _CRUMB * spread.times))[: plausible + 1].any(axis=1)
        top = start = max(top, int(np.flatnonzero(likely).max(initial=0)))
    for band, needed in enumerate(_NATS_BY_DISTANCE[: len(people) - start - 1], start + 1):
        if (people[band] > np.maximum(spread[band].exceeded(needed + searched), _CRUMB * spread.times)).any():
            top = band
    return top, len(sure) > 0 or bool(surely.max() < spread.times)
