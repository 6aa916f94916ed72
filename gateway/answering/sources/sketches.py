"""Presto's sketch aggregates: what they may cost, and the flipping of each group's bitmap.

Privacy argument. A subject keeps at most a bounded number of pairs of group and value, and each pair sets at
most one bit. So they change at most `sensitivity` bits over all groups, and each bit is flipped at that part
of the epsilon which the bound left. Every group gets a sketch, empty or not.
"""

import math
from collections.abc import Sequence
from decimal import Decimal
from typing import cast

import numpy as np
import pyarrow as pa

from chunks.querying.gathered import Gathered
from gateway.answering.preparation import PreparedRelease
from gateway.answering.results.statistics import ReleasedColumn, Total
from gateway.answering.shares import Allocation, Draw, needs_epsilon, quantiles_of
from gateway.answering.sources.noisy.distinct import count_union, evidence_of
from gateway.answering.sources.sensitivity import known_bound, sensitivity_of, single_bound
from gateway.answering.sources.totals import clipped_total
from mechanisms.arrays import Ints
from mechanisms.flipping import MIN_EPSILON, flip_chance
from policy.errors import Refused, TooLarge
from policy.model import QueryDefaults
from rewriter.plan import UNBOUNDED, Flip, Plan
from sketches.bitmap import STORED, bit_positions
from sketches.folding import fold
from sketches.joint import MAX_RELATIVE_ERROR, describe_error, predicted_error
from sketches.sketch import Scheme, ValueType, flip_bitmap
from sketches.text import to_text
from sketches.xxh64 import xxh64_values

MOST_BITS = 2**27
"""Over all groups of one sketch aggregate: 1,365 sketches of the default shape."""


def epsilon_beside_sketches(plan: Plan, epsilon: Decimal, stated: bool, limits: QueryDefaults) -> Decimal:
    """What the rest of the query may spend. An epsilon that the caller `stated` covers the sketches too."""
    own = sum((m.flip.epsilon for release in plan.releases for m in release.measures if m.flip), Decimal(0))
    if not own:
        return epsilon
    rest = any(map(needs_epsilon, plan.releases))
    if stated and (own > epsilon or (rest and epsilon - own < Decimal("0.0001"))):
        raise Refused(
            f"The sketches ask for epsilon {own:f}, and the whole query was given {epsilon:f}.",
            "Give the query more, as its other aggregates and private keys need some too, or leave it out.",
        )
    left = epsilon - own if stated else epsilon
    if limits.max_epsilon and (whole := own + left * rest) > limits.max_epsilon:
        raise Refused(
            f"With its sketches the query costs epsilon {whole:f}, above the max_epsilon of one query.",
            f"Keep the total within {limits.max_epsilon:f}.",
        )
    return left


def check_sketches(prepared: Sequence[PreparedRelease], allocation: Allocation) -> None:
    """Refuses before the charge, as far as public facts can tell."""
    for each, budget in zip(prepared, allocation.releases, strict=True):
        release, groups = each.release, None if each.release.keys else 1
        if release.domain and each.domain is not None:
            groups = len(each.domain) + (not release.domain.complete)
        for draw in budget.draws:
            if flip := draw.measure.flip:
                _check_size(flip, groups or 1)
                bound = known_bound(each, draw, groups)
                bits = max(math.ceil(sensitivity_of(each, draw.measure, bound, groups)), 1) if bound else 1
                chance = flip_chance(max(draw.epsilon / bits, MIN_EPSILON))
                if (error := predicted_error(flip.shape, [chance])) > MAX_RELATIVE_ERROR:
                    raise Refused(
                        f"This sketch would be mostly noise: one person can change {bits:,} of its "
                        f"bits, so at epsilon {flip.epsilon:f} its error would be {describe_error(error)}.",
                        "Use a larger epsilon, more buckets or fewer groups, or use COUNT(DISTINCT ...).",
                    )


def _check_size(flip: Flip, groups: int) -> None:
    if groups * flip.shape.bits > MOST_BITS:
        raise TooLarge(
            f"The query asks for {groups:,} sketches, and at this size the limit is "
            f"{MOST_BITS // flip.shape.bits:,}.",
            "Use fewer groups or fewer buckets.",
        )


def draw_sketches(
    prepared: PreparedRelease, draw: Draw, gathered: Gathered, groups: int
) -> tuple[Total, dict[str, ReleasedColumn]]:
    """The counts, and by statistic the sketches as text."""
    release, measure, flip = prepared.release, draw.measure, draw.measure.flip
    assert flip
    _check_size(flip, groups)
    bound = single_bound(prepared, draw, gathered, groups)
    sensitivity = max(math.ceil(sensitivity_of(prepared, measure, bound, groups)), 1)
    epsilon = math.nextafter(draw.epsilon_after(bound.epsilon_spent) / sensitivity, 0)

    def place(values: pa.Array) -> Ints:
        return (
            np.asarray(values, np.int64) if flip.placed else bit_positions(xxh64_values(values), flip.shape)
        )

    value_type = "unknown" if flip.placed else cast(ValueType, measure.type.kind)
    if release.sealed:
        ones, source = gathered.sketch_bits(measure, bound.whole, bound.lift), STORED
        scheme = Scheme(flip.shape, "murmur3", gathered.sketch_key_id(), value_type)
    else:
        ones, source = gathered.sketch_bits(measure, bound.whole, 0, place), flip.shape
        scheme = Scheme(flip.shape, value_type=value_type)
    sketches = [
        flip_bitmap(fold(ones(group), source, flip.shape), scheme, epsilon) for group in range(groups)
    ]

    value, noise = np.array([count_union([sketch]) for sketch in sketches]).T
    total = clipped_total(
        prepared, draw, bound, value, np.minimum(noise, UNBOUNDED), evidence_of(value, noise)
    )
    no_ends = np.full(groups, np.nan)
    texts = {
        statistic.name: ReleasedColumn(
            np.array([to_text(sketch) for sketch in sketches], object), no_ends, no_ends
        )
        for statistic in quantiles_of(release, measure)
        if statistic.kind == "sketch"
    }
    return total, texts
