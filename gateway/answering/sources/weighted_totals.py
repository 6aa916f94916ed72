"""Weighted totals: clipped totals by group and cell, times each cell's weight, with noise added once.

Privacy argument. A subject moves the totals by group and cell by at most the usual L1 sensitivity. Each
of them goes into one weighted total, times a factor that is fixed by the fit and so by public and released
numbers. So the weighted totals move by at most that sensitivity times the largest factor, whichever cells
have rows. The draws of one measure (the answer, its sampling variance, the cross-checks) share its epsilon.
Which pairs of group and cell exist is private, and serves only to add them up.
"""

import math
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
import pyarrow as pa

from chunks.bounding.clipping import add_by
from chunks.bounding.grouping import match_domain
from chunks.querying.engine import QuerySession
from gateway.answering.preparation import PreparedRelease
from gateway.answering.results.span import Floats
from gateway.answering.shares import Draw
from gateway.answering.sources.noisy.cells import NoisyRollupSource
from gateway.answering.sources.sensitivity import sealed_part, sensitivity_of, single_bound
from gateway.answering.sources.totals import clipping_allowance
from learning.propensity import STEPS_PER_UNIT, Propensity
from learning.weighted import CHECK_SHARE, MAIN_SHARE, Noisy
from mechanisms.arrays import Ints
from mechanisms.noise import Laplace, noisy_sums
from policy.types import INTEGER
from rewriter.plan import Key, Measure, Release

Parts = list[tuple[Ints, Fraction]]
_MARGIN = 1 - 1e-12
"""Keeps the rounded shares of an epsilon below the whole."""


def with_population_cell(release: Release) -> Release:
    """The same release, with its hidden key showing."""
    return replace(release, keys=(*release.keys, Key(f"k{len(release.keys)}", INTEGER)), domain=None)


@dataclass(frozen=True)
class Placing:
    """Where each total by group and cell goes: to its side's row and its group's column.

    One last place takes the rows that are in no cell of the population, unweighted.
    """

    place: Ints
    """Negative where the group is not released."""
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

    def exact(self, parts: Parts, weights: Floats) -> tuple[Parts, Fraction]:
        """The weighted parts, in whole numbers, and the largest factor that any cell could have."""
        steps = np.array([int(step) for step in np.append(weights, 1) * STEPS_PER_UNIT], object)
        weighted = [
            (add_by(self.place, totals.astype(object) * steps[self.cell], self.places), unit / STEPS_PER_UNIT)
            for totals, unit in parts
        ]
        return weighted, Fraction(max(map(abs, steps)), STEPS_PER_UNIT)


@dataclass(frozen=True)
class WeightedMeasure:
    drawn: Noisy
    """A row for each of `weight_sets`, and a column per place."""
    lost: Floats
    """What clipping may have taken from each place."""
    reach: float
    """The most that one person adds, unweighted."""
    starved: bool


def weight_sets(model: Propensity) -> list[tuple[Floats, float]]:
    """The weights of each draw, and its share. A cross-check draws its difference, which is smaller."""
    checks = [(weights - model.weights, CHECK_SHARE) for weights in model.checks.values()]
    rest = 1 - MAIN_SHARE - CHECK_SHARE * len(checks)
    return [(model.weights, MAIN_SHARE), (model.variance_weights, rest), *checks]


class WeightedTotals:
    """Reads private data: make one only after the charge."""

    def __init__(
        self, session: QuerySession, prepared: PreparedRelease, keys: pa.Table, groups: int, model: Propensity
    ) -> None:
        release = prepared.release
        assert release.weighted
        self._prepared, self._groups, self._model = prepared, groups, model
        self._noisy_rows, sides = release.weighted.noisy_rows, release.weighted.sides
        self.gathered = session.gather(with_population_cell(release), None)
        self.gathered.keep(Placing.of(self.gathered.keys, keys, groups, sides).place >= 0)
        self.placing = Placing.of(self.gathered.keys, keys, groups, sides)
        self._free: tuple[NoisyRollupSource, Placing] | None = None
        if release.noisy:
            cells = NoisyRollupSource(session, with_population_cell(release))
            found = cells.keys_with(self.gathered.keys.slice(0, 0))
            cells.place(found, len(found))
            self._free = cells, Placing.of(found, keys, groups, sides)

    def draw(self, measure: Measure, draw: Draw | None, mean_weight: float) -> WeightedMeasure:
        parts = [self._paid(draw, mean_weight)] if draw else []
        if self._free and self._free[0].groups:
            parts.append(self._read(measure, *self._free))
        nothing = np.zeros((len(weight_sets(self._model)), self.placing.places))
        return WeightedMeasure(
            Noisy(
                sum((p.drawn.value for p in parts), nothing), sum((p.drawn.variance for p in parts), nothing)
            ),
            sum((part.lost for part in parts), nothing[0]),
            sum(part.reach for part in parts),
            any(part.starved for part in parts),
        )

    def _paid(self, draw: Draw, mean_weight: float) -> WeightedMeasure:
        assert draw.gaussian is None  # Merging cells can raise an L2 norm, and never an L1 norm.
        prepared, places = self._prepared, self.placing.places
        bound = single_bound(prepared, draw, self.gathered, self._groups)
        reach = sensitivity_of(prepared, draw.measure, bound, None)
        parts = [
            (each[0], unit) for each, unit in self.gathered.sums(draw.measure, bound.open, 1, 1, bound.lift)
        ]
        values, variances = [], []
        for weights, share in weight_sets(self._model):
            weighted, largest = self.placing.exact(parts, weights)
            noise = Laplace(draw.epsilon_after(bound.epsilon_spent) * share * _MARGIN)
            values.append(noisy_sums(weighted, reach * largest, noise, places))
            # The noise lies on a grid far finer than the sensitivity, so it is as good as continuous.
            variances.append(np.full(places, 2 * (float(reach * largest) / noise.epsilon) ** 2))
        return WeightedMeasure(
            Noisy(np.array(values), np.array(variances)),
            clipping_allowance(prepared, draw, bound, values[0]) * mean_weight,
            float(reach),
            bound.starved or bound.overflows or sealed_part(prepared.release, draw.measure).starved,
        )

    def _read(self, measure: Measure, cells: NoisyRollupSource, placing: Placing) -> WeightedMeasure:
        """Cells that have their noise already are weighted for free."""
        total, readings = cells.total(measure), list(cells.readings(measure))
        variance = sum((reading.variance() for reading in readings), np.zeros(cells.groups))
        factors = [placing.factors(weights) for weights, _ in weight_sets(self._model)]
        reach = self._noisy_rows
        if measure.kind == "sum":
            bounds = [reading.described.bound * np.abs(reading.weight).max(initial=0) for reading in readings]
            reach = sum(bounds) or math.inf
        return WeightedMeasure(
            Noisy(
                np.array([placing.add(each * total.value) for each in factors]),
                np.array([placing.add(each**2 * variance) for each in factors]),
            ),
            placing.add(factors[0] * np.maximum(total.clipping.high, -total.clipping.low)),
            reach,
            total.starved,
        )
