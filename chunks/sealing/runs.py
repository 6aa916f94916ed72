"""The one procedure behind ingest and seal: new rows and target watermarks become runs and open chunks.

Privacy: which chunks a run covers, and its share of `seal.epsilon`, follow from the policy, the command and
the clock. A run is made for its period whether or not it holds a row. All that one command draws comes out
of one allowance, the policy's `seal`. The `Chooser` holds the part for bounds, keys and bins to its cap.
Only the policy's `sketches` add epsilons of their own to it.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import date
from fractions import Fraction

from chunks.sealing import dependencies
from chunks.sealing.chooser import Chooser
from chunks.sealing.commit import Keeper, Kept, commit_runs
from chunks.sealing.model_keeper import model_keepers
from chunks.sealing.row_files import store_new_rows
from chunks.sealing.sketch_keeper import SketchKeeper, check_sketch_keepers, sketch_keepers
from chunks.sealing.table_keeper import TableKeeper, share_seal
from chunks.sealing.workspace import Workspace
from chunks.store import retention
from chunks.store.catalog import Receipt
from chunks.store.digests import damage_to
from chunks.store.report import describe_chunks
from mechanisms.allowance import Allowance
from policy.errors import Refused
from policy.types import quote_value
from rewriter.models import models_of
from rewriter.plan import CHUNK
from rewriter.rollups import rollup_tables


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
        _warn_of_the_clock(work)
        return
    check_sketch_keepers(work)
    for_sketches = sum(sketch.epsilon for sketch in work.policy.sketches.values())
    allowance = Allowance(Fraction(work.policy.seal.epsilon) + Fraction(for_sketches), work.policy.seal.delta)
    chooser = Chooser(work)
    kept = _keep(work, targets, allowance, chooser, by_hand)
    for table in work.new:
        store(work, table, targets.get(table, date.min))
    for table, target in targets.items():
        stored = work.contents.tables[table]
        if stored.facts.watermark < target < date.max:
            work.report.events.append(f"{table}: the time before {target} is sealed.")
        stored.facts = replace(stored.facts, watermark=target)
        stored.files = {name: chunk for name, chunk in stored.files.items() if chunk and chunk >= target}
    last_check()
    commit_runs(work, kept, chooser.draws, allowance.draws)
    _warn_of_the_clock(work)


def _warn_of_the_clock(work: Workspace) -> None:
    if warning := retention.clock_warning(work.policy, work.contents, work.time):
        work.report.warnings.append(warning)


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
            targets[table] = max(demanded[table], retention.watermark_by_clock(policy, table, work.time))
    for table in targets:
        moves = table not in work.new and targets[table] > work.watermark(table)
        if moves and (damaged := dependencies.damaged_for(work, table)):  # It must not hold up the others.
            demanded[table] = targets[table] = work.watermark(table)
            work.report.warnings.append(f"{table} stays open: {damage_to(damaged).message}")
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


def _chunks_to_seal(work: Workspace, table: str, target: date) -> frozenset[date]:
    """Its open chunks before the target, and the sealed ones that the batch brings late rows for."""
    watermark = work.watermark(table)
    ripe = {chunk for chunk in work.contents.tables[table].facts.covered if watermark <= chunk < target}
    late = {chunk for chunk in work.batch_chunks.get(table, ()) if chunk < watermark}
    if not ripe and not late:
        return frozenset()
    dependencies.check_something_kept(work.policy, table)
    for name in dependencies.rollups_of(work.policy, table):
        for other in rollup_tables(name, work.policy):
            if not (other in work.contents.tables and work.contents.tables[other].facts.covered):
                raise Refused(
                    f"Cannot seal {table}: rollup {name} joins it to {other}, which has not been ingested.",
                    f"Ingest {other} first, or in the same command.",
                )
    return frozenset(ripe | late)


def _keep(
    work: Workspace, targets: Mapping[str, date], allowance: Allowance, chooser: Chooser, by_hand: bool
) -> list[Kept]:
    """Runs the keepers of every model and rollup over the rows to erase, and writes the receipts."""
    models: list[tuple[str, Keeper]] = []
    tables: dict[str, TableKeeper] = {}
    sketches: list[SketchKeeper] = []
    due = {table: chunks for table, end in targets.items() if (chunks := _chunks_to_seal(work, table, end))}
    for table, chunks in due.items():
        source = f"{work.rows(table)} WHERE {CHUNK} < {quote_value(targets[table])}"
        models += [(table, each) for each in model_keepers(work, table, chunks, source)]
        sketches += sketch_keepers(work, table, chunks, source)
        if dependencies.rollups_of(work.policy, table):
            tables[table] = TableKeeper(work, table, chunks, source, chooser, by_hand=by_hand)
    own = allowance.take(work.policy.seal.epsilon, work.policy.seal.delta)
    shares = share_seal(own, chooser, [keeper for _, keeper in models], list(tables.values()))

    def keep(table: str, keeper: Keeper) -> Kept:
        return replace(keeper.keep(work.engine, next(shares)), batches=_batches_in(work, table, due[table]))

    kept, now = [keep(*each) for each in models], work.time.now
    for table, chunks in due.items():
        work.report.events.append(f"{table}: sealed {describe_chunks(chunks)}; no row of that is kept.")
        if table in tables:
            kept.append(keep(table, tables[table]))
        names = tuple(dependencies.rollups_of(work.policy, table)), tuple(models_of(work.policy, table))
        work.report.receipts.append(Receipt(now, table, tuple(sorted(chunks)), *names))
    for sketch in sketches:
        share, table = allowance.take(sketch.spec.epsilon), sketch.spec.table
        kept.append(replace(sketch.keep(work.engine, share), batches=_batches_in(work, table, due[table])))
    return kept


def _batches_in(work: Workspace, table: str, chunks: frozenset[date]) -> frozenset[int]:
    """Of a chunk that was sealed before, only this command's batch has rows."""
    held = retention.holdings(work.policy, table, work.contents.tables[table].seen)
    found = ((batch, chunk) for chunk in chunks for batch, _ in held.get(chunk, ()))
    watermark = work.watermark(table)
    return frozenset(batch for batch, chunk in found if chunk >= watermark or batch == work.batch)
