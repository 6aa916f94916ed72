"""Weighted totals: clipped totals by group and cell, times each cell's weight, with noise added once.

Privacy argument. A subject moves the totals by group and cell by at most the usual L1 sensitivity. Each
of them goes into one weighted total, times a factor that is fixed by the fit and so by public and released
numbers. So the weighted totals move by at most that sensitivity times the largest factor, whichever cells
have rows. Which pairs of group and cell exist is private, and serves only to add them up.
"""

import math
from dataclasses import astuple, dataclass, replace
from fractions import Fraction

import numpy as np
import pyarrow as pa

from chunks.bounding.clipping import add_by
from chunks.bounding.grouping import match_domain
from chunks.querying.at_rest import RestRollupSource
from chunks.querying.engine import QuerySession
from gateway.answering.preparation import PreparedRelease
from gateway.answering.results.span import Floats
from gateway.answering.shares import Funds
from gateway.answering.sources.exact import ExactSource
from gateway.answering.sources.noisy.cells import NoisyRollupSource
from learning.propensity import STEPS_PER_UNIT, Propensity
from learning.weighted import Noisy
from mechanisms import measurements
from mechanisms.arrays import Ints
from mechanisms.bands import Parts
from mechanisms.bounded import Bounded
from policy.types import INTEGER
from rewriter.plan import Key, Measure, Release


def with_population_cell(release: Release) -> Release:
    """Adds the population cell to the group keys."""
    return replace(release, keys=(*release.keys, Key(f"k{len(release.keys)}", INTEGER)), domain=None)


@dataclass(frozen=True)
class Placing:
    """Where each total by group and cell goes: to its side's row and its group's column.

    One last place takes the rows that are in no cell of the population, unweighted.
    """

    place: Ints
    """For each total, the index of the weighted total that takes it. Negative if it is not released."""
    cell: Ints
    places: int

    @classmethod
    def of(cls, found: pa.Table, keys: pa.Table, groups: int, sides: int) -> "Placing":
        group = np.zeros(len(found), np.int64)
        if keys.num_columns:
            missing = len(keys) if groups > len(keys) else -1
            [group] = match_domain(keys, [found.select(range(keys.num_columns))], missing)
        hidden = found.columns[-1].fill_null(-1).to_numpy()
        cell, side = np.divmod(hidden, sides)
        place = np.where(hidden < 0, sides * groups, side * groups + group)
        return cls(np.where(group < 0, -1, place), np.where(hidden < 0, -1, cell), sides * groups + 1)

    def factors(self, weights: Floats) -> Floats:
        return np.asarray(np.append(weights, 1)[self.cell] * (self.place >= 0))

    def add(self, amounts: Floats) -> Floats:
        return np.bincount(np.maximum(self.place, 0), amounts, self.places).astype(np.float64)

    def weighted(self, totals: Bounded[Parts], weights: Floats) -> Bounded[Parts]:
        """Multiplies one band of totals by their cells' weights, and adds them by place, in whole numbers."""
        steps = np.array([int(step) for step in np.append(weights, 1) * STEPS_PER_UNIT], object)

        def placed(parts: Parts) -> Parts:
            scaled = ((band.astype(object) * steps[self.cell], unit) for (band,), unit in parts)
            return [(add_by(self.place, band, self.places), unit / STEPS_PER_UNIT) for band, unit in scaled]

        return totals.map(placed, Fraction(max(map(abs, steps)), STEPS_PER_UNIT))


@dataclass(frozen=True)
class WeightedMeasure:
    drawn: Noisy
    """A row for each of `weight_sets`, and a column per place."""
    lost: Floats
    """What clipping may have taken from each place."""
    reach: float
    """The most that one person adds, unweighted."""
    starved: bool


def weight_sets(model: Propensity) -> list[Floats]:
    """The weights of the answer, of its sampling variance, and of each cross-check's difference from it."""
    return [model.weights, model.variance_weights, *(each - model.weights for each in model.checks.values())]


def _share_in_a_group(release: Release) -> float:
    """Of a person's reach, where time keeps sealed groups apart. It only narrows sampling intervals."""
    if not release.sealed or release.rows_sql is not None:
        return 1
    measures = release.sealed.measures.values()
    return max(float(each.periods.l2 / each.bound) ** 2 if each.periods else 1 for each in measures)


class WeightedTotals:
    """Gathers and noises totals by group and cell. It reads private data: make one after the charge."""

    def __init__(
        self, session: QuerySession, prepared: PreparedRelease, keys: pa.Table, groups: int, model: Propensity
    ) -> None:
        release = prepared.release
        assert release.weighted
        self._prepared, self._groups, self._model = prepared, groups, model
        self._noisy_rows, sides = release.weighted.noisy_rows, release.weighted.sides
        self.gathered = session.gather(with_population_cell(release), None)
        self.gathered.keep(Placing.of(self.gathered.keys, keys, groups, sides).place >= 0)
        found, self._rest = self.gathered.keys, None
        if release.at_rest:  # Its totals follow the exact ones. Its pool is in no cell of the population.
            self._rest = rest = RestRollupSource(session, with_population_cell(release))
            own = rest.keys_with()
            found = pa.concat_tables([found, own.filter(Placing.of(own, keys, groups, sides).place >= 0)])
            rest.place(found, len(found))
        self.placing = Placing.of(found, keys, groups, sides)
        if self._rest and self._rest.width > len(found):
            place, cell, places = astuple(self.placing)
            self.placing = Placing(np.append(place, places - 1), np.append(cell, -1), places)
        self._free: tuple[NoisyRollupSource, Placing] | None = None
        if release.noisy:
            cells = NoisyRollupSource(session, with_population_cell(release))
            found = cells.keys_with(self.gathered.keys.slice(0, 0))
            cells.place(found, len(found))
            self._free = cells, Placing.of(found, keys, groups, sides)

    def draw(self, measure: Measure, funds: Funds | None, mean_weight: float) -> WeightedMeasure:
        """A measure's weighted totals: those that get noise now, plus those that got it at a seal."""
        parts = [self._paid(funds, mean_weight)] if funds else []
        if self._free and self._free[0].groups:
            parts.append(self._read(measure, *self._free))
        nothing = np.zeros((len(weight_sets(self._model)), self.placing.places))
        value = sum((part.drawn.value for part in parts), nothing)
        variance = sum((part.drawn.variance for part in parts), nothing)
        lost, reach = sum((part.lost for part in parts), nothing[0]), sum(part.reach for part in parts)
        return WeightedMeasure(Noisy(value, variance), lost, reach, any(part.starved for part in parts))

    def _paid(self, funds: Funds, mean_weight: float) -> WeightedMeasure:
        exact, places = (
            ExactSource(self._prepared, self.gathered, self._groups, funds, self._rest),
            self.placing.places,
        )
        bound = exact.single_bound()
        (totals, stored), values, variances = exact.sums(bound), [], []
        allowances = funds.for_weighted(len(self._model.checks))
        for weights, allowance in zip(weight_sets(self._model), allowances, strict=True):
            weighted = self.placing.weighted(totals, weights)
            at_rest = self.placing.add(self.placing.factors(weights) ** 2 * stored[0, :-1])
            variances.append(at_rest + allowance.noise.std(weighted.sensitivity) ** 2)
            values.append(measurements.add_noise(weighted, allowance, places))
        drawn, lost = Noisy(np.array(values), np.array(variances)), exact.lost(bound, values[0]) * mean_weight
        if (
            self._rest
            and self._rest.partial
            and abs(outside := values[0][-1]) > 2 * math.sqrt(variances[0][-1])
        ):
            lost[:-1] += (
                abs(outside) * mean_weight
            )  # The pool is among those rows, and may belong to any group.
        reach = float(totals.sensitivity) * _share_in_a_group(self._prepared.release)
        return WeightedMeasure(drawn, lost, reach, exact.too_few(bound))

    def _read(self, measure: Measure, cells: NoisyRollupSource, placing: Placing) -> WeightedMeasure:
        """Weights the cells of a noisy rollup. They have their noise already, so it is free."""
        total, readings = cells.total(measure), list(cells.readings(measure))
        variance = sum((reading.variance() for reading in readings), np.zeros(cells.groups))
        factors = [placing.factors(weights) for weights in weight_sets(self._model)]
        reach = self._noisy_rows
        if measure.kind == "sum":
            bounds = [reading.described.bound * np.abs(reading.weight).max(initial=0) for reading in readings]
            reach = sum(bounds) or math.inf
        values = np.array([placing.add(each * total.value) for each in factors])
        variances = np.array([placing.add(each**2 * variance) for each in factors])
        lost = placing.add(factors[0] * np.maximum(total.clipping.high, -total.clipping.low))
        return WeightedMeasure(Noisy(values, variances), lost, reach, total.starved)
