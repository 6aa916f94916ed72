"""Seals rollups: chooses bounds, clips each owner, and writes the cells to one file.

The work on rows is SQL (`rollup_sql`), so it can spill. A `RowEngine` runs it, and hands back only
rung counts and cells.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path

import duckdb
import pyarrow as pa

from chunks import rollup_sql
from chunks.cell_format import new_run_file, pack_histogram, write_cells
from chunks.measure_sql import key_names
from chunks.noisy_seal import NoisySeal, parts_of_epsilon
from chunks.rollup_bounds import is_whole, settle_bound
from chunks.rollup_sql import CELLS, RollupSql
from chunks.row_engine import DuckRows, RowEngine, spans
from policy.types import quote_name
from rewriter.facts import NoisyRollup, Run, SealedBound
from rewriter.plan import CHUNK, WEIGHT, RollupPlan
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
    """By label: the share of a measure's absolute total that clipping removed."""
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
    keys: Callable[[str], bytes],
    out: Path,
    delta: float = 0,
    shared: Shared | None = None,
    engine: RowEngine | None = None,
) -> dict[str, SealedRollup]:
    """Writes the new file `out`, and spends at most `epsilon`, in equal parts on each bound.

    Each noisy rollup may spend `delta`. Without `engine`, the rows are in `db`.
    """
    each = math.nextafter(epsilon / max(sum(selections(plan, shared) for plan in plans), 1), 0)
    sealed: dict[str, SealedRollup] = {}
    with new_run_file(db, out):
        for plan in plans:
            history = [_bounds_in(run, plan.name) for run in sorted(earlier, key=lambda run: run.id)]
            noisy = NoisySeal(db, plan, chunks, each * selections(plan), delta) if plan.noisy else None
            lent = {
                measure: sealed[lender].bounds[theirs]
                for (rollup, measure), (lender, theirs) in (shared or {}).items()
                if rollup == plan.name
            }
            with ExitStack() as cleanup:
                sealer = _Sealer(db, engine or DuckRows(db), noisy.plan if noisy else plan, keys, cleanup)
                sealed[plan.name] = sealer.seal(len(chunks), each, history, noisy, lent)
    return sealed


def _bounds_in(run: Run, rollup: str) -> Mapping[str, SealedBound]:
    if rollup not in run.noisy:
        return run.bounds.get(rollup, {})
    kept = run.noisy[rollup].measures.items()
    return {
        name: SealedBound(each.bound, each.bound, starved=each.starved) for name, each in kept if each.bound
    }


class _Sealer:
    def __init__(
        self,
        db: duckdb.DuckDBPyConnection,
        engine: RowEngine,
        plan: RollupPlan,
        keys: Callable[[str], bytes],
        cleanup: ExitStack,
    ) -> None:
        self._db = db
        self._engine = engine
        self._plan = plan
        self._keys = keys
        self._cleanup = cleanup
        self._sql = RollupSql(plan, keys("pick"))

    def seal(
        self,
        chunks: int,
        epsilon: float,
        history: Sequence[Mapping[str, SealedBound]],
        noisy: NoisySeal | None,
        lent: Mapping[str, SealedBound],
    ) -> SealedRollup:
        self._make(rollup_sql.TOTALS, self._sql.totals())
        self._make(rollup_sql.CHUNK_NORMS, self._sql.chunk_norms())
        self._make(rollup_sql.RUN_NORMS, self._sql.run_norms())
        own = {i: each for i, each in enumerate(self._plan.measures) if each.scaled_like is None}
        rung_counts = self._engine.rung_counter(
            {f"{norm}{i}": is_whole(each) for i, each in own.items() for norm in ("n", "top")}
        )
        bounds, lost, costs = {}, {}, []
        for index, measure in own.items():
            run_counts = partial(rung_counts, f"n{index}")
            earlier = [each[measure.name] for each in history if measure.name in each]
            if noisy:
                bound, cost = noisy.settle(measure, run_counts, earlier)
            elif measure.name in lent:  # Released already, so it is free. This rollup is clipped to it anew.
                bound, cost = lent[measure.name], 0.0
            else:
                bound, cost = settle_bound(
                    measure,
                    run_counts=run_counts,
                    chunk_counts=partial(rung_counts, f"top{index}"),
                    chunks=max(chunks, 1) if self._plan.owner_spans_chunks else 1,
                    epsilon=epsilon,
                    earlier=earlier,
                )
            bounds[measure.name] = bound
            costs.append(cost)
            self._make(rollup_sql.scales(index), self._sql.scales(index, bound))
            share = self._engine.fetch(self._sql.lost_share(index, bound))[0][0].as_py()
            lost[measure.label or measure.name] = share
        bounds = {
            measure.name: bounds[measure.scaled_like or measure.name] for measure in self._plan.measures
        }
        self._make(CELLS, self._sql.cells(bounds))
        self._cleanup.enter_context(self._engine.shared_with(self._db, CELLS))
        exact, released = self._exact_cells(bounds), None
        if noisy:
            released = noisy.write(self._db.sql(exact).to_arrow_table(), bounds)
            costs = [released.epsilon]
        else:
            write_cells(self._db, self._plan.name, exact)
        [(cells, small, fewest)] = self._db.execute(
            f"SELECT COUNT(*), COUNT(*) FILTER (people < {SMALL_CELL}), MIN(people) FROM {CELLS}"
        ).fetchall()
        return SealedRollup(bounds, math.fsum(costs), cells, small, fewest, lost, released)

    def _make(self, table: str, sql: str) -> None:
        self._cleanup.enter_context(self._engine.table(table, sql))

    def _exact_cells(self, bounds: Mapping[str, SealedBound]) -> str:
        dimensions = zip(key_names(self._plan.dimensions), self._plan.dimensions, strict=True)
        columns = [f"chunk AS {CHUNK}", *(f"{name} AS {quote_name(key.name)}" for name, key in dimensions)]
        columns.append(f"weight AS {WEIGHT}")
        source = CELLS
        for index, measure in enumerate(self._plan.measures):
            columns.append(f"t{index} AS {quote_name(measure.name)}")
            if measure.kind in ("distinct", "histogram"):
                pack = self._sketches if measure.kind == "distinct" else self._histograms
                packed = pack(index, bounds[measure.name])
                table = {
                    "cell": pa.array(list(packed), pa.int64()),
                    f"t{index}": pa.array(list(packed.values()), pa.large_binary()),
                }
                name = f"seal_packed_{index}"
                self._db.register(name, pa.table(table))
                self._cleanup.callback(self._db.unregister, name)
                source += f" LEFT JOIN {name} USING (cell)"
        return f"SELECT {', '.join(columns)} FROM {source} ORDER BY {CELLS}.cell"

    def _sketches(self, index: int, bound: SealedBound) -> dict[int, bytes]:
        return self._engine.bitmaps(self._sql.kept_values(index, bound), self._keys("sketch"))

    def _histograms(self, index: int, bound: SealedBound) -> dict[int, bytes]:
        table = self._engine.fetch(self._sql.histograms(index, bound))
        table = table.sort_by([("cell", "ascending"), ("bin", "ascending")])
        cells, bins, weights = (column.to_numpy() for column in table.columns)
        return {cell: pack_histogram(bins[span], weights[span]) for cell, span in spans(cells)}
