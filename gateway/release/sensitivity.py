"""How far one owner can move a release: the bound on their open rows, plus what the seals allowed them.

Privacy argument. Open rows are clipped to the bound found here, and sealed cells were clipped in L1, which
bounds L2 too. A public join repeats a cell at most `fan_out` times. By the triangle inequality the two parts
add, or combine by max where no owner is in both. Sealed bounds and the number of groups are public by now.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from chunks.gathered import Gathered
from gateway.release.allocation import Draw, counts_owners
from gateway.release.preparation import PreparedRelease
from mechanisms.bounds import choose_bound
from rewriter.plan import Measure, Release, SealedMeasure
from sketches.folding import FLIP_NOISE

_NOT_SEALED = SealedMeasure((), Fraction(0), clipped_people=0, clipped_mass=0, starved=False)


@dataclass(frozen=True)
class OpenBound:
    bound: float | None
    """None without open rows."""
    clipped_people: float = 0
    starved: bool = False
    epsilon_spent: float = 0


def norm_of(draw: Draw) -> Literal[1, 2]:
    """Distinct values and histograms are always clipped in L1."""
    return 2 if draw.gaussian and draw.measure.kind in ("count", "sum", "people") else 1


def sealed_part(release: Release, measure: Measure) -> SealedMeasure:
    return release.sealed.measures[measure.name] if release.sealed else _NOT_SEALED


def known_bound(prepared: PreparedRelease, draw: Draw, groups: int | None) -> OpenBound | None:
    """The open bound, where it follows from public facts. `groups` is None while it is unknown."""
    release, measure = prepared.release, draw.measure
    if release.rows_sql is None:
        return OpenBound(None)
    if measure.bound is not None:
        return OpenBound(measure.bound)
    if groups is not None and counts_owners(measure):
        # Once the sealed part alone reaches the cap of one per group, clipping open rows would gain nothing.
        capped = sealed_part(release, measure).bound * prepared.fan_out >= groups
        if groups <= 2 or capped:
            return OpenBound(_one_per_group(draw, groups))
    return None


def find_bound(prepared: PreparedRelease, draw: Draw, gathered: Gathered, groups: int) -> OpenBound:
    known = known_bound(prepared, draw, groups)
    if known is not None:
        return known
    release, measure = prepared.release, draw.measure
    counting = measure.kind != "sum"
    whole = counting or measure.type.kind == "integer"
    choice = choose_bound(
        gathered.rung_counts(measure, norm_of(draw), whole),
        whole=whole,
        counting=counting,
        epsilon=draw.epsilon,
        groups=groups * (FLIP_NOISE if measure.kind == "distinct" and (measure.flip or release.noisy) else 1),
        spend_all=draw.gaussian is not None,
        row_limit=None if counting else _row_limit(measure),
        at_most=_one_per_group(draw, groups) if counts_owners(measure) else None,
    )
    return OpenBound(choice.bound, choice.clipped_people, choice.starved, choice.epsilon_spent)


def sensitivity_of(
    prepared: PreparedRelease, measure: Measure, bound: OpenBound, groups: int | None
) -> Fraction:
    release = prepared.release
    sealed = sealed_part(release, measure).bound * prepared.fan_out
    total = Fraction(combine(release, Fraction(bound.bound or 0), sealed))
    if measure.kind == "distinct" and measure.once_per_group and groups is not None:
        return min(total, Fraction(groups))
    return total


def combine(release: Release, open_part: Fraction | int, sealed: Fraction | int) -> Fraction | int:
    return max(open_part, sealed) if release.disjoint else open_part + sealed


def _one_per_group(draw: Draw, groups: int) -> float:
    """The norm of an owner who is in every group."""
    if norm_of(draw) == 1 or groups <= 1:
        return groups
    return math.sqrt(groups) * (1 + 1e-9)  # Just above, so that rounding clips nobody.


def _row_limit(measure: Measure) -> float | None:
    if measure.low is None or measure.high is None:
        return None
    return max(abs(measure.low), abs(measure.high)) or None
