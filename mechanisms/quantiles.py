"""Quantiles, minima and maxima from weighted histograms, by the exponential mechanism.

The candidates are fixed: every slot of the domain, cut into `PARTS` parts. A candidate's penalty is the
distance, in weight, from the ranks it covers to a target rank, which is q times the total plus an offset.

Privacy: a person who adds weight w to a group raises each rank by 0 to w and the target by q * w, so each
penalty moves by at most max(q, 1 - q) * w either way. The cost of a draw is thus proportional to w, and all
groups share one epsilon because a person's weights add up to at most `sensitivity`. Each group's total gets
Laplace noise first; offsets, and how a group splits its rate among draws, depend only on that noisy total.
"""

import math
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

import numpy as np

from mechanisms import exponential
from mechanisms.arrays import Bools, Floats, Ints
from mechanisms.noise import Laplace, noisy_integers
from mechanisms.slots import Slots

PARTS = 8
RANK_UNIT = 2**10  # ranks are counted in this fraction of a weight, so that they stay integers

TOTAL_SHARE = 0.1  # of epsilon, for the groups' total weights
# Of a group's rate, for each end of its interval. An end takes the least that keeps it near the target.
_LEAST_END_SHARE, _MOST_END_SHARE, _NEAR = 0.15, 0.3, 0.05
# How far from the target the ends aim. The narrow margin serves smooth data; the wide one, taken where there
# is room, also outweighs a gap in the data beside the quantile.
_NARROW_MARGIN_NATS, _WIDE_MARGIN_NATS = 4.5, 9.5
_SAFETY_NATS = 5.5  # how surely a draw stays among the data, beyond outweighing the empty domain
_TIE = 0.005  # of a row: less than any whole percentile can lie past a row's edge
_ABSURD = 2.0**16  # an end this many times the value came from the empty domain, and says nothing


@dataclass(frozen=True)
class Quantiles:
    """One entry for each group. Infinite ends mean an unbounded interval."""

    value: Floats
    low: Floats
    high: Floats
    too_few: Bools  # the value is nearer the middle than was asked, or only a placeholder
    present: Bools  # the noisy weight is over half a row
    weight_in_scales: Floats  # the noisy weight over the scale of its Laplace noise


class Ranks:
    """One group's candidates, as runs of consecutive candidates that cover the same ranks."""

    def __init__(self, bins: Ints, weights: Ints, slots: Slots) -> None:
        places = slots.of_bins(np.asarray(bins, dtype=np.int64))
        held, subjects = np.unique(np.append(places, slots.prior_steps), return_inverse=True)
        mass = np.zeros(len(held), dtype=np.int64)
        np.add.at(mass, subjects[: len(places)], np.asarray(weights, dtype=np.int64) * RANK_UNIT)
        self.total = int(mass.sum())

        # A row for each of those slots: the gap before it, then its parts. One last gap follows.
        before = (np.cumsum(mass) - mass)[:, None]
        cuts = before + (mass // PARTS)[:, None] * np.arange(PARTS + 1)
        single = slots.is_single(held)[:, None]
        below = np.hstack((before, np.where(single, before, cuts[:, :-1])))
        through = np.hstack((before, np.where(single, cuts[:, -1:], cuts[:, 1:])))
        sizes = np.ones_like(below)
        gaps = (np.diff(held, prepend=slots.first - 1, append=slots.last + 1) - 1) * PARTS
        sizes[:, 0] = gaps[:-1]
        self.sizes = np.append(sizes, gaps[-1])
        real = self.sizes > 0
        self.sizes = self.sizes[real]
        self._below = np.append(below, self.total)[real]
        self._through = np.append(through, self.total)[real]
        self._starts = slots.first * PARTS + np.cumsum(self.sizes) - self.sizes
        self._prior = slots.prior(self._starts // PARTS)

    def weights(self, quantile: Fraction, offset: int, rate: float) -> Floats:
        """The weight of each single candidate in each run."""
        target = self.total * quantile.numerator // quantile.denominator + offset
        penalties = np.maximum(np.maximum(self._below - target, target - self._through), 0)
        return exponential.weigh(penalties, rate) * self._prior

    def draw(self, quantile: Fraction, offset: float, rate: float) -> int:
        """A candidate, as slot * PARTS + part."""
        run = exponential.draw(self.weights(quantile, round(offset), rate) * self.sizes)
        return int(self._starts[run]) + secrets.randbelow(int(self.sizes[run]))


def rank_rate(epsilon: float, quantile: Fraction, sensitivity: int, groups: int) -> float:
    """The rate that each group may split among three draws, for `epsilon` in all."""
    touched = min(groups, sensitivity)  # flooring the target adds up to one rank in each
    spread = 2 * (math.ceil(max(quantile, 1 - quantile) * sensitivity * RANK_UNIT) + touched)
    return exponential.rate_for(epsilon, spread, draws=3 * touched)


def private_quantiles(
    histograms: Sequence[tuple[Ints, Ints]],
    *,
    kind: Literal["quantile", "min", "max"],
    quantile: float | None,
    epsilon: float,
    sensitivity: int,
    row_weight: int,
    bits: int,
    whole: bool,
    low: float | None,
    high: float | None,
    side: int = 0,
) -> Quantiles:
    """One quantile of every group's (bins, weights), for `epsilon` in all.

    With a `side` it is discrete, and between two values takes the smaller (-1) or the larger (1).
    """
    share = {"min": 0.0, "max": 1.0}.get(kind, quantile)
    if share is None or not 0 <= share <= 1:
        raise ValueError(f"A quantile must be between 0 and 1, not {quantile}.")
    floor, ceiling = _declared_range(low, high, whole)
    slots = Slots.between(floor, ceiling, bits, whole)
    groups, sensitivity, fraction = len(histograms), max(1, sensitivity), Fraction(share)
    exact = np.array([int(np.sum(weights)) for _, weights in histograms], dtype=np.int64)
    totals = noisy_integers(exact, sensitivity, Laplace(TOTAL_SHARE * epsilon)).astype(np.float64)
    rate = rank_rate((1 - TOTAL_SHARE) * epsilon, fraction, sensitivity, groups)
    wants_interval = kind == "quantile"

    drawn = np.zeros((3, groups), dtype=np.int64)  # the value, the lower end, the upper end
    made = np.zeros((3, groups), dtype=np.bool_)
    too_few = np.ones(groups, dtype=np.bool_)
    for group, (bins, weights) in enumerate(histograms):
        total = float(totals[group]) * RANK_UNIT
        if total * rate / 2 <= slots.log_count + 1:
            continue  # the empty domain would outweigh the data
        aims, too_few[group] = _aim(total, share, row_weight * RANK_UNIT, rate, slots, wants_interval, side)
        ranks = Ranks(bins, weights, slots)
        for which, (offset, its_rate) in aims.items():
            drawn[which, group], made[which, group] = ranks.draw(fraction, offset, its_rate), True

    if not wants_interval:  # Its ends are those of the value's own slot.
        drawn[1:], made[1:] = drawn[0], made[0]
    value, lower, upper = _read_draws(drawn, made, slots, floor, ceiling)
    scale = Laplace(TOTAL_SHARE * epsilon).scale(sensitivity)
    return Quantiles(value, lower, upper, too_few, totals > row_weight / 2, totals / scale)


def _aim(
    total: float, share: float, row: int, rate: float, slots: Slots, wants_interval: bool, side: int = 0
) -> tuple[dict[int, tuple[float, float]], bool]:
    """The offset and rate of each draw that is worth making, and whether the people are too few.

    The rates add up to `rate`. A target too near an end of the data is pulled inward, because the empty
    domain beyond that end would outweigh it.
    """
    target = share * (total - row) + row / 2
    if side:
        target = min(max(share * total + side * _TIE * row, row / 2), total - row / 2)
    nats = slots.log_count + _SAFETY_NATS
    room = min(target, total - target)
    aims: dict[int, tuple[float, float]] = {}
    wanted = _WIDE_MARGIN_NATS / (_NEAR * max(room, 1))
    end_rate = min(max(wanted, _LEAST_END_SHARE * rate), _MOST_END_SHARE * rate)
    if wants_interval and room * (rate - 2 * end_rate) >= nats:
        # Half a row either way takes in both of the rows that SQL interpolates between.
        lower = _end_rank(max(target - row / 2, row / 4), total, end_rate, slots)
        upper = _end_rank(max(total - target - row / 2, row / 4), total, end_rate, slots)
        if lower is not None:
            aims[1] = (lower - share * total, end_rate)
        if upper is not None:
            aims[2] = (total - upper - share * total, end_rate)
    rate -= len(aims) * end_rate
    safe = min(nats / rate, total / 2)
    aims[0] = (min(max(target, safe), total - safe) - share * total, rate)
    return aims, (room if wants_interval else total / 2) * rate < nats


def _end_rank(room: float, total: float, rate: float, slots: Slots) -> float | None:
    """Where to aim one end of an interval, counted from its own edge of the data. None if there is no room.

    An end that strays over that edge only widens the interval, so a small chance of that is accepted.
    Straying over the other edge would make it wrong.
    """
    margin = min(room * rate - max(slots.log_count - 2, 3), _WIDE_MARGIN_NATS)
    if margin < _NARROW_MARGIN_NATS:
        return None
    return min(room - margin / rate, total - slots.log_count / rate)


def _read_draws(
    drawn: Ints, made: Bools, slots: Slots, floor: float, ceiling: float
) -> tuple[Floats, Floats, Floats]:
    """Values and intervals from candidates. Intervals take in whole slots."""
    places, parts = np.divmod(drawn, PARTS)
    least, greatest = slots.ends(places)
    value: Floats = least[0] + (greatest[0] - least[0]) * (parts[0] + 0.5) / PARTS
    placeholder = floor / 2 + ceiling / 2 if math.isfinite(floor) and math.isfinite(ceiling) else 0.0
    value = np.where(made[0], value, placeholder)
    value = np.clip(np.round(value) if slots.whole else value, floor, ceiling) + 0.0
    absurd = _ABSURD * np.maximum(np.abs(value), 1)
    lower = np.where(made[1] & (least[1] > -absurd), np.minimum(least[1], least[0]), -np.inf)
    upper = np.where(made[2] & (greatest[2] < absurd), np.maximum(greatest[2], greatest[0]), np.inf)
    return value, np.clip(lower, floor, value), np.clip(upper, value, ceiling)


def _declared_range(low: float | None, high: float | None, whole: bool) -> tuple[float, float]:
    floor = -math.inf if low is None else float(np.ceil(float(low)) if whole else low)
    ceiling = math.inf if high is None else float(np.floor(float(high)) if whole else high)
    return floor, max(floor, ceiling)
