"""How far one subject can move a release: the bound on their open rows, plus what the seals allowed them.

Privacy argument. Open rows are clipped to the bound found here, and sealed cells were clipped in L1, which
bounds L2 too. A public join repeats a cell at most `fan_out` times, and lifting the cells by n bands
multiplies their bounds by RATIO ** n. By the triangle inequality the two parts add, or combine by max where
no subject is in both. Sealed bounds and the number of groups are public by now.
"""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Literal

from chunks.querying.gathered import Gathered
from gateway.answering.preparation import PreparedRelease
from gateway.answering.shares import Draw, counts_subjects
from mechanisms.band_estimates import estimate_totals
from mechanisms.bands import MOST_BANDS, RATIO, USUAL_BANDS, add_noise, bands_between
from mechanisms.bounds import choose_bound
from mechanisms.noise import Laplace
from rewriter.plan import Measure, Release, SealedMeasure
from sketches.folding import FLIP_NOISE

_NOT_SEALED = SealedMeasure((), Fraction(0), clipped_people=0, clipped_mass=0, starved=False)


_LOOK_SHARE = 0.15
_BLIND_LOOK_SHARE = 0.35


@dataclass(frozen=True)
class Bound:
    """How a measure is clipped. Every field is public, or was released privately."""

    open: float | None
    """The bound on open rows, or None without them."""
    lift: int = 0
    """By how many bands the sealed bounds are raised."""
    bands: int = 1
    """How many bands there are to read. With one, nobody is above the bound, or it was declared."""
    blind: bool = False
    """There were too few people to choose from, so only the bands can tell how large they are."""
    epsilon_spent: float = 0
    unseen: float = 0
    starved: bool = False
    overflows: bool = False
    """These three are what `single_bound` saw: as `BandEstimate.unseen`, and as for a `Total`."""

    @property
    def whole(self) -> int | None:
        return None if self.open is None else math.floor(self.open)


def norm_of(draw: Draw) -> Literal[1, 2]:
    """Distinct values and histograms are always clipped in L1."""
    return 2 if draw.gaussian and draw.measure.kind in ("count", "sum", "people") else 1


def sealed_part(release: Release, measure: Measure) -> SealedMeasure:
    return release.sealed.measures[measure.name] if release.sealed else _NOT_SEALED


def known_bound(prepared: PreparedRelease, draw: Draw, groups: int | None) -> Bound | None:
    """The bound, where it follows from public facts. `groups` is None while it is unknown."""
    release, measure = prepared.release, draw.measure
    sealed, has_rows = sealed_part(release, measure), release.rows_sql is not None
    reach = sealed.bound * prepared.fan_out
    fixed = has_rows and measure.bound is not None and not sealed.banded
    if groups is not None and counts_subjects(measure) and groups <= 2 * (reach or 1) and not fixed:
        # A subject adds at most one to each group, and clipping them to less would gain little.
        return Bound(_one_per_group(draw, groups) if has_rows else None, MOST_BANDS * sealed.banded)
    if has_rows and measure.bound is None:
        return None
    return _beside_sealed(Bound(measure.bound if has_rows else None, blind=not has_rows), sealed, reach)


def find_bound(
    prepared: PreparedRelease, draw: Draw, gathered: Gathered, groups: int, epsilon: float | None = None
) -> Bound:
    """The bound of the first band. It may use `epsilon`, or else the draw's."""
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
        epsilon=epsilon or draw.epsilon,
        groups=groups * (FLIP_NOISE if measure.kind == "distinct" and (measure.flip or release.noisy) else 1),
        spend_all=draw.gaussian is not None,
        row_limit=None if counting else _row_limit(measure),
        at_most=_one_per_group(draw, groups) if counts_subjects(measure) else None,
    )
    bound = Bound(choice.bound, 0, 1 if choice.holds_all else USUAL_BANDS, choice.blind, choice.epsilon_spent)
    sealed = sealed_part(release, measure)
    return _beside_sealed(bound, sealed, sealed.bound * prepared.fan_out)


def _beside_sealed(bound: Bound, sealed: SealedMeasure, reach: Fraction) -> Bound:
    """A blind part is raised toward the other, whose noise would otherwise hide its bands."""
    if sealed.blind and bound.open:
        bound = replace(bound, lift=bands_between(float(reach), bound.open / 2))
    if bound.blind and bound.open:
        bound = replace(bound, open=bound.open * RATIO ** bands_between(bound.open, float(reach) / 2))
    blind = bound.blind and (sealed.blind or not reach) and (sealed.banded or bound.bands > 1)
    banded = sealed.banded or bound.bands > 1
    return replace(
        bound,
        blind=blind,
        bands=MOST_BANDS if blind or (sealed.blind and sealed.banded) else USUAL_BANDS if banded else 1,
    )


def single_bound(prepared: PreparedRelease, draw: Draw, gathered: Gathered, groups: int) -> Bound:
    """For a measure that can't get its noise band by band: pays for a look at the bands, and covers them.

    Privacy: the look is Laplace noise on clipped totals. With `find_bound` it stays in the draw's epsilon.
    """
    bound = find_bound(prepared, draw, gathered, groups, draw.epsilon / 2 if draw.gaussian else None)
    sensitivity = sensitivity_of(prepared, draw.measure, bound, None)
    if bound.bands == 1 or not sensitivity:
        return bound
    share = 0.499 if draw.gaussian else _BLIND_LOOK_SHARE if bound.blind else _LOOK_SHARE
    parts = gathered.sums(draw.measure, bound.open, 1, bound.bands, bound.lift)
    pooled = [(totals.sum(axis=1, keepdims=True), unit) for totals, unit in parts]
    signed = draw.measure.signs[0]
    look = add_noise(pooled, sensitivity, Laplace(share * draw.epsilon), signed=signed)
    height = RATIO**look.top
    return Bound(
        bound.open and bound.open * height,
        bound.lift + look.top,
        epsilon_spent=(bound.epsilon_spent + share * draw.epsilon) * (1 + 1e-12),
        unseen=estimate_totals(look, signed=signed).unseen / height,
        starved=bound.blind and not look.seen,
        overflows=look.overflows,
    )


def sensitivity_of(prepared: PreparedRelease, measure: Measure, bound: Bound, groups: int | None) -> Fraction:
    release = prepared.release
    sealed = sealed_part(release, measure).bound * prepared.fan_out * RATIO**bound.lift
    total = Fraction(combine(release, Fraction(bound.open or 0), sealed))
    if measure.kind == "distinct" and measure.once_per_group and groups is not None:
        return min(total, Fraction(groups))
    return total


def combine(release: Release, open_part: Fraction | int, sealed: Fraction | int) -> Fraction | int:
    return max(open_part, sealed) if release.disjoint else open_part + sealed


def _one_per_group(draw: Draw, groups: int) -> float:
    """The norm of a subject who is in every group."""
    if norm_of(draw) == 1 or groups <= 1:
        return groups
    return math.sqrt(groups) * (1 + 1e-9)  # Just above, so that rounding clips nobody.


def _row_limit(measure: Measure) -> float | None:
    if measure.low is None or measure.high is None:
        return None
    return max(abs(measure.low), abs(measure.high)) or None
