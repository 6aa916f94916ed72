"""Reads a query about each person's own totals from a rollup that totals each person's rows in each chunk."""

from collections import Counter
from dataclasses import dataclass, replace
from datetime import date

from policy.errors import Refused
from rewriter import timeline, tree
from rewriter.drafts import Draft
from rewriter.evaluate import evaluate
from rewriter.facts import Facts, Run
from rewriter.measures import Total, filtered
from rewriter.people.tracked import UNIT, Tracked, link_of, unit_columns
from rewriter.per_person import PerPerson, grouping_in, per_person
from rewriter.render import PUBLIC
from rewriter.rollup_shape import finest_table
from rewriter.scalars import logic
from rewriter.scalars.coercion import TRUE
from rewriter.sealed.suggestion import NotCovered, Suggestion, suggest_rollup
from rewriter.spelling import spell, spell_name
from rewriter.tree import Agg, Aggregate, Col, Expr, Scan


@dataclass(frozen=True)
class Within:
    found: PerPerson
    table: str
    chunks: frozenset[date]
    """Those that the query reads, open ones too."""
    apart: bool
    """None of a person's totals takes rows of two chunks."""


def within_chunks(aggregate: Aggregate, facts: Facts) -> Within | None:
    """None unless it aggregates totals of a plain join that is grouped by the person."""
    if not (grouped := grouping_in(aggregate)):
        return None
    table = finest_table((scan.table for scan in tree.find(Scan, grouped)), facts.policy)
    if not (found := per_person(aggregate, grouped, table, facts)):
        return None
    touched = (chunks for scan, chunks in timeline.touched_chunks(found.flat, facts) if scan.table == table)
    chunks = next(touched) & facts.tables[table].covered
    keys = [key for _, key in grouped.keys]
    return Within(found, table, chunks, _kept_apart(keys, found.time, table, chunks, facts))


def named_totals(draft: Draft, facts: Facts) -> Draft:
    """The same draft, in which each person's totals have the names that a rollup gives them.

    Where each person has one row in a group, a count of people becomes a count of rows.
    """
    if not (within := within_chunks(draft.aggregate, facts)):
        return draft
    found, flat = within.found, within.found.flat
    aggregate = draft.aggregate
    keys = [key for _, key in flat.keys]
    alone = tree.as_block(aggregate.input).leaves == (found.grouped,) and not found.keys
    if alone and _kept_apart(keys, found.time, within.table, within.chunks, facts):
        aggregate = replace(
            aggregate, aggs=tuple((c, _as_rows(agg, draft.rows)) for c, agg in aggregate.aggs)
        )
    aggregate = tree.substitute(aggregate, {c: found.renaming[c] for c, _ in found.grouped.aggs})
    return replace(draft, aggregate=aggregate, rows=replace(draft.rows, relation=aggregate.input))


def _as_rows(agg: Agg, rows: Tracked) -> Agg:
    if not (agg.func == "count" and agg.distinct):
        return agg
    condition, counted = filtered(agg.args[0])
    if not ((link := link_of(counted, rows.links)) and link.kind == UNIT and not link.nullable):
        return agg
    return Agg(agg.type, "count", () if condition == TRUE else (logic.case([(condition, TRUE)]),))


def flattened(within: Within, totals: dict[Total, str], facts: Facts) -> tuple[Aggregate, dict[Total, str]]:
    """The query and its totals as rollups are matched."""
    if not within.apart:
        raise spans_chunks(within.table, facts)
    renamed = (replace(total, value=tree.substitute(total.value, within.found.renaming)) for total in totals)
    return within.found.flat, dict(zip(renamed, totals.values(), strict=True))


def spans_chunks(table: str, facts: Facts) -> Refused:
    clock = facts.policy.time_of(table)
    assert clock
    return Refused(
        f"The rows of {table} are sealed, and a person's counts and sums are kept within one {clock.chunk} "
        "at most, so they can't be added up over several.",
        f"Group by the person and DATE_TRUNC('{clock.chunk}', {clock.column}), or ask for one {clock.chunk}. "
        "For a mean over people, divide SUM(...) by COUNT(DISTINCT ...) of the person. "
        f"For time still to be sealed, the owner can give {table} a longer `chunk` or `keep_rows`.",
    )


def check_whole(table: str, runs: list[Run], chunks: frozenset[date], facts: Facts) -> None:
    """A person who is in two runs of one chunk would count as two smaller people."""
    parts = Counter(chunk for run in runs for chunk in run.chunks & chunks)
    if split := [chunk for chunk, count in parts.items() if count > 1]:
        timed = facts.policy.time_of(table)
        what = f"The chunk of {max(split)} of {table}" if timed else f"The table {table}"
        raise Refused(
            f"{what} was sealed in {parts[max(split)]} parts, and a person's totals in them can't be joined.",
            "Leave that time out. " * bool(timed)
            + "The owner can send all its files in one `ingest --replace`.",
        )


def not_covered(within: Within, refusal: NotCovered, facts: Facts) -> NotCovered:
    """`refusal` of the flat query, with a rollup that can be declared."""
    found, flat = within.found, refusal.suggestion
    inner = suggest_rollup(Aggregate(found.grouped.input, ()), facts)
    scanned = {scan.table for scan in tree.find(Scan, found.grouped)}
    unit = min(
        origin
        for origin in unit_columns(facts.policy)
        if any(origin[0] in facts.policy.lineage(table) for table in scanned)
    )
    person = ".".join(map(spell_name, unit if len(scanned) > 1 else unit[1:]))
    made = [f"{spell(expr)} AS {spell(column)}" for column, expr in (*found.keys, *found.totals)]
    filters = [
        spell(test, nested=True)
        for each in tree.uncapped(found.grouped.input).conditions
        for test in logic.conjuncts(each)
        if not (timeline.column_equalities([test]) or (found.time and timeline.only_of(test, found.time)))
    ]
    rows = Suggestion(inner.tables, (*inner.joins, *filters), (person,), tuple(made))
    after = replace(found.flat, input=tree.join(*tree.find(Scan, found.flat.input), where=found.conditions))
    rollup = replace(suggest_rollup(after, facts), tables=(f"({rows})",), joins=())
    return NotCovered(refusal.message, refusal.hint.replace(str(flat), str(rollup)), rollup, refusal.cut)


def _kept_apart(
    keys: list[Expr], time: Col | None, table: str, chunks: frozenset[date], facts: Facts
) -> bool:
    """Whether rows of two of these chunks never have the same keys."""
    clock, keys = facts.policy.time_of(table), [key for key in keys if time and timeline.only_of(key, time)]
    if len(chunks) < 2 or time in keys:
        return True
    if not (clock and time and keys):
        return False
    days = PUBLIC.relation(timeline.days_of(time, clock, facts))
    chunk = f"CAST(date_trunc('{clock.chunk}', {time.id}) AS DATE)"
    by_day = ", ".join(["1", *(PUBLIC.expr(key) for key in keys if timeline.by_day(key, time))])
    together = evaluate(f"SELECT list(DISTINCT {chunk}), row({by_day}) FROM ({days}) GROUP BY 2")
    return all(len(chunks.intersection(its)) < 2 for its, _ in together)
