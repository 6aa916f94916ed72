"""What a change of policy does, in plain words for the owner."""

from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass, replace
from datetime import date

from chunks.store import retention
from chunks.store.catalog import Contents
from chunks.store.lifetime import lifetime_of
from chunks.store.report import describe_chunks
from policy.model import Policy, entries_of
from policy.types import SqlType
from rewriter.ranges import declared_ranges
from rewriter.rollups import rollup_tables

_SHOWN_CHARACTERS = 70


def describe_change(old: Policy, new: Policy, contents: Contents, today: date) -> list[str]:
    return [*_differences("", old, new), *_consequences(old, new, contents, today)]


def _differences(path: str, old: object, new: object) -> Iterator[str]:
    before, after = _entries(old), _entries(new)
    if before is None or after is None:
        if old != new:
            yield f"{path}: {_shown(path, old)} -> {_shown(path, new)}"
        return
    for key in dict.fromkeys([*before, *after]):
        place = f"{path}.{key}".lstrip(".")
        if key in before and key in after:
            yield from _differences(place, before[key], after[key])
        else:
            yield f"{place}: {'added' if key in after else 'removed'}"


def _entries(value: object) -> Mapping[str, object] | None:
    if is_dataclass(value) and not isinstance(value, SqlType):
        return entries_of(value)
    return value if isinstance(value, Mapping) else None


def _shown(path: str, value: object) -> str:
    if path.endswith(".keep_rows"):
        return "forever" if value is None else f"{value}d"
    text = f"[{', '.join(map(str, value))}]" if isinstance(value, tuple) else " ".join(str(value).split())
    return "not set" if value is None else text[:_SHOWN_CHARACTERS] + "..." * (len(text) > _SHOWN_CHARACTERS)


def _consequences(old: Policy, new: Policy, contents: Contents, today: date) -> Iterator[str]:
    if new.budget.epsilon > old.budget.epsilon or new.budget.delta > old.budget.delta:
        yield "A larger budget weakens the promise to everyone in the data. What was spent stays spent."
    elif replace(new.budget, share=old.budget.share) != old.budget:
        yield "What was spent stays spent, and counts against the new budget."
    if new.budget.share > old.budget.share:
        yield "With `share`, analysts use each other's measurements, and so can tell what others asked."
    if new.seal != old.seal:
        yield "The new `seal` cost holds from the next seal on."
    lifetime = lifetime_of(new, contents)
    if new.seal.cap_epsilon > old.seal.cap_epsilon:
        yield f"A larger cap on seals weakens the promise to everyone in the data: {lifetime}."
    elif new.seal.cap_epsilon < old.seal.cap_epsilon:
        yield f"What was spent stays spent: {lifetime}."
    if new.rollups.keys() - old.rollups.keys() and not (lifetime.affords_a_test or lifetime.first_lists):
        yield (
            f"Warning: {lifetime}. A new rollup will borrow what others chose, and pool all values of any "
            f"other private column. Declare those, or set seal.lifetime_epsilon to {lifetime.for_one_more}."
        )
    for name, stored in contents.tables.items():
        before, after = old.tables[name], new.tables[name]
        if after.keep_days != before.keep_days:
            target = retention.due_watermark(new, name, today)
            if due := [chunk for chunk in stored.facts.covered if stored.facts.watermark <= chunk < target]:
                yield (
                    f"{name}: the rows of {describe_chunks(due)} become due. The next ingest or seal, or a "
                    "running server within a minute, erases them for good."
                )
            elif after.keep_days is None or after.keep_days > (before.keep_days or after.keep_days):
                yield f"{name}: open rows stay longer than was declared when they were ingested."
        if declared_ranges(name, old) != declared_ranges(name, new) and stored.facts.watermark > date.min:
            yield (
                f"{name}: sealed values keep the `min` and `max` that they were sealed with, so answers that "
                "read such a column in sealed time get open intervals."
            )
        if set(before.ignore) - {*after.ignore, *after.columns}:
            yield f"{name}: columns that its first batch ignored are left out until you declare them."
        if after.snapshot > before.snapshot:
            yield f"{name}: its next batch takes the place of all that it holds."
    for name in new.rollups:
        if name not in old.rollups and (table := contents.tables.get(rollup_tables(name, new)[0])):
            sealed = [chunk for chunk in table.facts.covered if chunk < table.facts.watermark]
            if sealed:
                yield (
                    f"The rollup {name} covers only later seals, not {describe_chunks(sealed)}. "
                    "To fill that time, ingest its files again with --replace."
                )
    for name, rollup in new.rollups.items():
        if rollup.publish and (name not in old.rollups or old.rollups[name].publish != rollup.publish):
            yield f"Each ingest or seal will publish {name}, and spend up to epsilon {rollup.publish}."
    for name, sketch in new.sketches.items():
        if old.sketches.get(name) != sketch:
            yield f"Each seal of {sketch.table} will keep {name}, for epsilon {sketch.epsilon} more."
    for name, schedule in new.rounds.items():
        if old.rounds.get(name) != schedule:
            cost = schedule.epsilon or new.seal.epsilon
            yield f"A server will open a round of {name} each {schedule.every}, at epsilon {cost}."
    if _published(new) - _published(old):
        yield "Analysts see `values`, `min`, `max` and time ranges. Declare only what is no secret."
    if expired := [name for name in changed_tables(old, new) if name in contents.tables]:
        yield f"Stored answers expire for {', '.join(expired)}: asking again costs budget."


def changed_tables(old: Policy, new: Policy) -> list[str]:
    """Those whose rows may now read differently."""
    meant = [{name: (t.columns, t.time) for name, t in each.tables.items()} for each in (old, new)]
    return [name for name in old.tables if meant[0][name] != meant[1].get(name)]


def _published(policy: Policy) -> set[object]:
    columns = [column for table in policy.tables.values() for column in table.columns.values()]
    declared = {(column.values, column.min, column.max) for column in columns} - {(None, None, None)}
    return {*declared, *((t.time.first, t.time.last) for t in policy.tables.values() if t.time)}
