"""Turns the exact cells of a table's rollups into cells at rest: at a seal, or later for `blur`.

Privacy: `listing` pays for all that analysts see of the result. `rest_noise` and `rest_sketches` each get one
allowance for each run, which all its rollups share.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from fractions import Fraction
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chunks.bounding.grouping import arrow_type
from chunks.sealing import rest_sketches, shares
from chunks.sealing.band_edges import as_numbers
from chunks.sealing.chooser import Chooser
from chunks.sealing.grid import Axis, Grid
from chunks.sealing.listing import Listing
from chunks.sealing.rest_noise import Columns, add_rest_noise
from chunks.sealing.sensitivities import ExactCells
from chunks.sealing.workspace import Workspace
from chunks.store.rest_cells import level_column, read_unions, write_unions
from mechanisms.allowance import Allowance
from mechanisms.bands import RATIO
from policy.errors import Refused
from rewriter.facts import RestMeasure, RestRollup, SealedBound
from rewriter.plan import BAND, Measure, RollupPlan, pooled_column
from sketches.bitmap import Shape

_DRAWS = 150_000
"""About how many noisy values a run stores before it saves on bands and bins. They take a few seconds."""
_USUAL_BINS, _FEWEST_BINS, _MOST_BINS = 32, 8, 256


@dataclass(frozen=True)
class ExactRun:
    """One run's exact cells of one rollup."""

    id: int
    chunks: frozenset[date]
    bounds: Mapping[str, SealedBound]
    cells: pa.Table
    shape: Shape


@dataclass(frozen=True)
class Rested:
    cells: pa.Table
    bounds: Mapping[str, SealedBound]
    described: RestRollup
    pooled_shares: Mapping[str, float]
    """Exact, and for the owner's report only: by dimension, the share of rows that were pooled."""
    beyond_bands: Mapping[str, float]
    """Likewise, by count or sum: the share that was too far above its bound for the last band."""


class AtRest:
    """`plans` are the table's rollups. Its `listing` must be funded before `blur`.

    Those with `noise: query` leave their shares unspent, as they may be blurred later.
    """

    def __init__(
        self,
        work: Workspace,
        plans: Sequence[RollupPlan],
        chooser: Chooser,
        bounds: int,
        *,
        selects_years: bool,
        by_hand: bool = True,
    ) -> None:
        plans = [plan for plan in plans if not plan.noisy]
        self._work, self._plans, self._by_hand = work, plans, by_hand
        resting = [plan for plan in plans if plan.axes is not None]
        self._rho = Fraction(work.policy.seal.rest_rho)
        selects_years &= work.policy.seal.delta > 0
        self.listing = Listing(resting, chooser, bounds, selects_years=selects_years)
        self._allowances: dict[int, tuple[Allowance, Allowance]] = {}
        # Read now: no other sealed file can be opened while a run is being written.
        stored = work.contents.unions
        self._unions = {
            plan.name: read_unions(work.db, work.home.file(stored[plan.name])) if plan.name in stored else []
            for plan in plans
        }
        self._updated: set[str] = set()
        distinct = [(plan, each) for plan in plans for each in plan.measures if each.kind == "distinct"]
        self._all_people = min(
            ((plan, each) for plan, each in distinct if each.once_per_group),
            key=lambda pair: (
                pair[0].name not in work.contents.unions,
                not any(pair[0].name in each.run.rest for each in work.contents.runs),
                pair[0].axes is None,
                pair[0].filtered,
                len(pair[0].joined),
            ),
            default=None,
        )
        self._others = [pair for pair in distinct if self._wants_sketches(*pair)]

    def blur(self, plan: RollupPlan, runs: Sequence[ExactRun]) -> list[Rested]:
        """Keys and bins are chosen once, for all of `runs`."""
        runs = [_in_one_band(plan, run) for run in runs]
        exact = [run.cells for run in runs]
        dimensions, pooled = self.listing.dimensions(self._work.db, plan, exact)
        times = [self.listing.time(plan, run.chunks, exact) for run in runs]
        axes = [[time, *dimensions] for time, _ in times]
        grids = [self._grid(plan, its, its_pooled) for its, (_, its_pooled) in zip(axes, times, strict=True)]
        self.listing.remember(plan, axes[-1][1:])
        placed = []
        for run, grid, (time, _) in zip(runs, grids, times, strict=True):
            # The cell that pools time may hold all that a subject has.
            bounds = {name: replace(b, chunk=b.run) if time.pools else b for name, b in run.bounds.items()}
            placed.append(ExactCells(plan, bounds, run.cells, grid.place(run.cells), grid.count, run.shape))

        draws = _DRAWS // len(self._plans)
        wanted = _USUAL_BINS * max(float(self._rho / 10), 1) ** 0.2
        bins = int(max(min(wanted, _MOST_BINS, draws / max(grid.count for grid in grids)), _FEWEST_BINS))
        histograms = (each for each in plan.measures if each.kind == "histogram")
        edges = {each.name: self.listing.edges(plan, each, placed, bins) for each in histograms}
        rested = []
        for run, grid, cells, (_, its_pooled) in zip(runs, grids, placed, times, strict=True):
            for_noise, for_sketches = self._share_of(plan, run.id)
            rho = float(for_noise.epsilon)
            columns, measures = add_rest_noise(cells, grid, edges, for_noise, draws)
            flip_epsilon = sum(
                self._add_sketches(cells, grid, each, for_sketches, columns, measures)
                for each in plan.measures
            )
            banded = {each.name: as_numbers(each.listed[each.name]) for each in dimensions if each.banded}
            described = RestRollup(measures, grid.count, pooled | its_pooled, rho, flip_epsilon, banded)
            rested.append(_assembled(cells, grid, columns, described))
        return rested

    def union_files(self) -> dict[str, Path]:
        """Writes the unions that changed to scratch."""
        places = {name: place for place, name in enumerate(self._work.policy.rollups)}
        files = {
            name: self._work.scratch / f"unions{places[name]}.duckdb"
            for name in self._updated
            if self._unions[name]
        }
        for name, file in files.items():
            write_unions(self._work.db, file, self._unions[name])
        return files

    def _grid(self, plan: RollupPlan, axes: list[Axis], pooled: dict[str, float]) -> Grid:
        """A scheduled seal pools new values, then reused ones, until its grid fits: in `axes` and `pooled`.

        If it stopped, it would select anew at every try, uncharged, and the watermark would show the results.
        """
        while True:
            try:
                return Grid(plan.name, axes[0], axes[1:])
            except Refused:
                spare = [each.selected for each in axes]
                spare = spare if any(spare) else [len(each.listed) - 1 if each.reused else 0 for each in axes]
                if self._by_hand or not any(spare):
                    raise
            widest = axes[place := spare.index(max(spare))]
            fewer = spare[place] // 10 + 1
            listed = widest.listed.slice(0, len(widest.listed) - fewer)
            axes[place], pooled[widest.name] = (
                replace(widest, listed=listed, selected=max(widest.selected - fewer, 0)),
                0,
            )

    def _share_of(self, plan: RollupPlan, run: int) -> tuple[Allowance, Allowance]:
        """The rollup's part of the run's rho, and the run's allowance for other sketches."""
        noise, sketches = self._allowances.setdefault(
            run, (Allowance.at_rest(self._rho), Allowance(self._rho))
        )
        return noise.part(self._parts_of_rho[plan.name]), sketches

    @cached_property
    def _parts_of_rho(self) -> dict[str, Fraction]:
        priorities = {name: Fraction(each.priority) for name, each in self._work.policy.rollups.items()}
        weights = {p.name: priorities[p.name] * sum(map(shares.rest_weight, p.measures)) for p in self._plans}
        whole = sum(weights.values())
        return {name: Fraction(weight) / whole for name, weight in weights.items()}

    def _wants_sketches(self, plan: RollupPlan, measure: Measure) -> bool:
        """Counts of people need sketches by dimension only to span time."""
        if not self._work.policy.rollups[plan.name].sketches:
            return False
        timed = self._work.policy.time_of(plan.table) is not None
        return not measure.once_per_group or (
            timed and (bool(plan.dimensions) or (plan, measure) != self._all_people)
        )

    def _add_sketches(
        self,
        cells: ExactCells,
        grid: Grid,
        measure: Measure,
        for_others: Allowance,
        columns: Columns,
        measures: dict[str, RestMeasure],
    ) -> float:
        """Adds to `columns` and `measures`, and returns what that costs a person in one chunk."""
        plan, wanted, flips, united = cells.plan, [], dict[int, float](), None
        if of_all := (plan, measure) == self._all_people:
            wanted.append(([grid.chunk_level], Allowance(self._rho)))
            if clock := self._work.policy.time_of(plan.table):
                rest_sketches.unite(self._unions[plan.name], cells, grid, measure, clock.chunk, self._rho)
                united = grid.chunk_level
                self._updated.add(plan.name)
        if (plan, measure) in self._others:
            levels = [level for level in (0, grid.chunk_level) if not (of_all and level == grid.chunk_level)]
            wanted.append((levels, for_others.part(Fraction(1, len(self._others)))))
        cost = 0.0
        for levels, allowance in wanted:
            epsilon = float(allowance.epsilon)
            added, chances = rest_sketches.flip_level(cells, grid, measure, levels, allowance)
            columns |= added
            flips |= chances
            cost += epsilon * bool(added)
        measures[measure.name] = replace(measures[measure.name], flips=flips, united=united)
        return cost


def typed_keys(plan: RollupPlan, cells: pa.Table) -> pa.Table:
    for key in plan.dimensions:
        cells = cells.set_column(
            cells.column_names.index(key.name), key.name, cells[key.name].cast(arrow_type(key.type))
        )
    return cells


def _in_one_band(plan: RollupPlan, run: ExactRun) -> ExactRun:
    """Sketches and histograms have no bands at rest, so their lowest bands join under one bound."""
    cells, bounds = typed_keys(plan, run.cells), dict(run.bounds)
    for name in (each.name for each in plan.measures if not each.adds_up and bounds[each.name].banded):
        bound, lift = bounds[name], 2 if bounds[name].starved else 1
        bounds[name] = replace(
            bound, run=bound.run * RATIO**lift, chunk=bound.chunk * RATIO**lift, banded=False
        )
        kept = pc.if_else(pc.less_equal(cells[BAND], lift), cells[name], None)
        cells = cells.set_column(cells.column_names.index(name), name, kept)
    return replace(run, cells=cells, bounds=bounds)


def _assembled(cells: ExactCells, grid: Grid, columns: Columns, described: RestRollup) -> Rested:
    table, bounds = grid.keys, dict(cells.bounds)
    used = {
        level
        for each in described.measures.values()
        for level in (*each.variances, *each.flips, each.united or 0)
    }
    columns |= {level_column(level): pa.array(grid.levels[level].place) for level in sorted(used - {0})}
    rows = (
        cells.table[cells.plan.measures[0].name].to_numpy()
        * np.float64(RATIO) ** cells.table[BAND].to_numpy()
    )
    pooled = {
        name: float(rows[table[pooled_column(name)].to_numpy()[cells.place]].sum() / (rows.sum() or 1))
        for name in described.pooled
    }
    for measure in cells.plan.measures:
        if measure.once_per_group and bounds[measure.name].chunk >= grid.count:  # Nobody can be above it.
            bounds[measure.name] = replace(bounds[measure.name], starved=False, clipped_people=0)
    totals = [each.name for each in cells.plan.measures if each.adds_up]
    beyond = {name: _beyond_bands(cells.table, name, len(columns[name][0])) for name in totals}
    for name, column in columns.items():
        table = table.append_column(name, column)
    return Rested(table, bounds, described, pooled, beyond)


def _beyond_bands(exact: pa.Table, name: str, bands: int) -> float:
    amounts, band = np.abs(exact[name].to_numpy()), exact[BAND].to_numpy()
    whole, kept = (float(amounts @ np.float64(RATIO) ** each) for each in (band, np.minimum(band, bands - 1)))
    return (whole - kept) / (whole or 1)
