"""Turns a release that no rollup covers into one that is worked out from the sketches of all people."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import date
from fractions import Fraction
from typing import Any

from policy.calendar import Grain, chunk_of
from policy.errors import Refused, TooLarge
from policy.model import Time
from policy.types import DATE, INTEGER, quote_value
from rewriter import timeline, tree
from rewriter.domains import find_domain
from rewriter.drafts import Draft
from rewriter.facts import Facts
from rewriter.layout import as_planned
from rewriter.measures import Total
from rewriter.people.tracked import track_scan
from rewriter.plan import UNBOUNDED, Domain, Presence, Release
from rewriter.presence.events import MOST_TERMS, Event, Events, TooIntricate, Unknown, added
from rewriter.presence.person import Person
from rewriter.presence.rows import Row, any_row, grouped
from rewriter.presence.values import FinerTime, Periods, RowOrder
from rewriter.rollup_shape import shape_of
from rewriter.scalars import dates, logic
from rewriter.sealed.source import runs_read, touches_sealed_time
from rewriter.tree import Agg, Aggregate, Lit, Names, Scan

MOST_PERIODS = 64
_FEW_PERIODS, _MOST_LISTED = 3, 6
_COARSER: dict[Grain, tuple[Grain, ...]] = {
    "day": ("year", "quarter", "month", "week"),
    "month": ("year", "quarter"),
    "quarter": ("year",),
}
_SKETCHES = "Sealed time keeps only in which {}s each person had rows of {}"


def asks_when(draft: Draft, facts: Facts) -> bool:
    """Whether it reads sealed time, and nothing but the people and the time of one table."""
    aggregate, scans = draft.aggregate, tree.find(Scan, draft.aggregate)
    table = facts.policy.tables[name := scans[0].table]
    if not (table.time and isinstance(table.unit, str)) or draft.lookup or tree.find(tree.Stored, aggregate):
        return False
    allowed = {(name, table.unit), (name, table.time.column)}
    if any(scan.table != name or any(c.origin not in allowed for c in scan.columns) for scan in scans):
        return False
    is_plain = len(scans) == 1 and timeline.is_plain_join(aggregate.input)
    return not is_plain and touches_sealed_time(aggregate, facts)


def from_sketches(
    draft: Draft,
    unsourced: Release,
    totals: Mapping[Total, str],
    plan: Callable[[Draft], Release],
    facts: Facts,
    names: Names,
) -> Release | None:
    """For a draft that `asks_when`. None if periods don't settle it. `plan` finds a draft's rollup."""
    aggregate, name = draft.aggregate, tree.find(Scan, draft.aggregate)[0].table
    clock = facts.policy.time_of(name)
    if not clock or any(total.flip for total in totals):
        return None
    touched = frozenset[date]().union(*(chunks for _, chunks in timeline.touched_chunks(aggregate, facts)))
    chunks = touched & facts.tables[name].covered
    try:
        person, by_group = _worked_out(aggregate, totals, _periods(clock, chunks, facts))
    except FinerTime:
        raise Refused(
            f"{_SKETCHES.format(clock.chunk, name)}, and this query needs finer time than that.",
            f"Compare and group by DATE_TRUNC('{clock.chunk}', ...) of each time, or anything coarser.",
        ) from None
    except TooIntricate:
        raise TooLarge(
            f"{_SKETCHES.format(clock.chunk, name)}, and this query tells apart too many patterns of them.",
            "Ask for less time or longer periods. Count each person's periods in a query of its own.",
        ) from None
    except Unknown:
        return None
    if any(total.kind == "histogram" for total in totals):
        raise Refused(
            f"{_SKETCHES.format(clock.chunk, name)}, which give counts, sums and means but no quantiles.",
            "Count the people for each value instead, with GROUP BY.",
        )
    base = plan(_people_by_period(f"{draft.name}_people", name, person.periods, names))
    if not base.sealed or base.noisy or (base.at_rest and base.at_rest.pool_sql):
        raise Refused(
            f"Some of this time of {name} was sealed without a sketch of each {clock.chunk}'s people.",
            "Leave that time out. Sketches need a batch with a stated period, and no `noise: seal`.",
        )
    return _release(unsourced, base, person, by_group)


def _periods(clock: Time, chunks: frozenset[date], facts: Facts) -> Iterator[Periods]:
    """The longest first, as fewer sketches have less noise."""
    for grain in (*_COARSER.get(clock.chunk, ()), clock.chunk):
        starts = tuple(sorted({chunk_of(chunk, grain) for chunk in chunks}))
        if len(starts) <= MOST_PERIODS:
            yield Periods(clock, grain, starts, facts)
        elif grain == clock.chunk:
            raise TooIntricate


def _worked_out(
    aggregate: Aggregate, totals: Mapping[Total, str], ways: Iterator[Periods]
) -> tuple[Person, dict[tuple[Any, ...], dict[str, Event]]]:
    """By group and measure, what a person adds."""
    failure = Unknown()
    for periods in ways:
        for placed in (False, True):
            try:
                return _counted_or_listed(replace(periods, placed=placed), aggregate, totals)
            except Unknown as unknown:
                failure = failure if placed else unknown
                if not isinstance(unknown, RowOrder):
                    break
    raise failure


def _counted_or_listed(
    periods: Periods, aggregate: Aggregate, totals: Mapping[Total, str]
) -> tuple[Person, dict[tuple[Any, ...], dict[str, Event]]]:
    """A count of periods has less noise as a term of its own, but then it combines with nothing else."""
    with suppress(TooIntricate):
        return (person := Person(periods, Events(_FEW_PERIODS))), _totals(person, aggregate, totals)
    return (person := Person(periods, Events(_MOST_LISTED))), _totals(person, aggregate, totals)


def _totals(
    person: Person, aggregate: Aggregate, totals: Mapping[Total, str]
) -> dict[tuple[Any, ...], dict[str, Event]]:
    values = {total: person.column(total.value) for total in totals}
    outputs = (*aggregate.keys, *((column, total.value) for total, column in values.items()))
    rows, kinds = person.extended(person.rows(aggregate.input), outputs), person.kinds.columns
    wanted = {column: "known" for column, _ in aggregate.keys}
    wanted |= {c: "id" if t.kind == "distinct" else "known" for t, c in values.items() if t.kind != "count"}
    for column, kind in wanted.items():
        if kinds[column.id] != kind:
            raise FinerTime if kinds[column.id] == "time" else Unknown

    def adds(total: Total, own: list[Row]) -> Event:
        own = [row for row in own if row.values[values[total].id] is not None]
        if total.kind == "distinct":
            surely, perhaps = any_row(own, person.events)
            if perhaps:
                raise RowOrder
            return surely
        amounts = [float(row.values[values[total].id]) if total.kind == "sum" else 1 for row in own]
        for row, amount in zip(own, amounts, strict=True):
            if amount and (row.many or row.maybe):
                raise Unknown if row.many else RowOrder
        return added((row.event for row in own), amounts)

    groups = grouped(rows, [column.id for column, _ in aggregate.keys])
    groups = groups if aggregate.keys else {(): rows}
    found = {key: {name: adds(total, own) for total, name in totals.items()} for key, own in groups.items()}
    events = [event for each in found.values() for event in each.values()]
    if any(term < 0 for event in events for term in event):
        found = {key: {n: person.events.in_counts(e) for n, e in each.items()} for key, each in found.items()}
        plain = {key: {n: person.events.in_unions(e) for n, e in each.items()} for key, each in found.items()}
        if any(None in each.values() for each in plain.values()):
            return found
        found = {key: {n: e or {} for n, e in each.items()} for key, each in plain.items()}
    person.events.counted = ()
    if max(len(events), len({term for event in events for term in event})) > MOST_TERMS:
        raise TooIntricate
    return found


def _people_by_period(name: str, table: str, periods: Periods, names: Names) -> Draft:
    facts = periods.facts
    unit, time = (
        names.column(facts.tables[table].columns[column], (table, column), name)
        for column in (str(facts.policy.tables[table].unit), periods.clock.column)
    )
    scan = Scan(table, (unit, time), names.column(INTEGER), names.column(DATE))
    rows, key = track_scan(scan, facts.policy), dates.to_date(dates.truncate(periods.grain, time))
    read = tree.join(rows.relation, where=(logic.in_list(key, [Lit(DATE, each) for each in periods.starts]),))
    people = (names.column(INTEGER), Agg(INTEGER, "count", (unit,), distinct=True))
    aggregate = Aggregate(read, ((names.column(DATE), key),), (people,))
    return Draft(
        name, aggregate, replace(rows, relation=read), find_domain(read, aggregate.keys, facts, names)
    )


def _clipped_people(base: Release, facts: Facts) -> float:
    """Clipping leaves everyone in a run of one chunk. In a longer run it may take some of their chunks."""
    assert base.sealed
    (term,) = base.sealed.measures[base.measures[0].name].terms
    rollup, people = base.sealed.rollup, 0.0
    for run in as_planned(runs_read(base.sealed, None, facts), rollup, shape_of(rollup, facts).layout):
        bound = run.bounds[rollup][term.stored]
        if len(run.chunks) > 1 and not bound.banded:
            people += UNBOUNDED if bound.starved else bound.clipped_people
    return people


def _release(
    unsourced: Release, base: Release, person: Person, by_group: Mapping[tuple[Any, ...], Mapping[str, Event]]
) -> Release:
    """Its keys are all that some pattern of periods can give. One draw serves all its measures."""
    keys, (first, *others) = unsourced.keys, unsourced.measures
    listed = ", ".join(
        f"({', '.join(map(quote_value, (number, *key)))})"
        for number, key in enumerate(by_group or [(None,) * len(keys)])
    )
    typed = ", ".join(f"CAST(col{n} AS {key.type.sql}) AS {key.name}" for n, key in enumerate(keys, start=1))
    rows = f"FROM (VALUES {listed}) WHERE col0 < {len(by_group)}"
    presence = Presence(
        base,
        person.periods.starts,
        f"SELECT {typed} {rows} ORDER BY col0" if keys else None,
        {each.name: tuple(own[each.name] for own in by_group.values()) for each in unsourced.measures},
        person.events.counted,
        _clipped_people(base, person.periods.facts),
    )
    return replace(
        unsourced,
        domain=Domain(f"SELECT {typed} {rows}", hide_empty=not unsourced.statistics) if keys else None,
        measures=(replace(first, share=Fraction(1)), *(replace(each, share=Fraction(0)) for each in others)),
        stability=1,
        doubts=(),
        meaning=None,
        presence=presence,
    )
