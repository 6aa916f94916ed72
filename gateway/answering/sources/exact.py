"""A release's private totals, over open rows and paid rollups, and how far one subject can move them.

Privacy: open rows are clipped to the bound chosen here, and sealed cells were clipped in L1, which bounds L2
too. A public join repeats a cell at most `fan_out` times, and lifting the cells by n bands multiplies their
bounds by RATIO ** n. By the triangle inequality the two parts add, or combine by max where no subject is in
both. Sealed bounds and the number of groups are public by now.

Gaussian noise takes the sealed part's L2 bound, which `rewriter.sealed.periods` argues for. A join repeats a
cell within its period, so both factors apply alike. Damping only shrinks the open part, which may share any
group and so still adds linearly. A count of subjects moves by at most 1 in each group, so its squared L2 norm
is at most its L1 norm.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
import pyarrow as pa

from chunks.bounding.measure_sql import is_whole, row_limit
from chunks.querying.at_rest import RestRollupSource
from chunks.querying.gathered import Gathered
from gateway.answering.preparation import PreparedRelease
from gateway.answering.results.drawing import Bound
from gateway.answering.shares import Draw, Funds, counts_subjects
from mechanisms import measurements
from mechanisms.allowance import Allowance
from mechanisms.arrays import Bools, Floats, Ints
from mechanisms.band_estimates import TAIL, Role, estimate_totals
from mechanisms.bands import MOST_BANDS, RATIO, USUAL_BANDS, NoisyBands, Parts, bands_between
from mechanisms.bins import ROW_WEIGHT
from mechanisms.bounded import Bounded
from mechanisms.histograms import coarsen
from mechanisms.keys import SEALED_MAX_CELLS, WEIGHT_UNIT, weight_limits
from mechanisms.measurements import Histograms
from mechanisms.noise import Norm, root_above
from rewriter.plan import Measure, Release, SealedMeasure
from sketches.bitmap import STORED, Shape
from sketches.folding import FLIP_NOISE, fold

_NOT_SEALED = SealedMeasure((), Fraction(0), clipped_people=0, clipped_mass=0, starved=False)


@dataclass(frozen=True)
class ExactSource:
    """One measure of a release, before any noise. It reads private data, so it needs the measure's funds."""

    prepared: PreparedRelease
    gathered: Gathered
    groups: int
    funds: Funds
    rest: RestRollupSource | None = None
    role: Role | None = None

    @property
    def measure(self) -> Measure:
        return self.funds.draw.measure

    @property
    def sealed(self) -> SealedMeasure:
        return _sealed_part(self.prepared.release, self.measure)

    def first_bound(self, allowance: Allowance, people: float | None = None) -> Bound:
        """The bound of the first band. It takes what it needs of `allowance`."""
        draw, measure, groups = self.funds.draw, self.measure, self.groups
        if known := known_bound(self.prepared, draw, groups):
            return known
        counting, whole = measure.kind != "sum", is_whole(measure)
        flipped = measure.kind == "distinct" and (measure.flip or self.prepared.release.noisy)
        choice = measurements.choose_bound(
            Bounded(self.gathered.rung_counts(measure, draw.norm, whole), 1),
            allowance,
            whole=whole,
            counting=counting,
            groups=groups * (FLIP_NOISE if flipped else 1),
            spend_all=bool(draw.rho),
            row_limit=row_limit(measure),
            at_most=_one_per_group(draw, groups) if counts_subjects(measure) else None,
            people=people,
        )
        bands = 1 if choice.holds_all else USUAL_BANDS
        bound = Bound(choice.bound, 0, bands, choice.blind, people=choice.people, beyond=choice.beyond)
        return _beside_sealed(bound, self.sealed, self.sealed.bound * self.prepared.fan_out)

    def single_bound(self) -> Bound:
        """For a measure that can't get its noise by band: pays for a look at the bands, and covers them."""
        with self.funds.for_bound_before_a_look() as allowance:
            bound = self.first_bound(allowance)
        if bound.bands == 1 or not sensitivity_of(self.prepared, self.measure, bound, None):
            return replace(bound, bands=1)
        sums, stored = self.sums(bound)
        look = self.in_bands(pooled(sums), self.funds.for_look(blind=bound.blind), stored[:, [-1, -1]], bound)
        height = RATIO**look.top
        return Bound(
            bound.open and bound.open * height,
            bound.lift + look.top,
            unseen=estimate_totals(look, signed=self.signed, beyond=bound.beyond).unseen / height,
            starved=bound.blind and not look.seen,
            overflows=look.overflows,
        )

    def in_bands(
        self, sums: Bounded[Parts], allowance: Allowance, stored: Floats, bound: Bound
    ) -> NoisyBands:
        bands = measurements.add_noise_in_bands(
            sums, allowance, signed=self.signed, stored=stored, plausible=bound.plausible
        )
        last = self.rest.last_band(self.measure, bound.lift) if self.rest and self.measure.adds_up else None
        return bands if last is None else replace(bands, last=last)

    @property
    def signed(self) -> bool:
        """Whether a part of its totals may be negative, as a sealed term may be although their sum is not."""
        return self.measure.signs[0] or any(term.coefficient < 0 for term in self.sealed.terms)

    def sums(self, bound: Bound, norm: Norm = 1) -> tuple[Bounded[Parts], Floats]:
        """By band and column, with the variances of `RestRollupSource.sums`.

        A distinct count or a histogram has one column: its exact values or rows in all groups.
        """
        parts = self.gathered.sums(self.measure, bound.open, norm, bound.bands, bound.lift)
        width = self.gathered.groups if self.measure.adds_up else 1
        stored = np.zeros((bound.bands, width + 1))
        if self.rest and self.measure.adds_up:
            bands = bound.bands
            if not parts:  # Bands that no run stores are empty whatever the rows, so they need no noise.
                bands = min(bands, max(self.rest.bands_held(self.measure, bound.lift), 2))
            at_rest, stored = self.rest.sums(self.measure, bands, bound.lift)
            added, width = ((0, 0), (0, self.rest.width - width)), self.rest.width
            parts = [*((np.pad(totals, added).astype(object), unit) for totals, unit in parts), *at_rest]
        nothing = [(np.zeros((len(stored), width), np.int64), Fraction(1))]
        if norm == 1:
            return Bounded(parts or nothing, sensitivity_of(self.prepared, self.measure, bound, None)), stored
        damping, deviations = self.damping(width), np.sqrt(stored)
        # Least squares correlates the columns, so their sum may gain all the noise that damping takes away.
        stored[:, -1] = (deviations[:, -1] + deviations[:, :-1] @ (1 - 1 / damping)) ** 2
        stored[:, :-1] /= damping**2
        return self._for_noise(parts or nothing, bound, damping), stored

    def damping(self, columns: int) -> Ints:
        """What each column is divided by before the noise. Those without a key span all periods."""
        periods = self.sealed.periods if self.funds.draw.rho and not counts_subjects(self.measure) else None
        return np.where(np.arange(columns) < len(self.gathered.keys), 1, periods.damping if periods else 1)

    def _for_noise(self, parts: Parts, bound: Bound, damping: Ints) -> Bounded[Parts]:
        """In the norm of the measure's noise, with each entry divided by its `damping`."""
        norm: Norm = 2 if self.funds.draw.rho else 1
        if (damping > 1).any():
            parts = [
                (x * (damping == by), unit / by) for x, unit in parts for by in np.unique(damping).tolist()
            ]
        return Bounded(parts, sensitivity_of(self.prepared, self.measure, bound, self.groups, norm), norm)

    def distinct_beside(
        self,
        bound: Bound,
        used: Bools,
        counted: Parts,
        unite: Callable[[Callable[[int], Ints]], Ints],
        unit: Fraction,
    ) -> Bounded[Parts]:
        """`distinct` in the groups `used`, counts at rest, and what `unite` makes of the exact bits.

        `rest_distinct` gives the argument for these together.
        """
        united = unite(self.gathered.sketch_bits(self.measure, bound.whole, bound.lift))
        own = np.zeros(len(united), np.int64)
        own[: self.groups] = self.gathered.distinct(self.measure, bound.whole, bound.lift) * used
        damping = np.pad(self.damping(self.groups), (0, len(own) - self.groups), constant_values=1)
        return self._for_noise([(own, Fraction(1)), *counted, (united, unit)], bound, damping)

    def binned(self, bound: Bound, edges: Floats) -> tuple[Bounded[Parts], Floats]:
        """Each column's rows between `edges`, one column after another; and a bin's variance at rest."""
        at_rest, stored = (
            self.rest.binned(self.measure, edges) if self.rest else (None, np.zeros(self.groups))
        )
        fine = self.gathered.histograms(self.measure, bound.open, bound.lift)
        weights = np.pad(coarsen(fine, self.measure.bits, edges), ((0, len(stored) - len(fine)), (0, 0)))
        parts = [(weights.ravel(), Fraction(1)), *([at_rest] if at_rest else [])]
        rows = [(each, unit / ROW_WEIGHT) for each, unit in parts]
        return self._for_noise(rows, bound, self.damping(len(stored)).repeat(len(edges) - 1)), stored

    def distinct(self, bound: Bound) -> Bounded[Parts]:
        counts = self.gathered.distinct(self.measure, bound.whole, bound.lift)
        return self._for_noise([(counts, Fraction(1))], bound, self.damping(self.groups))

    def histograms(self, bound: Bound) -> Bounded[Histograms]:
        weight = max(math.ceil(self._sensitivity(bound) * ROW_WEIGHT), 1)
        return Bounded(self.gathered.histograms(self.measure, bound.open, bound.lift), weight)

    def bitmaps(
        self, bound: Bound, shape: Shape, place: Callable[[pa.Array], Ints] | None = None
    ) -> Bounded[Iterable[Bools]]:
        """One for each group, empty or not. Each kept pair of group and value sets at most one bit."""
        ones = self.gathered.sketch_bits(self.measure, bound.whole, bound.lift, place)
        folded = (fold(ones(group), shape if place else STORED, shape) for group in range(self.groups))
        return Bounded(folded, self._sensitivity(bound))

    def lost(self, bound: Bound, value: Floats) -> Floats:
        """What clipping may have taken from each group's noisy `value`, where no band shows who lost it.

        That is what a look at the bands left unseen, and the loss in runs that were sealed without bands.
        """
        share = shares_of_loss(value)
        people = bound.unseen * share
        people += np.sqrt(people * (1 - share))  # By chance a group may hold more than its share of them.
        lost: Floats = people * self.per_person(bound)
        lost += TAIL * self.sealed.clipped_mass * self.prepared.fan_out * share
        if counts_subjects(self.measure):
            return np.minimum(lost, bound.unseen + TAIL * self.sealed.clipped_people)
        return lost

    def per_person(self, bound: Bound) -> float:
        """The most that one subject adds to all groups together."""
        return float(sensitivity_of(self.prepared, self.measure, bound, None))

    def too_few(self, bound: Bound) -> bool:
        """Whether clipping may hide any amount."""
        return bound.starved or bound.overflows or self.sealed.starved

    def _sensitivity(self, bound: Bound) -> Fraction:
        return sensitivity_of(self.prepared, self.measure, bound, self.groups)


def pooled(sums: Bounded[Parts]) -> Bounded[Parts]:
    """All groups as one."""
    return sums.map(lambda parts: [(x.sum(axis=1, keepdims=True), unit) for x, unit in parts])


def shares_of_loss(value: Floats) -> Floats:
    """Each group's share of what clipping took, by its noisy `value`."""
    size = np.abs(value)
    return np.asarray(np.maximum(size / (size.sum() or 1), 1 / (2 * len(value))))


def chosen_keys(prepared: PreparedRelease, gathered: Gathered, allowance: Allowance) -> Bools:
    """Which private keys to show. A subject has one unit of weight in the open rows, and one in each run.

    Merging sealed cells can put all of their sealed weight into one group, and a public join repeats it.
    """
    release = prepared.release
    open_units = int(release.rows_sql is not None)
    sealed_units = (
        max(release.sealed.overlap, 1) * prepared.fan_out if release.sealed and release.sealed.grids else 0
    )
    # A run's whole weight sets the threshold, which open rows under a lower cap would not reach.
    max_weight, max_groups = weight_limits(1 if sealed_units else allowance.step_epsilon)

    def most(in_open_rows: int, in_one_run: int) -> int:
        return int(combine(release, in_open_rows * open_units, in_one_run * sealed_units))

    return measurements.select_keys(
        Bounded(gathered.key_weights(max_weight, max_groups), most(WEIGHT_UNIT, WEIGHT_UNIT)),
        allowance,
        max_weight=most(max_weight, WEIGHT_UNIT),
        max_groups=most(max_groups, SEALED_MAX_CELLS),
    )


def _sealed_part(release: Release, measure: Measure) -> SealedMeasure:
    return release.sealed.measures[measure.name] if release.sealed else _NOT_SEALED


def known_bound(prepared: PreparedRelease, draw: Draw, groups: int | None) -> Bound | None:
    """The bound, where it follows from public facts. `groups` is None while it is unknown."""
    release, measure = prepared.release, draw.measure
    sealed, has_rows = _sealed_part(release, measure), release.rows_sql is not None
    reach = sealed.bound * prepared.fan_out
    fixed = has_rows and measure.bound is not None and not sealed.banded
    if groups is not None and counts_subjects(measure) and groups <= 2 * (reach or 1) and not fixed:
        # A subject adds at most one to each group, and clipping them to less would gain little.
        return Bound(_one_per_group(draw, groups) if has_rows else None, MOST_BANDS * sealed.banded)
    if has_rows and measure.bound is None:
        return None
    return _beside_sealed(Bound(measure.bound if has_rows else None, blind=not has_rows), sealed, reach)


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
        beyond=() if reach else bound.beyond,  # The view was of the open rows alone.
        blind=blind,
        bands=MOST_BANDS if blind or (sealed.blind and sealed.banded) else USUAL_BANDS if banded else 1,
    )


def sensitivity_of(
    prepared: PreparedRelease, measure: Measure, bound: Bound, groups: int | None, norm: Norm = 1
) -> Fraction:
    """In L2 it holds only for totals that are damped: see `ExactSource.damping`."""
    release, part = prepared.release, _sealed_part(prepared.release, measure)
    of_subjects = measure.kind == "distinct" and measure.once_per_group
    reach = part.periods.l2 if part.periods and norm == 2 and not counts_subjects(measure) else part.bound
    sealed = reach * prepared.fan_out * RATIO ** (bound.lift * part.banded)
    total = Fraction(combine(release, Fraction(bound.open or 0), sealed))
    if of_subjects and groups is not None:
        total = min(total, Fraction(groups))
    return min(total, root_above(total)) if of_subjects and norm == 2 else total


def combine(release: Release, open_part: Fraction | int, sealed: Fraction | int) -> Fraction | int:
    return max(open_part, sealed) if release.disjoint else open_part + sealed


def _one_per_group(draw: Draw, groups: int) -> float:
    """The norm of a subject who is in every group."""
    if draw.norm == 1 or groups <= 1:
        return groups
    return math.sqrt(groups) * (1 + 1e-9)  # Just above, so that rounding clips nobody.
