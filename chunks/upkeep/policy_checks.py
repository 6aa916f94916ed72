"""What may not change in a policy, given what the dataset holds. Before the first batch anything may."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import date, timedelta
from typing import Any

from chunks.sealing import dependencies
from chunks.sealing.workspace import Workspace
from chunks.store import retention
from chunks.store.cell_format import read_cells
from chunks.store.duck import one_row
from chunks.upkeep.new_columns import carries_over, column_faults, with_new_columns
from chunks.upkeep.new_levels import only_gains_levels, without_levels
from policy.calendar import next_chunk
from policy.errors import BadInput, Refused
from policy.model import Policy, Reference
from policy.types import quote_name
from rewriter.facts import Facts
from rewriter.models import plan_model
from rewriter.plan import CHUNK
from rewriter.references import unique_keys
from rewriter.rollup_shape import parse_rollup, shape_of
from rewriter.rollups import plan_rollup, rollup_tables
from rewriter.shared_sketches import check_sketches

_HINT = "Put that back as `hushql policy show HOME` prints it, or ingest your files into a new dataset."
_FREE_TO_CHANGE = (
    "columns",
    "ignore",
    "keep_days",
    "time",
    "snapshot",
    "source",
    "missing_unit",
    "unit_case",
    "null_values",
)
"""The keys that may change, within the limits below, once a table has data."""


def check_change(work: Workspace, new: Policy, *, spent: bool) -> None:
    old = work.policy
    faults = list(_promise(old, new)) if spent or work.contents.tables or work.contents.seals else []
    for name in work.contents.tables:
        faults += _table(work, name, new)
    if not faults:  # Rollups can be planned only against tables that fit.
        facts = with_new_columns(work, new)
        faults = [*_stored_rollups(work, facts), *_stored_models(work, facts), *_future_seals(work, facts)]
        faults += _repeated_keys(work, new)
    if faults:
        raise Refused("The policy was not applied.", _HINT, faults)


def _promise(old: Policy, new: Policy) -> Iterator[str]:
    if new.protect != old.protect:
        yield f"`protect` is fixed at {old.protect}: stored totals and past answers were clipped for it."
    if (new.budget.accounting, new.budget.renew) != (old.budget.accounting, old.budget.renew):
        yield "`budget.accounting` and `budget.renew` are fixed: spending can't be added up under two rules."


def _table(work: Workspace, name: str, new: Policy) -> Iterator[str]:
    if name not in new.tables:
        yield f"The table {name} holds data, so it can't be removed or renamed."
        return
    before, after = work.policy.tables[name], new.tables[name]
    for key, value in vars(before).items():
        if key not in _FREE_TO_CHANGE and _fixed_part(getattr(after, key)) != _fixed_part(value):
            yield f"{name}: `{key}` is fixed, as its data is stored by it."
    stored = work.contents.tables[name].facts
    yield from column_faults(work, name, new)
    if before.missing_unit == "own_person" != after.missing_unit:
        yield f"{name}: `missing_unit` stays own_person, as it may hold rows without an id."
    if work.policy.id_column(name) and work.policy.folds_ids != new.folds_ids:
        yield f"{name}: `unit_case` is fixed in all tables, or its people would get second ids."
    zone = work.policy.zone_of(name)
    if zone != new.zone_of(name) and (new.time_of(name) or any(t.is_time for t in stored.columns.values())):
        yield f"{name}: the time `zone` is fixed at {zone}, as its times are stored by it."
    ignored = {column.lower() for column in after.ignore}
    for column in stored.columns:
        if column.lower() in ignored:
            yield f"{name}.{column} has been read already, so it can't be ignored."
    if stored.watermark == date.max and after.keep_days not in (0, before.keep_days):
        yield f"{name}: all its time is sealed, and a watermark never moves back, so `keep_rows` stays 0d."
    cuts = [table.time and (table.time.column, table.time.chunk) for table in (before, after)]
    if cuts[0] != cuts[1]:
        yield f"{name}: the `time` column and its `chunk` are fixed, as its data is stored by them."
    else:
        yield from _range(work, name, new)


def _fixed_part(value: object) -> object:
    return (value.via, value.references) if isinstance(value, Reference) else value


def _repeated_keys(work: Workspace, new: Policy) -> Iterator[str]:
    """Plans trust a unique key, so none may become one while rows share it."""
    for table, key in sorted(unique_keys(new) - unique_keys(work.policy)):
        stored, column = work.contents.tables.get(table), quote_name(key)
        if not (stored and key in stored.facts.columns):
            continue
        if one_row(work.db, f"SELECT count({column}) > count(DISTINCT {column}) FROM {work.rows(table)}")[0]:
            yield f"Rows of {table} share a {key}: add `repeats: true` to each `unit` that references it."


def _range(work: Workspace, name: str, new: Policy) -> Iterator[str]:
    """A range may narrow only over empty chunks, or answers would silently leave time out."""
    time = new.tables[name].time
    was, now = (retention.policy_range(policy, name, work.today) for policy in (work.policy, new))
    if not (time and was and now) or (now.first <= was.first and now.last >= was.last):
        return
    if chunks := _chunks_with_data(work, name):
        first, last = min(chunks), next_chunk(max(chunks), time.chunk) - timedelta(days=1)
        if now.first > max(first, was.first) or now.last < min(last, was.last):
            yield f"{name}: the time range must hold its chunks with data, {first} to {last}."


def _chunks_with_data(work: Workspace, root: str) -> set[date]:
    family = {table for table in work.contents.tables if work.policy.lineage(table)[-1] == root}
    chunks = {chunk for table in family for chunk in work.contents.tables[table].files.values() if chunk}
    for stored in work.contents.runs:
        if stored.run.table in family:
            if stored.run.noisy or not stored.run.bounds:
                chunks |= stored.run.chunks  # Noise hides which of them were empty.
            for rollup in stored.run.bounds:
                cells = read_cells(work.db, work.home.file(stored.file), rollup)
                chunks |= stored.run.chunks.intersection(cells[CHUNK].to_pylist())
    for run in work.contents.model_runs:
        chunks |= run.chunks if work.policy.models[run.model].table in family else set()
    return chunks


def _stored_rollups(work: Workspace, facts: Facts) -> Iterator[str]:
    """Faults in changes to sealed rollups, whose cells are found by name and hold what their SQL chose."""
    old, new = work.policy, facts.policy
    old_facts = work.contents.facts(old, work.today)
    for name in sorted(
        {name for stored in work.contents.runs for name in (*stored.run.bounds, *stored.run.noisy)}
    ):
        if name not in new.rollups:
            yield f"The rollup {name} is all that is left of sealed rows, so it can't be removed or renamed."
        elif parse_rollup(name, new) != parse_rollup(name, old):
            yield f"The rollup {name} has sealed cells, so its SQL is fixed. Add one under a new name."
        elif (new.rollups[name].noise == "seal") != (old.rollups[name].noise == "seal"):
            yield f"The rollup {name} has sealed cells, so `noise: seal` is fixed. Add one under a new name."
        elif not _still_reads(name, old_facts, facts):
            yield f"The changes to its columns would misread the sealed cells of the rollup {name}."


def _still_reads(name: str, old: Facts, new: Facts) -> bool:
    before, after = shape_of(name, old), shape_of(name, new)
    # Ids that may now be missing are like a wider type: no sealed row lacked one.
    rules: dict[str, Any] = {
        key: {"missing_unit": table.missing_unit} for key, table in new.policy.tables.items()
    }
    tables = {key: replace(table, **rules.get(key, {})) for key, table in old.policy.tables.items()}
    policy = replace(old.policy, tables=tables)
    retyped = shape_of(name, replace(old, policy=policy, tables={**old.tables, **new.tables}))
    return (retyped.table, retyped.layout) == (after.table, after.layout) and carries_over(before, retyped)


def _stored_models(work: Workspace, facts: Facts) -> Iterator[str]:
    old, new = work.policy.models, facts.policy.models
    before = work.contents.facts(work.policy, work.today)
    for name in sorted({run.model for run in work.contents.model_runs}):
        if name not in new or without_levels(new[name]) != without_levels(old[name]):
            yield f"The model {name} has sealed chunks, so it is fixed. Add one under a new name."
        elif not only_gains_levels(plan_model(name, before), plan_model(name, facts)):
            yield (
                f"The model {name} has sealed chunks, so the `values`, `min` and `max` it uses are fixed. "
                "A feature may gain levels, after its first."
            )
        elif _divisions(name, facts) != _divisions(name, before):
            yield f"The model {name} has sealed chunks, and its `//` would no longer round."


def _divisions(model: str, facts: Facts) -> list[float]:
    """A category repeats its expression for each level."""
    design = plan_model(model, facts).design
    return [each.sql.count(" // ") / (len(each.levels) or 1) for each in (*design.predictors, *design.labels)]


def _future_seals(work: Workspace, facts: Facts) -> Iterator[str]:
    """Finds now the faults that would stop a seal later, when rows are due."""
    new, stored = facts.policy, work.contents.tables
    for name in new.rollups:
        finest, *others = rollup_tables(name, new)
        if all(table in stored for table in (finest, *others)):
            try:
                plan_rollup(name, facts)
            except BadInput as error:
                yield f"{error.message} {error.hint}"
        if new.rollups[name] == work.policy.rollups.get(name) or not _has_open_chunks(facts, finest):
            continue
        for other in others:
            if other not in new.lineage(finest) and work.unsent.get(other):
                yield f"The rollup {name} joins open chunks of {finest} to {other}, whose rows are erased."
    for name, model in new.models.items():
        if model.table in stored:
            plan_model(name, facts)
    check_sketches(facts)
    for name, table in new.tables.items():
        if table.keep_days is not None and _has_open_chunks(facts, name):
            try:
                dependencies.check_something_kept(new, name)
            except Refused as error:
                yield f"{error.message} {error.hint}"


def _has_open_chunks(facts: Facts, table: str) -> bool:
    known = facts.tables[table]
    return not facts.policy.tables[table].public and any(chunk >= known.watermark for chunk in known.covered)
