"""Takes rows out of a table, open or sealed: for a replacement, and for `undo`.

Privacy: what goes follows from the batches' public periods and the owner's command. Nothing is refunded, and
what comes in its place is sealed with fresh noise, at full cost.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from datetime import date

from chunks.sealing import cutting
from chunks.sealing.workspace import Workspace
from chunks.store.catalog import ALWAYS, UNRECORDED, ModelRun, Period, Removal, SketchRun, StoredRun
from chunks.store.report import counted, describe_chunks
from chunks.store.retention import Holdings, days_of, holdings
from policy.errors import Refused
from policy.model import Reference
from policy.types import quote_name
from rewriter.plan import BATCH, CHUNK, PERSON


def take_out(
    work: Workspace, table: str, period: Period | None = None, batches: Collection[int] = ()
) -> bool:
    """Removes all that the table holds of `period`, and all of `batches`. Says whether it held any."""
    stored = work.contents.tables[table]
    before = holdings(work.policy, table, stored.seen)
    files = [
        replace(file, replaced=(*file.replaced, period))
        if period and any(map(period.meets, file.held))
        else file
        for file in stored.seen
    ]
    stored.seen = [file for file in files if file.held and file.batch not in batches]
    after = holdings(work.policy, table, stored.seen)
    if not (changed := {chunk for chunk in before if before[chunk] != after.get(chunk)}):
        return False

    def emptied(chunks: frozenset[date], its_batches: frozenset[int]) -> frozenset[date]:
        gone = set()
        for chunk in sorted(chunks & changed):
            was, left = ({e for e in each.get(chunk, ()) if e[0] in its_batches} for each in (before, after))
            if left and left != was:
                raise _inseparable(work, table, chunk, "is sealed with other days")
            gone |= {chunk} if was and not left else set()
        return frozenset(gone)

    for run in _runs_of(work, table):
        if gone := emptied(run.run.chunks, run.batches):
            _check_not_pooled(work, run, gone)
            cutting.cut_run(work, run, gone)
    for model_run in _model_runs_of(work, table):
        if gone := emptied(model_run.chunks, model_run.batches):
            cutting.cut_model_run(work, model_run, gone)
    for sketch in _sketch_runs_of(work, table):
        if gone := emptied(sketch.chunks, sketch.batches):
            _drop_sketch(work, sketch, gone)
    _drop_rows(work, table, changed, after, period)
    rounds = (each.run.chunks for each in work.contents.runs if each.run.table == table and each.run.tag)
    empty = (changed - after.keys()).difference(*rounds)
    stored.facts = replace(stored.facts, covered=stored.facts.covered - empty, lost=stored.facts.lost - empty)
    work.note_change(table, changed)
    work.note_unsent(table)
    held = {file.batch for each in work.contents.tables.values() for file in each.seen}
    work.contents.batches = [batch for batch in work.contents.batches if batch.id in held]
    if not work.policy.tables[table].public:
        losers = {batch for chunk in changed for batch, _ in {*before[chunk]} - {*after.get(chunk, ())}}
        work.contents.removals.append(
            Removal(work.time.now, table, tuple(sorted(losers)), tuple(sorted(changed)), bool(period))
        )
    return True


def sealed_with(work: Workspace, table: str, batch: int) -> set[int]:
    """The other batches that share a run with this one."""
    held = holdings(work.policy, table, work.contents.tables[table].seen)
    runs = [(each.run.chunks, each.batches) for each in _runs_of(work, table)]
    runs += [(each.chunks, each.batches) for each in _model_runs_of(work, table)]
    runs += [(each.chunks, each.batches) for each in _sketch_runs_of(work, table)]
    still = (
        batches & {each for chunk in chunks for each, _ in held.get(chunk, ())} for chunks, batches in runs
    )
    return {other for batches in still if batch in batches for other in batches} - {batch}


def check_children(work: Workspace, parents: Collection[str], hint: Callable[[str], str]) -> None:
    """An open row has its parent's person and chunk, and `erase` finds it through that parent."""
    for child, stored in work.contents.tables.items():
        unit = work.policy.tables[child].unit
        if not (isinstance(unit, Reference) and unit.parent in parents):
            continue
        if any(run.run.table == child for run in work.contents.runs) and child not in parents:
            work.report.warnings.append(f"the sealed totals of {child} stay as they are.")
        if stored.files:
            same = f"CAST(c.{quote_name(unit.via)} AS VARCHAR) = CAST(p.{quote_name(unit.key)} AS VARCHAR)"
            same += "".join(f" AND c.{column} = p.{column}" for column in (PERSON, CHUNK))
            rows = f"{work.rows(child)} c ANTI JOIN {work.rows(unit.parent, support=True)} p ON {same}"
            if lost := work.engine.fetch(f"SELECT count(*) FROM {rows}")[0][0].as_py():
                raise Refused(
                    f"{counted(lost, 'open row')} of {child} would lose their parent in {unit.parent}, "
                    "or get another person or chunk. Nothing was changed.",
                    hint(child),
                )


def _runs_of(work: Workspace, table: str) -> list[StoredRun]:
    """Without devices' rounds, which no batch brought and none could bring again."""
    return [each for each in work.contents.runs if each.run.table == table and not each.run.tag]


def _model_runs_of(work: Workspace, table: str) -> list[ModelRun]:
    return [each for each in work.contents.model_runs if work.policy.models[each.model].table == table]


def _sketch_runs_of(work: Workspace, table: str) -> list[SketchRun]:
    return [each for each in work.contents.sketch_runs if each.table == table]


def _drop_sketch(work: Workspace, run: SketchRun, gone: frozenset[date]) -> None:
    if gone != run.chunks and run.sketch in work.policy.sketches:
        whole = Period(min(run.chunks), days_of(work.policy, run.table, max(run.chunks)).last)
        raise Refused(
            f"The sketch {run.sketch} holds {whole}, and only a part would go. Nothing was changed.",
            f"Replace all of {whole}. Or take the sketch out of the policy first, and lose it for that time.",
        )
    work.contents.sketch_runs.remove(run)


def _drop_rows(
    work: Workspace, table: str, changed: set[date], after: Holdings, period: Period | None
) -> None:
    """A chunk that goes whole is not read, so it may be damaged."""
    stored, spec = work.contents.tables[table], work.policy.tables[table]
    for chunk in sorted(each for each in changed if spec.public or each >= stored.facts.watermark):
        own = None if spec.public else chunk
        if chunk not in after:
            stored.files = {name: held for name, held in stored.files.items() if held != own}
            continue
        staying = {batch for batch, _ in after[chunk]}
        where = f"coalesce({BATCH}, {UNRECORDED}) IN ({', '.join(map(str, sorted(staying)))})"
        if period and spec.time:
            day = f"CAST({quote_name(spec.time.column)} AS DATE)"
            where += f" AND ({day} < DATE '{period.first}' OR {day} > DATE '{period.last}')"
        elif period and _splits_a_batch(work, table, chunk, period):
            raise _inseparable(work, table, chunk, "has no days of its own")
        if own in stored.files.values():
            work.rewrite(table, own, where=where)


def _splits_a_batch(work: Workspace, table: str, chunk: date, period: Period) -> bool:
    days = days_of(work.policy, table, chunk)
    cut = (file for file in work.contents.tables[table].seen if period in file.replaced)
    return period.meets(days) and any(
        (file.period or ALWAYS).meets(days) and any(map(days.meets, file.held)) for file in cut
    )


def _inseparable(work: Workspace, table: str, chunk: date, cause: str) -> Refused:
    return Refused(
        f"Only a part of {describe_chunks([chunk])} would go, but {table} {cause} there.",
        f"Replace a period that holds all of {days_of(work.policy, table, chunk)}. Nothing was changed.",
    )


def _check_not_pooled(work: Workspace, stored: StoredRun, chunks: frozenset[date]) -> None:
    if cutting.pools_rows_of(work, stored, chunks):
        run = stored.run
        whole = Period(min(run.chunks), days_of(work.policy, run.table, max(run.chunks)).last)
        raise Refused(
            f"A batch of {run.table} was sealed for {whole}, with the rows of its sparse years in one cell, "
            "and some may be of this period. Nothing was changed.",
            "Take out the batch that brought this period with `hushql undo`, and ingest its files with a "
            f"period, without --replace. Or replace {whole} with the files of every batch in that time.",
        )
