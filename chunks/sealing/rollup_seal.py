"""Seals rollups: chooses bounds, has each subject clipped to them, and writes the cells to one file.

A `RowEngine` does the work on rows (`rollup_clip`), and hands back only rung counts and cells.
"""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path

import duckdb

from chunks.bounding.measure_sql import key_names
from chunks.bounding.rollup_clip import Bounds, Clipped, Keys, RungCounts
from chunks.bounding.rollup_sql import own_measures
from chunks.bounding.row_engine import DuckRows, RowEngine
from chunks.sealing.noisy_seal import NoisySeal, parts_of_epsilon
from chunks.sealing.rollup_bounds import settle_bound
from chunks.store.cell_format import new_run_file, write_cells
from policy.types import quote_name
from rewriter.facts import NoisyRollup, Run, SealedBound
from rewriter.plan import BAND, CHUNK, WEIGHT, RollupPlan, size_column
from rewriter.rollups import Shared

SMALL_CELL = 5


@dataclass(frozen=True)
class SealedRollup:
    """`bounds` and `noisy` may be published. The rest is exact, and for the owner's report only."""

    bounds: dict[str, SealedBound]
    epsilon_spent: float
    cells: int
    small_cells: int
    """Cells with fewer than SMALL_CELL people."""
    fewest_people: int | None
    lost: dict[str, float]
    """By label: the share of a measure's absolute total that lies above its bounds."""
    noisy: NoisyRollup | None = None


def selections(plan: RollupPlan, shared: Shared | None = None) -> int:
    """How many bounds a seal has to choose privately. A noisy rollup's noise counts as further ones."""
    if plan.noisy:
        return parts_of_epsilon(plan)
    own = (measure for measure in plan.measures if (plan.name, measure.name) not in (shared or {}))
    return sum(measure.bound is None and measure.scaled_like is None for measure in own)


def seal_rollups(
    db: duckdb.DuckDBPyConnection,
    plans: Sequence[RollupPlan],
    *,
    chunks: frozenset[date],
    epsilon: float,
    earlier: Sequence[Run],
    keys: Keys,
    out: Path,
    delta: float = 0,
    shared: Shared | None = None,
    engine: RowEngine | None = None,
) -> dict[str, SealedRollup]:
    """Writes the new file `out`, and spends at most `epsilon`, in equal parts on each bound.

    Each noisy rollup may spend `delta`. Without `engine`, the rows are in `db`.
    """
    each = math.nextafter(epsilon / max(sum(selections(plan, shared) for plan in plans), 1), 0)
    sealers: dict[str, _Sealer] = {}
    for plan in plans:
        history = [_bounds_in(run, plan.name) for run in sorted(earlier, key=lambda run: run.id)]
        noisy = NoisySeal(db, plan, chunks, each * selections(plan), delta) if plan.noisy else None
        sealers[plan.name] = _Sealer(db, noisy.plan if noisy else plan, history, noisy)

    def choose(plan: RollupPlan, rung_counts: RungCounts) -> Bounds:
        lent = {
            measure: sealers[lender].bounds[theirs]
            for (rollup, measure), (lender, theirs) in (shared or {}).items()
            if rollup == plan.name
        }
        return sealers[plan.name].choose(rung_counts, len(chunks), each, lent)

    kept = [sealer.plan for sealer in sealers.values()]
    with (
        new_run_file(db, out),
        closing((engine or DuckRows(db)).clip_rollups(db, kept, keys, choose)) as found,
    ):
        return {name: sealers[name].write(clipped) for name, clipped in zip(sealers, found, strict=True)}


def _bounds_in(run: Run, rollup: str) -> Bounds:
    if rollup not in run.noisy:
        return run.bounds.get(rollup, {})
    kept = run.noisy[rollup].measures.items()
    return {
        name: SealedBound(each.bound, each.bound, starved=each.starved) for name, each in kept if each.bound
    }


class _Sealer:
    """One rollup: `choose` its bounds, then `write` the cells that were clipped to them."""

    def __init__(
        self,
        db: duckdb.DuckDBPyConnection,
        plan: RollupPlan,
        history: Sequence[Bounds],
        noisy: NoisySeal | None,
    ) -> None:
        self._db, self.plan, self._history, self._noisy = db, plan, history, noisy
        self.bounds: dict[str, SealedBound] = {}
        self._costs: list[float] = []

    def choose(self, rung_counts: RungCounts, chunks: int, epsilon: float, lent: Bounds) -> Bounds:
        own = {}
        for index, measure in own_measures(self.plan).items():
            run_counts = partial(rung_counts, f"n{index}")
            earlier = [each[measure.name] for each in self._history if measure.name in each]
            if self._noisy:
                bound, cost = self._noisy.settle(measure, run_counts, earlier)
            elif measure.name in lent:  # Released already, so it is free. This rollup is clipped to it anew.
                bound, cost = lent[measure.name], 0.0
            else:
                bound, cost = settle_bound(
                    measure,
                    run_counts=run_counts,
                    chunk_counts=partial(rung_counts, f"top{index}"),
                    chunks=max(chunks, 1) if self.plan.subject_spans_chunks else 1,
                    epsilon=epsilon,
                    earlier=earlier,
                )
            own[measure.name] = bound
            self._costs.append(cost)
        self.bounds = {each.name: own[each.scaled_like or each.name] for each in self.plan.measures}
        return self.bounds

    def write(self, clipped: Clipped) -> SealedRollup:
        exact, released, costs = self._exact_cells(clipped.cells), None, self._costs
        if self._noisy:
            released = self._noisy.write(self._db.sql(exact).to_arrow_table(), self.bounds)
            costs = [released.epsilon]
        else:
            write_cells(self._db, self.plan.name, exact)
        [(cells, small, fewest)] = self._db.execute(
            f"SELECT COUNT(*), COUNT(*) FILTER (people < {SMALL_CELL}), MIN(people) "
            f"FROM {clipped.cells} WHERE band = 0"
        ).fetchall()
        labels = [measure.label or measure.name for measure in self.plan.measures]
        lost = {labels[index]: removed / (total or 1) for index, (removed, total) in clipped.lost.items()}
        return SealedRollup(self.bounds, math.fsum(costs), cells, small, fewest, lost, released)

    def _exact_cells(self, source: str) -> str:
        dimensions = zip(key_names(self.plan.dimensions), self.plan.dimensions, strict=True)
        columns = [f"chunk AS {CHUNK}", *(f"{name} AS {quote_name(key.name)}" for name, key in dimensions)]
        columns += [f"band AS {BAND}", f"weight AS {WEIGHT}"]
        for index, measure in enumerate(self.plan.measures):
            columns.append(f"t{index} AS {quote_name(measure.name)}")
            if self.bounds[measure.name].banded and not measure.adds_up:
                columns.append(f"size{index} AS {quote_name(size_column(measure.name))}")
        return f"SELECT {', '.join(columns)} FROM {source} ORDER BY slot"
