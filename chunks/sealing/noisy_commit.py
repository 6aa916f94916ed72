"""Commits cells that got their noise elsewhere, such as in a federated round, as a sealed run.

The caller answers for their privacy: every analyst can read them, free.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from chunks.bounding.grouping import arrow_type
from chunks.sealing.workspace import Workspace, open_workspace
from chunks.store import retention
from chunks.store.catalog import Period, Receipt, Seal, StoredRun, StoredTable
from chunks.store.cell_format import new_run_file
from chunks.store.home import Home
from chunks.store.noisy_cells import NoisyColumn, describe_cells, write_noisy_cells
from policy.errors import BadInput, did_you_mean
from rewriter.facts import FULL_DETAIL, Facts, NoisyMeasure, Run
from rewriter.plan import CHUNK, DETAIL, Measure, RollupPlan
from rewriter.rollups import plan_rollup


@dataclass(frozen=True)
class NoisyValues:
    values: ArrayLike
    """A signed number for each cell, or for a histogram a row of bins for each cell."""
    variance: ArrayLike
    """Of a value or of one bin: one number, or one for each cell."""
    unit: float = 1
    """What a value of 1 stands for. `variance` is in the values' own scale."""
    edges: Sequence[float] = ()
    """For a histogram: rising, and one more than there are bins."""


@dataclass(frozen=True)
class NoisyCells:
    measures: Mapping[str, NoisyValues]
    """By `Measure.label` or name. Queries that need a measure which is left out are refused."""
    dimensions: Sequence[Sequence[object]] = ()
    """In the order of the rollup's GROUP BY, each with a value for each cell."""
    thresholded: bool = False
    """Small groups were left out, and answers should say so."""
    details: Sequence[int] = ()
    """For each cell, if some pool other keys. See FULL_DETAIL."""


def commit_noisy_run(
    home: Home,
    rollups: Mapping[str, NoisyCells],
    *,
    day: date | None,
    epsilon: Decimal,
    delta: Decimal = Decimal(0),
    mechanism: str = "laplace",
    tag: str = "",
) -> int:
    """Adds a run to the chunk that holds `day`, and a seal's line to the costs. Returns the run's id.

    If a run has this `tag` already, nothing changes.
    """
    with open_workspace(home) as work:
        facts = work.contents.facts(work.policy, work.today)
        if tag and (done := [run.id for run in facts.runs if run.tag == tag]):
            return done[0]
        plans = [_plan(name, facts) for name in rollups]
        if len({plan.table for plan in plans}) != 1:
            raise BadInput("A run holds rollups of exactly one table.", "Commit each table's on their own.")
        table = plans[0].table
        chunk = chunk_for_cells(table, day, facts)
        written, kept = work.scratch / "run.duckdb", {}
        with new_run_file(work.db, written):
            for plan in plans:
                keys, columns = _checked(plan, rollups[plan.name], chunk)
                write_noisy_cells(work.db, plan.name, keys, columns)
                private = tuple(key.name for key in plan.dimensions if rollups[plan.name].thresholded)
                kept[plan.name] = describe_cells(
                    keys, columns, private=private, epsilon=float(epsilon), delta=float(delta),
                    mechanism=mechanism,
                )  # fmt: skip
        return add_run(work, Run(0, table, frozenset({chunk}), {}, kept, tag), written, epsilon, delta)


def add_run(work: Workspace, run: Run, written: Path, epsilon: Decimal, delta: Decimal) -> int:
    """Commits a run that no rows stand behind, under the next free id."""
    facts, now = work.contents.facts(work.policy, work.today), work.home.clock()
    run = replace(run, id=max((each.id for each in facts.runs), default=0) + 1)
    stored = work.contents.tables.setdefault(run.table, StoredTable(facts.tables[run.table]))
    stored.facts = replace(stored.facts, covered=stored.facts.covered | run.chunks, watermark=date.max)
    receipt = Receipt(now, run.table, tuple(sorted(run.chunks)), (*run.bounds, *run.noisy))
    work.contents.runs.append(StoredRun(run, work.home.adopt(written, "sealed")))
    work.contents.seals.append(Seal(now, epsilon, delta, (receipt,)))
    work.home.commit(work.contents)
    return run.id


def _plan(name: str, facts: Facts) -> RollupPlan:
    if name not in facts.policy.rollups:
        raise BadInput(f"The policy has no rollup {name}.", did_you_mean(name, facts.policy.rollups))
    return plan_rollup(name, facts)


def chunk_for_cells(table: str, day: date | None, facts: Facts) -> date:
    policy = facts.policy
    if policy.tables[table].keep_days != 0 or facts.tables[table].watermark not in (date.min, date.max):
        raise BadInput(f"{table} keeps rows, so it cannot take noisy cells.", "Give it `keep_rows: 0d`.")
    whole = retention.policy_range(policy, table, facts.today)
    if whole and not (day and whole.first <= day <= whole.last):
        raise BadInput(
            f"The cells need a day in the time range of {table}, {whole.first} to {whole.last}.",
            "Correct the day, or widen the range in the policy.",
        )
    [chunk] = retention.chunks_of(policy, table, Period(day, day) if day else None)
    return chunk


def _checked(plan: RollupPlan, cells: NoisyCells, chunk: date) -> tuple[pa.Table, dict[str, NoisyColumn]]:
    known = {name: measure for measure in plan.measures for name in (measure.name, measure.label)}
    count = len(cells.dimensions[0]) if cells.dimensions else 1
    try:
        keys = {CHUNK: pa.array([chunk] * count, pa.date32())}
        for key, values in zip(plan.dimensions, cells.dimensions, strict=True):
            keys[key.name] = pa.array(values).cast(arrow_type(key.type))
        keys[DETAIL] = pa.array(cells.details or [FULL_DETAIL] * count, pa.int64())
        columns = {
            known[name].name: _column(known[name], each, count) for name, each in cells.measures.items()
        }
        return pa.table(keys), columns
    except (KeyError, ValueError, pa.ArrowException) as error:
        raise BadInput(
            f"The cells do not fit the rollup {plan.name}: {error}.",
            f"It has {len(plan.dimensions)} dimensions, and {', '.join(m.label for m in plan.measures)}.",
        ) from None


def _column(measure: Measure, given: NoisyValues, cells: int) -> NoisyColumn:
    values = np.asarray(given.values, np.float64) * given.unit
    variances = np.broadcast_to(np.asarray(given.variance, np.float64) * given.unit**2, cells)
    bins = (len(given.edges) - 1,) if measure.kind == "histogram" else ()
    if measure.kind == "distinct" or values.shape != (cells, *bins) or not (np.diff(given.edges) > 0).all():
        raise ValueError(f"{measure.label} needs a number, or bins between rising edges, for each cell")
    if not (np.isfinite(values).all() and np.isfinite(variances).all() and (variances >= 0).all()):
        raise ValueError(f"{measure.label} needs finite values, and variances that are not negative")
    typical = float(variances.mean()) if cells else 0.0
    return NoisyColumn(values, NoisyMeasure(typical, edges=tuple(map(float, given.edges))), variances)
