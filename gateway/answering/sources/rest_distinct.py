"""Distinct counts over cells at rest, open rows and exact runs together, with one draw of noise.

Privacy: each group is read in exactly one way. An exact count, or a stored count of one level, moves by at
most 1 for each pair of group and value that a subject kept. Such a pair changes the same position in every
sketch. With the flips fixed, that moves the position's product over the sketches by at most its `_range`,
which is divided out. So each group moves in L1 as a plain distinct count would, and the whole vector has
the sensitivity of one, in either norm.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from chunks.querying.at_rest import RestRollupSource
from chunks.querying.coverage import Flipped, cover
from chunks.store.rest_cells import unpack_flipped
from gateway.answering.results.drawing import Bound
from gateway.answering.results.statistics import Total
from gateway.answering.sources.exact import ExactSource
from gateway.answering.sources.noisy.distinct import evidence_of_count
from mechanisms import measurements
from mechanisms.arrays import Floats, Ints
from mechanisms.noise import Spread
from policy.errors import Refused
from rewriter.plan import UNBOUNDED, SealedMeasure
from sketches.bitmap import STORED, Shape
from sketches.joint import fit_levels
from sketches.ones import count_from_ones

_STEPS = 2**20
"""A position's product is rounded to so many steps of its range, less two for the rounding."""


def rest_distinct(exact: ExactSource, bound: Bound) -> Total:
    assert exact.rest
    release, rest, groups = exact.prepared.release, exact.rest, exact.groups
    coverage = cover(rest, exact.measure)
    length = groups + len(coverage.united) * STORED.precision
    stored, ones_of = np.zeros(groups), np.full(groups, STORED.b * release.reads_exact_cells)
    is_exact, parts = np.ones(groups, np.bool_), []
    is_exact[list(coverage.united)] = False
    for each in coverage.counted:
        counts, used = np.zeros(length, object), each.stack.used
        counts[used], stored[used] = each.stack.added()[0], each.variance
        is_exact[used], ones_of[used] = False, each.ones_of
        parts.append((counts, Fraction(2) ** each.grid))

    def add_sketches(positions: Callable[[int], Ints]) -> Ints:
        levels = [_emptiness(sketches, positions(group)) for group, sketches in coverage.united.items()]
        return np.concatenate([np.zeros(groups, np.int64), *levels])

    totals = exact.distinct_beside(bound, is_exact, parts, add_sketches, Fraction(1, _STEPS))
    allowance, scale = exact.funds.for_noise(), float(totals.sensitivity or 1)
    spread, drawn_std = Spread(allowance.noise, stored / scale**2), allowance.noise.std(scale)
    value, levels = np.split(measurements.add_noise(totals, allowance, length), [groups])
    evidence, damping = spread.nats(value / scale), exact.damping(groups)
    value, noise = value * damping, spread.half_width * scale * damping
    ones_to_counts(value, noise, ones_of)
    others = release.rows_sql is not None or release.reads_exact_cells
    for (group, sketches), sums in zip(
        coverage.united.items(), levels.reshape(-1, STORED.precision), strict=True
    ):
        value[group], noise[group] = _count(sums, drawn_std, sketches, others)
        evidence[group] = evidence_of_count(value, noise)[group]

    lost = exact.lost(bound, value) + lost_to_pool(rest, exact.sealed)
    noise = np.minimum(noise, UNBOUNDED)
    return Total.clipped(exact.measure, value, noise, lost, evidence, starved=exact.too_few(bound))


def ones_to_counts(value: Floats, noise: Floats, ones_of: Ints) -> None:
    """In place, for the groups whose `value` is the ones of a bitmap."""
    for buckets in set(ones_of.tolist()) - {0}:
        own = ones_of == buckets
        value[own], low, high = count_from_ones(value[own], noise[own], Shape(buckets, STORED.precision))
        noise[own] = np.maximum(value[own] - low, high - value[own])


def lost_to_pool(rest: RestRollupSource, sealed: SealedMeasure) -> Floats:
    few = rest.plan.hidden_people * float(sealed.bound) or UNBOUNDED
    return np.asarray(np.minimum(rest.unlisted() * few + rest.partial * UNBOUNDED, UNBOUNDED))


def _range(sketches: Sequence[Flipped]) -> float:
    """From the least to the greatest product that a position can have."""
    chances = [chance for chance, _ in sketches]
    return math.prod((1 - q) / (1 - 2 * q) for q in chances) * (1 + max(q / (1 - q) for q in chances))


def _emptiness(sketches: Sequence[Flipped], exact_positions: Ints) -> Ints:
    """For each level, the sum of `sketches.joint`'s products, in steps of their range."""
    products = np.full(STORED.bits, (_STEPS - 2) / _range(sketches))
    for q, packed in sketches:
        products *= np.array([1 - q, -q])[unpack_flipped(packed).view(np.uint8)] / (1 - 2 * q)
    products[exact_positions] = 0
    return np.asarray(np.rint(products).astype(np.int64).reshape(STORED.precision, -1).sum(axis=1))


def _count(sums: Floats, std: float, sketches: Sequence[Flipped], with_exact: bool) -> tuple[float, float]:
    """The count and its half-width, from the levels' noisy sums."""
    unit = _range(sketches) * _STEPS / (_STEPS - 2) / STORED.buckets
    try:
        count, slopes, variance = fit_levels(sums * unit, STORED, [q for q, _ in sketches] + [0] * with_exact)
    except Refused:
        return 0.0, math.inf
    return count, 2 * math.sqrt(variance + float(slopes @ slopes) * (std * unit) ** 2)
