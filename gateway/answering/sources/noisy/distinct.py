"""Distinct counts from flipped sketches, by the joint estimator. Exact bitmaps are flipped first."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from chunks.querying.gathered import Gathered
from gateway.answering.preparation import PreparedRelease
from gateway.answering.results.span import Floats
from gateway.answering.results.statistics import Total
from gateway.answering.shares import Draw
from gateway.answering.sources.noisy.cells import NoisyRollupSource
from gateway.answering.sources.sensitivity import sensitivity_of, single_bound
from gateway.answering.sources.totals import clipping_allowance
from mechanisms.band_estimates import TAIL
from mechanisms.flipping import MIN_EPSILON, flip_chance
from policy.errors import Refused
from rewriter.plan import UNBOUNDED, Measure
from rewriter.sealed.sketch_noise import HINT, too_noisy
from sketches.bitmap import STORED
from sketches.folding import fold
from sketches.joint import fit_union, predicted_error
from sketches.sketch import DEFAULT_SHAPE, Scheme, Sketch, flip_bitmap

_SCHEME = Scheme(DEFAULT_SHAPE, "murmur3")


def noisy_distinct(
    prepared: PreparedRelease,
    measure: Measure,
    draw: Draw | None,
    gathered: Gathered,
    cells: NoisyRollupSource,
) -> Total:
    sketches: list[list[Sketch]] = [[] for _ in range(cells.groups)]
    lost, people, starved = np.zeros(cells.groups), 0.0, False
    for reading in cells.readings(measure):
        described, bitmaps = reading.described, reading.stored["value"].to_pylist()
        q = flip_chance(described.flip_epsilon)
        for group, row in zip(reading.group.tolist(), reading.row.tolist(), strict=True):
            sketches[group].append(Sketch(_SCHEME, q, bitmaps[row], ()))
        lost += cells.allowance(reading, np.ones(len(bitmaps)))
        people += TAIL * described.clipped_people + described.hidden_people
        starved |= described.starved
    if measure.once_per_group:
        lost = np.minimum(lost, people)
    if draw is None:
        # The planner could only estimate how many cells a filter or a coarser key unites.
        if reason := too_noisy(Counter(sketch.epsilon for sketch in max(sketches, key=len))):
            raise Refused(f"The query {reason}.", HINT)
        value, noise = np.array([count_union(each) for each in sketches]).T
    else:
        # Privacy: a subject changes at most `sensitivity` bits over all groups, each at its part of epsilon.
        bound = single_bound(prepared, draw, gathered, cells.groups)
        sensitivity = max(math.ceil(sensitivity_of(prepared, measure, bound, cells.groups)), 1)
        epsilon = math.nextafter(draw.epsilon_after(bound.epsilon_spent) / sensitivity, 0)
        ones = gathered.sketch_bits(measure, bound.whole, bound.lift)
        unions = []
        for group, each in enumerate(sketches):
            exact = fold(ones(group), STORED, DEFAULT_SHAPE)
            usable = epsilon >= MIN_EPSILON
            unions.append(
                count_union([*each, flip_bitmap(exact, _SCHEME, epsilon)]) if usable else (0, math.inf)
            )
        value, noise = np.array(unions).T
        lost += clipping_allowance(prepared, draw, bound, value)
        starved |= bound.starved or bound.overflows
    evidence = evidence_of(value, noise)
    return Total.clipped(measure, value, np.minimum(noise, UNBOUNDED), lost, evidence, starved=starved)


def evidence_of(count: Floats, half_width: Floats) -> Floats:
    """`Total.evidence` for the counts of `count_union`, whose error is normal."""
    return np.asarray((1.96 * count / np.maximum(half_width, 1e-9)) ** 2 / 2)


def count_union(sketches: Sequence[Sketch]) -> tuple[float, float]:
    """The count and its half-width, which is infinite where the bits are nothing but noise."""
    if not sketches:
        return 0.0, 0.0
    if predicted_error(sketches[0].scheme.shape, [sketch.q for sketch in sketches]) > 1:
        return 0.0, math.inf
    try:
        found = fit_union(sketches).estimate()
    except Refused:
        return 0.0, math.inf
    return found.estimate, 1.96 * found.standard_error
