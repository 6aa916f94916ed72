"""Publishes one run's cells of one rollup, or tops them up.

Privacy: a value at rest is its clipped total plus noise that depends on no row, and a cell that was replaced
is 0. So their totals at any level move with one subject as exact ones would, and get the same `Bounded` as at
the seal. Each gets Gaussian noise out of the allowance, and the rhos add up. Levels and shares follow from
public keys and released bounds. All else reads the noisy totals alone, and only that is written.

A top-up is a new draw, paid in full. It keeps the shares, so least squares treats both draws alike, and their
mean by inverse variance is as good as one draw at the sum of their rhos.

No delay is needed: the work follows from the public grid, and no person adds a cell to it.
"""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pyarrow as pa

from chunks.publishing.folding import folded
from chunks.sealing import shares
from chunks.sealing.cutting import blanked, in_chunks
from chunks.sealing.grid import Level, levels_of, periods_of
from chunks.sealing.rest_noise import Columns, draw_cells, draw_levels, padded
from chunks.sealing.sensitivities import ones_of_level, totals_of_level
from chunks.store.publications import PublishedCells
from chunks.store.published_runs import PublishedMeasure
from chunks.store.rest_cells import RestCells, as_lists, level_column, ones_column
from mechanisms.allowance import Allowance
from mechanisms.arrays import Ints
from rewriter.facts import Run
from rewriter.plan import CHUNK, Measure


class Drawing:
    """`measures` go by the run's names. `old` is what was published of it before."""

    def __init__(
        self,
        run: Run,
        rollup: str,
        measures: Mapping[str, Measure],
        cells: pa.Table,
        old: PublishedCells | None,
    ) -> None:
        self._measures, self._cells, self._old = measures, RestCells(cells), old
        self._bounds, self._stored = run.bounds[rollup], run.rest[rollup].measures
        self._rested = run.rest[rollup]
        self._live = in_chunks(cells, [None, *run.chunks])
        dimensions = [name for name, column in run.layouts[rollup].items() if column.kind == "dimension"]
        self._possible = levels_of(cells, dimensions)
        self._shares = {n: old.measures[n].shares if old else self._first_shares(n) for n in measures}
        used = {level for name in measures for level in (*self._shares[name], *self._stored[name].variances)}
        chunk = periods_of(cells, "chunk")
        self._levels = {number: self._level(number, chunk) for number in sorted(used)}

    def draw(self, allowance: Allowance) -> PublishedCells:
        columns: Columns = {CHUNK: self._cells.table[CHUNK]}
        columns |= {level_column(n): pa.array(level.place) for n, level in self._levels.items() if n}
        described, weights = {}, [sum(each.values()) for each in self._shares.values()]
        for name, part in zip(self._measures, allowance.split(weights), strict=True):
            stored = self._stored[name]
            drawn, variances = self._draw_ones(name, part) if stored.ones_of else self._draw_cells(name, part)
            if self._old:
                before = self._old.measures[name].variances
                variances = {level: 1 / (1 / each + 1 / before[level]) for level, each in variances.items()}
            columns |= drawn
            described[name] = PublishedMeasure(
                variances, stored.grid, stored.edges, stored.ones_of, shares=self._shares[name]
            )
        cells = PublishedCells(blanked(pa.table(columns), described, ~self._live), described)
        places = [level.place for level in self._possible]
        return folded(cells, self._measures, self._rested, self._bounds, places, self._live)

    def _first_shares(self, name: str) -> dict[int, float]:
        bound, stored = self._bounds[name], self._stored[name]
        if stored.ones_of:
            by_level = dict.fromkeys(stored.variances, 1.0)
        else:
            by_level = shares.by_level(
                self._possible, 1, bound.chunk / bound.run if bound.run else 1, added=0
            )
        weights = {each: shares.published_weight(measure) for each, measure in self._measures.items()}
        part = float(weights[name] / sum(weights.values())) / sum(by_level.values())
        return {level: part * share for level, share in by_level.items()}

    def _level(self, number: int, chunk: Ints) -> Level:
        """As it is stored, if it is. It gets less noise only if it is seen to keep chunks apart."""
        known = [each for each in (self._old, self._cells) if each]
        known = [each for each in known if not number or level_column(number) in each.table.column_names]
        place = known[0].level(number).place if known else self._possible[number].place
        count = int(place.max()) + 1
        chunk_of_total = np.zeros(count, np.int64)
        chunk_of_total[place] = chunk
        return Level("chunk" if (chunk_of_total[place] == chunk).all() else "run", frozenset(), place, count)

    def _draw_cells(self, name: str, allowance: Allowance) -> tuple[Columns, dict[int, float]]:
        grid = self._stored[name].grid
        at = partial(totals_of_level, self._cells.values(name), bound=self._bounds[name], grid=grid)
        noisy, variances = draw_cells(at, self._levels, self._shares[name], allowance, grid)
        if self._old:
            noisy = _mean(noisy, variances[0], self._old.values(name), self._old.measures[name].variances[0])
        return {name: as_lists(noisy)}, variances

    def _draw_ones(self, name: str, allowance: Allowance) -> tuple[Columns, dict[int, float]]:
        by_level, measure, columns = self._shares[name], self._measures[name], Columns()
        stored = (
            ones_of_level(self._cells.ones(name, n), self._levels[n], measure, self._bounds[name])
            for n in by_level
        )
        drawn, variances = draw_levels(stored, by_level, allowance, self._stored[name].grid)
        for n, noisy in zip(by_level, drawn, strict=True):
            if self._old:
                noisy = _mean(
                    noisy, variances[n], self._old.ones(name, n), self._old.measures[name].variances[n]
                )
            columns[ones_column(name, n)] = padded(pa.array(noisy), len(self._live))
        return columns, variances


def _mean(new: Ints, of_new: float, old: Ints, of_old: float) -> Ints:
    """By inverse variance."""
    return np.asarray(old + np.rint((new - old) * (of_old / (of_old + of_new))).astype(np.int64))
