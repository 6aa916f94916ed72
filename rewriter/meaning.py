"""Says what a release estimates, in a form by which another query can find its noisy totals.

Nothing here bears on privacy. Two releases that get the same meaning must have the same exact answer.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from typing import Literal

from policy.calendar import TIMELESS
from policy.model import Time
from policy.types import Value, quote_value
from rewriter import timeline, tree
from rewriter.algebra import polynomial
from rewriter.canonical import Join, canonical, residue
from rewriter.components import Components
from rewriter.drafts import Draft
from rewriter.evaluate import evaluate
from rewriter.facts import Facts
from rewriter.measures import Total
from rewriter.plan import Meaning, Release
from rewriter.render import PUBLIC
from rewriter.rollup_shape import finest_table
from rewriter.scalars import logic
from rewriter.scalars.coercion import TRUE, unrounded
from rewriter.tree import Aggregate, Call, Col, Expr, Scan

KEYS = "keys"
"""In `Meaning.values`, for a release that only selects keys."""


def digest(*parts: object) -> str:
    """Only digests are stored, as a query's text may name a person."""
    return hashlib.sha256(repr(parts).encode(errors="surrogatepass")).hexdigest()[:32]


def key_digest(expr: Expr) -> str:
    """A key has a guard that the same expression lacks in a filter."""
    return digest(expr.args[0] if isinstance(expr, Call) and expr.op == "finite" else expr)


def meaning_of(draft: Draft, release: Release, totals: Mapping[Total, str], facts: Facts) -> Meaning | None:
    """None if it rests on another release's noise, or gives more than numbers."""
    aggregate, policy = draft.aggregate, facts.policy
    if (
        draft.lookup
        or release.is_free
        or any(total.flip for total in totals)
        or tree.find(tree.Stored, aggregate)
    ):
        return None
    # What a low cap cuts depends on the filters inside it, so those are part of the rows.
    block = (tree.as_block if draft.doubts else tree.uncapped)(aggregate.input)
    scans = tree.find(Scan, aggregate)
    tables = {scan.table for scan in scans}
    is_plain = tuple(scans) == block.leaves and len(tables) == len(scans)
    conditions = tuple(part for each in block.conditions for part in logic.conjuncts(each) if part != TRUE)
    table = finest_table(tables, policy)
    clock = policy.time_of(table) if is_plain else None
    origin = timeline.time_origin(table, facts)
    time = next((c for scan in scans for c in scan.columns if clock and c.origin == origin), None)

    chunks, of_time = facts.tables[table].covered if clock else frozenset([TIMELESS]), []
    keys, timed = [key for _, key in aggregate.keys], []
    if clock and time:
        of_time = [each for each in conditions if timeline.only_of(each, time)]
        if of_time and _by_chunk(logic.all_of(of_time), time, clock, chunks, facts):
            chunks &= timeline.chunks_where(logic.all_of(of_time), time, clock, facts)
            conditions = tuple(each for each in conditions if each not in of_time)
        else:
            chunks &= next(its for s, its in timeline.touched_chunks(aggregate, facts) if s.table == table)
        timed = [place for place, key in enumerate(keys) if _by_chunk(key, time, clock, chunks, facts)]
    if not chunks:
        return None

    if is_plain:
        join = Join.of(scans, conditions, policy)
        renaming, equal = join.renaming(join.equalities), Components(join.equalities)
        rows = digest(sorted(join.tables), sorted({tuple(sorted(equal.of(a))) for a, _ in join.equalities}))
        renamed, tables = residue(join, renaming), set(join.tables)
    else:
        columns = dict.fromkeys(tree.find(Col, *block.leaves))
        renaming = {c: Col(c.type, f"m{number}", c.origin) for number, c in enumerate(columns)}
        rows = digest([tree.substitute(leaf, renaming) for leaf in block.leaves])
        renamed = [canonical(each, renaming) for each in conditions]
    chunked = tuple(policy.lineage(table)) if clock else ()
    spans = dict.fromkeys(sorted(tables - {*chunked}), (date.min, date.max))
    return Meaning(
        rows,
        tuple(renamed),
        tuple(canonical(key, renaming) for key in keys),
        _values(release, totals, renaming) or {KEYS: KEYS},
        _time_values([keys[place] for place in timed], time, clock, chunks),
        tuple(timed),
        canonical(logic.all_of(of_time), renaming) if of_time else None,
        chunked,
        spans if is_plain else spans | _spans(aggregate, facts),
        release.rows_sql is not None,
        _lists(draft, release, time, timed, conditions) if is_plain and len(scans) == 1 else None,
    )


def _by_chunk(expr: Expr, time: Col, clock: Time, chunks: frozenset[date], facts: Facts) -> bool:
    """Whether it is made of time alone, and has one value in each of these chunks."""
    if not (timeline.only_of(expr, time) and timeline.by_day(expr, time)):
        return False
    return not chunks & timeline.split_chunks(expr, time, clock, facts)


def _time_values(
    keys: Sequence[Expr], time: Col | None, clock: Time | None, chunks: frozenset[date]
) -> dict[date, tuple[Value, ...]]:
    if not (keys and time and clock):
        return dict.fromkeys(sorted(chunks), ())
    listed = f"SELECT unnest([{', '.join(map(quote_value, sorted(chunks)))}]) AS chunk"
    days = f"SELECT chunk, CAST(greatest(chunk, {quote_value(clock.first)}) AS {time.type.sql}) AS {time.id}"
    values = ", ".join(f"CAST({PUBLIC.expr(key)} AS {key.type.sql})" for key in keys)
    return {row[0]: row[1:] for row in evaluate(f"SELECT chunk, {values} FROM ({days} FROM ({listed}))")}


def _spans(aggregate: Aggregate, facts: Facts) -> dict[str, tuple[date, date]]:
    touched: dict[str, set[date]] = {}
    for scan, chunks in timeline.touched_chunks(aggregate, facts):
        touched.setdefault(scan.table, set()).update(chunks)
    return {table: (min(chunks), max(chunks)) for table, chunks in touched.items() if chunks}


def _values(release: Release, totals: Mapping[Total, str], renaming: dict[Col, Expr]) -> dict[str, str]:
    values = {}
    for total, name in totals.items():
        value = canonical(total.value, renaming)
        meant: object = total.kind, value
        if total.kind in ("count", "sum") and not tree.is_null_literal(value):
            form = polynomial(value)
            terms = sorted(map(repr, form.terms.items())) if total.kind == "sum" else None
            meant = sorted(map(repr, form.atoms)), terms
        if total.kind != "histogram":
            values[name] = digest(meant)
        for each in release.statistics if total.kind == "histogram" else ():
            kind = (each.kind, each.side) if each.side else each.kind
            values |= {each.name: digest(meant, kind, each.quantile)} if name in each.measures else {}
    return values


def _lists(
    draft: Draft, release: Release, time: Col | None, timed: Sequence[int], tests: Sequence[Expr]
) -> Literal["values", "range"] | None:
    keys, aggs = [unrounded(key) for _, key in draft.aggregate.keys], [agg for _, agg in draft.aggregate.aggs]
    if draft.inner or replace(draft.regrouping, singly=False, uncut=None) != type(draft.regrouping)():
        return None
    if not keys:
        ends = all(agg.func in ("min", "max") and agg.args == (time,) for agg in aggs)
        return "range" if ends and not tests else None
    if aggs or len(keys) > 1:
        return None
    if timed or not isinstance(keys[0], Col):
        read = tree.free_columns(keys[0])
        is_listed = timed or (release.domain and len(read) == 1 and time not in read)
        return "values" if is_listed and not tests else None
    has_list = release.domain or (release.at_rest and not (release.rows_sql or release.reads_exact_cells))
    only_its_own = all(tree.is_function_of(test, {keys[0]}) for test in tests)
    # A list in the query makes a key public too, and asks which of those values occur.
    is_public = not (tests and draft.domain) or draft.domain.declared
    return "values" if has_list and only_its_own and is_public and keys[0] != time else None
