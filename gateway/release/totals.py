"""One measure's noisy totals, and how far from them the exact totals may lie.

Privacy argument. `noisy_sums` is the only step here that sees clipped totals. All that follows it reads noisy
values, released bounds and the parameters of their selection.
"""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from chunks.gathered import Gathered
from gateway.release.allocation import Draw, counts_owners
from gateway.release.preparation import PreparedRelease
from gateway.release.sensitivity import OpenBound, find_bound, norm_of, sealed_part, sensitivity_of
from gateway.release.span import Floats, Span
from gateway.release.statistics import Total
from mechanisms.noise import noisy_sums
from sketches.bitmap import STORED
from sketches.ones import count_from_ones

STANDS_OUT = 1e-7
"""The chance that an empty group's noise passes for a real total."""

TAIL = 2
"""Intervals assume that the people above a bound exceed it by at most this many bounds, on average."""


@dataclass(frozen=True)
class DrawnTotal:
    total: Total
    stands_out: np.ndarray


def draw_total(prepared: PreparedRelease, draw: Draw, gathered: Gathered, groups: int) -> DrawnTotal:
    release, measure = prepared.release, draw.measure
    bound = find_bound(prepared, draw, gathered, groups)
    sensitivity = sensitivity_of(prepared, measure, bound, groups)
    noise = draw.noise(bound.epsilon_spent)
    if measure.kind == "distinct":
        pairs = None if bound.bound is None else math.floor(bound.bound)
        parts = [(gathered.distinct(measure, pairs), Fraction(1))]
    else:
        parts = gathered.sums(measure, bound.bound, norm_of(draw))
    value = noisy_sums(parts, sensitivity, noise, groups)

    stands_out = np.abs(value) > noise.half_width(float(sensitivity), STANDS_OUT)
    half_width = np.full(groups, noise.half_width(float(sensitivity)))
    if measure.kind == "distinct" and release.sealed is not None:
        value, low, high = count_from_ones(value, float(half_width[0]), STORED)
        half_width = np.maximum(value - low, high - value)

    lost = clipping_allowance(prepared, draw, bound, value)
    may_lose_positive = measure.kind != "sum" or measure.high is None or measure.high > 0
    may_lose_negative = measure.kind == "sum" and (measure.low is None or measure.low < 0)
    clipping = Span(-lost * may_lose_negative, lost * may_lose_positive)
    starved = bound.starved or sealed_part(release, measure).starved
    total = Total(
        measure, value, half_width, clipping, starved and may_lose_negative, starved and may_lose_positive
    )
    return DrawnTotal(total, stands_out)


def clipping_allowance(prepared: PreparedRelease, draw: Draw, bound: OpenBound, value: Floats) -> Floats:
    """What clipping may have taken from each group. Larger groups are taken to hold more of the loss."""
    sealed = sealed_part(prepared.release, draw.measure)
    size = np.abs(value)
    share = np.maximum(size / (size.sum() or 1), 1 / (2 * len(value)))
    # A loss of a given L2 norm that is spread over the groups takes the root of its share from each.
    open_share = share ** (1 / norm_of(draw))
    lost: Floats = TAIL * (
        bound.clipped_people * (bound.bound or 0) * open_share
        + sealed.clipped_mass * prepared.fan_out * share
    )
    if counts_owners(draw.measure):
        return np.minimum(lost, TAIL * (bound.clipped_people + sealed.clipped_people))
    return lost
