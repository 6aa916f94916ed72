"""Distinct counts from flipped sketches, by the joint estimator. Exact bitmaps are flipped first."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from gateway.answering.results.span import Floats
from gateway.answering.results.statistics import Total
from gateway.answering.sources.exact import ExactSource
from gateway.answering.sources.noisy.cells import NoisyRollupSource
from mechanisms import measurements
from mechanisms.band_estimates import TAIL
from mechanisms.flipping import flip_chance
from policy.errors import Refused
from rewriter.plan import UNBOUNDED, Measure
from rewriter.sealed.sketch_noise import HINT, too_noisy
from sketches.joint import fit_union, predicted_error
from sketches.sketch import DEFAULT_SHAPE, Scheme, Sketch

_SCHEME = Scheme(DEFAULT_SHAPE, "murmur3")


def noisy_distinct(measure: Measure, cells: NoisyRollupSource, exact: ExactSource | None) -> Total:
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
    if exact is None:
        # The planner could only estimate how many cells a filter or a coarser key unites.
        if reason := too_noisy(Counter(sketch.epsilon for sketch in max(sketches, key=len))):
            raise Refused(f"The query {reason}.", HINT)
        value, noise = np.array([count_union(each) for each in sketches]).T
    else:
        bound = exact.single_bound()
        flipped, epsilon = measurements.flip_bits(
            exact.bitmaps(bound, DEFAULT_SHAPE), exact.funds.for_noise()
        )
        paid = (Sketch.of_bits(_SCHEME, flip_chance(epsilon), bits, ()) for bits in flipped)
        unions = [count_union([*free, own]) for own, free in zip(paid, sketches, strict=False)]
        value, noise = np.array(unions or [(0, math.inf)] * cells.groups).T
        lost += exact.lost(bound, value)
        starved |= exact.too_few(bound)
    evidence = evidence_of_count(value, noise)
    return Total.clipped(measure, value, np.minimum(noise, UNBOUNDED), lost, evidence, starved=starved)


def evidence_of_count(count: Floats, half_width: Floats) -> Floats:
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
