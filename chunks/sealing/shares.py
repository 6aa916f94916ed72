"""How a seal's epsilon and delta are divided. No other file in this room holds a share.

Privacy: every share follows from the policy, the run's period and values that were already released.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from chunks.sealing.grid import Level
from mechanisms.allowance import Allowance
from rewriter.plan import Measure, RollupPlan

CHUNK_BOUND = Fraction(3, 10)
"""Of a bound's epsilon: the bound for one chunk, where a subject can be in several."""
LOOK = Fraction(3, 10)
"""Of the rest: the look at how many people are above the run's bound."""
TEST = Fraction(1, 4)
"""Of a command's epsilon for choices: a new test of whether the known ones still fit."""
KEYS = Fraction(1, 4)
"""Of a noisy rollup's epsilon: the threshold on private keys, if it has any."""
NOISY_BOUND = Fraction(1, 5)
"""Of a noisy measure's epsilon: its bound."""
EDGES = Fraction(1, 4)
"""Of what a noisy histogram has after its bound: the edges of its bins, unless they are listed."""
YEARS, LONE_KEYS, PAIRED_KEYS, BAND_RANGES = Fraction(8), Fraction(4), Fraction(2), Fraction(1)
"""Among Gaussian selections. A dimension that is never beside another is taken to have many small values."""
_LEAST_FLIP_EPSILON = Fraction(1, 2)
"""With no more than this for each bit, even two or three sketches unite to little more than noise."""
_QUERY_VARIANCE, _LEAST_FOR_CELLS, _ROUNDS = 4, 0.1, 100
"""The first is in squared bounds: about what a query adds at epsilon 1."""
_MOST_SELECTIONS_BY_LAPLACE = 4
"""The threshold grows with the number of selections, and under Gaussian noise only with its root."""


@dataclass(frozen=True)
class Claim:
    """What a keeper asks of the seal's budget."""

    weight: int
    """For rollups, 1 for each bound to choose and 5 for each noisy measure. For a model, 1 if it is noisy."""
    thresholds: int = 0
    """How many rollups may have private keys to select. They share delta equally."""
    model: bool = False

    def __add__(self, other: "Claim") -> "Claim":
        return Claim(self.weight + other.weight, self.thresholds + other.thresholds)


def claim_of(plan: RollupPlan, lent: Collection[str]) -> Claim:
    """`lent` names the measures that take their bound from another rollup."""
    own = [measure for measure in plan.measures if measure.scaled_like is None]
    if plan.noisy:
        return Claim(round(len(own) / NOISY_BOUND), thresholds=int(bool(plan.dimensions)))
    return Claim(sum(measure.bound is None and measure.name not in lent for measure in own))


def share_out(allowance: Allowance, claims: Sequence[Claim]) -> Iterator[Allowance]:
    """An allowance for each claim in turn. Models come first, and each is done before the next is asked for.

    Noisy models share everything equally, or half if there are rollups. The rollups get what they leave.
    """
    models = [claim for claim in claims if claim.model]
    rollups = claims[len(models) :]
    parts = max(sum(claim.weight for claim in models), 1) * (2 if rollups else 1)
    epsilon, delta = allowance.epsilon / parts, allowance.delta / parts
    for claim in models:
        share = allowance.take(epsilon * claim.weight, delta * claim.weight)
        yield share
        allowance.take_back(share)
    epsilon = allowance.epsilon / max(sum(claim.weight for claim in rollups), 1)
    delta = allowance.delta / max(sum(claim.thresholds for claim in rollups), 1)
    for claim in rollups:
        yield allowance.take(epsilon * claim.weight, delta * claim.thresholds)


def by_measure(plan: RollupPlan, epsilon: Fraction) -> dict[str, Fraction]:
    """Divides a noisy rollup's epsilon. Counts that share a bound are drawn together, under the first."""
    weights = {
        lead.name: Fraction(
            math.sqrt(1 + sum(each.scaled_like == lead.name for each in plan.measures)) if lead.adds_up else 2
        )
        for lead in plan.measures
        if lead.scaled_like is None
    }
    return {name: epsilon * weight / sum(weights.values()) for name, weight in weights.items()}


def is_worth_flipping(epsilon: Fraction, bound: float) -> bool:
    """Whether a sketch in which a subject sets `bound` bits would be more than noise at this epsilon."""
    return epsilon > _LEAST_FLIP_EPSILON * Fraction(max(bound, 1))


def claim_for_grids(bounds: int, edges: int, selections: int) -> Claim:
    """What rollups with noise at rest ask beside their `bounds`. Their private keys get at least half."""
    return Claim(edges + (max(bounds + edges, selections) if selections else 0), int(bool(selections)))


def for_grids(
    allowance: Allowance, claim: Claim, edges: int, selections: Sequence[Fraction]
) -> tuple[list[Allowance], list[tuple[Allowance, Allowance | None]]]:
    """An allowance for each histogram's edges, and for each selection's noise and Gaussian threshold.

    `selections` has their weights. There is none for them without epsilon or delta.
    """
    for_edges = [allowance.part(Fraction(1, claim.weight)) for _ in range(edges)]
    if not (allowance.epsilon and allowance.delta):
        return for_edges, []
    equal = [1] * len(selections)
    if len(selections) <= _MOST_SELECTIONS_BY_LAPLACE:
        return for_edges, [(each, None) for each in allowance.split(equal)]
    thresholds = allowance.take(0, allowance.delta / 2).split(equal)
    return for_edges, list(zip(allowance.as_gaussian().split(selections), thresholds, strict=True))


def rest_weight(measure: Measure) -> Fraction:
    """Its part of a run's rho. A count of non-NULL values mostly divides a sum, which has more noise."""
    return Fraction(1, 2) if measure.scaled_like else Fraction(2 if measure.kind == "histogram" else 1)


def published_weight(measure: Measure) -> Fraction:
    """A person adds only 1 to a count of people, so that needs less."""
    return Fraction(1, 2) if measure.once_per_group else rest_weight(measure)


def by_level(
    levels: Sequence[Level], rho: float, in_a_chunk: float, added: float = _QUERY_VARIANCE
) -> dict[int, float]:
    """Divides a measure's rho at rest among the levels that are worth noise of their own. Cells always are.

    Each level stands for the queries that ask for its totals, and the shares make the geometric mean of their
    errors least. `in_a_chunk` is the bound for one chunk over that for the run. `added` is the variance that
    a query adds. Without any, the shares are the same at every rho.
    """
    numbers = [number for number, level in enumerate(levels) if level.time != "quarter"]
    own = [levels[number] for number in numbers]
    kinds = Counter((level.time, len(level.dimensions)) for level in own)
    asked = np.array(
        [(1 + (level.time == "run")) / kinds[level.time, len(level.dimensions)] for level in own]
    )
    # In squared bounds: the precision that all of rho at a finer level gives one total of a coarser one.
    precision = 2 * rho * np.array(
        [[fine.refines(coarse) * coarse.count / fine.count for fine in own] for coarse in own]
    ) / [in_a_chunk if level.time == "chunk" else 1 for level in own]  # fmt: skip
    shares = np.full(len(own), 1 / len(own))
    for _ in range(_ROUNDS):
        variance = 1 / (precision @ shares)
        shares *= (asked * variance**2 / (variance + added)) @ precision
        shares /= shares.sum()
        shares[0] = max(shares[0], _LEAST_FOR_CELLS)
    kept = shares >= min(shares.max() / 8, _LEAST_FOR_CELLS)
    return {number: share for number, share, keep in zip(numbers, shares.tolist(), kept, strict=True) if keep}
