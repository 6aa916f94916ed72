"""A round's opened totals become a sealed run of its rollup. Doing it again changes nothing."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import date, datetime
from decimal import Decimal
from fractions import Fraction
from functools import partial

import numpy as np
import pyarrow as pa

from chunks.bounding.grouping import arrow_type
from chunks.sealing.blurring import blur_runs, to_blur
from chunks.sealing.chooser import Chooser
from chunks.sealing.commit import Kept, commit_runs
from chunks.sealing.workspace import open_workspace
from chunks.store import retention
from chunks.store.catalog import Period, Receipt, StoredTable
from chunks.store.cell_format import new_run_file, write_cells
from chunks.store.home import Home
from chunks.store.migration import released_layout
from chunks.store.noisy_cells import NoisyColumn, describe_cells, noisy_cells
from federated.design import Recipe, Stored
from federated.search import frequent_strings
from federated.totals import NoisyCounts, Tiers, estimates, split, tiers_seen
from hushql.device.config import RoundConfig, Search
from hushql.device.forms import Form, evaluate
from mechanisms.arrays import Ints
from mechanisms.band_estimates import TAIL
from mechanisms.keys import WEIGHT_UNIT
from policy.errors import BadInput, Refused
from rewriter.facts import FULL_DETAIL, Facts, NoisyMeasure, NoisyRollup, Run, SealedBound
from rewriter.plan import BAND, CHUNK, DETAIL, WEIGHT
from rewriter.rollup_shape import COUNT, shape_of
from rewriter.rollups import plan_rollup

_RARE_KEYS, _UNDECLARED_KEYS = 1, 0
"""The detail of a cell that pools them."""

Cells = tuple[pa.Table, dict[str, SealedBound] | NoisyRollup]
"""A rollup's stored cells, with their bounds if they are exact, or else the description of their noise."""


def publish(home: Home, recipe: Recipe, config: RoundConfig, opened: Ints) -> None:
    with home.reading() as snapshot:
        unchanged = _is_unchanged(recipe, snapshot.facts)
    if not unchanged:
        raise Refused(
            f"The rollup {recipe.name} has changed since its round was opened, so the totals wait.",
            "Put it back in the policy as it was, or cancel the round.",
        )
    dimensions, fill = _dimensions(config), partial(_exact, recipe, config, opened)
    if config.noise != "none":
        parts = estimates(config, opened)
        if isinstance(config.search, Search):
            strings, counts = frequent_strings(config.search, parts[0])
            dimensions, parts = [[*strings, None]], [counts]
        fill = partial(_noisy, recipe, config, parts, tiers_seen(config, opened))
    commit_round(home, recipe.name, dimensions, fill, day=recipe.day, tag=config.digest.hex())


def _is_unchanged(recipe: Recipe, facts: Facts) -> bool:
    """Whether the rollup still has the SQL, measures and order of dimensions that the recipe is for."""
    now = facts.policy.rollups.get(recipe.name)
    if now is None or (now.sql, now.noise == "seal") != (recipe.rollup.sql, recipe.rollup.noise == "seal"):
        return False
    shape = shape_of(recipe.name, facts)
    return list((recipe.layout or released_layout(shape)).items()) == list(shape.layout.items())


def commit_round(
    home: Home,
    rollup: str,
    dimensions: Sequence[Sequence[object]],
    fill: Callable[[pa.Table], Cells],
    *,
    day: date | None,
    tag: str,
) -> None:
    """Adds a run to the chunk that holds `day`, unless one has this tag. `fill` adds measures to the keys."""
    with open_workspace(home) as work:
        facts = work.contents.facts(work.policy, work.today)
        if any(run.tag == tag for run in facts.runs):
            return
        plan = plan_rollup(rollup, facts)
        chunk = _chunk_of(plan.table, day, facts)
        keys = {CHUNK: pa.array([chunk] * (len(dimensions[0]) if dimensions else 1), pa.date32())}
        for key, values in zip(plan.dimensions, dimensions, strict=True):
            keys[key.name] = pa.array(values).cast(arrow_type(key.type))
        (cells, described), written = fill(pa.table(keys)), work.scratch / "run.duckdb"
        run = Run(
            0,
            plan.table,
            frozenset({chunk}),
            {},
            tag=tag,
            layouts={rollup: plan.layout},
            sketch_keys={rollup: plan.sketch_key},
        )
        with new_run_file(work.db, written, run.layouts):
            write_cells(work.db, rollup, cells)
        if isinstance(described, NoisyRollup):
            run = replace(run, noisy={rollup: described})
        else:
            run = replace(run, bounds={rollup: described})
        stored = work.contents.tables.setdefault(plan.table, StoredTable(facts.tables[plan.table]))
        stored.facts = replace(stored.facts, covered=stored.facts.covered | run.chunks, watermark=date.max)
        work.note_change(plan.table, run.chunks)
        work.report.receipts.append(Receipt(work.time.now, plan.table, (chunk,), (rollup,)))
        # A round's epsilon went on the ledger when it opened. Only blurring it may cost a seal's.
        kept, chooser = [Kept(run, written)], Chooser(work)
        if to_blur(run, work.policy):
            kept, _ = blur_runs(work, [kept], chooser)
        commit_runs(work, kept, chooser.draws)


def _chunk_of(table: str, day: date | None, facts: Facts) -> date:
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


def _exact(recipe: Recipe, config: RoundConfig, opened: Ints, keys: pa.Table) -> Cells:
    """Queries pay for the noise on these totals. A device added at most `config.rows` rows to them.

    Tiers are stored as bands: each counts four times the one below, and a device adds one row's worth in all.
    """
    parts, totals, bounds = [part.astype(object) for part in split(config, opened)], {}, {}
    fineness = config.most_rows // config.rows
    for name, stored in recipe.measures.items():
        totals[name] = np.sum([parts[i] * factor for i, factor in stored.terms.items()], axis=0)
        units = stored.bound * config.rows
        bound = math.ldexp(units, stored.grid)
        bound = bound if units < 2**53 else math.nextafter(bound, math.inf)
        grid = stored.grid - fineness.bit_length() + 1
        bounds[name] = SealedBound(bound, bound, grid, banded=bool(config.tiered))
    group, band = np.divmod(np.arange(len(totals[COUNT])), config.tiers)
    cells = keys.take(group)
    weight = totals[COUNT] * (WEIGHT_UNIT // config.most_rows)
    for name, values in ({BAND: band, WEIGHT: weight} | totals).items():
        cells = cells.append_column(name, pa.array(values.tolist(), pa.int64()))
    return cells.filter((band == 0) | (weight != 0)), bounds


def _noisy(
    recipe: Recipe, config: RoundConfig, parts: Sequence[NoisyCounts], tiers: Tiers, keys: pa.Table
) -> Cells:
    """These totals have their noise already, so every analyst can read them free."""
    names, details = tuple(keys.column_names[1:]), [FULL_DETAIL] * len(keys)
    if names:
        details[-1] = _RARE_KEYS if config.search else _UNDECLARED_KEYS
    keys = keys.append_column(DETAIL, pa.array(details, pa.int64()))
    columns = {name: _column(stored, config, parts, tiers) for name, stored in recipe.measures.items()}
    mechanism = "laplace" if config.noise == "distributed" else "local"
    described = describe_cells(keys, columns, names if config.search else (), mechanism=mechanism)
    return noisy_cells(keys, columns), described


def _column(stored: Stored, config: RoundConfig, parts: Sequence[NoisyCounts], tiers: Tiers) -> NoisyColumn:
    value = np.sum([float(factor) * parts[i].value for i, factor in stored.terms.items()], axis=0)
    variance = np.sum([float(factor) ** 2 * parts[i].variance for i, factor in stored.terms.items()], axis=0)
    # A row that was not taken in is taken to add about what the others do, and at most twice that.
    per_row = max(min(2 * float(np.abs(value).sum()) / (tiers.rows or 1), stored.bound), 1) * 2.0**stored.grid
    statistic, edges = config.statistics[next(iter(stored.terms))], []
    if statistic.kind == "histogram":
        edges = (statistic.low + statistic.step * np.arange(statistic.levels + 1.0)).tolist()
        value = value.reshape(-1, statistic.levels)
        variance = variance.reshape(-1, statistic.levels).mean(axis=1)
    else:
        value, variance = value * 2.0**stored.grid, variance * 4.0**stored.grid
    described = NoisyMeasure(
        float(variance.mean()),
        bound=per_row if config.tiered else 0,
        clipped_people=tiers.unseen / TAIL,
        edges=tuple(edges),
    )
    return NoisyColumn(value, described, variance)


def _dimensions(config: RoundConfig) -> list[list[object]]:
    """Each key's value in each group. The last group, which pools undeclared values, has NULL."""
    groups = itertools.product(*([_plain(value) for value in key.among] for key in config.keys))
    return [[*column, None] for column in zip(*groups, strict=True)]


def _plain(literal: Form) -> object:
    value = evaluate(literal, {})
    if isinstance(value, Fraction):
        return int(value) if literal[1] == "integer" else Decimal(literal[2])
    return value.date() if isinstance(value, datetime) and literal[1] == "date" else value
