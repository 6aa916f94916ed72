"""Decides where a release's rows come from: open rows, a rollup, or both."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date, timedelta
from fractions import Fraction

from mechanisms.grid import grid_of
from policy.calendar import next_chunk
from policy.errors import Refused
from policy.types import BOOLEAN, INTEGER
from rewriter import tree
from rewriter.components import Components
from rewriter.facts import Facts, PublishedRun, Run, SealedBound
from rewriter.layout import as_planned
from rewriter.measures import Total
from rewriter.people.tracked import Tracked, link_kinds
from rewriter.per_person import is_per_person
from rewriter.plan import BAND, CHUNK, RUN, WEIGHT, NoisySource, SealedSource, Term, cells_table, size_column
from rewriter.price import work_of
from rewriter.render import GUARDED, PRIVATE
from rewriter.rollup_shape import finest_table, shape_of
from rewriter.scalars import logic
from rewriter.scalars.coercion import TRUE
from rewriter.sealed.at_rest import rest_source
from rewriter.sealed.choice import Candidate, choose, choose_published
from rewriter.sealed.matching import Cut, Match, Mismatch, Part, match
from rewriter.sealed.noisy import cells_per_group, check_sketches, noisy_source
from rewriter.sealed.periods import CHUNK_COLUMN, number_periods
from rewriter.sealed.sensitivity import over_one_subject, runs_touching, sealed_measure
from rewriter.sealed.suggestion import NotCovered, suggest_rollup
from rewriter.sealed.within_chunks import check_whole, flattened, not_covered, within_chunks
from rewriter.timeline import is_plain_join, time_origin, touched_chunks
from rewriter.tree import Aggregate, Call, Col, Expr, Lit
from sketches.bitmap import STORED

_NEAR_ROLLUPS = 8


def choose_sources(
    aggregate: Aggregate,
    rows: Tracked,
    totals: dict[Total, str],
    facts: Facts,
    notes: list[str],
    epsilon: float,
    published: frozenset[PublishedRun],
) -> tuple[SealedSource | None, NoisySource | None, bool]:
    """The exact and the noisy sealed source where they are needed, and whether open rows take part."""
    touched = list(touched_chunks(aggregate, facts))
    notes += filter(None, (_gap_note(scan.table, chunks, facts) for scan, chunks in touched))
    notes += [
        note for scan, chunks in touched for note in facts.tables[scan.table].loss_note(scan.table, chunks)
    ]
    sealed = {scan: _sealed(scan.table, chunks, facts) for scan, chunks in touched}
    erased = [scan.table for scan, chunks in sealed.items() if chunks]
    if not erased:
        return None, None, True
    if within := within_chunks(aggregate, facts):
        flat, renamed = flattened(within, totals, facts)
        try:
            return choose_sources(flat, rows, renamed, facts, notes, epsilon, published)
        except NotCovered as refusal:
            raise not_covered(within, refusal, facts) from None
    tables = [scan.table for scan, _ in touched]
    in_expressions = any(tree.reads_private(expr) for _, expr in aggregate.keys + aggregate.aggs)
    if not is_plain_join(aggregate.input) or in_expressions or len(set(tables)) < len(tables):
        raise Refused(
            f"{_erased(erased[0], facts)}, and rollups cannot answer subqueries, outer joins, self-joins, "
            "windows or groupings within a person.",
            _open_time_hint(erased[0], facts)
            or "Ask for aggregates of the rollups' measures by their dimensions. Across time, people can be "
            "counted by when they had rows, in a query that reads only one table's person and time.",
        )
    table = finest_table(tables, facts.policy)
    scan, chunks = next(pair for pair in touched if pair[0].table == table)
    open_chunks = {
        chunk for chunk in chunks & facts.tables[table].covered if chunk >= facts.tables[table].watermark
    }
    for other in erased:
        within_family = other in facts.policy.lineage(table) and facts.policy.time_of(other)
        outlasted = not within_family or any(chunk < facts.tables[other].watermark for chunk in open_chunks)
        if other != table and (not sealed[scan] or (open_chunks and outlasted)):
            raise Refused(
                f"{_erased(other, facts)}, so they cannot be joined to the open rows of {table}.",
                f"Query {table} without {other}.",
            )
    covering = _covering(aggregate, totals, table, sealed[scan], frozenset(open_chunks), facts)
    best = None if open_chunks else choose_published(covering, published)
    best = best or choose(covering, epsilon, bool(open_chunks), notes)
    notes += best.matched.shape.notes
    return best.sealed, best.noisy, bool(open_chunks)


def touches_sealed_time(node: tree.Node, facts: Facts) -> bool:
    return any(_sealed(scan.table, chunks, facts) for scan, chunks in touched_chunks(node, facts))


def reads_at_rest(node: tree.Node, facts: Facts) -> bool:
    """Whether it may read cells with noise at rest, which bring keys that no row needs to have."""
    touched = touched_chunks(node, facts)
    return any(run.rest for scan, chunks in touched for run in runs_touching(scan.table, chunks, facts))


def runs_read(sealed: SealedSource | None, noisy: NoisySource | None, facts: Facts) -> list[Run]:
    read = {*(sealed.grids if sealed else ()), *(noisy.runs if noisy else ())}
    read |= {*(sealed.rest.runs if sealed and sealed.rest else ())}
    return [run for run in facts.runs if run.id in read and not run.tag]


def _sealed(table: str, chunks: frozenset[date], facts: Facts) -> frozenset[date]:
    known = facts.tables[table]
    return frozenset(chunk for chunk in chunks & known.covered if chunk < known.watermark)


def _gap_note(table: str, chunks: frozenset[date], facts: Facts) -> str | None:
    covered, clock = facts.tables[table].covered, facts.policy.time_of(table)
    if not covered:
        return f"Nothing has been ingested into {table} yet."
    missing = sorted(chunks - covered)
    if not (missing and clock):
        return None
    last = next_chunk(missing[-1], clock.chunk) - timedelta(days=1)
    gaps = f"{len(missing)} of the {clock.chunk}s asked for, between {missing[0]} and {last}"
    return f"No batch of {table} covers {gaps}."


def _erased(table: str, facts: Facts) -> str:
    when = f" before {facts.tables[table].watermark}" if _open_time_hint(table, facts) else ""
    return f"The rows of {table}{when} are sealed"


def _open_time_hint(table: str, facts: Facts) -> str:
    known, clock = facts.tables[table], facts.policy.time_of(table)
    if not clock or known.watermark > max(known.covered, default=date.min):
        return ""
    return f"Keep to open time with {clock.column} >= DATE '{known.watermark}'."


def _covering(
    aggregate: Aggregate,
    totals: dict[Total, str],
    table: str,
    chunks: frozenset[date],
    open_chunks: frozenset[date],
    facts: Facts,
) -> list[Candidate]:
    runs = runs_touching(table, chunks, facts)
    found: list[Candidate] = []
    misses: list[tuple[str, Mismatch]] = []
    totals_people = is_per_person(aggregate)
    kept = {name for run in facts.runs if run.table == table for name in (*run.bounds, *run.noisy)}
    for name in _worth_trying(aggregate, [name for name in facts.policy.rollups if name in kept], facts):
        if totals_people != bool(shape_of(name, facts).per_person):
            continue
        try:
            matched = match(aggregate, list(totals), shape_of(name, facts), chunks, facts)
            # A federated round holds one rollup. It is no gap in another that has a run for its chunk.
            own = [run for run in runs if run.keeps(name) or not run.tag]
            if missing := chunks & {c for run in runs for c in run.chunks} - {
                c for run in own for c in run.chunks
            }:
                raise Mismatch(f"has had no round for the chunk of {max(missing)}", 5, "Leave that time out.")
            if lacking := [run for run in own if not run.keeps(name)]:
                last = max(chunk for run in lacking for chunk in run.chunks & chunks)
                raise Mismatch(
                    f"was added after the chunk of {last} was sealed",
                    5,
                    "Ask only for later time, or have the owner fill that time with `ingest --replace`.",
                )
            if totals_people:
                check_whole(table, own, chunks, facts)
            own = as_planned(own, name, matched.shape.layout)
            _check_layouts(matched, own)
            found.append(_candidate(matched, totals, own, chunks, open_chunks, facts))
        except Mismatch as mismatch:
            misses.append((name, mismatch))
    if not found:
        raise _not_covered(aggregate, table, misses, facts)
    return found


def _worth_trying(aggregate: Aggregate, rollups: list[str], facts: Facts) -> list[str]:
    """Those that name every column which the query groups or filters by, and a few near ones."""
    used = (*(key for _, key in aggregate.keys), *tree.uncapped(aggregate.input).conditions)
    implied = {*link_kinds(facts.policy), *(time_origin(table, facts) for table in facts.tables)}
    origins = {column.origin for column in tree.columns_read(used) if column.origin} - implied
    needed = [
        name
        for table, name in filter(None, origins)
        if name in facts.tables[table].columns and not facts.policy.tables[table].public
    ]
    lacks = {rollup: sum(not may_read(rollup, name, facts) for name in needed) for rollup in rollups}
    near = sorted(lacks, key=lacks.__getitem__)[:_NEAR_ROLLUPS]
    return [rollup for rollup, count in lacks.items() if not count or rollup in near]


def may_read(rollup: str, column: str, facts: Facts) -> bool:
    """Told from its text, as a draft has hundreds of rollups and binding them all takes seconds."""
    sql = facts.policy.rollups[rollup].sql.lower()
    return column.lower().replace('"', '""') in sql or "natural" in sql


def _check_layouts(matched: Match, runs: list[Run]) -> None:
    name, wanted = matched.shape.name, {part.stored for parts in matched.parts.values() for part in parts}
    for run in runs:
        known = run.bounds[name] if name in run.bounds else run.noisy[name].measures
        # A noisy run may have dropped a measure on purpose, which `noisy_source` explains.
        if not known or (name in run.bounds and not wanted <= known.keys()):
            raise Mismatch(
                f"was sealed up to the chunk of {max(run.chunks)} with columns that this hushql can't match",
                6,
                "Ask only for later time. The sealed cells are intact: tell the owner of this refusal.",
            )


def _candidate(
    matched: Match,
    totals: dict[Total, str],
    runs: list[Run],
    chunks: frozenset[date],
    open_chunks: frozenset[date],
    facts: Facts,
) -> Candidate:
    name = matched.shape.name
    paid, noised = [run for run in runs if name in run.bounds], [run for run in runs if name in run.noisy]
    rested = [run for run in paid if name in run.rest]
    _check_flips(totals, bool(noised or rested))
    sealed = _source(matched, totals, paid, chunks, facts) if paid or not noised else None
    if sealed and rested:
        exact = chunks & {chunk for run in paid if name in run.exact for chunk in run.chunks}
        sealed = replace(
            sealed, rest=rest_source(matched, totals, rested, chunks, open_chunks | exact, facts)
        )
    if noised and matched.cuts:
        raise Mismatch("has `noise: seal`, so its bands can't be cut", 5, "Use the edges of its bands.")
    if not noised:
        return Candidate(matched, sealed, None, {})
    if rested:
        raise Mismatch("has runs with both `noise: seal` and `noise: rest`", 5, "Ask for the time of one.")
    noisy, cells = noisy_source(matched, totals, noised, chunks), cells_per_group(matched, noised, chunks)
    check_sketches(noisy, cells)
    return Candidate(matched, sealed, noisy, cells)


def _check_flips(totals: dict[Total, str], noised: bool) -> None:
    for flip in (total.flip for total in totals if total.flip):
        if noised:
            hint = "Use COUNT(DISTINCT ...). Only a rollup with `noise: query` can make new sketches."
            raise Mismatch("keeps only sketches that are flipped already", 5, hint)
        if flip.placed or flip.shape.b > STORED.b or flip.shape.precision > STORED.precision:
            kept = f"at most {STORED.buckets} buckets and a precision of {STORED.precision}"
            raise Mismatch(f"keeps sketches of hashed values, with {kept}", 5, f"Ask for {kept}.")


def _not_covered(
    aggregate: Aggregate, table: str, misses: list[tuple[str, Mismatch]], facts: Facts
) -> Refused:
    rollup = suggest_rollup(aggregate, facts)
    message = f"{_erased(table, facts)}, and no rollup covers this query"
    hints = [
        _open_time_hint(table, facts),
        f"For time still to be sealed, the owner can declare the rollup: {rollup}",
    ]
    if misses:
        name, nearest = max(misses, key=lambda miss: miss[1].closeness)
        message += f": {name} {nearest.reason}"
        hints.insert(0, nearest.hint)
    cut = frozenset(miss.origin for _, miss in misses if isinstance(miss, Cut) and miss.origin)
    return NotCovered(message + ".", " ".join(filter(None, hints)), rollup, cut)


def _source(
    matched: Match, totals: dict[Total, str], runs: list[Run], chunks: frozenset[date], facts: Facts
) -> SealedSource:
    shape = matched.shape
    exact = [run for run in runs if shape.name in run.exact]
    # A cell that pools time may hold a subject's rows from any chunk of its run.
    pooling = (run for run in runs if shape.name in run.rest and CHUNK in run.rest[shape.name].pooled)
    period = number_periods(matched.keys, chunks.union(*(run.chunks for run in pooling)))
    run, band, weight = (Col(INTEGER, f"cell_{name}") for name in ("run", "band", "weight"))
    # A measure's real type is the store's business; BOOLEAN is one that the renderer never casts to.
    stored: dict[str, Col] = {}
    outputs: list[tuple[str, Expr]] = [(RUN, run), (BAND, band), (WEIGHT, weight)]
    outputs += [(f"k{place}", key) for place, key in enumerate(matched.keys)]

    def term(column: str, part: Part) -> Term:
        value: Expr = stored.setdefault(part.stored, Col(BOOLEAN, f"cell_{part.stored}"))
        if part.condition != TRUE:
            value = Call(value.type, "when", "CASE WHEN {0} THEN {1} END", (part.condition, value))
        outputs.append((column, value))
        return Term(column, part.stored, part.coefficient)

    measures = {}
    for total, name in totals.items():
        parts, packed = matched.parts[total], total.kind in ("distinct", "histogram")
        if packed and len(parts) != 1:
            raise Mismatch("does not keep the aggregate that is asked for", 4)
        terms = tuple(term(f"{name}_{place}", part) for place, part in enumerate(parts))
        measures[name] = sealed_measure(terms, shape.name, runs, period, facts)
        if packed and measures[name].banded:
            size = term(size_column(name), replace(parts[0], stored=size_column(parts[0].stored)))
            measures[name] = replace(
                measures[name], sizes=(replace(size, lifts=measures[name].terms[0].lifts),)
            )
    columns = [(run, RUN), (band, BAND), (weight, WEIGHT), (CHUNK_COLUMN, CHUNK)]
    columns += [*((c, c.id) for c, _ in shape.dimensions), *((c, name) for name, c in stored.items())]
    cells = tree.Stored(cells_table(shape.name), tuple(columns), typed=True)
    # Only the chunks that the sensitivity counts are read, whatever the filters would let through.
    counted = [logic.in_list(run, [Lit(INTEGER, each.id) for each in exact])]
    if any(not each.chunks <= chunks for each in exact):
        counted.append(logic.in_list(CHUNK_COLUMN, [Lit(CHUNK_COLUMN.type, chunk) for chunk in chunks]))
    conditions = tuple(part for condition in matched.conditions for part in logic.conjuncts(condition))
    relation = tree.join(cells, *matched.public, where=(*conditions, *counted))
    named = tuple((Col(value.type, name), value) for name, value in outputs)
    return SealedSource(
        shape.name,
        PRIVATE.select(relation, outputs),
        measures,
        {each.id: _grids(each.bounds[shape.name]) for each in exact},
        int(over_one_subject(exact, chunks, facts, lambda _: Fraction(1))),
        _fan_out(matched, conditions),
        tree.is_simple(relation, *(value for _, value in outputs)),
        work_of(Aggregate(relation, named), facts) if exact else None,
        GUARDED.select(relation, outputs),
        sketch_key=facts.sketch_key(shape.name),
        cuts=tuple(matched.cuts),
    )


def _grids(bounds: Mapping[str, SealedBound]) -> dict[str, int]:
    sizes = {size_column(name): grid_of(b.run, counting=True) for name, b in bounds.items() if b.banded}
    return sizes | {name: bound.grid for name, bound in bounds.items()}


def _fan_out(matched: Match, conditions: tuple[Expr, ...]) -> tuple[str, ...]:
    """For each connected set of public tables, the most rows that one cell can match."""
    leaf_of = {column: leaf for leaf in matched.public for column in tree.columns_of(leaf)}
    if any(isinstance(node, tree.Stored) for leaf in matched.public for node in tree.walk(leaf)):
        raise Mismatch(
            "cannot be joined to another aggregate's noisy result", 4, "Aggregate both sides, then join."
        )

    def leaves(expr: Expr) -> set[tree.Relation]:
        read = tree.free_columns(expr)
        usable = read <= leaf_of.keys() and not any(isinstance(node, tree.Stored) for node in tree.walk(expr))
        return {leaf_of[column] for column in read} if usable else set()

    together = Components(map(leaves, conditions))
    equalities = [c.args for c in conditions if isinstance(c, Call) and c.op == "eq"]
    keys = [
        a
        for sides in equalities
        for a, b in (sides, sides[::-1])
        if not tree.free_columns(b) & leaf_of.keys()
    ]
    queries = []
    for group in dict.fromkeys(together.of(leaf) for leaf in matched.public):
        filters = tuple(condition for condition in conditions if leaves(condition) & group)
        own = [key for key in keys if leaves(key) and leaves(key) <= group]
        rows = tree.join(*(leaf for leaf in matched.public if leaf in group), where=filters)
        named = tuple((Col(key.type, f"key{place}"), key) for place, key in enumerate(own))
        counts = Aggregate(rows, named, ((Col(INTEGER, "matches"), tree.Agg(INTEGER, "count", ())),))
        queries.append(f"SELECT coalesce(max(matches), 1) FROM ({PRIVATE.relation(counts)})")
    return tuple(queries)
