"""Presto's sketch aggregates: each group's bitmap with its bits flipped, and the count that it gives."""

from typing import cast

import numpy as np
import pyarrow as pa

from gateway.answering.results.statistics import ReleasedColumn, Total
from gateway.answering.shares import quantiles_of
from gateway.answering.sources.exact import ExactSource
from gateway.answering.sources.noisy.distinct import count_union, evidence_of_count
from gateway.answering.sources.totals import clipped_total
from mechanisms import measurements
from mechanisms.arrays import Ints
from mechanisms.flipping import flip_chance, random_label
from policy.errors import TooLarge
from rewriter.plan import UNBOUNDED, Flip
from sketches.bitmap import bit_positions
from sketches.sketch import Flip as Flipping
from sketches.sketch import Scheme, Sketch, ValueType
from sketches.text import to_text
from sketches.xxh64 import xxh64_values

MOST_BITS = 2**27
"""Over all groups of one sketch aggregate: 1,365 sketches of the default shape."""


def check_size(flip: Flip, groups: int) -> None:
    if groups * flip.shape.bits > MOST_BITS:
        raise TooLarge(
            f"The query asks for {groups:,} sketches, and at this size the limit is "
            f"{MOST_BITS // flip.shape.bits:,}.",
            "Use fewer groups or fewer buckets.",
        )


def draw_sketches(exact: ExactSource) -> tuple[Total, dict[str, ReleasedColumn]]:
    """The counts, and by statistic the sketches as text."""
    release, measure, flip, groups = exact.prepared.release, exact.measure, exact.measure.flip, exact.groups
    assert flip
    check_size(flip, groups)
    bound = exact.single_bound()

    def place(values: pa.Array) -> Ints:
        return (
            np.asarray(values, np.int64) if flip.placed else bit_positions(xxh64_values(values), flip.shape)
        )

    value_type = "unknown" if flip.placed else cast(ValueType, measure.type.kind)
    scheme = Scheme(flip.shape, value_type=value_type)
    if release.sealed:
        scheme = Scheme(flip.shape, "murmur3", exact.gathered.sketch_key_id(), value_type)
    bitmaps = exact.bitmaps(bound, flip.shape, None if release.sealed else place)
    flipped, epsilon = measurements.flip_bits(bitmaps, exact.funds.for_noise())
    chance = flip_chance(epsilon)
    sketches = [Sketch.of_bits(scheme, chance, bits, (Flipping(random_label().hex()),)) for bits in flipped]
    value, noise = np.array([count_union([sketch]) for sketch in sketches]).T
    total = clipped_total(exact, bound, value, np.minimum(noise, UNBOUNDED), evidence_of_count(value, noise))
    no_ends = np.full(groups, np.nan)
    texts = {
        statistic.name: ReleasedColumn(
            np.array([to_text(sketch) for sketch in sketches], object), no_ends, no_ends
        )
        for statistic in quantiles_of(release, measure)
        if statistic.kind == "sketch"
    }
    return total, texts
