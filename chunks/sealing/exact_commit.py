"""Commits exact totals that were added up elsewhere, in a federated round without noise, as a sealed run.

Queries pay for their noise. The caller answers for the bounds: no person may have added more.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pyarrow as pa

from chunks.bounding.grouping import arrow_type
from chunks.sealing.noisy_commit import add_run, chunk_for_cells
from chunks.sealing.workspace import open_workspace
from chunks.store.cell_format import new_run_file, write_cells
from chunks.store.home import Home
from mechanisms.arrays import BigInts
from rewriter.facts import Run, SealedBound
from rewriter.plan import CHUNK, WEIGHT
from rewriter.rollups import plan_rollup


@dataclass(frozen=True)
class ExactValues:
    totals: BigInts
    grid: int
    bound: int
    """Like the totals, in units of 2 ** grid."""


def commit_exact_run(
    home: Home,
    rollup: str,
    dimensions: Sequence[Sequence[object]],
    measures: Mapping[str, ExactValues],
    weights: BigInts,
    *,
    day: date | None,
    tag: str,
) -> None:
    """Nothing happens if a run has this tag already."""
    with open_workspace(home) as work:
        facts = work.contents.facts(work.policy, work.today)
        if any(run.tag == tag for run in facts.runs):
            return
        plan = plan_rollup(rollup, facts)
        chunk = chunk_for_cells(plan.table, day, facts)
        columns = {CHUNK: pa.array([chunk] * len(weights), pa.date32())}
        for key, values in zip(plan.dimensions, dimensions, strict=True):
            columns[key.name] = pa.array(values).cast(arrow_type(key.type))
        columns[WEIGHT] = pa.array(weights.tolist(), pa.int64())
        bounds = {}
        for name, measure in measures.items():
            columns[name] = pa.array(measure.totals.tolist(), pa.int64())
            bound = math.ldexp(measure.bound, measure.grid)
            bound = bound if measure.bound < 2**53 else math.nextafter(bound, math.inf)
            bounds[name] = SealedBound(bound, bound, measure.grid)
        written = work.scratch / "run.duckdb"
        work.db.register("exact_cells", pa.table(columns))
        with new_run_file(work.db, written):
            write_cells(work.db, rollup, "FROM exact_cells")
        run = Run(0, plan.table, frozenset({chunk}), {rollup: bounds}, tag=tag)
        add_run(work, run, written, Decimal(0), Decimal(0))
