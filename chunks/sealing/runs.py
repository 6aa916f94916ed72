"""The one procedure behind ingest and seal: new rows and target watermarks become runs and open chunks.

Privacy: which chunks a run covers, and its share of `seal.epsilon`, follow from the policy, the command and
the clock. A run is made for its period whether or not it holds a row. The tables' shares add up to
`seal.epsilon`, so the bounds and noisy cells that one command releases cost at most that together.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import date
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal

from chunks.bounding.row_engine import DuckRows
from chunks.sealing import dependencies
from chunks.sealing.model_seal import seal_models
from chunks.sealing.rollup_seal import SealedRollup, seal_rollups, selections
from chunks.sealing.row_files import store_new_rows
from chunks.sealing.workspace import Workspace
from chunks.store import retention
from chunks.store.catalog import Receipt, Seal, StoredRun
from chunks.store.report import describe_chunks
from policy.errors import Refused
from policy.types import quote_value
from rewriter.facts import Run
from rewriter.models import models_of
from rewriter.plan import CHUNK, RollupPlan, rows_table
from rewriter.ranges import declared_ranges
from rewriter.rollups import Shared, plan_rollup, rollup_tables, shared_bounds

_FLOAT_MARGIN = 1 - 1e-12
"""Keeps the float shares of epsilon from adding up to more than the decimal whole."""


@dataclass(frozen=True)
class _Share:
    """One table's part of a sealing run."""

    table: str
    chunks: frozenset[date]
    plans: tuple[RollupPlan, ...]
    shared: Shared


def seal_and_commit(
    work: Workspace,
    *,
    before: date | None = None,
    by_hand: bool = True,
    store: Callable[[Workspace, str, date], None] = store_new_rows,
    last_check: Callable[[], None] = lambda: None,
) -> None:
    """Seal what is due, late or `before`, store the rest of the batch, and commit all of it at once."""
    targets = _targets(work, before)
    if not work.new and all(target == work.watermark(table) for table, target in targets.items()):
        return
    shares = [share for table, target in targets.items() if (share := _share_of(work, table, target))]
    _make_runs(work, shares, targets, by_hand)
    for table in work.new:
        store(work, table, targets.get(table, date.min))
    for table, target in targets.items():
        stored = work.contents.tables[table]
        if stored.facts.watermark < target < date.max:
            work.report.events.append(f"{table}: the time before {target} is sealed.")
        stored.facts = replace(stored.facts, watermark=target)
        stored.files = {name: chunk for name, chunk in stored.files.items() if chunk and chunk >= target}
    last_check()
    work.home.commit(work.contents)
    work.report.changed = True


def _targets(work: Workspace, before: date | None) -> dict[str, date]:
    """The watermark that each private table will have. It never moves back."""
    policy, targets, demanded = work.policy, {}, {}
    for table in work.contents.tables:
        if policy.tables[table].public:
            continue
        demanded[table] = targets[table] = work.watermark(table)
        if policy.tables[table].keep_days == 0:
            demanded[table] = targets[table] = date.max
        elif not retention.is_past_range(policy, table, targets[table]):
            asked = retention.watermark_before(policy, table, before or date.min)
            demanded[table] = max(demanded[table], asked)
            targets[table] = max(demanded[table], retention.due_watermark(policy, table, work.today))
    # A table that is merely due waits for those that need it, so that it blocks no other table's seal.
    while blocked := _first_blocked(work, targets):
        parent, child = blocked
        cause = f"{child} has open chunks that need its rows"
        if targets[parent] == demanded[parent]:
            raise Refused(
                f"Cannot seal {parent}: {cause}.",
                f"Keep the rows of {parent} at least as long as those of {child}.",
            )
        targets[parent] = demanded[parent]
        work.report.warnings.append(f"{parent} is due to be sealed but stays open: {cause}.")
    return targets


def _first_blocked(work: Workspace, targets: Mapping[str, date]) -> tuple[str, str] | None:
    for parent in targets:
        if child := dependencies.left_without_parent(work, parent, targets):
            return parent, child
    return None


def _share_of(work: Workspace, table: str, target: date) -> _Share | None:
    watermark = work.watermark(table)
    ripe = {chunk for chunk in work.contents.tables[table].facts.covered if watermark <= chunk < target}
    late = {chunk for chunk in work.batch_chunks.get(table, ()) if chunk < watermark}
    if not ripe and not late:
        return None
    dependencies.check_something_kept(work.policy, table)
    names = dependencies.rollups_of(work.policy, table)
    for name in names:
        for other in rollup_tables(name, work.policy):
            if other not in work.contents.tables:
                raise Refused(
                    f"Cannot seal {table}: rollup {name} joins it to {other}, which has not been ingested.",
                    f"Ingest {other} first, or in the same command.",
                )
    facts = work.contents.facts(work.policy, work.today)
    return _Share(
        table,
        frozenset(ripe | late),
        tuple(plan_rollup(name, facts) for name in names),
        shared_bounds(names, facts),
    )


def _make_runs(work: Workspace, shares: list[_Share], targets: Mapping[str, date], by_hand: bool) -> None:
    if not shares:
        return
    needs = [sum(selections(plan, share.shared) for plan in share.plans) for share in shares]
    # Models with `noise: seal` take their part of `seal` first. Rollups may spend only what is left.
    periods = [(share.table, share.chunks, targets[share.table]) for share in shares]
    model_epsilon, model_delta = seal_models(work, periods, rollups_spend=any(s.plans for s in shares))
    epsilon_each = float(work.policy.seal.epsilon - model_epsilon) * _FLOAT_MARGIN / max(sum(needs), 1)
    thresholds = sum(bool(plan.noisy and plan.dimensions) for share in shares for plan in share.plans)
    down = Context(prec=9, rounding=ROUND_FLOOR)
    delta_each = down.divide(down.subtract(work.policy.seal.delta, model_delta), max(thresholds, 1))
    now, sealed = work.home.clock(), []
    for share, need in zip(shares, needs, strict=True):
        chunks = describe_chunks(share.chunks)
        work.report.events.append(f"{share.table}: sealed {chunks}; no row of that is kept.")
        if share.plans:
            sealed += _make_run(
                work,
                share,
                targets[share.table],
                epsilon_each * need,
                float(delta_each) * _FLOAT_MARGIN,
                by_hand,
            )
        kept = tuple(plan.name for plan in share.plans)
        models = tuple(models_of(work.policy, share.table))
        work.report.receipts.append(Receipt(now, share.table, tuple(sorted(share.chunks)), kept, models))
    epsilon = Context(prec=9, rounding=ROUND_CEILING).create_decimal(
        math.fsum(each.epsilon_spent for each in sealed)
    )
    delta = model_delta + delta_each * sum(bool(each.noisy and each.noisy.delta) for each in sealed)
    work.report.epsilon_spent = Decimal(f"{(epsilon + model_epsilon).normalize():f}")
    work.contents.seals.append(Seal(now, work.report.epsilon_spent, delta, tuple(work.report.receipts)))


def _make_run(
    work: Workspace, share: _Share, target: date, epsilon: float, delta: float, by_hand: bool
) -> list[SealedRollup]:
    for other in {other for plan in share.plans for other in plan.joined}:
        _show_rows(work, other, work.rows(other, support=True))
    _show_rows(work, share.table, f"{work.rows(share.table)} WHERE {CHUNK} < {quote_value(target)}")
    for plan in share.plans:
        dependencies.check_joined_rows(work, plan)
    runs = [stored.run for stored in work.contents.runs]
    written = work.scratch / f"run{len(runs)}.duckdb"
    sealed = seal_rollups(
        work.db,
        share.plans,
        chunks=share.chunks,
        epsilon=epsilon,
        earlier=[run for run in runs if run.table == share.table],
        keys=work.home.key,
        out=written,
        engine=work.engine,
        shared=share.shared,
        delta=delta,
    )
    for plan in share.plans:
        _check_min_people(work, plan.name, sealed[plan.name], by_hand)
        work.report.add_rollup(plan, sealed[plan.name])
    bounds = {name: rollup.bounds for name, rollup in sealed.items() if not rollup.noisy}
    noisy = {name: rollup.noisy for name, rollup in sealed.items() if rollup.noisy}
    tables = {share.table, *(other for plan in share.plans for other in plan.joined)}
    ranges = {table: declared_ranges(table, work.policy) for table in sorted(tables)}
    run = Run(
        max((run.id for run in runs), default=0) + 1, share.table, share.chunks, bounds, noisy, ranges=ranges
    )
    work.contents.runs.append(StoredRun(run, work.home.adopt(written, "sealed")))
    return list(sealed.values())


def _show_rows(work: Workspace, table: str, source: str) -> None:
    engine = DuckRows(work.db) if work.policy.tables[table].public else work.engine
    engine.view(rows_table(table), f"SELECT * FROM {source}")


def _check_min_people(work: Workspace, name: str, sealed: SealedRollup, by_hand: bool) -> None:
    """A scheduled seal goes on: if it stopped, the public watermark would tell analysts about the rows."""
    least, fewest = work.policy.rollups[name].min_people, sealed.fewest_people
    if least is None or fewest is None or fewest >= least:
        return
    people = "1 person" if fewest == 1 else f"{fewest} people"
    finding = f"a cell of rollup {name} holds {people}, and its min_people is {least}"
    if by_hand:
        raise Refused(
            f"Nothing was sealed: {finding}.",
            "Give the rollup fewer or coarser dimensions, use longer chunks, or lower min_people.",
        )
    work.report.warnings.append(f"{finding}.")
